"""Score the served predictions once their labels are mature."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.arrays import Floats, Mask
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.labels import compute_labels
from knownby.durations import DAY, WEEK, format_timestamp
from knownby.features.builder import FeatureCache, build_features
from knownby.findings import Finding
from knownby.models.model import Model, predict_rows
from knownby.results.service import ActionGroup, LabelledPeriod, Performance
from knownby.results.status import WeeklyScore
from knownby.serving.loader import LoadedModel
from knownby.serving.prediction_log import BASELINE, QUEUED, SERVED, join_labels, list_batches
from knownby.serving.queue import has_recent_action
from knownby.store.events import ModelEvent, PromoteEvent
from knownby.store.status import WeeklyScoresEvent
from knownby.store.transaction import Store
from knownby.training.evaluation import EvaluationSet, choose_metric
from knownby.training.forecast_summary import check_forecast
from knownby.training.sampling import MAX_ROWS, take_rows
from knownby.training.summary import (
    ScoredRows,
    check_calibration,
    score_over_time,
    summarize_predictions,
)

SCORED_PERIOD = 4 * WEEK
CHARTED_PERIOD = 26 * WEEK
MIN_LABELS = 30
MAX_WEEKS = 52
_FIRST_MONDAY = 4 * DAY


@dataclass(frozen=True)
class _LabelledPredictions:
    evaluation: EvaluationSet
    series: dict[str, Floats]
    queued: Mask | None
    was_served: bool
    inputs: pl.DataFrame | None = None
    """The champion's inputs, unless another plan served some of the rows."""


def measure_performance(
    store: Store, loaded: LoadedModel, data: Dataset, first: Model | None
) -> tuple[Performance, list[Finding]]:
    """Score the newest mature labels, beside the baseline and the `first` model of the plan."""
    labelled, model = _collect_predictions(store, loaded, data), loaded.model
    evaluation, series = labelled.evaluation, labelled.series
    if not len(evaluation.y):
        finding = Finding("performance", "skip", None, "No scored row has a mature label yet.")
        return Performance(evaluation.metric.name, None, None, None), [finding]
    if labelled.was_served:
        _record_weekly_scores(store, labelled, data.as_of)
    through = int(evaluation.time[-1])
    mask = evaluation.time > through - SCORED_PERIOD - data.forecast_span
    evaluation, series = evaluation.select(mask), {name: p[mask] for name, p in series.items()}
    if labelled.inputs is None:
        inputs = build_features(data, model.features, evaluation.rows)
    else:
        inputs = take_rows(labelled.inputs, np.flatnonzero(mask))
    if first:
        series["first model"] = first.predict(inputs).values
    over_time = score_over_time(evaluation, series)
    queued = None if labelled.queued is None else labelled.queued[mask]
    outputs = model.attach_bounds(series["served"]), inputs, queued
    scored = ScoredRows(evaluation, model.task, *outputs, model.calibrator.method, model.decision)
    if model.quantiles:
        scored = replace(scored, quantiles=model.quantiles(series["served"], evaluation.rows))
    period = LabelledPeriod(
        was_served=labelled.was_served,
        first=format_timestamp(evaluation.time[0]),
        last=format_timestamp(through),
        rows=len(evaluation.y),
        scores={name: evaluation.score(predicted) for name, predicted in series.items()},
        baseline=loaded.artifact.fallback.config.name,
        summary=summarize_predictions(scored, series["baseline"], over_time),
        acted=_score_by_action(data, scored) if data.spec.policy.actions else None,
    )
    age_days = round(max(data.as_of - through, 0) / DAY, 1)
    performance = Performance(evaluation.metric.name, period.last, age_days, period)
    return performance, list(_check_performance(evaluation, period, age_days))


def find_first_champion(store: Store, plan: str) -> ModelEvent | None:
    promoted = {event.model for event in store.list_events(PromoteEvent)}
    models = store.list_events(ModelEvent)
    return next((event for event in models if event.plan == plan and event.id in promoted), None)


