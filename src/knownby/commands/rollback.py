"""`rollback`: restore an earlier champion."""

from knownby.commands.context import CommandContext
from knownby.errors import Refused
from knownby.results.records import GateDecision, Rollback
from knownby.results.service import RollbackResult
from knownby.store.events import PromoteEvent, RollbackEvent
from knownby.store.registry import get_champion, get_deployment, get_model


def rollback_model(context: CommandContext, name: str | None) -> RollbackResult:
    """Go back once, also if asked twice. Naming a model goes back further."""
    store = context.store
    current, requested = get_champion(store).id, get_model(store, name).id if name else None
    last = store.find_last(PromoteEvent, RollbackEvent)
    if isinstance(last, RollbackEvent) and requested in {None, current}:
        return RollbackResult(last.rollback, current, repeated=True)
    earlier = [event.model for event in get_deployment(store).promotions[:-1]]
    depths = [depth for depth, model in enumerate(earlier, 1) if requested in {None, model}]
    if not depths:
        subject = f"{requested} was not" if requested else "No model was"
        raise Refused(f"{subject} champion before {current}.", "See `knownby models`.")
    rollback = restore_model(context, depths[-1])
    return RollbackResult(rollback, rollback.model, repeated=False)


def restore_model(
    context: CommandContext, depth: int, harm: GateDecision | None = None
) -> Rollback:
    """Undo all but the first `depth` promotions."""
    store, promotions = context.store, get_deployment(context.store).promotions
    loaded = context.load_model(get_model(store, promotions[depth - 1].model))
    rollback = Rollback(
        model=loaded.id,
        previous=promotions[-1].model,
        depth=depth,
        verdict="restored",
        predictions_fingerprint=loaded.event.lineage.fingerprints.predictions,
        verified_rows=loaded.probe.height,
        features=len(loaded.model.features),
        calibration=loaded.model.calibrator.method,
        threshold=loaded.model.decision.threshold if loaded.model.task.has_queue else None,
        harm=harm,
    )
    store.append(RollbackEvent(rollback, as_of=context.service_time))
    return rollback
