"""The input of every fit, and the link functions that predictors share."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats, Mask, Times
from knownby.data.labels import Target
from knownby.models.scaling import Scaling
from knownby.stats.metrics import ABSOLUTE_METRICS
lazy from knownby.models.estimator_plan import EstimatorPlan

LARGE_ROW_COUNT = 100_000
"""Above this, boosting takes larger steps, and folds and early stopping fit on a sample."""
SAMPLE_ROW_COUNT = 50_000
MIN_CLASS_FRACTION = 0.2
"""In a sample, each class keeps at least this fraction of an equal number of rows per class."""


@dataclass(frozen=True)
class TrainingSet:
    """Labelled rows in time order."""

    table: pl.DataFrame
    y: Floats
    weights: Floats
    time: Times
    known_at: Times
    target: Target
    metric: str
    seed: int | None
    """None keeps a named estimator's own `random_state`."""
    offset_features: tuple[tuple[str, ...], ...] = ()
    """For regression: groups of features whose median is an offset for tree models."""
    levels: Floats | None = None
    """For a binary label with a drifting base rate: the rate in each row's period."""
    scaling: Scaling | None = None
    """For a forecast."""
    is_scaled: bool = False
    text_columns: tuple[str, ...] = ()
    """The columns whose terms are encoded before a fit."""
    estimator: EstimatorPlan | None = None
    """The user's estimator, if the spec has an object or a factory."""
    fraction: float = 1
    """The fraction of the available rows that `draw_sample` kept."""

    @property
    def is_regression(self) -> bool:
        return self.target.task == "regression"

    @property
    def is_binary(self) -> bool:
        return self.target.task == "binary"

    @property
    def is_large(self) -> bool:
        """Whether these rows are, or are a sample of, many rows. A forecast's repeat its labels."""
        is_forecast = self.scaling or self.is_scaled
        return not is_forecast and len(self.y) > LARGE_ROW_COUNT * self.fraction

    @property
    def is_absolute(self) -> bool:
        """Whether the metric measures absolute errors, so that a fit should estimate the median."""
        return self.metric in ABSOLUTE_METRICS

    def normalize_weights(self) -> TrainingSet:
        """Give sample weights a mean of 1. Those for label arrival alone have a maximum of 1."""
        return (
            self
            if self.weights.max() == 1
            else replace(self, weights=self.weights / self.weights.mean())
        )

    def scale(self, scaling: Scaling) -> TrainingSet:
        """Return the rows in the units of `scaling`, weighted by the inverse of their noise."""
        zero, unit = scaling.compute_frame(self.table)
        y = (self.y - zero) / unit
        weights = (unit / self.table[scaling.noise].to_numpy()) ** (1 if self.is_absolute else 2)
        # A series that was nearly constant has a tiny unit, and must not dominate the others.
        y, weights = (
            y.clip(*np.quantile(y, [0.0005, 0.9995])),
            weights.clip(max=np.quantile(weights, 0.99)),
        )
        weights, table = (
            self.normalize_weights().weights * weights / weights.mean(),
            scaling.transform(self.table),
        )
        return replace(self, table=table, y=y, weights=weights, scaling=None, is_scaled=True)

    def select(self, mask: Mask) -> TrainingSet:
        arrays = {name: getattr(self, name)[mask] for name in ("y", "weights", "time", "known_at")}
        row_count = int(mask.sum())
        table = self.table.filter(mask) if self.table.width else pl.DataFrame(height=row_count)
        levels = None if self.levels is None else self.levels[mask]
        return replace(self, table=table, levels=levels, **arrays)

    def subsample(self, max_rows: int) -> TrainingSet:
        """Return at most `max_rows` evenly spaced rows."""
        return self.select(np.arange(len(self.y)) % (1 + len(self.y) // max_rows) == 0)

    def draw_sample(self, row_count: int) -> TrainingSet:
        """Return a seeded sample of about `row_count` rows.

        A rare class keeps more of its rows, and the weights restore the proportions.
        """
        if len(self.y) <= row_count:
            return self
        probability = np.full(len(self.y), row_count / len(self.y))
        if not self.is_regression:
            counts = np.bincount(codes := self.y.astype(np.int64))
            min_count = MIN_CLASS_FRACTION * row_count / np.count_nonzero(counts)
            probability = (min_count / counts[codes]).clip(probability, 1)
        is_drawn = np.random.default_rng(self.seed or 0).random(len(self.y)) < probability
        weights = self.weights * (probability.min() / probability)
        fraction = self.fraction * float(is_drawn.mean())
        return replace(self, weights=weights, fraction=fraction).select(is_drawn)

    def split_latest(self) -> tuple[Mask, Mask] | None:
        """Return masks of the rows labelled before the latest fifth, and of that fifth."""
        fold = clock.Fold(clock.find_split_time(self.time, 0.2), clock.NEVER)
        earlier, latest = fold.is_trainable(self.time, self.known_at), fold.is_scored(self.time)
        is_usable = earlier.sum() >= max(100, len(self.y) / 4) and np.ptp(self.y[earlier]) > 0
        return (earlier, latest) if is_usable else None

    def compute_default(self) -> tuple[float, ...]:
        """Return the best constant prediction: the median, positive rate or class fractions."""
        if self.is_regression:
            return (float(np.quantile(self.y, 0.5, weights=self.weights, method="inverted_cdf")),)
        counts = np.bincount(self.y.astype(int), self.weights, len(self.target.classes))
        fractions = tuple((counts / counts.sum()).tolist())
        return fractions[1:] if self.is_binary else fractions

    def compute_latest_rate(self) -> float:
        """Return the mean of `levels` over the latest 15% of the weight."""
        assert self.levels is not None
        latest = np.cumsum(self.weights[::-1])[::-1] <= max(
            0.15 * self.weights.sum(), self.weights.max()
        )
        return float(np.average(self.levels[latest], weights=self.weights[latest]))


def logit(probability: Floats | float) -> Floats:
    clipped = np.clip(probability, 1e-6, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))


def expit(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def to_probabilities(log_odds: Floats) -> Floats:
    """Apply the logistic function to a vector, or softmax to a matrix with a column per class."""
    if log_odds.ndim == 1:
        return expit(log_odds)
    odds = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
