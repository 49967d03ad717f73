"""Calendar arithmetic on microseconds since 1970 UTC."""

import numpy as np
import polars as pl

from knownby.arrays import Ints, Times
from knownby.durations import DAY, count_months, is_elapsed
from knownby.io.zones import to_local, to_utc

EVERY_DAY = "1111111"
"""A NumPy weekmask, which starts on Monday."""
MIN_MONTH_END_DAY = 26
"""The earliest that the last business day of a month can be."""


def to_wall_clock(times: Times, zone: str) -> Times:
    return to_local(pl.Series(times, dtype=pl.Int64), zone).to_numpy()


def from_wall_clock(wall: Times, zone: str) -> Times:
    return to_utc(pl.Series(wall, dtype=pl.Int64), zone).to_numpy()


def count_days_to_month(months: Ints) -> Ints:
    """Return the first day of each month. Both count from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def to_months(days: Ints) -> Ints:
    """Return the month of each day. Both count from January 1970."""
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def find_day_starts(times: Times, zone: str) -> Times:
    return from_wall_clock(to_wall_clock(times, zone) // DAY * DAY, zone)


def find_month_starts(times: Times, offset: int, zone: str) -> Times:
    """Return the start of the local month that is `offset` months after that of each time."""
    months = to_months(to_wall_clock(times, zone) // DAY)
    return from_wall_clock(count_days_to_month(months + offset) * DAY, zone)


def shift_business_days(times: Times, count: int, weekmask: str, zone: str) -> Times:
    """Add `count` of the days in `weekmask`, and keep the time of day in `zone`."""
    days, time_of_day = np.divmod(to_wall_clock(times, zone), DAY)
    shifted = np.busday_offset(days.astype("datetime64[D]"), count, "forward", weekmask)
    return from_wall_clock(shifted.astype(np.int64) * DAY + time_of_day, zone)


def shift_time(time: int, duration: int, zone: str) -> int:
    return int(shift_times(np.array([time]), duration, zone)[0])


def shift_times(times: Times, duration: int, zone: str) -> Times:
    """Add `duration`, which may be negative. Months and whole days keep the time of day in `zone`.

    The last day of a month moves to the last day of another.
    """
    if is_elapsed(duration, zone):
        return times + duration
    wall = to_wall_clock(times, zone)
    if not (months := count_months(duration)):
        return from_wall_clock(wall + duration, zone)
    day = wall // DAY
    month = to_months(day)
    first, following, start, end = (
        count_days_to_month(month + n) for n in (0, 1, months, months + 1)
    )
    shifted = np.where(day + 1 == following, end - 1, np.minimum(start + day - first, end - 1))
    return from_wall_clock(shifted * DAY + wall % DAY, zone)
