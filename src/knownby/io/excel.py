"""Workbooks: select a sheet, and recover the types of its columns."""

from collections.abc import Collection
from pathlib import Path

import polars as pl
lazy import fastexcel

from knownby.errors import BadInput, suggest_name
from knownby.io import layout
from knownby.io.layout import Row, count_matching_names, find_header
from knownby.io.limits import check_column_count, check_workbook_size

# A time of day is stored as a timestamp on day 0 of the 1900 or the 1904 date system.
_DAY_ZERO = r"^(?:1899-12-31|1904-01-01) "
_END_OF_DAY_ZERO = r"^(?:1900-01-01|1904-01-02) 00:00:00$"
_MAX_DAY_ZERO_YEAR = 1904
_TIMESTAMP = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
_MIDNIGHT = " 00:00:00"


def read_workbook(path: Path, sheet_name: str | None, names: Collection[str]) -> pl.DataFrame:
    """Return the table of `sheet_name`, or of the visible sheet that has most of `names`."""
    check_workbook_size(path)
    book = fastexcel.read_excel(path)
    sheets = _load_visible_sheets(book, sheet_name, path)
    heads = {name: _get_rows(text.head(layout.HEAD_ROWS)) for name, text in sheets.items()}
    sheet_name = _select_sheet(heads, names, path)
    header_index = find_header(heads[sheet_name], names)
    header, start = heads[sheet_name][header_index], header_index + 1
    # Units and notes are removed first, so that they do not turn their columns into text.
    text = sheets[sheet_name][start:]
    tail = _get_rows(text.tail(layout.TAIL_ROWS))
    text = text.head(text.height - len(tail) + layout.find_footer(tail, len(header)))
    if layout.has_units_row(text):
        text, start = text[1:], start + 1
    if text.height:
        text = layout.select_data_rows(_load_typed_rows(book, sheet_name, start, text), header)
    return layout.assign_column_names(text, header, names, str(path))


def restore_type(column: pl.Series) -> pl.Series:
    """Recover integers, dates and times of day, which a workbook stores as floats and timestamps.

    In a column that also has text, dates and times of day get the text that a CSV export has.
    """
    if column.dtype.is_float() and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        return column.cast(pl.Int64)
    if column.dtype == pl.Datetime:
        if column.count() and (column.dt.year() <= _MAX_DAY_ZERO_YEAR).all():
            text = _format_times_of_day(column.dt.to_string("%F %T%.f"))
            if text is not None:
                return text if (text == "24:00:00").any() else column.dt.time()
        if (column == column.dt.truncate("1d")).all():
            return column.cast(pl.Date)
    if column.dtype == pl.String and (is_timestamp := column.str.contains(_TIMESTAMP)).any():
        if (text := _format_times_of_day(column)) is not None:
            return text
        if column.filter(is_timestamp).str.ends_with(_MIDNIGHT).all():
            return column.str.strip_suffix(_MIDNIGHT)
    return column


def _format_times_of_day(text: pl.Series) -> pl.Series | None:
    """Return `text` without the dates of its timestamps, or None unless all are on day 0."""
    if not text.str.contains(_DAY_ZERO).any():
        return None
    times = text.str.replace(_DAY_ZERO, "").str.replace(_END_OF_DAY_ZERO, "24:00:00")
    return None if times.str.contains(_TIMESTAMP).any() else times


def _load_visible_sheets(
    book: fastexcel.ExcelReader, sheet_name: str | None, path: Path
) -> dict[str, pl.DataFrame]:
    """Return each candidate sheet that has cells, as text."""
    if sheet_name is not None and sheet_name not in book.sheet_names:
        raise BadInput(
            f"{path} has no sheet '{sheet_name}'.", suggest_name(sheet_name, book.sheet_names)
        )
    sheets = {}
    for name in [sheet_name] if sheet_name else book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.visible != "visible" and sheet_name:
            raise BadInput(f"Sheet '{name}' of {path} is hidden.", "Unhide it, or name another.")
        if sheet.visible == "visible" and sheet.height:
            check_column_count(sheet.width, f"Sheet '{name}' of {path}")
            sheets[name] = sheet.to_polars()
    if not sheets:
        raise BadInput(f"{path} is empty.", "Export it again with a header and rows.")
    return sheets


def _select_sheet(heads: dict[str, list[Row]], names: Collection[str], path: Path) -> str:
    """Return the sheet with most of `names`, which default to the first sheet's header."""
    first_head = next(iter(heads.values()))
    names = names or [name for name in first_head[find_header(first_head, ())] if name]
    counts = {s: max(count_matching_names(row, names) for row in heads[s]) for s in heads}
    best = [sheet for sheet, count in counts.items() if count == max(counts.values())]
    if len(best) > 1 and counts[best[0]]:
        raise BadInput(
            f"Sheets {', '.join(map(repr, best))} of {path} match the expected columns equally.",
            f'Name one in path, as in "{path.name}#{best[0]}", or combine them into one sheet.',
        )
    return best[0]


def _load_typed_rows(
    book: fastexcel.ExcelReader, sheet_name: str, start: int, text: pl.DataFrame
) -> pl.DataFrame:
    """Return the rows of `text`, which begin at row `start`, with their types."""

    def load_rows(dtypes: fastexcel.DType | fastexcel.DTypeMap) -> pl.DataFrame:
        return book.load_sheet(
            sheet_name,
            header_row=None,
            skip_rows=start,
            n_rows=text.height,
            schema_sample_rows=None,
            dtypes=dtypes,
        ).to_polars()

    # fastexcel logs a warning for each empty column whose type it must infer.
    frame = load_rows({index: "string" for index, column in enumerate(text) if not column.count()})
    # In a column that also has text, fastexcel rounds numbers to 9 decimals.
    mixed = [c for c in frame if c.dtype == pl.String and c.str.contains(r"^-?0$|\.\d{7}").any()]
    exact = load_rows("float") if mixed else frame
    for column in mixed:
        is_rounded = (column.cast(pl.Float64, strict=False) != exact[column.name]).fill_null(False)
        frame = frame.with_columns(exact[column.name].cast(pl.String).zip_with(is_rounded, column))
    return frame


def _get_rows(text: pl.DataFrame) -> list[Row]:
    return [[cell or "" for cell in row] for row in text.iter_rows()]
