import numpy as np
import polars as pl
import pytest
from pydantic import TypeAdapter

from knownby.data.labels import Target
from knownby.models import linear
from knownby.models.encoding import OrdinalEncoder
from knownby.models.families import FAMILIES, Predictor, fit_predictor
from knownby.models.smoothing import STATISTICAL_FAMILIES
from knownby.models.training_set import TrainingSet
from knownby.results.model_config import ModelConfig

ADAPTER = TypeAdapter(Predictor)
NAMES = [
    *(name for name in FAMILIES if name not in STATISTICAL_FAMILIES),
    "sklearn.tree.DecisionTreeRegressor",
    "lightgbm.LGBMRegressor",
]
FEATURE, NOISE = np.random.default_rng(0).normal(size=(2, 800))
LABELS = 3 * FEATURE + NOISE / 2


def make_training_set(table, y, offset_features=()):
    time, target = np.arange(len(y)), Target("y", "regression")
    return TrainingSet(
        table, y, np.ones(len(y)), time, time + 1, target, "mae", None, offset_features
    )


def compute_mae(name, feature, labels, **baseline):
    table = pl.DataFrame({"x": feature, **baseline})
    training_set = make_training_set(
        table[:600], labels[:600], (tuple(baseline),) if baseline else ()
    )
    stored = ADAPTER.dump_json(fit_predictor(ModelConfig(name), training_set))
    predictor = ADAPTER.validate_json(stored, context={"trusted_packages": {"lightgbm"}})
    return np.abs(predictor.predict(table[600:]) - labels[600:]).mean()


@pytest.mark.parametrize("name", NAMES)
def test_an_offset_in_a_feature_or_label_does_not_change_the_score(name):
    expected = pytest.approx(compute_mae(name, FEATURE, LABELS), rel=0.05)
    for offset in (1e7, -1e9, 1.7e12):
        assert compute_mae(name, FEATURE + offset, LABELS) == expected
        assert compute_mae(name, FEATURE, LABELS + offset) == expected


@pytest.mark.parametrize("name", ["forest", "boosting"])
@pytest.mark.parametrize("offset", [1e9, 1.7e12])
def test_a_label_offset_does_not_change_the_score_of_residual_trees(name, offset):
    expected = compute_mae(name, FEATURE, LABELS + 1e3, last=FEATURE + 1e3)
    actual = compute_mae(name, FEATURE, LABELS + offset, last=FEATURE + offset)
    assert actual == pytest.approx(expected, rel=0.05)


def test_only_columns_that_float32_would_merge_get_an_offset():
    is_positive = FEATURE > 0
    columns = {
        "latitude": 40.7 + FEATURE / 20,
        "epoch_seconds": 1.7e9 + FEATURE * 1e7,
        "rounding_error": np.where(is_positive, 0.1 + 0.2, 0.3),
        "id": 1e15 + is_positive,
        "two_clusters": NOISE + 1e9 * is_positive,
    }
    assert OrdinalEncoder.fit(pl.DataFrame(columns)).offsets.keys() == {"id", "two_clusters"}


def test_the_dual_ridge_solution_equals_the_primal(monkeypatch):
    table = pl.from_numpy(np.random.default_rng(0).normal(size=(30, 50)))
    training_set = make_training_set(table, LABELS[:30])
    expected = linear.fit_linear(training_set, {"alpha": 0.002}).slopes
    monkeypatch.setattr(linear, "_MAX_PRIMAL_COLUMNS", 0)
    np.testing.assert_allclose(
        linear.fit_linear(training_set, {"alpha": 0.002}).slopes, expected, rtol=1e-9
    )
