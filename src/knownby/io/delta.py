"""Delta tables as sources."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from knownby.errors import BadInput
from knownby.io.dtypes import POLARS_ERRORS
from knownby.io.extras import import_extra
from knownby.io.frames import FrameSource
from knownby.io.options import ReadOptions
from knownby.io.parts import get_first_line, resolve_path


@dataclass(frozen=True)
class DeltaSource:
    """The newest version of a local Delta table."""

    path: Path
    can_filter = True

    @property
    def name(self) -> str:
        return self.path.name

    def scan(self, options: ReadOptions) -> pl.LazyFrame:
        deltalake = import_extra("deltalake", "delta", f"The Delta table {self.path}")
        try:
            frame = read_delta(deltalake.DeltaTable(self.path), options)
        except (OSError, deltalake.exceptions.DeltaError, *POLARS_ERRORS) as error:
            cause = f"The Delta table {self.path} cannot be read: {get_first_line(error)}."
            raise BadInput(cause, "Check its _delta_log and its data files.") from error
        return FrameSource(frame, self.name).scan(options)

    def list_paths(self) -> list[Path]:
        return [self.path / "**" / "*"]


def open_delta_table(location: object, directory: Path, table_name: str) -> DeltaSource | None:
    path = resolve_path(location, directory)
    return DeltaSource(path) if path and (path / "_delta_log").is_dir() else None


def read_delta(
    table: Any, options: ReadOptions, storage_options: dict[str, Any] | None = None
) -> pl.DataFrame:
    """Return the rows of a `DeltaTable` that `options` keep."""
    scan = pl.scan_delta(table, storage_options=storage_options, credential_provider=None)
    return options.filter_rows(scan).collect()
