"""Metrics, with each row's contribution to the score.

`y` is the number, 0 or 1, or the class index (-1 for a class that is absent from training).
`p` is the number, the positive class's score, or one column of probabilities per class.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

lazy import numpy as np

from knownby.arrays import Floats, Ints
from knownby.errors import BadInput, suggest_name

type TaskName = Literal["binary", "multiclass", "regression"]
type Measurement = tuple[float, Floats]
"""A score, and one contribution per row."""
type Context = np.ndarray | None
"""What a metric needs of each row: its capacity group, or else a scale and a series or step."""
type Weights = Floats | None
"""In a formula they have a mean of 1. None stands for equal weights."""
type Formula = Callable[..., Measurement]


@dataclass(frozen=True)
class Metric:
    """A scoring function, as returned by `metric_named`."""

    name: str
    higher_is_better: bool
    tasks: tuple[TaskName, ...]
    formula: Formula = field(repr=False, compare=False)
    capacity: float | None = None
    levels: tuple[float, ...] = ()
    """The quantiles of `pinball`."""
    score_formula: Formula | None = field(default=None, repr=False, compare=False)
    """A cheaper formula for the score alone."""

    def score(
        self, y: Floats, p: Floats, context: Context = None, weights: Weights = None
    ) -> float:
        """Return the score, or NaN where it is undefined."""
        metric = replace(self, formula=self.score_formula) if self.score_formula else self
        return metric.measure(y, p, context, weights)[0]

    def measure(
        self, y: Floats, p: Floats, context: Context = None, weights: Weights = None
    ) -> Measurement:
        """Return the score and the per-row contributions, whose mean is the score.

        If the score is a mean, the contributions are its terms. Otherwise they are the score plus
        the influence function, so that a reweighted mean approximates it to first order.
        """
        has_rows = len(y) and (weights is None or weights.any())
        if has_rows and not (np.isnan(y).any() or np.isnan(p).any()):
            extra: tuple[object, ...] = () if self.capacity is None else (self.capacity, context)
            if self.name in SERIES_METRICS:
                extra = (context, self.levels) if self.name == "pinball" else (context,)
            w = None if weights is None else weights / weights.mean()
            with np.errstate(all="ignore"):
                score, terms = self.formula(y, p, w, *extra)
                terms = terms if w is None else score + np.where(w > 0, w * (terms - score), 0)
            if math.isfinite(score):
                return float(score), terms
        return math.nan, np.full(len(y), np.nan)

    def compute_gain[T: (float, Floats)](self, a: T, b: T) -> T:
        """Return the improvement of score `a` over score `b`."""
        return a - b if self.higher_is_better else b - a


def metric_named(name: str, capacity: float | None = None) -> Metric:
    """Return the metric `name`. Only `precision_at_capacity` uses `capacity`."""
    if name not in METRICS:
        raise BadInput(f"There is no metric '{name}'.", suggest_name(name, METRICS))
    if name != "precision_at_capacity":
        capacity = None
    elif capacity is None or not (0 < capacity < 1 or (capacity >= 1 and capacity % 1 == 0)):
        raise BadInput(
            f"The metric {name} needs a capacity, and got {capacity}.",
            "Set [policy] capacity to a fraction below 1, or to an integer count per cutoff.",
        )
    return Metric(name, *METRICS[name], capacity)


def find_run_edges(values: Ints) -> Ints:
    """Return the first index of each run of equal `values`, and then their length."""
    return np.r_[0, np.flatnonzero(values[1:] != values[:-1]) + 1, len(values)]


def _measure_mean(terms: Floats, w: Weights) -> Measurement:
    return float(np.average(terms, weights=w)), terms


def _get_label_probabilities(y: Floats, p: Floats) -> Floats:
    if p.ndim == 1:
        return np.where(y == 1, p, 1 - p)
    return np.where(y >= 0, p[np.arange(len(y)), y.astype(np.int64)], 0.0)


def predict_classes(p: Floats) -> Ints:
    return (p >= 0.5).astype(np.int64) if p.ndim == 1 else p.argmax(axis=1)


def _measure_accuracy(y: Floats, p: Floats, w: Weights) -> Measurement:
    return _measure_mean((predict_classes(p) == y).astype(np.float64), w)


def _measure_f1(y: Floats, p: Floats, w: Weights) -> Measurement:
    """For several classes, average over those that occur as a label or as a prediction."""
    predicted, scores, terms = predict_classes(p), [], np.zeros(len(y))
    for index in [1] if p.ndim == 1 else np.union1d(y, predicted):
        hits = 2.0 * ((y == index) & (predicted == index))
        sizes = 1.0 * (y == index) + (predicted == index)
        score, contributions = _measure_ratio(hits, sizes, w)
        scores.append(score)
        terms += contributions
    return float(np.mean(scores)), terms / len(scores)


def _measure_ratio(numerators: Floats, denominators: Floats, w: Weights) -> Measurement:
    denominator = np.average(denominators, weights=w)
    ratio = np.average(numerators, weights=w) / denominator
    return ratio, ratio + (numerators - ratio * denominators) / denominator


def _measure_log_loss(y: Floats, p: Floats, w: Weights) -> Measurement:
    epsilon = np.finfo(np.float64).eps
    return _measure_mean(-np.log(np.clip(_get_label_probabilities(y, p), epsilon, 1 - epsilon)), w)


def _measure_brier(y: Floats, p: Floats, w: Weights) -> Measurement:
    if p.ndim == 1:
        return _measure_mean((p - y) ** 2, w)
    return _measure_mean((p**2).sum(axis=1) - 2 * _get_label_probabilities(y, p) + 1, w)


def _measure_rmse(y: Floats, p: Floats, w: Weights) -> Measurement:
    squares = (p - y) ** 2
    rmse = math.sqrt(np.average(squares, weights=w))
    return rmse, (rmse + squares / rmse) / 2 if rmse else squares


def _measure_mase(y: Floats, p: Floats, w: Weights, context: Floats) -> Measurement:
    """`context` holds the mean absolute error of each row's naive forecast, and its series."""
    return _measure_mean(np.abs(p - y) / context[:, 0], w)


