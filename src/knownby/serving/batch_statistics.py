"""Summarise each recorded batch once, so that the status page reads no old record files."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from knownby.data.columns import TIME
from knownby.durations import format_timestamp
from knownby.features.definitions import ColumnFeature, Feature, WindowFeature, list_leaves
from knownby.models.policy import get_capacity_groups
from knownby.results.status import BatchStatistics
from knownby.serving.prediction_log import QUEUED, SERVED
from knownby.spec.schema import Spec
from knownby.store.events import BatchEvent, TargetIdentity

QUANTILES = frozendict({"90th percentile": 0.9, "median": 0.5, "10th percentile": 0.1})
MIN_DRIFT_ROWS = 24
MAX_DRIFT_ROWS = 5000
MAX_DRIFT_COLUMNS = 40
MAX_DRIFT_CATEGORIES = 10


def summarize_batch(
    batch: BatchEvent,
    record: pl.DataFrame,
    target: TargetIdentity,
    spec: Spec,
    drift: dict[str, float],
) -> BatchStatistics:
    served, queued = record[SERVED].to_numpy(), None
    capacity: float | None = None
    if served.ndim > 1:
        counts = np.bincount(served.argmax(axis=1), minlength=len(target.classes))
        predictions = dict(zip(target.classes, (counts / len(served)).tolist(), strict=True))
    else:
        finite = record[SERVED].filter(record[SERVED].is_finite())
        quantiles = {name: finite.quantile(q, "linear") for name, q in QUANTILES.items()}
        predictions = {name: value for name, value in quantiles.items() if value is not None}
    if target.task == "binary":
        queued = int(record[QUEUED].sum())
        if top := spec.policy.top:
            capacity = top * len(np.unique(get_capacity_groups(record.sort(TIME), spec)))
        elif fraction := spec.policy.fraction:
            capacity = round(fraction * record.height, 6)
    time = format_timestamp(batch.last)
    return BatchStatistics(
        time, record.height, batch.fallback, predictions, queued, capacity, drift
    )


def select_drift_columns(features: Sequence[Feature]) -> list[str]:
    """Return the inputs from the table, and then those from sources.

    Label history moves slowly, so any one week of it differs from training. It is a last resort.
    """
    names = [feature.name for feature in features if isinstance(feature, ColumnFeature)]
    history: list[str] = []
    for feature in features:
        if windows := [leaf for leaf in list_leaves(feature) if isinstance(leaf, WindowFeature)]:
            (names if all(w.stream.source for w in windows) else history).append(feature.name)
    return (names or history)[:MAX_DRIFT_COLUMNS]


def measure_drift(
    reference: pl.DataFrame, current: pl.DataFrame, names: Sequence[str]
) -> dict[str, float]:
    """Return the distance, from 0 to 1, of each column of `current` from that of `reference`."""
    if current.height < MIN_DRIFT_ROWS:
        return {}
    current = current.gather_every(1 + current.height // MAX_DRIFT_ROWS)
    shared = (name for name in names if name in reference and name in current)
    return {name: round(_measure_distance(reference[name], current[name]), 3) for name in shared}


def _measure_distance(reference: pl.Series, current: pl.Series) -> float:
    """Return the Kolmogorov distance for numbers, or the total variation for categories.

    A missing value counts as the highest number, or as a category. Rare categories are pooled.
    """
    if reference.dtype.is_numeric() and current.dtype.is_numeric():
        old, new = (np.sort(c.cast(pl.Float64).to_numpy()) for c in (reference, current))
        grid = np.concat([old, new])
        cumulative = [values.searchsorted(grid, "right") / len(values) for values in (old, new)]
        return float(np.abs(cumulative[0] - cumulative[1]).max())
    counts = [Counter(column.cast(pl.String)) for column in (reference, current)]
    differences = [
        count / len(reference) - counts[1][category] / len(current)
        for category, count in counts[0].most_common(MAX_DRIFT_CATEGORIES)
    ]
    return (sum(map(abs, differences)) + abs(sum(differences))) / 2
