"""The labels and planned columns of a forecast, as matrices of periods by series."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints
from knownby.data.columns import INDEX, KNOWN, LABEL, TIME
from knownby.data.periods import PeriodGrid, infer_grid
from knownby.durations import WEEK, format_duration, format_timestamp
from knownby.errors import BadInput
from knownby.io.dtypes import to_floats, to_strings
from knownby.spec.schema import Spec

MAX_CELLS = 100_000_000
MAX_ABSENT_FRACTION = 0.1


@dataclass(frozen=True)
class Schedule:
    """What a forecast knows ahead: its periods, and the `planned` columns of each table row."""

    grid: PeriodGrid
    planned: pl.DataFrame


def prepare_series(records: pl.DataFrame, spec: Spec) -> tuple[pl.DataFrame, Schedule]:
    """Return the labelled records, each with its period and arrival, and the schedule."""
    assert spec.forecast
    keys, times = [*spec.entity_columns, INDEX], records[TIME].unique().sort().to_numpy()
    grid = infer_grid(times, spec.rows.timezone, spec.forecast.frequency)
    indices = grid.to_indices(times)
    records = records.with_columns(
        pl.Series(INDEX, indices[times.searchsorted(records[TIME].to_numpy())])
    )
    _validate_keys(records, spec, grid)
    labelled = records.filter(pl.col(LABEL).is_not_null())
    if spec.rows.absent == "zero" and labelled.height:
        filled = _fill_absent_periods(records, int(labelled[INDEX].to_numpy().max()), spec, grid)
        records = pl.concat([records, filled], how="diagonal_relaxed")
        labelled = records.filter(pl.col(LABEL).is_not_null())
    arrivals = grid.compute_arrivals(np.arange(indices[-1] + 1), spec.target.delay)
    labelled = labelled.with_columns(pl.Series(KNOWN, arrivals[labelled[INDEX].to_numpy()]))
    return labelled, Schedule(grid, records.select(*keys, *spec.planned_columns))


def require_absent_key(history: SeriesHistory, spec: Spec) -> None:
    """Refuse a table that seems to omit its zeros, unless the spec says what a gap means."""
    if spec.rows.absent or (history.labels == 0).any():
        return
    records = history.schedule.planned.filter(pl.col(INDEX) <= history.newest)
    span = pl.col(INDEX).max() - pl.col(INDEX).min() + 1
    period_count = records.group_by(spec.entity_columns or pl.lit(0)).agg(span)[INDEX].sum()
    if (fraction := 1 - records.height / int(period_count)) > MAX_ABSENT_FRACTION:
        raise BadInput(
            f"{fraction:.0%} of the periods have no row, and '{spec.target.column}' is never 0.",
            'Set absent = "zero" under [rows] if such a period means 0, or absent = "missing" if'
            " its value is unknown.",
        )


def _validate_keys(records: pl.DataFrame, spec: Spec, grid: PeriodGrid) -> None:
    for name in spec.entity_columns:
        if count := records[name].null_count():
            raise BadInput(f"'{name}' is empty in {count:,} rows.", "Each row needs its series.")
    keys = records.select(*spec.entity_columns, INDEX)
    if keys.n_unique() < keys.height:
        row = records.filter(keys.is_duplicated()).row(0, named=True)
        series = "".join(f" of {name} '{row[name]}'" for name in spec.entity_columns)
        raise BadInput(
            f"Several rows{series} fall in the {format_duration(grid.step)} period of"
            f" {format_timestamp(row[TIME])}, and [forecast] takes one.",
            "List the columns of a series in entity under [rows], or aggregate the rows.",
        )
    series_count = records[spec.entity_columns[0]].n_unique() if spec.entity_columns else 1
    if series_count * (period_count := int(records[INDEX].to_numpy().max()) + 1) > MAX_CELLS:
        raise BadInput(
            f"{series_count:,} series of {period_count:,} periods of {format_duration(grid.step)}"
            f" exceed the limit of {MAX_CELLS:,} values.",
            "Shorten the history, divide the series between projects, or check the times.",
        )


def _fill_absent_periods(
    records: pl.DataFrame, last: int, spec: Spec, grid: PeriodGrid
) -> pl.DataFrame:
    """Return a row with the label 0 for each gap after a series' first row, up to period `last`.

    It repeats the inputs of the row before it, since empty ones would reveal the label.
    """
    entity = list(spec.entity_columns)
    periods = pl.int_ranges(pl.col(INDEX).min(), last + 1).alias(INDEX)
    every = records.group_by(entity or pl.lit(0).alias("__all")).agg(periods.first())
    absent = every.select(*entity, INDEX).explode(INDEX, empty_as_null=False)
    absent = absent.join(records, on=[*entity, INDEX], how="anti").sort(INDEX)
    inputs = records.drop(LABEL, *spec.late_columns).sort(INDEX)
    absent = absent.join_asof(inputs, on=INDEX, by=entity or None, check_sortedness=False)
    times = pl.Series(TIME, grid.to_times(np.arange(last + 1))).gather(absent[INDEX])
    return absent.with_columns(times, pl.lit(0).cast(records[LABEL].dtype).alias(LABEL))


@dataclass(frozen=True)
class SeriesHistory:
    """The known `records` by period and series. The last column stands for an unknown series.

    Row `t` of every matrix depends only on the labels of periods up to `t`.
    """

    records: pl.DataFrame
    schedule: Schedule
    entity: str | None
    _planned: dict[str, Floats] = field(default_factory=dict)

    @cached_property
    def names(self) -> pl.Series:
        if not self.entity:
            return pl.Series([""])
        return to_strings(self.schedule.planned[self.entity].unique()).unique().sort()

    @property
    def newest(self) -> int:
        """The newest period with a label."""
        return len(self.labels) - 1

    def encode_series(self, rows: pl.DataFrame) -> Ints:
        if not self.entity:
            return np.zeros(rows.height, np.int64)
        codes = to_strings(rows[self.entity]).cast(pl.Enum(self.names), strict=False).to_physical()
        return codes.cast(pl.Int64).fill_null(len(self.names)).to_numpy()

    @cached_property
    def record_series(self) -> Ints:
        return self.encode_series(self.records)

    @cached_property
    def positions(self) -> Ints:
        """The index of each cell's record, or -1."""
        periods = self.records[INDEX].to_numpy()
        positions = np.full((periods.max(initial=0) + 1, len(self.names) + 1), -1, np.int32)
        positions[periods, self.record_series] = np.arange(len(periods))
        return positions

    @cached_property
    def latest_positions(self) -> Ints:
        """The index of the series' newest record up to each period, or -1."""
        return np.maximum.accumulate(self.positions)

    @cached_property
    def labels(self) -> Floats:
        values: Floats = np.append(to_floats(self.records[LABEL]).to_numpy(), np.nan)
        return values[self.positions]

    def get_planned(self, column: str) -> Floats:
        """Return a planned column as a matrix, which extends past the newest label."""
        if column not in self._planned:
            table = self.schedule.planned
            periods = table[INDEX].to_numpy()
            matrix = np.full((periods.max() + 1, len(self.names) + 1), np.nan)
            matrix[periods, self.encode_series(table)] = to_floats(table[column]).to_numpy()
            self._planned[column] = matrix
        return self._planned[column]

    @property
    def naive_lag(self) -> int:
        """The lag of the naive forecast that scales errors. Weekly series use 1."""
        grid = self.schedule.grid
        return 1 if grid.step % WEEK == 0 else grid.short_season

    def compute_changes(self, lag: int) -> Floats:
        changes = np.full_like(self.labels, np.nan)
        changes[lag:] = self.labels[lag:] - self.labels[:-lag]
        return changes


