"""A paired block bootstrap test of two models whose errors are autocorrelated."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import Literal

lazy import numpy as np
lazy from scipy.special import stdtrit

from knownby.arrays import Floats, Ints, Mask, Times
from knownby.stats.blocks import find_minority_rows, make_blocks
from knownby.stats.metrics import Context, Measurement, Metric, Weights, find_run_edges

type Verdict = Literal["better", "tie", "worse", "wait"]
"""Only `sequential_test` returns `wait`."""

RESAMPLE_COUNT = 4000
MAX_EXACT_AUC_ROWS = 1_000_000
"""Above this, counting pairs takes seconds, and the first-order approximation is as accurate."""
RELATIVE_TOLERANCE = 1e-12
"""A gain below this fraction of the score is a floating-point rounding error."""


@dataclass(frozen=True)
class Comparison:
    """The result of a test. A positive `difference` favours the candidate."""

    verdict: Verdict
    difference: float
    interval: tuple[float, float]
    block: int
    """The block length in microseconds."""
    blocks: int


def paired_test(
    metric: Metric,
    y: Floats,
    candidate: Floats,
    reference: Floats,
    times: Times,
    *,
    folds: Ints | None = None,
    context: Context = None,
    weights: Weights = None,
    alpha: float = 0.05,
    span: int = 0,
) -> Comparison:
    """Return the gain of `candidate` over `reference`, with a two-sided interval at level `alpha`.

    `times` ascend. Rows within `span`, the label horizon, are dependent. Both are in microseconds.
    """
    candidate_score, candidate_terms = _measure_folds(metric, y, candidate, folds, context, weights)
    reference_score, reference_terms = _measure_folds(metric, y, reference, folds, context, weights)
    difference = metric.compute_gain(candidate_score, reference_score)
    scored = ~np.isnan(candidate_terms)
    if math.isnan(difference) or (scored == np.isnan(reference_terms)).any():
        return Comparison("tie", difference, (math.nan, math.nan), 0, 0)

    gains = metric.compute_gain(candidate_terms, reference_terms)[scored]
    blocks = make_blocks(gains, times[scored], span, find_minority_rows(metric, y[scored]))
    if np.array_equal(candidate, reference):
        margin = 0.0
    elif not blocks.degrees_of_freedom:
        margin = math.inf
    else:
        draws = draw_blocks(len(blocks))
        is_binary_auc = metric.name == "roc_auc" and candidate.ndim == reference.ndim == 1
        if is_binary_auc and weights is None and len(y) <= MAX_EXACT_AUC_ROWS:
            arrays = y[scored], candidate[scored], reference[scored]
            scored_folds = None if folds is None else folds[scored]
            resampled = resample_auc_differences(*arrays, blocks.labels, draws, scored_folds)
        else:
            resampled = draws @ np.add.reduceat(gains, blocks.edges[:-1])
            resampled /= draws @ np.diff(blocks.edges)
        standard_error = math.sqrt(np.nanvar(resampled) * blocks.variance_inflation)
        margin = float(stdtrit(blocks.degrees_of_freedom, 1 - alpha / 2)) * standard_error

    verdict: Verdict = "tie"
    if abs(difference) > margin + RELATIVE_TOLERANCE * abs(reference_score):
        verdict = "better" if difference > 0 else "worse"
    interval = difference - margin, difference + margin
    return Comparison(verdict, difference, interval, blocks.median_length, len(blocks))


def score_folds(
    metric: Metric,
    y: Floats,
    p: Floats,
    folds: Ints | None,
    context: Context = None,
    weights: Weights = None,
) -> float:
    """Return the weighted mean of the defined fold scores. No ranking spans two folds."""
    metric = replace(metric, formula=metric.score_formula or metric.formula)
    return _measure_folds(metric, y, p, folds, context, weights)[0]


def draw_blocks(block_count: int, resample_count: int = RESAMPLE_COUNT) -> Floats:
    """Return how often each block (column) is drawn in each resample (row)."""
    indices = np.random.default_rng(0).integers(block_count, size=(resample_count, block_count))
    cells = indices + block_count * np.arange(resample_count)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(np.float64)


def resample_auc_differences(
    y: Floats,
    candidate: Floats,
    reference: Floats,
    blocks: Ints,
    draws: Floats,
    folds: Ints | None = None,
) -> Floats:
    """Return the exact gain in binary AUC for each row of `draws`, or NaN if it has one class.

    `blocks` gives each row's column in `draws`. Pairs are counted once per pair of blocks,
    so the cost of a resample does not depend on the row count.
    """
    count = draws.shape[1]
    total, weight = np.zeros((2, len(draws)))
    for fold in _slice_folds(folds, len(y)):
        is_positive, block = y[fold] == 1, blocks[fold]
        positives = draws @ np.bincount(block[is_positive], minlength=count)
        negatives = draws @ np.bincount(block[~is_positive], minlength=count)
        gains = _count_concordant_pairs(is_positive, candidate[fold], block, count)
        gains -= _count_concordant_pairs(is_positive, reference[fold], block, count)
        pairs = positives * negatives
        row_counts = np.where(pairs > 0, positives + negatives, 0)
        total += row_counts * np.vecdot(draws @ gains, draws) / np.where(pairs > 0, pairs, 1)
        weight += row_counts
    return total / np.where(weight > 0, weight, np.nan)


def _count_concordant_pairs(is_positive: Mask, p: Floats, blocks: Ints, count: int) -> Floats:
    """Return, at [i, j], the pairs where a positive of block j outranks a negative of block i."""
    order = np.argsort(p)
    is_positive, p, blocks = is_positive[order], p[order], blocks[order]
    positives, positive_blocks = p[is_positive], blocks[is_positive]
    negatives, negative_blocks = p[~is_positive], blocks[~is_positive]
    # Half a pair for each positive that is at least as high, and half for each that is higher.
    bounds = np.c_[positives.searchsorted(negatives), positives.searchsorted(negatives, "right")]
    pairs = np.zeros((count, count))
    for block in np.flatnonzero(np.bincount(negative_blocks)):
        block_bounds = bounds.compress(negative_blocks == block, axis=0).ravel()
        halves = np.bincount(block_bounds, minlength=len(positives) + 1)[:-1].cumsum()
        pairs[block] = np.bincount(positive_blocks, halves, count) / 2
    return pairs


def _measure_folds(
    metric: Metric, y: Floats, p: Floats, folds: Ints | None, context: Context, weights: Weights
) -> Measurement:
    """Return the score over folds, and contributions that are NaN in folds without a score."""
    terms, defined = np.empty(len(y)), []
    for fold in _slice_folds(folds, len(y)):
        own_context, own_weights = (None if a is None else a[fold] for a in (context, weights))
        score, terms[fold] = metric.measure(y[fold], p[fold], own_context, own_weights)
        if not math.isnan(score):
            size = fold.stop - fold.start if own_weights is None else float(own_weights.sum())
            defined.append((score, size, fold))
    if not defined:
        return math.nan, terms
    total = sum(size for _, size, _ in defined)
    score = sum(score * (size / total) for score, size, _ in defined)
    if weights is not None:
        mean_weight = total / sum(fold.stop - fold.start for _, _, fold in defined)
        for _, _, fold in defined:
            terms[fold] = score + (terms[fold] - score) * weights[fold].mean() / mean_weight
    return score, terms


def _slice_folds(folds: Ints | None, row_count: int) -> list[slice]:
    edges = [0, row_count] if folds is None else find_run_edges(folds).tolist()
    return list(starmap(slice, pairwise(edges)))
