"""Find the columns that are not known `ahead` of their row: those that are measured over time."""

from collections.abc import Sequence

import polars as pl

from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.durations import format_duration
from knownby.findings import Finding
from knownby.io.dtypes import to_floats
from knownby.io.zones import to_local_datetimes
from knownby.spec.schema import Spec

MIN_REPEATED_FRACTION = 0.5
"""Of the phases of a cycle, the fraction that must recur to show that a column follows it."""
_VALUE, _LOCAL = pl.col("value"), pl.col(TIME).dt
_PHASES = (
    ((_LOCAL.time(),), _LOCAL.date()),
    ((_LOCAL.weekday(),), _LOCAL.date()),
    ((_LOCAL.weekday(), _LOCAL.hour()), _LOCAL.date()),
    ((_LOCAL.day(),), _LOCAL.date()),
    ((_LOCAL.month(),), _LOCAL.year()),
    ((_LOCAL.month(), _LOCAL.day()), _LOCAL.year()),
)
"""The parts of a time that give a phase, each with the part that tells its recurrences apart."""
_PARTS = _LOCAL.year(), _LOCAL.quarter(), _LOCAL.month(), _LOCAL.week(), _LOCAL.ordinal_day()


def find_measured_columns(data: Dataset, names: Sequence[str]) -> list[str]:
    """Return those of `names` that vary over time, and that neither a plan nor the time gives.

    A log needs no inference, since it records when each row's inputs were written.
    """
    spec, rows = data.spec, data.rows
    if not spec.rows.ahead or spec.is_panel or spec.rows.updated_at:
        return []
    known = {*spec.planned_columns, *spec.entity_columns, *spec.rows.time}
    local = to_local_datetimes(rows[TIME], data.zone).alias(TIME)
    return [
        name
        for name in names
        if name not in known
        and _varies_within_entities(rows, name, spec.entity_columns)
        and not _is_function_of_time(pl.DataFrame([local, rows[name].alias("value")]).drop_nulls())
    ]


def make_measured_finding(name: str, spec: Spec) -> Finding:
    message = (
        f"It varies over time, so it is not known {format_duration(spec.rows.ahead)} ahead, and"
        " only its history up to the cutoff is used. If it is known ahead, set planned = true"
        " under [columns]. Otherwise set its delay."
    )
    return Finding("not_planned", "warn", name, message)


def _varies_within_entities(rows: pl.DataFrame, name: str, entity: Sequence[str]) -> bool:
    pairs = rows.select(*entity, name).drop_nulls(name).unique()
    return pairs.height > (pairs.n_unique(entity) if entity else 1)


def _is_function_of_time(table: pl.DataFrame) -> bool:
    """Return whether `value` is a part of the local time, or repeats with a calendar cycle."""
    table = table.unique()
    if table[TIME].n_unique() < table.height:
        return False
    numbers = table.with_columns(to_floats(table["value"]))
    if not numbers["value"].has_nulls() and any(
        numbers.select((_VALUE - part).n_unique()).item() == 1 for part in _PARTS
    ):
        return True
    for parts, recurrence in _PHASES:
        phases = table.group_by(part.alias(f"part_{n}") for n, part in enumerate(parts)).agg(
            _VALUE.first(), is_fixed=_VALUE.n_unique() == 1, recurs=recurrence.n_unique() > 1
        )
        repeated = phases.filter("recurs")["value"]
        is_confirmed = len(repeated) >= MIN_REPEATED_FRACTION * phases.height
        if phases["is_fixed"].all() and is_confirmed and repeated.n_unique() > 1:
            return True
    return False
