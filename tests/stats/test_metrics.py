import math
from itertools import pairwise, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metric_context import make_metric
from sklearn import metrics as sk
from sklearn.metrics import mean_pinball_loss

from knownby.errors import BadInput
from knownby.stats import METRICS, metric_named

probabilities = st.sampled_from([0, 0.25, 0.5, 1]) | st.floats(0, 1)
numbers = st.floats(-1e6, 1e6)


def generate_columns(*strategies, min_size=1, max_size=30):
    rows = st.lists(st.tuples(*strategies), min_size=min_size, max_size=max_size)
    return rows.map(lambda rows: np.array(rows, dtype=float).T)


def compute_score(name, y, p, capacity=None, cutoffs=None):
    return metric_named(name, capacity).score(np.array(y, float), np.array(p, float), cutoffs)


def make_noisy_scores(rows, seed=0):
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.3).astype(float)
    return y, 1 / (1 + np.exp(0.5 - y - random.normal(size=rows)))


@given(generate_columns(st.booleans(), probabilities).filter(lambda table: 0 < table[0].mean() < 1))
def test_binary_metrics_equal_scikit_learn(table):
    y, p = table
    expected = {
        "accuracy": sk.accuracy_score(y, p >= 0.5),
        "roc_auc": sk.roc_auc_score(y, p),
        "average_precision": sk.average_precision_score(y, p),
        "log_loss": sk.log_loss(y, p),
        "brier": sk.brier_score_loss(y, p),
    }
    assert {name: compute_score(name, y, p) for name in expected} == pytest.approx(
        expected, rel=1e-9
    )


@given(
    generate_columns(
        st.integers(0, 2), st.integers(0, 4), st.integers(0, 4), st.integers(1, 4), min_size=3
    )
)
def test_multiclass_metrics_equal_scikit_learn(table):
    y, p = table[0], (table[1:] / table[1:].sum(axis=0)).T
    y[:3] = 0, 1, 2
    expected = {
        "accuracy": sk.accuracy_score(y, p.argmax(axis=1)),
        "roc_auc": sk.roc_auc_score(y, p, multi_class="ovr"),
        "average_precision": sk.average_precision_score(y, p),
        "log_loss": sk.log_loss(y, p),
        "brier": sk.brier_score_loss(y, p),
    }
    assert {name: compute_score(name, y, p) for name in expected} == pytest.approx(
        expected, rel=1e-9
    )


@given(generate_columns(numbers, numbers))
def test_regression_metrics_equal_scikit_learn(table):
    assert compute_score("mae", *table) == pytest.approx(sk.mean_absolute_error(*table), rel=1e-9)
    assert compute_score("rmse", *table) == pytest.approx(
        sk.root_mean_squared_error(*table), rel=1e-9
    )


@given(
    generate_columns(st.booleans(), probabilities, st.integers(0, 2), max_size=6), st.integers(1, 3)
)
def test_precision_is_the_mean_over_all_tie_orders(table, capacity):
    y, p, cutoffs = table[0], table[1], np.sort(table[2]).astype(np.int64)
    true_positives = slot_count = 0
    for cutoff in set(cutoffs):
        rows = np.flatnonzero(cutoffs == cutoff)
        queues = [sorted(order, key=lambda row: -p[row])[:capacity] for order in permutations(rows)]
        true_positives += np.mean([y[queue].sum() for queue in queues])
        slot_count += len(queues[0])
    assert compute_score("precision_at_capacity", y, p, capacity, cutoffs) == pytest.approx(
        true_positives / slot_count
    )


def test_precision_of_tied_rows_is_independent_of_order():
    for shift in range(10):
        y = np.roll([1] * 3 + [0] * 7, shift)
        assert compute_score("precision_at_capacity", y, [0.5] * 10, 3) == pytest.approx(0.3)


