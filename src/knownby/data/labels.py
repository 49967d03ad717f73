"""Infer the task and classes of the target, and encode and weight its labels."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats, Ints, Mask, Times
from knownby.data.columns import KNOWN, LABEL
from knownby.data.dataset import Dataset
from knownby.durations import format_duration, format_timestamp
from knownby.errors import AmbiguousTask, BadInput, suggest_name
from knownby.io.dtypes import infer_kind, to_floats, to_strings
from knownby.stats.metrics import METRICS

MAX_CLASSES = 200
MAX_LATE_FRACTION = 0.5
"""If more rows of a log were written late, the rest are a biased sample."""
MAX_AMBIGUOUS_INTEGERS = 10
"""Up to this many distinct integers may be class codes as well as amounts."""
TRUTH_VALUES = frozendict(
    dict.fromkeys(("1", "true", "yes", "y", "t", "positive"), True)
    | dict.fromkeys(("0", "false", "no", "n", "f", "negative"), False)
)


@dataclass(frozen=True)
class Target:
    """A binary target has the classes (negative, positive), and regression has none.

    Where several values are negative, that class is `other`, and `negatives` lists them.
    """

    name: str
    task: Literal["binary", "multiclass", "regression"]
    classes: tuple[str, ...] = ()
    negatives: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_boolean(self) -> bool:
        """Whether the classes are true and false, in which case all TRUTH_VALUES are accepted."""
        truths = {TRUTH_VALUES.get(name.lower()) for name in self.classes}
        return self.task == "binary" and truths == {True, False}

    def encode(self, labels: pl.Series) -> Floats:
        """Return the number or the class's index: -1 for an unknown class, NaN if pending."""
        if self.task == "regression":
            return to_floats(labels).to_numpy()
        codes = {name.lower(): float(index) for index, name in enumerate(self.classes)}
        codes |= dict.fromkeys(map(str.lower, self.negatives), 0.0)
        if self.is_boolean:
            positive = TRUTH_VALUES[self.classes[1].lower()]
            codes = {name: float(truth == positive) for name, truth in TRUTH_VALUES.items()}
        # Format 1 did not list the values behind `other`.
        unlisted = self.task == "binary" and self.classes[0] == "other" and not self.negatives
        values = labels.unique().drop_nulls()
        encoded = [
            None if name is None else codes.get(name, 0.0 if unlisted else -1.0)
            for name in normalize_classes(values)
        ]
        if labels.dtype == pl.Boolean:  # Several times as fast as `replace_strict`.
            by_truth = dict(zip(values, encoded, strict=True))
            table = np.array([by_truth.get(False), by_truth.get(True), None], np.float64)
            return np.asarray(table[labels.cast(pl.UInt8).fill_null(2).to_numpy()])
        result = labels.replace_strict(values, encoded, default=None, return_dtype=pl.Float64)
        return result.to_numpy()


def normalize_classes(labels: pl.Series) -> pl.Series:
    """Convert `labels` to lowercase strings, since classes are case-insensitive."""
    return to_strings(labels).str.to_lowercase()


@dataclass(frozen=True)
class Labels:
    """For each row: its label, whether that may be scored, and its weight in a fit."""

    y: Floats
    mature: Mask
    weights: Floats
    is_selective: bool = False
    """Whether maturity depends on a row's inputs as well as on its age."""

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.y)


def compute_labels(data: Dataset, target: Target) -> Labels:
    y = target.encode(data.rows[LABEL])
    known, usable = ~np.isnan(y), ~data.written_late
    weights = known.astype(np.float64)
    # With a fixed delay, arrival does not depend on the outcome.
    if data.spec.target.known_at is None or known.all() or not known.any():
        return Labels(y, known & usable, weights * usable)
    outcome, time = bin_outcomes(y, known, target), data.time
    mature = clock.find_mature_rows(time, known, outcome)
    age, delay = compute_ages(data, known), data.rows[KNOWN].to_numpy() - time
    weights[known] = clock.compute_arrival_weights(
        age[known], delay[known], outcome[known], mature[known]
    )
    return Labels(y, mature & usable, weights * usable)


def compute_ages(data: Dataset, known: Mask) -> Times:
    """Return the microseconds that each row's label has had to arrive. Some must be `known`."""
    # An export that is older than `as_of` has no information on the time since.
    newest_arrival = int(data.rows[KNOWN].to_numpy()[known].max())
    return min(data.as_of, max(data.get_cutoff(int(data.time[-1])), newest_arrival)) - data.time


def bin_outcomes(y: Floats, known: Mask, target: Target) -> Ints:
    """Return a non-negative code for each label's class, or in regression for its quartile."""
    if target.task == "regression":
        return np.searchsorted(np.quantile(y[known], [0.25, 0.5, 0.75]), y)
    return np.where(known, y + 1, 0).astype(np.int64)


