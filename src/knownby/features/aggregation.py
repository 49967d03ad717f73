"""Compute window features from one table of events."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats, Ints, Times
from knownby.data import sql
from knownby.data.asof.decay import sum_decayed
from knownby.data.asof.newest import find_newest_start
from knownby.data.asof.partitions import Partition, RowIndex
from knownby.data.asof.summation import Values
from knownby.data.asof.windows import FOREVER, Timeline
from knownby.data.columns import TIME
from knownby.data.labels import normalize_classes
from knownby.durations import DAY, count_months
from knownby.features.definitions import EventStream, WindowFeature
from knownby.io.calendar import (
    EVERY_DAY,
    find_month_starts,
    shift_business_days,
    shift_times,
    to_wall_clock,
)
from knownby.io.dtypes import to_floats, to_strings

MIN_SPLIT_EVENTS = 10_000
"""With fewer, a second pass costs more than it saves."""


def compute_window_features(
    features: Sequence[WindowFeature], events: pl.DataFrame, index: RowIndex, lead_times: pl.Series
) -> Iterator[tuple[WindowFeature, pl.Series]]:
    """Yield each feature with its column. The features' streams may differ only in their filters.

    `lead_times` holds each row's time minus its cutoff, in microseconds.
    """
    # For one batch of rows, short windows are computed separately, from the recent events only.
    oldest = int(events[TIME].to_numpy().min(initial=index.first))
    threshold = index.first - (oldest + index.last) // 2 if events.height > MIN_SPLIT_EVENTS else 0
    for is_short in (True, False):
        if group := [f for f in features if (f.lookback < threshold) == is_short]:
            yield from zip(group, _compute_columns(group, events, index, lead_times), strict=True)


def _compute_columns(
    features: list[WindowFeature], events: pl.DataFrame, index: RowIndex, lead_times: pl.Series
) -> Iterator[pl.Series]:
    categories = {
        feature: to_strings(events[feature.column].unique()).drop_nulls().unique().sort()
        for feature in features
        if feature.column and (feature.kind, feature.statistic) == ("category", "last")
    }
    distinct_lead_times = lead_times.unique().to_list() if any(f.lags for f in features) else []

    def aggregate_partition(partition: Partition) -> Iterator[Floats]:
        masks = _compute_filter_masks({feature.stream for feature in features}, partition)
        inputs: dict[object, tuple[Timeline, Values | None]] = {}
        starts: dict[object, Times] = {}

        @cache
        def find_bounds(zone: str, weekmask: str, lag: int) -> tuple[Times, Times]:
            times = partition.timeline.rows.time + lead_times.to_numpy()[partition.row_indices]
            return _find_lag_bounds(times, EventStream(zone=zone, weekmask=weekmask), lag)

        for f in features:
            key = f.stream, f.column, f.category, f.kind, f in categories, f.statistic == "distinct"
            if key not in inputs:
                values = _encode_values(f, partition, categories.get(f))
                inputs[key] = _filter_events(partition.timeline, masks[f.stream], values)
            if not f.lags:
                timeline = inputs[key][0]
                selection = id(timeline), f.stream.zone, f.newest, f.newest_days
                if (f.newest or f.newest_days) and selection not in starts:
                    days = _to_days(timeline.time, f.stream.zone) if f.newest_days else None
                    starts[selection] = find_newest_start(timeline, f.newest or f.newest_days, days)
                yield _aggregate_window(f, *inputs[key], starts.get(selection))
                continue
            if not f.is_elapsed:
                bounds = [find_bounds(f.stream.zone, f.stream.weekmask, lag) for lag in f.lags]
                yield _average_between(bounds, *inputs[key])
                continue
            first, *others = distinct_lead_times or [0]
            means = _average_lags(f, *inputs[key], first)
            for lead_time in others:
                has_lead_time = lead_times.to_numpy()[partition.row_indices] == lead_time
                means = np.where(has_lead_time, _average_lags(f, *inputs[key], lead_time), means)
            yield means

    lookback = max(feature.lookback for feature in features)
    arrays = index.compute(events, aggregate_partition, len(features), lookback)
    for feature, array in zip(features, arrays, strict=True):
        column = pl.Series(array, nan_to_null=True)
        if feature in categories:
            column = categories[feature].gather(column.cast(pl.UInt32))
        yield column.alias(feature.name)


def _compute_filter_masks(
    streams: set[EventStream], partition: Partition
) -> dict[EventStream, pl.Series | None]:
    """Return the mask of each stream's events, or None for a stream without a filter."""
    get_strings = cache(lambda name: to_strings(partition.get_column(name)))
    masks = {}
    for stream in streams:
        mask = get_strings(stream.only[0]).eq_missing(stream.only[1]) if stream.only else None
        if stream.where:
            where = f"where on {stream.source}"
            allowed = [name for name in partition.events.names if not name.startswith("__")]
            names = sql.list_column_names(stream.where, where, allowed)
            frame = pl.DataFrame([partition.get_column(name) for name in names or [TIME]])
            matches = to_floats(sql.evaluate_sql(stream.where, frame, where)).fill_null(0) != 0
            mask = matches if mask is None else mask & matches
        masks[stream] = mask
    return masks


