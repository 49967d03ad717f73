"""Join events to rows by key, in partitions that fit the CPU cache and run in parallel.

A large table is never sorted in full. Each block of it is grouped by key, so that a partition reads
a few contiguous ranges.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from threading import Lock

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knownby import clock
from knownby.arrays import Floats, Ints, Times
from knownby.data.asof.keys import KeyIndex, build_key
from knownby.data.asof.windows import FOREVER, Axis, SortedTimes, Timeline
from knownby.data.columns import CORRECTED, KNOWN, TIME
from knownby.execution.executor import map_threads

PARTITION_SIZE = 2**18
_INDEX_BITS = 32  # An entry packs a key code above a table index, so that one sort orders both.
_INDEX_MASK = 2**_INDEX_BITS - 1
_MIN_RUN_LENGTH = 6


class GroupedEvents:
    """The events at the indices of `blocks`. A column is gathered when it is first used."""

    def __init__(self, events: pl.DataFrame, blocks: list[Ints]) -> None:
        self.names = events.columns
        self._events, self._blocks = events, blocks
        self._columns: dict[str, pl.Series] = {}
        self._lock = Lock()

    def get_column(self, name: str) -> pl.Series:
        with self._lock:
            if name not in self._columns:
                column = self._events[name]
                if _is_plain(column):
                    self._columns[name] = pl.Series(name, self.gather_array(column.to_numpy()))
                else:
                    self._columns[name] = column.gather(np.concatenate(self._blocks))
            return self._columns[name]

    def gather_array[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        result = np.empty(sum(map(len, self._blocks)), values.dtype)
        parts = np.split(result, np.cumsum(list(map(len, self._blocks)))[:-1])
        pairs = list(zip(self._blocks, parts, strict=True))
        map_threads(lambda pair: values.take(pair[0], out=pair[1], mode="clip"), pairs)
        return result


@dataclass(frozen=True)
class Partition:
    timeline: Timeline
    events: GroupedEvents
    event_indices: Ints
    row_indices: Ints

    def get_column(self, name: str) -> pl.Series:
        """Return a column of the partition's events, in timeline order."""
        if _is_plain(column := self.events.get_column(name)):
            return pl.Series(name, column.to_numpy().take(self.event_indices))
        return column.gather(self.event_indices)


def _is_plain(column: pl.Series) -> bool:
    """Return whether NumPy can gather `column` without a copy, which is twice as fast as Polars."""
    is_contiguous = not column.has_nulls() and column.n_chunks() == 1
    return is_contiguous and column.dtype in (pl.Float64, pl.Int64)


