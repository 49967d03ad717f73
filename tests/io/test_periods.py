from datetime import date, datetime, time, timedelta

import polars as pl
import pytest
from tables import load_tables

from knownby.data.raw_table import RawTable
from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.features.builder import build_features
from knownby.features.definitions import ColumnFeature
from knownby.features.generation import list_column_features, to_model_input
from knownby.io.timestamps import TimeFormat, infer_table_format

SPEC = {"rows": {"time": "time"}, "target": {"column": "y", "delay": "1h"}}


def read_periods(*columns, **options):
    frame = pl.DataFrame(dict(zip(("year", "month", "day"), columns, strict=False)))
    table = RawTable(frame, "a.csv", TimeFormat(**options))
    starts, ends = table.read_times_and_arrivals(tuple(frame.columns))
    return [
        (format_timestamp(start)[:10], format_timestamp(end)[:10])
        for start, end in zip(starts, ends, strict=True)
    ]


def load_input(cells, **rows):
    times = [datetime(2023, 1, 1, 1) + timedelta(hours=n) for n in range(len(cells))]
    frame = pl.DataFrame({"time": times, "value": cells}).with_columns(y=1.5)
    return load_tables(SPEC | {"rows": SPEC["rows"] | rows}, frame)


def read_input_dates(data, rows=None):
    return build_features(data, [ColumnFeature("value", "time")], rows)["value"].dt.date().to_list()


@pytest.mark.parametrize(
    ("cells", "start", "end"),
    [
        (["2005Q4"], "2005-10-01", "2006-01-01"),
        (["2005-Q1"], "2005-01-01", "2005-04-01"),
        (["Q2 2005"], "2005-04-01", "2005-07-01"),
        (["Feb-05"], "2005-02-01", "2005-03-01"),
        ([2005], "2005-01-01", "2006-01-01"),
        (["2005"], "2005-01-01", "2006-01-01"),
        ([2005, 2], "2005-02-01", "2005-03-01"),
        ([2005.0, "December"], "2005-12-01", "2006-01-01"),
        ([2005, "Q3"], "2005-07-01", "2005-10-01"),
        (["2005", "Feb", 28], "2005-02-28", "2005-03-01"),
        ([2005, 2, 3], "2005-02-03", "2005-02-04"),
        ([0], "1970-01-01", "1970-01-02"),
        (["31"], "1970-02-01", "1970-02-02"),
        (["2005-02-03+05:30"], "2005-02-02", "2005-02-03"),
    ],
)
def test_a_period_has_its_start_as_time_and_its_end_as_arrival(cells, start, end):
    assert read_periods(*([cell] for cell in cells)) == [(start, end)]


@pytest.mark.parametrize(
    ("cell", "time_format", "end"),
    [
        ("01.2005", "%m.%Y", "2005-02-01"),
        (2005, "%Y", "2006-01-01"),
        ("2005Q1", "%YQ%q", "2005-04-01"),
    ],
)
def test_a_format_without_a_day_ends_with_its_period(cell, time_format, end):
    assert read_periods([cell], format=time_format) == [("2005-01-01", end)]


def test_an_offset_in_the_time_of_day_column_counts():
    table = RawTable(
        pl.DataFrame({"d": ["2024-01-31"], "t": ["18:30+05:30"]}), "a.csv", TimeFormat()
    )
    assert format_timestamp(table.read_times(("d", "t"))[0]) == "2024-01-31T13:00:00Z"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([[45292, 45293]], 'serial date.*"steps"'),
        ([["Jan-01", "Jan-02", "Jan-03"]], "day without a year"),
        ([[2005], [13]], "'2005-13' in row 1"),
        ([[2005], [2], [30]], "'2005-2-30' in row 1"),
        ([[5], [2]], "'5' in row 1"),
        ([[1], [2], [2005]], "four-digit years"),
    ],
)
def test_an_ambiguous_or_impossible_period_is_rejected(columns, message):
    with pytest.raises(BadInput, match=message):
        read_periods(*columns)


