"""The `unit_change` check: numbers that arrive in a different unit.

Magnitude alone is weak evidence, since a hot week also resembles Fahrenheit. Two signs separate a
unit change from seasonality: the inverse conversion maps the values onto the training grid (the
discrete values or the decimal resolution), and consecutive differences scale like the values.
"""

from dataclasses import dataclass
from math import log, sqrt
from typing import Self

import numpy as np

from knownby.arrays import Floats, Mask
from knownby.checks.column_values import MAX_MAGNITUDE, SAMPLE_SIZE, ColumnValues, sample_indices
from knownby.checks.ranges import NumericProfile, get_percentiles
from knownby.checks.verdicts import MIN_ROWS, PASS, SKIP, Verdict, format_value

TOLERANCE = 1e-6  # Relative, and wide enough for 32-bit floats.
MAX_GRID_VALUES = 128
MIN_LOG_LIKELIHOOD_RATIO = log(1e6)
MIN_FACTOR, MIN_GROWTH_FACTOR = 6, 30  # Of a rescaling, without and with plausible real growth.


@dataclass(frozen=True)
class Conversion:
    scale: float
    offset: float
    description: str


def _make_pair(scale: float, old: str = "", new: str = "") -> tuple[Conversion, Conversion]:
    """Return the conversion from unit `old` to unit `new`, and its inverse."""
    larger = f"{scale:,.7g} times as large" + (new and f", as in {new} for {old}")
    smaller = f"{scale:,.7g} times as small" + (new and f", as in {old} for {new}")
    return Conversion(scale, 0, larger), Conversion(1 / scale, 0, smaller)


FAHRENHEIT = Conversion(1.8, 32, "like Fahrenheit instead of Celsius")
CELSIUS = Conversion(1 / 1.8, -32 / 1.8, "like Celsius instead of Fahrenheit")
KELVIN = Conversion(1, 273.15, "like kelvin instead of Celsius")
CONVERSIONS = (
    *_make_pair(100, "a fraction", "percent or cents"),
    *(conversion for scale in (10, 1e3, 1e4, 1e6) for conversion in _make_pair(scale)),
    *_make_pair(60, "minutes", "seconds"),
    *_make_pair(3600, "hours", "seconds"),
    *_make_pair(86400, "days", "seconds"),
    *_make_pair(24, "days", "hours"),
    *_make_pair(3.6, "m/s", "km/h"),
    *_make_pair(1.609344, "miles", "kilometres"),
    *_make_pair(2.204623, "kilograms", "pounds"),
    *_make_pair(3.28084, "metres", "feet"),
    *_make_pair(2.54, "inches", "centimetres"),
    *_make_pair(25.4, "inches", "millimetres"),
    *(FAHRENHEIT, CELSIUS, KELVIN),
)
AIR_TEMPERATURES = frozendict({FAHRENHEIT: (-60, 60), CELSIUS: (-76, 140), KELVIN: (-60, 60)})
"""The range of air temperatures in the unit that each conversion starts from."""


