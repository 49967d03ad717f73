import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from simulated import (
    FLEET,
    JOBS,
    get_findings,
    launch_model,
    make_fleet,
    make_jobs,
    make_project,
    read_predictions,
    to_timestamps,
)
from sklearn.metrics import roc_auc_score

from knownby import BadInput, Project

BASELINES = {"large": "size", "heavy": "weight"}


def make_rows():
    """Return jobs with `weight`, a noisy copy of `size`, and `load`, a second cause."""
    rows, rng = make_jobs(1600), np.random.default_rng(1)
    size, load = rows["size"].to_numpy(), rng.normal(size=1600).round(3)
    signal = 1.5 * size + 1.5 * load + rng.logistic(size=1600)
    signal += 3 * (rows["crew"] == "north").to_numpy() - 1
    return rows.with_columns(
        load=load,
        weight=(size + rng.normal(0, 0.7, 1600)).round(3),
        late=np.where(signal > 0, "late", "fine"),
        amount=signal + 20,
        grade=np.array(["a", "b", "c"])[np.digitize(signal, [-1, 1])],
    )


ROWS = make_rows()
INPUTS = ROWS.drop("amount", "grade")
BATCH = INPUTS.tail(300).drop("late", "closed")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("fallback")
    launch_model(open_project(path))
    return path


def open_project(directory, rows=INPUTS, **tables):
    columns = {"size": {"range": [-10, 10]}}
    return make_project(directory, JOBS, rows, baselines=BASELINES, columns=columns, **tables)


def get_served(result):
    return read_predictions(result)["model"].unique().item()


def compute_auc(predicted):
    return roc_auc_score(ROWS["late"].tail(300) == "late", predicted)


def test_harmful_input_is_left_out_and_beats_the_baselines(directory):
    result = open_project(directory).score(BATCH.with_columns(load=-999.0))
    assert (result.fallback, get_served(result)) == (True, "M01 without load")
    assert {column for _, column in get_findings(result, "fail")} == {"load"}
    assert compute_auc(read_predictions(result)["prediction"]) > compute_auc(BATCH["weight"])


def test_harmless_broken_input_fails_and_the_model_serves(directory):
    result = open_project(directory).score(BATCH.with_columns(noise=0.5))
    assert (result.fallback, get_served(result)) == (False, "M01")
    assert get_findings(result, "fail") == {("stuck", "noise")}


def test_declared_breach_serves_a_baseline_that_does_not_read_the_column(directory):
    result = open_project(directory).score(BATCH.with_columns(size=50.0))
    assert (result.fallback, get_served(result)) == (True, "M01 group_rate")
    assert open_project(directory).run().baseline == "large"


@pytest.mark.parametrize("target", ["amount", "grade"])
def test_regression_and_multiclass_leave_out_a_broken_input(tmp_path, target):
    rows = ROWS.drop({"late", "amount", "grade"} - {target})
    base = JOBS | {"target": {"column": target, "known_at": "closed"}}
    project = launch_model(make_project(tmp_path, base, rows))
    result = project.score(BATCH.with_columns(pl.col("load") * 1000))
    assert get_served(result) == "M01 without load"


def test_panel_leaves_out_all_features_of_a_broken_source_column(tmp_path):
    fleet = make_fleet()
    alarms = fleet["sources"]["alarms"]
    is_precursor = np.arange(alarms.height) >= 150 * 8
    level = 10 + 3 * is_precursor + np.random.default_rng(0).normal(size=alarms.height)
    fleet["sources"]["alarms"] = alarms.with_columns(level=level.round(2))
    faults = launch_model(make_project(tmp_path, FLEET, **fleet)).drill().faults
    fault = next(f for f in faults if (f["name"], f["column"]) == ("zero_fill", "alarms.level"))
    assert fault["served_by"] == "M01 without alarms.level"
    assert fault["served_score"] > fault["baseline_score"]


def test_model_stored_without_other_baselines_falls_back_by_evidence(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "store/format-1/regression.zip", tmp_path)
    faults = Project(tmp_path / "knownby.toml").drill().faults
    worst = max((fault for fault in faults if fault["caught"]), key=lambda fault: fault["damage"])
    assert worst["served_by"] != "M01"
    assert worst["served_score"] < worst["score"]


@pytest.mark.parametrize("row_count", [1, 10, 300])
def test_verdict_is_independent_of_the_batch_size(directory, row_count):
    healthy = open_project(directory).score(BATCH.tail(row_count))
    assert get_findings(healthy) == set()
    is_stuck = pl.int_range(pl.len()) >= 1600 - 40
    rows = INPUTS.with_columns(load=pl.when(is_stuck).then(2.5).otherwise("load"))
    result = open_project(directory, rows).score(rows.tail(row_count))
    assert get_findings(result, "fail") == {("stuck", "load")}


def test_repaired_rows_do_not_inherit_the_fault_of_earlier_rows(directory):
    is_broken = pl.int_range(pl.len()).is_between(1400, 1594)
    rows = INPUTS.with_columns(load=pl.when(~is_broken).then("load"))
    assert get_findings(open_project(directory, rows).score(rows.tail(5))) == set()


def test_ignored_finding_is_dropped_and_the_model_serves(directory):
    broken = BATCH.with_columns(load=2.5)
    result = open_project(directory, checks={"ignore": ["stuck:load", "drift"]}).score(broken)
    assert (result.fallback, get_findings(result)) == (False, set())
    assert open_project(directory, checks={"ignore": ["stuck:noise"]}).score(broken).fallback
    with pytest.raises(BadInput, match="Did you mean 'stuck'"):
        open_project(directory, checks={"ignore": ["stuk"]}).score(broken)


def test_flag_that_is_set_on_all_rows_of_one_period_does_not_fail(tmp_path):
    rng, week = np.random.default_rng(0), np.arange(2400) // 60
    deal = (rng.random(2400) < 0.4) | (week == 39)
    rows = pl.DataFrame(
        {"at": to_timestamps(week * 168), "item": [f"i{n % 60}" for n in range(2400)]}
        | {"deal": deal.astype(int), "sales": 10 + 5 * deal + rng.normal(size=2400)}
    )
    base = JOBS | {"rows": {"time": "at", "entity": "item"}, "target": {"column": "sales"}}
    project = launch_model(make_project(tmp_path, base, rows, target={"delay": "1d"}))
    result = project.score(rows.tail(60))
    assert (result.fallback, get_findings(result, "fail")) == (False, set())
