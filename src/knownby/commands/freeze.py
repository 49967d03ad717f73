"""`freeze`: record everything about the model before the test is opened."""

from knownby.commands.context import CommandContext
from knownby.commands.run import get_current_run
from knownby.errors import Refused
from knownby.models.policy import TIE_RULE
from knownby.results.development import FreezeResult
from knownby.results.records import Plan
from knownby.spec.overrides import hash_spec
from knownby.store.events import FinalEvent, Holdout, ModelEvent, PlanEvent
from knownby.store.transaction import Store
from knownby.training.artifact import read_stored_table, train_and_store
from knownby.training.holdout import find_final, resolve_holdout
from knownby.training.snapshot import compare_snapshot
from knownby.versions import get_versions


def freeze_plan(context: CommandContext) -> FreezeResult:
    event = _freeze(context, may_replace=True)
    return FreezeResult(event.id, event.plan, event.plan)


def freeze_if_needed(context: CommandContext, *, reopen: bool) -> None:
    holdout = resolve_holdout(context.store, context.load_dataset())
    is_due = reopen or not holdout.sealed or not find_final(context.store, holdout)
    if is_due and not _has_valid_plan(context, holdout):
        _freeze(context, may_replace=False)


def _has_valid_plan(context: CommandContext, holdout: Holdout) -> bool:
    """Return whether an untested plan from other library versions has its data and predictions."""
    event = _find_untested_plan(context.store, holdout)
    if not event or event.plan.versions == get_versions():
        return False
    if event.plan.spec_hash != hash_spec(context.resolved.document):
        return False
    loaded = context.load_model(
        ModelEvent(event.id, event.lineage, "final", event.id, as_of=event.as_of)
    )
    return (
        compare_snapshot(
            context.store, event.lineage, loaded.artifact, context.load_dataset()
        ).status
        == "pass"
    )


def _find_untested_plan(store: Store, holdout: Holdout) -> PlanEvent | None:
    plan = store.find_last(PlanEvent)
    if not plan or any(event.plan == plan.id for event in store.list_events(FinalEvent)):
        return None
    return plan if plan.round == holdout.round else None


def _freeze(context: CommandContext, *, may_replace: bool) -> PlanEvent:
    store, run, document = context.store, get_current_run(context), context.resolved.document
    plans, config, data = store.list_events(PlanEvent), run.event.winner, run.development.data
    if plans and plans[-1].key == run.event.key:
        return plans[-1]
    if not may_replace and (untested := _find_untested_plan(store, run.holdout)):
        changed = "data or a library" if untested.plan.spec_hash == hash_spec(document) else "spec"
        raise Refused(
            f"The {changed} changed after plan {untested.id} was frozen.",
            "Undo the change, or run `knownby freeze` again.",
        )
    run.cache.out_of_fold[repr(config)] = read_stored_table(store, run.event.predictions_file)[
        "raw"
    ].to_numpy()
    model, lineage = train_and_store(
        store, run.development, (config, run.event.baseline), document, run.cache
    )
    plan = Plan(
        experiment=run.experiment.id,
        features=[feature.name for feature in model.features],
        target=run.report.target,
        metric=run.report.metric,
        score=run.report.score,
        split=run.report.split,
        model=config.title,
        settings={c.title: c.settings for c in model.config.members or [model.config]},
        seed=config.settings.get("random_state", 0) if lineage.seed is None else lineage.seed,
        calibration=model.calibrator.method,
        threshold=model.decision.threshold if model.task.has_queue else None,
        top=model.decision.top,
        tie_rule=TIE_RULE,
        data_hash=data.fingerprint,
        spec_hash=hash_spec(document),
        versions=lineage.versions,
    )
    identity = f"P{len(plans) + 1:02}", run.event.key, run.holdout.round
    return store.append(
        PlanEvent(*identity, plan, lineage, run.event.report_file, as_of=data.as_of)
    )
