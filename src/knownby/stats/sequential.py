"""The promotion gate: a paired test that remains valid when it is repeated as rows arrive.

The errors are asymmetric. A false `worse` keeps the champion, so days of evidence suffice.
A false `better` replaces the champion, so the gain must also persist for weeks.
"""

import math

lazy import numpy as np

from knownby.arrays import Floats, Ints, Mask, Times
from knownby.durations import DAY, WEEK
from knownby.stats.blocks import (
    MIN_BLOCKS,
    MIN_EFFECTIVE_BLOCKS,
    compute_max_correlated_fraction,
    count_effective_blocks,
    find_minority_rows,
    find_period_end,
    make_blocks,
)
from knownby.stats.metrics import Context, Metric, Weights, find_run_edges
from knownby.stats.paired import RELATIVE_TOLERANCE, Comparison, Verdict, paired_test

EFFECT_SIZES = (2.0, 1.0, 0.5)
"""The e-process is an equal mixture over these gains, in standard deviations of a block."""
PHASE_COUNT = 7
"""The alignment of correlated periods is unknown, so blocks are cut at this many offsets."""
MIN_VARIANCE_RATIO = 3
"""Independent days give a von Neumann ratio near 1, and rarely reach this."""
E_VALUE_FRACTION = 0.3
"""The e-value must reach this fraction of 1 / alpha. With 1 it would be a level-alpha test alone,
but it is the second of two conditions, and would have little power on twelve weeks."""