def _measure_rmsse(y: Floats, p: Floats, w: Weights, context: Floats) -> Measurement:
    """Average by series. `context` holds the naive forecast's squared error, and the series."""
    squares, series = (p - y) ** 2 / context[:, 0], context[:, 1].astype(np.int64)
    totals = np.bincount(series, squares if w is None else w * squares)
    roots = np.sqrt(totals / np.bincount(series, w))[series]
    return _measure_mean(np.where(roots > 0, (roots + squares / roots) / 2, 0), w)


def _measure_pinball(
    y: Floats, p: Floats, w: Weights, context: Floats, levels: Sequence[float]
) -> Measurement:
    """`p` has a column for each level. A point forecast gets the quantiles of its own errors.

    For that, `context` holds the scale of each row's error, and its step.
    """
    if p.ndim == 1:
        scale, steps = context.T
        errors, p = (y - p) / scale, np.repeat(p[:, None], len(levels), axis=1)
        for rows in (steps == step for step in np.unique(steps)):
            p[rows] += np.outer(scale[rows], np.quantile(errors[rows], levels))
    errors = y[:, None] - p
    return _measure_mean((errors * (np.array(levels) - (errors < 0))).mean(axis=1), w)


def _count_by_rank(y: Floats, p: Floats, w: Weights) -> tuple[Ints, Floats, Floats]:
    """Return each row's ascending dense rank, and the positives and negatives at each rank."""
    rank = np.unique_inverse(p).inverse_indices
    positives = np.bincount(rank, y if w is None else w * y).astype(np.float64, copy=False)
    return rank, positives, np.bincount(rank, w) - positives


def _measure_roc_auc(y: Floats, p: Floats, w: Weights) -> Measurement:
    rank, positives, negatives = _count_by_rank(y, p, w)
    # DeLong's placement values: the fraction of negatives below and of positives above each rank.
    below = (negatives.cumsum() - negatives / 2) / negatives.sum()
    above = 1 - (positives.cumsum() - positives / 2) / positives.sum()
    auc, rate = positives @ below / positives.sum(), np.average(y, weights=w)
    return auc, auc + np.where(y == 1, (below[rank] - auc) / rate, (above[rank] - auc) / (1 - rate))


def _measure_average_precision(y: Floats, p: Floats, w: Weights) -> Measurement:
    rank, positives, negatives = _count_by_rank(y, p, w)
    flagged = (positives + negatives)[::-1].cumsum()[::-1].clip(np.finfo(np.float64).tiny)
    precision = positives[::-1].cumsum()[::-1] / flagged
    score = positives @ precision / positives.sum()
    # A row changes the precision of each positive at or below its rank. A positive adds a term.
    fractions = positives / flagged
    positive_term = precision - score + fractions.cumsum()
    influence = y * positive_term[rank] - (fractions * precision).cumsum()[rank]
    return score, score + influence / np.average(y, weights=w)