def gather_cells(matrix: Floats, periods: Ints, series: Ints) -> Floats:
    """Return `matrix[periods, series]`, with NaN for the periods outside it."""
    is_inside = (periods >= 0) & (periods < len(matrix))
    return np.where(is_inside, matrix[periods.clip(0, len(matrix) - 1), series], np.nan)


class RunningMean:
    """The means of any ranges of periods of a matrix, ignoring NaN."""

    def __init__(self, matrix: Floats) -> None:
        is_present = ~np.isnan(matrix)
        self._sums = np.zeros((len(matrix) + 1, matrix.shape[1]))
        self._counts = np.zeros(self._sums.shape, np.int32)
        np.cumsum(np.where(is_present, matrix, 0), axis=0, out=self._sums[1:])
        np.cumsum(is_present, axis=0, out=self._counts[1:])

    def count(self, last: Ints, length: int, series: Ints) -> Floats:
        return self._subtract(self._counts, last, length, series).astype(np.float64)

    def compute(self, last: Ints, length: int, series: Ints) -> Floats:
        """Return the mean of the `length` periods through `last`, or with 0 of all up to it."""
        with np.errstate(invalid="ignore"):
            return self._subtract(self._sums, last, length, series) / self.count(
                last, length, series
            )

    @staticmethod
    def _subtract(totals: np.ndarray, last: Ints, length: int, series: Ints) -> Floats:
        end = totals[(last + 1).clip(0, len(totals) - 1), series]
        if not length:
            return np.asarray(end)
        return np.asarray(end - totals[(last + 1 - length).clip(0, len(totals) - 1), series])
