"""Lags in calendar time, planned and measured columns, and holidays."""

from datetime import date, timedelta

import holidays
import numpy as np
import polars as pl
import pytest
from tables import load_tables

from knownby import BadInput, Project
from knownby.data.forecast_rows import make_future_rows
from knownby.data.frequency import infer_frequency
from knownby.data.labels import compute_labels, learn_target
from knownby.durations import DAY
from knownby.features.builder import build_features
from knownby.models.baselines import generate_baselines
from knownby.training.feature_selection import screen_features


def list_dates(every, last=date(2023, 12, 31), first=date(2020, 1, 1)):
    return pl.date_range(first, last, every, eager=True)


def generate(dates, columns=frozendict(), delay="1h", rows=frozendict(), **tables):
    """Return the features and baselines of a series whose label is its row index plus 0.5."""
    frame = pl.DataFrame({"at": dates, "y": np.arange(len(dates)) + 0.5, **columns})
    document = {"rows": {"time": "at", **rows}, "target": {"column": "y", "delay": delay}}
    if "declared" in tables:
        tables["columns"] = tables.pop("declared")
    data = load_tables(document | tables, frame)
    target = learn_target(data)
    generator, generated, findings = screen_features(data, target, compute_labels(data, target))
    baselines = {b.name: b.features for b in generate_baselines(generator, generated.by_name)}
    year_ago = build_features(data, baselines.get("year_ago", ()))
    selected = make_future_rows(data) if data.schedule else None
    return build_features(data, generated.features, selected), year_ago, findings


def assert_lag(column, count):
    assert column.to_list() == [None] * count + [n + 0.5 for n in range(len(column) - count)]


DAYS = list_dates("1d", date(2021, 3, 1))
MONTH_ENDS = list_dates("1mo").dt.month_end()
LAST_BUSINESS_DAYS = MONTH_ENDS.dt.add_business_days(0, roll="backward")


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize(
    ("dates", "lags", "year"),
    [
        (list_dates("1mo"), {"2mo": 2, "1y": 12}, 12),
        (list_dates("1mo").head(13), {"1y": 12}, 12),
        (list_dates("1mo", first=date(2020, 1, 28)), {"3mo": 3}, 12),
        (MONTH_ENDS, {"2mo": 2, "1y": 12}, 12),
        (LAST_BUSINESS_DAYS, {"2mo": 2, "1y": 12}, 12),
        (list_dates("3mo"), {"6mo": 2, "1y": 4}, 4),
        (list_dates("1y", first=date(2000, 1, 1)), {"2y": 2}, None),
        (list_dates("1w", date(2021, 3, 1)), {"14d": 2, "364d": 52}, 52),
        (list_dates("1w", date(2020, 11, 30)), {"14d": 2}, None),
        (list_dates("4w"), {"56d": 2, "364d": 13}, 13),
        (DAYS, {"2d": 2, "7d": 7, "364d": 364}, 364),
        (DAYS.filter(DAYS.dt.weekday() <= 5), {"2bd": 2, "3bd": 3, "7d": 5}, 260),
    ],
)
def test_lags_and_the_year_ago_baseline_are_exact(dates, lags, year, zone):
    table, year_ago, _ = generate(dates, rows={"timezone": zone})
    for name, count in lags.items():
        assert_lag(table[f"y_{name}_ago"], count)
    if year:
        assert_lag(year_ago.to_series(), year)
    else:
        assert not year_ago.width


def test_the_newest_daily_label_is_known_across_a_clock_change():
    table, _, _ = generate(DAYS, delay="1d", rows={"timezone": "Europe/Berlin"})
    assert_lag(table["y_last"], 1)


def test_a_delay_in_months_hides_exactly_that_many_labels():
    table, _, _ = generate(MONTH_ENDS, delay="3mo")
    assert_lag(table["y_last"], 3)
    assert table["y_mean_6mo"][6:].to_list() == [n - 3.5 for n in range(6, 48)]


def test_a_step_of_30_days_is_not_a_month():
    times = pl.DataFrame({"__time": np.arange(200) * 30 * DAY})
    assert infer_frequency(times, ()).step == 30 * DAY


def test_a_seasonal_lag_comes_with_the_planned_columns_of_its_row():
    closed = np.random.default_rng(0).random(len(DAYS)) < 0.1
    table, _, _ = generate(DAYS, {"closed": closed}, declared={"closed": {"planned": True}})
    assert table["closed_7d_ago"][7:].to_list() == closed[:-7].tolist()
    assert table["closed_364d_ago"][364:].to_list() == closed[:-364].tolist()


