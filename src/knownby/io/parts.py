"""The files that a path or glob names, and their concatenation into one table."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path, PurePath
from urllib.parse import unquote

import polars as pl

from knownby.errors import BadInput, suggest_name
from knownby.spec.schema import LocationSpec

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_SHEET_PATH = re.compile(rf"(?i)(.*?(?:{'|'.join(map(re.escape, WORKBOOK_SUFFIXES))}))#(.+)")
# Hidden files, Excel's lock files, and the metadata files of Spark and Hive.
IGNORED_PREFIXES = (".", "~$", "_SUCCESS", "_metadata", "_common_metadata")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def get_first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def resolve_path(location: object, directory: Path) -> Path | None:
    """Return the path of a spec table, a string or a path under `directory`, or else None."""
    if isinstance(location, LocationSpec) and location.path:
        location = Path(location.path).expanduser()
    return directory / location if isinstance(location, str | PathLike) else None


def split_sheet_name(path: Path) -> tuple[Path, str | None]:
    """Split `book.xlsx#Sheet` into the path of the workbook and the name of the sheet."""
    match = _SHEET_PATH.fullmatch(path.name)
    return (path.with_name(match[1]), match[2]) if match and not path.exists() else (path, None)


def split_glob(path: Path) -> tuple[Path, Path]:
    """Split `path` into its deepest existing parent, which may contain brackets, and a pattern."""
    root = next(parent for parent in path.parents if parent.is_dir())
    return root, path.relative_to(root)


def find_parts(path: Path) -> dict[Path, dict[str, str | None]]:
    """Return the files that `path` matches, in order, each with its Hive partition values."""
    if path.is_dir():
        raise BadInput(
            f"{path} is a directory.", f"Name a file, or a glob such as {path / '*.csv'}."
        )
    if path.exists():
        return {path: {}}
    root, pattern = split_glob(path)
    files = [f for f in root.glob(str(pattern)) if f.is_file()]
    if files := sorted(file for file in files if not file.name.startswith(IGNORED_PREFIXES)):
        return {file: parse_partitions(file.parent.relative_to(root)) for file in files}
    siblings = [file.name for file in path.parent.glob("*.*")]
    raise BadInput(
        f"There is no file {path}.",
        suggest_name(path.name, siblings) if siblings else "Check the path.",
    )


def concatenate_parts(parts: Sequence[pl.DataFrame], source_name: str) -> pl.DataFrame:
    """Concatenate `parts` by column name. A column without values has no effect on the type."""
    if len(parts) == 1:
        return parts[0]
    dtypes = defaultdict[str, set[pl.DataType]](set)
    for part in parts:
        for column in part:
            if column.count():
                dtypes[column.name].add(column.dtype)

    def align_column(column: pl.Series) -> pl.Series:
        column_dtypes = dtypes[column.name]
        if column_dtypes and not column.count():
            return pl.Series(column.name, dtype=pl.Null).extend_constant(None, len(column))
        zones = {getattr(dtype, "time_zone", dtype) for dtype in column_dtypes}
        is_timestamp = column.dtype in (pl.Date, pl.Datetime)
        return _format_timestamps(column) if is_timestamp and len(zones) > 1 else column

    aligned = [pl.DataFrame([align_column(column) for column in part]) for part in parts]
    try:
        return pl.concat(aligned, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise BadInput(
            f"The parts of {source_name} have incompatible column types: {get_first_line(error)}.",
            "Write all parts with the same types.",
        ) from error


def add_partitions(frame: pl.DataFrame, partitions: Mapping[str, str | None]) -> pl.DataFrame:
    """Add a text column for each of the Hive `partitions` that `frame` lacks."""
    columns = [
        pl.repeat(value, frame.height, dtype=pl.String, eager=True).alias(name)
        for name, value in partitions.items()
        if name not in frame.columns
    ]
    return frame.hstack(columns)


def _format_timestamps(column: pl.Series) -> pl.Series:
    """Return ISO 8601 text, in which dates, local times and offsets can share a column."""
    is_naive = column.dtype == pl.Datetime and not getattr(column.dtype, "time_zone", None)
    if is_naive and (column == column.dt.truncate("1d")).all():
        return column.dt.to_string("%F")
    return column.dt.to_string("iso")


def parse_partitions(directory: PurePath) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in directory.parts)
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, separator, value in pairs
        if name and separator
    }
