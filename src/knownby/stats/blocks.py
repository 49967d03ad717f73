"""Partitioning of rows into time blocks that are long enough to be nearly independent."""

import math
from dataclasses import dataclass

lazy import numpy as np

from knownby.arrays import Floats, Ints, Mask, Times
from knownby.durations import WEEK
from knownby.stats.metrics import Metric, find_run_edges

MIN_BLOCKS = 5
MAX_BLOCKS = 20
"""More would narrow a 95% interval by 7% at most, and expose it to undetected dependence."""
MIN_EFFECTIVE_BLOCKS = 2.5
CORRELATION_LENGTHS_PER_BLOCK = 2
BIN_COUNT = 480
"""Autocorrelation is measured on this many bins of consecutive rows, for any table size."""


@dataclass(frozen=True)
class Blocks:
    """Row ranges of about equal size that split no timestamp. Lengths are in microseconds."""

    edges: Ints
    """The first row of each block, and then the row count."""
    median_length: int
    variance_inflation: float
    """The variance of a mean, divided by its estimate from a bootstrap over these blocks."""
    degrees_of_freedom: float
    """Of that variance. Zero if the blocks are too few."""
    correlation_length: float = 0

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def labels(self) -> Ints:
        """Each row's block index."""
        return np.repeat(np.arange(len(self)), np.diff(self.edges))


def block_length(differences: Floats, times: Times, span: int = 0) -> int:
    """Return the median block length in microseconds for two models' per-row `differences`."""
    return make_blocks(differences, times, span).median_length


def make_blocks(
    differences: Floats, times: Times, span: int = 0, minority: Mask | None = None
) -> Blocks:
    """Return blocks longer than the correlation length of `differences` and the horizon `span`."""
    if not len(times) or times[0] == times[-1]:
        return Blocks(np.unique([0, len(times)]), 0, math.inf, 0)
    starts = _split_evenly(times, BIN_COUNT)[:-1]
    sums, bin_count = np.add.reduceat(differences - differences.mean(), starts), len(starts)
    span_bins, week_bins = (_count_bins_within(times[starts], length) for length in (span, WEEK))
    lag_limit = max(week_bins, bin_count * compute_max_correlated_fraction(times))
    lag = max(span_bins, min(_estimate_correlation_lag(sums), lag_limit))
    target_count = bin_count // (CORRELATION_LENGTHS_PER_BLOCK * lag) if lag > 1 else MAX_BLOCKS
    edges = _split_evenly(times, int(np.clip(target_count, MIN_BLOCKS, MAX_BLOCKS)))

    end = find_period_end(times)
    length = int(np.median(np.diff(times[edges[:-1]], append=end)))
    correlation_length = lag * float(end - times[0]) / bin_count
    count = count_effective_blocks(edges, minority)
    if count < MIN_EFFECTIVE_BLOCKS or span_bins >= bin_count:
        return Blocks(edges, length, math.inf, 0, correlation_length)
    # A bootstrap misses the correlation between adjacent blocks. Without any correlation,
    # this is Bessel's correction count / (count - 1).
    total, per_block = (_compute_sum_variance(n, lag) for n in (bin_count, bin_count / count))
    inflation = total / (count * per_block - total / count)
    return Blocks(edges, length, inflation, min(count - 1, bin_count / lag), correlation_length)


def compute_max_correlated_fraction(times: Times) -> float:
    """Return the limit of the correlation length, as a fraction of the period.

    Slower drift is part of the result. As noise, it would keep the interval from ever narrowing.
    """
    return 3 / math.sqrt(len(find_run_edges(times)) - 1)


def find_period_end(times: Times) -> int:
    """Return the last timestamp plus the interval that precedes it."""
    previous = times[max(times.searchsorted(times[-1]) - 1, 0)]
    return int(times[-1] + (times[-1] - previous))


def count_effective_blocks(edges: Ints, minority: Mask | None) -> float:
    """Return Kish's effective sample size, with blocks weighted by their (`minority`) rows."""
    sizes = np.diff(edges) if minority is None else np.add.reduceat(minority, edges[:-1], dtype=int)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def find_minority_rows(metric: Metric, y: Floats) -> Mask | None:
    """Return the rows outside the majority class, if they determine the variance of `metric`."""
    if metric.name not in {"roc_auc", "average_precision"}:
        return None
    classes, counts = np.unique_counts(y)
    minority: Mask = y != classes[counts.argmax()]
    return minority if minority.any() else None


def _split_evenly(times: Times, max_count: int) -> Ints:
    """Return the edges of equal row ranges, each moved to the nearest change of timestamp."""
    ideal = np.arange(max_count + 1) * len(times) / max_count
    edge_times = times[ideal.astype(np.int64).clip(max=len(times) - 1)]
    before, after = times.searchsorted(edge_times), times.searchsorted(edge_times, side="right")
    return np.unique(np.where(ideal - before <= after - ideal, before, after))


def _count_bins_within(starts: Times, span: int) -> float:
    """Return the mean number of bins in `span` microseconds, and at least 1."""
    ends = starts + span
    is_inside = ends <= starts[-1]
    if not is_inside.any():
        return len(starts)
    counts = np.interp(ends[is_inside], starts, np.arange(len(starts))) - np.flatnonzero(is_inside)
    return max(1.0, float(counts.mean()))


def _estimate_correlation_lag(sums: Floats) -> float:
    """Return the lag, in bins, at which a linearly decaying autocorrelation reaches 0.

    Adjacent windows are compared at doubling widths, since a weak correlation over a week
    matters more than a strong one over an hour, and is undetectable at lag 1.
    """
    cumulative = np.r_[0, sums.cumsum()]
    lag, width = 1.0, 1
    while (window_count := len(sums) / width) >= 2 * MIN_BLOCKS:
        totals = cumulative[width:] - cumulative[:-width]
        if variance := np.mean(totals**2):
            # Centring has lowered the correlation by about 1 / window_count.
            correlation = np.mean(totals[width:] * totals[:-width]) / variance + 1 / window_count
            # One standard error suffices: a false positive only costs a little power.
            if correlation > 1 / math.sqrt(window_count):
                lag = max(lag, 6 * correlation * width / (1 + 2 * correlation))
        width *= 2
    return lag


def _compute_sum_variance(bin_count: float, zero_lag: float) -> float:
    """Return the variance of a sum of bins whose correlation falls linearly to 0 at `zero_lag`."""
    lags = np.arange(1, bin_count)
    return float(bin_count + 2 * (bin_count - lags) @ (1 - lags / zero_lag).clip(0))
