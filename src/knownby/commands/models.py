"""`models`: list the registered models, and which was live when."""

from knownby.durations import format_timestamp
from knownby.results.history import DeploymentChange, ModelsResult, RegisteredModel
from knownby.store.events import ModelEvent, PromoteEvent, RollbackEvent, UnstageEvent
from knownby.store.registry import DeploymentEvent, get_deployment, list_deployment_events
from knownby.store.transaction import Store


def list_models(store: Store, as_of: int | None) -> ModelsResult:
    state, changes = get_deployment(store, as_of), list_deployment_events(store, as_of)
    statuses = {event.model: "retired" for event in changes if isinstance(event, PromoteEvent)}
    statuses |= {state.challenger or "": "challenger", state.champion or "": "champion"}
    events = (e for e in store.list_events(ModelEvent) if as_of is None or e.as_of <= as_of)
    models = [_describe_model(event, statuses.get(event.id, "registered")) for event in events]
    return ModelsResult(
        state.champion, state.challenger, models, list(map(_describe_change, changes))
    )


def _describe_model(event: ModelEvent, status: str) -> RegisteredModel:
    lineage = event.lineage
    return RegisteredModel(
        id=event.id,
        status=status,
        as_of=format_timestamp(event.as_of),
        last_row=format_timestamp(lineage.last_row),
        name=lineage.name,
        origin=event.origin,
        plan=event.plan,
        rows=lineage.rows,
        seed=lineage.seed,
        fingerprints=lineage.fingerprints,
        versions=lineage.versions,
        settings=lineage.config,
        parent=event.parent,
        functions=lineage.functions,
    )


def _describe_change(event: DeploymentEvent) -> DeploymentChange:
    verdict = event.rollback.verdict if isinstance(event, RollbackEvent) else None
    verdict = event.decision.verdict if isinstance(event, PromoteEvent | UnstageEvent) else verdict
    override = event.promotion.override if isinstance(event, PromoteEvent) else None
    times = format_timestamp(event.as_of), format_timestamp(event.recorded_at)
    return DeploymentChange(event.kind, event.model, *times, verdict, override)
