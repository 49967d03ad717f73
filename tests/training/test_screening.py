import numpy as np
import polars as pl
import pytest
from simulated import JOBS, NO_GENERATED_FEATURES, get_findings, make_jobs, make_project

from knownby.data.labels import Target
from knownby.models.training_set import TrainingSet


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr("knownby.models.training_set.LARGE_ROW_COUNT", 2000)
    for module in ("models.trees", "training.backtest"):
        monkeypatch.setattr(f"knownby.{module}.SAMPLE_ROW_COUNT", 1500)


def run_folds(directory, rows, **model):
    return make_project(directory, JOBS | NO_GENERATED_FEATURES | {"model": model}, rows).run()


@pytest.mark.parametrize(
    ("log_odds", "expected"),
    [
        (pl.col("size") * pl.col("noise") * 4, "boosting"),
        (pl.col("size") + pl.col("noise"), "linear"),
    ],
)
def test_a_large_table_runs_only_the_best_family_on_all_folds(tmp_path, log_odds, expected):
    noise = np.random.default_rng(1).logistic(size=8000)
    late = pl.when(log_odds > noise).then(pl.lit("late")).otherwise(pl.lit("fine"))
    result = run_folds(tmp_path, make_jobs(8000).with_columns(late=late))
    assert list(result.candidates) == [expected]
    assert ("screened", None) in get_findings(result)


def test_listed_candidates_are_all_scored(tmp_path):
    result = run_folds(tmp_path, make_jobs(4000), candidates=["linear", "boosting"])
    assert list(result.candidates) == ["linear", "boosting"]
    assert ("screened", None) not in get_findings(result)


def test_a_sample_keeps_a_rare_class_and_its_rate():
    time = np.arange(100_000)
    y, target = (time % 1000 == 0) * 1.0, Target("y", "binary", ("no", "yes"))
    rows = TrainingSet(
        pl.DataFrame({"x": time}), y, np.ones(len(y)), time, time, target, "brier", 0
    )
    sample = rows.draw_sample(5000)
    assert sample.y.sum() == 100
    assert len(sample.y) == pytest.approx(5000, rel=0.1)
    assert sample.compute_default()[0] == pytest.approx(0.001, rel=0.1)
