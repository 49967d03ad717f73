"""Events that are too many for memory. Each task reads one segment, or one partition of keys."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Mask, Times
from knownby.data.asof.keys import HASH_RANGE, hash_keys, round_fraction
from knownby.data.columns import TIME
from knownby.data.events import Aggregation, MemoryEvents, Transform
from knownby.data.placeholders import Placeholder
from knownby.data.segments import Segment, SegmentFormat, Summary
from knownby.execution.executor import Executor
from knownby.execution.scratch import FilePart
from knownby.io.parts import concatenate_parts
from knownby.io.timestamps import TimeFormat

SAMPLE_EVENTS = 500_000


@dataclass(frozen=True, eq=False)
class SpilledEvents:
    """Implements `Events`. Up to `max_unsampled` events, `sample` holds them all.

    So it depends only on the known events, and not on whether later ones made the source spill.
    """

    form: SegmentFormat
    segments: tuple[Segment, ...]
    executor: Executor
    max_unsampled: int
    _summaries: dict[tuple[Segment, int], Summary | None] = field(default_factory=dict)
    """Of the segments that are only partly known at a time. All views of the source share it."""

    @cached_property
    def sample(self) -> pl.DataFrame:
        limit = self._sample_fraction * HASH_RANGE
        partitions = range(math.ceil(self._sample_fraction * self.form.partition_count))
        events = self.form.read_stored(self._list_parts(partitions))
        events = events.filter(hash_keys(events, self.form.keys) < limit)
        return self.form.prepare_events(events.sort(TIME, *self.form.keys, maintain_order=True))

    @property
    def times(self) -> Times:
        return np.concatenate([self._bins["first"], self._bins["last"]])

    @property
    def max_delay(self) -> int:
        return max((summary.max_delay for summary in self._known.values()), default=0)

    @property
    def fingerprint(self) -> str:
        hash_sum = sum(summary.hash_sum for summary in self._known.values()) % 2**64
        return repr((self.form.empty.columns, hash_sum, self.form.placeholders))

    def is_sampled(self, rows: pl.DataFrame) -> Mask:
        return hash_keys(rows, self.form.keys) < self._sample_fraction * HASH_RANGE

    def find_newest_time(self, as_of: int) -> int:
        return int(self.filter_as_of(as_of).times.max(initial=-clock.NEVER))

    def find_last_change(self, now: int) -> int:
        lasts = {s: max(known.last_time, known.last_arrival) for s, known in self._known.items()}
        future = [segment for segment, last in lasts.items() if last > now]
        found = self._map_segments(partial(_find_last_change, self.form, now), future)
        return max([-clock.NEVER, *found, *(last for last in lasts.values() if last <= now)])

    def count_after(self, time: int) -> int:
        later = [segment for segment, known in self._known.items() if known.last_time > time]
        return sum(self._map_segments(partial(_count_after, self.form, time), later))

    def select_period(self, start: int, end: int, count: int | None = None) -> pl.DataFrame:
        if count is not None:
            bins = self._bins.filter(pl.col("last") <= end)
            enough = bins.filter(pl.col("count").cum_sum(reverse=True) >= count)
            start = max(start, enough["first"][-1] - clock.INSTANT) if enough.height else start
        segments = [
            s for s, k in self._known.items() if k.last_time > start and k.first_time <= end
        ]
        parts = self._map_segments(partial(_select_period, self.form, start, end), segments)
        events = self.form.prepare_events(
            concatenate_parts(parts or [self.form.empty], self.form.name)
        )
        return MemoryEvents(events).select_period(start, end, count)

    def aggregate(self, rows: pl.DataFrame, function: Aggregation) -> pl.DataFrame:
        if rows.is_empty():
            return function(rows, self.form.read_events([]))
        partitions = self.form.assign_partitions(rows)
        order = np.argsort(partitions, kind="stable")
        numbers, starts = np.unique(partitions[order], return_index=True)
        tasks = [
            (rows[indices], self._list_parts(range(number, number + 1)))
            for number, indices in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True)
        ]
        run_task = partial(_aggregate_partition, self.form, function)
        results = [r.to_dict() for r in self.executor.map(run_task, tasks, "Reading partitions")]
        ranks = pl.Series(np.argsort(order))
        # Column by column, so that only one exists twice.
        columns = (pl.concat(r.pop(name) for r in results) for name in list(results[0]))
        return pl.DataFrame([column.rechunk().gather(ranks) for column in columns])

    def filter_as_of(self, timestamp: int) -> SpilledEvents:
        if timestamp >= self.form.known_by:
            return self
        segments = tuple(s for s in self.segments if s.summary.first_arrival <= timestamp)
        return replace(self, form=replace(self.form, known_by=timestamp), segments=segments)

    def mask_placeholders(
        self, placeholders: Sequence[Placeholder], form: TimeFormat
    ) -> SpilledEvents:
        combined = (*self.form.placeholders, *placeholders)
        return replace(self, form=replace(self.form, placeholders=combined, time_format=form))

    def transform(self, function: Transform, since: int = -clock.NEVER) -> SpilledEvents:
        kept = [
            s for s, known in self._known.items() if known is s.summary and known.last_time < since
        ]
        others = [segment for segment in self._known if segment not in kept]
        written = self._map_segments(partial(_rewrite_segment, self.form, function), others)
        form = replace(self.form, known_by=clock.NEVER)
        return replace(self, form=form, segments=(*kept, *filter(None, written)))

    def append(self, events: pl.DataFrame) -> SpilledEvents:
        added = filter(None, [self.form.write_segment(events)])
        return replace(self, segments=(*self.segments, *added))

    @cached_property
    def _known(self) -> dict[Segment, Summary]:
        """The segments that have known events, each with the summary of those."""
        time = self.form.known_by
        partial_keys = [(s, time) for s in self.segments if s.summary.last_arrival > time]
        missing = [key for key in partial_keys if key not in self._summaries]
        found = self._map_segments(self.form.summarize_parts, [segment for segment, _ in missing])
        self._summaries.update(zip(missing, found, strict=True))
        summaries = ((s, self._summaries.get((s, time), s.summary)) for s in self.segments)
        return {segment: summary for segment, summary in summaries if summary}

    @cached_property
    def _bins(self) -> pl.DataFrame:
        empty = pl.DataFrame(schema=dict.fromkeys(("first", "last", "count"), pl.Int64))
        bins = pl.concat([empty, *(summary.bins for summary in self._known.values())])
        merged = bins.group_by(bin=pl.col("first") // self.form.bin_width).agg(
            pl.col("first").min(), pl.col("last").max(), pl.col("count").sum()
        )
        return merged.sort("first")

    @property
    def _sample_fraction(self) -> float:
        count = int(self._bins["count"].sum())
        return 1 if count <= self.max_unsampled else round_fraction(SAMPLE_EVENTS / count)

    def _list_parts(self, partitions: range) -> list[FilePart]:
        return [part for segment in self.segments for part in segment.file.list_parts(partitions)]

    def _map_segments[R](
        self, function: Callable[[list[FilePart]], R], segments: Sequence[Segment]
    ) -> list[R]:
        return self.executor.map(function, [segment.file.list_parts() for segment in segments])


def _aggregate_partition(
    form: SegmentFormat, function: Aggregation, task: tuple[pl.DataFrame, list[FilePart]]
) -> pl.DataFrame:
    rows, parts = task
    return function(rows, form.read_events(parts))


def _find_last_change(form: SegmentFormat, now: int, parts: list[FilePart]) -> int:
    return MemoryEvents(form.read_stored(parts)).find_last_change(now)


def _count_after(form: SegmentFormat, time: int, parts: list[FilePart]) -> int:
    return MemoryEvents(form.read_stored(parts)).count_after(time)


def _select_period(
    form: SegmentFormat, start: int, end: int, parts: list[FilePart]
) -> pl.DataFrame:
    return form.read_stored(parts).filter(pl.col(TIME).is_between(start, end, closed="right"))


def _rewrite_segment(
    form: SegmentFormat, function: Transform, parts: list[FilePart]
) -> Segment | None:
    return form.write_segment(function(form.read_stored(parts)))
