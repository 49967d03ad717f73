"""Encode labels and predictions from any source as the numbers that a metric reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.data.labels import normalize_classes
from knownby.errors import BadInput, suggest_name
from knownby.io.dtypes import infer_kind, to_floats, to_strings
from knownby.stats import Metric

type Positive = str | int | bool | None

YES_NO = frozendict({"1": "0", "yes": "no", "y": "n", "t": "f", "positive": "negative"})
NEEDS_PROBABILITIES = ("accuracy", "log_loss", "brier")


@dataclass(frozen=True)
class EncodedColumns:
    """NaN stands for an empty cell."""

    y: Floats
    predictions: Sequence[Floats]
    positive: str | None = None
    """The class that the predictions are scores for."""


def encode_columns(
    labels: pl.Series, predictions: Sequence[pl.Series], metric: Metric, positive: Positive
) -> EncodedColumns:
    """Encode `labels`, and `predictions` that hold numbers, classes or scores."""
    if "regression" in metric.tasks:
        return EncodedColumns(
            _read_numbers(labels, metric), [_read_numbers(p, metric) for p in predictions]
        )
    truth = _read_classes(labels)
    columns = [_read_classes_or_scores(column, truth, metric) for column in predictions]
    scores = [column for column in columns if column.dtype.is_float()]
    if metric.name == "accuracy" and positive is None and not scores:
        # Right or wrong is all that counts, among any number of classes.
        return EncodedColumns(
            _to_array(truth == truth), [_to_array(column == truth) for column in columns]
        )
    chosen = _infer_positive(truth, scores) if positive is None else _find_positive(positive, truth)
    written = to_strings(labels).filter(truth == chosen)
    return EncodedColumns(
        _to_array(truth == chosen),
        [_to_array(column if column.dtype.is_float() else column == chosen) for column in columns],
        written[0] if len(written) else None,
    )


def reject_cells(column: pl.Series, faulty: pl.Series, cause: str, fix: str) -> None:
    """Raise for the first cell that is `faulty`."""
    if faulty.any():
        row = faulty.arg_true()[0]
        cell = "nothing" if column[row] is None else f"'{column[row]}'"
        raise BadInput(f"Column '{column.name}' has {cell} in row {row + 1}, {cause}.", fix)


def _to_array(column: pl.Series) -> Floats:
    return column.cast(pl.Float64).to_numpy()


def _read_numbers(column: pl.Series, metric: Metric) -> Floats:
    numbers = to_floats(column)
    reject_cells(
        column,
        numbers.is_null() & column.is_not_null(),
        f"where {metric.name} needs a finite number",
        "Correct it, empty it, or choose a metric that suits the column.",
    )
    return numbers.to_numpy()


def _read_classes(column: pl.Series) -> pl.Series:
    return normalize_classes(column).str.strip_chars().replace({"true": "1", "false": "0"})


def _read_classes_or_scores(column: pl.Series, truth: pl.Series, metric: Metric) -> pl.Series:
    """Return text if the column names classes, and floats if it scores one."""
    known = set(truth.drop_nulls().unique())
    if infer_kind(column) != "number":
        classes = _read_classes(column)
        if len(known) > 1 and known.isdisjoint(classes.unique()):
            reject_cells(
                column,
                column.is_not_null(),
                f"and never any class of '{truth.name}'",
                f"Write the classes as the labels do: {', '.join(sorted(known)[:5])}.",
            )
        return classes
    numbers = pl.Series(column.name, _read_numbers(column, metric), nan_to_null=True)
    if (numbers % 1 == 0).all() and infer_kind(truth) == "number":
        classes = _read_classes(column)
        codes = metric.name == "accuracy" and not known <= {"0", "1"}
        if codes or known.issuperset(classes.drop_nulls().unique()):
            return classes
    if metric.name in NEEDS_PROBABILITIES:
        reject_cells(
            column,
            ~numbers.is_between(0, 1),
            f"where {metric.name} needs a class or a probability",
            "Scale it to lie from 0 to 1, or choose roc_auc for scores and mae for amounts.",
        )
    return numbers


def _find_positive(positive: Positive, truth: pl.Series) -> str:
    expected: str = _read_classes(pl.Series([positive])).item()
    known = truth.drop_nulls().unique().sort()
    # While the labels are all of one class, the positive one may be yet to come.
    if len(known) > 1 and expected not in known:
        raise BadInput(
            f"The label '{truth.name}' is never '{positive}'.", suggest_name(expected, known)
        )
    return expected


def _infer_positive(truth: pl.Series, scores: Sequence[pl.Series]) -> str:
    """Return the class that means yes, or that the scores rise with, or else the rarer one."""
    counts = truth.drop_nulls().alias("class").value_counts().sort("count", "class")
    classes: list[str] = counts["class"].to_list()
    if len(classes) > 2:
        raise BadInput(
            f"The label '{truth.name}' has {len(classes):,} classes, and a score is for one.",
            "Name it with --positive, give classes and use accuracy, or use mae for amounts.",
        )
    for yes, no in YES_NO.items():
        if {yes, no}.issuperset(classes):
            return yes
    if not scores:
        return classes[0]
    if len(classes) == 1:
        return classes[0] if np.nanmean([_to_array(column) for column in scores]) >= 0.5 else ""
    correlations = [_measure_correlation(truth == classes[0], column) for column in scores]
    if min(correlations) < -3 and max(correlations) > 3:
        raise BadInput(
            f"'{scores[0].name}' and '{scores[1].name}' rise with different classes of"
            f" '{truth.name}'.",
            "Name the class that both are scores for with --positive.",
        )
    return classes[0] if sum(correlations) >= 0 else classes[1]


def _measure_correlation(hit: pl.Series, score: pl.Series) -> float:
    """Return the correlation, in standard errors."""
    pairs = pl.DataFrame({"hit": hit.cast(pl.Float64), "score": score}).drop_nulls()
    return float(pairs.select((pl.corr("hit", "score") * pl.len().sqrt()).fill_nan(0)).item() or 0)