@dataclass(frozen=True)
class ScaleProfile:
    sizes: tuple[float, ...]  # Percentiles 0.5, 5, 50, 95 and 99.5 of the nonzero magnitudes.
    step: float  # The median nonzero absolute difference between consecutive values.
    resolution: float  # The last decimal place in use, or 0 for unrounded values.
    grid_values: tuple[float, ...]  # All distinct values, if they are few and recur.

    @classmethod
    def fit(cls, column: ColumnValues) -> Self | None:
        values, steps = _sample_changes(column, SAMPLE_SIZE)
        if len(values) < MIN_ROWS or len(levels := np.unique(values)) < 4:
            return None
        sizes = get_percentiles(np.sort(np.abs(values[values != 0])), 0.5, 5, 50, 95, 99.5)
        is_discrete = len(levels) <= min(MAX_GRID_VALUES, len(values) / 10)
        resolution = _infer_resolution(levels)
        # If most values are already round, a further trailing zero is no evidence.
        if not is_discrete and resolution and _is_multiple(levels, 10 * resolution).mean() > 0.5:
            resolution = 0
        grid = tuple(levels.tolist()) if is_discrete else ()
        magnitudes = tuple(max(size, 1 / MAX_MAGNITUDE) for size in sizes)
        return cls(magnitudes, _compute_magnitude(steps), resolution, grid)

    def check_unit(
        self, column: ColumnValues, numbers: NumericProfile, unit: str | None
    ) -> Verdict:
        """Test the grid, then the magnitude, then the temperature scales."""
        values, steps = _sample_changes(column, max_count=256)
        if len(levels := np.unique(values)) < 4:
            return SKIP if len(column.values) < MIN_ROWS else None
        levels = levels[sample_indices(len(levels), max_count=64)]
        magnitude, is_off_grid = _compute_magnitude(values), self._is_off_grid(levels)
        is_outside = not numbers.low <= _compute_median(values) <= numbers.high
        if not (is_off_grid or is_outside) and self.sizes[1] <= magnitude <= self.sizes[3]:
            return PASS

        step_ratio = _compute_magnitude(steps) / self.step
        candidates = [c for c in CONVERSIONS if _is_in_range(c, levels, numbers)]
        scores = {
            conversion: self._score_conversion(conversion, levels)
            for conversion in candidates
            if self._has_grid and (is_off_grid or _is_closer(step_ratio, conversion.scale))
        }
        best = max(scores, key=scores.__getitem__, default=None)
        if best and scores[best] > MIN_LOG_LIKELIHOOD_RATIO:
            cause: str | None = best.description
        elif len(values) < 8:
            return SKIP
        else:
            cause = self._detect_rescaling(magnitude, step_ratio, candidates, numbers, is_off_grid)
        if not cause and is_outside and not numbers.trend and (is_off_grid or not self._has_grid):
            cause = _detect_temperature_scale(step_ratio, len(steps), candidates, numbers)
        if not cause:
            return PASS
        return "fail", (
            f"{column.name} looks {cause}: its range is {format_value(column.low)} to "
            f"{format_value(column.high)}, against {numbers.format_range()} in training. "
            f"Convert it back{f' to {unit}' if unit else ''} upstream."
        )

    @property
    def _has_grid(self) -> bool:
        return bool(self.grid_values or self.resolution)

    def _is_off_grid(self, levels: Floats) -> bool:
        if self.resolution and _is_multiple(levels, self.resolution).mean() < 0.5:
            return True
        if not self.grid_values:
            return False
        # Test only values within the grid's range, since a new season can extend it.
        interior = levels[(self.grid_values[0] < levels) & (levels < self.grid_values[-1])]
        return len(interior) >= 8 and bool(self._is_on_grid(interior, 0).mean() < 0.25)

    def _is_on_grid(self, values: Floats, margin: float) -> Mask:
        if not self.grid_values:
            return _is_multiple(values, self.resolution, margin)
        grid = np.array(self.grid_values)
        nearest: Floats = grid[((grid[1:] + grid[:-1]) / 2).searchsorted(values)]
        return _is_close(values, nearest, margin + TOLERANCE * self.step)

    def _score_conversion(self, conversion: Conversion, levels: Floats) -> float:
        """Return the binomial log-likelihood ratio of grid hits after the inverse conversion.

        The null hit rate is that of neighboring values. Margins allow for a second rounding.
        """
        batch_resolution, score = _infer_resolution(levels), 0.0
        scale, offset = conversion.scale, conversion.offset
        for resolution in {batch_resolution, min(batch_resolution, self.resolution)}:
            margin = resolution / 2 / scale
            if (rate := self._is_on_grid((levels - offset) / scale, margin).mean()) < 0.9:
                continue
            neighbors = levels[:, None] + np.arange(1, 10) * (resolution or self.step / np.pi**2)
            null_rate = max(self._is_on_grid((neighbors - offset) / scale, margin).mean(), 0.01)
            if rate > null_rate:
                miss_term = (1 - rate) * log((1 - rate) / (1 - null_rate)) if rate < 1 else 0
                score = max(score, len(levels) * (rate * log(rate / null_rate) + miss_term))
        return score

    def _detect_rescaling(
        self,
        magnitude: float,
        step_ratio: float,
        candidates: list[Conversion],
        numbers: NumericProfile,
        is_off_grid: bool,
    ) -> str | None:
        """Describe a large common factor of values and steps, to magnitudes unseen in training."""
        smallest, low, median, high, largest = self.sizes
        if not is_off_grid:
            # A column that crosses zero has arbitrarily small magnitudes.
            low, high = low / 2 if numbers.low < 0 < numbers.high else smallest / 2, largest * 2
        factor = sqrt(magnitude / median * step_ratio)
        # Growth that stays on the grid is more likely real, as are trends and level shifts.
        is_plausible = (self._has_grid and factor > 1) or numbers.has_level_shifts
        can_grow = numbers.trend or (is_plausible and not is_off_grid)
        min_factor = MIN_GROWTH_FACTOR if can_grow else MIN_FACTOR
        is_consistent = _is_closer(step_ratio, factor) and _is_closer(magnitude / median, factor)
        if low <= magnitude <= high or 1 / min_factor < factor < min_factor or not is_consistent:
            return None
        for conversion in candidates:
            if not 0.1 < conversion.scale < 10 and 0.5 < factor / conversion.scale < 2:
                return conversion.description
        rounded = float(f"{max(factor, 1 / factor):.1g}")
        return (
            f"about {rounded:,.0f} times as {'large' if factor > 1 else 'small'}, "
            "as from a different unit or a scaler fitted on other rows"
        )