def test_integers_are_steps_only_in_a_table_whose_time_is_steps():
    steps = infer_table_format([pl.Series([1, 2])], TimeFormat())
    dates = infer_table_format([pl.Series(["2024-01-31"])], TimeFormat())
    frame = pl.DataFrame({"at": [2005]})
    for time_format in (steps, TimeFormat(format="steps")):
        assert (
            format_timestamp(RawTable(frame, "a.csv", time_format).read_times(("at",))[0])[:10]
            == "1975-06-29"
        )
    for time_format in (dates, TimeFormat()):
        with pytest.raises(BadInput, match="'3' in row 1"):
            RawTable(pl.DataFrame({"at": [3]}), "a.csv", time_format).read_timestamps(
                "at", arrival=True
            )


@pytest.mark.parametrize("separator", "/-.")
@pytest.mark.parametrize(
    "dates",
    [
        [date(2024, 1, 1) + timedelta(days=n) for n in range(40)],
        [date(2019, 1, 1) + timedelta(days=n * n) for n in range(40)],
        [date(2020 + n // 12, n % 12 + 1, 15) for n in range(48)],
    ],
)
def test_year_first_needs_a_format_and_year_last_does_not(dates, separator):
    expected = [(str(day), str(day + timedelta(days=1))) for day in dates]
    year_first, year_last = separator.join(["%y", "%m", "%d"]), separator.join(["%d", "%m", "%y"])
    cells = [day.strftime(year_first) for day in dates]
    with pytest.raises(BadInput, match=r"year may come first.*time_format"):
        read_periods(cells)
    assert read_periods(cells, format=year_first) == expected
    assert read_periods(cells, format=f"{year_first} %H:%M") == expected
    assert read_periods([day.strftime(year_last) for day in dates]) == expected


@pytest.mark.parametrize("time_format", [None, "%b-%y"])
def test_a_series_that_spans_1969_stays_in_its_century(time_format):
    months = [date(1960 + n // 12, n % 12 + 1, 1) for n in range(240)]
    periods = read_periods([f"{month:%b-%y}" for month in months], format=time_format)
    assert [start for start, _ in periods] == list(map(str, months))


@pytest.mark.parametrize("rows", [{}, {"time_format": "%d/%m/%y"}])
def test_two_digit_birth_years_are_in_the_past_even_for_one_row(rows):
    births = [date(year, 3, 2 + year % 20) for year in range(1928, 2005)]
    data = load_input([f"{birth:%d/%m/%y}" for birth in births], **rows)
    assert read_input_dates(data) == births
    assert read_input_dates(data, data.rows[12]) == [date(1940, 3, 2)]


def test_two_digit_years_in_the_near_future_are_kept_and_distant_ones_rejected():
    assert read_input_dates(load_input(["13/01/25"])) == [date(2025, 1, 13)]
    with pytest.raises(BadInput, match=r"'value' has two-digit years.*1955 or 2055"):
        read_input_dates(load_input(["13/01/45", "14/01/55"]))


def test_one_row_is_read_in_the_date_order_of_its_table():
    data = load_input(["01.02.2020", "01.13.2020"])
    assert read_input_dates(data, data.rows[0]) == [date(2020, 1, 2)]
    assert read_periods(["01.02.2020"], day_first=False)[0][0] == "2020-01-02"


@pytest.mark.parametrize("cells", [[time(13), time(9, 30)], ["13:00:00", "09:30:00"]])
def test_a_time_of_day_input_is_not_a_date(cells):
    data = load_input(cells)
    table = build_features(
        data, [to_model_input(feature) for feature in list_column_features(data)]
    )
    assert table.to_dict(as_series=False) == {"value": ["13:00:00", "09:30:00"]}


def test_a_time_of_day_dated_1899_is_not_a_date():
    data = load_input([datetime(1899, 12, 30, 13), datetime(1899, 12, 30, 9)])
    assert list_column_features(data) == [ColumnFeature("value", "category")]
