"""The data contract of a model: training profiles of its inputs, and the checks against them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby import clock
from knownby.checks.batch_windows import CONTEXT_ROWS, MIN_FRACTION, WindowFindings, inspect_batch
from knownby.checks.column_values import ColumnValues, RowContext
from knownby.checks.inspection import check_constraints, inspect_table
from knownby.checks.profile import Profile, learn_profile
from knownby.checks.verdicts import is_failure
from knownby.data.columns import KNOWN, ORIGIN, PERIOD, STEP, TIME
from knownby.data.dataset import Dataset
from knownby.durations import DAY, MAX_DURATION, describe_duration, format_duration
from knownby.features.definitions import (
    CalendarFeature,
    ColumnFeature,
    EventStream,
    Feature,
    WindowFeature,
    list_leaves,
    list_required_columns,
)
from knownby.features.staleness import HistoryProfile, check_stale_history, learn_history_profiles
from knownby.findings import Finding, Status
from knownby.io.dtypes import to_strings
from knownby.io.zones import attach_zone
from knownby.spec.schema import ColumnSpec

MAX_MISSING_FRACTION = 0.5  # Of a group of required features. A row with more is deferred.
MAX_AGE_RATIO = 3  # A label is stale at this multiple of its age in training.
MIN_EVENTS, MAX_EVENTS = 50, 500_000  # The newest events of a source that are examined.


@dataclass(frozen=True)
class RowTiming:
    """What service needs to know of the training rows, which it may not read. In microseconds."""

    max_gap: int
    label_delay: int  # Nearly all labels arrived within it.


@dataclass(frozen=True)
class DataContract:
    columns: Profile  # Of the row table.
    sources: dict[str, Profile]
    built: Profile  # Of the window and derived features.
    required_features: tuple[tuple[str, ...], ...]  # Rarely missing ones, grouped by table.
    max_gaps: dict[str, int]  # The longest time between two events, by source.
    ages: dict[str, float]  # The 99th percentile of each label-age feature, in days.
    history: tuple[HistoryProfile, ...] = ()
    timing: RowTiming | None = None


def learn_contract(
    data: Dataset, rows: pl.DataFrame, features: Sequence[Feature], inputs: pl.DataFrame
) -> DataContract:
    """Profile the training `rows`, their sources, and `inputs`, the values of `features`."""
    spec, keys = data.spec, data.spec.entity_columns
    table = rows.select(name for name in list_required_columns(*features) if name not in keys)
    columns = learn_profile(table, get_row_context(rows, keys, data), contracts=spec.columns)
    sources = {}
    for name, column_names in _list_source_columns(features).items():
        events = data.sources[name].select_period(-clock.NEVER, clock.NEVER, MAX_EVENTS)
        context = get_row_context(events, spec.get_join_keys(name), data)
        declared = {n: ColumnSpec(kind=c.kind) for n, c in spec.sources[name].columns.items()}
        sources[name] = learn_profile(events.select(column_names), context, contracts=declared)
    built_names = (f.name for f in features if not isinstance(f, ColumnFeature | CalendarFeature))
    built = learn_profile(inputs.select(built_names), use_covariates=False)

    recent, ages = inputs.slice(inputs.height // 2), {}
    groups: dict[str | None, list[str]] = {None: []}
    for feature in (f for f in features if recent[f.name].null_count() < recent.height / 20):
        match feature:
            case ColumnFeature():
                groups[None].append(feature.name)
            case WindowFeature(stream=EventStream(source=str(source)), statistic="mean" | "max"):
                groups.setdefault(source, []).append(feature.name)
            case WindowFeature(stream=EventStream(source=None), statistic="age"):
                ages[feature.name] = float(recent[feature.name].quantile(0.99) or 0)
    max_gaps = {
        name: int(np.diff(np.sort(events.times)).max(initial=0))
        for name, events in data.sources.items()
    }
    # Skip small groups, in which a single null would defer the row.
    required = tuple(tuple(names) for names in groups.values() if len(names) > 2)
    required = () if spec.forecast else required
    history = learn_history_profiles(features, recent)
    return DataContract(
        columns, sources, built, required, max_gaps, ages, history, _learn_timing(data, rows)
    )


def _learn_timing(data: Dataset, rows: pl.DataFrame) -> RowTiming:
    time = data.time[data.time <= rows[TIME].to_numpy().max()]
    delay = (rows[KNOWN] - rows[TIME]).filter(rows[KNOWN] < clock.NEVER).quantile(0.995)
    return RowTiming(int(np.diff(time).max(initial=0)), int(delay or 0))


def check_contract(
    contract: DataContract, data: Dataset, rows: pl.DataFrame, inputs: pl.DataFrame
) -> list[Finding]:
    """Check `rows`, their feature values `inputs`, and the source events of the same period."""
    rows = rows[rows[TIME].arg_sort()]
    context = get_row_context(rows, data.spec.entity_columns, data)
    findings = inspect_table(contract.columns, rows, context)
    return [*findings, *_check_history(contract, data, rows, inputs)]


def check_batch_contract(
    contract: DataContract, data: Dataset, rows: pl.DataFrame, inputs: pl.DataFrame
) -> WindowFindings:
    """Check like `check_contract`, on windows that end with `rows` and may begin in `data`."""
    if data.spec.forecast:
        checked = _inspect_forecast_columns(contract, data, rows)
    else:
        checked = _inspect_columns(contract, data, rows)
    findings = [*checked.findings, *_check_history(contract, data, rows, inputs)]
    return replace(checked, findings=findings)


def _inspect_forecast_columns(
    contract: DataContract, data: Dataset, rows: pl.DataFrame
) -> WindowFindings:
    """Check the planned columns in the newest path's periods, and the others at its origin."""
    path = rows.filter(pl.col(TIME) == pl.col(TIME).max())
    planned, others = (
        _inspect_columns(contract, data, table)
        for table in (
            path.with_columns(pl.col(PERIOD).alias(TIME)),
            path.filter(pl.col(STEP) == pl.col(STEP).min()).with_columns(
                pl.col(ORIGIN).alias(TIME)
            ),
        )
    )
    findings = [f for f in planned.findings if f.column in data.spec.planned_columns]
    findings += (f for f in others.findings if f.column not in data.spec.planned_columns)
    return WindowFindings(findings, {})


