import polars as pl
import pytest
from simulated import (
    FLEET,
    JOBS,
    NO_GENERATED_FEATURES,
    get_day,
    launch_model,
    make_fleet,
    make_jobs,
    make_project,
    read_predictions,
)

from knownby import Refused


def make_drifting_jobs(row_count=6000, drift_day=60):
    """Return jobs in which `noise` replaces `size` as the predictor from `drift_day` on."""
    after = pl.col("at") >= get_day(drift_day)
    return make_jobs(row_count, every=1).with_columns(
        size=pl.when(after).then("noise").otherwise("size"),
        noise=pl.when(after).then("size").otherwise("noise"),
    )


def stage_challenger(directory, rows, canary=None, **tables):
    project = launch_model(
        make_project(directory, JOBS, rows, **NO_GENERATED_FEATURES, **tables), as_of=get_day(50)
    )
    assert project.retrain(as_of=get_day(150)).model == "M02"
    project.score(as_of=get_day(150))
    project.stage("M02", canary=canary, as_of=get_day(150))
    return project


def test_better_challenger_is_promoted_once_evidence_suffices(tmp_path):
    project = stage_challenger(tmp_path, make_drifting_jobs())
    assert project.promote(as_of=get_day(150)).verdict == "wait"
    project.score(as_of=get_day(152))
    early = project.promote(as_of=get_day(152))
    assert (early.verdict, early.champion, early.ok) == ("wait", "M01", False)
    assert project.score(as_of=get_day(240)).challenger == "M02"
    passed = project.promote(as_of=get_day(240))
    assert (passed.verdict, passed.champion) == ("better", "M02")
    assert project.promote(as_of=get_day(240)).champion == "M02"
    assert [event["event"] for event in project.models().history] == ["promote", "stage", "promote"]


def test_equal_challenger_ties_under_the_recorded_gate_rule(tmp_path):
    stage_challenger(tmp_path, make_jobs(6000, every=1), gate={"period": "30d", "min_gain": 0.01})
    loosened = make_project(
        tmp_path,
        JOBS,
        make_jobs(6000, every=1),
        **NO_GENERATED_FEATURES,
        gate={"rows": 1, "alpha": 0.9},
    )
    loosened.score(as_of=get_day(170))
    assert loosened.promote(as_of=get_day(170)).verdict == "wait"
    loosened.score(as_of=get_day(200))
    assert loosened.promote(as_of=get_day(200)).verdict == "tie"
    assert loosened.models().challenger is None
    assert loosened.promote("M02").verdict == "tie"


def test_challenger_below_the_baseline_is_refused(tmp_path):
    rows = make_drifting_jobs(drift_day=60).with_columns(
        hint=pl.when(pl.col("at") >= get_day(150))
        .then((pl.col("late") == "late") * 1.0)
        .otherwise(pl.col("size") / 2)
    )
    project = stage_challenger(
        tmp_path, rows, columns={"hint": {"use": False}}, baselines={"hint": "hint + noise"}
    )
    project.score(as_of=get_day(240))
    refused = project.promote(as_of=get_day(240))
    assert (refused.verdict, refused.champion) == ("better", "M01")
    assert "baseline" in refused.reason


def test_unstaged_model_requires_an_override(tmp_path):
    project = launch_model(make_project(tmp_path, JOBS, make_jobs()), as_of=get_day(60))
    project.retrain()
    assert "stage M02" in project.promote("m2").reason
    assert project.promote("M02", override="the old one is broken").champion == "M02"
    assert project.models().history[-1]["override"] == "the old one is broken"


def test_canary_entities_are_stable_across_batches(tmp_path):
    project = launch_model(
        make_project(tmp_path, FLEET, **make_fleet(units=40)), as_of=get_day(100)
    )
    project.stage(project.retrain(as_of=get_day(120)).model, canary=0.3)
    batches = [
        read_predictions(project.score(as_of=get_day(n, 3))).filter(model="M02")["unit"].to_list()
        for n in (121, 122)
    ]
    assert batches[0] == batches[1]
    assert 5 <= len(batches[0]) <= 20


def test_refit_includes_the_holdout_and_is_registered(tmp_path):
    project = make_project(tmp_path, JOBS, make_jobs())
    tested = project.final().rows["train"]
    assert project.promote().can_refit
    assert project.promote(refit=True).champion == project.promote(refit=True).champion == "M02"
    assert [(model["origin"], model["rows"]) for model in project.models().models] == [
        ("final", tested),
        ("refit", 1200),
    ]


def test_rollback_restores_the_complete_model_and_is_idempotent(tmp_path):
    rows = make_jobs(1500)
    old_project = launch_model(
        make_project(tmp_path, JOBS, rows, policy={"capacity": 0.1}), as_of=get_day(80)
    )
    before = read_predictions(old_project.score(rows.tail(100)))
    with pytest.raises(Refused, match="No model was champion before M01"):
        old_project.rollback()
    new_project = make_project(
        tmp_path,
        JOBS,
        rows,
        **NO_GENERATED_FEATURES,
        policy={"capacity": 0.4},
        model={"calibration": "isotonic"},
    )
    new_project.run(resplit=True), new_project.final()
    new_project.promote(override="a new round", as_of=get_day(130))
    new_project.promote(
        new_project.retrain(as_of=get_day(100)).model, override="newer", as_of=get_day(131)
    )
    assert not read_predictions(new_project.score(rows.tail(100)))["queued"].equals(
        before["queued"]
    )
    assert (
        new_project.rollback(as_of=get_day(132)).champion
        == new_project.rollback(as_of=get_day(132)).champion
        == "M02"
    )
    assert new_project.rollback("M01", as_of=get_day(133)).champion == "M01"
    restored = read_predictions(new_project.score(rows.tail(100)))
    assert restored.drop("queued").equals(before.drop("queued"))  # The capacity is the live one.
    assert [
        new_project.models(as_of=get_day(n)).champion for n in (79, 80, 130, 131, 132, 133)
    ] == [
        None,
        "M01",
        "M02",
        "M03",
        "M02",
        "M01",
    ]
