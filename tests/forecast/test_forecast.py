import shutil
import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from simulated import get_day, get_findings, launch_model, make_project

from knownby import BadInput, KnownbyError

HORIZON = 7
SALES = {
    "rows": {"time": "day", "entity": "shop"},
    "target": {"column": "units"},
    "forecast": {"horizon": HORIZON},
    "columns": {"promotion": {"planned": True}},
    "model": {"candidates": ["smoothing", "linear", "blend"]},
    "split": {"test": "2024-05-01", "folds": 2},
}


def make_sales(days=160, shops=6, seed=0):
    """Return daily sales of very different sizes, with a weekly cycle and promotions of +50%."""
    rng = np.random.default_rng(seed)
    day, shop = np.repeat(np.arange(days), shops), np.tile(np.arange(shops), days)
    promotion = rng.random(len(day)) < 0.15
    mean = 20 * 4.0**shop * (1 + 0.4 * np.sin(day * 2 * np.pi / 7)) * (1 + 0.5 * promotion)
    units = (mean * rng.lognormal(0, 0.05, len(day))).round(1)
    return pl.DataFrame(
        {"day": [get_day(int(number)) for number in day], "shop": [f"s{n}" for n in shop]}
        | {"promotion": promotion * 1, "visitors": units * 3, "units": units}
    )


def read_path(result):
    return pl.read_csv(result.predictions, try_parse_dates=True).with_columns(
        pl.col(pl.Datetime).dt.replace_time_zone(None)
    )


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("sales"), SALES, make_sales())
    return project, project.final(as_of=get_day(150))


def test_final_writes_every_step_from_every_origin(tested):
    path = read_path(tested[1])
    assert path.columns[:8] == ["shop", "origin", "day", "step", "prediction", "q05", "q50", "q95"]
    assert path["origin"].min() == datetime(2024, 4, 30)
    assert path.height == 6 * sum(29 - step + 1 for step in range(1, HORIZON + 1))
    assert ((path["day"] - path["origin"]).dt.total_days() == path["step"]).all()
    assert ((path["q05"] <= path["q50"]) & (path["q50"] <= path["q95"])).all()


def test_planned_column_is_used_and_measured_column_does_not_leak(tested):
    result, path = tested[1], read_path(tested[1])
    errors = (path["prediction"] / path["label"] - 1).abs()
    assert (result.metric, result.verdict) == ("rmsse", "better")
    assert 0.03 < errors.mean() < 0.08  # The noise alone is 0.04.
    assert 0.8 < result.forecast["coverage"] < 0.98
    assert [step["step"] for step in result.forecast["steps"]] == list(range(1, HORIZON + 1))


def test_scores_and_baselines_equal_a_plain_computation(tested):
    result, sales = tested[1], make_sales()
    weekly = pl.col("units").shift(7).over("shop")
    training = sales.with_columns(change=pl.col("units") - weekly).filter(
        pl.col("day") < get_day(121)
    )
    scales = training.group_by("shop").agg(scale=(pl.col("change") ** 2).mean())
    path = read_path(result).join(scales, on="shop")
    path = path.join(sales.select("shop", "day", seasonal_naive=weekly), on=["shop", "day"])
    path = path.join(sales.select("shop", origin="day", naive="units"), on=["shop", "origin"])
    reported = result.baselines | {"prediction": result.score}
    for name in ("prediction", "seasonal_naive", "naive"):
        squares = (pl.col(name) - pl.col("label")) ** 2 / pl.col("scale")
        expected = path.group_by("shop").agg(rmsse=squares.mean().sqrt())["rmsse"].mean()
        assert reported[name] == pytest.approx(expected, rel=1e-9)


def test_nothing_after_an_origin_changes_its_path(tested, tmp_path):
    origin, sales = get_day(125), make_sales()
    is_later, is_unplanned = pl.col("day") > origin, pl.col("day") > get_day(125 + HORIZON)
    poisoned = sales.with_columns(
        pl.when(is_later)
        .then(pl.col("units", "visitors") * 7 + 1)
        .otherwise(pl.col("units", "visitors")),
        promotion=pl.when(is_unplanned).then(1 - pl.col("promotion")).otherwise("promotion"),
    )
    other = make_project(tmp_path, SALES, poisoned).final(as_of=get_day(150))
    expected, actual = (
        read_path(result).filter(pl.col("origin") <= origin).drop("label")
        for result in (tested[1], other)
    )
    assert actual.equals(expected)


def test_score_issues_the_path_that_the_test_gives_for_its_origin(tmp_path):
    project = make_project(tmp_path, SALES, make_sales())
    tested_path = read_path(project.final(as_of=get_day(150)))
    project.promote(as_of=get_day(150))
    first, second = (project.score(as_of=get_day(140, hour)) for hour in (2, 9))
    served, columns = (
        read_path(first),
        ["shop", "origin", "day", "step", "prediction", "q05", "q95"],
    )
    assert served[columns].equals(tested_path.filter(origin=get_day(139))[columns])
    assert (second.predictions, second.rows, get_findings(second)) == (first.predictions, 42, set())


