"""The events of one source, as an interface that does not need them all in memory."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Mask, Times
from knownby.data.columns import CORRECTED, KNOWN, TIME
from knownby.data.placeholders import Placeholder, mask_placeholders
from knownby.io.dtypes import to_strings
from knownby.io.timestamps import TimeFormat

type Aggregation = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]
"""Maps rows, and the events of at least their keys, to one result per row. It must be picklable."""
type Transform = Callable[[pl.DataFrame], pl.DataFrame]


class Events(Protocol):
    """An immutable table with the columns TIME and KNOWN."""

    @property
    def sample(self) -> pl.DataFrame:
        """All events of some of the keys, for checks and feature selection."""

    @property
    def times(self) -> Times:
        """Event times in any order, among them the first, the last and those around long gaps."""

    @property
    def max_delay(self) -> int:
        """The longest time from an event to its arrival."""

    @property
    def fingerprint(self) -> str: ...

    def is_sampled(self, rows: pl.DataFrame) -> Mask:
        """Return whether `sample` covers the key of each of `rows`."""

    def find_newest_time(self, as_of: int) -> int:
        """Return the time of the newest event that is known by `as_of`, or else -NEVER."""

    def find_last_change(self, now: int) -> int:
        """Return the latest time or arrival up to `now`, or else -NEVER."""

    def count_after(self, time: int) -> int: ...

    def select_period(self, start: int, end: int, count: int | None = None) -> pl.DataFrame:
        """Return the events in `(start, end]` in time order, or the newest `count`, with ties."""

    def aggregate(self, rows: pl.DataFrame, function: Aggregation) -> pl.DataFrame:
        """Return the results of `function` in the order of `rows`, which have the join keys."""

    def filter_as_of(self, timestamp: int) -> Self: ...

    def mask_placeholders(self, placeholders: Sequence[Placeholder], form: TimeFormat) -> Self: ...

    def transform(self, function: Transform, since: int = -clock.NEVER) -> Self:
        """Apply a row-wise, picklable `function`, which changes no event before `since`."""

    def append(self, events: pl.DataFrame) -> Self: ...


@dataclass(frozen=True, eq=False)
class MemoryEvents:
    """Events in one frame, so that `sample` holds them all."""

    sample: pl.DataFrame

    @property
    def times(self) -> Times:
        return self.sample[TIME].to_numpy()

    @cached_property
    def max_delay(self) -> int:
        return int((self.sample[KNOWN].to_numpy() - self.times).max(initial=0))

    @cached_property
    def fingerprint(self) -> str:
        return hash_table(self.sample)

    def is_sampled(self, rows: pl.DataFrame) -> Mask:
        return np.ones(rows.height, np.bool_)

    def find_newest_time(self, as_of: int) -> int:
        is_known = clock.is_known_by(self.sample[KNOWN].to_numpy(), as_of)
        return int(self.times.max(where=is_known, initial=-clock.NEVER))

    def find_last_change(self, now: int) -> int:
        return find_last_time([self.sample[TIME], self.sample[KNOWN]], now)

    def count_after(self, time: int) -> int:
        return int(np.count_nonzero(self.times > time))

    def select_period(self, start: int, end: int, count: int | None = None) -> pl.DataFrame:
        events = filter_table(self.sample, (self.times > start) & (self.times <= end))
        if count is not None and events.height > count:
            oldest = np.partition(events[TIME].to_numpy(), -count)[-count]
            events = events.filter(pl.col(TIME) >= oldest)
        return events.sort(TIME, maintain_order=True)

    def aggregate(self, rows: pl.DataFrame, function: Aggregation) -> pl.DataFrame:
        return function(rows, self.sample)

    def filter_as_of(self, timestamp: int) -> MemoryEvents:
        is_known = clock.is_known_by(self.sample[KNOWN].to_numpy(), timestamp)
        if CORRECTED not in self.sample.columns:
            return self if is_known.all() else MemoryEvents(filter_table(self.sample, is_known))
        corrected = pl.when(pl.col(CORRECTED) <= timestamp).then(CORRECTED).otherwise(clock.NEVER)
        return MemoryEvents(filter_table(self.sample, is_known).with_columns(corrected))

    def mask_placeholders(
        self, placeholders: Sequence[Placeholder], form: TimeFormat
    ) -> MemoryEvents:
        return MemoryEvents(mask_placeholders(self.sample, placeholders, form))

    def transform(self, function: Transform, since: int = -clock.NEVER) -> MemoryEvents:
        return MemoryEvents(function(self.sample))

    def append(self, events: pl.DataFrame) -> MemoryEvents:
        return MemoryEvents(pl.concat([self.sample, events], how="vertical_relaxed"))


def find_last_time(columns: Sequence[pl.Series], now: int) -> int:
    """Return the latest value of `columns` up to `now`, or else -NEVER."""

    def find_in_column(times: Times) -> int:
        last = int(times.max(initial=-clock.NEVER))
        return last if last <= now else int(times.max(initial=-clock.NEVER, where=times <= now))

    return max((find_in_column(column.to_numpy()) for column in columns), default=-clock.NEVER)


def hash_table(table: pl.DataFrame) -> str:
    """Hash the column names and values of `table`, independently of its memory layout."""
    digest = hashlib.sha256()
    for name, column in table.to_dict().items():
        if column.dtype.is_numeric() or column.dtype.is_temporal():
            values = column.to_physical().cast(pl.Float64).fill_null(0).to_numpy().data
        else:
            values = to_strings(column).fill_null("").str.join("\x1f").item().encode()
        digest.update(name.encode())
        digest.update(np.packbits(column.is_null().to_numpy()).data)
        digest.update(values)
    return digest.hexdigest()


def filter_table(table: pl.DataFrame, mask: Mask) -> pl.DataFrame:
    """Filter `table`, without a copy if `mask` selects a prefix, as it often does."""
    count = int(np.count_nonzero(mask))
    return table.head(count) if mask[:count].all() else table.filter(mask)
