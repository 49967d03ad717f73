"""Convert dataclasses to JSON values and back, for results, ledger events and hashes.

Four conventions map a dataclass to its JSON object:

- A field whose default is None is omitted while it is None.
- `metadata={"key": NAME}` gives a field another key.
- `metadata=INLINE` puts the fields of a nested dataclass into its parent's object.
- `metadata=TRANSIENT` leaves a field out.

An undefined float is NaN in Python and null in JSON. Pydantic is not used here because it cannot
inline fields, and its import would double the start-up time of `log` and `models`.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

type JsonObject = dict[str, object]

INLINE = frozendict(inline=True)
TRANSIENT = frozendict(transient=True)
_get_annotations = cache(get_type_hints)


def to_json_value(value: Any) -> Any:
    match value:
        case float():
            return float(value) if math.isfinite(value) else None
        case str() | int() | None:
            return value
        case Mapping():
            return {str(key): to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [to_json_value(item) for item in value]
    if not is_dataclass(value):
        return to_json_value(value.tolist()) if hasattr(value, "tolist") else str(value)
    encoded: JsonObject = {}
    for field in fields(value):
        if field.metadata.get("transient"):
            continue
        if (item := getattr(value, field.name)) is not None or field.default is not None:
            item = to_json_value(item)
            encoded |= item if field.metadata.get("inline") else {_get_key(field): item}
    return encoded


def from_json_value[T](cls: type[T], value: object) -> T:
    """Return the instance of `cls` that `to_json_value` converted to `value`."""
    decoded: T = _decode(cls, value)
    return decoded


def to_json(value: object) -> bytes:
    return json.dumps(to_json_value(value)).encode()


def get_json_key(cls: Any, name: str) -> str:
    """Return the JSON key of the field `name` of the dataclass `cls`."""
    return next(_get_key(field) for field in fields(cls) if field.name == name)


def hash_values(*values: object) -> str:
    return hashlib.sha256(to_json(values)).hexdigest()


def _decode(annotation: Any, value: Any) -> Any:
    if isinstance(annotation, TypeAliasType):
        return _decode(annotation.__value__, value)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        return None if value is None else _decode(arguments[0], value)
    if value is None:
        return math.nan if annotation is float else None
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in value.items()}
    if origin is list or ... in arguments:
        return origin(_decode(arguments[0], item) for item in value)
    if origin is tuple:
        return tuple(map(_decode, arguments, value, strict=True))
    if isinstance(annotation, type) and is_dataclass(annotation):
        return annotation(**_decode_fields(annotation, value))
    return Path(value) if annotation is Path else value


def _decode_fields(cls: Any, value: JsonObject) -> JsonObject:
    decoded: JsonObject = {}
    for field in fields(cls):
        # An optional field is absent when None, so a null under its key is an undefined float.
        annotation = _get_annotations(cls)[field.name]
        annotation = get_args(annotation)[0] if field.default is None else annotation
        if not field.metadata.get("inline"):
            if (key := _get_key(field)) in value:
                decoded[field.name] = _decode(annotation, value[key])
        elif field.default is not None or all(
            _get_key(inner) in value or inner.default is None for inner in fields(annotation)
        ):
            decoded[field.name] = _decode(annotation, value)
    return decoded


def _get_key(field: Field[Any]) -> str:
    return str(field.metadata.get("key", field.name))
