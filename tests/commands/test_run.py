import numpy as np
import polars as pl
import pytest
from simulated import (
    JOBS,
    get_findings,
    make_jobs,
    make_project,
    read_predictions,
)


def test_informative_model_beats_every_baseline(tmp_path):
    result = make_project(tmp_path, JOBS, make_jobs(), baselines={"north": "crew = 'north'"}).run()
    assert (result.verdict, result.metric, result.chosen) == ("better", "roc_auc", "linear")
    assert set(result.baselines) == {
        "majority",
        "persistence",
        "day_ago",
        "week_ago",
        "group_rate",
        "north",
    }
    assert 0.5 < result.baselines["north"] < 0.7 < result.score


def test_model_of_shuffled_labels_is_not_better(tmp_path):
    rows = make_jobs().with_columns(pl.col("late").shuffle(0))
    assert make_project(tmp_path, JOBS, rows).run().verdict != "better"


def test_repeated_run_fits_no_model(tmp_path, monkeypatch):
    project = make_project(tmp_path, JOBS, make_jobs())
    first = project.run()
    monkeypatch.delattr("knownby.training.backtest.fit_predictor")
    assert project.run().to_dict() == first.to_dict()


@pytest.mark.parametrize(("positive", "other"), [("late", "fine"), (False, True), (0, 1)])
def test_probabilities_refer_to_the_positive_label(tmp_path, positive, other):
    rows = make_jobs().with_columns(
        pl.col("late").replace_strict({"late": positive, "fine": other})
    )
    result = make_project(tmp_path, JOBS, rows, target={"positive": positive}).final()
    served = read_predictions(result).with_columns(hit=pl.col("label") == positive)
    assert (
        served.filter("queued")["hit"].mean()
        > 0.6
        > 0.3
        > served.filter(~pl.col("queued"))["hit"].mean()
    )
    assert result.score > 0.75


def test_score_is_identical_across_commands(tmp_path):
    project = make_project(tmp_path, JOBS, make_jobs())
    run, final = project.run(), project.final()
    assert (
        run.score
        == project.log().experiments[0]["mean"]
        == project.freeze().score
        == final.search["chosen_score"]
    )
    assert final.score == project.explain().score == project.report().final["score"]


def test_infinite_inputs_produce_a_finding(tmp_path):
    rows = make_jobs().with_columns(
        size=pl.when(pl.col("job") == "00007").then(np.inf).otherwise("size")
    )
    result = make_project(tmp_path, JOBS, rows).run()
    assert ("not_a_number", "size") in get_findings(result)
    assert result.verdict == "better"
