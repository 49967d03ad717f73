"""Write a chunk of events to disk by partition of keys, with a summary of its times."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Ints
from knownby.data.asof.keys import hash_keys
from knownby.data.columns import KNOWN, TIME
from knownby.data.events import filter_table
from knownby.data.placeholders import Placeholder, mask_placeholders
from knownby.execution.scratch import FilePart, PartitionFile, ScratchDirectory
from knownby.io.dtypes import cast_columns
from knownby.io.parts import concatenate_parts
from knownby.io.timestamps import TimeFormat


@dataclass(frozen=True)
class Summary:
    """Of one or more events. `bins` has the `first`, `last` and `count` of their times by bin."""

    bins: pl.DataFrame
    first_arrival: int
    last_arrival: int
    max_delay: int
    hash_sum: int
    """It does not depend on the events' order, or on how they are divided."""

    @property
    def first_time(self) -> int:
        return int(self.bins["first"][0])

    @property
    def last_time(self) -> int:
        return int(self.bins["last"][-1])


@dataclass(frozen=True, eq=False)
class Segment:
    file: PartitionFile
    summary: Summary


@dataclass(frozen=True)
class SegmentFormat:
    """How the events of one source are written and read. Tasks receive it, so it stays small."""

    name: str
    directory: ScratchDirectory
    keys: tuple[str, ...]
    partition_count: int
    bin_width: int
    verbatim: tuple[str, ...]
    """The text columns that `cast_columns` treats as keys."""
    empty: pl.DataFrame
    time_format: TimeFormat
    known_by: int = clock.NEVER
    placeholders: tuple[Placeholder, ...] = ()

    def assign_partitions(self, table: pl.DataFrame) -> Ints:
        """Return each row's partition. Each partition is a range of the keys' hashes."""
        return hash_keys(table, self.keys).astype(np.int64) * self.partition_count >> 32

    def write_segment(self, events: pl.DataFrame) -> Segment | None:
        if not (summary := self.summarize_events(events)):
            return None
        partitions = self.assign_partitions(events).astype(np.uint16)
        stored = events.drop(KNOWN) if events[KNOWN].equals(events[TIME]) else events
        return Segment(
            self.directory.write_partitions(stored, partitions, self.partition_count), summary
        )

    def read_stored(self, parts: Sequence[FilePart]) -> pl.DataFrame:
        """Return the events of `parts` that are `known_by`, as they were written."""
        frames = [part.read_rows() for part in parts] or [self.empty]
        if not all(frame.schema == frames[0].schema for frame in frames):
            frames = [concatenate_parts(list(map(_add_arrivals, frames)), self.name)]
        events = _add_arrivals(pl.concat(frames, rechunk=True))
        return filter_table(events, clock.is_known_by(events[KNOWN].to_numpy(), self.known_by))

    def read_events(self, parts: Sequence[FilePart]) -> pl.DataFrame:
        return self.prepare_events(self.read_stored(parts))

    def prepare_events(self, stored: pl.DataFrame) -> pl.DataFrame:
        """Add the columns that only other files have, cast text, and mask the placeholders."""
        if stored.columns != self.empty.columns:
            stored = concatenate_parts([self.empty, stored], self.name)
        events = cast_columns(stored, keys=self.verbatim)
        return mask_placeholders(events, self.placeholders, self.time_format)

    def summarize_events(self, events: pl.DataFrame) -> Summary | None:
        if events.is_empty():
            return None
        time, known = events[TIME].sort().to_numpy(), events[KNOWN].to_numpy()
        edges = np.r_[0, np.flatnonzero(np.diff(time // self.bin_width)) + 1, len(time)]
        bins = {"first": time[edges[:-1]], "last": time[edges[1:] - 1], "count": np.diff(edges)}
        max_delay = int((known - events[TIME].to_numpy()).max())
        hash_sum = int(events.hash_rows().to_numpy().sum())
        return Summary(pl.DataFrame(bins), int(known.min()), int(known.max()), max_delay, hash_sum)

    def summarize_parts(self, parts: Sequence[FilePart]) -> Summary | None:
        return self.summarize_events(self.read_stored(parts))


def _add_arrivals(events: pl.DataFrame) -> pl.DataFrame:
    return events if KNOWN in events.columns else events.hstack([events[TIME].alias(KNOWN)])
