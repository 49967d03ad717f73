"""The tables as known at one timestamp. Later information is removed, not masked."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Mask, Times
from knownby.data import changelog
from knownby.data.archive import Archive
from knownby.data.column_types import ColumnType
from knownby.data.columns import (
    CORRECTED,
    KNOWN,
    LABEL,
    TIME,
    WRITTEN,
    WRITTEN_LATE,
    get_arrival_column,
)
from knownby.data.completeness import infer_completeness
from knownby.data.event_labels import aggregate_horizons
from knownby.data.events import Events, filter_table, hash_table
from knownby.data.identity import get_key_columns, sort_records
from knownby.data.panel import Panel
from knownby.data.placeholders import Placeholder
from knownby.data.series import Schedule, SeriesHistory
from knownby.io.dtypes import to_strings
from knownby.io.timestamps import TimeFormat
from knownby.spec.schema import ArrivalSpec, Spec

REPORTING_DELAY_QUANTILE = 0.99


@dataclass(frozen=True)
class Dataset:
    """The `records` are in time order: one per row, or several with `updated_at`."""

    spec: Spec
    records: pl.DataFrame
    sources: Mapping[str, Events]
    as_of: int
    time_format: TimeFormat
    placeholders: tuple[Placeholder, ...] = ()
    """The values that were replaced by null."""
    unknown_labels: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema={LABEL: pl.String, KNOWN: pl.Int64})
    )
    future_counts: Mapping[str | None, int] = frozendict()
    """For the rows (None) and each source, how many records are dated after the wall clock."""
    schedule: Schedule | None = None
    """For a forecast, whose `records` are only those with a known label."""
    column_types: Mapping[str, ColumnType] = frozendict()
    """The types in the user's frame of rows, where the user's code will read them."""
    panel: Panel | None = None
    """What generated the `records` of a panel, which may be a sample."""
    archive: Archive[Dataset] | None = None
    """The older history, if only a recent period was read."""

    @staticmethod
    def from_records(
        spec: Spec,
        records: pl.DataFrame,
        sources: Mapping[str, Events],
        as_of: int,
        time_format: TimeFormat,
    ) -> Dataset:
        if WRITTEN in records.columns:
            records = records.filter(pl.col(WRITTEN) <= as_of)
        data = Dataset(spec, sort_records(records, spec), sources, clock.NEVER, time_format)
        return data.filter_as_of(as_of)

    @staticmethod
    def get_arrival_specs(spec: Spec) -> dict[str, ArrivalSpec]:
        """Return the arrival spec of the label and of each late column."""
        return ({LABEL: spec.target} if spec.target.column else {}) | dict(spec.late_columns)

    @staticmethod
    def collapse_records(spec: Spec, records: pl.DataFrame) -> pl.DataFrame:
        log_id = spec.rows.updated_at and spec.rows.id
        if not log_id:
            return records
        rows = changelog.select_latest(records, log_id, Dataset.get_arrival_specs(spec))
        return _mask_inputs(rows, spec, pl.col(WRITTEN_LATE), keep=get_key_columns(spec))

    def filter_as_of(self, timestamp: int, end: int = clock.NEVER) -> Dataset:
        """Return what was known at `timestamp` about the due rows before `end`."""
        timestamp, rows = min(timestamp, self.as_of), self.spec.rows
        last = min(
            clock.compute_due_until(timestamp, rows.ahead, rows.timezone), end - clock.INSTANT
        )
        records = self.records.head(int(self.records[TIME].to_numpy().searchsorted(last, "right")))
        if self.spec.forecast:
            records = filter_table(records, clock.is_known_by(records[KNOWN].to_numpy(), timestamp))
        late = self.get_arrival_specs(self.spec)
        for column in late:
            known = clock.is_known_by(records[get_arrival_column(column)].to_numpy(), timestamp)
            has_arrived = pl.col(column).is_not_null() & pl.Series(known)
            records = changelog.keep_values(records, column, has_arrived)
        if rows.updated_at and rows.id:
            records = changelog.drop_empty_updates(records, rows.id, late)
            # The row is kept, so that the rows at one time are a prefix of those at a later one.
            unwritten = pl.col(WRITTEN) > timestamp
            records = _mask_inputs(records, self.spec, unwritten, keep=[rows.id]).with_columns(
                pl.when(unwritten).then(clock.NEVER).otherwise(WRITTEN).alias(WRITTEN),
                pl.col(WRITTEN_LATE) | unwritten,
            )
        sources = {name: events.filter_as_of(timestamp) for name, events in self.sources.items()}
        return replace(self, records=records, sources=sources, as_of=timestamp)

    def filter_before(self, start: int) -> Dataset:
        """Return the training data of a model whose first prediction is for `start`."""
        return self.filter_as_of(self.get_cutoff(start), end=start)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """One record per row. A pending label is null, and its arrival is `NEVER`."""
        rows = self.collapse_records(self.spec, self.records)
        return rows.with_columns(self._derive_labels(rows) if self.spec.target.source else ())

    @cached_property
    def series(self) -> SeriesHistory:
        assert self.schedule
        return SeriesHistory(
            self.records, self.schedule, next(iter(self.spec.entity_columns), None)
        )

    @property
    def forecast_span(self) -> int:
        """The microseconds that a forecast's horizon covers, or 0 for another task."""
        if not self.schedule:
            return 0
        grid = self.schedule.grid
        return self.spec.forecast_horizon * grid.step * 7 // grid.weekmask.count("1")

    @property
    def fraction(self) -> float:
        """The fraction of all rows that `rows` holds, which is below 1 only for a large panel."""
        return self.panel.fraction if self.panel else 1

    @property
    def zone(self) -> str:
        return self.spec.rows.timezone

    @property
    def time(self) -> Times:
        return self.rows[TIME].to_numpy()

    @property
    def cutoffs(self) -> Times:
        return self.get_cutoffs(self.rows)

    @property
    def max_lead_time(self) -> int:
        """The duration from a row's cutoff to its time. A month has its mean length."""
        return self.spec.rows.ahead

    @property
    def due_until(self) -> int:
        """The newest row time that is due at `as_of`."""
        return clock.compute_due_until(self.as_of, self.max_lead_time, self.zone)

    def get_cutoffs(self, rows: pl.DataFrame) -> Times:
        """Return the time at which each of `rows` is predicted."""
        return clock.compute_cutoff(rows[TIME].to_numpy(), self.spec.rows.ahead, self.zone)

    def get_cutoff(self, time: int) -> int:
        """Return the earliest cutoff of a row at `time`."""
        return clock.compute_cutoff(time, self.max_lead_time, self.zone)

    @property
    def written_late(self) -> Mask:
        """For each row of a log, whether its inputs arrived too late to be fitted or scored."""
        if WRITTEN_LATE not in self.records.columns:
            return np.zeros(self.rows.height, np.bool_)
        return self.rows[WRITTEN_LATE].to_numpy()

    @property
    def incomplete(self) -> Mask:
        """For each row, whether its label is due but its source has no data for the horizon."""
        if not self.spec.target.source:
            return np.zeros(self.rows.height, np.bool_)
        ends = clock.compute_horizon_end(self.time, self.spec.target.horizon, self.zone)
        due = self._compute_label_arrivals(ends)
        is_incomplete: Mask = (due <= self.as_of) & self.rows[LABEL].is_null().to_numpy()
        if self.archive and self.spec.target.source in self.archive.tables:
            is_incomplete &= self.time >= self.archive.start  # Older events were not read.
        return is_incomplete

    @property
    def inputs(self) -> list[str]:
        """The input columns that are known at the row's cutoff, in file order."""
        others = {self.spec.rows.id, self.spec.rows.weight, *self.spec.late_columns}
        return [n for n in self.records.columns if n not in others and not n.startswith("__")]

    def get_arrivals(self, column: str) -> pl.DataFrame:
        """Return each value of a label or late column as an event, with its row's inputs.

        The value of any other column arrives just after its row's time.
        """
        if get_arrival_column(column) not in self.records.columns:
            absent = (
                [] if column in self.records.columns else [pl.lit(None, pl.String).alias(column)]
            )
            return self.records.with_columns(*absent, (pl.col(TIME) + clock.INSTANT).alias(KNOWN))
        events = self.records.with_columns(pl.col(get_arrival_column(column)).alias(KNOWN))
        events = filter_table(events, events[KNOWN].to_numpy() < clock.NEVER)
        log_id = self.spec.rows.updated_at and self.spec.rows.id
        return changelog.add_correction_times(events, log_id) if log_id else events

    def with_records(self, extra: pl.DataFrame) -> Dataset:
        """Return this dataset extended by the rows of `extra` that it lacks, as history."""
        identity = [self.spec.rows.id] if self.spec.rows.id else [TIME, *self.spec.entity_columns]

        def build_keys(frame: pl.DataFrame) -> pl.Series:
            return pl.DataFrame([to_strings(frame[name]) for name in identity]).to_struct()

        has_value = (pl.col(name).is_not_null() for name in self.get_arrival_specs(self.spec))
        labelled = extra.filter(pl.any_horizontal(False, *has_value))
        if labelled.is_empty():
            return self
        new = labelled.filter(~build_keys(labelled).is_in(build_keys(self.records).implode()))
        new = new.select(name for name in self.records.columns if name in new.columns)
        records = pl.concat([self.records, new], how="diagonal_relaxed")
        data = self.defer_to_archive(lambda older: older.with_records(extra))
        return replace(data, records=sort_records(records, self.spec)).filter_as_of(self.as_of)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all rows and sources."""
        hashes = [hash_table(self.records if self.spec.rows.updated_at else self.rows)]
        hashes += (events.fingerprint for events in self.sources.values())
        return hashlib.sha256("".join(hashes).encode()).hexdigest()

    def get_resolution(self, source: str) -> int:
        """Return how long a source's dates last: a day for bare dates, and 0 for timestamps."""
        return 0 if self.spec.sources[source].is_late else self.sources[source].max_delay

    def defer_to_archive(self, step: Callable[[Dataset], Dataset]) -> Dataset:
        """Return this dataset with `step` recorded, to repeat it on history that is read later."""
        return replace(self, archive=self.archive.add_step(step)) if self.archive else self

    @cached_property
    def reporting_delay(self) -> int:
        """The reporting delay of the label's source, in microseconds.

        With arrival times and no `[target]` delay, it is a high quantile of first reports' delays.
        """
        target = self.spec.target
        assert target.source
        source = self.spec.sources[target.source]
        if source.known_at is None or target.delay is not None:
            return max(source.delay or self.get_resolution(target.source), target.delay or 0)
        events = self.sources[target.source].sample
        if source.id:
            events = events.filter(pl.col(source.id).is_first_distinct())
        delays = (events[KNOWN] - events[TIME]).clip(0)
        return int(delays.quantile(REPORTING_DELAY_QUANTILE, interpolation="higher") or 0)

    def _compute_label_arrivals(self, horizon_ends: Times) -> Times:
        """Wait for each declared delay: whether 30d or 1mo is longer depends on the month."""
        target = self.spec.target
        declared = filter(None, (target.delay, self.spec.sources[str(target.source)].delay))
        delays = {self.reporting_delay, *declared}
        return reduce(
            np.maximum, (clock.compute_reported_time(horizon_ends, d, self.zone) for d in delays)
        )

    def _derive_labels(self, rows: pl.DataFrame) -> list[pl.Series]:
        target = self.spec.target
        source, within = str(target.source), target.horizon
        events, time = self.sources[source], rows[TIME].to_numpy()
        keys = self.spec.get_join_keys(source)
        aggregate = partial(aggregate_horizons, keys, target.summed, within, self.zone)
        label = events.aggregate(rows[[TIME, *keys]], aggregate).to_series().to_numpy()
        horizon_ends = clock.compute_horizon_end(time, within, self.zone)
        event_times = events.times
        if self.spec.sources[source].id:
            event_times = event_times[events.sample[CORRECTED].to_numpy() == clock.NEVER]
        delay, max_age = self.reporting_delay, self.spec.sources[source].max_age
        event_times = event_times[event_times <= self.as_of]
        newest = int(event_times.max()) + self.get_resolution(source) if len(event_times) else None
        reported = clock.compute_complete_until(self.as_of, delay, newest, max_age, self.zone)
        first_row = int(time.min(initial=self.as_of))
        completeness = infer_completeness(event_times, first_row, reported, within, max_age)
        arrivals = self._compute_label_arrivals(horizon_ends)
        mature = completeness.is_complete(time, horizon_ends) & (arrivals <= self.as_of)
        is_binary = target.aggregate == "any"
        labels = pl.Series(LABEL, (label > 0).astype(np.int8) if is_binary else label)
        return [
            labels.set(pl.Series(~mature), None),
            pl.Series(KNOWN, np.where(mature, arrivals, clock.NEVER)),
        ]


def _mask_inputs(
    records: pl.DataFrame, spec: Spec, masked: pl.Expr, keep: Collection[str]
) -> pl.DataFrame:
    kept = {*keep, *spec.late_columns}
    inputs = (name for name in records.columns if name not in kept and not name.startswith("__"))
    return records.with_columns(pl.when(~masked).then(name) for name in inputs)