def generate_with_ahead(**tables):
    random, dates = np.random.default_rng(0), DAYS.head(100).gather(np.arange(200) // 2)
    columns = {
        "shop": ["a", "b"] * 100,
        "y": random.random(200),
        "size": [1.5, 2.5] * 100,
        "weekend": dates.dt.weekday() > 5,
        "month": dates.dt.month(),
        "price": random.random(200),
        "rain": random.random(100).repeat(2),
    }
    rows, declared = {"entity": "shop", "ahead": "2d"}, {"price": {"planned": True}}
    return columns, *generate(dates, columns, rows=rows, declared=declared, **tables)


def test_with_ahead_a_measured_column_gives_only_its_history():
    columns, table, _, findings = generate_with_ahead()
    assert set(columns) & set(table.columns) == {"size", "weekend", "month", "price"}
    assert table["rain_last"].to_list() == [None] * 6 + columns["rain"][:-6].tolist()
    assert [(finding.code, finding.column) for finding in findings] == [("not_planned", "rain")]
    assert "planned = true" in findings[0].message


@pytest.mark.parametrize(
    "tables", [{"baselines": {"wet": "rain"}}, {"features": {"derived": {"wet": "rain > 0.5"}}}]
)
def test_with_ahead_sql_may_not_read_a_measured_column(tables):
    with pytest.raises(BadInput, match=r"(?s)'rain' is not known.*rain_last.*planned = true"):
        generate_with_ahead(**tables)


def test_holidays_follow_the_local_day_and_the_subdivision():
    def get_row(region, day):
        rows, features = {"timezone": "Europe/Berlin"}, {"holidays": region}
        table, _, _ = generate(DAYS, rows=rows, features=features)
        return table.select("^.*holiday.*$").row(DAYS.index_of(day), named=True)

    assert get_row("DE-BY", date(2021, 1, 6)) == {
        "is_holiday": 1,
        "holiday_name": "Epiphany",
        "days_to_holiday": 0,
        "days_since_holiday": 0,
        "is_holiday_7d_ago": 0,
        "is_holiday_364d_ago": 0,
    }
    assert tuple(get_row("DE", date(2020, 12, 30)).values()) == (0, "none", 2, 4, 0, 1)
    assert get_row("DE", date(2021, 1, 6))["is_holiday"] == 0


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (list_dates("1mo"), [1, 0, 0, 2, 2]),
        (MONTH_ENDS, [1, 0, 0, 2, 2]),
        (list_dates("3mo").dt.offset_by("2mo").dt.month_end(), [1, 5, 0, 3, 1]),
        (list_dates("1w", first=date(2020, 12, 14)), [0, 2, 1, 0, 0]),
    ],
)
def test_weekly_and_monthly_rows_count_the_holidays_in_their_period(dates, expected):
    table, _, _ = generate(dates, features={"holidays": "DE"})
    assert table["holiday_count"][:5].to_list() == expected


def test_a_forecast_row_has_the_holidays_of_its_period_and_of_its_seasonal_lag():
    dates = list_dates("1d", date(2020, 12, 27), date(2020, 10, 1))
    dates = dates.append(pl.Series([date(2020, 12, 28)]))
    table, _, _ = generate(dates, features={"holidays": "DE"}, forecast={"horizon": 14})
    first = date(2020, 12, 29)
    assert [first + timedelta(n) for n in table["is_holiday"].eq(1).arg_true()] == [
        date(2021, 1, 1)
    ]
    assert table["is_holiday_7_ago"].eq(1).arg_true().to_list() == [3, 4, 10, 11]


@pytest.mark.parametrize(("region", "nearest"), [("USAA", "'USA'"), ("DE-BYY", "'DE-BY'")])
def test_an_unknown_holiday_region_is_refused_with_the_nearest(region, nearest):
    with pytest.raises(BadInput, match=nearest):
        generate(DAYS, features={"holidays": region})


def test_holidays_improve_a_forecast_with_a_holiday_dip(tmp_path):
    dates, calendar = list_dates("1d", date(2022, 6, 30)), holidays.country_holidays("DE")
    dip = np.array([day in calendar for day in dates])
    sales = 100 - 60 * dip + np.random.default_rng(0).normal(0, 2, len(dates))
    document = {
        "rows": {"time": "at"},
        "target": {"column": "sales"},
        "forecast": {"horizon": 3},
        "model": {"candidates": ["boosting"], "metric": "rmse"},
        "split": {"folds": 1, "test": 0},
    }
    rows = pl.DataFrame({"at": dates, "sales": sales})
    without, with_holidays = (
        Project(document | {"features": features}, store=tmp_path / str(n), rows=rows).run().score
        for n, features in enumerate(({}, {"holidays": "DE"}))
    )
    assert with_holidays < 0.6 * without


def test_a_stored_model_serves_what_it_predicted_on_the_test(tmp_path):
    """Future rows lack the measured column, and the last cutoffs span a clock change."""
    random, dates = np.random.default_rng(0), list_dates("1d", date(2020, 10, 31))
    rows = pl.DataFrame({"at": dates, "rain": random.random(len(dates))})
    rows = rows.with_columns(y=10 * pl.col("rain").shift(4, fill_value=0) + pl.col("at").dt.day())
    document = {
        "rows": {"time": "at", "ahead": "3d", "timezone": "Europe/Berlin"},
        "target": {"column": "y", "delay": "1d"},
        "features": {"holidays": "DE"},
        "model": {"estimator": "linear"},
        "split": {"folds": 1, "test": "2020-10-01"},
    }
    tested = Project(document, store=tmp_path / "tested", rows=rows)
    tested.run()
    expected = pl.read_csv(tested.final().predictions)["prediction"][23:26]

    as_of = "2020-10-23"
    known = pl.when(pl.col("at") < date(2020, 10, 23)).then(pl.col("rain", "y"))
    served = Project(document, store=tmp_path / "served", rows=rows.with_columns(known))
    served.run(as_of=as_of)
    served.final(as_of=as_of)
    served.promote(override="It is a test.", as_of=as_of)
    actual = pl.read_csv(served.score(as_of=as_of).predictions)["prediction"]
    assert actual.to_list() == pytest.approx(expected.to_list())