def _inspect_columns(contract: DataContract, data: Dataset, rows: pl.DataFrame) -> WindowFindings:
    rows, keys = rows[rows[TIME].arg_sort()], data.spec.entity_columns
    names = [n for n in dict.fromkeys((TIME, *keys, *contract.columns.columns)) if n in rows]
    end = int(data.time.searchsorted(rows[TIME][0], "right"))
    start = int(data.time.searchsorted(rows[TIME][0]))
    # Rows of the batch's first timestamp precede it only if their ids tell them apart.
    history = data.rows.slice(start, end - start)
    key = data.spec.rows.id
    is_other = pl.repeat(False, history.height, eager=True)
    if key and key in rows:
        is_other = ~to_strings(history[key]).is_in(to_strings(rows[key]).implode())
    earlier = data.rows.head(start).tail(CONTEXT_ROWS)
    history = pl.concat([earlier, history.filter(is_other)])[names]
    return inspect_batch(
        contract.columns, rows, history, lambda table: get_row_context(table, keys, data)
    )


def is_declared_breach(
    finding: Finding, contract: DataContract, data: Dataset, rows: pl.DataFrame
) -> bool:
    """Return whether `finding` is a failure of an input that violates its declared constraint."""
    name = str(finding.column)
    if finding.status != "fail":
        return False
    if finding.code == "stale":
        return name in data.sources
    if finding.code not in {"out_of_range", "unknown_word"} or name not in rows:
        return False
    profile = contract.columns.columns[name]
    column = ColumnValues.from_series(rows[name], profile.kind)
    return is_failure(check_constraints(profile.contract, column))


def _check_history(
    contract: DataContract, data: Dataset, rows: pl.DataFrame, inputs: pl.DataFrame
) -> list[Finding]:
    """Check the source events of the period of `rows`, and the features built from history."""
    findings: list[Finding] = []
    for source, profile in contract.sources.items():
        events = _select_recent_events(data, source, rows)
        context = get_row_context(events, data.spec.get_join_keys(source), data)
        found = inspect_table(profile, events, context, MIN_FRACTION)
        results = (f for f in found if f.status != "skip")
        findings += (replace(f, column=f"{source}.{f.column}") for f in results)
    findings += check_stale_history(contract.history, inputs)
    return [*findings, *_check_label_ages(contract, inputs), *_check_built(contract, inputs)]


