"""Summarise predictions on labelled rows, for `run`, `final` and `monitor` alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.arrays import Floats, Mask
from knownby.data.columns import get_row_times
from knownby.data.labels import Target
from knownby.durations import DAY, WEEK, format_timestamp
from knownby.features.definitions import (
    Feature,
    describe_availability,
    describe_feature,
    uses_history,
)
from knownby.findings import Finding
from knownby.io.dtypes import to_strings
from knownby.io.zones import to_local_datetimes
from knownby.models.intervals import COVERAGE
from knownby.models.policy import TIE_RULE, Decision, list_thresholds
from knownby.models.predictions import Predictions
from knownby.models.tasks import Task, get_task
from knownby.results.development import FeatureDefinition, ThresholdOption
from knownby.results.records import TargetSummary
from knownby.results.summary import (
    CalibrationSummary,
    ConfusionCounts,
    GroupScore,
    IntervalCoverage,
    PolicyOutcome,
    PredictionSummary,
    RankingCurves,
    ScoreSeries,
)
from knownby.spec.schema import Spec
from knownby.stats import metric_named
from knownby.stats.thresholds import sweep_thresholds
from knownby.training.evaluation import EvaluationSet
from knownby.training.forecast_summary import summarize_forecast

MAX_PERIODS = 24
MIN_ROWS_PER_POINT = 50
MAX_GROUP_VALUES = 12
MAX_CURVE_POINTS = 200
QUEUE_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


@dataclass(frozen=True)
class ScoredRows:
    """A model's `predictions` on `evaluation`, with its `inputs` and the rows that it `queued`."""

    evaluation: EvaluationSet
    task: Task
    predictions: Predictions
    inputs: pl.DataFrame | None
    queued: Mask | None
    calibration_method: str
    decision: Decision
    quantiles: Floats | None = None
    """For a forecast, a column for each level."""

    def compute_score(self) -> float:
        is_pinball = self.evaluation.metric.name == "pinball"
        if is_pinball and self.quantiles is not None:
            return self.evaluation.score(self.quantiles)
        return self.evaluation.score(self.predictions.values)


def summarize_predictions(
    scored: ScoredRows, baseline: Floats, over_time: ScoreSeries, candidate: Floats | None = None
) -> PredictionSummary:
    """Compare `scored` with the `baseline`'s predictions on the same rows, overall and by group.

    The verdict is that of `candidate`, where the model may be the baseline itself.
    """
    evaluation, values, queued = scored.evaluation, scored.predictions.values, scored.queued
    groups = [_score_group(scored, baseline, *g) for g in list_groups(evaluation, scored.inputs)]
    policy = None if queued is None else summarize_policy(evaluation, scored.decision, queued)
    gain = evaluation.compare(values if candidate is None else candidate, baseline)
    forecast = None
    if evaluation.spec.forecast:
        forecast = summarize_forecast(evaluation, values, baseline, scored.quantiles)
    uncertainty = summarize_uncertainty(scored)
    return PredictionSummary(gain, over_time, groups, *uncertainty, policy, forecast)


def summarize_uncertainty(
    scored: ScoredRows,
) -> tuple[CalibrationSummary | None, IntervalCoverage | None]:
    y, weights, predictions = scored.evaluation.y, scored.evaluation.weights, scored.predictions
    if predictions.bounds:
        low, high = predictions.bounds
        coverage = float(np.mean((low <= y) & (y <= high)))
        return None, IntervalCoverage(COVERAGE, coverage, float(np.mean(high - low)), len(y))
    if scored.task.has_intervals or not len(y):
        return None, None
    kinds = {} if predictions.raw is None else {"raw": predictions.raw}
    kinds["calibrated"] = predictions.values
    log_loss, brier = (
        {kind: metric_named(name).score(y, p, None, weights) for kind, p in kinds.items()}
        for name in ("log_loss", "brier")
    )
    scores = scored.calibration_method, len(y), log_loss, brier
    if not scored.task.is_scalar:
        return CalibrationSummary(*scores), None
    curves = {kind: _compute_calibration_curve(y, p, weights) for kind, p in kinds.items()}
    rate, mean = (float(np.average(a, weights=weights)) for a in (y, predictions.values))
    return CalibrationSummary(*scores, rate, mean, curves), None


