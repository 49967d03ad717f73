"""The contract of every registered family, the blend and named estimators, on every task."""

import base64
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
import optuna
import polars as pl
import pytest
import skops.io
from pydantic import TypeAdapter
from sklearn.preprocessing import FunctionTransformer

from knownby.data.labels import Target
from knownby.errors import Refused
from knownby.models import families, trees
from knownby.models.base import ModelFamily, Parameter
from knownby.models.estimator_storage import get_trusted_packages
from knownby.models.families import (
    BLEND,
    FAMILIES,
    Predictor,
    fit_predictor,
    make_candidates,
    resolve_config,
    suggest_config,
)
from knownby.models.smoothing import STATISTICAL_FAMILIES
from knownby.models.training_set import TrainingSet
from knownby.results.model_config import ModelConfig
from knownby.spec.schema import ModelSpec

ADAPTER = TypeAdapter(Predictor)
CLASSES = {"binary": ("a", "b"), "multiclass": ("a", "b", "c"), "regression": ()}
CLASSIFIERS = [
    "lightgbm.LGBMClassifier",
    "sklearn.ensemble.GradientBoostingClassifier",
    "sklearn.ensemble.HistGradientBoostingClassifier",
    "sklearn.linear_model.LogisticRegression",
    "sklearn.naive_bayes.GaussianNB",
    "sklearn.neighbors.KNeighborsClassifier",
    "sklearn.svm.SVC",
]
CASES = [
    *(
        (name, task)
        for name in (*FAMILIES, BLEND)
        if name not in STATISTICAL_FAMILIES
        for task in CLASSES
    ),
    *((name, "binary") for name in CLASSIFIERS),
    ("sklearn.linear_model.RidgeClassifier", "binary"),
    ("sklearn.linear_model.RidgeClassifier", "multiclass"),
    ("sklearn.linear_model.Ridge", "regression"),
]
for_all_cases = pytest.mark.parametrize(("name", "task"), CASES)


def make_training_set(task, seed=0, row_count=400):
    random, time = np.random.default_rng(seed), np.arange(row_count)
    size, other, noise = random.normal(size=(3, row_count))
    team = random.choice(["north", "south", "west"], row_count)
    table = pl.DataFrame({"size": size, "team": team, "sparse": other})
    table = table.with_columns(pl.when(pl.col("sparse") > 0).then("sparse"))
    y = 2 * size + (team == "north") + noise / 2
    if task != "regression":
        y = np.digitize(y, [0] if task == "binary" else [-1, 1]) * 1.0
    target, metric = Target("y", task, CLASSES[task]), "log_loss" if CLASSES[task] else "rmse"
    return TrainingSet(table, y, np.ones(row_count), time, time + 1, target, metric, 7)


def make_config(name):
    members = (ModelConfig("linear"), ModelConfig("forest")) if name == BLEND else ()
    return ModelConfig(name, members=members)


@cache
def fit_cached(name, task):
    return fit_predictor(make_config(name), make_training_set(task))


def compute_relative_error(predictor, task):
    """Return the squared error on new rows, divided by that of the best constant."""
    rows = make_training_set(task, seed=1)
    expected = np.eye(3)[rows.y.astype(int)] if task == "multiclass" else rows.y
    return ((predictor.predict(rows.table) - expected) ** 2).mean() / expected.var(axis=0).mean()


@for_all_cases
def test_outperforms_a_constant(name, task):
    assert compute_relative_error(fit_cached(name, task), task) < 0.7


@for_all_cases
def test_predicts_for_missing_unknown_and_extreme_values(name, task):
    table = pl.DataFrame({"size": [None, 1e300], "team": ["east", None], "sparse": [None, -1e300]})
    predicted = fit_cached(name, task).predict(table)
    assert predicted.shape == ((2, 3) if task == "multiclass" else (2,))
    assert np.isfinite(predicted).all()
    if task != "regression":
        assert 0 <= predicted.min() <= predicted.max() <= 1
    if task == "multiclass":
        assert predicted.sum(axis=1) == pytest.approx(1)