def test_missing_planned_value_names_the_column_and_the_period(tmp_path):
    project = launch_model(make_project(tmp_path, SALES, make_sales()), get_day(150))
    with pytest.raises(BadInput, match="'promotion' has no value for 2024-06-09 of shop 's0'"):
        project.score(as_of=get_day(155))


def test_gated_replay_equals_nightly_and_monitor_reports_by_step(tmp_path):
    tables = {"split": {"test": 0}, "retrain": {"every": "3d"}, "model": {"metric": "mae"}}
    sales = make_sales(127)
    sales = sales.with_columns(units=pl.when(pl.col("day") < get_day(120)).then("units"))
    project = make_project(tmp_path, SALES, sales, **tables)
    replayed = project.replay(get_day(113), "every:3d", gate=True).policies[0]
    launch_model(project, get_day(113))
    nights = [project.nightly(as_of=get_day(day)) for day in range(113, 120)]
    served = pl.concat(map(read_path, nights)).join(sales, on=["shop", "day"])
    assert all(night.ok for night in nights)
    assert nights[-1].champion == "M03"
    assert replayed["score"] == pytest.approx((served["prediction"] - served["units"]).abs().mean())
    monitored = project.monitor(as_of=get_day(120)).labelled
    assert monitored["scores"]["served"] == pytest.approx(replayed["score"])
    by_step = [step["score"] for step in monitored["forecast"]["steps"]]
    assert (len(by_step), by_step) == (HORIZON, pytest.approx(replayed["by_step"]))


def test_gate_reports_a_challenger_by_step(tmp_path):
    project = launch_model(make_project(tmp_path, SALES, make_sales()), get_day(135))
    project.stage(project.retrain(as_of=get_day(136)).model, as_of=get_day(136))
    project.score(as_of=get_day(137))
    decision = project.promote(as_of=get_day(145))
    assert (decision.verdict, decision.rows) == ("wait", 6 * HORIZON)
    assert len(decision.by_step["challenger"]) == HORIZON
    assert "By step" in repr(decision)


def test_every_command_runs_on_a_forecast(tmp_path):
    project = launch_model(
        make_project(tmp_path, SALES, make_sales(), model={"metric": "pinball"}), get_day(150)
    )
    now = {"as_of": get_day(150)}
    assert project.audit(**now).ok
    assert "units_smoothed" in project.features(**now).table.columns
    assert project.explain(seeds=2, **now).reliance
    assert project.verify(**now).ok
    assert project.drill(**now).faults
    assert project.report(dossier=True, **now).documents


@pytest.mark.parametrize(
    ("times", "zone", "expected"),
    [
        (
            pl.date_range(date(2015, 1, 1), date(2020, 1, 1), "1mo", eager=True).dt.month_end(),
            "UTC",
            [date(2020, 2, 29), date(2020, 3, 31)],
        ),
        (
            pl.date_range(date(2005, 1, 1), date(2020, 1, 1), "3mo", eager=True),
            "Europe/Paris",
            [date(2020, 4, 1), date(2020, 7, 1)],
        ),
        (
            pl.date_range(date(2023, 10, 1), date(2024, 3, 30), "1d", eager=True),
            "Europe/Paris",
            [date(2024, 3, 31), date(2024, 4, 1)],
        ),
        (
            pl.Series(
                [d for n in range(96) if (d := date(2024, 1, 1) + timedelta(n)).weekday() < 5]
            ),
            "UTC",
            [date(2024, 4, 8), date(2024, 4, 9)],
        ),
    ],
)
def test_future_periods_follow_the_calendar_and_the_trend(tmp_path, times, zone, expected):
    values = 100 + 2 * np.arange(len(times)) + np.random.default_rng(0).normal(0, 0.5, len(times))
    spec = {"rows": {"time": "day", "timezone": zone}, "target": {"column": "units"}}
    spec |= {"forecast": {"horizon": 2}, "split": {"test": 0}}
    project = make_project(tmp_path, spec, pl.DataFrame({"day": times, "units": values}))
    path = pl.read_csv(launch_model(project).score().predictions)
    assert path["day"].str.head(10).str.to_date().to_list() == expected
    assert path["prediction"].to_numpy() == pytest.approx(values[-1] + [2, 4], abs=2.5)