def sequential_test(
    metric: Metric,
    y: Floats,
    candidate: Floats,
    reference: Floats,
    times: Times,
    *,
    context: Context = None,
    weights: Weights = None,
    alpha: float = 0.05,
    span: int = 0,
    min_gain: float = 0.0,
    last: bool = False,
) -> Comparison:
    """Return the verdict on all mature rows so far. Each bound is one-sided at level `alpha`.

    `span` is the label horizon in microseconds, and `better` requires a gain above `min_gain`.
    `last` marks the planned final look, which also uses `paired_test` and never returns `wait`.
    """
    candidate_score, candidate_terms = metric.measure(y, candidate, context, weights)
    reference_score, reference_terms = metric.measure(y, reference, context, weights)
    difference = metric.compute_gain(candidate_score, reference_score)
    if math.isnan(difference):
        return Comparison("tie" if last else "wait", difference, (math.nan, math.nan), 0, 0)

    gains = metric.compute_gain(candidate_terms, reference_terms)
    horizon = max(span, _estimate_horizon(gains, times))
    margin = _compute_margin(gains, times, horizon, alpha, find_minority_rows(metric, y))
    low, high = -math.inf, difference + margin
    # At least a week, since one week of noise is indistinguishable from the start of a real gain.
    block = max(WEEK, horizon, DAY * round(make_blocks(gains, times).correlation_length / DAY))
    duration = find_period_end(times) - int(times[0])
    block_count = min(duration // block, len(_find_block_edges(times, block)) - 1)
    if has_enough_blocks := block_count >= MIN_BLOCKS:
        low = _find_lower_bound(gains, times, block, alpha, limit=difference - margin, last=last)

    if last:
        single = paired_test(
            metric,
            y,
            candidate,
            reference,
            times,
            context=context,
            weights=weights,
            alpha=alpha,
            span=span,
        )
        high = single.interval[1]
        if single.interval[0] >= low:
            low, block, block_count = single.interval[0], single.block, single.blocks

    tolerance = RELATIVE_TOLERANCE * abs(reference_score)
    verdict: Verdict = "wait"
    if low > min_gain + tolerance:
        verdict = "better"
    elif high < -tolerance:
        verdict = "worse"
    elif last or (has_enough_blocks and high <= min_gain + tolerance):
        verdict = "tie"
    return Comparison(verdict, difference, (low, high), block, block_count)


def _estimate_horizon(gains: Floats, times: Times) -> int:
    """Estimate an undeclared label horizon in microseconds. Return 0 if it is below a week.

    If labels span r days, the variance of the daily gain is r times the estimate from successive
    differences (von Neumann's ratio). A short period underestimates r, so it is doubled.
    """
    starts = _find_block_edges(times, DAY)[:-1]
    sums = np.add.reduceat(gains - gains.mean(), starts)
    successive = np.sum(np.diff(sums) ** 2) / 2
    if not 0 < MIN_VARIANCE_RATIO * successive < sums @ sums:
        return 0
    length = 2 * (sums @ sums) / successive * np.median(np.diff(times[starts]))
    limit = (times[-1] - times[0]) * compute_max_correlated_fraction(times)
    horizon: int = round(min(length, limit) / DAY) * DAY
    return horizon if horizon >= WEEK else 0


def _compute_margin(
    gains: Floats, times: Times, span: int, alpha: float, minority: Mask | None
) -> float:
    """Return the half-width of a confidence sequence for the mean gain, over days or horizons.

    The likelihood ratio of the t-statistic, mixed over a standard normal effect size, is a
    martingale (Lai; Wang and Ramdas). At the margin it is 1 / (2 alpha): alpha for each side.
    """
    length = max(DAY, span)
    edges = _find_block_edges(times, length)
    count = count_effective_blocks(edges, minority)
    divisor = (count + 1) * (2 * alpha / math.sqrt(count + 1)) ** (2 / count) - 1
    if divisor <= 0 or count < MIN_EFFECTIVE_BLOCKS:
        return math.inf
    sums = np.add.reduceat(gains - gains.mean(), edges[:-1])
    # Labels near a boundary overlap those of the next block.
    inflation = 1 / (1 - span / (3 * length))
    return math.sqrt(sums @ sums * inflation * count * (count - divisor) / divisor) / len(gains)


def _find_lower_bound(
    gains: Floats, times: Times, block: int, alpha: float, *, limit: float, last: bool
) -> float:
    """Return the largest null gain, up to `limit`, that an e-process over long blocks rejects.

    A block with excess gain x multiplies the e-value by 1 + tanh(effect size * x). If x is
    symmetric, that is a martingale, and reaches k with probability at most 1 / k (Ville).
    """
    if math.isinf(limit) or not gains.any():
        return limit
    # Arrays are indexed by phase and time step. An open block contributes its partial sum.
    step = -(-block // PHASE_COUNT)
    edges = _find_block_edges(times, step)
    steps = (times[edges[:-1]] - times[0]) // step
    blocks = (steps + np.arange(PHASE_COUNT)[:, None]) // PHASE_COUNT
    is_block_end = np.diff(blocks, append=blocks[:, -1:] + 1) > 0
    starts = edges[np.array([labels.searchsorted(labels) for labels in blocks])]
    cumulative = np.r_[0, gains.cumsum()]
    sums, row_counts = cumulative[edges[1:]] - cumulative[starts], edges[1:] - starts
    count = min((steps[-1] + 1) / PHASE_COUNT, len(steps))
    # Every step after the minimum block count is a look, whether or not the test ran then.
    # A single look needs no correction for repetition, so its threshold is halved.
    is_look = steps >= (steps[-1] if last else min(steps[-1], MIN_BLOCKS * PHASE_COUNT - 1))
    threshold = E_VALUE_FRACTION / alpha / (2 if last else 1)

    def is_rejected(null_gain: float) -> bool:
        excess = sums - null_gain * row_counts
        with np.errstate(all="ignore"):
            excess /= np.sqrt((excess**2 * is_block_end).sum(axis=1, keepdims=True) / count)
            factors = 1 + np.tanh(np.multiply.outer(EFFECT_SIZES, excess))
            products = np.where(is_block_end, factors, 1).cumprod(axis=-1)
            e_values = (products * np.where(is_block_end, 1, factors)).mean(axis=0)
        return bool(e_values.min(axis=0)[is_look].max() >= threshold)

    if is_rejected(limit):
        return limit
    low, high = limit - 10 * (np.abs(gains).max() + abs(limit)), limit
    if not is_rejected(low):
        return -math.inf
    for _ in range(32):
        middle = (low + high) / 2
        low, high = (middle, high) if is_rejected(middle) else (low, middle)
    return float(low)


def _find_block_edges(times: Times, length: int) -> Ints:
    """Return edges every `length` microseconds from the first row, which new rows never move."""
    return find_run_edges((times - times[0]) // length)
