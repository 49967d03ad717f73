"""The `out_of_range` and `filled_default` checks of numeric columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knownby.arrays import Floats
from knownby.checks.column_values import (
    SAMPLE_SIZE,
    ColumnValues,
    compute_lower_bound,
    sample_indices,
)
from knownby.checks.verdicts import MIN_ROWS, PASS, Verdict, format_value

WARN_MARGIN, FAIL_MARGIN = 0.1, 10  # Distances from the training range, in widths of that range.
MIN_TREND_CORRELATION = 0.85  # The rank correlation of 16 window means with time.
SENTINELS = (0.0, -1.0, *(sign * (10.0**digits - 1) for digits in range(2, 7) for sign in (1, -1)))
"""Values that pipelines commonly substitute for a missing value."""


@dataclass(frozen=True)
class NumericProfile:
    rows: int
    low: float
    high: float
    inner: tuple[float, float]  # The central 99% interval.
    median: float
    mean: float
    deviation: float  # The standard deviation.
    distinct: int
    is_integer: bool
    trend: int  # 1 if increasing, -1 if decreasing, otherwise 0.
    has_level_shifts: bool  # The mean varies between windows, as with seasonality.
    defaults: tuple[float, ...]  # The `SENTINELS` that are ordinary values of this column.

    @classmethod
    def fit(cls, column: ColumnValues) -> Self:
        sample = column.values[sample_indices(len(column.values), SAMPLE_SIZE)]
        ordered = np.sort(sample)
        low, median, high = get_percentiles(ordered, 0.5, 50, 99.5)
        windows = sample[: len(sample) // 16 * 16].reshape(16, len(sample) // 16)
        window_means = windows.mean(axis=1) if len(sample) >= 32 else np.zeros(16)
        return cls(
            rows=len(column.values),
            low=column.low,
            high=column.high,
            inner=(low, high),
            median=median,
            mean=float(sample.mean()),
            deviation=float(sample.std()),
            distinct=1 + int(np.count_nonzero(np.diff(ordered))),
            is_integer=bool((sample == sample.round()).all()),
            trend=_detect_trend(window_means),
            has_level_shifts=bool(window_means.var() > sample.var() / 4),
            defaults=tuple(value for value in SENTINELS if (sample == value).mean() > 0.001),
        )

    @property
    def width(self) -> float:
        return self.high - self.low

    def format_range(self) -> str:
        return f"{format_value(self.low)} to {format_value(self.high)}"

    def check_range(self, column: ColumnValues, elapsed: float) -> Verdict:
        """Report outliers. `elapsed` is the time since training, in training periods."""
        values, margin = column.values, WARN_MARGIN * self.width
        if self.low - margin <= column.low and column.high <= self.high + margin:
            return PASS
        # Heavy tails and trends both produce valid values far beyond the training range.
        tail_ratio = self.width / (self.inner[1] - self.inner[0] or np.inf)
        fail_margin = FAIL_MARGIN * self.width * tail_ratio * (1 + elapsed * abs(self.trend))
        excess = np.maximum(self.low - values, values - self.high)
        if self.distinct >= MIN_ROWS and fail_margin and (excess > fail_margin).mean() >= 0.1:
            return "fail", (
                f"{column.name} is far outside its training range of {self.format_range()} on "
                f"{column.format_rows(int((excess > fail_margin).sum()))}, such as "
                f"{format_value(values[excess.argmax()])}. Check for a different unit, a swapped "
                "column or a scaler fitted on other rows."
            )
        follows_trend = self.trend * (values - self.low) > 0
        outliers = np.flatnonzero((excess > margin) & ~follows_trend)
        # Of n new values, about 2 n / rows are expected outside the range. Allow ten times that.
        is_expected = len(outliers) <= 20 * len(values) / self.rows and excess.max() < self.width
        if is_expected or column.is_negligible(len(outliers)):
            return PASS
        example = format_value(values[outliers[excess[outliers].argmax()]])
        return "warn", (
            f"{column.name} is outside its training range of {self.format_range()} on "
            f"{column.format_rows(len(outliers))}, such as {example}. If they are valid, retrain."
        )

    def is_decaying_to_zero(self, column: ColumnValues) -> bool:
        """Return whether values next to a 0 are small. Next to a zero fill, they are typical."""
        if column.low != 0 or column.high == 0:
            return False
        is_zero = column.values == 0
        neighbors = (column.values[1:] + column.values[:-1])[is_zero[1:] != is_zero[:-1]]
        return bool(np.median(neighbors) < self.median / 2)

    def check_sentinels(self, column: ColumnValues) -> Verdict:
        """Report a sentinel that is a spike in the histogram, or far outside the range."""
        sample = np.sort(column.values[sample_indices(len(column.values), max_count=512)])
        counts = sample.searchsorted(SENTINELS, "right") - sample.searchsorted(SENTINELS)
        for value, count in zip(SENTINELS, counts.tolist(), strict=True):
            if count < 3 or value in self.defaults:
                continue
            if (fraction := compute_lower_bound(count, len(sample))) < 0.02:
                continue
            other_counts = np.unique_counts(sample[sample != value]).counts
            is_spike = len(other_counts) >= 10 and count >= 5 * other_counts.max()
            excess = max(self.low - value, value - self.high)
            is_outlier = excess > self.width and abs(value) > 1 and not self.trend
            if is_outlier or (is_spike and not self.is_decaying_to_zero(column)):
                return "fail" if is_outlier or fraction >= 0.1 else "warn", (
                    f"{column.name} is exactly {format_value(value)} on "
                    f"{column.format_rows(int((column.values == value).sum()))}, but rarely was in "
                    "training. If it marks missing values, use nulls or list it under `missing`."
                )
        return PASS


def get_percentiles(ordered: Floats, *percents: float) -> list[float]:
    return [float(ordered[round(percent / 100 * (len(ordered) - 1))]) for percent in percents]


def _detect_trend(window_means: Floats) -> int:
    """Return the sign of the rank correlation with time if it is strong, otherwise 0."""
    ranks = np.sort(window_means).searchsorted(window_means)
    correlation = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] if ranks.any() else 0
    return int(np.sign(correlation)) if abs(correlation) > MIN_TREND_CORRELATION else 0
