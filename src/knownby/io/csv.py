"""Delimited text: infer the layout from the first lines, then read the body with Polars."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
lazy import charset_normalizer

from knownby.errors import BadInput
from knownby.io import layout
from knownby.io.layout import Row, get_filled_width
from knownby.io.limits import check_column_count, read_decompressed

ENCODINGS = ("utf_8", "utf_16", "cp1252")
CODE_FENCE = "```"
SEPARATORS = ",;\t|"
# The layout is inferred from SAMPLE_BYTES, or from FIRST_LINES if those are longer.
SAMPLE_BYTES = 2**17 - 1
FIRST_LINES = re.compile(rb"(?:.*\n?){10}")
MAX_HEAD_BYTES = 2**23
CHUNK_BYTES = 2**18
# Fixed-width exports pad cells with NULs. A run that a crash left is at least a disk block.
PADDING = re.compile(rb'(?<!\0)\0{1,255}+(?=[,;\t|"\r\n])')
NUMBER_PATTERN = re.compile(r"-?[0,]*\.?[0,]*(?i:e[-+]?0+)?")  # With each digit replaced by 0.
MIN_COMPLETIONS = 3  # Fewer cells that start with the last cell may be a coincidence.
ENCODING_FIX = "Save it again as UTF-8 CSV, or as a file that ends in .parquet or .xlsx."


def read_delimited(path: Path, names: Collection[str]) -> tuple[pl.DataFrame, str]:
    """Return every column as trimmed text, and the separator."""
    data = _remove_control_bytes(_read_utf8(path), path)
    head_size = max(SAMPLE_BYTES, next(FIRST_LINES.finditer(data, 0, MAX_HEAD_BYTES)).end())
    head = data[:head_size].decode(errors="ignore")
    separator = _infer_separator(head, names)
    lines, rows = _parse_head(head, separator)
    if not any(map(get_filled_width, rows)):
        raise BadInput(f"{path} is empty.", "Export it again with a header and rows.")
    header_index = layout.find_header(rows, names)
    header, skip_lines = rows[header_index], lines[header_index]
    check_column_count(len(header), str(path))
    data = _remove_footer(data, separator, skip_lines, len(header))
    frame = None
    if f'{separator} "' not in head:  # Polars does not recognize a quote after a space.
        frame = _read_with_polars(data, separator, skip_lines, len(header))
    if frame is None:
        frame = _read_row_by_row(data.decode(), separator, skip_lines, header, path)
    frame = layout.select_data_rows(frame, header, separator)
    frame = layout.assign_column_names(frame, header, names, str(path))
    if frame.height and not data.endswith((b"\n", b'"')):
        _check_last_cell(frame[:, -1], path)
    return frame, separator


def _read_utf8(path: Path) -> bytes:
    data = read_decompressed(path)
    # With chunk_size=0 no text is scored, so the first of ENCODINGS that decodes all bytes wins.
    text = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=[*ENCODINGS], preemptive_behaviour=False
    ).best()
    if text is None:
        raise BadInput(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.", ENCODING_FIX)
    return text.output()


def _remove_control_bytes(data: bytes, path: Path) -> bytes:
    """Remove NUL padding, and convert line breaks that are a lone carriage return."""
    if b"\0" in data and (bytes(256) in data or b"\0" in (data := PADDING.sub(b"", data))):
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise BadInput(f"{path} is binary or corrupt: line {line} has NUL bytes.", ENCODING_FIX)
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _remove_footer(data: bytes, separator: str, skip_lines: int, width: int) -> bytes:
    """Remove the notes below the table."""
    # The first lines of the sample may be incomplete, or belong to the header.
    lines = data[-SAMPLE_BYTES:].splitlines(keepends=True)[skip_lines:][-layout.TAIL_ROWS :]
    rows = [next(_parse_records(line.decode(), separator))[1] for line in lines]
    footer = lines[layout.find_footer(rows, width) :]
    end = len(data) - sum(map(len, footer))
    # After an odd number of quotes, the lines are inside a cell.
    return data[:end] if footer and data.count(b'"', 0, end) % 2 == 0 else data


def _check_last_cell(column: pl.Series, path: Path) -> None:
    """Raise `BadInput` if the last cell is a prefix of the strings or timestamps above it.

    A number that lost digits is still a valid number, so its truncation is undetectable.
    """
    *patterns, last = column.tail(1000).str.replace_all(r"\d", "0")
    if last is None or last in patterns:
        return
    completions = [pattern for pattern in patterns if pattern and pattern.startswith(last)]
    if len(completions) >= MIN_COMPLETIONS and not any(map(NUMBER_PATTERN.fullmatch, completions)):
        raise BadInput(
            f"{path} seems truncated: it ends within '{column[-1]}' in column '{column.name}'.",
            "Copy or export it again. If it is complete, end it with a line break.",
        )


def _parse_records(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, Row]]:
    """Yield each row with the number of the line on which it ends."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader)


