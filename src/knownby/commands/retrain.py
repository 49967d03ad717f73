"""`retrain`: fit the champion's plan again on the labels known by now."""

from dataclasses import replace

from knownby.checks.integrity import check_data_quality
from knownby.commands.context import CommandContext
from knownby.data.cleaning import clean_training_data
from knownby.data.identity import KEY
from knownby.durations import format_timestamp
from knownby.errors import Refused
from knownby.features.function_generation import list_function_features
from knownby.findings import Finding
from knownby.results.service import Refit, RetrainResult
from knownby.serving import lifecycle
from knownby.serving.loader import LoadedPlan, check_spec_edits
from knownby.serving.prediction_log import (
    CHAMPION,
    join_labels,
    list_batches,
    read_served_inputs,
)
from knownby.store.events import ModelEvent
from knownby.store.registry import (
    get_model,
    get_model_or_champion,
    get_newest_of_plan,
    get_next_model_id,
)
from knownby.store.transaction import Store
from knownby.training.artifact import describe_version_changes, train_and_store
from knownby.training.backtest import FitCache
from knownby.training.folds import prepare_development
from knownby.training.sampling import FAULTY, sample_rows


def retrain_model(context: CommandContext, *, force: bool) -> RetrainResult:
    model = get_model_or_champion(context.store)
    newest, spec = get_newest_of_plan(context.store, model.plan), context.spec.retrain
    is_unscheduled = not (spec.every or spec.drop or spec.floor is not None)
    reason = "it was asked for" if force or is_unscheduled else _find_reason(context, model, newest)
    if reason is None:
        return RetrainResult(None, False, newest=newest.id, trained=format_timestamp(newest.as_of))
    event = refit_plan(context, model, "retrain", reason)
    lineage, findings = event.lineage, event.findings or []
    findings = [*findings, *check_spec_edits(context.load_plan(event), context.resolved)]
    if event.skipped:
        message = (
            f"{event.skipped:,} rows failed their checks when served, and were not trained on."
        )
        findings = [Finding("coverage", "warn", None, message), *findings]
    origin = lineage.name, event.parent, lineage.rows, event.reason
    refit = Refit(
        *origin, event.as_served, event.skipped, format_timestamp(lineage.last_row), findings
    )
    return RetrainResult(event.id, True, refit)


def refit_plan(context: CommandContext, model: ModelEvent, origin: str, reason: str) -> ModelEvent:
    """Register a new model of the plan of `model`, unless the newest one is already that."""
    loaded = context.load_plan(model)
    store, artifact, plan = context.store, loaded.artifact, model.plan
    known = context.load_model_data(loaded, context.service_time)
    data, _ = clean_training_data(known, artifact.selection.target)
    served = None if known.spec.forecast else read_served_inputs(store, plan, known)
    if served is not None and data.placeholders != known.placeholders:
        served = served.select(KEY, FAULTY)  # The served inputs still hold the placeholders.
    if served is not None:
        served = served.drop(_list_edited_functions(store, loaded), strict=False)
    sample, newest = sample_rows(data, served), get_model(store)
    skipped = int((~sample.valid).sum())
    previous = (
        newest.origin,
        newest.plan,
        newest.skipped,
        newest.lineage.data_hash,
        newest.lineage.spec,
    )
    is_same = previous == (origin, plan, skipped, data.fingerprint, loaded.document)
    if is_same and not describe_version_changes(newest.lineage) and _can_load(context, newest):
        return newest
    window = loaded.spec.retrain.window
    development = prepare_development(
        data, None, context.executor, sample=sample, selection=artifact.selection, window=window
    )
    configs = artifact.model.config, artifact.fallback.config
    _, lineage = train_and_store(store, development, configs, loaded.document, FitCache())
    findings = [replace(f, status="warn") for f in check_data_quality(data) if f.status != "pass"]
    notes = model.id, reason, skipped, 0 if served is None else served.height, findings
    return store.append(
        ModelEvent(get_next_model_id(store), lineage, origin, plan, *notes, as_of=data.as_of)
    )


def measure_weekly_scores(
    context: CommandContext, model: ModelEvent, age: int
) -> lifecycle.WeeklyScores | None:
    """Score `model` as served, if a trigger needs that `age` after the last training."""
    if not lifecycle.needs_weekly_scores(context.spec.retrain, age):
        return None
    store, loaded = context.store, context.load_plan(model)
    if not (
        batches := [
            b
            for b in list_batches(store, model.lineage.last_row)
            if b.model == model.id and not b.fallback
        ]
    ):
        return None
    data = context.load_labelled_data(loaded, min(b.first for b in batches), is_decisive=True)
    evaluation, records = join_labels(store, batches, data, loaded.artifact.selection.target)
    return lifecycle.score_weeks(evaluation, records[CHAMPION].to_numpy())


def _find_reason(context: CommandContext, model: ModelEvent, newest: ModelEvent) -> str | None:
    now = context.service_time
    if newest.origin == "retrain":
        data = context.load_model_data(context.load_plan(model), now)
        if newest.lineage.data_hash == data.fingerprint:
            return newest.reason
    weeks = measure_weekly_scores(context, model, now - newest.as_of)
    state = lifecycle.LifecycleState(
        newest.as_of, weekly_scores=weeks, zone=context.spec.rows.timezone
    )
    return lifecycle.find_retrain_reason(state, context.spec.retrain, now)


def _list_edited_functions(store: Store, loaded: LoadedPlan) -> list[str]:
    """Return the features whose served values may come from another version of their function."""
    models = (event for event in store.list_events(ModelEvent) if event.plan == loaded.event.plan)
    hashes = [event.lineage.functions or {} for event in models]
    return [
        name
        for name, (_, function) in list_function_features(
            *loaded.artifact.selection.features
        ).items()
        if any(function.source_hash not in recorded.values() for recorded in hashes)
    ]


def _can_load(context: CommandContext, model: ModelEvent) -> bool:
    try:
        context.load_model(model)
    except Refused:
        return False
    return True