@pytest.mark.parametrize(("fraction", "slot_count"), [(0.29, 29), (0.299, 29), (0.001, 1)])
def test_fractional_capacity_rounds_down_to_at_least_one_row(fraction, slot_count):
    rank = np.arange(100)
    assert (
        compute_score("precision_at_capacity", rank == 0, -rank, fraction, rank // 10)
        == 1 / slot_count
    )


def test_unknown_class_is_always_misclassified():
    p = [[0.0, 1.0]]
    assert compute_score("accuracy", [-1], p) == 0
    assert compute_score("log_loss", [-1], p) == compute_score("log_loss", [0], p)
    assert compute_score("brier", [-1], p) == compute_score("brier", [0], p)


def test_multiclass_auc_averages_the_classes_present():
    p = [[0.6, 0.3, 0.1], [0.2, 0.4, 0.4], [0.1, 0.5, 0.4]]
    assert compute_score("roc_auc", [0, 1, -1], p) == (1 + 0.5) / 2


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(("y", "p"), [([], []), ([0, 1], [0.5, math.nan])])
def test_score_is_nan_for_empty_input_or_missing_prediction(name, y, p):
    assert math.isnan(compute_score(name, y, p, capacity=1))


@pytest.mark.parametrize("p", [[0.2, 0.7], [[0.8, 0.2], [0.3, 0.7]]])
@pytest.mark.parametrize("label", [0, 1])
def test_auc_of_one_class_is_not_defined(label, p):
    assert math.isnan(compute_score("roc_auc", [label, label], p))


@pytest.mark.parametrize("name", METRICS)
def test_gain_is_positive_for_the_better_predictions(name):
    (metric, context), (y, p) = make_metric(name, 0.2, np.zeros(200)), make_noisy_scores(200)
    assert metric.compute_gain(metric.score(y, y, context), metric.score(y, p, context)) > 0


def test_forecast_metrics_equal_their_definitions():
    (y, p), levels = make_noisy_scores(300), (0.1, 0.9)
    pinball, context = make_metric("pinball", None, y)
    scale, series = context.T
    roots = [np.sqrt(np.mean(((y - p) ** 2 / scale)[series == n])) for n in range(3)]
    quantiles = np.column_stack([p - 0.3, p + 0.3])
    losses = [mean_pinball_loss(y, q, alpha=a) for q, a in zip(quantiles.T, levels, strict=True)]
    assert compute_score("wape", y, p) == pytest.approx(np.abs(y - p).sum() / y.sum())
    assert compute_score("mase", y, p, None, context) == pytest.approx(np.mean(abs(y - p) / scale))
    assert compute_score("rmsse", y, p, None, context) == pytest.approx(np.mean(roots))
    assert pinball.score(y, quantiles) == pytest.approx(np.mean(losses))


@pytest.mark.parametrize(
    ("name", "capacity"), [*((name, 0.2) for name in METRICS), ("precision_at_capacity", 100)]
)
def test_contributions_predict_the_effect_of_leaving_rows_out(name, capacity):
    y, p = make_noisy_scores(10_000)
    metric, cutoffs = make_metric(name, capacity, np.arange(len(y)) // 500)
    score, contributions = metric.measure(y, p, cutoffs)
    assert contributions.mean() == pytest.approx(score)
    exact, linear = [], []
    for start, stop in pairwise(range(0, len(y) + 1, 500)):
        kept = np.r_[:start, stop : len(y)]
        exact.append(metric.score(y[kept], p[kept], cutoffs[kept]))
        linear.append(contributions[kept].mean())
    assert np.std(np.subtract(exact, linear)) < 0.35 * np.std(exact)


def test_unknown_metric_suggests_closest_name():
    with pytest.raises(BadInput, match="Did you mean 'roc_auc'"):
        metric_named("rocauc")


@pytest.mark.parametrize("capacity", [None, 0, -1, 2.5, math.nan, math.inf])
def test_precision_rejects_invalid_capacity(capacity):
    with pytest.raises(BadInput, match=r"\[policy\] capacity"):
        metric_named("precision_at_capacity", capacity)
