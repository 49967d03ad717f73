"""Find the periods in which an event source has no data, and so gives no negative label."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Mask, Times

BINS_PER_HORIZON = 100
MIN_GAP_COUNT = 20
"""Fewer gaps between events are too few to estimate the longest typical gap."""
RECURRING_GAP_COUNT = 5
"""A gap length that is reached this often, such as a weekend, is typical."""
MAX_OUTAGE_FRACTION = 0.1
"""The fraction of a label's horizon that may lie in an outage."""


@dataclass(frozen=True)
class Completeness:
    """A source has all events from `start` to `end`, except during `outages`."""

    start: int
    end: int
    outages: tuple[tuple[int, int], ...] = ()

    def is_complete(self, time: Times, horizon_ends: Times) -> Mask:
        """Return whether the source covers each horizon `(time, horizon_ends]`."""
        overlap = sum(horizon_ends.clip(*outage) - time.clip(*outage) for outage in self.outages)
        covered = (time >= self.start) & (horizon_ends <= self.end)
        return covered & (overlap <= MAX_OUTAGE_FRACTION * (horizon_ends - time))


def get_bin_width(within: int) -> int:
    """Return the resolution at which gaps matter for the label horizon `within`."""
    return max(within // BINS_PER_HORIZON, 1)


def infer_completeness(
    time: Times, first_row: int, reported_until: int, within: int, max_age: int | None
) -> Completeness:
    """Compare each gap in a source with its typical gaps.

    `time` holds the events' times, and `within` is the label horizon, in microseconds. A gap of up
    to `max_age` is never an outage.
    """
    if not len(time):
        return Completeness(clock.NEVER, -clock.NEVER)
    width = get_bin_width(within)
    bins = pl.Series(time // width).unique().sort().to_numpy() * width
    gaps = np.diff(bins)
    outage_limit = max(_compute_outage_limit(gaps, within), max_age or 0)
    is_outage = gaps > outage_limit
    # At either end a false positive costs only a few labels, so less evidence is enough.
    edge_limit = 1.5 * gaps[~is_outage].max() if len(gaps) >= MIN_GAP_COUNT else outage_limit
    first, last = int(time.min()), int(time.max())
    return Completeness(
        first if first - first_row > edge_limit else -clock.NEVER,
        last if reported_until - last > edge_limit else reported_until,
        tuple((int(bins[i]) + width, int(bins[i + 1])) for i in np.flatnonzero(is_outage)),
    )


def _compute_outage_limit(gaps: Times, within: int) -> float:
    """Return the longest typical gap. Random events exceed 10 mean gaps once in 22,000."""
    floor = 10 * within if len(gaps) < MIN_GAP_COUNT else 0
    if not len(gaps):
        return floor
    typical = np.sort(gaps)[: max(len(gaps) - RECURRING_GAP_COUNT, len(gaps) // 2) + 1]
    return float(max(4 * typical[-1], 10 * typical.mean(), floor))
