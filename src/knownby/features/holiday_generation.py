"""Choose the holiday features from the frequency and the seasonal lags of the rows."""

from collections.abc import Iterator
from dataclasses import replace

from knownby.durations import DAY, count_months, format_duration
from knownby.features.definitions import CalendarFeature, HolidayLookup, HolidayPart
from knownby.features.holiday_calendar import parse_region
from knownby.features.lags import LagGenerator
from knownby.features.series_generation import SeriesGenerator


def generate_holiday_features(generator: LagGenerator) -> Iterator[CalendarFeature]:
    data, spec = generator.data, generator.data.spec
    if not (region := spec.features.holidays):
        return
    parse_region(region)
    if data.schedule:
        step = data.schedule.grid.step
    else:
        step = generator.frequency.step if generator.frequency.is_regular else DAY
    lookup = HolidayLookup(region, step if count_months(step) else max(step // DAY, 1) * DAY)
    name = "is_holiday" if lookup.period == DAY else "holiday_count"
    yield CalendarFeature(name, "holidays", holidays=lookup)
    if not count_months(step):
        parts: tuple[HolidayPart, ...] = "holiday_name", "days_to_holiday", "days_since_holiday"
        yield from (CalendarFeature(part, part, holidays=lookup) for part in parts)
    # A week may be dated by its end, which makes the previous period its own.
    lags = [lookup.period] if lookup.period > DAY and not count_months(step) else []
    if spec.features.history and isinstance(generator, SeriesGenerator):
        for season in generator.seasons:
            seasonal = replace(lookup, season=season)
            yield CalendarFeature(f"{name}_{season}_ago", "holidays", holidays=seasonal)
    elif spec.features.history and spec.target.column:
        lags += generator.list_seasonal_lags()
    for lag in lags:
        lagged = replace(lookup, lag=lag)
        yield CalendarFeature(f"{name}_{format_duration(lag)}_ago", "holidays", holidays=lagged)