class RowIndex:
    """Rows by key and cutoff. A null key matches no event; without `on`, all events match."""

    def __init__(self, rows: pl.DataFrame, on: Sequence[str], cutoffs: Times) -> None:
        self._on, self._cutoffs = on, cutoffs
        self._codes, codes = None, np.ones(rows.height, np.int64)
        if on or not rows.height:
            self._codes = KeyIndex(key := build_key(rows, on))
            codes = self._codes.lookup(key)
        self._code_count = self._codes.count if self._codes else 2
        self._rows = _pack_entries(codes, np.arange(rows.height))
        self.first, self.last = (int(cutoffs.min()), int(cutoffs.max())) if rows.height else (0, 0)

    def compute(
        self,
        events: pl.DataFrame,
        function: Callable[[Partition], Iterable[Floats]],
        column_count: int = 1,
        lookback: int = FOREVER,
    ) -> Floats:
        """Apply `function` to each partition, and return its columns in the original row order.

        Events that are `lookback` or more before every cutoff are dropped before sorting.
        """
        time, known = events[TIME].to_numpy(), events[KNOWN].to_numpy()
        is_prompt = np.array_equal(time, known)
        visible = time if is_prompt else clock.compute_visible_time(time, known)
        axis = Axis(int(time.min(initial=self.first)), self.last)
        blocks, grouped = self._index_events(events, visible, lookback)
        time = grouped.gather_array(time)
        visible = time if is_prompt else grouped.gather_array(visible)
        corrected = (
            grouped.get_column(CORRECTED).to_numpy() if CORRECTED in events.columns else None
        )
        columns, order = np.empty((column_count, len(self._rows))), np.empty_like(self._rows)

        def fill_partition(codes: range) -> None:
            rows, row_indices = _sort_entries([self._rows], codes, self._cutoffs, axis)
            arrivals, indices = _sort_entries(blocks, codes, visible, axis)
            event_time = arrivals.time if visible is time else time.take(indices)
            corrected_at = None if corrected is None else corrected.take(indices)
            timeline = Timeline(rows, arrivals, event_time, corrected_at)
            span = _find_slice(self._rows, codes)
            order[row_indices] = np.arange(span.start, span.stop)
            results = function(Partition(timeline, grouped, indices, row_indices))
            for column, values in zip(columns, results, strict=True):
                column[span] = values

        keys, size = self._code_count, len(self._rows) + sum(map(len, blocks))
        width = int(np.clip(keys * PARTITION_SIZE // max(size, 1), 1, min(keys, axis.max_keys)))
        map_threads(fill_partition, [range(low, low + width) for low in range(0, keys, width)])
        if columns.size <= PARTITION_SIZE:
            return columns.take(order, axis=1)
        map_threads(lambda n: np.copyto(columns[n], columns[n].take(order)), range(column_count))
        return columns

    def _index_events(
        self, events: pl.DataFrame, visible: Times, lookback: int
    ) -> tuple[list[Ints], GroupedEvents]:
        """Return the events that some row can see, and for each block their sorted entries."""
        time, oldest = events[TIME].to_numpy(), self.first - lookback
        keys = pl.DataFrame([events[name] for name in (TIME, *self._on)])  # `select` would copy.

        def index_block(start: int) -> Ints:
            block = slice(start, start + PARTITION_SIZE)
            mask = (time[block] > oldest) & clock.is_known_by(visible[block], self.last)
            indices = np.flatnonzero(mask)
            if self._codes is None:
                return indices + (start + (1 << _INDEX_BITS))
            is_prefix = mask[: len(indices)].all()
            kept = keys.slice(start, len(indices)) if is_prefix else keys[block].filter(mask)
            codes = self._codes.lookup(build_key(kept, self._on))
            # Events of other keys are dropped before the sort, which is the slowest step.
            if not codes.all():
                codes, indices = codes[codes > 0], indices[codes > 0]
            return _pack_entries(codes, indices + start)

        blocks = map_threads(index_block, range(0, max(len(time), 1), PARTITION_SIZE))
        starts = np.cumsum([0, *map(len, blocks)]).tolist()

        def renumber_block(number: int) -> Ints:
            """Make the block's entries refer to the grouped events, and return their indices."""
            indices: Ints = blocks[number] & _INDEX_MASK
            blocks[number] += np.arange(starts[number], starts[number + 1]) - indices
            return indices

        return blocks, GroupedEvents(events, map_threads(renumber_block, range(len(blocks))))


def _find_slice(entries: Ints, codes: range) -> slice:
    return slice(*entries.searchsorted([codes.start << _INDEX_BITS, codes.stop << _INDEX_BITS]))


def _pack_entries(codes: Ints, indices: Ints) -> Ints:
    entries = codes << _INDEX_BITS
    entries |= indices
    entries.sort()
    return entries


def _sort_runs(entries: Ints) -> Ints:
    """Sort distinct `entries` by moving whole runs of consecutive values, if those are long."""
    edges = np.r_[0, np.flatnonzero(np.diff(entries) != 1) + 1, len(entries)]
    if len(edges) > len(entries) / _MIN_RUN_LENGTH:
        return np.sort(entries)
    order = np.argsort(firsts := entries[edges[:-1]])
    lengths = np.diff(edges)[order]
    result: Ints = np.repeat(firsts[order] - (np.cumsum(lengths) - lengths), lengths)
    result += np.arange(len(entries))
    return result


def _sort_entries(
    blocks: list[Ints], codes: range, times: Times, axis: Axis
) -> tuple[SortedTimes, Ints]:
    """Sort the entries with `codes` by key and time, and return them with their table indices."""
    entries = np.concatenate([block[_find_slice(block, codes)] for block in blocks])
    if np.any(entries[1:] < entries[:-1]):
        entries = _sort_runs(entries)
    indices = entries & _INDEX_MASK
    offsets = axis.compute_offsets((entries >> _INDEX_BITS) - codes.start)
    result = SortedTimes(axis, offsets, times.take(indices))
    if np.all(result.coordinates[:-1] <= result.coordinates[1:]):
        return result, indices  # The table was in time order.
    order = np.argsort(result.coordinates)
    return SortedTimes(axis, offsets, result.time.take(order)), indices.take(order)
