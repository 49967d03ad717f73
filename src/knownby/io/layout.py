"""Locate the header, columns and data rows in a sheet or delimited file."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

import polars as pl
import polars.selectors as cs

from knownby.errors import BadInput
from knownby.io.numbers import (
    MAX_TEXT_MARKERS,
    NULL_MARKERS,
    NUMERIC_VALUE,
    clean_text,
    sample_values,
)
from knownby.io.options import ReadOptions

HEAD_ROWS = TAIL_ROWS = 100
TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
NOTE_LABEL = re.compile(
    r"(data )?(sources?|(foot)?notes?|quelle|fuente|fonte)\s*(:|$)|copyright\b|©|[*#†]+\s",
    re.IGNORECASE,
)
TWO_WORDS = re.compile(r"[^\W\d_]{2}[:,.]?\s+\W*[^\W\d_]{2}")
BRACKETED = re.compile(r"\(.*\)|\[.*\]")

type Row = Sequence[str]


def count_matching_names(row: Row, names: Collection[str]) -> int:
    """Count the `names` that are cells of `row`, ignoring case and spacing."""
    return len(set(map(_normalize_name, row)) & set(map(_normalize_name, names)))


def get_filled_width(row: Row) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def find_header(rows: Sequence[Row], names: Collection[str]) -> int:
    """Return the index of the row with most of `names`, or else of the first non-title row."""
    scores = [(count_matching_names(row, names), get_filled_width(row)) for row in rows]
    if max(scores)[0]:
        return scores.index(max(scores))
    width = Counter(filter(None, map(get_filled_width, rows))).most_common(1)[0][0]
    for i, row in enumerate(rows):
        # A header may be narrower than the data if the next row has numbers.
        has_numbers = any(cell[:1].isdigit() for below in rows[i + 1 : i + 2] for cell in below)
        if get_filled_width(row) >= width or (get_filled_width(row) and has_numbers):
            return i
    return 0


def find_footer(rows: Sequence[Row], width: int) -> int:
    """Return the index at which notes start in the last `rows` of a table, else `len(rows)`.

    Notes start with a label such as "Source:", or follow an empty row in a column of dates,
    numbers or codes. In a column of free text, both the label and the empty row are required.
    """
    start = len(rows)
    while start and (not get_filled_width(rows[start - 1]) or _is_note(rows[start - 1], width)):
        start -= 1
    for index in range(max(start, 1), len(rows)):
        if not get_filled_width(rows[index]):
            continue
        position, text = next((i, c.strip()) for i, c in enumerate(rows[index]) if c.strip())
        above = [cell for row in rows[:index] for cell in row[position : position + 1] if cell]
        has_label, follows_gap = bool(NOTE_LABEL.match(text)), not get_filled_width(rows[index - 1])
        if any(TWO_WORDS.search(cell) or NOTE_LABEL.match(cell) for cell in above):
            is_footer = has_label and follows_gap
        else:
            has_digits = bool(above) and all(re.search(r"\d", cell) for cell in above)
            is_footer = has_label or (follows_gap and has_digits)
        if is_footer:
            return index
    return len(rows)


def _is_note(row: Row, width: int) -> bool:
    """Return whether `row` starts with a label or a sentence, and has no values of a data row."""
    first, *others = (cell.strip() for cell in row if cell.strip())
    if NOTE_LABEL.match(first):
        return len(others) + 1 < width or not any(re.match(r"\W?\d", cell) for cell in others)
    # An unquoted sentence is split at its commas.
    return bool(TWO_WORDS.search(first)) and (not others or len(row) != width)


def assign_column_names(
    frame: pl.DataFrame, header: Row, names: Collection[str], source_name: str
) -> pl.DataFrame:
    """Name the columns by `header`, or by its matches in `names`. Drop unnamed empty columns."""
    header = [cell.strip() for cell in header]
    expected_names = {_normalize_name(name): name for name in names if name not in header}
    columns: dict[str, pl.Series] = {}
    for i, (name, column) in enumerate(zip(header, frame, strict=False), 1):
        if not name and column.null_count() == len(column):
            continue
        if name not in names:
            name = expected_names.get(_normalize_name(name), name or f"column_{i}")
        if re.fullmatch(r"\*|\^.*\$", name, re.DOTALL):
            name += "_"  # Polars would interpret the name as a wildcard or regular expression.
        if name.startswith("__") and not name.endswith("__") and name not in names:
            name = f"_{name.lstrip('_')}"  # Two underscores mark internal columns.
        if name in columns:
            raise BadInput(
                f"Two columns of {source_name} are named '{name}'.", "Rename or drop one."
            )
        columns[name] = column
    return pl.DataFrame(columns)


def select_data_rows(frame: pl.DataFrame, header: Row, separator: str = "") -> pl.DataFrame:
    """Trim the cells, and drop empty rows, repeated headers, and a row of units or totals."""
    # In concatenated files, any line may start with a byte-order mark.
    frame = frame.with_columns((cs.first() & cs.string()).str.strip_prefix("\ufeff"))
    frame = frame.with_columns(cs.string().str.strip_chars().replace("", None))
    is_skipped = pl.all_horizontal(pl.all().is_null())
    if all(dtype == pl.String for dtype in frame.dtypes):
        cells = zip(frame.columns, header, strict=True)
        is_skipped |= pl.all_horizontal(
            pl.col(c).eq_missing(name.strip() or None) for c, name in cells
        )
    frame = frame.remove(is_skipped)
    if frame.height > 2 and _has_totals_row(frame, separator):
        frame = frame[:-1]
    return frame[1:] if has_units_row(frame) else frame


def _has_totals_row(frame: pl.DataFrame, separator: str) -> bool:
    """Return whether the last row has a label such as Total, and a column's sum."""
    last = {name: str(cell) for name, cell in frame.row(-1, named=True).items() if cell is not None}
    numeric_names = [name for name, cell in last.items() if re.fullmatch(r"[\d\W]+", cell)]
    labels = [cell for name, cell in last.items() if name not in numeric_names]
    has_gap = any(column[-1] is None and column.null_count() == 1 for column in frame)
    if not (len(labels) == 1 and TOTAL.fullmatch(labels[0]) and has_gap):
        return False
    try:
        normalized = clean_text(frame.select(numeric_names), ReadOptions(), "", separator)
    except BadInput:
        return False  # It is raised again once the columns have their names.
    numbers = (column.cast(pl.String).cast(pl.Float64, strict=False) for column in normalized)
    # The tolerance allows for rounded cells with an unrounded total.
    return any(n[-1] and math.isclose(n[:-1].sum(), n[-1], rel_tol=1e-3) for n in numbers)


def has_units_row(frame: pl.DataFrame) -> bool:
    """Return whether each filled cell of the first row is text above a numeric column.

    The row must also have an empty cell, or brackets around each cell after the first.
    """
    if frame.height <= 2:
        return False
    first = frame.row(0)
    # A single leading string is an entity, such as HQ above stores 1 and 2.
    if all(cell is None for cell in first[1:]):
        return False
    if None not in first and not all(BRACKETED.fullmatch(str(cell)) for cell in first[1:]):
        return False
    return all(_has_unit(column.cast(pl.String)) for column in frame if column[0] is not None)


def _has_unit(column: pl.Series) -> bool:
    """Return whether the first cell is unique text, above numbers and a few text markers."""
    if column.head(1).str.contains(NUMERIC_VALUE).item() or column[0] in NULL_MARKERS:
        return False
    cells = sample_values(column[1:])
    is_numeric = cells.str.contains(NUMERIC_VALUE)
    markers = cells.filter(~is_numeric)
    has_few_markers = markers.n_unique() <= min(MAX_TEXT_MARKERS, is_numeric.sum() / 2)
    return is_numeric.any() and has_few_markers and not (column[1:] == column[0]).any()


@lru_cache(maxsize=2**12)
def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
