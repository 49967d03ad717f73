from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from knownby.clock import NEVER
from knownby.data.raw_table import RawTable
from knownby.durations import to_microseconds
from knownby.errors import BadInput
from knownby.io.timestamps import TimeFormat

PARIS = ZoneInfo("Europe/Paris")
MIDNIGHTS = [datetime(2024, 3, day) for day in (29, 30, 31)]
LOCAL_MIDNIGHTS = [midnight.replace(tzinfo=PARIS) for midnight in MIDNIGHTS]


def make_table(cells, zone="UTC"):
    return RawTable(pl.DataFrame({"at": cells}), "a.csv", TimeFormat(zone))


def to_micros(*datetimes):
    return [to_microseconds(value.replace(tzinfo=value.tzinfo or UTC)) for value in datetimes]


@pytest.mark.parametrize(
    "cells",
    [
        MIDNIGHTS,
        LOCAL_MIDNIGHTS,
        [midnight.date() for midnight in MIDNIGHTS],
        [str(midnight) for midnight in MIDNIGHTS],
        [midnight.isoformat() for midnight in LOCAL_MIDNIGHTS],
        [midnight.astimezone(UTC) for midnight in LOCAL_MIDNIGHTS],
        [midnight.replace(tzinfo=UTC) for midnight in MIDNIGHTS],
        [int(midnight.timestamp()) for midnight in LOCAL_MIDNIGHTS],
        ["2024-03-29", "2024-03-30 00:00:00", "31/03/2024 00:00"],
    ],
)
def test_a_date_in_any_format_arrives_at_the_end_of_its_local_day(cells):
    table = make_table(cells, PARIS.key)
    expected = to_micros(*(midnight + timedelta(days=1) for midnight in LOCAL_MIDNIGHTS))
    assert table.read_timestamps("at", arrival=True).tolist() == expected
    times, arrivals = table.read_times_and_arrivals(("at",))
    assert arrivals.tolist() == expected
    assert times.tolist() == table.read_times(("at",)).tolist()


def test_a_date_in_a_zone_other_than_the_specs_ends_in_its_own_zone():
    midnight = datetime(2024, 1, 1, tzinfo=ZoneInfo("America/New_York"))
    assert make_table([midnight]).read_timestamps("at", arrival=True).tolist() == to_micros(
        datetime(2024, 1, 2, 5)
    )


@pytest.mark.parametrize(("date_count", "instant_count"), [(8, 2), (30, 70)])
def test_only_the_dates_of_a_mixed_column_move(date_count, instant_count):
    dates = [datetime(2024, 1, 1) + timedelta(days=n) for n in range(date_count)]
    instants = [datetime(2024, 6, 1, 9) + timedelta(minutes=7 * n) for n in range(instant_count)]
    expected = to_micros(*(day + timedelta(days=1) for day in dates), *instants)
    assert make_table(dates + instants).read_timestamps("at", arrival=True).tolist() == expected


@pytest.mark.parametrize("zone", ["UTC", PARIS.key])
@pytest.mark.parametrize(("hours", "row_count"), [(1, 1000), (12, 3), (12, 101)])
def test_midnights_of_a_subdaily_series_stay_instants(hours, row_count, zone):
    cells = [datetime(2024, 1, 1) + timedelta(hours=hours * n) for n in range(row_count)]
    times, arrivals = make_table(cells, zone).read_times_and_arrivals(("at",))
    assert arrivals is times


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/New_York"])
@pytest.mark.parametrize(
    "placeholder", ["1900-01-01", "1899-12-30 00:00:00", "1753-01-01", "0001-01-01", "1970-01-01"]
)
def test_a_placeholder_is_empty_and_is_refused_as_a_rows_time(placeholder, zone):
    table = make_table(["2024-01-01 10:00Z", placeholder, "9999-12-31"], zone)
    (first,) = to_micros(datetime(2024, 1, 1, 10))
    assert table.read_timestamps("at", arrival=True).tolist() == [first, NEVER, NEVER]
    assert table.read_timestamps("at", empty=-NEVER).tolist() == [first, -NEVER, NEVER]
    with pytest.raises(BadInput, match=f"'at' has the placeholder date '{placeholder}' in row 2"):
        table.read_times(("at",))


@pytest.mark.parametrize(("first_year", "step"), [(1970, 1), (1900, 1), (1900, 10)])
def test_a_series_may_start_on_a_placeholder_date(first_year, step):
    years = range(first_year, first_year + 5 * step, step)
    times = make_table([date(year, 1, 1) for year in years]).read_times(("at",))
    assert times.tolist() == to_micros(*(datetime(year, 1, 1) for year in years))
