import numpy as np
import polars as pl
import pytest
from simulated import (
    JOBS,
    get_day,
    make_jobs,
    make_project,
    read_predictions,
)
from tables import load_tables

from knownby import BadInput
from knownby.stats import metric_named
from knownby.training.evaluation import EvaluationSet
from knownby.training.model_selection import has_clear_lead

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


@pytest.mark.parametrize("family", ["linear", "forest", "boosting", "svm"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_each_family_fits_each_task_reproducibly_and_verifies(tmp_path, family, task):
    rows = make_jobs(700).with_columns(pl.when(pl.col("noise") < 1).then("noise").alias("noise"))
    noisy_size = pl.col("size") + pl.Series(np.random.default_rng(1).normal(0, 0.4, 700))
    label = {
        "binary": noisy_size > 0,
        "multiclass": pl.when(noisy_size < -0.5)
        .then(pl.lit("low"))
        .when(noisy_size < 0.5)
        .then(pl.lit("mid"))
        .otherwise(pl.lit("high")),
        "regression": 10 * noisy_size,
    }[task]
    base = {
        "rows": JOBS["rows"],
        "target": {"column": "late", "known_at": "closed"},
        "split": {"folds": 2},
    }
    results = []
    for name in ("first", "second"):
        project = make_project(
            tmp_path / name, base, rows.with_columns(late=label), model={"candidates": family}
        )
        results.append(project.final())
    assert (results[0].target["task"], results[0].chosen, results[0].verdict) == (
        task,
        family,
        "better",
    )
    assert read_predictions(results[0]).equals(read_predictions(results[1]))
    assert project.verify().ok


def make_autocorrelated_jobs():
    flips = np.random.default_rng(0).random(1500) < 0.05
    return make_jobs(1500).with_columns(late=np.cumsum(flips) % 2).drop("closed")


AUTOCORRELATED = {
    "rows": JOBS["rows"],
    "target": {"column": "late", "delay": "1h"},
    "features": {"history": False},
    "model": {"metric": "accuracy"},
}


def test_winning_baseline_is_selected_and_served(tmp_path):
    rows = make_autocorrelated_jobs()
    project = make_project(tmp_path, AUTOCORRELATED, rows, model={"candidates": "linear"})
    assert (project.run().verdict, project.run().chosen) == ("worse", "persistence")
    final = project.final()
    assert final.score == final.baselines["persistence"] > 0.9
    assert project.promote().promoted
    served = read_predictions(project.score(rows.tail(50).drop("late")))
    assert served["prediction"].to_list() == rows["late"][-51:-1].to_list()


def test_explicit_estimator_is_selected_even_if_it_loses(tmp_path):
    model = {"estimator": "sklearn.tree.DecisionTreeClassifier", "params": {"max_depth": 2}}
    project = make_project(tmp_path, AUTOCORRELATED, make_autocorrelated_jobs(), model=model)
    final = project.final()
    assert (final.chosen, final.verdict) == ("DecisionTreeClassifier", "worse")
    assert not project.promote().promoted
    assert project.promote(override="for the test").override == "for the test"


def test_search_respects_the_trial_budget_and_is_reproducible(tmp_path):
    model = {"candidates": ["linear", "svm"], "trials": 4}
    first, second = (
        make_project(tmp_path / name, JOBS, make_jobs(500), model=model).run() for name in "ab"
    )
    assert first.search["settings_tried"] == 2 + 4
    assert select_results(first) == select_results(second)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"metric": "mae"}, "mae"),
        ({"params": {"alpa": 1}}, "Did you mean 'alpha'"),
        ({"params": {"alpha": "much"}}, "alpha"),
        ({"candidates": "boosting", "params": {"num_leaves": -3}}, "num_leaves"),
        ({"estimator": "sklearn.ensemble.RandomForrestClassifier"}, "RandomForestClassifier"),
        ({"estimator": "sklearn.linear_model.Ridge"}, "classifier"),
        ({"estimator": "os.system"}, "no scikit-learn estimator 'system'"),
    ],
)
def test_invalid_model_spec_is_rejected_with_its_cause(tmp_path, model, cause):
    with pytest.raises(BadInput, match=cause):
        make_project(tmp_path, JOBS, make_jobs(300), model=model).run()
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("row_count", "noise", "scale", "expected"),
    [
        pytest.param(1000, 0.3, 0.997, False, id="small lead within noise"),
        pytest.param(1000, 0.0, 0.99, True, id="small significant lead"),
        pytest.param(2, 0.0, 0.99, False, id="small lead on too few blocks"),
        pytest.param(2, 0.0, 0.9, True, id="decisive lead on too few blocks"),
    ],
)
def test_a_family_replaces_the_blend_only_with_a_clear_lead(row_count, noise, scale, expected):
    data = load_tables(JOBS, make_jobs(), get_day(200))
    evaluation = EvaluationSet(
        data.rows.head(row_count), np.zeros(row_count), data.spec, metric_named("mae")
    )
    errors = np.random.default_rng(0).normal(0, noise, row_count)
    blend, family = np.full(row_count, 1.0), scale + errors - errors.mean()
    assert evaluation.score(family) < evaluation.score(blend)
    assert has_clear_lead(evaluation, family, blend) == expected
