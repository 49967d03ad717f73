"""Put series of any size on one scale, so that one model can learn from all of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.data.columns import LEVEL, NOISE
from knownby.features.definitions import Feature, SeriesFeature

_LABEL_UNIT_STATISTICS = (
    "last",
    "mean",
    "phase_mean",
    "phase_median",
    "intermittent",
    "adjusted_level",
)
_SMOOTHED_STATISTICS = ("smoothed", "adjusted", "adjusted_median")
_MAX_SCALED_VALUE = 30


@dataclass(frozen=True)
class Scaling:
    """The names of the features that give a row its scale, and of those in the label's unit.

    The additive form measures from the smoothed forecast, in units of the noise. That follows a
    trend, and suits any sign. With `is_ratio`, values are multiples of the smoothed forecast, which
    suits effects that are percentages.
    """

    smoothed: str
    size: str
    noise: str
    label_units: tuple[str, ...]
    regression: str | None = None
    """The regression on the planned columns, if there are any."""
    is_ratio: bool = False

    def compute_smoothed(self, table: pl.DataFrame) -> Floats:
        """Return the smoothed forecast, or for a series without history the size of the others."""
        return table[self.smoothed].fill_null(table[self.size]).to_numpy()

    def compute_frame(self, table: pl.DataFrame) -> tuple[Floats, Floats]:
        """Return each row's zero point and unit."""
        smoothed = self.compute_smoothed(table)
        if self.is_ratio:
            return np.zeros(table.height), smoothed.clip(0) + 0.1 * table[self.size].to_numpy()
        return smoothed, table[self.noise].to_numpy()

    def transform(self, table: pl.DataFrame) -> pl.DataFrame:
        zero, unit = map(pl.Series, self.compute_frame(table))
        scaled = [((table[name] - zero) / unit).alias(name) for name in self.label_units]
        scaled += [table[name] / table[self.size] for name in (self.smoothed, self.noise)]
        limited = (column.clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE) for column in scaled)
        return table.with_columns(*limited, table[self.size].log())


def find_scaling(features: Sequence[Feature]) -> Scaling | None:
    """Return the scaling of a forecast's features, or None for those of another task."""
    series = [feature for feature in features if isinstance(feature, SeriesFeature)]
    scales = {feature.column: feature.name for feature in series if feature.statistic == "scale"}
    if not scales:
        return None
    *others, smoothed = (f.name for f in series if f.statistic in _SMOOTHED_STATISTICS)
    units = (f.name for f in series if f.statistic in _LABEL_UNIT_STATISTICS and not f.column)
    regression = next((f.name for f in series if f.statistic == "adjusted_level"), None)
    return Scaling(smoothed, scales[LEVEL], scales[NOISE], (*others, *units), regression)
