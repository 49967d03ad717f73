"""A model's output for some rows."""

from dataclasses import dataclass

from knownby.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class Predictions:
    """`values` are numbers, calibrated probabilities, or a column of those for each class.

    `raw` holds the values before calibration, and is None where only served values are on record.
    `bounds` are the low and high ends of a regression's prediction intervals.
    """

    values: Floats
    raw: Floats | None = None
    bounds: tuple[Floats, Floats] | None = None

    def select(self, rows: Mask | Ints) -> Predictions:
        raw = None if self.raw is None else self.raw[rows]
        bounds = self.bounds and (self.bounds[0][rows], self.bounds[1][rows])
        return Predictions(self.values[rows], raw, bounds)
