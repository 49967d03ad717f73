"""The curves of `final`, and its findings on calibration and the queue."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from simulated import JOBS, get_day, get_findings, make_jobs, make_project
from sklearn.metrics import precision_recall_curve, roc_curve

from knownby.report.charts import build_line_plot
from knownby.report.document import Lines
from knownby.training.summary import MAX_CURVE_POINTS, compute_ranking_curves


@pytest.mark.parametrize("decimals", [1, 6])
def test_curves_lie_on_those_of_scikit_learn(decimals):
    random = np.random.default_rng(0)
    score = random.random(2000).round(decimals)
    y = (random.random(2000) < score) * 1.0
    curves = compute_ranking_curves(y, {"model": score})
    roc = list(zip(*roc_curve(y, score, drop_intermediate=False)[:2], strict=True))
    precision, recall, _ = precision_recall_curve(y, score)
    assert set(curves.roc["model"]) <= set(roc)
    assert set(curves.precision_recall["model"]) <= set(zip(recall, precision, strict=True))
    assert len(curves.roc["model"]) == min(len(roc), MAX_CURVE_POINTS + 1)


def test_vertical_steps_of_a_curve_are_drawn_in_order():
    points = [(0.0, 0.0), (0.0, 0.5), (0.5, 0.5), (0.5, 1.0), (1.0, 1.0)]
    (curve,) = build_line_plot(Lines({"model": points}, "x", "y", diagonal=True)).curves
    assert curve.segments == [[(0, 100), (0, 50), (50, 50), (50, 0), (100, 0)]]


def test_healthy_test_has_curves_and_no_warning(tmp_path):
    project = make_project(tmp_path, JOBS, make_jobs(), split={"folds": 2})
    result = project.final()
    assert not {"calibration", "empty_queue"} & {code for code, _ in get_findings(result)}
    false_rate, true_rate = np.array(result.curves["roc"][result.chosen]).T
    assert np.trapezoid(true_rate, false_rate) == pytest.approx(result.score, abs=0.005)
    assert "false positive rate" in Path(result.report).read_text()
    assert project.final().curves == result.curves


def test_shifted_test_warns_of_calibration_and_an_empty_queue(tmp_path):
    rows = make_jobs().with_columns(pl.col("size") - 9 * (pl.col("at") >= get_day(80)))
    result = make_project(tmp_path, JOBS, rows, split={"folds": 2, "test": "2024-03-21"}).final()
    assert {("calibration", None), ("empty_queue", None)} <= get_findings(result, "warn")