@for_all_cases
def test_weights_suppress_mislabelled_rows(name, task):
    rows = make_training_set(task, row_count=900)
    is_correct = np.arange(900) % 3 == 0
    y = np.where(is_correct, rows.y, rows.y.max() + rows.y.min() - rows.y)
    weighted = replace(rows, y=y, weights=np.where(is_correct, 1, 0.001))
    assert compute_relative_error(fit_predictor(make_config(name), weighted), task) < 0.8


@for_all_cases
def test_prediction_is_independent_of_the_batch(name, task):
    predictor, table = fit_cached(name, task), make_training_set(task).table
    assert predictor.predict(table[7:8]) == pytest.approx(predictor.predict(table)[7:8], rel=1e-9)


@for_all_cases
def test_resolved_config_and_seed_reproduce_the_fit(name, task):
    rows = make_training_set(task)
    predictor = fit_predictor(resolve_config(make_config(name), rows), rows)
    assert np.array_equal(predictor.predict(rows.table), fit_cached(name, task).predict(rows.table))


@for_all_cases
def test_json_round_trip_preserves_predictions(name, task):
    predictor, table = fit_cached(name, task), make_training_set(task).table
    context = {"trusted_packages": get_trusted_packages(name)}
    loaded = ADAPTER.validate_json(ADAPTER.dump_json(predictor), context=context)
    assert np.array_equal(loaded.predict(table), predictor.predict(table))


@pytest.mark.parametrize("name", FAMILIES)
def test_search_space_is_within_parameter_bounds(name):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    for _ in range(20):
        config = suggest_config(study.ask(), ModelConfig(name))
        assert make_candidates(ModelSpec(estimator=name, params=config.settings)) == [config]


@dataclass(frozen=True)
class MultiplePredictor:
    factor: float
    type: Literal["multiple"] = "multiple"

    def predict(self, table):
        return table["size"].to_numpy() * self.factor


def test_new_family_needs_only_a_registration(monkeypatch):
    family = ModelFamily(
        "multiple",
        lambda _, settings: MultiplePredictor(settings["factor"]),
        MultiplePredictor,
        {"factor": Parameter(float, 0, 10, default=1.0)},
        lambda trial: {"factor": trial.suggest_float("multiple.factor", 0, 10)},
    )
    monkeypatch.setattr(families, "FAMILIES", {**FAMILIES, family.name: family})
    spec = ModelSpec.model_construct(candidates=("multiple", "linear"), params={"factor": 2.0})
    blend = ModelConfig(BLEND, members=tuple(make_candidates(spec)))
    adapter = TypeAdapter(Predictor)
    stored = adapter.dump_json(fit_predictor(blend, make_training_set("regression")))
    assert adapter.validate_json(stored).members[1] == MultiplePredictor(2.0)


def test_stored_model_with_an_untrusted_function_is_refused():
    stored = ADAPTER.dump_python(fit_cached("sklearn.svm.SVC", "binary"), mode="json")
    content = skops.io.dumps(FunctionTransformer(np.load))
    stored["fitted"]["skops"] = base64.b64encode(content).decode()
    for estimator in (None, "forest", "numpy.factories:make"):
        context = {"trusted_packages": get_trusted_packages(estimator, ["num"])}
        with pytest.raises(Refused, match=r"numpy.*load"):
            ADAPTER.validate_python(stored, context=context)
    for packages in (get_trusted_packages("numpy.Model"), get_trusted_packages(None, ["numpy"])):
        loaded = ADAPTER.validate_python(stored, context={"trusted_packages": packages})
        assert loaded.fitted.func is np.load


def test_early_stopping_validates_on_the_latest_rows(monkeypatch):
    train_booster, calls = trees._train_booster, []

    def record_call(*arguments):
        calls.append(arguments[1::2])
        return train_booster(*arguments)

    monkeypatch.setattr(trees, "_train_booster", record_call)
    fit_predictor(ModelConfig("boosting"), make_training_set("binary"))
    (earlier, latest), (all_rows,) = calls
    assert earlier.known_at.max() <= latest.time.min()
    assert (len(earlier.y), len(latest.y), len(all_rows.y)) == (320, 80, 400)
