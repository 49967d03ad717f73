"""Read a spec from TOML or a dict, and report validation errors by key."""

import re
import tomllib
from collections.abc import Mapping
from datetime import timedelta
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError

from knownby.durations import format_duration
from knownby.errors import BadInput, suggest_name
from knownby.passwords import redact_passwords, refuse_password
from knownby.serialization import JsonObject
from knownby.spec.schema import Spec
from knownby.user_code import register_estimator, register_function

MAX_DEPTH = 20
_TABLES_WITH_URL = ("rows", "sources", "queue")
_CALLABLE_KEYS = (("model", "estimator"), ("model", "metric"))
_UNION_BRANCH = re.compile(r"constrained-.*|bool|str")


def read_spec_document(origin: Path | Mapping[str, object]) -> JsonObject:
    """Return a spec as JSON values, which is how it is stored, hashed and overridden."""
    where = origin.name if isinstance(origin, Path) else "The spec"
    if isinstance(origin, Path):
        try:
            origin = tomllib.loads(origin.read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            fix = "Write one with `knownby init FILE`, or point to it with --spec."
            raise BadInput(f"There is no spec at {origin}.", fix) from None
        except tomllib.TOMLDecodeError as error:
            line = redact_passwords(error.doc.split("\n")[error.lineno - 1].strip())[:80]
            fix = f"That line reads {line!r}."  # As repr, which shows a no-break space.
            raise BadInput(f"{origin} is not TOML: {error}.", fix) from None
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{origin} is not TOML in UTF-8: {error}.") from None
    document: JsonObject = _normalize_value(origin, where)
    return document


def _normalize_value(value: Any, where: str, keys: tuple[str, ...] = ()) -> Any:
    """Return `value` as JSON values, refusing passwords and what no library accepts."""

    def refuse(cause: str) -> NoReturn:
        raise BadInput(f"{where}, at {'.'.join(keys[:4])}: {cause}.")

    if len(keys) > MAX_DEPTH:
        refuse(f"this is nested more than {MAX_DEPTH} deep")
    match value:
        case None | bool():
            return value
        case Mapping():
            named = {_normalize_value(str(key), where, keys): item for key, item in value.items()}
            return {key: _normalize_value(item, where, (*keys, key)) for key, item in named.items()}
        case list() | tuple():
            return [_normalize_value(item, where, (*keys, str(i))) for i, item in enumerate(value)]
        case Integral():
            return int(value) if abs(int(value)) < 2**63 else refuse("the number is too large")
        case float():
            return float(value)
        case timedelta() if value >= timedelta(0):
            return format_duration(value // timedelta(microseconds=1))
        case _ if keys == ("model", "estimator") and _is_estimator(value):
            return register_estimator(value)
        case _ if callable(value):
            if keys not in _CALLABLE_KEYS and keys[:-1] != ("features", "functions"):
                refuse("only [features.functions], metric and estimator take a function")
            return register_function(value)
    text = str(value)
    if "@" in text or "=" in text:
        location = f"{where}, at {'.'.join(keys[:4])}: the value"
        refuse_password(
            text, location, is_address="url" in keys[-2:] and keys[0] in _TABLES_WITH_URL
        )
    if re.search("[\0\ud800-\udfff]", text):
        refuse(f"{text!r} has a character that is not text")
    return text


def _is_estimator(value: object) -> bool:
    return hasattr(value, "fit") and not isinstance(value, type)


def parse_spec(document: Mapping[str, object], where: str = "The spec") -> Spec:
    """Validate a spec document. Errors name it as `where`."""
    document = _normalize_value(document, where)
    try:
        return Spec.model_validate(document)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    # Pydantic adds the branch of a union to the path, under names that no key has.
    keys = [str(key) for key in error["loc"] if not _UNION_BRANCH.fullmatch(str(key))]
    location = f"{where}, at {'.'.join(keys)}" if keys else where
    match error["type"]:
        case "value_error":
            raise BadInput(f"{location}: {error['ctx']['error']}")
        case "missing":
            raise BadInput(f"{location}: this is missing.", "Add it.")
        case "literal_error":
            choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            fix = suggest_name(str(error["input"]), choices)
            raise BadInput(f"{location}: {error['input']!r} is not allowed.", fix)
    raise BadInput(f"{location}: {error['input']!r} is not allowed.", f"{error['msg']}.")
