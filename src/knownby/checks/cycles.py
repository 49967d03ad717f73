"""The `shifted_cycle` check: a periodic column, such as the hour, whose phase has shifted.

A shift preserves the distribution, so the column is compared with the rows' timestamps or with
covariates: for example, temperature peaks at hour 15, and the weekday changes at hour 0.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints
from knownby.checks.column_values import MAX_MAGNITUDE, ColumnValues, RowContext
from knownby.checks.cycle_inference import Columns, PhaseClassifier
from knownby.checks.verdicts import MIN_ROWS, PASS, SKIP, Verdict, format_list
from knownby.durations import DAY
from knownby.io.zones import drop_zone, to_local_datetimes

type CalendarUnit = Literal["day", "week", "year"]

MAX_ROWS = 20_000  # Only the newest rows are used.
MIN_PHASES, MAX_PHASES = 5, 100
MIN_ALIGNED_FRACTION = 0.98  # Of training rows, for a column to count as a calendar field.
MIN_SHIFTED_FRACTION = 0.8  # Of a batch's rows with one shift, for the check to fail.
CALENDAR_PERIODS: frozendict[int, CalendarUnit] = frozendict(
    {7: "week", 12: "year", 24: "day", 48: "day", 96: "day"}
)


@dataclass(frozen=True)
class CalendarAlignment:
    """The column's phase is the timestamp's index within `calendar_unit`, plus `offset`."""

    calendar_unit: CalendarUnit
    utc: bool
    offset: int


@dataclass(frozen=True)
class CycleProfile:
    """A column with the values `low + step * phase`, for each phase in `range(period)`."""

    low: float
    step: float
    period: int
    clocks: tuple[CalendarAlignment, ...] = ()  # Local time and UTC both fit until a DST change.
    classifiers: tuple[PhaseClassifier, ...] = ()

    @classmethod
    def fit(cls, column: ColumnValues, context: RowContext, others: Columns) -> Self | None:
        recent = column.values[-MAX_ROWS:]
        if len(levels := np.unique(recent)) < MIN_PHASES:
            return None
        width = levels[-1] - levels[0]
        if (gap := np.diff(levels).min()) < max(width / MAX_PHASES, 1 / MAX_MAGNITUDE):
            return None
        step_count = round(width / gap)
        cycle = cls(float(levels[0]), float(width / step_count), step_count + 1)
        if np.abs(cycle.to_values(cycle.to_phases(levels)) - levels).max() > cycle.step / 20:
            return None
        if context.timestamps is not None and len(recent) >= MIN_ROWS:
            cycle = cycle._align_with_calendar(column, context)
        phases = cycle.to_phases(recent)
        steps = np.diff(phases)[np.diff(phases) != 0]
        cycle_count = int((steps < 0).sum())
        # A periodic column wraps around, and most of its changes advance by one phase.
        if cycle_count < 2 or (steps % cycle.period == 1).mean() < 0.6:
            return cycle if cycle.clocks else None
        classifiers = PhaseClassifier.fit_all(phases, cycle.period, cycle_count, column, others)
        return replace(cycle, classifiers=classifiers)

    def to_phases(self, values: Floats) -> Ints:
        return (np.round((values - self.low) / self.step) % self.period).astype(np.int64)

    def to_values(self, phases: Ints) -> Floats:
        return self.low + self.step * (phases % self.period)

    def check_shift(self, column: ColumnValues, context: RowContext, others: Columns) -> Verdict:
        """Compare the phase with the timestamps, then with the covariates in `others`."""
        has_times = bool(self.clocks) and context.timestamps is not None
        if has_times:
            shifts = [self._measure_shift(column, context, clock) for clock in self.clocks]
            if all(shift and fraction >= MIN_SHIFTED_FRACTION for shift, fraction in shifts):
                return "fail", self._describe_shift(column, shifts[0][0], "the timestamps")
        phases = self.to_phases(column.values[-MAX_ROWS:])
        verdict = PASS if has_times else SKIP
        for model in (m for m in self.classifiers if others.keys() >= set(m.column_names)):
            if shift := model.estimate_shift(phases, column, others):
                # Daily patterns can move by an hour, and one day is a small sample. Timestamps
                # that agree with the column outweigh the covariates.
                is_small = 8 * min(shift, self.period - shift) < self.period
                is_weak = not model.changes and (is_small or len(phases) < 5 * MIN_ROWS)
                message = self._describe_shift(column, shift, format_list(model.column_names))
                return "warn" if has_times or is_weak else "fail", message
            if shift == 0:
                verdict = PASS
        return verdict

    def _align_with_calendar(self, column: ColumnValues, context: RowContext) -> Self:
        """Adopt the shortest calendar period that explains the phases, if there is one."""
        for period in (period for period in CALENDAR_PERIODS if period >= self.period):
            cycle = replace(self, period=period)
            for utc in (False, True):
                clock = CalendarAlignment(CALENDAR_PERIODS[period], utc, 0)
                offset, fraction = cycle._measure_shift(column, context, clock)
                if fraction >= MIN_ALIGNED_FRACTION:
                    cycle = replace(cycle, clocks=(*cycle.clocks, replace(clock, offset=offset)))
            if cycle.clocks:
                return cycle
        return self

    def _measure_shift(
        self, column: ColumnValues, context: RowContext, clock: CalendarAlignment
    ) -> tuple[int, float]:
        """Return the modal phase difference from `clock`, and the fraction of rows with it."""
        assert context.time is not None
        time = context.time.gather(np.flatnonzero(column.is_present)[-MAX_ROWS:])
        time = to_local_datetimes(time, "UTC") if clock.utc else drop_zone(time)
        if clock.calendar_unit == "day":
            expected = time.dt.time().cast(pl.Int64) // (1000 * DAY // self.period)
        else:
            expected = time.dt.weekday() if clock.calendar_unit == "week" else time.dt.month()
        shifts = self.to_phases(column.values[-MAX_ROWS:]) - expected.to_numpy() - clock.offset
        counts = np.bincount(shifts % self.period)
        return int(counts.argmax()), float(counts.max() / len(shifts))

    def _describe_shift(self, column: ColumnValues, shift: int, reference: str) -> str:
        signed = shift if 2 * shift <= self.period else shift - self.period
        unit = "" if self.step == 1 else f" of its {self.period} steps"
        cause = "a different first day of the week" if self.period == 7 else "a different time zone"
        return (
            f"{column.name} is shifted by {signed}{unit} relative to {reference}. "
            f"Check for {cause}, or for 0-based against 1-based numbering."
        )
