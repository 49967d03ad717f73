"""Apply changes to a spec document: those that `try` kept, and those that reach a live model."""

import json
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from knownby.errors import BadInput
from knownby.serialization import JsonObject, hash_values
from knownby.spec.code_references import read_trusted_code
from knownby.spec.parsing import parse_spec
from knownby.spec.schema import LOCATION_KEYS, OPERATING_TABLES, PolicySpec, Spec

type Key = str | Sequence[str]
"""A dotted key such as `model.seed`, or its parts."""

_LIVE_KEYS = (
    *OPERATING_TABLES,
    "model.trusted",
    *(f"rows.{key}" for key in (*LOCATION_KEYS, "end", "missing", "max_age")),
    *(f"policy.{key}" for key in PolicySpec.model_fields),
)


@dataclass(frozen=True)
class ResolvedSpec:
    """A spec as `written`, and as the `document` in force once its `overrides` are applied."""

    written: JsonObject
    overrides: JsonObject
    document: JsonObject
    spec: Spec
    name: str


def resolve_spec(
    written: JsonObject, kept: Iterable[tuple[str, object, object]], name: str
) -> ResolvedSpec:
    """Apply each kept (key, value as written then, new value), unless that key was edited since.

    A change comes from the store, so it can neither name new code nor trust any.
    """
    overrides = {key: new for key, old, new in kept if get_value(written, key) == old}
    overrides = {key: new for key, new in overrides.items() if is_trusted_change(written, key, new)}
    document = set_values(written, overrides.items())
    return ResolvedSpec(written, overrides, document, parse_spec(document, name), name)


def is_trusted_change(written: JsonObject, key: Key, value: object) -> bool:
    """Return whether `written` allows all the code that it names once `key` has `value`."""
    trusted = read_trusted_code(written)
    changed = read_trusted_code(set_values(written, [(key, value)]))
    return set(changed.packages) <= set(trusted.packages) and all(
        map(trusted.allows, changed.references)
    )


def apply_live_keys(trained: JsonObject, current: ResolvedSpec) -> JsonObject:
    """Return a model's own spec, with the table locations and operating keys of `current`."""
    own_sources = get_value(trained, "sources") or {}
    keys: list[Key] = [*_LIVE_KEYS]
    needs_capacity = get_value(trained, "model.metric") == "precision_at_capacity"
    if needs_capacity and not current.spec.policy.capacity:
        keys.remove("policy.capacity")
    for name in current.spec.sources:
        if name in own_sources:
            keys += (("sources", name, key) for key in (*LOCATION_KEYS, "max_age"))
        elif name == current.spec.policy.actions:
            keys.append(("sources", name))
    return set_values(trained, ((key, get_value(current.document, key)) for key in keys))


def list_changed_keys(old: object, new: object, prefix: str = "") -> list[str]:
    """Return the dotted keys whose values differ between two nested mappings."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return [] if old == new else [prefix.removesuffix(".")]
    return [
        key
        for name in {**old, **new}
        for key in list_changed_keys(old.get(name), new.get(name), f"{prefix}{name}.")
    ]


def hash_spec(document: JsonObject, tables: Sequence[str] | None = None) -> str:
    """Hash `tables`, by default all that shape a model, without the locations of the data."""
    sources = get_value(document, "sources") or {}
    located = [("rows",), *(("sources", name) for name in sources)]
    removed = (((*table, key), None) for table in located for key in LOCATION_KEYS)
    document = {"sources": {}, **set_values(document, removed)}
    names = (document.keys() & tables) if tables else document.keys() - OPERATING_TABLES
    return hash_values(json.dumps({name: document[name] for name in names}, sort_keys=True))


def get_value(document: Mapping[str, object], key: Key) -> Any:
    value: Any = document
    for part in _split_key(key):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def set_values(document: JsonObject, values: Iterable[tuple[Key, object]]) -> JsonObject:
    """Return a copy of `document` with each key set to its value. None removes a key."""
    for key, value in values:
        if value is not None or get_value(document, key) is not None:
            document = _set_value(document, _split_key(key), value)
    return document


def _set_value(table: JsonObject, parts: Sequence[str], value: object) -> JsonObject:
    name, *rest = parts
    if rest:
        if not isinstance(inner := table.get(name, {}), dict):
            raise BadInput(f"In '{'.'.join(parts)}', {name} is not a table of the spec.")
        value = _set_value(inner, rest, value)
    if value is None:
        return {key: item for key, item in table.items() if key != name}
    return table | {name: value}


def _split_key(key: Key) -> Sequence[str]:
    """Split a key as TOML does. A column's name may hold dots or spaces without quotes."""
    if not isinstance(key, str):
        return key
    try:
        parts, table = [], tomllib.loads(f"{key} = 0")
        while isinstance(table, dict):
            ((name, table),) = table.items()
            parts.append(name)
    except ValueError:
        parts = key.split(".")
    if parts[0] == "columns" and len(parts) > 3:
        return [parts[0], ".".join(parts[1:-1]), parts[-1]]
    return parts
