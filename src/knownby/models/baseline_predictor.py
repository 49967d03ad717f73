"""A baseline as a predictor, which is stored and served like any other."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.data.labels import Target
from knownby.io.dtypes import to_floats
from knownby.models.calibration import Sigmoid, fit_sigmoid
from knownby.models.training_set import TrainingSet


@dataclass(frozen=True)
class BaselinePredictor:
    """Predicts the value of the baseline's features, or `default` where that is missing."""

    target: Target
    default: tuple[float, ...]
    sigmoid: Sigmoid | None = None
    type: Literal["rule"] = "rule"

    def predict(self, table: pl.DataFrame) -> Floats:
        scores = self.extract_scores(table)
        if self.sigmoid:
            scores = self.sigmoid.transform_scores(np.arcsinh(scores))
        scores = np.where(np.isnan(scores), self.default, scores)
        if self.target.task != "multiclass":
            return scores[:, 0]
        # Smoothing with the class fractions breaks ties and avoids probabilities of 0.
        scores = 0.98 * scores + 0.02 * np.array(self.default)
        return scores / scores.sum(axis=1, keepdims=True)

    def extract_scores(self, table: pl.DataFrame) -> Floats:
        """Return one column per element of `default`, with NaN for missing values."""
        if not table.width:
            return np.full((table.height, len(self.default)), np.nan)
        if table.width < len(self.default):
            indices = self.target.encode(table.to_series())[:, None]
            return np.where(indices >= 0, indices == np.arange(len(self.default)), np.nan)
        if (column := table.to_series()).dtype == pl.String and to_floats(column).is_null().all():
            return self.target.encode(column)[:, None]
        return np.column_stack([to_floats(column).to_numpy() for column in table])


def fit_baseline(training_set: TrainingSet, is_two_sided: bool) -> BaselinePredictor:
    """Fit the default prediction, and a sigmoid unless binary scores can serve as probabilities."""
    predictor = BaselinePredictor(training_set.target, training_set.compute_default())
    if not training_set.is_binary:
        return predictor
    scores = predictor.extract_scores(training_set.table)[:, 0]
    is_present = ~np.isnan(scores)
    scores, y, weights = (
        array[is_present]
        for array in (scores, training_set.y, training_set.normalize_weights().weights)
    )
    needs_sigmoid = is_two_sided or training_set.metric in {"log_loss", "brier"}
    if not len(scores) or (not needs_sigmoid and scores.min() >= 0 and scores.max() <= 1):
        return predictor
    sigmoid = fit_sigmoid(np.arcsinh(scores), y, weights, is_two_sided=is_two_sided)
    return replace(predictor, sigmoid=sigmoid)