def score_over_time(evaluation: EvaluationSet, series: Mapping[str, Floats]) -> ScoreSeries:
    """Score each of `series` in periods of about equal numbers of rows."""
    time = evaluation.time
    count = int(np.clip(len(time) // MIN_ROWS_PER_POINT, 1, MAX_PERIODS))
    periods = np.searchsorted(time[np.arange(1, count) * len(time) // count], time, side="right")
    starts = list(map(format_timestamp, time[np.unique(periods, return_index=True)[1]]))
    return {
        name: list(zip(starts, evaluation.score_by(periods, predicted), strict=True))
        for name, predicted in series.items()
    }


def list_groups(
    evaluation: EvaluationSet, inputs: pl.DataFrame | None = None
) -> list[tuple[str, str, Mask]]:
    """Return the column, value and rows of each group.

    They are the spec's groups, or else three small categories and the weekday; then data quality.
    """
    rows, spec = evaluation.rows, evaluation.spec
    hidden = {spec.rows.id, *spec.late_columns, *(n for n in rows.columns if n.startswith("__"))}
    strings = (c for c in rows if c.dtype == pl.String and c.name not in hidden)
    small = [column for column in strings if 1 < column.n_unique() <= MAX_GROUP_VALUES]
    weekday = to_local_datetimes(get_row_times(rows), spec.rows.timezone).dt.weekday()
    is_coarse = (
        spec.forecast and np.diff(np.unique(get_row_times(rows))).min(initial=WEEK) > 2 * DAY
    )
    default = [*small[:3], *([] if is_coarse else [weekday.alias("weekday (1 is Monday)")])]
    groups = []
    for column in [rows[name] for name in spec.policy.groups] or default:
        values = to_strings(column).fill_null("(missing)")
        counts = values.alias("value").value_counts().sort("count", "value", descending=True)
        common = sorted(counts["value"][:MAX_GROUP_VALUES])
        groups += [(column.name, value, (values == value).to_numpy()) for value in common]
        if counts.height > MAX_GROUP_VALUES:
            groups.append((column.name, "(others)", ~values.is_in(common).to_numpy()))
    if inputs is not None and inputs.width:
        missing = inputs.select(pl.mean_horizontal(pl.all().is_null())).to_series().to_numpy()
        levels = np.digitize(missing, [0, 0.25], right=True)
        names = ("complete", "some gaps", "many gaps")
        groups += [("data quality", names[level], levels == level) for level in np.unique(levels)]
    return groups


def summarize_policy(evaluation: EvaluationSet, decision: Decision, queued: Mask) -> PolicyOutcome:
    rule = decision.kind, decision.threshold, decision.top, decision.reason, TIE_RULE
    is_declared, counts = decision != Decision(), _count_outcomes(evaluation, queued)
    return PolicyOutcome(*rule, evaluation.spec.policy.capacity, is_declared, counts)


def list_threshold_options(
    evaluation: EvaluationSet, probability: Floats, decision: Decision, inputs: pl.DataFrame
) -> list[ThresholdOption]:
    """Return the chosen threshold among others that would queue more or fewer rows."""
    rank, chosen = evaluation.rank(probability), decision.threshold
    priority = evaluation.compute_priority(probability)
    sweep, allowed = list_thresholds(evaluation.spec.policy, evaluation.y, priority, rank)
    sizes = np.array(QUEUE_FRACTIONS) * len(probability)
    indices = np.searchsorted(sweep.alerts, sizes).clip(max=len(allowed) - 1)
    thresholds = {float(sweep.thresholds[index]): bool(allowed[index]) for index in indices}
    if chosen is not None:
        thresholds.setdefault(chosen, bool(allowed[sweep.thresholds >= chosen][-1:].all()))
    groups, options = list_groups(evaluation, inputs), []
    for threshold, fits in sorted(thresholds.items(), reverse=True):
        queued = Decision(threshold=threshold, top=decision.top).flag_rows(priority, rank)
        by_group = {f"{name}: {value}": int(queued[mask].sum()) for name, value, mask in groups}
        counts = _count_outcomes(evaluation, queued)
        options.append(ThresholdOption(threshold, fits, threshold == chosen, counts, by_group))
    return options


def check_capacity(fraction: float | None, queued: Mask | None) -> list[Finding]:
    if fraction is None or queued is None or not len(queued):
        return []
    used = f"The queue holds {queued.sum():,} of {len(queued):,} rows ({queued.mean():.1%})"
    if queued.sum() <= max(round(fraction * len(queued), 6), 1):
        return [Finding("capacity", "pass", None, f"{used}.")]
    message = f"{used}, over the capacity of {fraction:.1%}. The threshold stays: work by rank."
    return [Finding("capacity", "warn", None, message)]


def check_calibration(calibration: CalibrationSummary | None, scope: str) -> list[Finding]:
    """Warn if the positive rate is far from the predicted one, overall or in the quantile bins.

    The message starts with `scope`, which names the rows.
    """
    if not (calibration and calibration.curves and calibration.predicted_rate is not None):
        return []
    rate, predicted = calibration.rate or 0, calibration.predicted_rate
    tolerance = min(predicted, 1 - predicted) / 3
    noise = 3 * math.sqrt(predicted * (1 - predicted) / calibration.rows)
    message = f"{scope} mean predicted probability {predicted:.1%};"
    message += f" observed positive rate {rate:.1%}."
    is_off = abs(rate - predicted) > max(noise, tolerance)
    expected, observed = np.array(calibration.curves["calibrated"]).T
    bin_noise = 2 * np.sqrt(expected * (1 - expected) * len(expected) / calibration.rows)
    errors = np.abs(observed - expected)
    if not is_off and (errors - bin_noise).clip(0).mean() > tolerance:
        is_off, worst = True, errors.argmax()
        message += f" Where it predicted {expected[worst]:.1%}, the rate was {observed[worst]:.1%}."
    return [Finding("calibration", "warn" if is_off else "pass", None, message)]


def check_empty_queue(policy: PolicyOutcome | None) -> list[Finding]:
    if not policy or policy.counts.alerts:
        return []
    cause = policy.reason or "No probability reached the threshold."
    message = f"The queue is empty, and missed {policy.counts.misses:,} positives. {cause}"
    return [Finding("empty_queue", "warn", None, f"{message} Review the keys under [policy].")]


def compute_ranking_curves(y: Floats, series: Mapping[str, Floats]) -> RankingCurves | None:
    """Return the curves of each of `series` in evenly spaced points, if `y` has two classes."""
    if not 0 < (positives := int((y == 1).sum())) < len(y):
        return None
    curves = RankingCurves({}, {})
    for name, probability in series.items():
        sweep = sweep_thresholds(y, probability)
        recall, kept = sweep.hits / positives, np.arange(len(sweep.hits))
        false_rate = (sweep.alerts - sweep.hits) / (len(y) - positives)
        if len(kept) > MAX_CURVE_POINTS:
            steps = np.linspace(0, 2, MAX_CURVE_POINTS)
            kept = np.unique((recall + false_rate).searchsorted(steps))
        precision = sweep.hits[kept] / sweep.alerts[kept]
        curves.roc[name] = [(0.0, 0.0), *zip(false_rate[kept], recall[kept], strict=True)]
        curves.precision_recall[name] = list(zip(recall[kept], precision, strict=True))
    return curves


def describe_features(features: Sequence[Feature], spec: Spec) -> list[FeatureDefinition]:
    def describe(feature: Feature) -> FeatureDefinition:
        missing = "no matching record was known yet" if uses_history(feature) else None
        texts = describe_feature(feature, spec), describe_availability(feature, spec)
        return FeatureDefinition(feature.name, *texts, missing)

    return list(map(describe, features))


def describe_target(target: Target) -> TargetSummary:
    positive = target.classes[1] if get_task(target).has_queue else None
    return TargetSummary(target.name, target.task, target.classes, positive)


def _score_group(
    scored: ScoredRows, baseline: Floats, column: str, value: str, mask: Mask
) -> GroupScore:
    part, predicted = scored.evaluation.select(mask), scored.predictions.values[mask]
    scores = part.score(predicted), part.score(baseline[mask])
    group = GroupScore(column, value, len(part.y), *scores)
    if scored.task.is_scalar:
        residuals = predicted - part.y
        group = replace(group, bias=residuals.mean(), error=np.abs(residuals).mean())
    if scored.queued is not None:
        queued = scored.queued[mask]
        group = replace(group, queued=int(queued.sum()), hits=int(part.y[queued].sum()))
    return group


def _compute_calibration_curve(
    y: Floats, probability: Floats, weights: Floats | None
) -> list[tuple[float, float]]:
    """Return the mean probability and the positive rate in each quantile bin.

    scikit-learn's `calibration_curve` does the same, but its import would slow `monitor` down.
    """
    quantiles = np.linspace(0, 1, int(np.clip(len(y) // MIN_ROWS_PER_POINT, 2, 10)) + 1)[1:-1]
    bins = np.searchsorted(np.quantile(probability, quantiles), probability)
    sizes = np.bincount(bins, weights)
    means, rates = (
        np.bincount(bins, a if weights is None else a * weights) for a in (probability, y)
    )
    return [(means[n] / sizes[n], rates[n] / sizes[n]) for n in np.flatnonzero(sizes)]


def _count_outcomes(evaluation: EvaluationSet, queued: Mask) -> ConfusionCounts:
    positive = evaluation.y == 1
    hits, alerts, positives = int((queued & positive).sum()), int(queued.sum()), int(positive.sum())
    false_alerts, misses = alerts - hits, positives - hits
    counts = alerts, hits, false_alerts, misses, len(queued) - alerts - misses
    precision, recall = (hits / total if total else math.nan for total in (alerts, positives))
    cost = float(evaluation.compute_error_costs()[queued != positive].sum())
    return ConfusionCounts(*counts, cost, alerts / len(queued), precision, recall)
