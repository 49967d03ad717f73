"""What differs between binary, multiclass and regression targets once a predictor is fitted."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from knownby.arrays import Floats, Mask
from knownby.data.labels import Target
from knownby.models.calibration import Calibrator, fit_calibrator
from knownby.models.intervals import PredictionIntervals, fit_intervals
from knownby.models.predictions import Predictions


@dataclass(frozen=True)
class Task:
    """The defaults suit one value for each row. A new task is a subclass listed in TASKS."""

    default_metric: ClassVar[str]
    has_queue: ClassVar[bool] = False
    has_intervals: ClassVar[bool] = False
    is_scalar: ClassVar[bool] = True
    target: Target

    def make_empty(self) -> Floats:
        return np.empty(0)

    def fit_uncertainty(
        self, raw: Floats, y: Floats, method: str, weights: Floats | None = None
    ) -> tuple[Calibrator, PredictionIntervals | None]:
        """Learn a calibrator or prediction intervals from held-out predictions."""
        return fit_calibrator(raw, y, method, weights), None

    def format_columns(self, predictions: Predictions) -> pl.DataFrame:
        """Return the columns of a predictions file, apart from the queue's."""
        return pl.DataFrame({"prediction": predictions.values})

    def is_changed(self, old: Floats, new: Floats, y: Floats, metric: str) -> Mask:
        """Return whether each prediction changed class, or by 5% of the labels' deviation."""
        if metric == "accuracy":
            return (old >= 0.5) ^ (new >= 0.5)
        return np.abs(new - old) > y.std() / 20

    def measure_shift(self, reference: Floats, current: Floats) -> tuple[float, str]:
        """Return the distance, from 0 to 1, between two samples of predictions, and a sentence."""
        grid = np.quantile(reference, np.linspace(0.02, 0.98, 49))
        old, new = (np.sort(p).searchsorted(grid, "right") / len(p) for p in (reference, current))
        text = f"Mean prediction {current.mean():.3g}, against {reference.mean():.3g} in training."
        return float(np.abs(old - new).max()), text


class Binary(Task):
    default_metric = "roc_auc"
    has_queue = True


class Multiclass(Task):
    default_metric = "accuracy"
    is_scalar = False

    def make_empty(self) -> Floats:
        return np.empty((0, len(self.target.classes)))

    def format_columns(self, predictions: Predictions) -> pl.DataFrame:
        classes, values = self.target.classes, predictions.values
        probabilities = {f"p_{name}": p for name, p in zip(classes, values.T, strict=True)}
        return pl.DataFrame({"prediction": pl.Series(classes)[values.argmax(1)], **probabilities})

    def is_changed(self, old: Floats, new: Floats, y: Floats, metric: str) -> Mask:
        return np.asarray(old.argmax(axis=1) != new.argmax(axis=1))

    def measure_shift(self, reference: Floats, current: Floats) -> tuple[float, str]:
        count, samples = len(self.target.classes), (reference, current)
        old, new = (np.bincount(p.argmax(axis=1), minlength=count) / len(p) for p in samples)
        distance = float(np.abs(old - new).sum() / 2)
        return distance, f"The predicted classes differ from training's mix by {distance:.0%}."


class Regression(Task):
    default_metric = "mae"
    has_intervals = True

    def fit_uncertainty(
        self, raw: Floats, y: Floats, method: str, weights: Floats | None = None
    ) -> tuple[Calibrator, PredictionIntervals | None]:
        return Calibrator(), fit_intervals(raw, y)

    def format_columns(self, predictions: Predictions) -> pl.DataFrame:
        low, high = predictions.bounds or (None, None)
        return pl.DataFrame({"prediction": predictions.values, "low": low, "high": high})


TASKS = frozendict(binary=Binary, multiclass=Multiclass, regression=Regression)


def get_task(target: Target) -> Task:
    return TASKS[target.task](target)
