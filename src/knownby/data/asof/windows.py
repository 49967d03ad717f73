"""Find the events that each row can see, and aggregate them, vectorized over rows.

Events and rows are sorted by key and time, so visibility is an index range found by binary search.
A result depends only on the visible events, bit for bit.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from knownby import clock
from knownby.arrays import Floats, Ints, Mask, Times
from knownby.data.asof.summation import Values
from knownby.data.columns import Statistic

FOREVER = 2**61


@dataclass(frozen=True)
class Axis:
    """Concatenate the time ranges of several keys, so that one integer orders by both."""

    first: int
    last: int

    @property
    def max_keys(self) -> int:
        return clock.NEVER // self._stride

    def compute_offsets(self, key: Ints) -> Ints:
        """Return the offsets that map each key's times to coordinates on the axis."""
        return key * self._stride - self.first

    def clip(self, time: Times) -> Times:
        """Limit `time`, so that its coordinate stays outside the ranges of other keys."""
        return np.clip(time, self.first - 1, self.last + 1)

    @property
    def _stride(self) -> int:
        return self.last - self.first + 3


@dataclass(frozen=True)
class SortedTimes:
    """Times sorted by key, then time. `offsets` holds the axis offset of each one's key."""

    axis: Axis
    offsets: Ints
    time: Times

    @cached_property
    def coordinates(self) -> Ints:
        return self.offsets + self.time

    def search_after(self, offsets: Ints, time: Times) -> Ints:
        """Return the index after the last entry of each key at or before `time`."""
        return np.searchsorted(self.coordinates, offsets + self.axis.clip(time), side="right")


@dataclass(frozen=True)
class EventRanges:
    """Each row sees the sorted events `[low, high)`."""

    low: Ints
    high: Ints

    def count(self) -> Ints:
        return self.high - self.low

    def add(self, values: Ints) -> Ints:
        running = np.zeros(len(values) + 1, np.int64)
        np.cumsum(values, out=running[1:])
        return running[self.high] - running[self.low]

    def transpose(self, event_count: int) -> RowRanges:
        """Return the rows that see each event. `low` and `high` must be ascending."""
        first_row, end_row = (
            np.cumsum(np.bincount(bound, minlength=event_count + 1)[:-1])
            for bound in (self.high, self.low)
        )
        return RowRanges(first_row, end_row, len(self.low))

    def compute_max(self, values: Floats) -> Floats:
        """Compute range maxima with a sparse table: two power-of-two blocks cover a range."""
        level = _compute_log2(self.count())
        result = np.full(len(level), np.nan)
        for power in range(level.max(initial=-1) + 1):
            if power:
                half = 1 << power - 1
                values = np.maximum(values[:-half], values[half:])
            rows = np.flatnonzero(level == power)
            left, right = self.low[rows], self.high[rows] - (1 << power)
            result[rows] = np.maximum(values[left], values[right])
        return result


@dataclass(frozen=True)
class RowRanges:
    """Each event is seen by the sorted rows `[low, high)`. For late or corrected events."""

    low: Ints
    high: Ints
    row_count: int

    def count(self) -> Ints:
        return self.add(np.ones(len(self.low), np.int64))

    def add(self, values: Ints) -> Ints:
        steps = np.zeros(self.row_count + 1, np.int64)
        np.add.at(steps, self.low, values)
        np.subtract.at(steps, self.high, values)
        return np.cumsum(steps[:-1])

    def count_distinct(self, codes: Ints) -> Ints:
        """Count the distinct `codes` that each row sees, as the union of each code's ranges."""
        seen, stride = np.flatnonzero(self.low < self.high), self.row_count + 1
        offsets = codes[seen] * stride
        low, high = (np.sort(offsets + bound[seen]) for bound in (self.low, self.high))
        # A range that begins inside the previous one only extends it.
        is_first, is_last = np.ones((2, len(seen)), np.bool_)
        is_first[1:] = is_last[:-1] = low[1:] > high[:-1]
        return RowRanges(low[is_first] % stride, high[is_last] % stride, self.row_count).count()

    def compute_max(self, values: Floats) -> Floats:
        level = _compute_log2(self.high - self.low)
        result = np.full(self.row_count, -np.inf)
        for power in range(level.max(initial=-1), -1, -1):
            events = np.flatnonzero(level == power)
            np.maximum.at(result, self.low[events], values[events])
            np.maximum.at(result, self.high[events] - (1 << power), values[events])
            if power:
                half = 1 << power - 1
                result[half:] = np.maximum(result[half:], result[:-half])
        return np.where(result == -np.inf, np.nan, result)


