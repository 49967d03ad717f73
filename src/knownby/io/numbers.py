"""Parse missing-value markers and locale-specific number formats in text."""

import math
import string
from collections.abc import Sequence
from itertools import accumulate, pairwise

import polars as pl

from knownby.errors import BadInput
from knownby.io.options import ReadOptions

MIN_VALID_FRACTION = 0.98  # Up to 2% of a column's values may be typos.
MAX_TEXT_MARKERS = 10
MIN_NUMBERS_PER_MARKER = 10

NULL_MARKERS = (
    *("", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "Null", "(null)", "<NA>", "NaT"),
    *(r"\N", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
# In a text column these may be categories, so they are null only among numbers or timestamps.
NUMERIC_NULL_MARKERS = ("None", "none", "na", "n.a.", "-", "--", "\u2013", "\u2014", "?", ".")
NUMERIC_VALUE = r"^(?i:[-+\u2212($€£¥ .]*\d[\d\W]*(?:[te][\d\W]+)?(?:[ap]m|z|utc)?|true|false)$"
# Among region codes, NA is Namibia or North America.
REGION_CODE = r"^(?:[A-Z]{2}|EMEA|APAC|LATAM)$"

DECIMAL_POINT = r"^(?:\d*|[1-9]\d{0,2}(?:(?:,\d\d)*[,'\u2019\s]\d{3})+)(?:\.\d+)?(?:[eE][-+]?\d+)?$"
DECIMAL_COMMA = r"^(?:\d*|[1-9]\d{0,2}(?:[.'\u2019\s]\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?$"
AFFIXES = r"^[-+\u2212($€£¥\s]+|[-)%$€£¥\s]+$"

# NFKC normalization would be lossy: it turns 5² into 52.
HOMOGLYPHS = frozendict(
    {chr(ord(char) + 0xFEE0): char for char in string.ascii_letters + string.digits + ".,+-%"}
    | dict.fromkeys("\u00a0\u202f\u3000", " ")
)


def cast_float[T: (pl.Series, pl.Expr)](values: T) -> T:
    """Cast to Float64, with null for invalid values."""
    return values.cast(pl.Float64, strict=False)


def normalize_text(text: pl.Series) -> pl.Series:
    """Normalize combining accents, no-break spaces and full-width characters."""
    non_ascii = text.filter(text.str.len_chars() < text.str.len_bytes()).unique()
    if non_ascii.is_empty():
        return text
    result = non_ascii.str.normalize("NFC").str.replace_many(dict(HOMOGLYPHS))
    return text if result.equals(non_ascii) else text.replace(non_ascii, result)


def sample_values(column: pl.Series, size: int = 1000) -> pl.Series:
    """Return about `size` evenly spaced non-null values."""
    step = max(1, column.count() // size)
    if not column.has_nulls():
        return column.gather_every(step)
    return column.gather(column.is_not_null().arg_true().gather_every(step))


def is_nearly_all(mask: pl.Series) -> bool:
    """Return whether at least `MIN_VALID_FRACTION` of the non-null values of `mask` are true."""
    return mask.sum() >= MIN_VALID_FRACTION * mask.count()


def is_numeric_text(cells: pl.Series, is_number: pl.Series) -> bool:
    """Return whether nearly all `cells` are numbers, or text markers such as "n.d." among numbers.

    Each distinct marker needs `MIN_NUMBERS_PER_MARKER` distinct numbers, so 1, 2, 3, A, B fails.
    """
    if is_nearly_all(is_number):
        return True
    distinct_count = cells.filter(is_number).n_unique()
    max_markers = min(MAX_TEXT_MARKERS, distinct_count // MIN_NUMBERS_PER_MARKER)
    if not max_markers:
        return False
    marker_count = cells.filter(~is_number).unique_counts().top_k(max_markers).sum()
    return int(is_number.sum()) + int(marker_count) >= MIN_VALID_FRACTION * len(cells)


def mask_missing(frame: pl.DataFrame, missing: Sequence[str]) -> pl.DataFrame:
    """Replace NaN, empty strings and the values of `missing` with null."""
    return pl.DataFrame([_mask_column(column, missing) for column in frame])


def _mask_column(column: pl.Series, missing: Sequence[str]) -> pl.Series:
    if column.dtype == pl.String:
        return _set_null(column, column.is_in(["", *missing]))
    if column.dtype.is_float() and math.isnan(column.sum()):
        column = column.fill_nan(None)
    if missing and column.dtype.is_numeric():
        dtype = column.dtype if column.dtype.is_float() else pl.Float64
        codes = pl.Series(_parse_missing_codes(missing), dtype=dtype)
        return _set_null(column, column.cast(dtype).is_in(codes.implode()))
    if missing and column.dtype in (pl.Date, pl.Datetime):
        written = column.cast(pl.Datetime("us")).dt.to_string("%F %T")
        return _set_null(column, written.is_in([*missing, *(f"{day} 00:00:00" for day in missing)]))
    return column


def clean_text(
    frame: pl.DataFrame,
    options: ReadOptions,
    source_name: str,
    separator: str,
    part_row_counts: Sequence[int] = (),
) -> pl.DataFrame:
    """Return `frame` with missing markers as null, and numbers in a format that a cast reads.

    Key columns and other text markers stay as written. `part_row_counts` has the number of
    rows of each file that `frame` was concatenated from.
    """
    texts = [c for c in frame if c.dtype == pl.String and c.name not in options.keys]
    texts = [_mask_markers(column, options.missing) for column in texts]
    numbers = [column for column in texts if _has_numbers(sample_values(column), separator)]
    numbers = _normalize_numbers(numbers, separator, source_name, part_row_counts)
    if codes := _parse_missing_codes(options.missing):  # -999 must also match -999.0 and -999,00.
        numbers = [_set_null(c, cast_float(c).is_in(codes)) for c in numbers]
    return pl.DataFrame(frame.to_dict() | {column.name: column for column in (*texts, *numbers)})


def _has_numbers(cells: pl.Series, separator: str) -> bool:
    if not cast_float(cells).has_nulls():
        return True
    formats = _parse_cells(cells)
    if is_numeric_text(cells, formats["is_number"]):
        return True
    # A small batch has too few distinct numbers, but 1,5 between semicolons is a number anyway.
    markers = cells.filter(~formats["is_number"])
    has_few_markers = markers.n_unique() <= MAX_TEXT_MARKERS
    return separator == ";" and has_few_markers and cells.str.contains(r"^-?\d+,\d+$").any()


def _normalize_numbers(
    columns: list[pl.Series], separator: str, source_name: str, part_row_counts: Sequence[int]
) -> list[pl.Series]:
    """Rewrite `columns` with a decimal point, and without thousands separators or units."""
    if separator != ";" and all(cast_float(c).count() == c.count() for c in columns):
        return columns
    column_formats = [
        _parse_distinct(pl.concat([sample_values(c), c.filter(cast_float(c).is_null())]))
        for c in columns
    ]
    marks = {mark for formats in column_formats for mark in _get_marks(formats)}
    if "," in marks or (separator == ";" and not marks):
        # Even a cell that a cast accepts, such as 1.234, may then have another value.
        column_formats = [_parse_distinct(column) for column in columns]

    def convert_column(column: pl.Series, formats: pl.DataFrame) -> pl.Series:
        if len(part_row_counts) < 2 or len(_get_marks(formats)) < 2:
            return _normalize_column(column, formats, marks, separator, source_name)
        # The parts have different decimal marks, so infer one for each part.
        bounds = pairwise(accumulate(part_row_counts, initial=0))
        return pl.concat(
            _normalize_column(part, _parse_distinct(part), marks, separator, source_name)
            for part in (column[start:end] for start, end in bounds)
        )

    return list(map(convert_column, columns, column_formats, strict=True))


def _parse_missing_codes(missing: Sequence[str]) -> list[float]:
    return cast_float(pl.Series(missing, dtype=pl.String)).drop_nulls().to_list()


def _set_null(column: pl.Series, mask: pl.Series) -> pl.Series:
    return column.set(mask.fill_null(False), None) if mask.any() else column


def _mask_markers(column: pl.Series, missing: Sequence[str]) -> pl.Series:
    is_marker = column.is_in([*NULL_MARKERS, *NUMERIC_NULL_MARKERS, "NA", *missing])
    if not is_marker.any():
        return column
    others = sample_values(column.filter(~is_marker))
    markers = [*NULL_MARKERS, *missing]
    if others.is_empty() or not others.str.contains(REGION_CODE).all():
        markers.append("NA")
    if not others.is_empty() and is_nearly_all(others.str.contains(NUMERIC_VALUE)):
        markers.extend(NUMERIC_NULL_MARKERS)
    return _set_null(column, column.is_in(markers))


def _get_marks(formats: pl.DataFrame) -> set[str]:
    return set(formats["mark"].drop_nulls().unique())


def _parse_distinct(column: pl.Series) -> pl.DataFrame:
    return _parse_cells(column.drop_nulls().unique())


def _parse_cells(cells: pl.Series) -> pl.DataFrame:
    """Return each cell's digits, whether it is a number, and its decimal mark if unambiguous."""
    digits = pl.col("digits")
    point, comma = digits.str.contains(DECIMAL_POINT), digits.str.contains(DECIMAL_COMMA)
    return pl.DataFrame(
        {"cell": cells, "digits": normalize_text(cells).str.replace_all(AFFIXES, "")}
    ).with_columns(
        is_number=(point | comma) & (digits != ""),
        mark=pl.when(point & ~comma).then(pl.lit(".")).when(comma & ~point).then(pl.lit(",")),
        is_ambiguous=point & comma & digits.str.contains("[.,]"),
    )


def _infer_marks(formats: pl.DataFrame, file_marks: set[str], separator: str) -> set[str]:
    """Infer the decimal marks of an ambiguous column from `separator` and `file_marks`."""
    ambiguous = formats.filter("is_ambiguous")["cell"]
    points_only = not ambiguous.str.contains(",").any()
    if separator == "," and (points_only or (len(ambiguous) < len(formats) and not file_marks)):
        # A comma separator implies a decimal point, especially if 987 occurs beside "1,234".
        return file_marks | {"."}
    return file_marks or ({"."} if points_only and separator != ";" else set())


def _normalize_column(
    column: pl.Series, formats: pl.DataFrame, marks: set[str], separator: str, source_name: str
) -> pl.Series:
    """Normalize `column` by its own decimal mark, or else by the file's `marks`."""
    formats = formats.filter("is_number")
    ambiguous = formats.filter("is_ambiguous")["cell"]
    marks = _get_marks(formats) or _infer_marks(formats, marks, separator)
    if len(marks) != 1 and len(ambiguous):
        row = column.is_in(ambiguous.implode()).arg_true()[0]
        raise BadInput(
            f"Column '{column.name}' of {source_name} has '{column[row]}' in row {row + 1}, and "
            "it is ambiguous whether that mark separates decimals or thousands.",
            "Export it with commas between cells, a decimal point and no thousands separator.",
        )
    cell, digits = pl.col("cell"), pl.col("digits")
    text = pl.lit(normalize_text(formats["cell"]))
    negative = text.str.contains(r"^\D*[-\u2212]|-$|\(.*\)")
    normalized = pl.concat_str(
        pl.when(negative).then(pl.lit("-")),
        pl.when(pl.col("mark").fill_null(min(marks, default=".")) == ",")
        .then(digits.str.replace_all(r"[^-\deE,]", "").str.replace(",", "."))
        .otherwise(digits.str.replace_all(r"[^-\deE.]", "")),
        ignore_nulls=True,
    )
    # A spreadsheet stores 12% as 0.12, and its export should read the same.
    fraction = cast_float(normalized + "e-2").cast(pl.String)
    normalized = pl.when(text.str.contains("%")).then(fraction).otherwise(normalized)
    # Cells that a cast already parses correctly, such as the id +4420, stay as written.
    changed = formats.with_columns(normalized=normalized)
    changed = changed.filter(cast_float(cell).ne_missing(cast_float(pl.col("normalized"))))
    return column.replace(changed["cell"], changed["normalized"]) if len(changed) else column
