"""Summary statistics of training columns, stored with a model as the reference for data checks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.checks.categories import CategoryProfile
from knownby.checks.column_values import (
    NO_CONTEXT,
    SAMPLE_SIZE,
    ColumnValues,
    Kind,
    RowContext,
    infer_profile_kind,
    sample_indices,
)
from knownby.checks.cycles import CycleProfile
from knownby.checks.drift import Histogram, MissingProfile
from knownby.checks.ranges import NumericProfile
from knownby.checks.stuck import ArrivalRate, Fractions, RunProfile
from knownby.checks.units import ScaleProfile
from knownby.execution.executor import map_threads
from knownby.spec.schema import ColumnSpec

MAX_CODES = 32  # An integer column with at most this many values may encode categories.
MAX_COVARIATE_COLUMNS = 200  # Adjacent columns per cycle, so that the total cost is linear.


@dataclass(frozen=True)
class ColumnContract:
    """The constraints that the spec declares for a column."""

    unit: str | None = None
    range: tuple[float, float] | None = None
    words: tuple[str, ...] | None = None
    broken: float = 0  # The fraction of training values that violated them.

    def list_violations(self, column: ColumnValues) -> list[float] | list[str]:
        if self.words is not None and len(column.strings):
            return column.strings.filter(~column.strings.is_in(self.words)).to_list()
        if self.range is None or len(column.strings):
            return []
        is_outside = (column.values < self.range[0]) | (column.values > self.range[1])
        return list(map(float, column.values[is_outside]))


@dataclass(frozen=True)
class ColumnProfile:
    """A component is None if it does not apply, or if training had too few values."""

    kind: Kind
    filled: int = 0  # The number of non-missing values.
    contract: ColumnContract = ColumnContract()
    missing: MissingProfile | None = None
    distribution: Histogram | None = None
    runs: RunProfile | None = None
    categories: CategoryProfile | None = None
    numbers: NumericProfile | None = None
    scale: ScaleProfile | None = None
    cycle: CycleProfile | None = None
    codes: tuple[tuple[float, float], ...] = ()  # (value, fraction) of a discrete numeric column.

    @property
    def fractions(self) -> Fractions:
        return dict(self.categories.fractions.items() if self.categories else self.codes)


@dataclass(frozen=True)
class Profile:
    rows: int
    columns: dict[str, ColumnProfile]
    arrival_rate: ArrivalRate | None = None


def learn_profile(
    table: pl.DataFrame,
    context: RowContext = NO_CONTEXT,
    *,
    contracts: Mapping[str, ColumnSpec] = frozendict(),
    use_covariates: bool = True,
) -> Profile:
    """Profile `table`, whose rows are in time order, with the declared `contracts` by column.

    Without `use_covariates`, periodic columns are compared only with the timestamps.
    """

    def fit_series(raw: pl.Series) -> tuple[ColumnProfile, ColumnValues]:
        declared = contracts.get(raw.name) or ColumnSpec()
        # Entity identifiers are not measurements, and new ones are expected.
        is_entity = context.entity is not None and raw.name == context.entity.name
        kind = "other" if is_entity else _resolve_kind(raw, declared)
        column = ColumnValues.from_series(raw, kind)
        return _fit_column(column, kind, declared, context), column

    fitted = map_threads(fit_series, table.get_columns())
    covariates = [(column.raw.name, column) for _, column in fitted] if use_covariates else []
    profiles = {}
    for index, (profile, column) in enumerate(fitted):
        start = min(index - MAX_COVARIATE_COLUMNS // 2, len(covariates) - MAX_COVARIATE_COLUMNS)
        others = dict(covariates[max(start, 0) : max(start, 0) + MAX_COVARIATE_COLUMNS])
        cycle = CycleProfile.fit(column, context, others) if profile.numbers else None
        profiles[column.raw.name] = replace(profile, cycle=cycle)
    return Profile(len(table), profiles, ArrivalRate.fit(context.timestamps))


def _resolve_kind(raw: pl.Series, declared: ColumnSpec) -> Kind:
    if declared.kind == "key":
        return "category"
    if declared.kind:
        return "other" if declared.kind == "time" else declared.kind
    return "category" if declared.words else "number" if declared.range else infer_profile_kind(raw)


def _fit_column(
    column: ColumnValues, kind: Kind, declared: ColumnSpec, context: RowContext
) -> ColumnProfile:
    contract = ColumnContract(declared.unit, declared.range, declared.words)
    if not (count := int(np.count_nonzero(column.is_present))):
        return ColumnProfile(kind, contract=contract)
    contract = replace(contract, broken=len(contract.list_violations(column)) / count)
    missing = MissingProfile.fit(column)
    if not len(column.values):
        return ColumnProfile(kind, count, contract, missing)
    if kind == "text":  # New values are normal, so their distribution is not compared.
        return ColumnProfile(kind, count, contract, missing, runs=RunProfile.fit(column, context))
    histogram, runs = Histogram.fit(column), RunProfile.fit(column, context)
    profile = ColumnProfile(kind, count, contract, missing, histogram, runs)
    if kind == "category":
        return replace(profile, categories=CategoryProfile.fit(column))
    numbers = NumericProfile.fit(column)
    if numbers.distinct <= 2 or (numbers.is_integer and numbers.distinct <= MAX_CODES):
        values, counts = np.unique_counts(column.values[sample_indices(count, SAMPLE_SIZE)])
        fractions = (counts / counts.sum()).round(5).tolist()
        profile = replace(profile, codes=tuple(zip(values.tolist(), fractions, strict=True)))
    return replace(profile, numbers=numbers, scale=ScaleProfile.fit(column))
