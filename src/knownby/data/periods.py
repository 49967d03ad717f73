"""Number the periods of a regular series in calendar time."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from knownby import clock
from knownby.arrays import Ints, Times
from knownby.durations import DAY, MONTH, WEEK, count_months, format_duration, format_timestamp
from knownby.errors import BadInput
from knownby.io.calendar import (
    EVERY_DAY,
    MIN_MONTH_END_DAY,
    count_days_to_month,
    from_wall_clock,
    shift_times,
    to_wall_clock,
)


@dataclass(frozen=True)
class PeriodGrid:
    """Period 0 has the time `first`, and each lasts `step`.

    Daily periods skip the weekdays that are 0 in `weekmask`, which starts on Monday. Monthly ones
    are dated like the first, or with `is_month_end` on their last day.
    """

    first: int
    step: int
    zone: str
    weekmask: str = EVERY_DAY
    is_month_end: bool = False

    @property
    def short_season(self) -> int:
        """The periods in the shortest cycle: a day, a week or a year. It is 1 without a cycle."""
        return self.seasons[0] if self.seasons else 1

    @property
    def seasons(self) -> tuple[int, ...]:
        """The periods in a day, a week and a year, where that is a whole number above 1."""
        if months := count_months(self.step):
            return (12 // months,) if 12 % months == 0 and months < 12 else ()
        cycles = (cycle for cycle in (DAY, WEEK, 52 * WEEK) if cycle % self.step == 0)
        counts = (cycle // self.step * self.weekmask.count("1") // 7 for cycle in cycles)
        return tuple(count for count in counts if count > 1)

    def to_indices(self, times: Times) -> Ints:
        """Return the period that each of `times` dates."""
        if self.step < DAY:
            return (times - self.first) // self.step
        days = _to_days(times, self.zone)
        if months := count_months(self.step):
            first = self._first_day.astype("datetime64[M]")
            return np.asarray((days.astype("datetime64[M]") - first).astype(np.int64) // months)
        if self.weekmask != EVERY_DAY:
            return np.busday_count(self._first_day, days, weekmask=self.weekmask).astype(np.int64)
        # A weekly report may be dated a day early or late around a holiday.
        elapsed: Ints = (days - self._first_day).astype(np.int64) * DAY
        return (elapsed + self.step // 2) // self.step

    def to_times(self, indices: Ints) -> Times:
        if self.step < DAY:
            return self.first + indices * self.step
        if months := count_months(self.step):
            first = self._first_day.astype("datetime64[M]")
            month = first.astype(np.int64) + indices * months
            days = count_days_to_month(month + 1) - 1
            if not self.is_month_end:
                day_of_month = (self._first_day - first).astype(np.int64)
                days = np.minimum(days, count_days_to_month(month) + day_of_month)
        else:
            offsets = indices * (self.step // DAY)
            dates = np.busday_offset(self._first_day, offsets, weekmask=self.weekmask)
            days = dates.astype(np.int64)
        time_of_day = to_wall_clock(np.array([self.first]), self.zone) % DAY
        return from_wall_clock(days * DAY + time_of_day, self.zone)

    def compute_arrivals(self, indices: Ints, delay: int | None) -> Times:
        """Return when the periods' labels arrive: `delay` after their times, or at their ends."""
        times = self.to_times(indices)
        if delay is None:
            delay = DAY if self.is_month_end else self.step
        return clock.compute_arrival(times, shift_times(times, delay, self.zone))

    @property
    def _first_day(self) -> np.datetime64:
        return np.datetime64(_to_days(np.array([self.first]), self.zone)[0])


def infer_grid(times: Times, zone: str, step: int | None) -> PeriodGrid:
    """Return the grid of the distinct, sorted `times`. `step` is the declared frequency, if any."""
    days, is_declared = _to_days(times, zone), step is not None
    grid = PeriodGrid(int(times[0]), step or _infer_step(times, days), zone)
    if count_months(grid.step):
        day_of_month = (days - days.astype("datetime64[M]")).astype(np.int64) + 1
        is_month_end = day_of_month.min() >= MIN_MONTH_END_DAY and np.ptp(day_of_month) > 0
        return replace(grid, is_month_end=bool(is_month_end or day_of_month.min() > 30))
    if grid.step == DAY and not is_declared and times[-1] - times[0] >= 4 * WEEK:
        weekdays = set(((days.astype(np.int64) + 3) % 7).tolist())
        return replace(grid, weekmask="".join(str(int(day in weekdays)) for day in range(7)))
    is_off_grid = (times - grid.first) % grid.step != 0
    if (grid.step < DAY and is_off_grid.any()) or (grid.step > DAY and grid.step % DAY):
        raise BadInput(
            f"[forecast] needs regular periods, and {format_timestamp(times[is_off_grid.argmax()])}"
            f" is not a multiple of {format_duration(grid.step)} after the first row.",
            "Aggregate the rows by period, or set frequency under [forecast].",
        )
    return grid


def _infer_step(times: Times, days: NDArray[np.datetime64]) -> int:
    if len(times) < 2:
        raise BadInput("All rows have one time, so there is no series to forecast.", "Add history.")
    day_gaps = np.diff(days).astype(np.int64)
    if not day_gaps.all():
        return _find_mode(np.diff(times))
    month_gaps = np.diff(days.astype("datetime64[M]")).astype(np.int64)
    if day_gaps.min() >= 25 and month_gaps.all() and np.mean(day_gaps % 7 == 0) < 0.9:
        return _find_mode(month_gaps) * MONTH
    gap = _find_mode(day_gaps)
    return (gap if gap % 7 == 0 or not (day_gaps % gap).any() else 1) * DAY


def _find_mode(values: Ints) -> int:
    distinct, counts = np.unique_counts(values)
    return int(distinct[counts.argmax()])


def _to_days(times: Times, zone: str) -> NDArray[np.datetime64]:
    return (to_wall_clock(times, zone) // DAY).astype("datetime64[D]")
