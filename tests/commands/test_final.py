import polars as pl
import pytest
from simulated import DEMAND, JOBS, get_findings, make_demand, make_jobs, make_project

from knownby import Refused


def test_plan_records_the_model_configuration(tmp_path):
    plan = make_project(
        tmp_path, JOBS, make_jobs(), policy={"capacity": 0.2}, model={"seed": 7}
    ).freeze()
    assert (plan.model, plan.seed, plan.calibration) == ("linear", 7, "sigmoid")
    assert 0 < plan.threshold < 1
    assert {"size", "crew"} <= set(plan.features)
    assert {
        "tie_rule",
        "data_hash",
        "spec_hash",
        "versions",
        "split",
        "settings",
        "target",
    } <= plan.plan.keys()


def test_stale_plan_is_refused(tmp_path):
    make_project(tmp_path, JOBS, make_jobs()).freeze()
    changed = make_project(tmp_path, JOBS, make_jobs(), features={"history": False})
    with pytest.raises(Refused, match="spec changed after plan P01"):
        changed.final()
    changed.freeze()
    assert changed.final().plan == "P02"


@pytest.mark.parametrize(("row_count", "method"), [(1200, "sigmoid"), (9000, "isotonic")])
def test_calibration_method_depends_on_the_minority_class_count(tmp_path, row_count, method):
    calibration = make_project(tmp_path, JOBS, make_jobs(row_count)).final().calibration
    assert calibration["method"] == method
    assert calibration["log_loss"].keys() == calibration["brier"].keys() == {"raw", "calibrated"}
    assert calibration["predicted_rate"] == pytest.approx(calibration["rate"], abs=0.06)


def test_prediction_intervals_reach_nominal_coverage(tmp_path):
    intervals = make_project(tmp_path, DEMAND, make_demand(140)).final().intervals
    assert intervals["coverage"] == pytest.approx(0.9, abs=0.05)


def test_capacity_overflow_is_reported_without_changing_the_threshold(tmp_path):
    rows = make_jobs().with_columns(size=pl.col("size") + (pl.col("job") >= "00960"))
    project = make_project(tmp_path, JOBS, rows, policy={"capacity": 0.1, "groups": ["crew"]})
    run, final = project.run(), project.final()
    assert run.policy["share"] <= 0.1 < final.policy["share"]
    assert run.policy["threshold"] == final.policy["threshold"]
    assert ("capacity", None) in get_findings(final)
    chosen = next(row for row in run.thresholds if row["chosen"])
    assert (
        sum(count for name, count in chosen["who"].items() if name.startswith("crew"))
        == chosen["alerts"]
    )


def test_infeasible_policy_abstains(tmp_path):
    final = make_project(
        tmp_path, JOBS, make_jobs(), policy={"capacity": 0.05, "min_recall": 0.9}
    ).final()
    assert (final.policy["kind"], final.policy["alerts"]) == ("abstain", 0)
    assert "abstains" in repr(final)


def test_final_without_a_holdout_registers_the_fold_result(tmp_path):
    unsealed = make_project(tmp_path, JOBS, make_jobs(), split={"test": 0})
    final = unsealed.final()
    assert (final.rows["train"], final.rows["test"], final.score) == (1200, 0, unsealed.run().score)
    assert unsealed.final().model == "M01"
