"""Probability calibration by Platt scaling or isotonic regression."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
lazy from scipy.optimize import isotonic_regression, minimize

from knownby.arrays import Floats
from knownby.models.training_set import expit, logit

MIN_ISOTONIC_ROWS = 1000
"""Rows of the rarest class. With fewer, isotonic regression overfits."""


@dataclass(frozen=True)
class Sigmoid:
    slope: float
    intercept: float
    method: Literal["sigmoid"] = "sigmoid"

    def __call__(self, raw: Floats) -> Floats:
        return self.transform_scores(logit(raw))

    def transform_scores(self, scores: Floats) -> Floats:
        return expit(self.slope * scores + self.intercept)


@dataclass(frozen=True)
class Isotonic:
    """A strictly increasing interpolation of the isotonic steps, which introduces no ties."""

    scores: tuple[float, ...]
    probabilities: tuple[float, ...]
    method: Literal["isotonic"] = "isotonic"

    def __call__(self, raw: Floats) -> Floats:
        return (1 - 1e-4) * np.interp(raw, self.scores, self.probabilities) + 1e-4 * raw


@dataclass(frozen=True)
class Calibrator:
    """One curve for a binary label, or one per class. Without curves, the identity."""

    curves: tuple[Sigmoid | Isotonic, ...] = ()

    @property
    def method(self) -> str:
        return self.curves[0].method if self.curves else "none"

    def __call__(self, raw: Floats) -> Floats:
        if not self.curves:
            return raw
        if raw.ndim == 1:
            return self.curves[0](raw)
        columns = np.column_stack([curve(p) for curve, p in zip(self.curves, raw.T, strict=True)])
        return columns / columns.sum(axis=1, keepdims=True)


def fit_calibrator(
    raw: Floats, y: Floats, method: str, weights: Floats | None = None
) -> Calibrator:
    """Fit a calibrator to `raw` probabilities. `method` is the value of `[model] calibration`."""
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    raw, y, weights = (values[weights > 0] for values in (raw, y, weights))
    counts = np.unique_counts(y).counts
    if method == "none" or len(counts) < 2:
        return Calibrator()
    pairs = [(raw, y)] if raw.ndim == 1 else [(p, (y == n) * 1.0) for n, p in enumerate(raw.T)]
    if method == "isotonic" or (method == "auto" and counts.min() >= MIN_ISOTONIC_ROWS):
        return Calibrator(tuple(_fit_isotonic(p, labels, weights) for p, labels in pairs))
    return Calibrator(tuple(fit_sigmoid(logit(p), labels, weights) for p, labels in pairs))


def fit_sigmoid(scores: Floats, y: Floats, weights: Floats, is_two_sided: bool = False) -> Sigmoid:
    """Fit Platt scaling. Unless `is_two_sided`, the slope is positive and preserves the ranking."""
    positives, negatives = weights @ y, weights @ (1 - y)
    smoothed = np.where(y == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    weights, mean = weights / weights.sum(), float(np.average(scores, weights=weights))
    centred = scores - mean

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        log_odds = coefficients[0] * centred + coefficients[1]
        errors = weights * (expit(log_odds) - smoothed)
        gradient = np.array([errors @ centred, errors.sum()])
        return weights @ (np.logaddexp(0, log_odds) - smoothed * log_odds), gradient

    initial = [1, logit(weights @ smoothed)]
    bounds = [(None if is_two_sided else 0.01, None), (None, None)]
    slope, intercept = minimize(compute_loss, initial, jac=True, bounds=bounds).x.tolist()
    return Sigmoid(slope, intercept - slope * mean)


def _fit_isotonic(raw: Floats, y: Floats, weights: Floats) -> Isotonic:
    scores, indices = np.unique(raw, return_inverse=True)
    counts, positives = np.bincount(indices, weights), np.bincount(indices, weights * y)
    starts = isotonic_regression(positives / counts, weights=counts).blocks[:-1]
    sizes = np.add.reduceat(counts, starts)
    means = np.add.reduceat(scores * counts, starts) / sizes
    # A pseudo-count of 0.5 per class keeps a small step away from 0 and 1.
    rates = (np.add.reduceat(positives, starts) + 0.5) / (sizes + 1)
    probabilities = isotonic_regression(rates, weights=sizes).x
    return Isotonic(tuple(means.tolist()), tuple(probabilities.tolist()))
