import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metric_context import make_metric
from scipy import signal, stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from knownby.stats import METRICS, metric_named, paired_test, score_folds
from knownby.stats.paired import draw_blocks, resample_auc_differences

DAY = 86_400_000_000
ACCURACY, AUC, MAE = map(metric_named, ["accuracy", "roc_auc", "mae"])


def make_predictions(rows=2000):
    random = np.random.default_rng(0)
    y = (random.random(rows) < 0.3).astype(float)
    good, poor = (1 / (1 + np.exp(s * (0.5 - y) + random.normal(size=rows))) for s in (2, 0.5))
    return y, good, poor, np.arange(rows) // 10 * DAY


def compare_gains(gains, times, **options):
    """Test two models whose absolute errors differ by `gains`."""
    y = np.zeros(len(gains))
    return paired_test(MAE, y, 100 - gains, y + 100, times, **options)


def simulate_overlapping_gains(random, cutoffs, step_days, horizon):
    """Return gains of variance 1 with the maximum autocorrelation for `horizon` days."""
    daily = random.normal(size=cutoffs * step_days + horizon)
    sums = np.convolve(daily, np.ones(horizon), "valid")
    return sums[: cutoffs * step_days : step_days] / math.sqrt(horizon)


@pytest.mark.parametrize("name", METRICS)
def test_verdict_is_antisymmetric(name):
    y, good, poor, times = make_predictions()
    metric, context = make_metric(name, 2, times)
    groups = {"folds": np.digitize(times, [30 * DAY, 120 * DAY]), "context": context}
    forward = paired_test(metric, y, good, poor, times, **groups)
    backward = paired_test(metric, y, poor, good, times, **groups)
    assert (forward.verdict, backward.verdict) == ("better", "worse")
    assert forward.interval == (-backward.interval[1], -backward.interval[0])
    scores = (score_folds(metric, y, p, **groups) for p in (good, poor))
    assert forward.difference == metric.compute_gain(*scores)


def test_multiclass_auc_is_compared_like_binary():
    y, good, poor, times = make_predictions()
    binary = paired_test(AUC, y, good, poor, times)
    columns = paired_test(AUC, y, np.c_[1 - good, good], np.c_[1 - poor, poor], times)
    assert columns.interval == pytest.approx(binary.interval, abs=1e-3)


def test_folds_are_weighted_by_rows_and_skipped_if_single_class():
    y = np.array([0, 1, 0, 0, 0, 0, 1, 1], float)
    p = np.array([0.8, 0.9, 0.5, 0.5, 0.4, 0.3, 0.2, 0.1])
    assert score_folds(AUC, y, p, np.array([0, 0, 1, 1, 2, 2, 2, 2])) == pytest.approx(2 / 6)
    y, good, poor, times = make_predictions()
    y[:500] = 0
    assert paired_test(AUC, y, good, poor, times, folds=times // (50 * DAY)).verdict == "better"


@pytest.mark.parametrize("name", METRICS)
def test_identical_predictions_tie_exactly(name):
    y, good, _, times = make_predictions()
    metric, context = make_metric(name, 0.1, times)
    result = paired_test(metric, y, good, good, times, context=context)
    assert (result.verdict, result.interval) == ("tie", (0, 0))


def test_rounding_error_is_a_tie():
    assert compare_gains(np.full(100, 1e-13), np.arange(100)).verdict == "tie"


@pytest.mark.parametrize(("days", "span"), [(1, 0), (2, 0), (20, 30)])
def test_short_period_ties_with_infinite_interval(days, span):
    times = np.arange(days).repeat(50) * DAY
    result = compare_gains(np.ones(len(times)), times, span=span * DAY)
    assert (result.verdict, result.interval) == ("tie", (-math.inf, math.inf))


@pytest.mark.parametrize("rows", [0, 100])
def test_an_undefined_metric_ties(rows):
    y, good, poor, times = make_predictions(rows)
    result = paired_test(AUC, y * 0, good, poor, times)
    assert result.verdict == "tie"
    assert np.isnan([result.difference, *result.interval]).all()


def test_auc_with_two_positives_ties():
    y, noise = np.zeros(2000), np.random.default_rng(0).random(2000)
    y[[300, 1500]] = 1
    assert paired_test(AUC, y, noise + y, noise - y, np.arange(2000)).verdict == "tie"


def test_models_scored_on_different_folds_are_not_compared():
    y, good, poor, times = make_predictions()
    good[0] = math.nan
    assert paired_test(MAE, y, good, poor, times, folds=times // (50 * DAY)).verdict == "tie"


@pytest.mark.parametrize("alpha", [0.05, 0.2])
def test_interval_equals_t_interval_on_independent_days(alpha):
    gains = np.random.default_rng(0).normal(size=6)
    expected = stats.ttest_1samp(gains, 0).confidence_interval(1 - alpha)
    result = compare_gains(gains.repeat(30), np.arange(6).repeat(30) * DAY, alpha=alpha)
    assert result.interval == pytest.approx(expected, abs=0.01)
    assert (result.block, result.blocks) == (DAY, 6)


@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 50), st.integers(0, 3)),
        min_size=1,
        max_size=30,
    ),
    st.integers(0, 30),
)
def test_resampled_auc_equals_scikit_learn_with_weights(rows, second_fold):
    y, candidate, reference, blocks = np.array(rows).T
    folds, draws = (np.arange(len(y)) >= second_fold).astype(int), draw_blocks(4, resample_count=2)
    actual = resample_auc_differences(y, candidate, reference, blocks, draws, folds)
    for draw, difference in zip(draws, actual, strict=True):
        total = weight = 0
        for weights in (draw[blocks] * (folds == fold) for fold in (0, 1)):
            if len(set(y[weights > 0])) == 2:
                first, second = (
                    roc_auc_score(y, p, sample_weight=weights) for p in (candidate, reference)
                )
                total += weights.sum() * (first - second)
                weight += weights.sum()
        assert difference == pytest.approx(total / weight if weight else math.nan, nan_ok=True)


