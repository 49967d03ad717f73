"""The catch rates in `docs/checks.md`."""

from functools import cache

import polars as pl
import pytest

from knownby.checks.fault_injection import list_faults
from knownby.checks.inspection import inspect_table
from knownby.io.dtypes import cast_columns
from knownby.io.sources import read_table
from knownby.io.timestamps import TimeFormat, read_times

FILES = {
    "bikes": ("bikes/bikes.csv", ["timestamp"], ["count"]),
    "seoul": ("seoul/SeoulBikeData.csv", ["Date", "Hour"], []),
    "electricity": ("electricity/electricity.csv.gz", ["timestamp"], []),
    "tickets": ("tickets/tickets.csv.gz", ["opened_at"], []),
    "orders": ("retail/orders.csv.gz", ["time"], []),
}
with_and_without_times = pytest.mark.parametrize("has_times", [True, False])


@pytest.fixture(scope="module")
def load_scenario(public_data, make_scenario):
    @cache
    def load_scenario(name, has_times):
        path, times, unused = FILES[name]
        table = cast_columns(read_table(public_data / path, missing=["?"]))
        hours = table[times[1]] if times[1:] else None
        time = read_times(table[times[0]], TimeFormat(), source_name=name, hours=hours)
        order = time.to_numpy().argsort(kind="stable")
        time = time[order].cast(pl.Datetime("us", "UTC")) if has_times else None
        return make_scenario(table[order].drop(times[0], *unused), time, len(table) * 4 // 5)

    return load_scenario


@with_and_without_times
@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        ((pl.col("hour") + 5) % 24, "shifted_cycle", "shifted by 5"),
        (pl.col("temp", "feel_temp") * 1.8 + 32, "unit_change", "Fahrenheit"),
        (pl.col("humidity") * 100, "unit_change", "percent"),
        ((pl.col("weekday") + 6) % 7, "shifted_cycle", "shifted by -1"),
        (pl.col("weather").replace("clear", "Clear"), "unknown_word", "`Clear` was `clear`"),
        (pl.col("windspeed") * 0, "stuck", "is 0 on every row"),
    ],
)
def test_each_bike_fault_is_diagnosed_in_every_week(load_scenario, has_times, change, code, cause):
    bikes = load_scenario("bikes", has_times)
    expected = [(code, column) for column in bikes.table.select(change).columns]
    weeks = [bikes.get_messages("fail", change, rows=rows) for rows in bikes.list_windows(168)]
    assert [list(failed) for failed in weeks] == [expected] * 20
    assert all(cause in message for failed in weeks for message in failed.values())


@with_and_without_times
@pytest.mark.parametrize("name", FILES)
def test_no_healthy_window_fails(load_scenario, name, has_times):
    data = load_scenario(name, has_times)
    assert not any(data.get_messages("fail", rows=rows) for rows in data.list_windows(168))


@with_and_without_times
@pytest.mark.parametrize(
    ("name", "faults"),
    [
        (
            "seoul",
            {
                "fahrenheit": "Temperature(°C)",
                "times_100": "Humidity(%)",
                "shifted_cycle": "Hour",
                "respelled": "Holiday",
                "zero_fill": "Wind speed (m/s)",
                "day_old": "Dew point temperature(°C)",
            },
        ),
        (
            "electricity",
            {
                "times_100": "nswdemand",
                "shifted_cycle": "period",
                "zero_fill": "transfer",
                "stuck": "vicprice",
                "day_old": "nswprice",
            },
        ),
        (
            "tickets",
            {"respelled": "priority", "zero_fill": "sys_mod_count", "times_100": "sys_mod_count"},
        ),
        ("orders", {"times_100": "amount", "zero_fill": "items", "stuck": "lines"}),
    ],
)
def test_the_same_defaults_catch_faults_elsewhere(load_scenario, name, faults, has_times):
    data, with_times = load_scenario(name, has_times), load_scenario(name, True)
    for rows in data.list_windows(168)[:10]:
        table = data.table[rows]
        columns = table.select(*{*faults.values()})
        available = list_faults(data.profile, columns, with_times.get_context(rows))
        selected = [fault for fault in available if faults.get(fault.name, "") == fault.column]
        assert len(selected) == len(faults)
        for fault in selected:
            findings = inspect_table(data.profile, fault.inject(table), data.get_context(rows))
            assert [f.column for f in findings if f.status == "fail"] == [fault.column]


@with_and_without_times
def test_a_previous_label_cached_for_a_day(load_scenario, make_scenario, has_times):
    data = load_scenario("electricity", has_times)
    previous = pl.col("previous")
    table = data.table.with_columns(previous=pl.col("class").shift() == "UP").drop("class")
    data = make_scenario(table, data.time, data.train_count)
    days = [slice(start, start + 48) for start in range(756 * 48, len(table), 48)]
    assert sum(bool(data.get_messages("fail", rows=day)) for day in days) <= 0.02 * len(days)
    assert all(
        ("stuck", "previous") in data.get_messages("fail", previous.first(), rows=d) for d in days
    )


@with_and_without_times
def test_a_scaler_from_the_first_rows(load_scenario, make_scenario, has_times):
    data = load_scenario("electricity", has_times)
    inputs = data.table.drop("class")

    def standardize(rows):
        fitted = pl.all().head(rows)
        deviation = pl.when(fitted.n_unique() > 1).then(fitted.std(ddof=0)).otherwise(1)
        return inputs.select((pl.all() - fitted.mean()) / deviation)

    data, stale = (
        make_scenario(standardize(data.train_count), data.time, data.train_count),
        standardize(4531),
    )
    days = data.list_windows(48)
    assert not any(data.get_messages("fail", rows=day) for day in days)
    assert all(data.get_messages("fail", *stale[day], rows=day) for day in days)
