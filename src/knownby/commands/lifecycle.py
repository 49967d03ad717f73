"""Apply the lifecycle's decisions to the store: the last step of `nightly`."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from knownby.checks.contract import check_contract
from knownby.commands.context import CommandContext
from knownby.commands.promote import decide_by_trial
from knownby.commands.retrain import measure_weekly_scores, refit_plan
from knownby.commands.rollback import restore_model
from knownby.data.columns import TIME
from knownby.features.builder import build_features
from knownby.features.definitions import Feature, WindowFeature, list_leaves, list_required_columns
from knownby.findings import Finding
from knownby.results.nightly import ActionTaken, LifecycleOutcome
from knownby.results.records import GateDecision, Promotion, Trial
from knownby.serving import lifecycle
from knownby.serving.loader import LoadedModel
from knownby.serving.prediction_log import join_labels, list_batches
from knownby.serving.validation import MAX_ROWS, TrainedModel, relies_on, validate_refit
from knownby.store import registry
from knownby.store.events import ModelEvent, PromoteEvent, StageEvent, UnstageEvent
from knownby.store.transaction import Store
from knownby.store.validations import ValidationEvent, get_validations
from knownby.training.artifact import read_stored_table
from knownby.training.sampling import FAULTY


def take_next_action(context: CommandContext) -> list[ActionTaken] | None:
    """Take one action and return what to report of it, or None if nothing is due."""
    store, spec, now = context.store, context.spec, context.service_time
    if any(event.as_of > now for event in registry.list_deployment_events(store)):
        return None  # A run for a past time does not change what serves now.
    champion, deployment = registry.get_champion(store), registry.get_deployment(store)
    newest = registry.get_newest_of_plan(store, champion.plan)
    state = _read_state(context, champion, newest)
    if not (action := lifecycle.decide_next_action(state, spec.retrain, spec.gate, now)):
        return None
    staged, decision = deployment.staged, action.decision
    if staged and state.trial and state.trial.is_refit and action.kind in {"serve", "rollback"}:
        ended = GateDecision("tie", False, "The champion changed before its trial ended.")
        store.append(UnstageEvent(staged.model, champion.id, ended, as_of=now))
    name, model = action.kind, newest.id
    match action.kind:
        case "retrain":
            if (model := refit_plan(context, champion, "retrain", action.reason).id) == newest.id:
                return None
            return [ActionTaken(name, model, f"It was due: {action.reason}.")]
        case "validate":
            decision = _validate(context, newest, champion)
            store.append(ValidationEvent(model, champion.id, decision, as_of=now))
            return [] if decision.passed else [ActionTaken("reject", model, decision.reason)]
        case "stage":
            trial = Trial(model, champion.id, None, lifecycle.to_gate_rule(spec.gate))
            if staged and action.continues_trial:
                series = staged.trial.series or staged.model
                trial = replace(staged.trial, model=model, series=series)
            store.append(StageEvent(trial, as_of=now))
        case "rollback":
            model = restore_model(context, len(deployment.promotions) - 1, decision).previous
        case "unstage" if staged and decision:
            store.append(UnstageEvent(model := staged.model, champion.id, decision, as_of=now))
        case "promote" | "serve" if decision:
            name, model = "promote", staged.model if staged and name == "promote" else model
            context.load_model(registry.get_model(store, model))
            promotion = Promotion(model, False, None, champion.id, action.kind == "serve" or None)
            store.append(PromoteEvent(model, decision, promotion, as_of=now))
    return [ActionTaken(name, model, action.reason)]


def describe_lifecycle(
    context: CommandContext, actions: list[ActionTaken]
) -> tuple[LifecycleOutcome, list[Finding]]:
    """Return who serves after `actions`, and a failure while the newest refit stands rejected."""
    store, findings = context.store, []
    deployment, champion = registry.get_deployment(store), registry.get_champion(store)
    newest = registry.get_newest_of_plan(store, champion.plan)
    validation = get_validations(store).get(newest.id)
    if validation and not validation.passed and newest.id != champion.id:
        message = (
            f"{newest.id} does not serve. {validation.reason} Repair the table and run"
            f" `knownby retrain --force`, or if the change is intended, `knownby promote"
            f" {newest.id} --override REASON`."
        )
        findings.append(Finding("refit", "fail", None, message))
    last = actions[-1].action if actions else None
    roles = deployment.champion, deployment.challenger, _find_replaced_model(context)
    return LifecycleOutcome(last, actions, *roles), findings


def _read_state(
    context: CommandContext, champion: ModelEvent, newest: ModelEvent
) -> lifecycle.LifecycleState:
    store, validations = context.store, get_validations(context.store)
    trial = refit = harm = None
    if stage := registry.get_deployment(store).staged:
        staged, validation = registry.get_model(store, stage.model), validations.get(stage.model)
        decision, is_valid = (
            decide_by_trial(context, staged, stage),
            not validation or validation.passed,
        )
        trial = lifecycle.TrialState(decision, staged.plan == champion.plan, is_valid)
    validation = validations.get(newest.id)
    if newest.parent == champion.id and not _was_deployed(store, newest):
        refit = lifecycle.RefitState(validation)
    if replaced := _find_replaced_model(context):
        harm = _measure_harm(context, champion, registry.get_model(store, replaced))
    weeks = measure_weekly_scores(context, champion, context.service_time - newest.as_of)
    is_rejected = bool(validation and not validation.passed and newest.id != champion.id)
    return lifecycle.LifecycleState(
        newest.as_of, is_rejected, weeks, trial, refit, harm, context.spec.rows.timezone
    )


def _was_deployed(store: Store, model: ModelEvent) -> bool:
    return any(event.model == model.id for event in registry.list_deployment_events(store))


def _find_replaced_model(context: CommandContext) -> str | None:
    """Return the model that a validated champion replaced, while that is in shadow."""
    last = registry.get_deployment(context.store).promotions[-1]
    events = registry.list_deployment_events(context.store)
    is_restored = any(e.number > last.number and e.model == last.model for e in events)
    is_recent = context.service_time - last.as_of <= lifecycle.get_shadow_period(context.spec)
    return (
        last.promotion.previous
        if last.promotion.validated and is_recent and not is_restored
        else None
    )


def _measure_harm(
    context: CommandContext, champion: ModelEvent, replaced: ModelEvent
) -> GateDecision | None:
    """Both models share their features, so each predicts from the inputs as they were served."""
    store, last_row = context.store, champion.lineage.last_row
    models = {event.id for event in store.list_events(ModelEvent) if event.plan == champion.plan}
    if not (batches := [b for b in list_batches(store, last_row + 1) if b.model in models]):
        return None
    loaded = context.load_model(champion, verify=False)
    data, model = context.load_labelled_data(loaded, last_row, is_decisive=True), loaded.model
    names = [feature.name for feature in model.features]
    evaluation, records = join_labels(store, batches, data, model.target, *names)
    if not (is_new := (evaluation.time > last_row) & ~records[FAULTY].to_numpy()).any():
        return None
    inputs = model.select_inputs(records.filter(is_new))
    pair = model, context.load_model(replaced, verify=False).model
    return lifecycle.evaluate_harm(
        evaluation.select(is_new), *(member.predict(inputs).values for member in pair)
    )


def _validate(context: CommandContext, refit: ModelEvent, champion: ModelEvent) -> GateDecision:
    new, old = context.load_model(refit), context.load_model(champion)
    trained, reference = (
        TrainedModel(
            loaded.model, read_stored_table(context.store, loaded.event.lineage.snapshot_file)
        )
        for loaded in (new, old)
    )
    failures = list(_check_unserved_rows(context, old, reference, trained.last_row))
    return validate_refit(trained, reference, new.spec, new.spec.retrain.window, failures)


def _check_unserved_rows(
    context: CommandContext, champion: LoadedModel, trained: TrainedModel, last_row: int
) -> Iterator[Finding]:
    """Check the new training rows before the first batch. Later ones were checked as served."""
    data, features = context.load_model_data(champion, context.service_time), trained.model.features
    if data.spec.forecast:
        return
    end = min(
        [last_row + 1, *(batch.first for batch in list_batches(context.store, trained.last_row))]
    )
    rows = data.rows.filter(pl.col(TIME).is_between(trained.last_row, end, closed="none"))
    if (rows := rows.tail(MAX_ROWS)).is_empty():
        return
    inputs = build_features(data, features, rows)
    for finding in check_contract(champion.artifact.contract, data, rows, inputs):
        names = [f.name for f in features if finding.column in _list_origins(f)]
        if finding.status == "fail" and names and relies_on(trained, names):
            yield finding


def _list_origins(feature: Feature) -> set[str]:
    """Return the columns that `feature` reads, named as findings name them."""
    windows = (leaf for leaf in list_leaves(feature) if isinstance(leaf, WindowFeature))
    return {*list_required_columns(feature), *(f"{w.stream.source}.{w.column}" for w in windows)}
