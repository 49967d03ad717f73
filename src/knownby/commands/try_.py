"""`try`: test one change against the best so far, and keep it only if it gains more than noise."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints
from knownby.commands.context import CommandContext
from knownby.commands.run import CurrentRun, get_current_run, make_experiment
from knownby.data.columns import LABEL
from knownby.data.identity import KEY, align_keys
from knownby.data.loading import load_dataset
from knownby.errors import BadInput
from knownby.findings import Finding
from knownby.models.families import BLEND, FAMILIES, list_family_names, resolve_model_spec
from knownby.models.policy import get_costs
from knownby.results.development import ScoreReport, TryResult
from knownby.results.summary import Gain
from knownby.serialization import JsonObject, to_json_value
from knownby.spec.code_references import read_trusted_code
from knownby.spec.overrides import get_value, is_trusted_change, set_values
from knownby.spec.parsing import parse_spec, read_spec_document
from knownby.spec.schema import OPERATING_TABLES, Spec
from knownby.stats import metric_named
from knownby.store.events import Change, ExperimentComparison, ExperimentEvent
from knownby.store.experiments import measure_effort, read_log, to_experiment
from knownby.store.transaction import Store
from knownby.training.artifact import read_stored_table
from knownby.training.backtest import FitCache, run_backtest
from knownby.training.fold_report import evaluate_spec
from knownby.training.folds import prepare_development
from knownby.user_code import add_import_directory

SHORT_NAMES = frozendict(
    family="model.candidates",
    threshold="policy.threshold",
    seed="model.seed",
    trials="model.trials",
)
FIXED_KEYS = (
    *("split", "target", "model.metric", "model.trusted", *OPERATING_TABLES),
    *(f"rows.{key}" for key in ("time", "ahead", "timezone", "id", "entity", "absent", "weight")),
    *("forecast.horizon", "forecast.frequency", "forecast.quantiles"),
)
DEFAULT_BUDGET = 20
MAX_TRIES_WITHOUT_GAIN = 3
_COST = "cost per row"


def try_changes(context: CommandContext, given: Sequence[str | Mapping[str, object]]) -> TryResult:
    store, changes, resolved = context.store, _parse_changes(given), context.resolved
    document = set_values(resolved.document, changes.items())
    for key in FIXED_KEYS:
        if get_value(document, key) != get_value(resolved.document, key):
            raise BadInput(
                f"A change to {key} cannot be tried: the scores would not be comparable.",
                "Edit the spec and run again.",
            )
    spec, best = parse_spec(document, "The change"), get_current_run(context)
    add_import_directory(context.inputs.directory, read_trusted_code(document).modules)
    change = ", ".join(
        f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in changes.items()
    )
    for event in reversed(store.list_events(ExperimentEvent)):
        if (
            event.comparison
            and event.change == change
            and best.experiment.id in {event.id, event.comparison.against}
        ):
            return _build_result(context, event)

    data, cache = load_dataset(spec, context.inputs, context.as_of), FitCache()
    development = prepare_development(
        data.filter_before(best.holdout.start), best.holdout, context.executor
    )
    development = replace(development, periods=best.development.periods)
    run = evaluate_spec(store, development, document, best.holdout, cache)
    report = store.read_object(ScoreReport, run.report_file)
    tried = read_stored_table(store, run.predictions_file)
    rows = run_backtest(development, [], cache).evaluation.rows.with_columns(tried[KEY])
    tried = tried.with_columns(
        align_keys(rows, best.development.data.rows, best.development.data.spec)[KEY]
    )
    pairs = read_stored_table(store, best.event.predictions_file)
    pairs = pairs.join(tried, on=KEY, how="left", maintain_order="left", suffix="_tried")
    measure, gain = _compare(best, pairs, report, spec, list(changes))
    is_kept, reason = _decide(best, report, spec, measure, gain)
    stop = _advise_stop(store, best, report.score if is_kept else None)
    event = replace(
        make_experiment(store, development, run, cache, validate=is_kept),
        decision="keep" if is_kept else "reject",
        changes={
            key: Change(get_value(resolved.written, key), value) for key, value in changes.items()
        },
        change=change,
        reason=reason,
        comparison=ExperimentComparison(
            best.experiment.id, gain.verdict, gain.difference, gain.interval, stop
        ),
    )
    return _build_result(context, store.append(event))


def _parse_changes(given: Sequence[str | Mapping[str, object]]) -> JsonObject:
    changes: JsonObject = {}
    for item in given:
        if not isinstance(item, str):
            changes |= {key: _refer_to_code(key, value) for key, value in item.items()}
            continue
        key, equals, text = map(str.strip, item.partition("="))
        if not (key and equals):
            raise BadInput(f"'{item}' is not KEY=VALUE.", "Write it like features.history=false.")
        try:
            changes[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key] = text or None
    if not changes:
        raise BadInput("There is nothing to try.", "Give a change, like features.history=false.")
    return {SHORT_NAMES.get(key, key): value for key, value in to_json_value(changes).items()}


def _refer_to_code(key: str, value: object) -> object:
    """Return `value` with a reference in the place of each function or estimator."""
    if not (isinstance(value, Mapping) or callable(value) or hasattr(value, "fit")):
        return value
    return get_value(read_spec_document(set_values({}, [(key, value)])), key)


def _compare(
    best: CurrentRun, pairs: pl.DataFrame, report: ScoreReport, spec: Spec, keys: list[str]
) -> tuple[str, Gain]:
    """The policy and the calibrator leave the ranking unchanged, so each has its own measure."""
    is_shared = pairs["raw_tried"].is_not_null()
    if is_shared.sum() < pairs.height / 2:
        raise BadInput("After this change, most scored rows are gone.", "Edit the spec and run.")
    evaluation = run_backtest(best.development, [], best.cache).evaluation.select(
        is_shared.to_numpy()
    )
    pairs = pairs.filter(is_shared)

    def get_pair(name: str) -> tuple[Floats, Floats]:
        return pairs[f"{name}_tried"].to_numpy(), pairs[name].to_numpy()

    if all(key.startswith("policy.") for key in keys) and report.summary.policy:
        (false_alert, miss), y = get_costs(spec.policy, evaluation.rows), pairs[LABEL].to_numpy()
        costs = (np.where(queued, (1 - y) * false_alert, y * miss) for queued in get_pair("queued"))
        return _COST, replace(evaluation, y=np.zeros(len(y)), metric=metric_named("mae")).compare(
            *costs
        )
    if keys == ["model.calibration"] and report.summary.calibration:
        return "brier", replace(evaluation, metric=metric_named("brier")).compare(
            *get_pair("calibrated")
        )
    return evaluation.metric.name, evaluation.compare(*get_pair("raw"))


def _decide(
    best: CurrentRun, report: ScoreReport, spec: Spec, measure: str, gain: Gain
) -> tuple[bool, str]:
    """Return whether to keep the change, and why."""
    size, (low, high) = f"{abs(gain.difference):.3g} in {measure}", gain.interval
    noise = f"the noise of {(high - low) / 2:.2g}"
    if measure == _COST and not any(o.chosen and o.fits for o in report.thresholds or ()):
        return False, "Its queue does not fit the policy's capacity and recall."
    if gain.verdict != "tie":
        return gain.verdict == "better", f"It is {gain.verdict} by {size}, more than {noise}."
    new, old = (
        _measure_complexity(spec, report),
        _measure_complexity(best.development.data.spec, best.report),
    )
    is_simpler = bool(np.isfinite(low) and (new <= old).all() and (new < old).any())
    tie = f"It is a tie: the difference of {size} is within {noise}"
    return is_simpler, f"{tie}, and it is {'simpler' if is_simpler else 'no simpler'}."


def _measure_complexity(spec: Spec, report: ScoreReport) -> Ints:
    names = ["boosting"] if spec.model.estimator else list_family_names(resolve_model_spec(spec))
    family = max(map([*FAMILIES, BLEND].index, names))
    return np.array(
        [len(report.features), family, spec.model.trials, spec.model.calibration != "none"]
    )


def _advise_stop(store: Store, best: CurrentRun, kept_score: float | None) -> str | None:
    spec = best.development.data.spec.model
    score = best.report.score if kept_score is None else kept_score
    if spec.goal is not None and best.development.metric.compute_gain(score, spec.goal) >= 0:
        return f"The goal of {spec.goal} is met."
    events = store.list_events(ExperimentEvent)
    verdicts = [
        e.comparison.verdict for e in events if e.comparison and e.round == best.holdout.round
    ]
    if len(verdicts) + 1 >= (budget := spec.trials or DEFAULT_BUDGET):
        return f"The budget of {budget} tries is spent."
    latest = [*verdicts, "tie" if kept_score is None else "better"][-MAX_TRIES_WITHOUT_GAIN:]
    if len(latest) == MAX_TRIES_WITHOUT_GAIN and "better" not in latest:
        return f"The last {len(latest)} tries gained nothing beyond the noise."
    return None


def _build_result(context: CommandContext, event: ExperimentEvent) -> TryResult:
    store, comparison = context.store, event.comparison
    assert comparison
    message = f"{len(event.changes)} keys changed at once, so the log cannot say which mattered."
    findings = [Finding("two_changes", "warn", None, message)] if len(event.changes) > 1 else []
    for key, change in event.changes.items() if event.decision == "keep" else ():
        if not is_trusted_change(context.resolved.written, key, change.to):
            message = "The store cannot name code. To apply this change, write it in the spec."
            findings.append(Finding("code_changed", "warn", key, message))
    outcome = comparison.against, comparison.verdict, comparison.difference, comparison.interval
    search = measure_effort(store, event.metric, event.mean, event.validation)
    return TryResult(to_experiment(event), *outcome, read_log(store), event.mean, search, findings)
