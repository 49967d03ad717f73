"""Choose the columns of the rows that a user's function or estimator may read."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import polars as pl

from knownby.data.column_types import ColumnType, infer_column_type
from knownby.data.dataset import Dataset
from knownby.features.definitions import CalendarFeature, ColumnFeature, DerivedFeature, Feature
from knownby.features.generation import list_column_features
from knownby.findings import Finding

_MAX_EXACT_INTEGER = 2**53
_TIME = ColumnType("time", "datetime64[us]")


@dataclass(frozen=True)
class OwnColumns:
    inputs: dict[str, Feature]
    """The input columns that are known at the cutoff, in table order."""
    identity: dict[str, Feature]
    """The row's time and id."""
    types: dict[str, ColumnType]
    withheld: dict[str, str]
    """For each other column, why it may not be read, and the key that changes that."""


def select_own_columns(
    data: Dataset, findings: Iterable[Finding], measured: Collection[str]
) -> OwnColumns:
    """Omit the late and `measured` columns, and those that `findings` report as leaks."""
    spec, withheld = data.spec, _list_withheld(data, findings, measured)
    combined = spec.rows.entity if spec.rows.entity_parts else None
    columns = [c for c in list_column_features(data) if c.name not in {*withheld, combined}]
    if spec.rows.id:
        columns.append(ColumnFeature(spec.rows.id, "category"))
    inputs: dict[str, Feature] = {}
    types: dict[str, ColumnType] = {}
    for column in columns:
        inputs[column.name], types[column.name] = _keep_type(data, column)
    identity = {name: inputs.pop(name) for name in filter(None, [spec.rows.id])}
    name = spec.rows.time[0] if spec.rows.time else "time"
    if spec.rows.time[1:]:
        now = CalendarFeature("__now", "time")
        identity[name] = DerivedFeature(name, 'EXTRACT(YEAR FROM "__now")', (now,), name)
        types[name] = ColumnType("integer", "int64")
    elif name not in inputs:
        identity[name], given = CalendarFeature(name, "time"), data.column_types.get(name, _TIME)
        types[name] = given if given.kind == "time" else _TIME
    return OwnColumns(inputs, identity, types, withheld)


def _keep_type(data: Dataset, feature: ColumnFeature) -> tuple[ColumnFeature, ColumnType]:
    """Return a feature that loses none of the column's values, and the type to restore."""
    column = data.rows[feature.name]
    given = data.column_types.get(feature.name)
    column_type = given or (_TIME if feature.kind == "time" else infer_column_type(column))
    if column_type.kind in {"string", "category"}:
        kind = feature.kind if feature.kind == "text" else "category"
        return replace(feature, kind=kind, is_verbatim=True), column_type
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= _MAX_EXACT_INTEGER).any():
        return replace(feature, kind="category"), column_type
    return replace(feature, kind="time") if column_type.kind == "time" else feature, column_type


def _list_withheld(
    data: Dataset, findings: Iterable[Finding], measured: Collection[str]
) -> dict[str, str]:
    spec = data.spec
    withheld = {
        name: f"[columns.{name}] sets use = false."
        for name, column in spec.columns.items()
        if column.use is False
    }
    withheld |= {str(f.column): f"It is a leak. {f.message}" for f in findings if f.code == "leak"}
    late = "It is not known at the row's cutoff."
    for name in measured:
        withheld[name] = f"{late} If it is known ahead, set planned = true under [columns.{name}]."
    arrivals = (column.known_at for column in spec.columns.values())
    for name in filter(None, [*spec.late_columns, *arrivals, spec.target.known_at]):
        if name not in spec.rows.time:
            withheld[name] = f"{late} Use a feature of its history, which `knownby features` lists."
    if spec.rows.weight:
        withheld[spec.rows.weight] = "It is [rows] weight, which is no input."
    if spec.target.column:
        withheld[spec.target.column] = "It is the label."
    return withheld
