"""Held-out rows with mature labels, on which predictions become a score."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints, Mask, Times
from knownby.data.columns import (
    ERROR_SCALE,
    KNOWN,
    NOISE,
    SQUARED_ERROR_SCALE,
    STEP,
    TIME,
    WEIGHT,
    get_row_times,
)
from knownby.data.labels import Target
from knownby.data.weights import read_sample_weights
from knownby.durations import describe_duration
from knownby.errors import BadInput
from knownby.models.policy import (
    Decision,
    compute_error_costs,
    compute_priority,
    get_capacity_groups,
    rank_rows,
)
from knownby.models.tasks import get_task
from knownby.results.summary import Gain
from knownby.spec.schema import Spec
from knownby.stats import Comparison, Metric, metric_named, paired_test, score_folds
from knownby.stats.function_metrics import make_function_metric
from knownby.stats.metrics import METRICS, SERIES_METRICS, Context
from knownby.user_code import resolve_function


def choose_metric(spec: Spec, target: Target, fraction: float = 1) -> Metric:
    """Return the spec's metric. A `fraction` of the rows gets that fraction of a capacity count."""
    top, default = spec.policy.top, get_task(target).default_metric
    capacity = max(1, round(top * fraction)) if top else spec.policy.fraction
    if spec.forecast:
        default = "rmsse"
    if ":" in (name := spec.model.metric or default):
        function, title = resolve_function(name), name.partition(":")[2].partition("#")[0]
        is_weighted, class_count = bool(spec.rows.weight), len(target.classes)
        metric = make_function_metric(
            name, function, target.task, class_count, is_weighted=is_weighted
        )
        # A function that is named like a built-in metric must not be taken for it.
        metric = replace(metric, name=f"{title}()" if title in METRICS else title)
    else:
        metric = metric_named(name, capacity)
    if target.task not in metric.tasks:
        raise BadInput(
            f"[model] metric: {metric.name} does not suit '{target.name}', which is {target.task}.",
            f"Use {default}, or set task under [target].",
        )
    return replace(metric, levels=spec.forecast.quantiles) if spec.forecast else metric


def to_signed_score(metric: Metric, score: float) -> float:
    """Return `score` signed so that higher is better and undefined is worst."""
    return float(np.nan_to_num(metric.compute_gain(score, 0.0), nan=-np.inf))


def to_gain(test: Comparison) -> Gain:
    block = describe_duration(test.block)
    return Gain(test.verdict, test.difference, test.interval, test.blocks, block)


@dataclass(frozen=True)
class EvaluationSet:
    """Rows in time order. `folds` numbers each row's fold. A sample has a `fraction` below 1."""

    rows: pl.DataFrame
    y: Floats
    spec: Spec
    metric: Metric
    folds: Ints | None = None
    fraction: float = 1

    @property
    def time(self) -> Times:
        return self.rows[TIME].to_numpy()

    @cached_property
    def metric_context(self) -> Context:
        rows, name = self.rows, self.metric.name
        if name not in SERIES_METRICS:
            return get_capacity_groups(rows, self.spec) if self.metric.capacity else None
        if name == "pinball":
            return rows.select(NOISE, STEP).to_numpy()
        series = [pl.col(name).rank("dense") for name in self.spec.entity_columns] or [pl.lit(0)]
        return rows.select(
            ERROR_SCALE if name == "mase" else SQUARED_ERROR_SCALE, *series
        ).to_numpy()

    @cached_property
    def weights(self) -> Floats | None:
        """The sample weights. A snapshot has its own, and a batch's record has none."""
        if self.spec.rows.weight in self.rows.columns:
            return read_sample_weights(self.rows, self.spec)
        is_snapshot = self.spec.rows.weight and WEIGHT in self.rows.columns
        return self.rows[WEIGHT].to_numpy() if is_snapshot else None

    @property
    def label_overlap(self) -> int:
        """The microseconds within which rows share labels."""
        if not self.spec.forecast:
            return self.spec.target.horizon
        return int((self.rows[KNOWN] - self.rows[TIME]).to_numpy().max(initial=0))

    @property
    def duration(self) -> int:
        """The microseconds that the rows cover, counting one more step for the last."""
        time = self.time
        previous = time[max(np.searchsorted(time, time[-1]) - 1, 0)]
        return int(2 * time[-1] - previous - time[0]) or self.spec.rows.every or 0

    def select(self, mask: Mask) -> EvaluationSet:
        folds = None if self.folds is None else self.folds[mask]
        return replace(self, rows=self.rows.filter(mask), y=self.y[mask], folds=folds)

    def score(self, predicted: Floats, mask: Mask | None = None) -> float:
        """Return the score of `predicted`, on the rows of `mask` if that is given."""
        if mask is not None:
            return self.select(mask).score(predicted[mask])
        return score_folds(
            self.metric, self.y, predicted, self.folds, self.metric_context, self.weights
        )

    def compute_signed_score(self, predicted: Floats) -> float:
        return to_signed_score(self.metric, self.score(predicted))

    def score_by(self, groups: Ints, predicted: Floats) -> list[float]:
        return [self.score(predicted, groups == group) for group in np.unique(groups)]

    def score_by_step(self, predicted: Floats) -> list[float] | None:
        """Return a forecast's score at each step that has labels, or None for another task."""
        return self.score_by(self.rows[STEP].to_numpy(), predicted) if self.spec.forecast else None

    def compare(self, candidate: Floats, reference: Floats, *, alpha: float = 0.05) -> Gain:
        arrays = self.y, candidate, reference, get_row_times(self.rows).to_numpy()
        folds, context, span = self.folds, self.metric_context, self.spec.target.horizon
        weights = self.weights
        if self.spec.forecast:
            # All forecasts of one period share its label, so they belong to one block.
            order = np.argsort(arrays[-1], kind="stable")
            arrays = self.y[order], candidate[order], reference[order], arrays[-1][order]
            folds = None
            context, weights = (None if a is None else a[order] for a in (context, weights))
        test = paired_test(
            self.metric,
            *arrays,
            folds=folds,
            context=context,
            weights=weights,
            alpha=alpha,
            span=span,
        )
        return to_gain(test)

    def compute_priority(self, probability: Floats) -> Floats:
        return compute_priority(probability, self.rows, self.spec.policy)

    def compute_error_costs(self) -> Floats:
        return compute_error_costs(self.y, self.rows, self.spec)

    def flag_rows(self, decision: Decision, probability: Floats) -> Mask:
        return decision.flag_rows(self.compute_priority(probability), self.rank(probability))

    def rank(self, probability: Floats) -> Ints:
        """Return each row's rank for a capacity count, among all rows where these are a sample."""
        if not self.spec.policy.top:
            return np.zeros(len(probability), np.int64)
        return rank_rows(probability, self.rows, self.spec, self.fraction)
