"""Evaluate one spec on the folds. The same spec, rows and folds are never fitted twice."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats
from knownby.checks.integrity import check_integrity
from knownby.data.columns import LABEL
from knownby.data.identity import KEY
from knownby.durations import format_timestamp
from knownby.findings import Finding
from knownby.models.predictions import Predictions
from knownby.models.quantiles import fit_quantiles
from knownby.models.tasks import Task, get_task
from knownby.models.training_set import SAMPLE_ROW_COUNT
from knownby.results.development import CandidateScores, RowCounts, ScoreReport, ThresholdOption
from knownby.results.model_config import ModelConfig
from knownby.results.records import TimeSpan
from knownby.results.summary import PolicyOutcome
from knownby.serialization import JsonObject, hash_values
from knownby.spec.overrides import hash_spec
from knownby.store.events import Holdout, RunEvent
from knownby.store.transaction import Store
from knownby.training import summary
from knownby.training.artifact import put_table
from knownby.training.backtest import (
    Backtest,
    FitCache,
    build_scored_inputs,
    fit_model,
    get_selection,
    run_backtest,
)
from knownby.training.code_lineage import hash_spec_functions
from knownby.training.evaluation import EvaluationSet
from knownby.training.folds import DevelopmentSet
from knownby.training.forecast_summary import check_forecast
from knownby.training.model_selection import ModelSelection, select_model
from knownby.training.trainer import (
    Postprocessing,
    fit_postprocessing,
    predict_held_out,
    remove_rate_drift,
)
from knownby.versions import get_versions


def evaluate_spec(
    store: Store,
    development: DevelopmentSet,
    document: JsonObject,
    holdout: Holdout,
    cache: FitCache,
) -> RunEvent:
    """Return the recorded run of the spec `document` on these folds, running it if it is new."""
    data, splits = development.data, (development.periods, development.split)
    versions = get_versions() | hash_spec_functions(data.spec)
    key = hash_values(hash_spec(document), data.fingerprint, splits, holdout.round, versions)
    if event := next((e for e in store.list_events(RunEvent) if e.key == key), None):
        return event
    chosen = select_model(development, cache)
    report, predictions = _summarize_folds(development, chosen, holdout, cache)
    files = store.put_object(report), put_table(store, predictions)
    outcome = chosen.winner, chosen.baseline, chosen.settings_tried
    return store.append(RunEvent(key, holdout.round, *outcome, *files, as_of=data.as_of))


def _summarize_folds(
    development: DevelopmentSet, chosen: ModelSelection, holdout: Holdout, cache: FitCache
) -> tuple[ScoreReport, pl.DataFrame]:
    """Return the report, and each scored row's key and label with the winner's predictions."""
    configs, selection = [*chosen.baselines, *chosen.candidates], get_selection(development, cache)
    backtest, task = run_backtest(development, configs, cache), get_task(development.target)
    evaluation = backtest.evaluation
    assert evaluation.folds is not None
    predicted = {c.title: p for c, p in zip(configs, backtest.predictions, strict=True)}
    winner, candidate, baseline = chosen.winner.title, chosen.candidate.title, chosen.baseline.title
    inputs = development.sample.build_inputs(selection.features, backtest.positions)
    learned, policy, thresholds = _learn_postprocessing(development, chosen.winner, cache, inputs)
    raw, method, decision = predicted[winner], learned.calibrator.method, learned.decision
    aligned = remove_rate_drift(evaluation, raw, chosen.winner, selection)
    calibrated = learned.calibrator(aligned)
    queued = evaluation.flag_rows(decision, calibrated) if policy else None
    scored = summary.ScoredRows(
        evaluation, task, Predictions(raw), inputs, queued, method, decision
    )
    if development.data.spec.forecast:
        scored = replace(scored, quantiles=_fit_quantiles_forward(evaluation, raw))
    series = summary.score_over_time(evaluation, {n: predicted[n] for n in (candidate, baseline)})
    result = summary.summarize_predictions(
        scored, predicted[baseline], series, predicted[candidate]
    )

    # Calibration is scored only where earlier folds could fit it.
    forward, is_later = (
        _calibrate_forward(evaluation, task, raw, aligned, method),
        evaluation.folds > 0,
    )
    calibration, intervals = summary.summarize_uncertainty(
        replace(
            scored, evaluation=evaluation.select(is_later), predictions=forward.select(is_later)
        )
    )
    features = selection.get_features(chosen.candidate)
    report = ScoreReport(
        metric=evaluation.metric.name,
        score=evaluation.score(raw),
        chosen=winner,
        baseline=baseline,
        baselines={c.title: evaluation.score(predicted[c.title]) for c in chosen.baselines},
        meanings={baseline.name: baseline.meaning for baseline in selection.baselines},
        target=summary.describe_target(development.target),
        rows=RowCounts(development=development.data.rows.height, scored=len(evaluation.y)),
        features=[feature.name for feature in features],
        definitions=summary.describe_features(features, development.data.spec),
        split=list(_list_spans(development, backtest, holdout)),
        summary=replace(result, calibration=calibration, intervals=intervals, policy=policy),
        findings=[
            *selection.findings,
            *_list_warnings(development, chosen.screened),
            *check_forecast(result.forecast, evaluation.spec, "On the folds,", is_backtest=True),
        ],
        selection=CandidateScores(
            candidate,
            {c.title: evaluation.score(predicted[c.title]) for c in chosen.candidates},
            {name: evaluation.score_by(evaluation.folds, p) for name, p in predicted.items()},
        ),
        thresholds=thresholds,
        higher_is_better=evaluation.metric.higher_is_better,
    )
    keys = {KEY: development.sample.compute_keys(backtest.positions), LABEL: evaluation.y}
    return report, pl.DataFrame(keys | {"raw": raw, "calibrated": forward.values, "queued": queued})


def _learn_postprocessing(
    development: DevelopmentSet, config: ModelConfig, cache: FitCache, inputs: pl.DataFrame
) -> tuple[Postprocessing, PolicyOutcome | None, list[ThresholdOption] | None]:
    """Return what `freeze` would learn, and its queue on the rows that set the threshold."""
    split, selection, model = development.split, get_selection(development, cache), None
    if split.calibration or split.policy:
        model = fit_model(development.select_training_rows(), selection, config)
    learned = fit_postprocessing(development, config, cache, model)
    if not get_task(development.target).has_queue:
        return learned, None, None
    evaluation, raw = predict_held_out(development, config, cache, model, split.policy)
    if split.policy:
        inputs = build_scored_inputs(development, selection.features, split.policy)
    probability, decision = learned.calibrator(raw), learned.decision
    queued = evaluation.flag_rows(decision, probability)
    options = summary.list_threshold_options(evaluation, probability, decision, inputs)
    return learned, summary.summarize_policy(evaluation, decision, queued), options


def _calibrate_forward(
    evaluation: EvaluationSet, task: Task, raw: Floats, aligned: Floats, method: str
) -> Predictions:
    """Calibrate each fold but the first on the `aligned` predictions of the folds before it."""
    folds = evaluation.folds
    assert folds is not None
    if evaluation.spec.forecast:
        return Predictions(raw, raw)
    values, low, high = raw.copy(), raw.copy(), raw.copy()
    for fold in np.unique(folds)[1:]:
        earlier, current = folds < fold, folds == fold
        calibrator, intervals = task.fit_uncertainty(
            aligned[earlier], evaluation.y[earlier], method
        )
        values[current] = calibrator(raw[current])
        if intervals:
            low[current], high[current] = intervals(raw[current])
    return Predictions(values, raw, (low, high) if task.has_intervals and folds.any() else None)


def _fit_quantiles_forward(evaluation: EvaluationSet, predicted: Floats) -> Floats:
    """Give each fold but the first the quantiles that the folds before it give."""
    folds, levels = evaluation.folds, evaluation.metric.levels
    assert folds is not None
    values = np.full((len(predicted), len(levels)), np.nan)
    for fold in np.unique(folds)[1:]:
        earlier, current = evaluation.select(folds < fold), folds == fold
        quantiles = fit_quantiles(predicted[folds < fold], earlier.y, earlier.rows, levels)
        values[current] = quantiles(predicted[current], evaluation.rows.filter(current))
    return values


def _list_warnings(development: DevelopmentSet, screened: dict[str, float]) -> Iterator[Finding]:
    for finding in check_integrity(development.data, development.labels):
        # Only `audit` fails on these.
        yield replace(finding, status="warn") if finding.status == "fail" else finding
    if (sample := development.sample).fraction < 1:
        message = f"Fits and fold scores use a seeded sample of {len(sample.index):,} rows."
        if (fraction := development.data.fraction) < 1:
            message += f" The test, the checks and `monitor` also use {fraction:.1%} of the panel."
        yield Finding("sampled", "warn", None, message)
    if screened:
        scores = ", ".join(f"{title} {score:.4g}" for title, score in screened.items())
        message = (
            f"The folds fit on about {SAMPLE_ROW_COUNT:,} rows each, so the final model may score"
            f" higher. One family was chosen on the last fold: {scores}. To fit and score each on"
            " all folds in full, list them in candidates under [model]."
        )
        yield Finding("screened", "warn", None, message)


def _list_spans(
    development: DevelopmentSet, backtest: Backtest, holdout: Holdout
) -> Iterator[TimeSpan]:
    first, time, split = development.data.time[0], development.sample.time, development.split
    spans = []
    for number, fold in enumerate(backtest.folds, 1):
        trained = clock.Fold(first, time[fold.training.positions[-1]])
        spans += [(f"fold {number}", "train", trained), (f"fold {number}", "scored", fold.period)]
    last = time[development.select_training_rows().positions[-1]]
    for lane, kind, period in (
        *spans,
        ("final", "train", clock.Fold(first, last)),
        ("valid", "valid", split.valid),
        ("final", "calibration", split.calibration),
        ("final", "policy", split.policy),
        ("final", "sealed", clock.Fold(holdout.start, holdout.last) if holdout.sealed else None),
    ):
        if period:
            yield TimeSpan(lane, kind, format_timestamp(period.start), format_timestamp(period.end))
