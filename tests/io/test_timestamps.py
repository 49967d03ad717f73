from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.io.timestamps import TimeFormat, infer_day_first, parse_timestamp, read_times

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PARIS = "Europe/Paris"


def parse_microseconds(text):
    timestamp = datetime.fromisoformat(text)
    return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def parse_values(cells, arrival=False, hours=None, **options):
    hours = None if hours is None else pl.Series("hour", hours)
    column = pl.Series("at", cells)
    times = read_times(
        column, TimeFormat(**options), source_name="a.csv", arrival=arrival, hours=hours
    )
    assert times.dtype == pl.Int64
    return times.to_list()


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 18:30:00",
        "2024-01-31T18:30",
        "2024-01-31T18:30:00.000000000Z",
        "2024-01-31 19:30:00+01",
        "2024-01-31 13:30:00 -0500",
        "2024-01-31 18:30:00 UTC",
        "2024/1/31 18:30",
        "31/01/2024 18:30",
        "31.1.24 18:30",
        "1/31/2024 6:30:00 PM",
        "31-Jan-24 6:30pm",
        "31JAN2024:18:30:00",
        "January 31st, 2024 at 6:30\u202fp.m.",
        "Wed, 31 Jan 2024 18:30:00 GMT",
        "20240131T183000Z",
        202401311830,
        1706725800,
        1706725800000.0,
        "1706725800000",
        1706725800000000000,
        datetime(2024, 1, 31, 18, 30),
        datetime(2024, 1, 31, 19, 30, tzinfo=ZoneInfo(PARIS)),
    ],
)
def test_every_format_gives_the_same_timestamp(cell):
    assert parse_values([None, cell]) == [None, parse_microseconds("2024-01-31 18:30")]


@given(
    st.lists(st.datetimes(datetime(1970, 1, 2), datetime(2037, 1, 1)), min_size=1),
    st.sampled_from(["%F %T.%f", "%d/%m/%Y %T.%f", "%b %d %Y %I:%M:%S.%f %p"]),
    st.sampled_from(["UTC", PARIS, "Australia/Lord_Howe"]),
)
def test_times_equal_those_of_the_standard_library(timestamps, pattern, zone):
    expected = [
        parse_microseconds(m.replace(tzinfo=ZoneInfo(zone), fold=0).isoformat()) for m in timestamps
    ]
    assert (
        parse_values([m.strftime(pattern) for m in timestamps], zone=zone, day_first=True)
        == expected
    )


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_the_unit_of_a_typed_column_does_not_matter(unit):
    column = pl.Series([datetime(2024, 1, 31, 8)], dtype=pl.Datetime(unit))
    assert parse_values(column, zone=PARIS) == [parse_microseconds("2024-01-31 07:00")]


def test_an_explicit_offset_overrides_the_zone():
    cells = ["2024-01-31 12:00", "2024-01-31 12:00Z", "2024-01-31 12:00-05:30"]
    expected = [parse_microseconds(f"2024-01-31 {clock}") for clock in ("11:00", "12:00", "17:30")]
    assert parse_values(cells, zone=PARIS) == expected


def test_an_ambiguous_hour_is_the_first_and_a_skipped_hour_moves_forward():
    assert parse_values(["2024-10-27 02:30", "2024-03-31 02:30"], zone=PARIS) == [
        parse_microseconds("2024-10-27 02:30+02:00"),
        parse_microseconds("2024-03-31 03:30+02:00"),
    ]


@pytest.mark.parametrize("day", ["2024-03-31", "31/3/2024", 20240331, date(2024, 3, 31), "2024-03"])
def test_an_arrival_date_is_the_end_of_its_local_day(day):
    assert parse_values([day], arrival=True, zone=PARIS) == [
        parse_microseconds("2024-04-01 00:00+02:00")
    ]


def test_a_ten_digit_date_and_hour_is_not_an_epoch():
    assert parse_values([2024013118]) == [parse_microseconds("2024-01-31 18:00")]


@pytest.mark.parametrize(
    "hour", [18, 18.0, "1800", "18:00:00", "6 PM", time(18), timedelta(hours=18)]
)
def test_a_second_column_gives_the_time_of_day(hour):
    times = parse_values(["2024-03-31"] * 2, hours=[hour, None], zone=PARIS)
    assert times == [parse_microseconds("2024-03-31 18:00+02:00"), None]


def test_hour_24_is_the_next_midnight_and_25_is_rejected():
    assert parse_values(["2024-01-31"], hours=[24]) == [parse_microseconds("2024-02-01")]
    with pytest.raises(BadInput, match=r"'hour' of a\.csv has '25' in row 1"):
        parse_values(["2024-01-31"], hours=[25])