def test_resampled_auc_equals_scipys_bootstrap_from_the_same_seed():
    y, good, poor, times = make_predictions(100)
    block_rows = np.arange(100).reshape(10, 10)

    def compute_gain(blocks):
        rows = block_rows[blocks].ravel()
        return AUC.score(y[rows], good[rows]) - AUC.score(y[rows], poor[rows])

    expected = stats.bootstrap(
        [np.arange(10)], compute_gain, n_resamples=50, method="percentile", rng=0
    )
    actual = resample_auc_differences(y, good, poor, times // DAY, draw_blocks(10, 50))
    assert actual == pytest.approx(expected.bootstrap_distribution)


def test_slowly_drifting_gain_is_detected():
    gains = np.random.default_rng(0).normal(size=20_000) + np.repeat(
        [0, 0, 0.6], [7000, 7000, 6000]
    )
    assert compare_gains(gains, np.arange(len(gains)) * DAY // 48).verdict == "better"


@pytest.mark.parametrize("correlation", [0, 0.95])
def test_false_positive_rate_with_autocorrelated_errors(correlation):
    series = signal.lfilter(
        [1], [1, -correlation], np.random.default_rng(0).normal(size=(200, 2000))
    )
    verdicts = Counter(compare_gains(gains, np.arange(2000)).verdict for gains in series)
    assert verdicts["tie"] >= 0.9 * len(series)


@pytest.mark.parametrize(
    ("cutoffs", "step_days", "horizon", "gain"), [(12, 7, 30, 4), (200, 1, 14, 2)]
)
def test_false_positive_rate_and_power_with_overlapping_labels(cutoffs, step_days, horizon, gain):
    random, times = np.random.default_rng(0), np.arange(cutoffs) * step_days * DAY

    def compute_verdict_rate(verdict, shift, draws):
        series = (
            simulate_overlapping_gains(random, cutoffs, step_days, horizon) + shift
            for _ in range(draws)
        )
        results = (compare_gains(gains, times, span=horizon * DAY) for gains in series)
        return np.mean([result.verdict == verdict for result in results])

    assert compute_verdict_rate("tie", 0, draws=200) >= 0.9
    assert compute_verdict_rate("better", gain, draws=30) >= 0.9


@pytest.fixture(scope="module")
def electricity(public_data):
    """Return the last fifth of the labels, and predictions of trees and of persistence."""
    table = pl.read_csv(public_data / "electricity/electricity.csv.gz", infer_schema_length=None)
    inputs, y = table.drop("timestamp", "class").to_numpy(), (table["class"] == "UP").to_numpy()
    train_count = 36_249
    trees = HistGradientBoostingClassifier(random_state=0).fit(
        inputs[:train_count], y[:train_count]
    )
    times = np.arange(len(y) - train_count) * DAY // 48
    return (
        y[train_count:] * 1.0,
        trees.predict_proba(inputs[train_count:])[:, 1],
        y[train_count - 1 : -1] * 1.0,
        times,
    )


def test_default_trees_are_worse_than_persistence_on_electricity(electricity):
    assert paired_test(ACCURACY, *electricity).verdict == "worse"


@pytest.mark.parametrize("days", [1, 7])
def test_false_positive_rate_with_randomly_swapped_real_models(electricity, days):
    y, trees, baseline, times = electricity
    ties = 0
    for swaps in np.random.default_rng(0).random((200, 200)) < 0.5:
        swap = swaps[times // (days * DAY)]
        first, second = np.where(swap, trees, baseline), np.where(swap, baseline, trees)
        ties += paired_test(ACCURACY, y, first, second, times).verdict == "tie"
    assert ties >= 180
