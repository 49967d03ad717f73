"""Polars, pandas and Arrow-compatible frames as sources."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from knownby.errors import BadInput
from knownby.execution.executor import ROWS_PER_THREAD, map_threads
from knownby.io.arrow import is_arrow_table, read_arrow
from knownby.io.floats import widen_float32
from knownby.io.layout import assign_column_names
from knownby.io.limits import check_column_count
from knownby.io.numbers import mask_missing
from knownby.io.options import ReadOptions

type Frame = Any
"""A pandas or Polars frame, or an object with the Arrow PyCapsule interface."""


@dataclass(frozen=True)
class FrameSource:
    frame: Frame
    name: str
    can_filter = False

    def scan(self, options: ReadOptions) -> pl.LazyFrame:
        if isinstance(self.frame, pl.DataFrame | pl.LazyFrame):
            frame = self.frame.lazy().collect()
        elif _is_pandas_frame(self.frame):
            frame = _convert_pandas_frame(self.frame, options.names, self.name)
        else:
            frame = read_arrow(self.frame, self.name)
        return mask_missing(normalize_schema(frame, options, self.name), options.missing).lazy()

    def list_paths(self) -> list[Path]:
        return []


def open_frame(location: object, directory: Path, table_name: str) -> FrameSource | None:
    if isinstance(location, pl.LazyFrame) or _is_pandas_frame(location) or is_arrow_table(location):
        return FrameSource(location, f"the frame for {table_name}" if table_name else "the frame")
    return None


def _is_pandas_frame(value: object) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def normalize_schema(frame: pl.DataFrame, options: ReadOptions, source_name: str) -> pl.DataFrame:
    """Return `frame` with the column names of `options`, and only supported dtypes."""

    def convert_column(column: pl.Series) -> pl.Series:
        is_decimal_key = column.dtype == pl.Decimal and column.name in options.keys
        if is_decimal_key or column.dtype in (pl.Categorical, pl.Enum, pl.Null):
            return column.cast(pl.String)
        return widen_float32(column) if column.dtype == pl.Float32 else column

    check_column_count(frame.width, source_name)
    for name, dtype in frame.schema.items():
        if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
            raise BadInput(
                f"Column '{name}' of {source_name} holds {dtype} values, which are not supported.",
                "Drop it, or flatten it into numeric or text columns.",
            )
    frame = assign_column_names(frame, frame.columns, options.names, source_name)
    is_slow = frame.height > ROWS_PER_THREAD and frame.dtypes.count(pl.Float32()) > 1
    columns = frame.get_columns()
    return pl.DataFrame(
        map_threads(convert_column, columns) if is_slow else list(map(convert_column, columns))
    )


def _convert_pandas_frame(frame: Any, names: Collection[str], source_name: str) -> pl.DataFrame:
    """Convert the columns of `frame`, and its index if that is named or temporal."""
    check_column_count(len(frame.columns), source_name)
    index = frame.index
    if levels := [name for name in index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    elif index.name is None and (index.dtype.kind == "M" or hasattr(index, "to_timestamp")):
        frame = frame.reset_index()
    columns = {str(i): convert_pandas_column(c) for i, (_, c) in enumerate(frame.items())}
    return assign_column_names(
        pl.DataFrame(columns), list(map(str, frame.columns)), names, source_name
    )


def convert_pandas_column(column: Any) -> pl.Series:
    if column.dtype.name.startswith(("period[M", "period[Q-DEC", "period[Y-DEC")):
        column = column.astype(str).where(column.notna(), None)  # Text keeps the period's length.
    elif column.dtype.name.startswith("period"):
        column = column.dt.to_timestamp()
    if (zone := getattr(column.dtype, "tz", None)) and zone.utcoffset(None) is not None:
        column = column.dt.tz_convert("UTC")  # Polars has no fixed offsets such as +05:30.
    if column.dtype.name != "category":
        try:
            return pl.Series(pl.from_pandas(column))
        except ImportError, TypeError, ValueError, OverflowError:
            pass  # The column mixes types, or needs pyarrow, which pandas does not require.
    values = column.astype(object).where(column.notna(), None).tolist()
    if column.dtype.name in ("category", "object"):
        values = [None if value is None else str(value) for value in values]
    return pl.Series(values, strict=False)
