"""Tell integer identifiers from integer measurements."""

import re

import numpy as np
import polars as pl

from knownby.io.dtypes import to_floats

KEY_NAME = re.compile(r"(?:^|[\W_])(?i:id|key)$|[a-z](?:Id|ID|Key)$")
MIN_DISTINCT_VALUES = 50
MIN_MEAN_COUNT = 5  # Per value. Smaller counts are mostly sampling noise.
MIN_DISPERSION = 4
"""The squared difference between the counts of adjacent values, relative to Poisson noise."""
MAX_TREND = 0.3
"""The rank correlation between the counts of adjacent values, or between value and count."""


def is_integer_key(column: pl.Series) -> bool:
    """Return whether `column` holds integers that are named like, or distributed like, ids.

    The histogram of a measurement is smooth, or peaks at round numbers and has a tail.
    The frequency of an id is unrelated to its value and to that of the next id.
    """
    if column.dtype == pl.Boolean or (to_floats(column.head(100)).to_numpy() % 1 > 0).any():
        return False
    numbers = to_floats(column).drop_nulls().to_numpy()
    if not len(numbers) or (numbers % 1).any():
        return False
    if KEY_NAME.search(column.name):
        return True
    values, counts = np.unique(numbers, return_counts=True)
    if values[0] < 0 or len(values) < MIN_DISTINCT_VALUES or counts.mean() < MIN_MEAN_COUNT:
        return False
    dispersion = np.mean(np.diff(counts) ** 2 / (counts[1:] + counts[:-1]))
    if dispersion < MIN_DISPERSION or _has_preferred_digit(values, counts):
        return False
    ranks = pl.Series(counts).rank().to_numpy()
    pairs = (ranks[1:], ranks[:-1]), (ranks, np.arange(len(ranks)))
    with np.errstate(invalid="ignore", divide="ignore"):
        return all(abs(np.corrcoef(*pair)[0, 1]) < MAX_TREND for pair in pairs)


def _has_preferred_digit(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether one last digit is very frequent, as in prices and in rounded amounts."""
    totals = np.bincount((values % 10).astype(np.int64), np.sqrt(counts))
    return bool(totals.max() > 0.2 * totals.sum())