type Visibility = EventRanges | RowRanges


def _compute_log2(lengths: Ints) -> Ints:
    """Return floor(log2) of each length, and -1 for 0."""
    return np.asarray(np.frexp(lengths)[1] - 1)


@dataclass(frozen=True)
class Timeline:
    """Rows sorted by cutoff, and events sorted by the time at which they become visible."""

    rows: SortedTimes
    arrivals: SortedTimes
    time: Times
    corrected_at: Times | None
    _boundaries: dict[int, Ints] = field(default_factory=dict, init=False)

    def filter_events(self, mask: Mask) -> Timeline:
        indices = np.flatnonzero(mask)
        old = self.arrivals
        arrivals = SortedTimes(old.axis, old.offsets[indices], old.time[indices])
        corrected_at = None if self.corrected_at is None else self.corrected_at[indices]
        return Timeline(self.rows, arrivals, self.time[indices], corrected_at)

    def select_window(self, oldest: int = FOREVER, newest: int = 0) -> Visibility:
        """Select the events in `(cutoff - oldest, cutoff - newest]` known by the cutoff."""
        if self._delay is not None:
            newest = max(newest - self._delay, 0)
            oldest = max(oldest - self._delay, newest)
            return EventRanges(self._find_boundary(oldest), self._find_boundary(newest))
        low = self._find_first_row(np.maximum(self.arrivals.time, self.time + newest))
        return self._make_row_ranges(low, self._find_first_row(self.time + oldest))

    def select_arrived(self) -> EventRanges:
        """Select the events that have arrived by the cutoff, including corrected ones."""
        return EventRanges(self._find_boundary(FOREVER), self._find_boundary(0))

    def select_recent(self, count: int) -> Visibility:
        """Select the last `count` events to arrive, and those tied with the oldest of them.

        A corrected event counts towards `count`, but is not visible.
        """
        high = self._find_boundary(0)
        low = np.maximum(high - count, self._find_boundary(FOREVER))
        low = np.where(low < high, self._tie_starts[low], low)
        if self.corrected_at is None:
            return EventRanges(low, high)
        ranges = EventRanges(low, high).transpose(len(self.time))
        return self._make_row_ranges(ranges.low, ranges.high)

    def aggregate(self, visible: Visibility, statistic: Statistic, values: Values | None) -> Floats:
        """Aggregate the visible events. Without any, a count or sum is 0 and the rest NaN.

        For `distinct`, `values` are integer codes.
        """
        if statistic == "distinct":
            assert values
            return self._count_distinct(visible, values.numbers).astype(np.float64)
        count = visible.count().astype(np.float64)
        if statistic == "count":
            return count
        if statistic in {"age", "oldest"}:
            if isinstance(visible, EventRanges) and self.arrives_in_order and len(self.time):
                index = visible.high - 1 if statistic == "age" else visible.low
                return np.where(count, self.rows.time - self.time.take(index, mode="clip"), np.nan)
            sign = 1.0 if statistic == "age" else -1.0
            time = sign * visible.compute_max(sign * self.time)
            return np.where(count, self.rows.time - np.nan_to_num(time).astype(np.int64), np.nan)
        assert values
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            match statistic:
                case "sum":
                    return values.sum(visible.add)
                case "mean":
                    return values.sum(visible.add) / count
                case "std":
                    return np.sqrt(values.compute_variance(visible.add, count))
                case "max":
                    return visible.compute_max(values.numbers)
                case "min":
                    return -visible.compute_max(-values.numbers)
        return self._select_latest(visible, values.numbers)

    def aggregate_between(
        self, start: Times, end: Times, statistic: Statistic, values: Values | None
    ) -> Floats:
        """Aggregate the events in each row's own `(start, end]` that are known by its cutoff."""
        rows, events = self.rows, self.events
        if self.arrives_in_order:
            high = np.minimum(events.search_after(rows.offsets, end), self._find_boundary(0))
            low = np.minimum(events.search_after(rows.offsets, start), high)
            if statistic != "distinct" or (np.diff([low, high]) >= 0).all():
                return self.aggregate(EventRanges(low, high), statistic, values)
        bounds = rows.offsets + rows.axis.clip(np.stack([start, end]))
        ascending = np.maximum.accumulate(bounds, axis=1)
        high, low = (np.searchsorted(bound, events.coordinates) for bound in ascending)
        low = np.maximum(low, self._find_first_row(self.arrivals.time))
        result = self.aggregate(self._make_row_ranges(low, high), statistic, values)
        # Bounds step back at a clock change or a month's end. Those rows take another pass.
        if len(rest := np.flatnonzero((bounds < ascending).any(axis=0))):
            subset = SortedTimes(rows.axis, rows.offsets[rest], rows.time[rest])
            timeline = Timeline(subset, self.arrivals, self.time, self.corrected_at)
            result[rest] = timeline.aggregate_between(start[rest], end[rest], statistic, values)
        return result

    def _count_distinct(self, visible: Visibility, codes: Floats) -> Ints:
        if isinstance(visible, EventRanges):
            steps = np.diff(codes, prepend=-np.inf)
            if not ((steps[1:] < 0) & (np.diff(self.arrivals.offsets) == 0)).any():
                # Each key's codes ascend, as days do. A range has one more than it has changes.
                inner = EventRanges(np.minimum(visible.low + 1, visible.high), visible.high)
                return inner.add((steps != 0).astype(np.int64)) + (visible.count() > 0)
            visible = visible.transpose(len(self.time))
        return visible.count_distinct(codes.astype(np.int64))

    def _select_latest(self, visible: Visibility, numbers: Floats) -> Floats:
        """Return the value of the newest visible event. The largest value breaks ties."""
        if self._delay is not None and isinstance(visible, EventRanges):
            newest = self._tie_starts[np.maximum(visible.high - 1, 0)]
            low = np.where(visible.count(), newest, visible.high)
            return EventRanges(low, visible.high).compute_max(numbers)
        by_age = np.lexsort((numbers, self.time))
        rank = np.empty(len(numbers))
        rank[by_age] = np.arange(len(numbers))
        newest = np.nan_to_num(visible.compute_max(rank), nan=-1).astype(np.int64)
        latest: Floats = np.append(numbers[by_age], np.nan)[newest]
        return latest

    def _find_boundary(self, age: int) -> Ints:
        if age not in self._boundaries:
            rows = self.rows
            self._boundaries[age] = self.arrivals.search_after(rows.offsets, rows.time - age)
        return self._boundaries[age]

    def _find_first_row(self, timestamp: Times) -> Ints:
        return self.rows.search_after(self.arrivals.offsets, timestamp - clock.INSTANT)

    def _make_row_ranges(self, low: Ints, high: Ints) -> RowRanges:
        if self.corrected_at is not None:
            high = np.minimum(high, self._find_first_row(self.corrected_at))
        return RowRanges(low, np.maximum(low, high), len(self.rows.time))

    @cached_property
    def events(self) -> SortedTimes:
        """The events' own times, which are sorted only if `arrives_in_order`."""
        return SortedTimes(self.arrivals.axis, self.arrivals.offsets, self.time)

    @cached_property
    def arrives_in_order(self) -> bool:
        return self.corrected_at is None and bool((np.diff(self.events.coordinates) >= 0).all())

    @cached_property
    def _delay(self) -> int | None:
        """The delay common to all events, or None if delays vary or there are corrections."""
        if self.corrected_at is not None:
            return None
        if self.arrivals.time is self.time:
            return 0
        delays = self.arrivals.time - self.time
        longest = int(delays.max(initial=0))
        return longest if delays.min(initial=longest) == longest else None

    @cached_property
    def _tie_starts(self) -> Ints:
        """For each index, and one past the end, the first with the same key and arrival."""
        first, coordinates = np.arange(len(self.time) + 1), self.arrivals.coordinates
        first[1:-1][coordinates[1:] == coordinates[:-1]] = 0
        return np.maximum.accumulate(first)
