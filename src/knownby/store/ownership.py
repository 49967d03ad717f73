"""Bind a store to one spec, so that a second spec cannot use its ledger or its models."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from knownby.errors import BadInput
from knownby.serialization import JsonObject
from knownby.store.events import ModelEvent, PlanEvent, RunEvent, SpecEvent, SplitEvent
from knownby.store.transaction import Store
lazy from knownby.spec.parsing import read_spec_document
lazy from knownby.spec.schema import TargetSpec

_LABEL_NAME_KEYS = ("column", "source")
_LABEL_KEYS = (*_LABEL_NAME_KEYS, "within", "aggregate")
_FIX = "Give this spec its own store with --store DIR, or with store= in Python."


@contextmanager
def claim_store(
    store: Store, document: JsonObject, spec_path: Path | None, *, is_explicit: bool
) -> Iterator[None]:
    """Refuse a store that belongs to another spec. If the block appends events, record the owner.

    `spec_path` is None for a dict spec. `is_explicit` says that the user named the store.
    """
    owner = _resolve_owner(store, document, spec_path, is_explicit=is_explicit)
    yield
    if store.pending_events and owner:
        store.append_if_changed(replace(owner, as_of=store.pending_events[-1].as_of))


def may_have_other_owner(store: Store, spec_path: Path | None) -> bool:
    """Return False if `claim_store` is sure to accept `spec_path`, without parsing the spec."""
    if recorded := store.find_last(SpecEvent):
        return spec_path is None or recorded.path != _get_relative_path(store, spec_path)
    return store.find_last(SplitEvent, RunEvent) is not None


def _get_relative_path(store: Store, spec_path: Path) -> str:
    return Path(os.path.relpath(spec_path, store.directory)).as_posix()


def _resolve_owner(
    store: Store, document: JsonObject, spec_path: Path | None, *, is_explicit: bool
) -> SpecEvent | None:
    """Return the event to record, or None if the recorded owner stays."""
    relative_path = _get_relative_path(store, spec_path) if spec_path else None
    claim = SpecEvent(relative_path, _get_label(document), as_of=0)
    recorded = store.find_last(SpecEvent)
    owner_path = None
    if recorded and recorded.path:
        owner_path = Path(os.path.normpath(store.directory / recorded.path))
        owner_path = owner_path if owner_path.is_file() else None
    if owner_path and spec_path and owner_path.samefile(spec_path):
        return claim

    fitted = store.find_last(ModelEvent) or store.find_last(PlanEvent)
    fitted_spec = fitted.lineage.spec if fitted else {}
    if spec_path and not is_explicit and (recorded or store.find_last(SplitEvent, RunEvent)):
        closest = owner_path or _find_closest_spec(spec_path, fitted_spec)
        if not closest.samefile(spec_path):
            raise BadInput(
                f"The store {store.directory} belongs to {closest.name}, not to {spec_path.name}.",
                _FIX,
            )
        if not recorded:
            return claim

    label = recorded.label if recorded else _get_label(fitted_spec or document)
    for key in _LABEL_NAME_KEYS if is_explicit else _LABEL_KEYS:
        if label[key] != claim.label[key]:
            name = next(filter(None, map(label.get, _LABEL_NAME_KEYS)))
            raise BadInput(
                f"The store {store.directory} belongs to a spec that predicts '{name}', and this"
                f" spec has a different [target] {key}.",
                _FIX,
            )
    return None if owner_path else claim


def _get_label(document: JsonObject) -> JsonObject:
    """Return the keys of `[target]` that define what is predicted."""
    return TargetSpec.model_validate(document["target"]).model_dump(include=set(_LABEL_KEYS))


def _find_closest_spec(spec_path: Path, fitted_spec: JsonObject) -> Path:
    """Return the spec in the directory of `spec_path` that differs least from `fitted_spec`."""
    expected = set(_flatten_spec(fitted_spec))
    distances = {}
    for path in (spec_path, *sorted(spec_path.parent.glob("*.toml"))):
        with suppress(BadInput, OSError):
            if {"rows", "target"} <= (document := read_spec_document(path)).keys():
                differences = expected ^ set(_flatten_spec(document)) if expected else set()
                target_count = sum(entry.startswith(".target.") for entry in differences)
                distances[path] = (target_count, len(differences), path.name != "knownby.toml")
    return min(distances, key=distances.__getitem__, default=spec_path)


def _flatten_spec(value: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten_spec(item, f"{prefix}.{key}")
    else:
        yield f"{prefix}={value!r}"