def test_absent_rows_need_a_meaning_and_count_as_zero_if_declared(tmp_path):
    sales = make_sales(shops=3).select("day", "shop", units=pl.lit(10) + pl.col("promotion"))
    sales, spec = sales.sample(fraction=0.3, seed=0), SALES | {"columns": {}}
    with pytest.raises(BadInput, match='absent = "zero"'):
        make_project(tmp_path, spec, sales).run()
    for absent, mean in (("zero", 3), ("missing", 10)):
        result = make_project(
            tmp_path / absent, spec | {"rows": spec["rows"] | {"absent": absent}}, sales
        ).final()
        assert read_path(result)["prediction"].mean() == pytest.approx(mean, abs=0.8)


def test_new_series_gets_a_forecast_of_its_own_size(tmp_path):
    sales = make_sales().remove((pl.col("shop") == "s5") & (pl.col("day") < get_day(130)))
    path = read_path(make_project(tmp_path, SALES, sales).final()).filter(shop="s5")
    known = path.filter(pl.col("origin") >= get_day(137))
    assert path["prediction"].is_finite().all()
    assert (known["prediction"] / known["label"]).median() == pytest.approx(1, abs=0.15)


def test_several_rows_for_one_period_are_refused(tmp_path):
    spec = SALES | {"rows": {"time": "day"}}
    with pytest.raises(BadInput, match="Several rows fall in the 1d period of 2024-01-01"):
        make_project(tmp_path, spec, make_sales()).run()


def test_series_features_equal_a_plain_loop(tmp_path):
    sales = make_sales(shops=2).sample(fraction=0.95, seed=0).sort("day")
    table = make_project(tmp_path, SALES, sales).features(labels=True).table
    values = {(row["shop"], row["day"]): row for row in sales.iter_rows(named=True)}
    for row in table.sample(200, seed=0).iter_rows(named=True):
        origin, day = (row[name].replace(tzinfo=None) for name in ("origin", "day"))
        known = {t: v for (shop, t), v in values.items() if shop == row["shop"] and t <= origin}
        recent = [v["units"] for t, v in known.items() if t > origin - timedelta(28)]
        weekly = [known[t]["units"] for n in (1, 2, 3) if (t := day - timedelta(7 * n)) in known]
        own, lagged = values[row["shop"], day], known.get(day - timedelta(7), {})
        assert (row["label"], row["promotion"]) == (own["units"], own["promotion"])
        assert (row["units_last"], row["visitors"]) == (
            known[max(known)]["units"],
            known[max(known)]["visitors"],
        )
        assert row["units_mean_28"] == pytest.approx(np.mean(recent))
        assert row["units_mean_3x7"] == (pytest.approx(np.mean(weekly)) if weekly else None)
        assert (row["units_7_ago"], row["promotion_7_ago"]) == (
            lagged.get("units"),
            lagged.get("promotion"),
        )


def test_failed_delivery_and_a_repeat_leave_one_path_in_the_queue(tmp_path):
    database = tmp_path / "later" / "queue.db"
    project = make_project(tmp_path, SALES, make_sales(), queue={"url": f"sqlite:///{database}"})
    launch_model(project, get_day(140))
    with pytest.raises(KnownbyError):
        project.score(as_of=get_day(141))
    database.parent.mkdir()
    results = [project.score(as_of=get_day(141, hour)) for hour in (1, 2)]
    with closing(sqlite3.connect(database)) as connection:
        (row_count,) = connection.execute("SELECT count(*) FROM knownby_queue").fetchone()
    assert (row_count, [result.version for result in results]) == (6 * HORIZON, [1, 1])


def test_rescaled_plan_fails_and_is_named(tmp_path):
    sales = make_sales().with_columns(price=pl.Series(np.random.default_rng(0).uniform(1, 2, 960)))
    columns = {"price": {"planned": True}}
    launch_model(make_project(tmp_path, SALES, sales, columns=columns), get_day(140))
    cents = pl.when(pl.col("day") >= get_day(141)).then(pl.col("price") * 100).otherwise("price")
    broken = make_project(tmp_path, SALES, sales.with_columns(price=cents), columns=columns)
    result = broken.score(as_of=get_day(141))
    assert {column for _, column in get_findings(result, "fail")} == {"price"}
    served = read_path(result).join(sales, on=["shop", "day"])
    assert (served["prediction"] / served["units"] - 1).abs().mean() < 0.15


def test_predict_equals_score_and_its_contributions_add_up(tested, tmp_path):
    shutil.copytree(tested[0].store, tmp_path / "store")
    project, as_of = make_project(tmp_path, SALES, sales := make_sales()), get_day(150)
    assert project.final(as_of=as_of).table.equals(tested[1].table)
    table = project.load_model(as_of=as_of).predict(sales, contributions=True)
    project.promote(as_of=as_of)
    scored = project.score(sales, as_of=as_of).table
    assert table[scored.columns].equals(scored)
    total = table.select("base_value", "^contribution_.*$").sum_horizontal()
    np.testing.assert_allclose(total, scored["prediction"], rtol=1e-9)
