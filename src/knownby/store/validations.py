"""The record of which refits passed validation."""

from dataclasses import dataclass

from knownby.results.records import GateDecision
from knownby.store.events import Event
from knownby.store.transaction import Store


@dataclass(frozen=True)
class ValidationEvent(Event):
    kind = "validation"
    model: str
    champion: str
    decision: GateDecision


def get_validations(store: Store) -> dict[str, GateDecision]:
    """Return the decision on each validated model, by its id."""
    return {event.model: event.decision for event in store.list_events(ValidationEvent)}
