from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from texts import make_sentences

from knownby.data.labels import Target
from knownby.features.definitions import ColumnFeature
from knownby.models.baseline_predictor import BaselinePredictor
from knownby.models.contributions import compute_contributions
from knownby.models.families import fit_predictor
from knownby.models.model import Model
from knownby.models.training_set import TrainingSet
from knownby.results.model_config import ModelConfig

CLASSES = {"binary": ("a", "b"), "multiclass": ("a", "b", "c"), "regression": ()}
CONFIGS = [
    ModelConfig("linear"),
    ModelConfig("forest", {"rounds": 8, "feature_fraction_bynode": 1}),
    boosting := ModelConfig("boosting", {"rounds": 20, "feature_fraction": 1}),
    ModelConfig("svm", {"components": 30}),
    ModelConfig("blend", members=(ModelConfig("linear"), boosting)),
]


def make_training_set(task, row_count=300):
    rng, time = np.random.default_rng(0), np.arange(row_count)
    size, noise, error = rng.normal(size=(3, row_count))
    table = pl.DataFrame({"constant": 1.0, "size": size, "team": rng.choice(["x", "y"], row_count)})
    table = table.with_columns(noise=pl.Series(np.where(noise > 0, noise, np.nan)).fill_nan(None))
    y = (2 * size + error / 2).clip(0)
    if task != "regression":
        y = np.digitize(y, [0.1] if task == "binary" else [0.1, 1.5]) * 1.0
    target, metric = Target("y", task, CLASSES[task]), "log_loss" if CLASSES[task] else "mae"
    return TrainingSet(table, y, np.ones(row_count), time, time + 1, target, metric, 7)


def explain_rows(predictor, training_set):
    """Return the contributions by feature, after checking their sum and batch independence."""
    table = training_set.table
    features = tuple(ColumnFeature(name, "number") for name in table.columns)
    model = Model(ModelConfig("test"), training_set.target, features, predictor)
    rows, row = (pl.DataFrame([c[:n] for c in table] or None, height=n) for n in (60, 1))
    result, raw = compute_contributions(model, rows, table), model.predict_raw(rows)
    np.testing.assert_array_equal(result["raw_prediction"], raw if raw.ndim == 1 else raw.max(1))
    total = result.drop("raw_prediction").sum_horizontal()
    np.testing.assert_allclose(total, result["raw_prediction"], rtol=1e-9, atol=1e-10)
    assert_frame_equal(compute_contributions(model, row, table), result[0], rel_tol=1e-9)
    return {name: result[f"contribution_{name}"].to_numpy() for name in table.columns}


def find_strongest(contributions):
    return max(contributions, key=lambda name: np.abs(contributions[name]).mean())


@pytest.mark.parametrize("task", CLASSES)
@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.name)
def test_contributions_add_up_and_find_the_informative_feature(config, task):
    training_set = make_training_set(task)
    contributions = explain_rows(fit_predictor(config, training_set), training_set)
    assert find_strongest(contributions) == "size"
    np.testing.assert_allclose(contributions["constant"], 0, atol=1e-12)


def test_text_inputs_count_for_their_column():
    rows = make_training_set("multiclass")
    table = rows.table.drop("size").with_columns(make_sentences(rows.y))
    rows = replace(rows, table=table, text_columns=("note",))
    assert find_strongest(explain_rows(fit_predictor(boosting, rows), rows)) == "note"


def test_offset_of_trees_counts_for_its_columns():
    rows = make_training_set("regression")
    table = rows.table.with_columns(lag=pl.Series(rows.y).set(rows.table["team"] == "x", None))
    table = table.drop("size").with_columns(other_lag=pl.col("lag") + 0.01)
    rows = replace(rows, table=table, offset_features=(("lag", "other_lag"),))
    assert "lag" in find_strongest(explain_rows(fit_predictor(boosting, rows), rows))


@pytest.mark.parametrize("columns", [[], ["size"]])
def test_baseline_contributions_add_up(columns):
    rows = make_training_set("regression")
    rows = replace(rows, table=pl.DataFrame([rows.table[c] for c in columns] or None, height=300))
    baseline = BaselinePredictor(rows.target, rows.compute_default())
    assert list(explain_rows(baseline, rows)) == columns


def test_linear_terms_equal_their_closed_form():
    rows = make_training_set("regression")
    rows = replace(rows, y=3 * rows.table["size"].to_numpy() - 1)
    predictor = fit_predictor(ModelConfig("linear", {"alpha": 0}), rows)
    expected = 3 * (rows.table["size"] - rows.table["size"].mean())[:60]
    np.testing.assert_allclose(explain_rows(predictor, rows)["size"], expected, rtol=0.02)


def test_sampled_values_recover_an_additive_function():
    @dataclass
    class AdditivePredictor:
        def predict(self, table):
            return (table["size"] ** 2 + 5 * (table["team"] == "x").cast(int)).to_numpy()

    rows = make_training_set("regression")
    contributions = explain_rows(AdditivePredictor(), rows)
    assert np.ptp(contributions["size"] - rows.table["size"].to_numpy()[:60] ** 2) < 1e-12
    assert np.ptp(contributions["team"]) == pytest.approx(5)
    assert not contributions["noise"].any()
