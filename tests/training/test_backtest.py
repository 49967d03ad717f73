from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from simulated import (
    DEMAND,
    JOBS,
    NO_GENERATED_FEATURES,
    get_findings,
    make_demand,
    make_jobs,
    make_project,
    read_predictions,
    to_timestamps,
)
from tables import load_tables

from knownby.results.model_config import ModelConfig
from knownby.training.backtest import FitCache
from knownby.training.folds import prepare_development
from knownby.training.trainer import train_model


def test_baselines_match_a_reference_implementation(tmp_path):
    rows = make_demand().filter(pl.int_range(pl.len()) % 37 != 5)
    result = make_project(tmp_path, DEMAND, rows, target={"delay": "3h"}).final()
    counts = dict(rows.select("at", "count").rows())
    test = list(counts)[int(0.8 * len(counts)) :]

    def get_known_labels(at):
        return [count for time, count in counts.items() if time + timedelta(hours=3) <= at]

    median = np.quantile(get_known_labels(test[0]), 0.5, method="inverted_cdf")
    baselines = {
        "median": lambda at: median,
        "persistence": lambda at: get_known_labels(at)[-1],
        "day_ago": lambda at: counts.get(at - timedelta(days=1), median),
        "week_ago": lambda at: counts.get(at - timedelta(days=7), median),
    }
    expected = {
        name: np.mean([abs(baseline(at) - counts[at]) for at in test])
        for name, baseline in baselines.items()
    }
    assert result.baselines == pytest.approx(expected, rel=1e-9)


def test_pending_labels_are_counted_and_excluded_from_fits_and_scores(tmp_path):
    rows = make_jobs().with_columns(
        pl.when(pl.col("job") < "01150").then(pl.col("late", "closed")).name.keep()
    )
    result = make_project(tmp_path, JOBS, rows).final()
    assert result.rows["pending"] >= 50
    assert result.rows["test"] + result.rows["pending"] == 240
    assert result.rows["train"] == rows.filter(pl.col("closed") <= rows["at"][960]).height
    assert read_predictions(result)["label"].null_count() == 50


@pytest.mark.parametrize("calibration", ["auto", "none"])
def test_early_positive_labels_do_not_bias_the_predicted_rate(tmp_path, calibration):
    rng = np.random.default_rng(0)
    at, late = np.arange(12_000) / 5, rng.random(12_000) < 0.1
    rows = pl.DataFrame(
        {
            "at": to_timestamps(at),
            "x": late + rng.normal(size=12_000),
            "late": late,
            "closed": to_timestamps(at + np.where(late, 24, 14 * 24)),
        }
    )
    base = {"rows": {"time": "at"}, "target": {"column": "late", "known_at": "closed"}}
    model = {"candidates": "linear", "calibration": calibration}
    result = make_project(tmp_path, base, rows, model=model, features={"history": False}).final()
    assert read_predictions(result)["prediction"].mean() == pytest.approx(0.1, abs=0.01)


def test_single_class_fold_has_no_score_and_other_folds_do(tmp_path):
    rows = make_jobs().with_columns(
        late=pl.when(pl.col("job").is_between(pl.lit("00570"), pl.lit("00740")))
        .then(pl.lit("fine"))
        .otherwise("late")
    )
    result = make_project(tmp_path, JOBS, rows).run()
    assert [score is None for score in result.folds["linear"]] == [False, True, False, False]
    assert result.score > 0.7


def test_large_table_is_sampled_with_a_finding(tmp_path, monkeypatch):
    monkeypatch.setattr("knownby.training.sampling.MAX_ROWS", 500)
    project = make_project(tmp_path, JOBS, make_jobs())
    assert ("sampled", None) in get_findings(project.run())
    final = project.final()
    assert (final.rows["test"], final.verdict) == (240, "better")
    assert 400 < final.rows["train"] < 600


def test_calibration_does_not_correct_a_fall_of_the_base_rate_twice():
    rows, random = make_jobs(3000), np.random.default_rng(1)
    level = np.interp(np.arange(3000), [1400, 2400], [1.5, -1.5])
    truth = 1 / (1 + np.exp(-level - rows["size"].to_numpy()))
    rows = rows.with_columns(
        at=pl.col("at") + pl.duration(minutes=pl.Series(random.integers(-59, 59, 3000))),
        late=np.where(random.random(3000) < truth, "late", "fine"),
    )
    development = prepare_development(load_tables(JOBS | NO_GENERATED_FEATURES, rows))
    model = train_model(development, ModelConfig("linear"), FitCache())
    inputs = development.sample.build_inputs(model.features, np.arange(2400, 3000))
    predictions = model.predict(inputs)
    assert predictions.values.mean() == pytest.approx(predictions.raw.mean(), abs=0.02)
    assert predictions.values.mean() == pytest.approx(truth[2400:].mean(), abs=0.06)
