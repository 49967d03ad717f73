"""A metric from the user's function of labels and predictions."""

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from knownby.arrays import Floats
from knownby.errors import BadInput
from knownby.stats.metrics import Measurement, Metric, TaskName, Weights, predict_classes

GROUP_COUNT = 50
"""The contributions come from leaving out each of this many runs of consecutive rows."""


@dataclass(frozen=True)
class _FunctionFormula:
    """`takes_classes` says that `function` takes predicted classes, and not probabilities."""

    name: str
    function: Callable[..., Any]
    is_regression: bool
    takes_classes: bool

    def call(self, y: Floats, p: Floats, w: Weights) -> float:
        y = y.copy() if self.is_regression else y.astype(np.int64)
        options = {} if w is None else {"sample_weight": w}
        with warnings.catch_warnings(action="ignore"):
            value = self.function(
                y, predict_classes(p) if self.takes_classes else p.copy(), **options
            )
        return float(value)

    def score(self, y: Floats, p: Floats, w: Weights) -> Measurement:
        try:
            score = self.call(y, p, w)
        except ValueError, ZeroDivisionError:
            score = np.nan  # It is not defined on these rows, such as a group with one class.
        except Exception as error:
            raise _make_error(self.name, error) from error
        return score, np.full(len(y), score)

    def measure(self, y: Floats, p: Floats, w: Weights) -> Measurement:
        """Give each run of rows its jackknife pseudo-value."""
        score, terms = self.score(y, p, w)
        weights = np.ones(len(y)) if w is None else w
        for start, end in pairwise(np.unique(np.linspace(0, len(y), GROUP_COUNT + 1, dtype=int))):
            kept = np.r_[0:start, end : len(y)]
            if (removed := weights[start:end].sum()) and len(kept):
                rest = self.score(y[kept], p[kept], None if w is None else w[kept])[0]
                terms[start:end] += np.nan_to_num((score - rest) * (len(y) - removed) / removed)
        return score, terms - np.average(terms, weights=w) + score


def make_function_metric(
    name: str, function: Callable[..., Any], task: TaskName, class_count: int, *, is_weighted: bool
) -> Metric:
    """Call `function` on good and bad predictions, to learn its input and direction."""
    if is_weighted and not _takes_weights(function):
        raise BadInput(
            f"[model] metric: {name} has no parameter sample_weight, and [rows] has a weight.",
            "Add that parameter.",
        )
    index = np.arange(20 * max(class_count, 1))
    good: Floats
    bad: Floats
    if task == "regression":
        y = 1.0 + index
        good, bad = y + 0.01 * (-1.0) ** index, y[::-1].copy()
    else:
        y = (index % class_count).astype(np.float64)
        good, bad = (
            0.8 * np.eye(class_count)[(index + shift) % class_count] + 0.2 / class_count
            for shift in (0, 1)
        )
        good, bad = (p[:, 1] if task == "binary" else p for p in (good, bad))
    formula = _FunctionFormula(name, function, task == "regression", takes_classes=False)
    try:
        try:
            scores = formula.call(y, good, None), formula.call(y, bad, None)
        except ValueError:
            if task == "regression":
                raise
            scores = np.nan, np.nan
        if task != "regression" and not abs(scores[0] - scores[1]) > 0:
            formula = _FunctionFormula(name, function, is_regression=False, takes_classes=True)
            scores = formula.call(y, good, None), formula.call(y, bad, None)
    except Exception as error:
        raise _make_error(name, error) from error
    if not abs(scores[0] - scores[1]) > 0:
        raise BadInput(
            f"[model] metric: {name} gives {scores[0]} for good predictions, and for bad ones too.",
            "Return a number that tells them apart.",
        )
    return Metric(
        name, scores[0] > scores[1], (task,), formula.measure, score_formula=formula.score
    )


def _takes_weights(function: Callable[..., Any]) -> bool:
    with suppress(TypeError, ValueError):
        inspect.signature(function).bind(None, None, sample_weight=None)
        return True
    return False


def _make_error(name: str, error: Exception) -> BadInput:
    return BadInput(
        f"[model] metric: {name} raised {type(error).__name__}: {error}.",
        "It is called with the labels and the predictions, and must return one number.",
    )
