"""Alert counts and costs at every threshold, from one sort."""

from dataclasses import dataclass

lazy import numpy as np

from knownby.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class ThresholdSweep:
    """Per distinct score, descending: the `alerts` at or above it, and their true positives."""

    thresholds: Floats
    alerts: Ints
    hits: Ints
    positives: int
    rows: int

    def is_allowed(self, max_fraction: float = 1, min_recall: float = 0) -> Mask:
        # Rounded, since 0.29 * 100 is slightly below 29.
        is_within_capacity = self.alerts <= round(max_fraction * self.rows, 6)
        return is_within_capacity & (self.hits >= round(min_recall * self.positives, 6))

    def sum_over_alerts(self, score: Floats, values: Floats) -> Floats:
        """Return the total of `values` over the rows whose `score` reaches each threshold."""
        order = np.argsort(score)  # A search for sorted values stays in the CPU cache.
        ascending = self.thresholds[::-1].searchsorted(score[order], "right")
        totals = np.bincount(ascending, values[order], len(self.thresholds) + 1)
        return totals[:0:-1].cumsum()


def select_cheapest(costs: Floats, allowed: Mask) -> int | None:
    """Return the index of the highest `allowed` threshold of minimum cost, if there is one."""
    return int(np.where(allowed, costs.round(9), np.inf).argmin()) if allowed.any() else None


def sweep_thresholds(y: Floats, score: Floats, eligible: Mask | None = None) -> ThresholdSweep:
    """Count alerts per threshold. A positive that is not `eligible` is always a false negative."""
    is_positive = y == 1
    scores = np.sort(score if eligible is None else score[eligible])
    positives = np.sort(score[is_positive if eligible is None else is_positive & eligible])
    starts = np.flatnonzero(np.diff(scores, prepend=-np.inf))
    thresholds, alerts = scores[starts], len(scores) - starts
    hits = np.bincount(thresholds.searchsorted(positives), minlength=len(starts))[::-1].cumsum()
    return ThresholdSweep(thresholds[::-1], alerts[::-1], hits, int(is_positive.sum()), len(y))