def _collect_predictions(store: Store, loaded: LoadedModel, data: Dataset) -> _LabelledPredictions:
    """Return served predictions or, until those mature, the champion's on rows it has not seen."""
    model, target = loaded.model, loaded.event.lineage.target
    through = data.time[compute_labels(data, model.target).mature].max(initial=0)
    comparable = {e.id for e in store.list_events(ModelEvent) if e.lineage.target == target}
    since = _find_first_unscored_week(store, loaded, int(through) - data.forecast_span)
    batches = list_batches(store, since)
    if batches := [b for b in batches if b.first <= through and b.model in comparable]:
        own = {e.id for e in store.list_events(ModelEvent) if e.plan == loaded.event.plan}
        has_inputs = own.issuperset(batch.model for batch in batches)
        names = [feature.name for feature in model.features if has_inputs]
        evaluation, records = join_labels(store, batches, data, model.target, *names)
        if (is_recent := evaluation.time >= since).any():
            evaluation, records = evaluation.select(is_recent), records.filter(is_recent)
            series = {
                "served": records[SERVED].to_numpy(),
                "baseline": records[BASELINE].to_numpy(),
            }
            queued = records[QUEUED].to_numpy() if model.task.has_queue else None
            inputs = model.select_inputs(records) if has_inputs else None
            return _LabelledPredictions(evaluation, series, queued, True, inputs)
    evaluation = loaded.select_latest(data, MAX_ROWS)
    evaluation = evaluation.select(evaluation.time > through - SCORED_PERIOD - data.forecast_span)
    models, cache = [model, loaded.artifact.fallback], FeatureCache()
    served, baseline = (p.values for p in predict_rows(models, data, evaluation.rows, cache))
    inputs = build_features(data, model.features, evaluation.rows, cache=cache)
    queued = evaluation.flag_rows(model.decision, served) if model.task.has_queue else None
    return _LabelledPredictions(
        evaluation, {"served": served, "baseline": baseline}, queued, False, inputs
    )


def _find_first_unscored_week(store: Store, loaded: LoadedModel, through: int) -> int:
    """Return the start of the rows to read. The scores of earlier weeks are in the ledger."""
    weeks = _read_weekly_scores(store, choose_metric(loaded.spec, loaded.model.target).name)
    start = max([through - CHARTED_PERIOD, *(week[0] for week in weeks)])
    start = min(start, through - SCORED_PERIOD)
    return start - (start - _FIRST_MONDAY) % WEEK


def _read_weekly_scores(store: Store, metric: str) -> list[WeeklyScore]:
    event = store.find_last(WeeklyScoresEvent)
    return event.weeks if event and event.metric == metric else []


def _record_weekly_scores(store: Store, labelled: _LabelledPredictions, as_of: int) -> None:
    """Update the weeks of `labelled`, except those with under half of the median row count."""
    evaluation, metric = labelled.evaluation, labelled.evaluation.metric.name
    starts = evaluation.time - (evaluation.time - _FIRST_MONDAY) % WEEK
    weeks = {week[0]: week for week in _read_weekly_scores(store, metric)}
    unique, counts = np.unique(starts, return_counts=True)
    for start in unique[counts >= np.median(counts) / 2].tolist():
        mask = starts == start
        part, series = evaluation.select(mask), labelled.series
        served, baseline = (part.score(series[name][mask]) for name in ("served", "baseline"))
        weeks[start] = start, served, baseline
    newest = sorted(weeks.values())[-MAX_WEEKS:]
    store.append_if_changed(WeeklyScoresEvent(metric, newest, as_of=as_of))


def _score_by_action(data: Dataset, scored: ScoredRows) -> list[ActionGroup]:
    """An action may prevent the outcome, and so make a correct prediction look wrong."""
    evaluation, predicted = scored.evaluation, scored.predictions.values
    within = data.spec.target.within or data.spec.policy.cooldown or WEEK
    acted = has_recent_action(data, evaluation.rows.with_columns(pl.col(TIME) + within), within)
    return [
        ActionGroup(
            name, int(mask.sum()), evaluation.score(predicted, mask), evaluation.y[mask].mean()
        )
        for name, mask in (("acted on", acted), ("not acted on", ~acted))
        if mask.any()
    ]


def _check_performance(
    evaluation: EvaluationSet, period: LabelledPeriod, age_days: float
) -> Iterator[Finding]:
    score, metric, floor = period.scores["served"], evaluation.metric, evaluation.spec.retrain.floor
    scope = f"On rows up to {period.last[:10]}, {age_days:g} days ago,"
    if period.rows < MIN_LABELS or np.isnan(score):
        yield Finding("performance", "skip", None, f"{scope} there are too few labels for a score.")
        return
    is_low = floor is not None and metric.compute_gain(score, floor) < 0
    baseline = period.scores["baseline"]
    message = f"{scope} {metric.name} was {score:.4g}, and the baseline's {baseline:.4g}."
    message += f" The floor is {floor}." if is_low else ""
    is_worse = is_low or period.summary.gain.verdict == "worse"
    yield Finding("performance", "warn" if is_worse else "pass", None, message)
    yield from check_forecast(period.summary.forecast, evaluation.spec, scope)
    if (calibration := period.summary.calibration) and calibration.method != "none":
        yield from check_calibration(calibration, scope)
