import math

import numpy as np
import pytest
from metric_context import make_metric
from scipy import stats

from knownby.durations import DAY, WEEK
from knownby.stats import METRICS, metric_named, paired_test, sequential_test

MAE = metric_named("mae")


def compare_gains(gains, per_day=1, test=sequential_test, **options):
    """Test two models whose absolute errors differ by `gains`."""
    y, times = np.zeros(len(gains)), np.arange(len(gains)) * DAY // per_day
    return test(MAE, y, 100 - gains, y + 100, times, **options)


def make_noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def compute_verdict_rate(verdict, series, looks, **options):
    return np.mean(
        [
            any(compare_gains(gains[:n], **options).verdict == verdict for n in looks)
            for gains in series
        ]
    )


@pytest.mark.parametrize("name", METRICS)
def test_verdict_is_antisymmetric(name):
    y = (make_noise(3000) > 0.5).astype(float)
    good, poor = (1 / (1 + np.exp(s * (0.5 - y) + make_noise(3000, s))) for s in (3, 1))
    times = np.arange(3000) // 30 * DAY
    metric, context = make_metric(name, 5, times)
    forward = sequential_test(metric, y, good, poor, times, context=context)
    backward = sequential_test(metric, y, poor, good, times, context=context)
    assert (forward.verdict, backward.verdict) == ("better", "worse")
    assert 0 < forward.interval[0] < forward.difference < forward.interval[1]


def test_worse_takes_days_and_better_takes_five_weeks():
    gains = 5 + make_noise(35 * 24)
    assert compare_gains(-gains[: 3 * 24], 24).verdict == "wait"
    assert compare_gains(-gains[: 5 * 24], 24).verdict == "worse"
    assert compare_gains(gains[:-1], 24).verdict == "wait"
    assert compare_gains(gains, 24).verdict == "better"


def test_mixture_likelihood_ratio_equals_threshold_at_upper_bound():
    gains, alpha = make_noise(12), 0.05
    t = stats.ttest_1samp(gains, compare_gains(gains, alpha=alpha).interval[1]).statistic
    # With a standard normal effect size, t follows Student's distribution scaled by sqrt(n + 1).
    ratio = stats.t.pdf(t, 11, scale=math.sqrt(13)) / stats.t.pdf(t, 11)
    assert ratio == pytest.approx(1 / (2 * alpha))


def test_min_gain_is_the_threshold_for_better_and_for_futility():
    gains = 1 + make_noise(2000) / 2
    verdicts = [
        compare_gains(gains, 24, min_gain=gain).verdict for gain in (0.8, gains.mean(), 1.2)
    ]
    assert verdicts == ["better", "wait", "tie"]
    assert compare_gains(gains, 24, min_gain=1.2, last=True).verdict == "tie"


@pytest.mark.parametrize("gain", [0, 1e-13, -1e-13])
def test_equal_predictions_wait_and_then_tie(gain):
    assert [compare_gains(np.full(days, gain)).verdict for days in (20, 35)] == ["wait", "tie"]


def test_constant_gain_has_zero_width_interval():
    assert compare_gains(np.full(35, 0.25)).interval == pytest.approx((0.25, 0.25))


def test_a_planned_last_look_decides_on_a_short_period():
    gains = 1 + make_noise(500)
    assert compare_gains(gains, 50, last=True) == compare_gains(gains, 50, test=paired_test)
    assert compare_gains(gains - 1, 50, last=True).verdict == "tie"


def test_reversed_gain_does_not_promote():
    gains = np.repeat([1, -1], [50, 40]) + make_noise(90) / 5
    assert [compare_gains(gains[:days]).verdict for days in (50, 90)] == ["better", "wait"]


def test_one_large_loss_outweighs_many_small_gains():
    gains = 0.1 + make_noise(70) / 100
    gains[60] = -6
    assert compare_gains(gains).verdict == "wait"


@pytest.mark.parametrize("rows", [0, 1, 400])
def test_an_undefined_metric_waits_until_the_last_look(rows):
    arrays = np.zeros(rows), make_noise(rows), make_noise(rows, 1), np.arange(rows) * DAY
    results = [sequential_test(metric_named("roc_auc"), *arrays, last=x) for x in (False, True)]
    assert [result.verdict for result in results] == ["wait", "tie"]


def test_auc_with_two_positives_waits():
    y, scores = np.zeros(2000), make_noise(2000) / 10
    y[[300, 1500]] = 1
    times = np.arange(2000) // 20 * DAY
    for sign in (1, -1):
        models = scores + sign * y, scores - sign * y
        assert sequential_test(metric_named("roc_auc"), y, *models, times).verdict == "wait"


def test_autocorrelation_and_horizon_increase_block_length():
    assert compare_gains(make_noise(4000), 24).block == WEEK
    assert compare_gains(make_noise(4000), 24, span=10 * DAY).block == 10 * DAY
    assert compare_gains(make_noise(20).repeat(20)).block > 2 * WEEK


def test_false_positive_rate_under_repeated_looks():
    series = make_noise((150, 60))
    assert compute_verdict_rate("worse", series, range(4, 35)) <= 0.06
    assert compute_verdict_rate("better", series, range(35, 61, 3)) <= 0.05


def test_false_promotion_rate_with_weekly_correlation():
    signs = np.sign(make_noise((150, 11))).repeat(7, axis=1)[:, 3:73]
    assert (
        compute_verdict_rate("better", signs + make_noise(signs.shape, 1) / 3, range(35, 71, 5))
        <= 0.08
    )


@pytest.mark.parametrize(("span", "max_rate"), [(0, 0.1), (14 * DAY, 0.05)])
def test_false_promotion_rate_with_overlapping_labels(span, max_rate):
    series = [np.convolve(days, np.ones(14), "valid") for days in make_noise((150, 133))]
    assert compute_verdict_rate("better", series, range(40, 121, 10), span=span) <= max_rate