def test_date_order_comes_from_the_format_then_the_values_then_day_first():
    february, january = parse_microseconds("2024-02-01"), parse_microseconds("2024-01-02")
    assert parse_values(["01/02/2024"], format="%d/%m/%Y", day_first=False) == [february]
    assert parse_values(["01/02/2024", "13/02/2024"], day_first=False)[0] == february
    assert parse_values(["01/02/2024"], day_first=False) == [january]
    assert parse_values(["01.02.2024"]) == [february]


def test_values_that_do_not_match_the_format_use_its_date_order():
    cells = ["01/02/2024 08:00", "01/02/24", "2024-02-01"]
    expected = [
        parse_microseconds("2024-02-01 08:00"),
        parse_microseconds("2024-02-01"),
        parse_microseconds("2024-02-01"),
    ]
    assert parse_values(cells, format="%d/%m/%Y %H:%M") == expected


@pytest.mark.parametrize(
    ("cell", "pattern"), [(2024, "%Y"), ("24-01-01", "%y-%m-%d"), ("2024/001", "%Y/%j")]
)
def test_an_explicit_format_parses_unusual_dates(cell, pattern):
    assert parse_values([cell], format=pattern) == [parse_microseconds("2024-01-01")]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "'01/02/2024' in row 2, and no row shows"),
        (["24-01-15", "24-01-16"], "year may come first"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'01/15/2024' in row 3"),
        (["2024-01-31", "2024-02-30"], "'2024-02-30' in row 2"),
        (["2024-01-31 25:00"], "row 1"),
        (["2024-01-31 10:00 EST"], "row 1"),
        ([None, "soon"], "'soon' in row 2"),
        ([1, 2], "'1' in row 1"),
        ([1706725800, 0], "'0' in row 2"),
    ],
)
def test_errors_name_the_value_and_the_fix(cells, message):
    with pytest.raises(BadInput, match=rf"'at' of a\.csv has .*{message}.*time_format"):
        parse_values(cells)


def test_a_wrong_zone_or_format_is_bad_input():
    with pytest.raises(BadInput, match="'Paris' is not a time zone"):
        parse_values(["2024-01-31"], zone="Paris")
    with pytest.raises(BadInput, match="time_format"):
        parse_values(["2024-01-31 08"], format="%Y-%m-%d %Q")


@pytest.mark.parametrize("dtype", [pl.String, pl.Null, pl.Float64, pl.Date])
@pytest.mark.parametrize("cells", [[], [None]])
def test_an_empty_or_null_column_is_preserved(dtype, cells):
    assert parse_values(pl.Series(cells, dtype=dtype), arrival=True) == cells


def test_day_first_is_inferred_only_if_columns_agree():
    day_first, month_first, ambiguous = (
        pl.Series([cell]) for cell in ("13/1/2024", "1/13/2024", "1/2/2024")
    )
    assert infer_day_first([day_first, ambiguous, pl.Series([1])]) is True
    assert infer_day_first([month_first]) is False
    assert infer_day_first([day_first, month_first]) is None
    assert infer_day_first([ambiguous, pl.Series(["2024-01-31"])]) is None


def test_a_date_argument_is_the_start_of_its_local_day():
    for value in ("2024-01-31", date(2024, 1, 31), datetime(2024, 1, 30, 23, tzinfo=UTC)):
        assert parse_timestamp(value, PARIS, argument_name="--as-of") == parse_microseconds(
            "2024-01-30 23:00"
        )
    for value in ("01/02/2024", "", "0.8"):
        with pytest.raises(BadInput, match=f"--as-of is '{value}'"):
            parse_timestamp(value, PARIS, argument_name="--as-of")


@pytest.mark.parametrize(
    "argument",
    [
        *("2024-01-31", "2024-01-31 00", "2024-01-31 00:00", "2024-01-31+01:00"),
        *("2024-01-30T23:00Z", "2024-01-30 18:00:00 -0500", "2024-01-31T04:30:00.000+05:30"),
        "2024-01-31T00:00+01:00[Europe/Paris]",
        date(2024, 1, 31),
        datetime(2024, 1, 31),
        datetime.fromisoformat("2024-01-30T18:00-05:00"),
        datetime.fromisoformat("2024-01-30T23:09:21+00:09:21"),
    ],
)
def test_a_timestamp_argument_accepts_many_formats(argument):
    assert (
        format_timestamp(parse_timestamp(argument, "Europe/Paris", argument_name="--as-of"))
        == "2024-01-30T23:00:00Z"
    )


@pytest.mark.parametrize(
    "argument",
    ["2024-01-31T18:00+25:00", "2024-01-31T18:00+01:99", "0001-01-01", "9999-12-31T23-05"],
)
def test_an_invalid_timestamp_argument_is_rejected(argument):
    with pytest.raises(BadInput, match=r"^--as-of is"):
        parse_timestamp(argument, "Europe/Paris", argument_name="--as-of")


def test_the_error_identifies_spreadsheet_serial_dates():
    with pytest.raises(BadInput, match="serial date"):
        read_times(pl.Series("at", ["45292.5", "45293"]), TimeFormat(), source_name="rows.csv")
