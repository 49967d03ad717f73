"""Files and globs as sources."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
lazy from compression import zstd

import polars as pl
lazy import fastexcel

from knownby.errors import BadInput
from knownby.execution.executor import map_threads
from knownby.io.chunks import FileRange
from knownby.io.csv import read_delimited
from knownby.io.dtypes import POLARS_ERRORS
from knownby.io.excel import read_workbook, restore_type
from knownby.io.frames import normalize_schema
from knownby.io.json_lines import JSON_LINES_SUFFIXES, read_json_lines
from knownby.io.limits import check_column_count
from knownby.io.numbers import clean_text, mask_missing
from knownby.io.options import ReadOptions, Since
from knownby.io.parquet import PARQUET_SUFFIXES, open_parquet, select_recent_files
from knownby.io.parts import (
    WORKBOOK_SUFFIXES,
    add_partitions,
    concatenate_parts,
    find_parts,
    get_first_line,
    resolve_path,
    split_sheet_name,
)

MIN_PRUNED_FILES = 10
_FILE_ERRORS = (
    OSError,
    json.JSONDecodeError,
    UnicodeError,
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
    RuntimeError,
    *POLARS_ERRORS,
)


@dataclass(frozen=True)
class FileSource:
    """A file, a glob, or a sheet given as `book.xlsx#Sheet`."""

    path: Path
    ranges: tuple[FileRange, ...] = ()
    """If there are any, only these rows are read."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def can_filter(self) -> bool:
        return any(map(_is_parquet, self._list_files()))

    def scan(self, options: ReadOptions) -> pl.LazyFrame:
        """Read all parts, then parse their cells once for the concatenated table."""
        path, sheet_name = split_sheet_name(self.path)
        parts = map_threads(
            partial(_read_part, sheet_name, options), self._list_files(options.since)
        )
        # A part without rows must not affect the dtypes.
        parts = [part for part in parts if part.frame.height] or parts[:1]
        frame = concatenate_parts([part.frame for part in parts], str(path))
        check_column_count(frame.width, str(path))
        separators = {part.separator for part in parts if part.separator}
        if has_workbook := any(part.is_workbook for part in parts):
            frame = pl.DataFrame([restore_type(column) for column in frame])
        frame = mask_missing(frame, options.missing)
        if separators or has_workbook:
            # A semicolon in any part makes 1.234 ambiguous in all parts.
            separator = ";" if ";" in separators else "," if "," in separators else ""
            row_counts = [part.frame.height for part in parts]
            frame = clean_text(frame, options, str(path), separator, row_counts)
        return frame.lazy()

    def list_paths(self) -> list[Path]:
        return [Path(part.file) for part in self.ranges] or [self.path]

    def list_ranges(self, options: ReadOptions, min_bytes: int) -> list[FileRange]:
        files = self._list_files(options.since)
        byte_count = sum(Path(part.file).stat().st_size for part in files)
        if byte_count < min_bytes or not all(map(_is_parquet, files)):
            return []

        def measure_file(part: FileRange) -> FileRange:
            with _translate_errors(path := Path(part.file)), open_parquet(path) as scan:
                return part.measure(scan, options)

        return map_threads(measure_file, files)

    def select_ranges(self, ranges: Sequence[FileRange]) -> FileSource:
        # A worker has another working directory.
        absolute = (replace(part, file=str(Path(part.file).absolute())) for part in ranges)
        return replace(self, ranges=tuple(absolute))

    def _list_files(self, since: Since | None = None) -> Sequence[FileRange]:
        if self.ranges:
            return self.ranges
        parts = find_parts(split_sheet_name(self.path)[0])
        files = [FileRange(str(file), partitions) for file, partitions in parts.items()]
        if since and len(files) >= MIN_PRUNED_FILES and all(map(_is_parquet, files)):
            # Files that differ in the column's type, or are corrupt, are read one by one.
            with suppress(*_FILE_ERRORS):
                recent = select_recent_files([part.file for part in files], since)
                return [part for part in files if part.file in recent] or files[-1:]
        return files


def open_file(location: object, directory: Path, table_name: str) -> FileSource | None:
    path = resolve_path(location, directory)
    return FileSource(path) if path else None


@dataclass(frozen=True)
class _Part:
    """One file, before its cells are parsed. `separator` is None unless it is delimited."""

    frame: pl.DataFrame
    separator: str | None = None
    is_workbook: bool = False


def _is_parquet(part: FileRange) -> bool:
    return part.file.lower().endswith(PARQUET_SUFFIXES)


def _read_part(sheet_name: str | None, options: ReadOptions, file_range: FileRange) -> _Part:
    """Read one file, and add its Hive partitions as columns."""
    path, name = Path(file_range.file), file_range.file.lower()
    with _translate_errors(path):
        if _is_parquet(file_range):
            with open_parquet(path) as scan:
                part = _Part(file_range.read_rows(scan, options))
        elif name.endswith(WORKBOOK_SUFFIXES):
            part = _Part(read_workbook(path, sheet_name, options.names), is_workbook=True)
        elif name.endswith(JSON_LINES_SUFFIXES):
            part = _Part(read_json_lines(path))
        else:
            part = _Part(*read_delimited(path, options.names))
    frame = add_partitions(part.frame, file_range.partitions)
    return replace(part, frame=normalize_schema(frame, options, str(path)))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise BadInput(f"{path} is not readable.", "Check its permissions.") from error
    except (*_FILE_ERRORS, zstd.ZstdError, fastexcel.FastExcelError) as error:
        raise BadInput(
            f"{path} is corrupt, truncated or has the wrong suffix ({get_first_line(error)}).",
            "Copy or export it again.",
        ) from error