def _parse_head(head: str, separator: str) -> tuple[list[int], list[Row]]:
    records: list[tuple[int, Row]] = []
    with suppress(csv.Error):  # With the wrong separator, a line can exceed the field size limit.
        records.extend(islice(_parse_records(head, separator), layout.HEAD_ROWS))
    if head.startswith(("sep=", '"sep=')):
        del records[:1]
    return [line for line, _ in records], [row for _, row in records]


def _infer_separator(head: str, names: Collection[str]) -> str:
    """Return the separator that yields most of `names`, then the most rows of equal width."""
    if declared := re.match(r'"?sep=([^\w\s"]|\t)', head, re.ASCII):
        return declared[1]

    def score_separator(separator: str) -> tuple[int, int, int]:
        _, rows = _parse_head(head, separator)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = widths.most_common(1)[0] if widths else (1, 0)
        name_count = max((layout.count_matching_names(row, names) for row in rows), default=0)
        return name_count, count, width

    return max(SEPARATORS, key=score_separator)


def _read_with_polars(
    data: bytes, separator: str, skip_lines: int, width: int
) -> pl.DataFrame | None:
    """Read the body with Polars. Return None if it has ragged rows or malformed quotes."""
    preamble = re.match(rb"(?:.*\n){%d}" % skip_lines, data)
    if preamble is None or not separator.isascii():
        return None
    schema = {str(i): pl.String for i in range(width)}
    try:
        frame = pl.read_csv(
            data, has_header=False, separator=separator, schema=schema, skip_lines=skip_lines
        )
    except pl.exceptions.PolarsError:
        return None
    if frame[:, -1].has_nulls():
        # Polars silently pads a short row, which only the separator count reveals.
        body = np.frombuffer(data, np.uint8, offset=preamble.end())
        chunks = np.split(body, range(CHUNK_BYTES, len(body), CHUNK_BYTES))
        count = sum(int(np.count_nonzero(chunk == ord(separator))) for chunk in chunks)
        if data.find(b'"', preamble.end()) >= 0:
            quoted = pl.all().str.count_matches(separator, literal=True).sum()
            count -= sum(frame.select(quoted).row(0))
        row_count = frame.select(pl.any_horizontal(pl.all().is_not_null()).sum()).item()
        if count < row_count * (width - 1):
            return None
    return frame


def _read_row_by_row(
    text: str, separator: str, skip_lines: int, header: Row, path: Path
) -> pl.DataFrame:
    """Read the body row by row, which tolerates stray quotes and reports the invalid line."""
    width, rows, line = len(header), [], skip_lines
    try:
        for line, row in _parse_records(text, separator, strict=True):
            if line <= skip_lines or not get_filled_width(row) or row == [CODE_FENCE]:
                continue
            if len(row) < get_filled_width(header) or get_filled_width(row) > width:
                raise BadInput(
                    f"Line {line} of {path} has {len(row)} cell{'s' * (len(row) > 1)}, but the "
                    f"header has {width}: '{separator.join(row)[:80]}'.",
                    f"If the file is truncated, copy it again. Otherwise complete or remove the "
                    f"line, and quote cells that contain {separator!r}.",
                )
            rows.append([cell or None for cell in [*row, *[""] * width][:width]])
    except csv.Error as error:
        raise BadInput(
            f"A quoted cell after line {line} of {path} does not end with a quote.",
            "If the file is truncated, copy it again. Otherwise close the cell, and double each "
            'quote inside it ("").',
        ) from error
    return pl.DataFrame(rows, schema={str(i): pl.String for i in range(width)}, orient="row")