def is_air_temperature(numbers: NumericProfile, conversion: Conversion) -> bool:
    """Return whether the training range is plausible in the unit that `conversion` starts from."""
    low, high = AIR_TEMPERATURES[conversion]
    return low <= numbers.low and numbers.high <= high and numbers.width > 10


def _detect_temperature_scale(
    step_ratio: float, step_count: int, candidates: list[Conversion], numbers: NumericProfile
) -> str | None:
    """Describe the temperature conversion whose scale matches `step_ratio`, if there is one."""
    # The log of a median of n steps has a standard error of about 1.2 / sqrt(n).
    is_significant = abs(log(step_ratio)) > 3.6 / sqrt(step_count)
    for conversion in (c for c in AIR_TEMPERATURES if c in candidates):
        is_match = abs(log(step_ratio / conversion.scale)) < log(1.8) / 2
        is_testable = is_significant or conversion.scale == 1
        if is_match and is_testable and is_air_temperature(numbers, conversion):
            return conversion.description
    return None


def _is_in_range(conversion: Conversion, levels: Floats, numbers: NumericProfile) -> bool:
    """Return whether the central 90% of the sorted `levels`, converted back, is in range."""
    trim = len(levels) // 20
    low, high = ((levels[i].item() - conversion.offset) / conversion.scale for i in (trim, ~trim))
    return bool(numbers.low - numbers.width / 4 <= low and high <= numbers.high + numbers.width / 4)


def _is_closer(ratio: float, factor: float) -> bool:
    """Return whether `ratio` is closer to `factor` than to 1, on a log scale."""
    return abs(log(ratio / factor)) <= abs(log(ratio))


def _sample_changes(column: ColumnValues, max_count: int) -> tuple[Floats, Floats]:
    """Sample the values that start a run, with their absolute difference from the previous one."""
    indices = sample_indices(len(column.changes), max_count)
    if not column.changes[indices].all():
        indices = np.flatnonzero(column.changes)
        indices = indices[sample_indices(len(indices), max_count)]
    return column.values[indices + 1], np.abs(column.values[indices + 1] - column.values[indices])


def _infer_resolution(levels: Floats) -> float:
    finest = 10 * TOLERANCE * np.abs(levels).max()
    resolutions = (10.0**-digits for digits in range(7))
    return next((r for r in resolutions if r >= finest and _is_multiple(levels, r).all()), 0)


def _is_multiple(values: Floats, unit: float, margin: float = 0) -> Mask:
    return _is_close(values, np.round(values / unit) * unit, margin + TOLERANCE * unit)


def _is_close(values: Floats, targets: Floats, margin: float) -> Mask:
    return np.asarray(np.abs(values - targets) <= margin + TOLERANCE * np.abs(values))


def _compute_magnitude(values: Floats) -> float:
    return max(_compute_median(np.abs(values[values != 0])), 1 / MAX_MAGNITUDE)


def _compute_median(values: Floats) -> float:
    """Return the upper median, at a tenth of the cost of `np.median`."""
    return float(np.sort(values)[len(values) // 2])
