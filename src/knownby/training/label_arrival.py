"""Correct for labels whose delay depends on the inputs, and not only on the outcome.

The known labels of young rows then overrepresent a fast outcome by a different factor for each
input, which no weight per outcome corrects. A row is therefore used only once its label would
almost surely have arrived, whatever its outcome. That selection depends on the row's inputs and
age alone, so it preserves the distribution of the label given the inputs.
"""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats, Ints, Mask
from knownby.checks.leakage import detect_leaks, list_leaks
from knownby.data.columns import KNOWN
from knownby.data.dataset import Dataset
from knownby.data.labels import Labels, Target, bin_outcomes, compute_ages, compute_labels
from knownby.features.builder import build_features
from knownby.features.definitions import ColumnFeature
from knownby.features.generation import list_column_features, to_model_input
from knownby.features.measured import find_measured_columns
from knownby.models.families import fit_predictor
from knownby.models.training_set import TrainingSet
from knownby.results.model_config import ModelConfig
from knownby.training.feature_selection import FeatureSelection

MIN_PENDING_ROWS = 20
MIN_OUTCOME_ROWS = 50
MAX_DELAY_ROWS, MAX_PENDING_MODEL_ROWS = 4000, 20_000
MIN_EXPLAINED_VARIANCE = 0.5
"""Of the ranks of an outcome's delays. Below this, one weight per outcome and age suffices."""
_DELAY_MODEL = ModelConfig("boosting", {"rounds": 20, "num_leaves": 8, "learning_rate": 0.25})
_PENDING_MODEL = ModelConfig(
    "boosting",
    {
        "rounds": 60,
        "num_leaves": 12,
        "learning_rate": 0.15,
        "feature_fraction": 1,
        "min_data_in_leaf": 20,
    },
)


def compute_training_labels(
    data: Dataset, target: Target, selection: FeatureSelection | None = None
) -> Labels:
    """Return the labels to fit and to score on the folds. A refit passes its `selection`."""
    labels, spec = compute_labels(data, target), data.spec
    if spec.target.known_at is None or spec.forecast:
        return labels
    if (~labels.known).sum() < MIN_PENDING_ROWS or labels.known.sum() < MIN_OUTCOME_ROWS:
        return labels
    outcome = bin_outcomes(labels.y, labels.known, target)

    columns = [column for column in list_column_features(data) if column.kind != "text"]
    columns = [column for column in columns if spec.get_column(column.name).use is not False]
    # A column that is not known at the cutoff would make the selection depend on the outcome.
    measured = find_measured_columns(data, [column.name for column in columns])
    columns = _drop_columns(
        columns, [*measured, *list_leaks(selection.findings if selection else ())]
    )
    if not _is_delay_predictable(data, columns, labels, outcome):
        return labels
    if not selection and (leaks := list_leaks(detect_leaks(data, columns, target, labels))):
        columns = _drop_columns(columns, leaks)
        if not _is_delay_predictable(data, columns, labels, outcome):
            return labels
    due = _find_due_rows(data, columns, labels.known, outcome) & ~data.written_late
    if due.sum() < MIN_OUTCOME_ROWS:
        return labels
    return Labels(labels.y, due, due.astype(np.float64), is_selective=True)


def _drop_columns(columns: Sequence[ColumnFeature], names: Collection[str]) -> list[ColumnFeature]:
    return [column for column in columns if column.name not in names]


def _build_inputs(
    data: Dataset, columns: Sequence[ColumnFeature], rows: pl.DataFrame
) -> pl.DataFrame:
    return build_features(data, list(map(to_model_input, columns)), rows)


def _is_delay_predictable(
    data: Dataset, columns: Sequence[ColumnFeature], labels: Labels, outcome: Ints
) -> bool:
    """Return whether `columns` predict the label delay within at least one outcome."""
    indices = _subsample_indices(np.flatnonzero(labels.weights > 0), MAX_DELAY_ROWS)
    if not columns or len(indices) < MIN_OUTCOME_ROWS:
        return False
    rows, time, outcome = data.rows[indices], data.time[indices], outcome[indices]
    ranks = (rows[KNOWN] - time).rank().to_numpy() / len(indices)
    counts = np.bincount(outcome)
    residuals = ranks - (np.bincount(outcome, ranks) / counts.clip(1))[outcome]
    table = _build_inputs(data, columns, rows).with_columns(__outcome=outcome)
    predicted = _cross_fit(_DELAY_MODEL, table, residuals, time, Target("delay", "regression"))
    unexplained, total = (np.bincount(outcome, r**2) for r in (residuals - predicted, residuals))
    is_predicted = unexplained < (1 - MIN_EXPLAINED_VARIANCE) * total
    return bool((is_predicted & (counts >= MIN_OUTCOME_ROWS)).any())


def _find_due_rows(
    data: Dataset, columns: Sequence[ColumnFeature], known: Mask, outcome: Ints
) -> Mask:
    """Mask the known labels of the rows that are least likely to be pending at their age."""
    time, age = data.time, compute_ages(data, known)
    delays = (data.rows[KNOWN].to_numpy() - time)[known]
    # A label that is still pending long after nearly all others have arrived is lost, not late.
    first = int(np.count_nonzero(age > 1.5 * np.quantile(delays, 0.995)))
    table = _build_inputs(data, columns, data.rows.slice(first)).with_columns(
        __age=age[first:] / 1e6
    )
    risk, target = np.zeros(len(time)), Target("pending", "binary", ("false", "true"))
    risk[first:] = _cross_fit(_PENDING_MODEL, table, 1.0 - known[first:], time[first:], target)
    order, due = np.argsort(risk, kind="stable"), np.empty_like(known)
    ranks = np.unique_inverse(risk[order]).inverse_indices
    due[order] = clock.find_mature_rows(ranks, known[order], outcome[order])
    return due


def _cross_fit(
    config: ModelConfig, table: pl.DataFrame, y: Floats, time: Ints, target: Target
) -> Floats:
    """Predict each row from the other half. Rows of one time, often duplicates, share a half."""
    rows = TrainingSet(table, y, np.ones(len(y)), time, time, target, "rmse", 0)
    is_odd, predicted = np.unique_inverse(time).inverse_indices % 2 == 1, np.zeros(len(y))
    for half in (is_odd, ~is_odd) if is_odd.any() else ():
        predictor = fit_predictor(config, rows.select(~half).subsample(MAX_PENDING_MODEL_ROWS))
        predicted[half] = predictor.predict(table.filter(half))
    return predicted


def _subsample_indices(indices: Ints, max_count: int) -> Ints:
    return indices[:: 1 + len(indices) // max_count]
