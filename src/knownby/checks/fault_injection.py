"""Common pipeline faults, as transformations of a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from knownby.checks.column_values import ColumnValues, RowContext
from knownby.checks.cycles import CycleProfile
from knownby.checks.profile import ColumnProfile, Profile
from knownby.checks.ranges import NumericProfile
from knownby.checks.units import FAHRENHEIT, is_air_temperature
from knownby.io.dtypes import to_floats, to_strings
from knownby.io.zones import drop_zone

type Transform = Callable[[pl.Series], pl.Series]


@dataclass(frozen=True)
class Fault:
    name: str
    column: str | None
    inject: Callable[[pl.DataFrame], pl.DataFrame]  # Takes the rows passed to `list_faults`.


def list_faults(
    profile: Profile, table: pl.DataFrame, context: RowContext, *, early: pl.DataFrame | None = None
) -> list[Fault]:
    """Return each fault that would change `table`.

    `early` holds the rows on which the stale scaler is fitted: by default, the first tenth.
    """
    if table.is_empty():
        return []
    columns = {name: column for name, column in profile.columns.items() if name in table.columns}
    day_starts = None if context.time is None else _find_day_starts(context.time, context.entity)
    faults = [
        Fault(fault, name, partial(_apply_transforms, {name: transform}))
        for name, column in columns.items()
        for fault, transform in _list_transforms(column, day_starts)
        if not to_strings(transform(table[name])).equals(to_strings(table[name]))
    ]
    early = table.head(max(len(table) // 10, 2)) if early is None else early
    scalers = {
        name: _fit_stale_scaler(early[name], column.numbers)
        for name, column in columns.items()
        if column.numbers and column.numbers.distinct > 2 and name in early.columns
    }
    stale = Fault("stale_preprocessor", None, partial(_apply_transforms, scalers))
    return [*faults, stale] if scalers else faults


def _list_transforms(
    column: ColumnProfile, day_starts: pl.Series | None
) -> Iterator[tuple[str, Transform]]:
    if column.cycle:
        yield "shifted_cycle", partial(_shift_phase, column.cycle)
    elif column.numbers and not column.codes:
        if is_air_temperature(column.numbers, FAHRENHEIT):
            yield "fahrenheit", lambda values: to_floats(values) * 1.8 + 32
        yield "times_100", lambda values: to_floats(values) * 100
    if column.categories:
        yield "respelled", _swap_case
    if column.kind == "text":
        yield "emptied", lambda values: pl.repeat("", len(values), eager=True)
    if column.numbers:
        yield "zero_fill", lambda values: to_floats(values).fill_null(0) * 0
    if column.runs:
        yield "stuck", _repeat_first_value
        if day_starts is not None:
            yield "day_old", lambda values: values.gather(day_starts)


def _apply_transforms(transforms: dict[str, Transform], table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(apply(table[name]).alias(name) for name, apply in transforms.items())


def _shift_phase(cycle: CycleProfile, values: pl.Series) -> pl.Series:
    """Shift by a fifth of the period, such as five hours or one weekday. Nulls are kept."""
    numbers = to_floats(values)
    phases = cycle.to_phases(numbers.fill_null(cycle.low).to_numpy())
    return pl.Series(cycle.to_values(phases + round(cycle.period / 5))) + numbers * 0


def _swap_case(values: pl.Series) -> pl.Series:
    strings = to_strings(values)
    lower = strings.str.to_lowercase()
    return strings.str.to_titlecase().zip_with((strings == lower).fill_null(False), lower)


def _fit_stale_scaler(early: pl.Series, numbers: NumericProfile) -> Transform:
    """Return a transform after which the current scaler acts like one fitted on `early`."""
    sample = ColumnValues.from_series(early, "number").values
    if not len(sample):
        return to_floats
    # Like scikit-learn's StandardScaler, leave a constant column unscaled.
    mean, deviation = float(sample.mean()), (np.ptp(sample) and float(sample.std())) or 1
    return lambda values: (to_floats(values) - mean) / deviation * numbers.deviation + numbers.mean


def _repeat_first_value(values: pl.Series) -> pl.Series:
    return values.gather(np.full(len(values), values.is_not_null().arg_max() or 0))


def _find_day_starts(time: pl.Series, entity: pl.Series | None) -> pl.Series:
    """Return, for each row, the index of its entity's first row on that local day."""
    keys = pl.DataFrame({"day": drop_zone(time).dt.date(), "entity": entity})
    return keys.with_row_index().select(pl.first("index").over(keys.columns)).to_series()
