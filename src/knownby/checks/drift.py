"""The `missing_rate` and `drift` checks.

Rows are autocorrelated, so tests that assume independence reject too often. The threshold for a
batch is instead the largest deviation among training windows of a similar size.
"""

from dataclasses import dataclass, replace
from itertools import islice
from math import sqrt
from typing import Self

import numpy as np

from knownby.arrays import Floats, Ints
from knownby.checks.column_values import (
    SAMPLE_SIZE,
    ColumnValues,
    compute_lower_bound,
    hash_categories,
    sample_indices,
)
from knownby.checks.verdicts import FAIL_FRACTION, MIN_ROWS, PASS, SKIP, Verdict, format_value

BIN_COUNT = 20
WINDOW_SAMPLE_SIZE = 512
MIN_EFFECT = 0.1  # A smaller distance is not reported, however significant it is.


@dataclass(frozen=True)
class MissingProfile:
    fraction: float
    worst: dict[int, float]  # The largest missing fraction, by window size.

    @classmethod
    def fit(cls, column: ColumnValues) -> Self:
        # Leading nulls, as in a lag or a new feed, say nothing about later rows.
        is_missing = ~column.is_present[column.is_present.argmax() :]
        if not is_missing.any():
            return cls(0, {})
        totals, sizes = np.concat([[0], is_missing.cumsum()]), _list_window_sizes(len(is_missing))
        maxima = {size: float((totals[size:] - totals[:-size]).max() / size) for size in sizes}
        return cls(float(is_missing.mean()), maxima)

    def check_rate(self, column: ColumnValues) -> Verdict:
        row_count = len(column.is_present)
        count = row_count - int(np.count_nonzero(column.is_present)) - len(column.invalid_rows)
        rate = compute_lower_bound(count, row_count)
        max_rate = _get_threshold(self.worst, row_count, self.fraction)
        if not count and row_count >= 100 and self.fraction >= 0.2 and max_rate < 2 * self.fraction:
            return "warn", (
                f"{column.name} is never missing, against {self.fraction:.0%} of rows in training. "
                "If missing values are now imputed upstream, leave them null."
            )
        limit = max_rate if self.fraction > 0.5 else min(max_rate, 0.75) + MIN_EFFECT / 2
        if column.is_negligible(count) or (self.fraction and rate < limit):
            return PASS
        # If training had missing values, as for new entities, only a near-total loss is a fault.
        is_fault = rate > max_rate and (self.fraction <= 0.001 or count >= 0.95 * row_count)
        reference = f"against {self.fraction:.2%}" if self.fraction else "and never was"
        return "fail" if is_fault and rate >= FAIL_FRACTION else "warn", (
            f"{column.name} is missing on {column.format_rows(count)}, {reference} in training. "
            "Check for a late feed, or a join without matches."
        )


@dataclass(frozen=True)
class Histogram:
    """Bins with the inclusive upper bounds `edges`, or one per category, plus an overflow bin."""

    edges: tuple[float, ...]
    categories: tuple[str, ...]
    fractions: tuple[float, ...]
    worst: dict[int, float]  # The largest distance from `fractions`, by window size.

    @classmethod
    def fit(cls, column: ColumnValues) -> Self | None:
        if (count := len(column.values)) < MIN_ROWS:
            return None
        indices = sample_indices(count, SAMPLE_SIZE)
        categories = tuple(c for c in islice(column.category_counts, BIN_COUNT) if len(c) < 100)
        ranks = np.arange(1, BIN_COUNT) * len(indices) // BIN_COUNT
        edges = np.unique(np.sort(column.values[indices])[ranks])
        # The lowest edge gets its own bin, so that a decrease from a constant is detected.
        edges = np.concat([[np.nextafter(edges[0], -np.inf)], edges])
        bins = cls(() if len(column.strings) else tuple(edges.tolist()), categories, (), {})
        fractions, maxima = bins._compute_fractions(column, indices[None])[0], {}
        for size in _list_window_sizes(count):
            offsets = sample_indices(size, WINDOW_SAMPLE_SIZE)
            window_count = min(SAMPLE_SIZE // len(offsets), 4 * count // size)
            starts = np.linspace(0, count - size, window_count, dtype=np.int64)
            observed = bins._compute_fractions(column, starts[:, None] + offsets)
            maxima[size] = round(float(bins._compute_distance(observed - fractions).max()), 3)
        return replace(bins, fractions=tuple(fractions.round(5).tolist()), worst=maxima)

    def check_drift(self, column: ColumnValues, training_count: int) -> Verdict:
        if (count := len(column.values)) < MIN_ROWS:
            return SKIP
        indices = sample_indices(count, 2 * WINDOW_SAMPLE_SIZE)
        observed = self._compute_fractions(column, indices[None])[0]
        differences = observed - self.fractions
        sampling_error = 2 * sqrt(1 / len(indices) + 1 / training_count)
        threshold = _get_threshold(self.worst, count, 0) + MIN_EFFECT / 2
        if self._compute_distance(differences) <= max(MIN_EFFECT, sampling_error, threshold):
            return PASS
        if self.edges:
            index = int(np.abs(differences.cumsum()[:-1]).argmax())
            label = f"at most {format_value(self.edges[index])}"
            actual, expected = observed[: index + 1].sum(), sum(self.fractions[: index + 1])
        else:
            index = int(np.abs(differences).argmax())
            label = [*map(format_value, self.categories), "a rare or new category"][index]
            actual, expected = observed[index], self.fractions[index]
        return "warn", (
            f"{column.name} has drifted: it is {label} on {actual:.0%} of rows, against "
            f"{expected:.0%} in training. Monitor the score, and consider retraining."
        )

    def _compute_fractions(self, column: ColumnValues, windows: Ints) -> Floats:
        """Return the bin fractions of each window. A row of `windows` holds indices of values."""
        keys = np.array(self.edges) if self.edges else hash_categories(self.categories)
        compare = np.less_equal if self.edges else np.equal
        matches = compare(column.values[windows][:, None, :], keys[:, None])
        counts = matches.view(np.uint8).sum(axis=2, dtype=np.uint16)
        cumulative = (counts if self.edges else counts.cumsum(axis=1)) / windows.shape[1]
        return np.asarray(np.diff(cumulative, prepend=0.0, append=1.0))

    def _compute_distance(self, differences: Floats) -> Floats:
        """Return the Kolmogorov distance for numbers, or the total variation for categories."""
        if self.edges:
            return np.asarray(np.abs(differences.cumsum(-1)).max(-1))
        return np.asarray(np.abs(differences).sum(-1) / 2)


def _list_window_sizes(row_count: int) -> list[int]:
    return [size for power in range(12) if 2 * (size := MIN_ROWS * 4**power) <= row_count]


def _get_threshold(maxima: dict[int, float], row_count: int, default: float) -> float:
    """Return the maximum for the largest window within `row_count`. Smaller ones vary more."""
    sizes = [size for size in maxima if size <= max(row_count, MIN_ROWS)]
    return maxima[max(sizes)] if sizes else default
