from datetime import timedelta

import polars as pl
import pytest
from simulated import (
    DEMAND,
    FLEET,
    JOBS,
    get_day,
    make_demand,
    make_fleet,
    make_jobs,
    make_project,
    read_predictions,
)


def test_each_stage_is_fitted_only_on_its_own_segment(tmp_path):
    rows = make_jobs(2000).drop("closed")
    base = JOBS | {"target": {"column": "late", "positive": "late", "delay": "1h"}}
    tables = {
        "split": {"calibration": 0.15, "policy": 0.15},
        "features": {"history": False},
        "policy": {"false_alert_cost": 1, "miss_cost": 2},
    }

    def fit_stages(name, start=0, end=0):
        is_poisoned = pl.int_range(pl.len()).is_between(start, end, "left") & (pl.col("noise") > 0)
        project = make_project(
            tmp_path / name,
            base,
            rows.with_columns(late=pl.when(is_poisoned).then(pl.lit("late")).otherwise("late")),
            **tables,
        )
        threshold = project.freeze().threshold
        artifacts = (path.read_text() for path in (project.store / "files").glob("*.json"))
        model = next(
            pl.read_json(text.encode())["model"][0] for text in artifacts if '"learner"' in text
        )
        return model["learner"], model["calibrator"], threshold

    clean = fit_stages("clean")

    def compare_stages(poisoned):
        return [a == b for a, b in zip(clean, poisoned, strict=True)]

    assert compare_stages(fit_stages("test", 1600, 2000)) == [True, True, True]
    assert compare_stages(fit_stages("policy", 1300, 1600)) == [True, True, False]
    assert compare_stages(fit_stages("calibration", 1000, 1300))[:2] == [True, False]
    assert not compare_stages(fit_stages("fit", 0, 1000))[0]


RESULT_KEYS = (
    "score",
    "baselines",
    "candidates",
    "verdict",
    "interval",
    "features",
    "findings",
    "groups",
)


def select_results(result):
    return {key: result[key] for key in RESULT_KEYS}


def test_holdout_rows_do_not_affect_development_results(tmp_path):
    rows = make_jobs()
    start = rows["at"][960]
    unknown, sealed = pl.col("closed") > start, pl.col("at") >= start
    poisoned = rows.with_columns(
        late=pl.when(unknown).then(pl.lit("other")).otherwise("late"),
        size=pl.when(sealed).then(1e9).otherwise("size"),
        closed=pl.when(unknown).then(pl.col("closed") + timedelta(days=9)).otherwise("closed"),
    )
    model = {"candidates": ["linear", "boosting", "blend"]}
    clean, poisoned_result = (
        make_project(tmp_path / n, JOBS, r, model=model) for n, r in (("a", rows), ("b", poisoned))
    )
    assert select_results(clean.run()) == select_results(poisoned_result.run())
    assert clean.freeze().plan == poisoned_result.freeze().plan
    assert clean.features().table.equals(poisoned_result.features().table)
    assert clean.audit().findings == poisoned_result.audit().findings


@pytest.mark.parametrize("ahead", ["0", "24h"])
def test_holdout_predictions_do_not_depend_on_later_labels(tmp_path, ahead):
    rows, timestamp = make_demand(), get_day(62)
    poisoned = rows.with_columns(
        count=pl.when(pl.col("at") >= timestamp).then(12345).otherwise("count")
    )
    tables = {"model": {"candidates": "boosting", "params": {"rounds": 20}}}
    base = DEMAND | {"rows": {"time": "at", "ahead": ahead}}
    clean, poisoned_result = (
        read_predictions(make_project(tmp_path / n, base, r, **tables).final())
        for n, r in (("a", rows), ("b", poisoned))
    )
    unaffected_count = 6 * 24 + 1 + (24 if ahead == "24h" else 0)
    assert clean["prediction"][:unaffected_count].equals(
        poisoned_result["prediction"][:unaffected_count]
    )
    assert clean["prediction"][unaffected_count] != poisoned_result["prediction"][unaffected_count]


def test_panel_predictions_do_not_depend_on_later_events(tmp_path):
    fleet, timestamp = make_fleet(), get_day(135, 2)
    later = {
        "failures": pl.col("at") > timestamp - timedelta(days=1),
        "alarms": pl.col("at") > timestamp,
    }
    poisoned = {
        name: events.with_columns(unit=pl.when(later[name]).then(pl.lit("u00")).otherwise("unit"))
        for name, events in fleet["sources"].items()
    }
    clean, poisoned_result = (
        read_predictions(
            make_project(tmp_path / name, FLEET, fleet["rows"], sources).final(as_of=get_day(150))
        )
        for name, sources in (("a", fleet["sources"]), ("b", poisoned))
    )
    early = clean["time"].str.slice(0, 10) <= str(timestamp.date())
    assert clean.filter(early)["prediction"].equals(poisoned_result.filter(early)["prediction"])
    assert not clean["prediction"].equals(poisoned_result["prediction"])
