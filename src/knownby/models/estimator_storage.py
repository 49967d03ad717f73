"""Serialize estimators with skops instead of pickle, and load only trusted types."""

import base64
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, ValidationInfo
lazy import skops.io

from knownby.errors import BadInput, Refused
from knownby.models.skops_import import import_skops
from knownby.models.trees import require_lightgbm
from knownby.user_code import is_in_packages, is_reference, report_user_errors

_TRUSTED_PREFIXES = (
    *("sklearn.", "collections.", "functools.partial", "numpy.dtype", "numpy.random."),
    *("lightgbm.sklearn.LGBM", "lightgbm.basic.Booster"),
    *("xgboost.sklearn.XGB", "xgboost.core.Booster"),
)
"""Prefixes of the type names that are trusted in addition to the defaults of skops."""
_TRUSTED_TYPES = frozenset(
    {"builtins.object", "numpy.number", "numpy.integer", "numpy.floating", "pandas.StringDtype"}
)
"""The dtypes that column selectors and imputers hold."""


def get_trusted_packages(estimator: str | None, trusted: Collection[str] = ()) -> tuple[str, ...]:
    """Return `[model] trusted`, and the package of a class that `[model] estimator` names."""
    package, separator, _ = (estimator or "").partition(".")
    return (*trusted, package) if separator and not is_reference(estimator) else tuple(trusted)


def dump_estimator(estimator: Any, packages: Collection[str]) -> bytes:
    """Serialize `estimator`. Raise `BadInput` unless it loads again with the trusted `packages`."""
    subject = f"[model] estimator: storing {type(estimator).__name__} with skops"
    fix = "Define its classes and functions in a module, and list that in trusted under [model]."
    with report_user_errors(subject, fix):
        content: bytes = skops.io.dumps(estimator)
        type_names = skops.io.get_untrusted_types(data=content)
        if name := next((name for name in type_names if name.endswith(".<lambda>")), None):
            raise BadInput(f"[model] estimator holds {name}, which cannot be stored.", fix)
        if untrusted := _list_untrusted(type_names, packages):
            cause = (
                f"[model] estimator holds {', '.join(untrusted)}, which cannot be stored safely."
            )
            raise BadInput(cause, _suggest_trusted(untrusted))
        skops.io.loads(content, trusted=type_names)
    return content


def load_estimator(content: bytes, packages: Collection[str]) -> Any:
    import_skops()
    type_names = skops.io.get_untrusted_types(data=content)
    if untrusted := _list_untrusted(type_names, packages):
        raise Refused(
            f"The stored model contains the type {untrusted[0]}, which belongs neither to"
            " scikit-learn, LightGBM or XGBoost nor to a package that [model] names.",
            _suggest_trusted(untrusted),
        )
    if any(name.startswith("lightgbm.") for name in type_names):
        require_lightgbm()
    return skops.io.loads(content, trusted=type_names)


def _list_untrusted(type_names: Collection[str], packages: Collection[str]) -> list[str]:
    others = (n for n in type_names if not (n.startswith(_TRUSTED_PREFIXES) or n in _TRUSTED_TYPES))
    return [name for name in others if not is_in_packages(name, packages)]


def _suggest_trusted(type_names: Collection[str]) -> str:
    packages = ", ".join(sorted({f'"{name.partition(".")[0]}"' for name in type_names}))
    return f"If you trust that code, add {packages} to the list trusted under [model]."


def _encode_estimator(estimator: Any) -> dict[str, str]:
    package = type(estimator).__module__.partition(".")[0]
    return {"package": package, "skops": base64.b64encode(skops.io.dumps(estimator)).decode()}


def _decode_estimator(stored: dict[str, str], info: ValidationInfo) -> Any:
    return load_estimator(base64.b64decode(stored["skops"]), read_trusted_packages(info))


def read_trusted_packages(info: ValidationInfo) -> tuple[str, ...]:
    return tuple((info.context or {}).get("trusted_packages", ()))


StoredEstimator = Annotated[
    Any, PlainSerializer(_encode_estimator), BeforeValidator(_decode_estimator)
]
