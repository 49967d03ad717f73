"""Load the events of a source: into memory, or if they are too many, into partitions on disk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl

from knownby import clock
from knownby.data import changelog
from knownby.data.columns import KNOWN, TIME
from knownby.data.completeness import get_bin_width
from knownby.data.entity_key import add_entity_key
from knownby.data.events import Events, MemoryEvents
from knownby.data.raw_table import RawTable
from knownby.data.segments import Segment, SegmentFormat
from knownby.data.spilled_events import SpilledEvents
from knownby.data.sql import list_column_names
from knownby.data.table_reading import (
    VERBATIM_KINDS,
    TableInputs,
    expand_entity,
    list_all_keys,
    make_read_options,
    read_raw_table,
)
from knownby.durations import HOUR
from knownby.errors import BadInput
from knownby.execution.executor import map_threads
from knownby.execution.scratch import MAX_PARTITIONS, ScratchDirectory
from knownby.io.chunks import FileRange, group_ranges
from knownby.io.dtypes import cast_columns
from knownby.io.options import KeyFilter, ReadOptions, Since
from knownby.io.parts import concatenate_parts
from knownby.io.sources import ChunkedSource, Source, open_source, require_columns
from knownby.io.timestamps import TimeFormat, read_times_and_arrivals
from knownby.spec.schema import ArrivalSpec, Spec

MAX_MEMORY_CELLS = 32_000_000
"""A source with more values, counting at least MIN_WIDTH for each event, is spilled to disk."""
MIN_WIDTH = 4
CHUNK_FRACTION, PARTITION_FRACTION = 1 / 4, 1 / 8
"""Of that limit: what one task reads from the files, and what one aggregates."""
PROBE_COUNT, PROBE_ROWS = 48, 500
"""The ranges of rows from which the format of a spilled source is inferred."""


@dataclass(frozen=True)
class EventParser:
    """Turns the rows of the source `name`, or any part of them, into events."""

    spec: Spec
    name: str
    time_format: TimeFormat
    since: Since | None = None
    key_filter: KeyFilter | None = None

    @property
    def time_columns(self) -> list[str]:
        source = self.spec.sources[self.name]
        return [*source.time, *filter(None, [source.known_at])]

    @property
    def verbatim(self) -> tuple[str, ...]:
        columns = self.spec.sources[self.name].columns
        declared = (name for name, column in columns.items() if column.kind in VERBATIM_KINDS)
        return (*list_all_keys(self.spec), *declared)

    @property
    def options(self) -> ReadOptions:
        names = [*self.time_columns, *self._list_used(), *self._list_filtered()]
        names += self.spec.sources[self.name].columns
        options = make_read_options(self.spec, names, self.verbatim)
        return replace(options, since=self.since, key_filter=self.key_filter)

    def read_table(self, opened: Source) -> RawTable:
        source = self.spec.sources[self.name]
        dates = [source.time[0], source.known_at]
        return read_raw_table(opened, self.options, dates, self.time_format)

    def parse_table(self, table: RawTable) -> pl.DataFrame:
        """Return the events with their times and arrivals. Text is not yet cast."""
        spec, source, used = self.spec, self.spec.sources[self.name], self._list_used()
        require_columns(table.frame, expand_entity(spec, list(source.columns)), table.name)
        if spec.rows.entity in spec.get_join_keys(self.name):
            needed = {*self.time_columns, *used, *self._list_filtered()}
            frame = add_entity_key(table.frame, spec.rows, table.name)
            table = replace(table, frame=frame.drop(set(spec.rows.entity_parts) - needed))
        require_columns(table.frame, self.time_columns + used, table.name)
        # Times and values are gathered, which is much faster from one chunk. Keys are only scanned.
        keys = spec.get_join_keys(self.name)
        columns = map_threads(
            lambda c: c if c.name in keys else c.rechunk(), table.frame.get_columns()
        )
        table = replace(table, frame=pl.DataFrame(columns))
        time, known = table.read_times_and_arrivals(source.time)
        known = table.read_arrivals(source, time) if source.is_late else known
        frame = table.frame.drop(set(self.time_columns) - set(used))
        return pl.DataFrame([*frame, pl.Series(TIME, time), pl.Series(KNOWN, known)])

    def _list_used(self) -> list[str]:
        spec, name = self.spec, self.name
        columns = (window.column for window in spec.features.windows if window.source == name)
        summed = spec.target.summed if spec.target.source == name else None
        return list(
            filter(None, [*spec.get_join_keys(name), spec.sources[name].id, *columns, summed])
        )

    def _list_filtered(self) -> list[str]:
        filters = (w.where for w in self.spec.features.windows if w.source == self.name and w.where)
        return [c for text in filters for c in list_column_names(text, f"where on {self.name}")]


def open_events(spec: Spec, name: str, inputs: TableInputs) -> Source:
    location = inputs.sources.get(name, spec.sources[name])
    return open_source(location, inputs.directory, f"[sources.{name}]")


def load_events(
    spec: Spec,
    name: str,
    inputs: TableInputs,
    time_format: TimeFormat,
    start: int | None = None,
    key_filter: KeyFilter | None = None,
    *,
    has_many_keys: bool = False,
) -> Events:
    """Load at least the events from `start` that match `key_filter`, and their corrections.

    With `has_many_keys`, most are outside a panel's sample, so a smaller source is spilled.
    """
    source, keys, opened = (
        spec.sources[name],
        spec.get_join_keys(name),
        open_events(spec, name, inputs),
    )
    # A correction may move an event to any time and to another key.
    since = (
        None if start is None else make_since(source.time[0], start, [source] if source.id else [])
    )
    parser = EventParser(spec, name, time_format, since, None if source.id else key_filter)
    if keys and not source.id and (spilled := _spill_events(parser, opened, inputs, has_many_keys)):
        return spilled
    events = cast_columns(parser.parse_table(parser.read_table(opened)), keys=parser.verbatim)
    if source.id is None:
        return MemoryEvents(events)
    if start is not None and ((events[TIME] >= start) & (events[KNOWN] < start)).any():
        return load_events(spec, name, inputs, time_format)  # Its correction may have been skipped.
    # Among records with equal arrival times, the later one in the file is the correction.
    events = events.sort(KNOWN, maintain_order=True)
    return MemoryEvents(changelog.add_correction_times(events, source.id))


def make_since(column: str, start: int, arrivals: Sequence[ArrivalSpec]) -> Since:
    """Return the filter that keeps each row whose time, or one of `arrivals`, is from `start`."""
    delay = max((arrival.delay or 0 for arrival in arrivals), default=0)
    columns = tuple(dict.fromkeys(arrival.known_at for arrival in arrivals if arrival.known_at))
    return Since(column, start - delay - clock.MAX_CALENDAR_DEVIATION, columns)


def _spill_events(
    parser: EventParser, opened: Source, inputs: TableInputs, has_many_keys: bool
) -> SpilledEvents | None:
    """Write a large source to disk. Return None if it is small, or can only be read as a whole."""
    if not isinstance(opened, ChunkedSource) or parser.key_filter:
        return None
    # Parquet needs about a byte for each value, unless few of them differ.
    ranges = [
        part for part in opened.list_ranges(parser.options, MAX_MEMORY_CELLS // 16) if part.count
    ]
    if not (row_count := sum(part.count or 0 for part in ranges)):
        return None
    width = max(part.width for part in ranges)
    max_rows = MAX_MEMORY_CELLS // max(width, MIN_WIDTH)
    if row_count <= (limit := int(max_rows * PARTITION_FRACTION) if has_many_keys else max_rows):
        return None
    probes = opened.select_ranges(_draw_probes(ranges, row_count))
    if not (time_format := _infer_time_format(parser, probes)):
        return None
    parser = replace(parser, time_format=time_format)
    groups = group_ranges(ranges, math.ceil(max_rows * CHUNK_FRACTION))
    chunks: list[Any] = [opened.select_ranges(group) for group in groups]
    spec, directory = parser.spec, ScratchDirectory()
    form = SegmentFormat(
        name=opened.name,
        directory=directory,
        keys=tuple(spec.get_join_keys(parser.name)),
        partition_count=min(math.ceil(row_count / max_rows / PARTITION_FRACTION), MAX_PARTITIONS),
        bin_width=get_bin_width(spec.target.horizon) if spec.target.source == parser.name else HOUR,
        verbatim=parser.verbatim,
        empty=pl.DataFrame(),
        time_format=parser.time_format,
    )
    executor = inputs.executor.select_for_paths([directory.path, *chunks[0].list_paths()[:1]])
    results = executor.map(partial(_write_chunk, parser, form), chunks, f"Reading {opened.name}")
    empty = concatenate_parts([first_row for _, first_row in results], opened.name).clear()
    segments = tuple(segment for segment, _ in results if segment)
    return SpilledEvents(replace(form, empty=empty), segments, executor, limit)


def _draw_probes(ranges: list[FileRange], row_count: int) -> list[FileRange]:
    """Return short ranges at random positions. Even spacing could hit one time of day only."""
    ends, probes = np.cumsum([part.count or 0 for part in ranges]), []
    for index in np.unique(np.random.default_rng(0).integers(row_count, size=PROBE_COUNT)).tolist():
        part = ranges[number := int(ends.searchsorted(index, "right"))]
        remaining = int(ends[number]) - index
        start = part.start + (part.count or 0) - remaining
        probes.append(replace(part, start=start, count=min(remaining, PROBE_ROWS)))
    return probes


def _infer_time_format(parser: EventParser, probes: Source) -> TimeFormat | None:
    """Settle what one chunk is too narrow to show. Return None if the times are ambiguous."""
    table = parser.read_table(probes)
    require_columns(table.frame, parser.time_columns, table.name)
    try:
        parser.parse_table(table)
    except BadInput:
        if any(table.frame[name].dtype == pl.String for name in parser.time_columns):
            return None  # The entire source may show whether the day or the month comes first.
    source, dates = parser.spec.sources[parser.name], set()
    for name in filter(None, (None if source.time[1:] else source.time[0], source.known_at)):
        if table.frame[name].count():
            column = table.frame[name]
            starts, ends = read_times_and_arrivals(
                column, table.time_format, source_name=table.name
            )
            dates |= set() if ends is starts else {name}
    return replace(table.time_format, date_columns=frozenset(dates))


def _write_chunk(
    parser: EventParser, form: SegmentFormat, chunk: Any
) -> tuple[Segment | None, pl.DataFrame]:
    """Return the segment of `chunk`, and a row that shows its columns' types."""
    table, first = parser.read_table(chunk), chunk.ranges[0]
    name = f"{table.name}, counted from row {first.start + 1:,} of {PurePath(first.file).name},"
    events = parser.parse_table(replace(table, name=name))
    return form.write_segment(events), events.select(pl.all().first(ignore_nulls=True))
