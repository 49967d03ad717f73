"""Detect a shift of a periodic column from other columns (covariates), without timestamps.

The model is linear discriminant analysis, with the phase of the cycle as the class. A shift is
reported if undoing it raises the likelihood more than it did on any training window.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from knownby.arrays import Floats, Ints
from knownby.checks.column_values import ColumnValues

MAX_COVARIATES = 6
MIN_CYCLES = 12
MIN_GAIN = 0.25  # The expected gain is 1 for the true shift, and -1 if there is no shift.

type Columns = Mapping[str, ColumnValues]
type Matrix = tuple[tuple[float, ...], ...]
type Covariate = tuple[str, str | None]  # A column, and the category that it indicates, if any.


@dataclass(frozen=True)
class PhaseClassifier:
    changes: bool  # A signal is whether a covariate changed, rather than its value.
    cycle_rows: int  # Rows per cycle.
    sources: tuple[Covariate, ...]
    limits: tuple[float, ...] = ()  # The absolute value at which each signal is clipped.
    whitening: Matrix = ()
    means: Matrix = ()  # Of the whitened signals, by phase.
    phase_count: int = 0  # Distinct phases in training.
    thresholds: dict[int, tuple[float, ...]] | None = None  # Gain by cycle count, then by shift.

    @classmethod
    def fit_all(
        cls, phases: Ints, period: int, cycle_count: int, column: ColumnValues, others: Columns
    ) -> tuple[Self, ...]:
        """Fit a classifier on changes and one on values, and return the informative ones."""
        if cycle_count < MIN_CYCLES:
            return ()
        covariates = tuple(
            (name, category)
            for name, other in others.items()
            if other is not column and len(other.values)
            for category in (islice(other.category_counts, 3) if len(other.strings) else [None])
        )
        if not covariates:
            return ()
        matrix = _build_matrix(covariates, column, others, len(phases))
        models = (cls(changes, len(phases) // cycle_count, covariates) for changes in (True, False))
        return tuple(filter(None, (model._fit(matrix, phases, period) for model in models)))

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.sources))

    def estimate_shift(self, phases: Ints, column: ColumnValues, others: Columns) -> int | None:
        """Return the shift in phases: 0 if none is significant, or None for too few rows."""
        phases = phases[-16 * self.cycle_rows :]
        applicable = [
            thresholds
            for cycle_count, thresholds in (self.thresholds or {}).items()
            if len(phases) >= int(0.9 * cycle_count * self.cycle_rows)
        ]
        if not applicable or len(np.unique(phases)) < 0.8 * self.phase_count:
            return None
        matrix = _build_matrix(self.sources, column, others, len(phases))
        shift, gains = self._compute_gains(matrix, phases)
        return shift if gains[shift] > applicable[-1][shift] else 0

    def _fit(self, matrix: Floats, phases: Ints, period: int) -> Self | None:
        signals = self._compute_signals(matrix)
        counts = np.bincount(phases, minlength=period)[:, None]
        limits = np.quantile(np.abs(signals[::3]), 0.995, axis=0)
        limits[limits < 1e-9 * np.abs(matrix).max(axis=0) * (not self.changes)] = 0
        signals = (signals / np.where(limits, limits, np.inf)).clip(-1, 1)
        means = _sum_by_phase(signals, phases, period) / np.maximum(counts, 1)
        r_squared = (counts * means**2).sum(axis=0) / ((signals**2).sum(axis=0) + 1e-9)
        if self.changes:
            # Keep covariates that change about once per cycle. Others, like daylight, are seasonal.
            change_counts = np.count_nonzero(np.diff(matrix, axis=0), axis=0)
            r_squared *= change_counts < 1.5 * len(phases) / self.cycle_rows
        # Pure noise has an R squared of about period / rows.
        min_r_squared = max(0.5 if self.changes else 0.02, 3 * period / len(phases))
        best = [j for j in np.argsort(-r_squared)[:MAX_COVARIATES] if r_squared[j] > min_r_squared]
        if not best:
            return None
        signals, means = signals[:, best], means[:, best]
        noise = signals - means[phases]
        covariance = noise.T @ noise / len(noise) + 0.01 * np.diag((signals**2).mean(axis=0))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        model = replace(
            self,
            sources=tuple(self.sources[j] for j in best),
            limits=tuple(limits[best].tolist()),
            whitening=_round_matrix(whitening),
            means=_round_matrix(means @ whitening),
            phase_count=int(np.count_nonzero(counts)),
        )
        thresholds = {n: model._fit_thresholds(matrix[:, best], phases, n) for n in (1, 3, 6)}
        attainable = {n: gains for n, gains in thresholds.items() if min(gains[1:]) < 1}
        return replace(model, thresholds=attainable) if attainable else None

    def _fit_thresholds(self, matrix: Floats, phases: Ints, cycle_count: int) -> tuple[float, ...]:
        """Return an upper bound of each shift's gain on training windows of `cycle_count`."""
        size = cycle_count * self.cycle_rows
        starts = np.linspace(0, len(phases) - size, min(40, 2 * len(phases) // size), dtype=int)
        windows = (slice(start, start + size) for start in starts)
        gains = np.array([self._compute_gains(matrix[rows], phases[rows])[1] for rows in windows])
        bounds = np.maximum(gains.max(axis=0), gains.mean(axis=0) + 4 * gains.std(axis=0))
        return tuple(np.maximum(bounds, MIN_GAIN).round(2).tolist())

    def _compute_gains(self, matrix: Floats, phases: Ints) -> tuple[int, Floats]:
        """Return the maximum-likelihood shift, and the gain of each shift.

        A gain is the log-likelihood ratio to no shift, over its expectation under that shift.
        """
        means = np.array(self.means)
        period = len(means)
        scaled = (self._compute_signals(matrix) / self.limits).clip(-1, 1)
        sums = _sum_by_phase(scaled @ np.array(self.whitening), phases, period)
        counts = np.bincount(phases, minlength=period)
        shifted = means[np.arange(period) - np.arange(period)[:, None]]
        scores = np.einsum("kpj,pj->k", shifted, sums) - (shifted**2).sum(axis=2) @ counts / 2
        expected = ((shifted - means) ** 2).sum(axis=2) @ counts / 2
        return int(scores.argmax()), (scores - scores[0]) / (expected + 1e-9)

    def _compute_signals(self, matrix: Floats) -> Floats:
        """Subtract a centered moving average over one cycle from the values or change flags."""
        if self.changes:
            matrix = (np.diff(matrix, axis=0, prepend=matrix[:1]) != 0).astype(float)
        size = min(self.cycle_rows, len(matrix))
        totals = np.concat([np.zeros_like(matrix[:1]), matrix.cumsum(axis=0)])
        starts = (np.arange(len(matrix)) - size // 2).clip(0, len(matrix) - size)
        return np.subtract(matrix, (totals[starts + size] - totals[starts]) / size)


def _build_matrix(
    covariates: tuple[Covariate, ...], column: ColumnValues, others: Columns, row_count: int
) -> Floats:
    """Return the forward-filled covariates at the last `row_count` values of `column`."""
    rows = np.flatnonzero(column.is_present)[-row_count:]
    matrix = np.zeros((row_count, len(covariates)))
    for j, (name, category) in enumerate(covariates):
        if len((other := others[name]).values):
            counts = other.is_present[rows[0] :].cumsum()
            indices = (len(other.values) - 1 - counts[-1] + counts[rows - rows[0]]).clip(0)
            matrix[:, j] = np.asarray(
                other.values[indices] if category is None else other.strings[indices] == category
            )
    return matrix


def _sum_by_phase(signals: Floats, phases: Ints, period: int) -> Floats:
    return np.array([np.bincount(phases, signal, period) for signal in signals.T], dtype=float).T


def _round_matrix(matrix: Floats) -> Matrix:
    return tuple(map(tuple, matrix.round(3).tolist()))
