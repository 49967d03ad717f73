from functools import partial

import numpy as np
import pytest
from metric_context import make_metric
from sklearn import metrics

from knownby import BadInput
from knownby.stats import metric_named, paired_test
from knownby.stats.function_metrics import make_function_metric
from knownby.stats.metrics import METRICS

DAY = 86_400_000_000


def make_rows(row_count=600):
    random = np.random.default_rng(0)
    y = (random.random(row_count) < 0.4) * 1.0
    good, poor = (1 / (1 + np.exp(s * (0.5 - y) + random.normal(size=row_count))) for s in (3, 1))
    return y, good, poor, random.integers(4, size=row_count) * 1.0


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
        ("log_loss", metrics.log_loss),
        ("brier", metrics.brier_score_loss),
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
        ("accuracy", lambda y, p, **options: metrics.accuracy_score(y, p >= 0.5, **options)),
        ("f1", lambda y, p, **options: metrics.f1_score(y, p >= 0.5, **options)),
    ],
)
def test_weighted_score_equals_scikit_learn(name, reference):
    y, p, _, weights = make_rows()
    score, contributions = metric_named(name).measure(y, p, None, weights)
    assert score == pytest.approx(reference(y, p, sample_weight=weights))
    assert contributions.mean() == pytest.approx(score)


def test_multiclass_f1_is_the_macro_average():
    random = np.random.default_rng(0)
    y, p = random.integers(3, size=200), random.dirichlet(np.ones(3), 200)
    expected = metrics.f1_score(y, p.argmax(axis=1), average="macro")
    assert metric_named("f1").score(y * 1.0, p) == pytest.approx(expected)


@pytest.mark.parametrize("name", sorted(METRICS.keys() - {"precision_at_capacity", "pinball"}))
def test_integer_weights_equal_repeated_rows(name):
    y, p, _, weights = make_rows()
    (metric, context), index = (
        make_metric(name, None, y),
        np.repeat(range(600), weights.astype(int)),
    )
    expected = metric.score(y[index], p[index], context[index])
    assert metric.score(y, p, context, weights) == pytest.approx(expected)


def test_weights_decide_a_paired_test_over_folds():
    y, good, poor, _ = make_rows(4000)
    is_even, index = np.arange(4000) % 2 == 0, np.arange(4000)
    pair = np.where(is_even, good, poor), np.where(is_even, poor, good)
    test = partial(
        paired_test, metric_named("roc_auc"), y, *pair, index // 20 * DAY, folds=index // 1000
    )
    verdicts = [test(weights=w).verdict for w in (None, 1 + 9.0 * is_even, 10 - 9.0 * is_even)]
    assert verdicts == ["tie", "better", "worse"]


@pytest.mark.parametrize(
    ("function", "task", "name"),
    [
        (metrics.mean_absolute_error, "regression", "mae"),
        (metrics.f1_score, "binary", "f1"),
        (lambda y, p: np.mean(y == p), "binary", "accuracy"),
        (metrics.brier_score_loss, "binary", "brier"),
    ],
)
def test_function_gives_the_test_of_the_equal_built_in_metric(function, task, name):
    y, good, poor, _ = make_rows(2000)
    metric = make_function_metric("own", function, task, 2 * (task == "binary"), is_weighted=False)
    own, expected = (
        paired_test(m, y, good, poor, np.arange(2000) // 10 * DAY)
        for m in (metric, metric_named(name))
    )
    assert (own.verdict, own.difference) == ("better", pytest.approx(expected.difference))
    assert np.ptp(own.interval) == pytest.approx(np.ptp(expected.interval), rel=0.5)


@pytest.mark.parametrize(
    ("function", "is_weighted", "cause"),
    [
        (lambda y, p: 1, False, "for bad ones too"),
        (lambda y: 1, False, "raised TypeError"),
        (lambda y, p: abs(y - p).mean(), True, "no parameter sample_weight"),
    ],
)
def test_unusable_function_is_refused(function, is_weighted, cause):
    with pytest.raises(BadInput, match=cause):
        make_function_metric("own", function, "regression", 0, is_weighted=is_weighted)
