"""Metrics and paired hypothesis tests on NumPy arrays."""

from knownby.stats.blocks import block_length
from knownby.stats.metrics import METRICS, Metric, TaskName, metric_named
from knownby.stats.paired import Comparison, Verdict, paired_test, score_folds
from knownby.stats.sequential import sequential_test

__all__ = [
    "METRICS",
    "Comparison",
    "Metric",
    "TaskName",
    "Verdict",
    "block_length",
    "metric_named",
    "paired_test",
    "score_folds",
    "sequential_test",
]
