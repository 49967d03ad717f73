"""Limits on an input's size, checked before the memory for it is allocated."""

import io
import re
import zipfile
from pathlib import Path
lazy import gzip
lazy from compression import zstd

from knownby.errors import BadInput

MAX_COLUMNS = 10_000
MAX_DECOMPRESSED_BYTES = 2**32
# Compressed tables expand 3 to 30 times. The ratio is not checked up to SMALL_FILE_BYTES.
MAX_COMPRESSION_RATIO = 100
SMALL_FILE_BYTES = 2**27
# A sheet is loaded as a dense range. Its density is not checked up to SMALL_SHEET_CELLS.
MAX_CELLS_PER_FILLED_CELL = 100
SMALL_SHEET_CELLS = 5_000_000

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_CHUNK_BYTES = 2**22
_MAX_TAG_BYTES = 2**10
_FILLED_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]{1,7})(\d{1,10})["'][^<>]*+(?<!/)>""")


def check_column_count(column_count: int, source_name: str) -> None:
    """Reject a table of more than `MAX_COLUMNS` columns."""
    if column_count > MAX_COLUMNS:
        raise BadInput(
            f"{source_name} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}.",
            "Export only the columns that the model needs.",
        )


def read_decompressed(path: Path) -> bytes:
    """Return the content of a plain, gzip or Zstandard file, stopping once it exceeds the limit."""
    data = path.read_bytes()
    if not data.startswith((_GZIP_MAGIC, _ZSTD_MAGIC)):
        return data
    open_stream = gzip.open if data.startswith(_GZIP_MAGIC) else zstd.open
    output = io.BytesIO()
    with open_stream(io.BytesIO(data)) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            output.write(chunk)
            _check_decompressed_size(output.tell(), len(data), path)
    return output.getvalue()


def check_workbook_size(path: Path) -> None:
    """Reject a zipped workbook whose content, or a sheet's range of cells, exceeds the limits."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        _check_decompressed_size(sum(m.file_size for m in members), path.stat().st_size, path)
        # Reading a member to its end also verifies the size that the archive declares.
        for member in members:
            with archive.open(member) as stream:
                filled_count, last_row, last_column, remainder = 0, 0, b"", b""
                while chunk := stream.read(_CHUNK_BYTES):
                    chunk = remainder[-_MAX_TAG_BYTES:] + chunk
                    text, bracket, remainder = chunk.rpartition(b">")
                    if cells := _FILLED_CELL.findall(text + bracket):
                        columns, rows = map(set, zip(*cells, strict=True))
                        filled_count += len(cells)
                        last_row = max(last_row, *map(int, rows))
                        last_column = max(last_column, *columns, key=_parse_column_number)
            _check_cell_range(filled_count, last_row, last_column, path)


def _check_decompressed_size(byte_count: int, compressed_byte_count: int, path: Path) -> None:
    limit = max(SMALL_FILE_BYTES, MAX_COMPRESSION_RATIO * compressed_byte_count)
    if byte_count > (limit := min(limit, MAX_DECOMPRESSED_BYTES)):
        raise BadInput(
            f"{path} decompresses to more than {limit:,} bytes, the limit for a file of "
            f"{compressed_byte_count:,} bytes.",
            "Convert it to Parquet or to an uncompressed file.",
        )


def _check_cell_range(filled_count: int, last_row: int, last_column: bytes, path: Path) -> None:
    cell_count = last_row * _parse_column_number(last_column)
    if cell_count > (limit := max(SMALL_SHEET_CELLS, MAX_CELLS_PER_FILLED_CELL * filled_count)):
        raise BadInput(
            f"A sheet of {path} has {filled_count:,} filled cells in the range "
            f"A1:{last_column.decode()}{last_row} of {cell_count:,} cells; the limit is {limit:,}.",
            "Delete the cells outside the table.",
        )


def _parse_column_number(letters: bytes) -> int:
    """Return 1 for A, 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
