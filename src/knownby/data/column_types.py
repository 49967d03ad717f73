"""Record the types of a user's columns, and restore them for the user's estimator."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
lazy import pandas as pd

from knownby.io.dtypes import to_floats

type Scalar = bool | int | float | str
type TypeKind = Literal["integer", "float", "flag", "string", "category", "time", "duration"]

_KINDS_BY_NUMPY_CODE: frozendict[str, TypeKind] = frozendict(
    i="integer", u="integer", f="float", b="flag", M="time", m="duration"
)


@dataclass(frozen=True)
class ColumnType:
    """A column's kind, and the name of its pandas dtype. A time without a `zone` is local."""

    kind: TypeKind
    dtype: str
    zone: str | None = None
    categories: tuple[Scalar, ...] = ()
    is_ordered: bool = False

    def extend_categories(self, column: pl.Series) -> ColumnType:
        """Return this type with the values of `column` that are new to it as further categories."""
        if self.kind != "category" or not all(isinstance(c, str) for c in self.categories):
            return self
        new = sorted(set(column.drop_nulls().unique()).difference(self.categories))
        return replace(self, categories=(*self.categories, *new))

    def restore_polars(self, column: pl.Series) -> pl.Series:
        """Convert a feature's values to this kind. Numbers with a fraction are never rounded."""
        if self.kind == "integer":
            integers = column.cast(pl.Int64, strict=False)
            if column.dtype != pl.String:
                return column if integers.ne_missing(column).any() else integers
            return to_floats(column) if integers.null_count() > column.null_count() else integers
        if self.kind in {"float", "flag"} and column.dtype != pl.Boolean:
            return to_floats(column).cast(pl.Boolean if self.kind == "flag" else pl.Float64)
        if self.kind == "duration":
            return (column * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
        if self.kind == "time" and column.dtype == pl.Datetime:
            times = column.dt
            return (
                times.convert_time_zone(self.zone) if self.zone else times.replace_time_zone(None)
            )
        return column

    def restore_pandas(self, column: pl.Series) -> Any:
        """Convert a feature's values to a pandas series of this dtype."""
        column = self.restore_polars(column)
        if self.kind == "category":
            codes = {str(category): code for code, category in enumerate(self.categories)}
            indices = [codes.get(value, -1) for value in column.to_list()]
            return pd.Series(pd.Categorical.from_codes(indices, self.categories, self.is_ordered))
        values = column.to_numpy(writable=True)
        if self.zone:
            return pd.Series(values).dt.tz_localize("UTC").astype(self.dtype)
        if values.dtype == object:
            values[column.is_null().to_numpy()] = np.nan
        # As in pandas, only a nullable dtype holds integers or flags beside missing values.
        is_lossy = self.kind == "integer" and not column.dtype.is_integer()
        is_lossy |= self.kind in {"integer", "flag"} and column.has_nulls() and self._is_numpy
        if self.kind == "integer" and not is_lossy and self._is_numpy:
            is_lossy = not np.array_equal(values.astype(self.dtype), values)
        return pd.Series(values, dtype=np.float64 if is_lossy else self.dtype)

    @property
    def _is_numpy(self) -> bool:
        return self.dtype in np.sctypeDict


def read_column_types(frame: Any) -> dict[str, ColumnType]:
    """Return the types of a pandas or Polars `frame`, and nothing for any other table."""
    if isinstance(frame, pl.DataFrame):
        return {column.name: infer_column_type(column) for column in frame}
    if not hasattr(frame, "iloc"):
        return {}
    types = ((str(name), _read_pandas_type(column)) for name, column in frame.items())
    return {name: column_type for name, column_type in types if column_type}


def list_string_columns(types: Mapping[str, ColumnType]) -> list[str]:
    return [name for name, value in types.items() if value.kind in {"string", "category"}]


def infer_column_type(column: pl.Series) -> ColumnType:
    """Return the type that `column` has after `to_pandas`."""
    dtype = column.dtype
    if isinstance(dtype, pl.Enum):
        return ColumnType("category", "category", None, tuple(dtype.categories), is_ordered=True)
    if dtype == pl.Categorical:
        return ColumnType("category", "category").extend_categories(column)
    if isinstance(dtype, pl.Datetime) and (zone := dtype.time_zone):
        return ColumnType("time", f"datetime64[us, {zone}]", zone)
    if dtype in (pl.Date, pl.Datetime):
        return ColumnType("time", "datetime64[us]")
    if dtype == pl.Duration:
        return ColumnType("duration", "timedelta64[us]")
    if dtype == pl.Boolean:
        return ColumnType("flag", "bool")
    if dtype.is_integer():
        return ColumnType("integer", str(dtype).lower())
    if dtype.is_numeric():
        return ColumnType("float", "float32" if dtype == pl.Float32 else "float64")
    return ColumnType("string", "str")


def to_pandas_frame(columns: Iterable[tuple[pl.Series, ColumnType]]) -> Any:
    series = {column.name: value.restore_pandas(column) for column, value in columns}
    return pd.DataFrame(series, copy=False)


def _read_pandas_type(column: Any) -> ColumnType | None:
    dtype = column.dtype
    if dtype.name == "category":
        values = (v if isinstance(v, int | float) else str(v) for v in dtype.categories.tolist())
        return ColumnType("category", "category", None, tuple(values), bool(dtype.ordered))
    if kind := _KINDS_BY_NUMPY_CODE.get(dtype.kind):
        return ColumnType(kind, dtype.name, "UTC" if getattr(dtype, "tz", None) else None)
    is_string = pd.api.types.infer_dtype(column) == "string"
    return ColumnType("string", dtype.name) if is_string else None
