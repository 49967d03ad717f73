"""`run`: score baselines and candidates on the same forward folds."""

import math
import statistics
from dataclasses import dataclass, replace

from knownby.commands.context import CommandContext
from knownby.results.development import RunResult, ScoreReport
from knownby.store.events import ExperimentEvent, Holdout, RunEvent
from knownby.store.experiments import find_current_experiment, measure_effort
from knownby.store.transaction import Store
from knownby.training.backtest import FitCache, build_scored_inputs, fit_model, get_selection
from knownby.training.fold_report import evaluate_spec
from knownby.training.folds import DevelopmentSet, prepare_development
from knownby.training.holdout import resolve_holdout


@dataclass(frozen=True)
class CurrentRun:
    """The spec in force, on the rows before the test."""

    holdout: Holdout
    development: DevelopmentSet
    cache: FitCache
    event: RunEvent
    report: ScoreReport
    experiment: ExperimentEvent


def run_folds(context: CommandContext, *, resplit: bool = False) -> RunResult:
    run = get_current_run(context, resplit=resplit)
    validation = run.experiment.validation
    search = measure_effort(context.store, run.report.metric, run.report.score, validation)
    return RunResult(run.report, validation, search, run.holdout.sealed)


def get_current_run(context: CommandContext, *, resplit: bool = False) -> CurrentRun:
    """Evaluate the spec if needed. One that the log has not seen enters it as the new baseline."""
    store, data, cache = context.store, context.load_dataset(), FitCache()
    holdout = resolve_holdout(store, data, pin=True, resplit=resplit)
    development = prepare_development(data.filter_before(holdout.start), holdout, context.executor)
    event = evaluate_spec(store, development, context.resolved.document, holdout, cache)
    experiment = find_current_experiment(store)
    if not experiment or experiment.key != event.key:
        is_first = not experiment or experiment.round != holdout.round
        change = "the spec as written" if is_first else "the spec or data as edited"
        experiment = make_experiment(store, development, event, cache, validate=True)
        experiment = store.append(
            replace(experiment, change=change, reason="Later tries are measured against this.")
        )
    report = store.read_object(ScoreReport, event.report_file)
    return CurrentRun(holdout, development, cache, event, report, experiment)


def make_experiment(
    store: Store, development: DevelopmentSet, run: RunEvent, cache: FitCache, *, validate: bool
) -> ExperimentEvent:
    """Return the log's next line for `run`. Only what may be frozen should `validate`."""
    report, validation = store.read_object(ScoreReport, run.report_file), None
    assert report.selection
    scores = [score for score in report.selection.folds[report.chosen] if not math.isnan(score)]
    if (
        validate
        and (valid := development.split.valid)
        and len(development.select_scored_positions(valid))
    ):
        selection = get_selection(development, cache, valid)
        model = fit_model(development.select_training_rows(valid), selection, run.winner)
        predicted = model.predict_raw(build_scored_inputs(development, model.features, valid))
        validation = development.make_evaluation_set(valid).score(predicted)
    return ExperimentEvent(
        id=f"E{len(store.list_events(ExperimentEvent)) + 1:02}",
        key=run.key,
        round=run.round,
        metric=report.metric,
        model=report.chosen,
        mean=report.score,
        standard_deviation=statistics.stdev(scores) if scores[1:] else None,
        validation=validation,
        as_of=development.data.as_of,
    )
