"""The extension point for inputs: implement `Source`, and add its opener to `SOURCE_OPENERS`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import polars as pl

from knownby.errors import BadInput, suggest_name
from knownby.io.chunks import FileRange
from knownby.io.databases import open_database, open_duckdb_table
from knownby.io.delta import open_delta_table
from knownby.io.files import FileSource, open_file
from knownby.io.frames import Frame, open_frame
from knownby.io.object_storage import open_object_storage
from knownby.io.options import KeyFilter, ReadOptions, Since
from knownby.spec.schema import LocationSpec

__all__ = [
    "ChunkedSource",
    "Frame",
    "ReadOptions",
    "Since",
    "Source",
    "open_source",
    "read_table",
    "require_columns",
]


@runtime_checkable
class Source(Protocol):
    """An input table. Nothing is read before `scan`."""

    @property
    def name(self) -> str:
        """The name of the table in error messages."""

    @property
    def can_filter(self) -> bool:
        """Whether `scan` may skip rows, as the `since` and `key_filter` of its options permit."""

    def scan(self, options: ReadOptions) -> pl.LazyFrame:
        """Return the rows, with missing values as null. Delimited text has String columns."""

    def list_paths(self) -> list[Path]:
        """List the local files or globs that `scan` reads."""


@runtime_checkable
class ChunkedSource(Source, Protocol):
    """A source that can be read in parts. It must be picklable."""

    def list_ranges(self, options: ReadOptions, min_bytes: int) -> list[FileRange]:
        """Return each file's measured range, or nothing for another format or under `min_bytes`."""

    def select_ranges(self, ranges: Sequence[FileRange]) -> Self:
        """Return a source of only those rows."""


# An opener takes the arguments of `open_source`, and returns None for another kind of location.
SOURCE_OPENERS: tuple[Callable[[Any, Path, str], Source | None], ...] = (
    open_frame,
    open_object_storage,
    open_delta_table,
    open_duckdb_table,
    open_file,
    open_database,
)


def open_source(
    location: LocationSpec | str | PathLike[str] | Frame,
    directory: Path = Path(),
    table_name: str = "",
) -> Source:
    """Return the source for a spec table, a path, a glob, an `s3://` URL or a frame.

    Paths are relative to `directory`. `table_name`, such as `[rows]`, is used in error messages.
    """
    for open_location in SOURCE_OPENERS:
        if source := open_location(location, directory, table_name):
            return source
    if isinstance(location, LocationSpec):
        raise BadInput(f"{table_name} has no path.", "Set path, or pass a frame to Project.")
    raise BadInput(
        f"A {type(location).__name__} is not a table.",
        "Pass a path, or a Polars, pandas or Arrow-compatible frame.",
    )


def read_table(
    origin: Source | str | PathLike[str] | Frame,
    *,
    missing: Sequence[str] = (),
    names: Collection[str] = (),
    keys: Collection[str] = (),
    empty: bool = False,
    since: Since | None = None,
    key_filter: KeyFilter | None = None,
) -> pl.DataFrame:
    """Read `origin` with the given `ReadOptions`. A file must have rows unless `empty` is set."""
    source = origin if isinstance(origin, Source) else open_source(origin)
    # The streaming engine would split the columns into chunks.
    frame = source.scan(ReadOptions(missing, names, keys, since, key_filter)).collect(
        engine="in-memory"
    )
    if isinstance(source, FileSource) and not (frame.height or empty):
        raise BadInput(f"{source.path} has a header but no rows.", "Export it again with its rows.")
    return frame


def require_columns(frame: pl.DataFrame, names: Iterable[str], source_name: str) -> None:
    """Raise `BadInput` for the first of `names` that is not a column of `frame`."""
    for name in names:
        if name not in frame.columns:
            fix = suggest_name(name, frame.columns)
            raise BadInput(f"{source_name} has no column '{name}'.", fix)
