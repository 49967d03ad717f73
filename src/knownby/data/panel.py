"""Expand a table of entities into one row per active entity and time."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Ints, Times
from knownby.data.asof.keys import HASH_RANGE, hash_integers, hash_keys, round_fraction
from knownby.data.columns import TIME, get_arrival_column
from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.io.timestamps import parse_timestamp
from knownby.spec.schema import Spec

MAX_ROWS = 200_000_000
MAX_CUTOFFS = 1_000_000
MAX_UNSAMPLED_ROWS = 4_000_000
BLOCK_ROWS = 1_000_000
MAX_SAMPLE_ENTITIES = 50_000
"""A sample of fewer keys needs fewer partitions of a large source."""


@dataclass(frozen=True)
class Panel:
    """Each of the sorted `entities` has a row at each of `times[first:last]`.

    A sample is a `fraction` of its `population`: `row_fraction` of the rows of some entities.
    """

    entities: pl.DataFrame
    times: Times
    first: Ints
    last: Ints
    hashes: Ints
    """Of each entity, as in the partitions of a spilled source."""
    fraction: float = 1
    row_fraction: float = 1
    population: Panel | None = None

    @property
    def row_count(self) -> int:
        """The number of rows before `row_fraction` applies."""
        return int((self.last - self.first).sum())

    def draw_sample(self, row_count: int) -> Panel:
        """Return up to about `row_count` rows of a large panel, by a hash of entity and time."""
        if self.row_count <= max(MAX_UNSAMPLED_ROWS, row_count):
            return self
        fraction = round_fraction(row_count / self.row_count)
        entity_fraction = max(round_fraction(MAX_SAMPLE_ENTITIES / self.entities.height), fraction)
        sample = self.select_entities(0, entity_fraction)
        return replace(
            sample, fraction=fraction, row_fraction=fraction / entity_fraction, population=self
        )

    def select_entities(self, low: float, high: float) -> Panel:
        """Return the entities whose hash is in `[low, high)`, as a fraction of its range."""
        kept = np.flatnonzero((self.hashes >= low * HASH_RANGE) & (self.hashes < high * HASH_RANGE))
        arrays = self.first[kept], self.last[kept], self.hashes[kept]
        return Panel(self.entities[kept], self.times, *arrays)

    def build_rows(self) -> pl.DataFrame:
        """Return the rows by time and entity."""
        _check_size(self.row_count, MAX_ROWS, "rows")
        count = self.entities.height
        blocks = np.array_split(np.arange(count), 1 + self.row_count // BLOCK_ROWS)
        cells = np.sort(np.concatenate(list(map(self._list_cells, blocks))))
        step, entity = np.divmod(cells, max(count, 1))
        return self.entities.gather(entity).with_columns(pl.Series(TIME, self.times[step]))

    def _list_cells(self, entities: Ints) -> Ints:
        """Return the rows of `entities` as indices into a matrix of times by entities."""
        first, counts = self.first[entities], self.last[entities] - self.first[entities]
        entity = np.repeat(entities, counts)
        step = np.arange(len(entity)) - np.repeat(np.cumsum(counts) - counts - first, counts)
        cells: Ints = step * self.entities.height + entity
        if self.row_fraction == 1:
            return cells
        hashes = hash_integers((self.hashes[entity] << 31) ^ self.times[step])
        return cells.compress(hashes < self.row_fraction * HASH_RANGE)


def list_row_times(spec: Spec, as_of: int) -> Times:
    """Return the times of all rows that are due by `as_of`."""
    rows, zone = spec.rows, spec.rows.timezone
    assert rows.start
    assert rows.every
    start = parse_timestamp(rows.start, zone, argument_name="[rows] start")
    end = clock.compute_due_until(as_of, rows.ahead, zone)
    if rows.end:
        end = min(end, parse_timestamp(rows.end, zone, argument_name="[rows] end"))
    if end < start:
        first, last = map(format_timestamp, (start, end))
        cause = f"The panel starts at {first}, after it ends at {last}."
        raise BadInput(cause, "Check start and end under [rows], and --as-of.")
    _check_size((end - start) // rows.every, MAX_CUTOFFS, "cutoffs")
    return clock.generate_cutoffs(start, end, rows.every, zone)


def make_panel(spec: Spec, entities: pl.DataFrame, times: Times, where: str) -> Panel:
    """Return the panel with a row for each entity at the `times` in its `[since, until)`."""
    rows = spec.rows
    assert rows.entity
    _require_unique(entities[rows.entity], where)
    entities = entities.sort(rows.entity)
    first, last = np.zeros(entities.height, np.int64), np.full(entities.height, len(times))
    if rows.since:
        starts = entities[get_arrival_column(rows.since)]
        first = np.searchsorted(clock.compute_cutoff(times, rows.ahead, rows.timezone), starts)
        since = pl.when(pl.col(rows.since) > -clock.NEVER).then(rows.since)
        entities = entities.with_columns(since.cast(pl.Datetime("us", "UTC")))
    if rows.until:
        last = np.searchsorted(times, entities[get_arrival_column(rows.until)])
        entities = entities.drop(rows.until)  # An active entity's end date would leak.
    entities = entities.drop(map(get_arrival_column, filter(None, (rows.since, rows.until))))
    hashes = hash_keys(entities, [rows.entity]).astype(np.int64)
    return Panel(entities, times, first, np.maximum(first, last), hashes)


def _require_unique(entity: pl.Series, where: str) -> None:
    is_invalid = entity.is_duplicated() | entity.is_null()
    if is_invalid.any():
        value = entity.filter(is_invalid)[0]
        problem = "empty in a row" if value is None else f"{value} twice"
        fix = "A panel's table lists each entity once. Move time-varying columns to a source."
        raise BadInput(f"{where}: '{entity.name}' is {problem}.", fix)


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        fix = "Increase every, or shorten the period from start to end, under [rows]."
        raise BadInput(f"The panel would have {size:,} {unit}, and the limit is {limit:,}.", fix)
