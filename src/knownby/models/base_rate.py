"""Estimation of a base rate that drifts between periods.

With each period's rate as an offset, a model learns what distinguishes the rows of one period,
which generalizes. Without it, the model learns which features coincided with high rates.
"""

import numpy as np
lazy from scipy.optimize import brentq

from knownby.arrays import Floats, Ints
from knownby.models.training_set import TrainingSet, expit, logit

MIN_PERIODS, MAX_PERIODS = 5, 30
MINORITY_ROWS_PER_PERIOD = 25
DRIFT_THRESHOLD = 0.5
"""Standard deviation of the periods' log-odds, net of sampling noise, above which offsets help."""
OFFSET_FAMILIES = frozenset({"linear", "forest", "boosting"})
"""The families that use the period rates, and predict at the latest one."""


def compute_period_rates(training_set: TrainingSet) -> Floats:
    """Return the positive rate of each row's period."""
    periods, rates, _ = _split_periods(training_set)
    return rates[periods]


def has_drifting_rate(training_set: TrainingSet) -> bool:
    _, rates, sizes = _split_periods(training_set)
    noise = np.mean(1 / (sizes * rates * (1 - rates)))
    return len(rates) >= MIN_PERIODS and bool(logit(rates).var() - noise > DRIFT_THRESHOLD**2)


def align_fold_rates(raw: Floats, y: Floats, folds: Ints) -> Floats:
    """Shift the log-odds of each fold, so that its mean probability is its positive rate."""

    def compute_excess(shift: float, log_odds: Floats, rate: float) -> float:
        return float(expit(log_odds + shift).mean() - rate)

    aligned = logit(raw)
    for fold in np.unique(folds):
        mask = folds == fold
        rate = (y[mask].sum() + 0.5) / (mask.sum() + 1)
        aligned[mask] += brentq(compute_excess, -40, 40, (aligned[mask], rate))
    return expit(aligned)


def _split_periods(training_set: TrainingSet) -> tuple[Ints, Floats, Floats]:
    """Return each row's period index, and each period's smoothed rate and total weight."""
    y, weights, time = training_set.y, training_set.normalize_weights().weights, training_set.time
    count = int(np.clip(min(y.sum(), len(y) - y.sum()) // MINORITY_ROWS_PER_PERIOD, 1, MAX_PERIODS))
    edges = time[np.arange(1, count) * len(y) // count]
    periods = np.unique_inverse(np.searchsorted(edges, time, side="right")).inverse_indices
    sizes = np.bincount(periods, weights)
    return periods, (np.bincount(periods, weights * y) + 0.5) / (sizes + 1), sizes
