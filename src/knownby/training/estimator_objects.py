"""Keep the estimator object of the last `run` in the store, for processes that lack it."""

from knownby.serialization import JsonObject
from knownby.spec.code_references import ESTIMATOR, read_trusted_code
from knownby.spec.overrides import ResolvedSpec, get_value, set_values
from knownby.store.events import EstimatorEvent, ExperimentEvent
from knownby.store.transaction import Store
from knownby.user_code import is_estimator_object, register_stored_estimator, resolve_estimator
lazy from knownby.models.estimator_storage import dump_estimator, load_estimator


def apply_stored_estimator(store: Store, written: JsonObject) -> JsonObject:
    """Return `written` with the stored estimator, unless `[model] estimator` was edited since."""
    event = store.find_last(EstimatorEvent)
    if not (event and event.reference and event.file):
        return written
    if get_value(written, ESTIMATOR) != event.replaces:
        return written
    file, packages = event.file, read_trusted_code(written).packages
    register_stored_estimator(
        event.reference, lambda: load_estimator(store.read_file(file), packages)
    )
    return set_values(written, [(ESTIMATOR, event.reference)])


def record_estimator(store: Store, written: JsonObject, resolved: ResolvedSpec) -> None:
    """If this command logged an experiment, record the estimator object in force after it.

    `written` is the spec without the object that `Project(estimator=)` or the store added.
    """
    events = (e for e in reversed(store.pending_events) if isinstance(e, ExperimentEvent))
    if not (experiment := next((e for e in events if e.decision != "reject"), None)):
        return
    changes = ((key, change.to) for key, change in experiment.changes.items())
    reference = get_value(set_values(resolved.document, changes), ESTIMATOR)
    reference, replaces = (
        reference if is_estimator_object(reference) else None,
        None if is_estimator_object(given := get_value(written, ESTIMATOR)) else given,
    )
    last = store.find_last(EstimatorEvent)
    if not reference:
        if last and last.reference:
            store.append(EstimatorEvent(None, None, None, as_of=experiment.as_of))
    elif not last or (last.reference, last.replaces) != (reference, replaces):
        content = dump_estimator(resolve_estimator(reference), resolved.spec.model.trusted)
        file = store.put_file(content, ".skops")
        store.append(EstimatorEvent(reference, file, replaces, as_of=experiment.as_of))
