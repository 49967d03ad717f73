"""Ridge and logistic regression, stored as coefficients."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
lazy from scipy.optimize import minimize

from knownby.arrays import Floats
from knownby.models.base import ModelFamily, Parameter, Settings
from knownby.models.encoding import LinearEncoder, find_offset
from knownby.models.training_set import TrainingSet, logit, to_probabilities

_BATCH_ROWS = 50_000
_MAX_PRIMAL_COLUMNS = 1000
_MAX_TRAINING_ROWS = 200_000
"""More rows do not improve a few hundred coefficients."""


@dataclass(frozen=True)
class LinearPredictor:
    terms: LinearEncoder
    slopes: tuple[tuple[float, ...], ...]
    intercepts: tuple[float, ...]
    classes: bool
    type: Literal["linear"] = "linear"

    def predict(self, table: pl.DataFrame) -> Floats:
        scores = np.tile(self.intercepts, (table.height, 1))
        for start in range(0, table.height, _BATCH_ROWS):
            matrix = self.terms.transform(table.slice(start, _BATCH_ROWS))
            # Column by column, since a matrix product rounds a row differently in each batch size.
            for column, slopes in zip(matrix.T, self.slopes, strict=True):
                scores[start : start + _BATCH_ROWS] += column[:, None] * slopes
        scores = scores[:, 0] if len(self.intercepts) == 1 else scores
        return to_probabilities(scores) if self.classes else scores


def fit_linear(training_set: TrainingSet, settings: Settings) -> LinearPredictor:
    sample = training_set.subsample(_MAX_TRAINING_ROWS)
    is_classifier = not sample.is_regression
    encoder = LinearEncoder.fit(sample.table, compress=is_classifier)
    matrix, weights = encoder.transform(sample.table), sample.weights / sample.weights.sum()
    means = weights @ matrix
    matrix -= means
    alpha = settings["alpha"] + 2 / len(weights)
    if is_classifier:
        slopes, intercepts = _solve_logistic(matrix, sample, weights, alpha)
    else:
        slopes = _solve_ridge(matrix, sample.y, weights, alpha)[:, None]
        intercepts = weights @ sample.y
    stored = tuple(map(tuple, slopes.tolist())), tuple((intercepts - means @ slopes).tolist())
    return LinearPredictor(encoder, *stored, is_classifier)


def _solve_ridge(matrix: Floats, y: Floats, weights: Floats, alpha: float) -> Floats:
    """Return the ridge coefficients for a `matrix` whose columns have a weighted mean of 0."""
    row_count, column_count = matrix.shape
    weighted = matrix.T * weights
    if column_count > max(row_count, _MAX_PRIMAL_COLUMNS):
        # The dual problem has one unknown per row, so its cost is linear in the columns.
        kernel = matrix @ weighted + alpha * np.eye(row_count)
        return np.asarray(weighted @ np.linalg.solve(kernel, y - weights @ y))
    gram = weighted @ matrix + alpha * np.eye(column_count)
    return np.linalg.solve(gram, weighted @ (y - find_offset(pl.Series(y))))


def _solve_logistic(
    matrix: Floats, sample: TrainingSet, weights: Floats, alpha: float
) -> tuple[Floats, Floats]:
    """Return slopes and intercepts. scikit-learn's solver lacks the offset for a drifting rate."""
    is_binary = sample.is_binary
    one_hot = sample.y[:, None] == (1 if is_binary else np.arange(len(sample.target.classes)))
    offset = 0 if sample.levels is None else logit(sample.levels)[:, None]
    shape = (matrix.shape[1] + 1, one_hot.shape[1])

    def compute_loss(flat: Floats) -> tuple[float, Floats]:
        intercepts, slopes = flat.reshape(shape)[0], flat.reshape(shape)[1:]
        scores = matrix @ slopes + intercepts + offset
        totals = np.logaddexp(0, scores[:, 0]) if is_binary else np.logaddexp.reduce(scores, axis=1)
        errors = (np.exp(scores - totals[:, None]) - one_hot) * weights[:, None]
        loss = weights @ (totals - (scores * one_hot).sum(axis=1)) + alpha / 2 * np.sum(slopes**2)
        return loss, np.vstack([errors.sum(axis=0), matrix.T @ errors + alpha * slopes]).ravel()

    initial, options = np.zeros(shape).ravel(), {"maxiter": 100, "gtol": 2e-4}
    result = minimize(compute_loss, initial, jac=True, method="L-BFGS-B", options=options)
    latest_offset = 0 if sample.levels is None else logit(sample.compute_latest_rate())
    return result.x.reshape(shape)[1:], result.x.reshape(shape)[0] + latest_offset


LINEAR = ModelFamily(
    "linear",
    fit_linear,
    LinearPredictor,
    {"alpha": Parameter(float, 0, 1e6, default=0.002)},
    lambda trial: {"alpha": trial.suggest_float("linear.alpha", 1e-5, 1, log=True)},
)