def _encode_values(
    feature: WindowFeature, partition: Partition, categories: pl.Series | None
) -> pl.Series | None:
    """Return the numbers to aggregate. A category is encoded as its index in `categories`."""
    is_distinct = feature.statistic == "distinct"
    if feature.column is None:
        time = partition.timeline.time
        return (
            pl.Series(_to_days(time, feature.stream.zone), dtype=pl.Float64)
            if is_distinct
            else None
        )
    column = partition.get_column(feature.column)
    if is_distinct:
        return _encode_distinct(column)
    if feature.category is not None:
        values = column.unique()
        matches = values.filter(normalize_classes(values) == feature.category.lower())
        is_match = column == matches if len(matches) == 1 else column.is_in(matches.implode())
        return is_match.cast(pl.Float64)
    if feature.kind == "number":
        return to_floats(column)
    if categories is None:
        return column.is_null().cast(pl.Float64).replace(1, None)
    return to_strings(column).cast(pl.Enum(categories)).to_physical().cast(pl.Float64)


def _encode_distinct(column: pl.Series) -> pl.Series:
    """Return one integer code per canonical string. Only the distinct values are converted."""
    if column.dtype.is_integer():
        return column.rank("dense").cast(pl.Float64)
    strings = column if column.dtype == pl.String else to_strings(column)
    values = strings.drop_nulls().unique()
    indices = strings.cast(pl.Enum(values)).to_physical()
    return to_strings(values).rank("dense").cast(pl.Float64).gather(indices)


def _to_days(times: Times, zone: str) -> Ints:
    return to_wall_clock(times, zone) // DAY


def _filter_events(
    timeline: Timeline, mask: pl.Series | None, values: pl.Series | None
) -> tuple[Timeline, Values | None]:
    """Keep the events that are in `mask` and have a non-null value."""
    if values is not None and values.has_nulls():
        mask = values.is_not_null() if mask is None else mask & values.is_not_null()
    if mask is not None:
        timeline = timeline.filter_events(mask.to_numpy())
        values = None if values is None else values.filter(mask)
    return timeline, None if values is None else Values(values.to_numpy())


def _aggregate_window(
    feature: WindowFeature, timeline: Timeline, values: Values | None, newest_start: Times | None
) -> Floats:
    count, over = feature.recent, feature.over
    if feature.half_life:
        return _aggregate_decayed(feature, timeline, values)
    if feature.is_elapsed and newest_start is None:
        visible = timeline.select_recent(count) if count else timeline.select_window(over)
        result = timeline.aggregate(visible, feature.statistic, values)
    else:
        cutoffs = timeline.rows.time
        start = (
            cutoffs - over if over == FOREVER else shift_times(cutoffs, -over, feature.stream.zone)
        )
        start = start if newest_start is None else np.maximum(start, newest_start)
        result = timeline.aggregate_between(start, cutoffs, feature.statistic, values)
    result = np.fmin(result, over) if feature.is_capped else result
    return result / DAY if feature.statistic in {"age", "oldest"} else result


def _aggregate_decayed(feature: WindowFeature, timeline: Timeline, values: Values | None) -> Floats:
    numbers = values.numbers if values and feature.statistic != "count" else None
    total = sum_decayed(timeline, numbers, feature.half_life, feature.over)
    if feature.statistic != "mean":
        return total
    return _divide_by_count(total, sum_decayed(timeline, None, feature.half_life, feature.over))


def _average_lags(
    feature: WindowFeature, timeline: Timeline, values: Values | None, lead_time: int
) -> Floats:
    """Average the events exactly `feature.lags` before the cutoff plus `lead_time`."""
    ages = [lag - lead_time for lag in feature.lags]
    windows = [timeline.select_window(age + clock.INSTANT, age) for age in ages]
    total = np.sum([timeline.aggregate(window, "sum", values) for window in windows], axis=0)
    count = np.sum([window.count() for window in windows], axis=0)
    return _divide_by_count(total, count)


def _find_lag_bounds(times: Times, stream: EventStream, lag: int) -> tuple[Times, Times]:
    """Return the `(start, end]` that holds the events `lag` before `times` in calendar time."""
    if months := count_months(lag):
        start, end = (find_month_starts(times, n - months, stream.zone) for n in (0, 1))
        return start - clock.INSTANT, end - clock.INSTANT
    if stream.weekmask == EVERY_DAY:
        end = shift_times(times, -lag, stream.zone)
    else:
        count = stream.count_business_days(lag)
        end = shift_business_days(times, -count, stream.weekmask, stream.zone)
    return end - clock.INSTANT, end


def _average_between(
    bounds: list[tuple[Times, Times]], timeline: Timeline, values: Values | None
) -> Floats:
    total = np.sum([timeline.aggregate_between(*pair, "sum", values) for pair in bounds], axis=0)
    count = np.sum([timeline.aggregate_between(*pair, "count", None) for pair in bounds], axis=0)
    return _divide_by_count(total, count)


def _divide_by_count(total: Floats, count: Floats | Ints) -> Floats:
    return np.divide(total, count, out=np.full(len(total), np.nan), where=count > 0)
