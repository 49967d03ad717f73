"""Compute window features from wherever their events are: in memory, on disk or not yet read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from knownby.arrays import Mask
from knownby.data import sql
from knownby.data.asof.partitions import RowIndex
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.events import Events, MemoryEvents
from knownby.execution.executor import map_threads
from knownby.features.aggregation import compute_window_features
from knownby.features.definitions import EventStream, WindowFeature
from knownby.features.history import HistoryCache, index_events
from knownby.io.dtypes import to_strings
from knownby.io.options import KeyFilter
from knownby.io.timestamps import TimeFormat, read_times
from knownby.io.zones import attach_zone

MAX_FILTERED_KEYS = 20_000
"""For more keys, the archive is read in full."""
_CUTOFF = "__cutoff"


def compute_stream_features(
    data: Dataset,
    features: Sequence[WindowFeature],
    rows: pl.DataFrame,
    history: HistoryCache | None,
) -> dict[WindowFeature, pl.Series]:
    """Return the column of each of `features`. A `history` keeps the events indexed."""
    # Streams that differ only in their filter share one pass over the events.
    groups: dict[EventStream, list[WindowFeature]] = defaultdict(list)
    for feature in features:
        stream = feature.stream
        groups[EventStream(stream.source, stream.arriving, stream.by)].append(feature)
    compute = partial(_compute_group, data, rows, history)
    in_memory = all(isinstance(events, MemoryEvents) for events in data.sources.values())
    # A spilled source fills the cores by itself, and each further one would double the memory.
    is_parallel = in_memory and not history
    lists = list(groups.values())
    tables = map_threads(compute, lists) if is_parallel and lists else map(compute, lists)
    return {
        feature: column.alias(feature.name)
        for group, table in zip(lists, tables, strict=True)
        for feature, column in zip(group, table, strict=True)
    }


def _compute_group(
    data: Dataset, rows: pl.DataFrame, history: HistoryCache | None, features: list[WindowFeature]
) -> pl.DataFrame:
    stream, archive = features[0].stream, data.archive
    keyed = rows[[TIME, *stream.by]].hstack([pl.Series(_CUTOFF, data.get_cutoffs(rows))])
    if not (archive and stream.source in archive.tables and rows.height):
        return _aggregate_events(data, keyed, history, features)
    period = int(keyed[_CUTOFF].to_numpy().min()) - archive.start
    probes = {f: _make_probe(f, period) for f in features if f.lookback > period}
    extra = list(dict.fromkeys(probe[0] for probe in probes.values() if probe))
    table = pl.DataFrame()
    is_complete: Mask = np.full(rows.height, all(probes.values()))
    if is_complete.any():
        table = _aggregate_events(data, keyed, history, [*features, *extra])
        for probe, count in filter(None, probes.values()):
            is_complete &= table[:, len(features) + extra.index(probe)].to_numpy() >= count
        table = table[:, : len(features)]
        for name in stream.by:  # A null key has no events.
            is_complete |= keyed[name].is_null().to_numpy()
        if is_complete.all():
            return table
    incomplete = keyed.filter(~is_complete)
    older = archive.load(stream.source, _make_key_filter(data, rows.filter(~is_complete), stream))
    recomputed = _aggregate_events(older.filter_as_of(data.as_of), incomplete, None, features)
    if not is_complete.any():
        return recomputed
    indices = np.where(
        is_complete, np.arange(rows.height), rows.height + np.cumsum(~is_complete) - 1
    )
    return pl.concat([table, recomputed])[indices]


def count_newest_events(feature: WindowFeature) -> int:
    """Return how many of a key's newest events determine `feature`, or 0 if there is no limit."""
    if feature.recent and feature.stream.source:
        return 0  # A source is read by event time, and its last arrivals may be of any age.
    is_newest = feature.statistic in {"age", "last"} and not feature.lags
    return feature.recent or feature.newest or int(is_newest)


def _make_probe(feature: WindowFeature, period: int) -> tuple[WindowFeature, int] | None:
    """Return a count over `period`, and the value from which no older event affects `feature`.

    Return None if older events always may.
    """
    if period <= 0 or not (count := count_newest_events(feature)):
        return None
    stream = replace(feature.stream, zone="UTC")
    counter = WindowFeature("", stream, "count", feature.column, feature.category, period)
    return replace(counter, kind=feature.kind), count


def _make_key_filter(data: Dataset, rows: pl.DataFrame, stream: EventStream) -> KeyFilter | None:
    if not stream.by:
        return None
    spec = data.spec.rows
    name = (
        spec.entity_parts[0] if stream.by[0] == spec.entity and spec.entity_parts else stream.by[0]
    )
    values = to_strings(rows[name].unique()).drop_nulls()
    return KeyFilter(name, frozenset(values)) if 0 < len(values) <= MAX_FILTERED_KEYS else None


def _aggregate_events(
    data: Dataset, rows: pl.DataFrame, history: HistoryCache | None, features: list[WindowFeature]
) -> pl.DataFrame:
    by, time_format = features[0].stream.by, data.time_format
    if history and (index := history.indexes.get(tuple(features))):
        codes = index.find_codes(rows)
        events = index.select_events(codes, rows[_CUTOFF].to_numpy())
        # The events of a single key need no join.
        by = () if codes.min() == codes.max() else by
        return _aggregate_partition(features, by, time_format, rows, events)
    source = _get_events(data, features[0].stream)
    if history and isinstance(source, MemoryEvents):
        history.indexes[tuple(features)] = index_events(source.sample, features)
        return _aggregate_events(data, rows, history, features)
    return source.aggregate(rows, partial(_aggregate_partition, features, by, time_format))


def _get_events(data: Dataset, stream: EventStream) -> Events:
    if stream.arriving:
        return MemoryEvents(data.get_arrivals(stream.arriving))
    return data.sources[str(stream.source)]


def _aggregate_partition(
    features: list[WindowFeature],
    by: Sequence[str],
    time_format: TimeFormat,
    rows: pl.DataFrame,
    events: pl.DataFrame,
) -> pl.DataFrame:
    """Return a column for each of `features`. This runs in threads and on workers alike."""
    # A filter's SQL takes its time zone from the columns that it reads.
    where = f"where on {features[0].stream.source}"
    filters = {feature.stream.where for feature in features if feature.stream.where}
    names = {name for text in filters for name in sql.list_column_names(text, where)}
    if dates := [c for c in events if c.name in names and c.dtype == pl.Datetime]:
        times = (read_times(column, time_format, source_name="the rows") for column in dates)
        events = events.with_columns(attach_zone(column, time_format.zone) for column in times)
    index = RowIndex(rows, by, rows[_CUTOFF].to_numpy())
    columns = dict(compute_window_features(features, events, index, rows[TIME] - rows[_CUTOFF]))
    return pl.DataFrame({str(number): columns[f] for number, f in enumerate(features)})