def learn_target(data: Dataset) -> Target:
    declared = data.spec.target
    prefix = "" if declared.aggregate == "any" else f"{declared.aggregate} of "
    name = (
        declared.column or f"{prefix}{declared.source} within {format_duration(declared.horizon)}"
    )
    labels = data.rows[LABEL].drop_nulls()
    if declared.source and labels.is_empty() and data.incomplete.any():
        raise BadInput(
            f"[sources.{declared.source}] has no data for the horizon of any row up to"
            f" {format_timestamp(data.as_of)}, so no row has a label.",
            "Restore its events, or move the rows into the period that it covers.",
        )
    if data.written_late.sum() > MAX_LATE_FRACTION * data.rows.height:
        updated_at = data.spec.rows.updated_at
        raise BadInput(
            f"For {data.written_late.sum():,} of {data.rows.height:,} rows, '{updated_at}' shows"
            " that the first record was written after the row's time or with its label.",
            "Export every record of the log, and not only the last. If a row is predicted when its"
            f' first record is written, set time = "{updated_at}" under [rows].',
        )
    if labels.is_empty():
        cause = f"No label of '{name}' had arrived by {format_timestamp(data.as_of)}."
        raise BadInput(cause, "Check known_at or delay under [target], or test under [split].")
    values = to_strings(labels.unique()).sort()
    classes = sorted({value.lower(): value for value in values}.values())
    if declared.task in {None, "binary"}:
        classes = _merge_truth_values(classes)
    if len(classes) == 1:
        kind = "value" if data.spec.forecast else "class"
        raise BadInput(
            f"'{name}' has one {kind} only: all {len(labels):,} labels known by"
            f" {format_timestamp(data.as_of)} are '{classes[0]}'.",
            "A model needs examples of each outcome. Add rows, or check [target].",
        )
    match (
        declared.task
        or ("regression" if data.spec.forecast else None)
        or _infer_task(data, labels, len(classes), name)
    ):
        case "regression":
            if len(invalid := labels.filter(to_floats(labels).is_null())):
                fix = "Correct it, or list it in missing under [rows]."
                fix += "" if data.spec.forecast else " For classes, set task under [target]."
                raise BadInput(f"'{name}' is a regression target, but holds {invalid[0]!r}.", fix)
            return Target(name, "regression")
        case "binary":
            positive = _choose_positive(data, name, classes)
            others = [value for value in classes if value != positive]
            opposite = [v for v in others if Target("", "binary", (v, positive)).is_boolean]
            # Besides true and false, a third value is unknown. Among integer codes it is a class.
            if opposite and infer_kind(pl.Series(classes)) != "number":
                others = opposite
            if len(others) == 1:
                return Target(name, "binary", (others[0], positive))
            return Target(name, "binary", ("other", positive), tuple(others))
    if len(classes) > MAX_CLASSES:
        cause = (
            f"'{name}' has {len(classes):,} different values; the limit is {MAX_CLASSES} classes."
        )
        raise BadInput(cause, "Check [target] column, or merge rare classes.")
    return Target(name, "multiclass", tuple(classes))


def _merge_truth_values(values: list[str]) -> list[str]:
    """Keep one literal for true and one for false, unless there are several other classes."""
    by_truth = {TRUTH_VALUES.get(value.lower(), value): value for value in sorted(values, key=len)}
    is_boolean = {True, False} <= by_truth.keys() and len(by_truth) <= 3
    return sorted(by_truth.values()) if is_boolean or len(by_truth) == 1 else values


def _infer_task(data: Dataset, labels: pl.Series, class_count: int, name: str) -> str:
    declared, metric = data.spec.target, data.spec.model.metric
    if declared.positive is not None:
        return "binary"
    metric = metric if metric in METRICS else None  # A function says nothing about the task.
    if metric in {"mae", "rmse", "wape"} or (declared.source and declared.aggregate != "any"):
        return "regression"
    if class_count == 2:
        return "binary"
    if metric is not None or infer_kind(labels) != "number":
        return "multiclass"
    numbers = to_floats(labels)
    if class_count <= MAX_AMBIGUOUS_INTEGERS and (numbers % 1 == 0).all():
        low, high = numbers.sort()[[0, -1]]
        raise AmbiguousTask(
            f"'{name}' has {class_count} integer values from {low:.0f} to {high:.0f}, which may be"
            " amounts or class codes.",
            'Set task = "regression" or task = "multiclass" under [target].',
        )
    return "regression"


def _choose_positive(data: Dataset, name: str, classes: list[str]) -> str:
    by_case = {value.lower(): value for value in classes}
    if (declared := data.spec.target.positive) is not None:
        expected = to_strings(pl.Series([declared])).item().lower()
        truth = TRUTH_VALUES.get(expected, expected)
        equivalent = (value for value in classes if TRUTH_VALUES.get(value.lower()) == truth)
        if found := by_case.get(expected) or next(equivalent, None):
            return found
        cause = f"[target] positive: '{name}' is never '{expected}'."
        raise BadInput(cause, suggest_name(expected, classes))
    if truthy := sorted(value for value in by_case if TRUTH_VALUES.get(value)):
        return by_case[truthy[0]]
    # Default to the rarer class. Reports name it, and `positive` overrides it.
    counts = normalize_classes(data.rows[LABEL]).drop_nulls().value_counts().sort("count", LABEL)
    return by_case[next(value for value in counts[LABEL] if value in by_case)]
