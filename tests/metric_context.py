"""The row context that each metric needs."""

from dataclasses import replace

import numpy as np

from knownby.stats.metrics import SERIES_METRICS, metric_named


def make_metric(name, capacity, times):
    """Return the metric, and its context for rows whose capacity groups are `times`."""
    metric = metric_named(name, capacity)
    if name not in SERIES_METRICS:
        return metric, times
    index = np.arange(len(times))
    return replace(metric, levels=(0.1, 0.9)), np.column_stack([1.0 + index % 3, index % 3])
