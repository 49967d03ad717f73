"""Prediction intervals from held-out residuals."""

from dataclasses import dataclass

import numpy as np

from knownby.arrays import Floats

COVERAGE = 0.9
ROWS_PER_BIN, MAX_BINS = 200, 8


@dataclass(frozen=True)
class PredictionIntervals:
    """Residual quantiles `below` and `above`, in bins whose median predictions are `middles`."""

    middles: tuple[float, ...]
    below: tuple[float, ...]
    above: tuple[float, ...]
    floor: float | None

    def __call__(self, predicted: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper bounds, which always enclose the prediction."""
        low = predicted + np.interp(predicted, self.middles, self.below)
        high = predicted + np.interp(predicted, self.middles, self.above)
        return np.minimum(low.clip(self.floor), predicted), np.maximum(high, predicted)


def fit_intervals(predicted: Floats, y: Floats) -> PredictionIntervals:
    bin_count = int(np.clip(len(y) // ROWS_PER_BIN, 1, MAX_BINS))
    bins = np.searchsorted(
        np.quantile(predicted, np.linspace(0, 1, bin_count + 1)[1:-1]), predicted
    )
    masks = [bins == index for index in np.unique(bins)]
    residuals, levels = y - predicted, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
    below, above = np.transpose([np.quantile(residuals[mask], levels) for mask in masks]).tolist()
    middles = tuple(float(np.median(predicted[mask])) for mask in masks)
    return PredictionIntervals(middles, tuple(below), tuple(above), 0.0 if y.min() >= 0 else None)
