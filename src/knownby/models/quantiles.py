"""The quantiles of a forecast, from held-out errors at each step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.data.columns import LEVEL, NOISE, STEP

ROWS_PER_BIN = 1000
SIZE_EXPONENT = 0.75
"""Errors grow with the forecast, between its square root, as for counts, and in proportion."""


@dataclass(frozen=True)
class ForecastQuantiles:
    """At each of `steps`, the quantiles of the scaled error. They ascend, so they never cross."""

    levels: tuple[float, ...]
    steps: tuple[float, ...]
    errors: tuple[tuple[float, ...], ...]
    floor: float | None

    def __call__(self, predicted: Floats, rows: pl.DataFrame) -> Floats:
        """Return a column for each level."""
        steps = rows[STEP].to_numpy()
        errors = np.column_stack([np.interp(steps, self.steps, e) for e in self.errors])
        values = predicted[:, None] + _compute_spread(predicted, rows)[:, None] * errors
        return np.asarray(np.maximum.accumulate(values, axis=1).clip(self.floor))


def fit_quantiles(
    predicted: Floats, y: Floats, rows: pl.DataFrame, levels: Sequence[float]
) -> ForecastQuantiles:
    """Pool neighbouring steps until each bin has enough rows."""
    errors, steps = (y - predicted) / _compute_spread(predicted, rows), rows[STEP].to_numpy()
    bin_count = int(np.clip(len(y) // ROWS_PER_BIN, 1 + (len(y) >= 100), steps.max()))
    bins = (steps - 1) * bin_count // steps.max()
    masks = [bins == index for index in np.unique(bins)]
    table = np.transpose([np.quantile(errors[mask], levels, method="weibull") for mask in masks])
    centres = tuple(float(steps[mask].mean()) for mask in masks)
    floor = 0.0 if y.min() >= 0 else None
    return ForecastQuantiles(tuple(levels), centres, tuple(map(tuple, table.tolist())), floor)


def format_level(level: float) -> str:
    """Return the name of a quantile's column, such as q05 or q97.5."""
    whole, _, decimals = f"{100 * level:.6g}".partition(".")
    return f"q{whole:0>2}{f'.{decimals}' if decimals else ''}"


def _compute_spread(predicted: Floats, rows: pl.DataFrame) -> Floats:
    relative = (np.abs(predicted) / rows[LEVEL].to_numpy()).clip(0.25, 20)
    return np.asarray(rows[NOISE].to_numpy() * relative**SIZE_EXPONENT)
