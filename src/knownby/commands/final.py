"""`final`: open the sealed test once, and register the model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from knownby import clock
from knownby.checks.integrity import check_data_quality
from knownby.commands.context import CommandContext
from knownby.data.cleaning import check_labels, require_valid_labels
from knownby.data.columns import LABEL
from knownby.data.labels import compute_labels
from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.features.builder import FeatureCache, build_features, cache_history
from knownby.features.staleness import check_stale_history
from knownby.findings import Finding
from knownby.models.model import MAX_BATCH_ROWS, predict_rows
from knownby.results.development import FinalResult, RowCounts, ScoreReport
from knownby.results.summary import RankingCurves
from knownby.spec.overrides import hash_spec
from knownby.spec.schema import Spec
from knownby.store.events import FinalEvent, Holdout, ModelEvent, PlanEvent, RunEvent
from knownby.store.experiments import measure_effort
from knownby.store.registry import get_next_model_id
from knownby.store.transaction import Store
from knownby.training import summary
from knownby.training.backtest import fit_model
from knownby.training.evaluation import EvaluationSet, choose_metric
from knownby.training.folds import prepare_development
from knownby.training.forecast_summary import check_forecast
from knownby.training.holdout import find_final, resolve_holdout
from knownby.training.holdout_suggestion import suggest_test_start
from knownby.training.output import add_identity, format_predictions, to_csv
from knownby.training.stored_output import parse_test_predictions


def open_test(context: CommandContext, *, reopen: str | None = None) -> FinalResult:
    store, data = context.store, context.load_dataset()
    holdout, plan = resolve_holdout(store, data), store.list_events(PlanEvent, limit=1)[-1]
    if earlier := find_final(store, holdout):
        request = (reopen, plan.id, data.fingerprint) if reopen else None
        is_reopened = request not in {None, (earlier.reason, earlier.plan, earlier.data_hash)}
        if not (is_reopened if holdout.sealed else earlier.plan != plan.id):
            return _read_stored_result(context, earlier, plan)

    folds = store.read_object(ScoreReport, plan.report_file)
    model = store.append(
        ModelEvent(get_next_model_id(store), plan.lineage, "final", plan.id, as_of=data.as_of)
    )
    report = replace(folds, rows=replace(folds.rows, train=plan.lineage.rows, test=0))
    predictions = curves = load_table = None
    if holdout.sealed:
        report, table, curves = _score_test(context, holdout, model, folds)
        predictions = Path(store.publish_file(f"predictions/test-{model.id}.csv", to_csv(table)))
        load_table = table.clone
    search = measure_effort(
        store, folds.metric, folds.score, report.score if holdout.sealed else None
    )
    result = FinalResult(
        report, predictions, model.id, plan.id, holdout.sealed, search, curves=curves
    )
    newest = int(data.time[-1])
    # Service begins with the rows that were neither tested nor trained on, as no future row was.
    first_unused = newest + (holdout.sealed or data.rows[LABEL][-1] is not None)
    event = FinalEvent(
        plan=plan.id,
        model=model.id,
        sealed=holdout.sealed,
        score=report.score,
        verdict=report.summary.gain.verdict,
        round=holdout.round,
        last=newest,
        next=min(first_unused, data.as_of + clock.INSTANT),
        data_hash=data.fingerprint,
        spec_hash=plan.plan.spec_hash,
        reason=reopen if earlier and holdout.sealed else None,
        result_file=store.put_object(result),
        as_of=data.as_of,
    )
    store.append(event)
    return replace(
        result, predictions=context.locate(predictions), stored=False, load_table=load_table
    )


def _read_stored_result(context: CommandContext, event: FinalEvent, plan: PlanEvent) -> FinalResult:
    result = context.store.read_object(FinalResult, event.result_file)
    if event.spec_hash != hash_spec(context.resolved.document) or event.plan != plan.id:
        message = (
            f"This is the stored result of plan {event.plan}, and the spec has changed since."
            " Testing again takes `knownby final --reopen REASON`."
        )
        result.scores.findings.append(Finding("already_opened", "warn", None, message))
    if name := result.predictions:
        rows = context.load_dataset().rows.clear()
        load_table = partial(_read_predictions, context.store, name.as_posix(), rows, context.spec)
        result = replace(result, load_table=load_table)
    return replace(result, predictions=context.locate(name), stored=True)


def _read_predictions(store: Store, name: str, rows: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    return parse_test_predictions(store.read_file(name), rows, spec)


def _score_test(
    context: CommandContext, holdout: Holdout, event: ModelEvent, folds: ScoreReport
) -> tuple[ScoreReport, pl.DataFrame, RankingCurves | None]:
    """Return the report on the test, its predictions, and its curves."""
    spec, artifact = context.spec, context.load_model(event).artifact
    model, selection = artifact.model, artifact.selection
    data = selection.clean(context.load_dataset())
    if model.task.is_scalar:  # Among several classes, a new one is a miss.
        require_valid_labels(data, model.target)
    development = prepare_development(data.filter_before(holdout.start), holdout, context.executor)
    rows, index = development.select_test_rows(data)
    labels = compute_labels(data, model.target)
    mature = labels.mature[index]
    if not mature.any():
        fix = "Wait for labels: no earlier test leaves enough mature labels to train on."
        if start := suggest_test_start(data, holdout, labels.mature):
            fix = (
                f'Wait for labels, or set test = "{start}" under [split] and use'
                " `knownby run --resplit`."
            )
        raise BadInput(
            f"None of the {rows.height:,} test rows from {format_timestamp(holdout.start)} has a"
            f" mature label by {format_timestamp(data.as_of)}, so the test stays sealed.",
            fix,
        )
    training = development.select_training_rows()
    needed = [feature for baseline in selection.baselines for feature in baseline.features]
    cache_history(development.data, needed, training.sample.rows, training.sample.cache)
    fitted = [fit_model(training, selection, config) for config in selection.baseline_configs]
    cache = FeatureCache() if rows.height <= MAX_BATCH_ROWS else None
    predictions, *others = predict_rows([model, *fitted], data, rows, cache)
    columns = format_predictions(model, predictions, rows, spec, data.fraction)
    table = add_identity(columns.with_columns(label=rows[LABEL], mature=mature), rows, spec)

    metric = choose_metric(spec, model.target, data.fraction)
    evaluation = EvaluationSet(rows, labels.y[index], spec, metric, None, data.fraction).select(
        mature
    )
    predictions = predictions.select(mature)
    baselines = {b.config.name: p.values[mature] for b, p in zip(fitted, others, strict=True)}
    baselines |= {model.config.name: predictions.values} if model.config.is_baseline else {}
    best = max(baselines, key=lambda name: evaluation.compute_signed_score(baselines[name]))
    inputs = None
    if cache is not None and model.features:
        inputs = build_features(data, model.features, rows, cache=cache).filter(mature)
    queued = columns["queued"].to_numpy()[mature] if model.task.has_queue else None
    scored = summary.ScoredRows(
        evaluation, model.task, predictions, inputs, queued, model.calibrator.method, model.decision
    )
    if model.quantiles:
        scored = replace(scored, quantiles=model.quantiles(predictions.values, evaluation.rows))
    series = {model.config.title: predictions.values, best: baselines[best]}
    over_time = summary.score_over_time(evaluation, series)
    outcome = summary.summarize_predictions(scored, baselines[best], over_time)
    curves = summary.compute_ranking_curves(evaluation.y, series) if model.task.has_queue else None
    checks = (*check_labels(data, model.target), *check_data_quality(data))
    findings = [replace(finding, status="warn") for finding in checks if finding.status != "pass"]
    findings += summary.check_capacity(spec.policy.fraction, queued)
    findings += summary.check_calibration(outcome.calibration, "On the test,")
    findings += summary.check_empty_queue(outcome.policy)
    findings += check_stale_history(artifact.contract.history, inputs)
    findings += check_forecast(outcome.forecast, spec, "On the test,")
    rechecked = {(finding.code, finding.column) for finding in findings}
    earlier = (f for f in folds.findings if (f.code, f.column) not in rechecked)
    report = replace(
        folds,
        score=scored.compute_score(),
        baseline=best,
        baselines={name: evaluation.score(values) for name, values in baselines.items()},
        rows=RowCounts(
            train=event.lineage.rows, test=len(evaluation.y), pending=int((~mature).sum())
        ),
        summary=outcome,
        findings=[*earlier, *findings, *_check_earlier_rounds(context.store, holdout)],
        selection=None,
        thresholds=None,
    )
    return report, table, curves


def _check_earlier_rounds(store: Store, holdout: Holdout) -> Iterator[Finding]:
    """Warn if the test or the folds of an earlier round included rows of this test."""
    seen = [e.last for e in store.list_events(FinalEvent) if e.sealed and e.round != holdout.round]
    seen += [
        e.as_of - clock.INSTANT for e in store.list_events(RunEvent) if e.round != holdout.round
    ]
    if seen and max(seen) >= holdout.start:
        message = f"An earlier round already showed the rows up to {format_timestamp(max(seen))}."
        yield Finding("already_opened", "warn", None, message)
