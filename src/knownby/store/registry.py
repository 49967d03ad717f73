"""The registered models and the deployment state, derived from the ledger's events."""

from dataclasses import dataclass

from knownby.errors import BadInput, Refused, suggest_name
from knownby.store.events import (
    FinalEvent,
    ModelEvent,
    PromoteEvent,
    RollbackEvent,
    StageEvent,
    UnstageEvent,
)
from knownby.store.transaction import Store

type DeploymentEvent = PromoteEvent | RollbackEvent | StageEvent | UnstageEvent


@dataclass(frozen=True)
class DeploymentState:
    promotions: tuple[PromoteEvent, ...] = ()
    """Those that have not been rolled back, oldest first."""
    staged: StageEvent | None = None

    @property
    def champion(self) -> str | None:
        return self.promotions[-1].model if self.promotions else None

    @property
    def challenger(self) -> str | None:
        return self.staged.model if self.staged else None


def get_next_model_id(store: Store) -> str:
    return f"M{len(store.list_events(ModelEvent)) + 1:02}"


def get_model(store: Store, name: str | None = None) -> ModelEvent:
    """Return the registered model `name`, such as M01 or 1, or by default the newest."""
    models = {event.id: event for event in store.list_events(ModelEvent)}
    if not models:
        raise Refused("No model is registered yet.", "Run `knownby final` first.")
    key = list(models)[-1] if name is None else f"M{str(name).upper().removeprefix('M'):0>2}"
    if key not in models:
        raise BadInput(f"There is no model '{name}'.", suggest_name(key, models))
    return models[key]


def get_champion(store: Store) -> ModelEvent:
    if (name := get_deployment(store).champion) is None:
        first_step = "" if store.find_last(ModelEvent) else "`knownby final`, then "
        raise Refused("No model is live yet.", f"Run {first_step}`knownby promote`.")
    return get_model(store, name)


def get_model_or_champion(store: Store, name: str | None = None) -> ModelEvent:
    """Return the model `name`, or else the champion, or else the newest."""
    return get_model(store, name or get_deployment(store).champion)


def get_newest_of_plan(store: Store, plan: str) -> ModelEvent:
    return [event for event in store.list_events(ModelEvent) if event.plan == plan][-1]


def get_final(store: Store, model: ModelEvent) -> FinalEvent:
    """Return the newest test of the plan that `model` follows."""
    return [event for event in store.list_events(FinalEvent) if event.plan == model.plan][-1]


def list_deployment_events(store: Store, as_of: int | None = None) -> list[DeploymentEvent]:
    events: list[DeploymentEvent] = store.list_events(
        PromoteEvent, RollbackEvent, StageEvent, UnstageEvent
    )
    return [event for event in events if as_of is None or event.as_of <= as_of]


def get_deployment(store: Store, as_of: int | None = None) -> DeploymentState:
    """Return the champion and challenger after all events, or after those up to `as_of`."""
    promotions: tuple[PromoteEvent, ...] = ()
    staged = None
    for event in list_deployment_events(store, as_of):
        if not _keeps_trial(event):
            staged = event if isinstance(event, StageEvent) else None
        if isinstance(event, PromoteEvent):
            promotions += (event,)
        elif isinstance(event, RollbackEvent):
            promotions = promotions[: event.rollback.depth]
    return DeploymentState(promotions, staged)


def list_trial_events(store: Store, model: str) -> list[StageEvent | UnstageEvent]:
    """Return a challenger's `stage` and `unstage` events since the champion last changed.

    They form one trial, or staging again would be a way to discard unfavourable batches. The
    events of earlier refits in its series are included.
    """
    events: list[StageEvent | UnstageEvent] = []
    for event in list_deployment_events(store):
        if isinstance(event, StageEvent | UnstageEvent):
            events.append(event)
        elif not _keeps_trial(event):
            events = []
    series = {
        e.model: e.trial.series for e in events if isinstance(e, StageEvent) and e.trial.series
    }
    return [e for e in events if series.get(e.model, e.model) == series.get(model, model)]


def _keeps_trial(event: DeploymentEvent) -> bool:
    if isinstance(event, PromoteEvent):
        return bool(event.promotion.validated)
    return isinstance(event, RollbackEvent) and event.rollback.harm is not None