def _measure_macro(binary_formula: Formula, y: Floats, p: Floats, w: Weights) -> Measurement:
    """Return the mean of the one-vs-rest scores of the classes in `y`."""
    if p.ndim == 1:
        return binary_formula(y, p, w)
    classes = np.unique(y[(y >= 0) & (w is None or w > 0)]).astype(np.int64)
    total_score, total_contributions = np.float64(0), np.zeros(len(y))
    for index in classes:
        score, contributions = binary_formula((y == index).astype(np.float64), p[:, index], w)
        total_score += score
        total_contributions += contributions
    return total_score / len(classes), total_contributions / len(classes)


def _measure_precision(
    y: Floats, p: Floats, w: Weights, capacity: float, cutoffs: Ints | None
) -> Measurement:
    edges = np.array([0, len(y)]) if cutoffs is None or capacity < 1 else find_run_edges(cutoffs)
    starts, sizes = edges[:-1], np.diff(edges)
    # Rounded first, since 0.29 * 100 is slightly below 29.
    count = max(1, math.floor(round(capacity * len(y), 6))) if capacity < 1 else int(capacity)
    slots = np.minimum(sizes, min(count, len(y)))

    # Per cutoff: the score of the last queued row, and the scores sqrt(count) ranks from it.
    bounds = np.full((3, len(sizes)), -np.inf)
    ranks = count - 1 + math.isqrt(count) * np.array([1, 0, -1])
    for i in np.flatnonzero(sizes > count):
        bounds[:, i] = np.sort(p[edges[i] : edges[i + 1]])[::-1].take(ranks, mode="clip")
    low, threshold, high = np.repeat(bounds, sizes, axis=1)
    is_limited = np.repeat(sizes > slots, sizes)
    is_above, is_tied = (p > threshold) | ~is_limited, (p == threshold) & is_limited
    free_slots = slots - np.add.reduceat(is_above, starts, dtype=np.int64)
    tie_probability = free_slots / np.add.reduceat(is_tied, starts, dtype=np.int64).clip(1)
    if w is not None:  # A row takes one slot, whatever its weight.
        queued = is_above + is_tied * np.repeat(tie_probability, sizes)
        return _measure_ratio(queued * y, queued, w)
    true_positives = y @ is_above + tie_probability @ np.add.reduceat(y * is_tied, starts)
    precision = true_positives / slots.sum()

    # A queued row displaces one at the threshold, so it contributes its excess over those rows.
    is_marginal = (low <= p) & (p <= high) & is_limited
    marginal_rate = y[is_marginal].mean() if is_marginal.any() else precision
    excess = (is_above + is_tied * np.repeat(tie_probability, sizes)) * (y - marginal_rate)
    influence = excess + np.repeat(slots / sizes, sizes) * (marginal_rate - precision)
    return precision, precision + influence * (len(y) / slots.sum())


SERIES_METRICS = ("mase", "rmsse", "pinball")
ABSOLUTE_METRICS = ("mae", "wape", "mase")
"""The metrics that a median minimizes."""
_CLASS_TASKS: tuple[TaskName, ...] = ("binary", "multiclass")

METRICS: frozendict[str, tuple[bool, tuple[TaskName, ...], Formula]] = frozendict(
    accuracy=(True, _CLASS_TASKS, _measure_accuracy),
    f1=(True, _CLASS_TASKS, _measure_f1),
    roc_auc=(True, _CLASS_TASKS, partial(_measure_macro, _measure_roc_auc)),
    average_precision=(True, _CLASS_TASKS, partial(_measure_macro, _measure_average_precision)),
    log_loss=(False, _CLASS_TASKS, _measure_log_loss),
    brier=(False, _CLASS_TASKS, _measure_brier),
    mae=(False, ("regression",), lambda y, p, w: _measure_mean(np.abs(p - y), w)),
    rmse=(False, ("regression",), _measure_rmse),
    wape=(False, ("regression",), lambda y, p, w: _measure_ratio(np.abs(p - y), np.abs(y), w)),
    mase=(False, ("regression",), _measure_mase),
    rmsse=(False, ("regression",), _measure_rmsse),
    pinball=(False, ("regression",), _measure_pinball),
    precision_at_capacity=(True, ("binary",), _measure_precision),
)
"""By name: whether higher is better, the supported tasks, and the formula."""