def has_severe_gaps(contract: DataContract, inputs: pl.DataFrame) -> pl.Series:
    """Return a mask of the rows that lack most of any group of `required_features`."""
    is_severe = pl.repeat(False, inputs.height, eager=True)
    for names in contract.required_features:
        null_counts = pl.sum_horizontal(inputs[name].is_null() for name in names)
        is_severe |= pl.select(null_counts > MAX_MISSING_FRACTION * len(names)).to_series()
    return is_severe


def check_freshness(contract: DataContract, data: Dataset, times: Sequence[int]) -> list[Finding]:
    """Check the age of each source's newest known record, at its maximum over `times`."""
    findings = []
    for name, events in data.sources.items():
        age = max(as_of - events.find_newest_time(as_of) for as_of in times)
        age = max(age - data.get_resolution(name), 0)  # A date counts from the end of its day.
        source, max_gap = data.spec.sources[name], contract.max_gaps.get(name, 0)
        status: Status = "pass"
        message = "It has no record."
        if age < MAX_DURATION:
            message = f"Its newest record is {describe_duration(age)} old."
        if source.max_age and age > source.max_age:
            status, max_age = "fail", format_duration(source.max_age)
            message += f" Its max_age is {max_age}. Repair the feed and score again."
        elif not source.max_age and max_gap and age > 2 * max_gap + (source.delay or 0):
            status = "warn"
            message += f" Its longest training gap was {describe_duration(max_gap)}. Set max_age."
        findings.append(Finding("stale", status, name, message))
    return findings


def get_row_context(table: pl.DataFrame, keys: Sequence[str], data: Dataset) -> RowContext:
    """Return the local times of `table`, with the first of `keys` as the entity."""
    time = attach_zone(table[TIME], data.spec.rows.timezone)
    return RowContext(time, table[keys[0]] if keys else None)


def _check_label_ages(contract: DataContract, inputs: pl.DataFrame) -> Iterator[Finding]:
    for name, max_days in contract.ages.items():
        if count := (inputs[name] > MAX_AGE_RATIO * max_days).sum():
            message = (
                f"For {count:,} of {inputs.height:,} rows the newest label is up to"
                f" {describe_duration(np.nanmax(inputs[name].to_numpy()) * DAY)} old, against"
                f" {describe_duration(max_days * DAY)} in training. Update the labels, or set"
                " ahead under [rows] and retrain."
            )
            yield Finding("stale", "fail" if count > inputs.height / 2 else "warn", name, message)


def _check_built(contract: DataContract, inputs: pl.DataFrame) -> Iterator[Finding]:
    """Yield at most one warning per code, since aggregates of history shift as it accumulates."""
    findings = inspect_table(contract.built, inputs)
    for code in ("out_of_range", "missing_rate"):
        if failures := [f for f in findings if f.code == code and f.status == "fail"]:
            suffix = f" Other features affected: {len(failures) - 1}." if failures[1:] else ""
            yield replace(failures[0], status="warn", message=failures[0].message + suffix)


def _list_source_columns(features: Sequence[Feature]) -> dict[str, list[str]]:
    """Return the columns whose values matter. New values are expected in a distinct count."""
    columns: dict[str, dict[str, None]] = {}
    for leaf in list_leaves(*features):
        if isinstance(leaf, WindowFeature) and (source := leaf.stream.source):
            value = None if leaf.statistic == "distinct" else leaf.column
            for column in filter(None, (value, leaf.stream.only and leaf.stream.only[0])):
                columns.setdefault(source, {})[column] = None
    return {source: list(names) for source, names in columns.items()}


def _select_recent_events(data: Dataset, source: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the events from one period before the first cutoff of `rows` to the last cutoff."""
    cutoffs = data.get_cutoffs(rows)
    events, end = data.sources[source], int(cutoffs.max())
    recent = events.select_period(int(cutoffs.min()) - (data.spec.rows.every or 0), end, MAX_EVENTS)
    return (
        recent
        if recent.height >= MIN_EVENTS
        else events.select_period(-clock.NEVER, end, MIN_EVENTS)
    )
