"""Compute holiday features from the calendars of the `holidays` library."""

from functools import cache

import numpy as np
import polars as pl
lazy import holidays

from knownby.arrays import Ints, Times
from knownby.data.columns import INDEX, STEP, get_row_times
from knownby.data.dataset import Dataset
from knownby.durations import DAY, count_months
from knownby.errors import BadInput, suggest_name
from knownby.features.definitions import HolidayLookup
from knownby.io.calendar import (
    MIN_MONTH_END_DAY,
    count_days_to_month,
    shift_times,
    to_months,
    to_wall_clock,
)

MAX_DISTANCE_DAYS = 365
NO_HOLIDAY = "none"


def compute_holiday_feature(
    data: Dataset, rows: pl.DataFrame, part: str, lookup: HolidayLookup
) -> pl.Series:
    """Return the `part` for each of `rows`. Distances count from the row's own local day."""
    if rows.is_empty():
        return pl.Series(dtype=pl.String if part == "holiday_name" else pl.Float64)
    row_days = to_wall_clock(_find_times(data, rows, lookup), data.zone) // DAY
    days = np.arange(row_days.min(), row_days.max() + 1)
    start, end = _find_periods(days, lookup.period)
    first, last = (1970 + to_months(np.array([start.min(), end.max()])) // 12).tolist()
    names = {d: n for y in range(first - 1, last + 2) for d, n in list_holidays(lookup.region, y)}
    # The sentinels give each day a previous and a next holiday.
    dates = np.array([start[0] - MAX_DISTANCE_DAYS, *sorted(names), end[-1] + MAX_DISTANCE_DAYS])
    dates[0], dates[-1] = dates.min() - 1, dates.max() + 1
    low, high = dates.searchsorted(start), dates.searchsorted(end)
    match part:
        case "holiday_name":
            found = zip(dates[low].tolist(), low < high, strict=True)
            values = pl.Series([names[date] if is_in else NO_HOLIDAY for date, is_in in found])
        case "holidays":
            values = pl.Series(high - low, dtype=pl.Float64)
        case _:
            is_next = part == "days_to_holiday"
            index = dates.searchsorted(days) if is_next else dates.searchsorted(days, "right") - 1
            distances = np.minimum(np.abs(dates[index] - days), MAX_DISTANCE_DAYS)
            values = pl.Series(distances, dtype=pl.Float64)
    return values.gather(row_days - days[0])


@cache
def list_holidays(region: str, year: int) -> tuple[tuple[int, str], ...]:
    """Return each holiday of `year`: its day, counted from 1970, and its name."""
    country, subdivision = parse_region(region)
    entity = holidays.country_holidays(country)
    # Without a supported language, the names would depend on the locale of the process.
    language = "en_US" if "en_US" in entity.supported_languages else entity.default_language
    calendar = holidays.country_holidays(country, subdivision, year, language=language)
    return tuple((int(np.datetime64(d).astype(np.int64)), name) for d, name in calendar.items())


def parse_region(region: str) -> tuple[str, str | None]:
    """Split a code such as `DE-BY` into its country and subdivision, and validate both."""
    country, separator, subdivision = region.partition("-")
    country, codes = country.upper(), list(holidays.registry.EntityLoader.get_country_codes())
    if country not in codes:
        cause = f"[features] holidays: '{country}' is not a country code."
        raise BadInput(cause, suggest_name(country, codes))
    if not separator:
        return country, None
    subdivisions = {code.upper(): code for code in holidays.country_holidays(country).subdivisions}
    if subdivision.upper() not in subdivisions:
        cause = f"[features] holidays: {country} has no subdivision '{subdivision}'."
        options = [country, *(f"{country}-{code}" for code in subdivisions.values())]
        raise BadInput(cause, suggest_name(region, options))
    return country, subdivisions[subdivision.upper()]


def _find_times(data: Dataset, rows: pl.DataFrame, lookup: HolidayLookup) -> Times:
    if not (season := lookup.season):
        return shift_times(get_row_times(rows).to_numpy(), -lookup.lag, data.zone)
    periods = rows[INDEX].to_numpy() - season * -(-rows[STEP].to_numpy() // season)
    distinct = np.arange(periods.min(), periods.max() + 1)
    times: Times = data.series.schedule.grid.to_times(distinct)[periods - distinct[0]]
    return times


def _find_periods(days: Ints, period: int) -> tuple[Ints, Ints]:
    """Return the days `[start, end)` of the period that each of `days` dates.

    A period starts on its date. One of months holds calendar months, and ends with a late date's.
    """
    if not (count := count_months(period)):
        return days, days + period // DAY
    months = to_months(days)
    is_month_end = days - count_days_to_month(months) + 1 >= MIN_MONTH_END_DAY
    first = np.where(is_month_end, months + 1 - count, months)
    return count_days_to_month(first), count_days_to_month(first + count)
