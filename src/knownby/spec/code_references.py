"""Find the user's code that a spec document names, and decide what the store may add to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from knownby.spec.schema import Spec
from knownby.user_code import is_in_packages, is_reference, is_registered

type KeyPath = tuple[str, ...]

FUNCTIONS, METRIC, ESTIMATOR = (
    ("features", "functions"),
    ("model", "metric"),
    ("model", "estimator"),
)


@dataclass(frozen=True)
class TrustedCode:
    """The `references` and the trusted `packages` of the spec as the user wrote it."""

    references: frozenset[str]
    packages: tuple[str, ...]

    def allows(self, reference: str) -> bool:
        """Return whether a `reference` from the store may be resolved."""
        return (
            reference in self.references or is_registered(reference) or self.may_import(reference)
        )

    def may_import(self, reference: str) -> bool:
        return "#" not in reference and is_in_packages(reference, self.packages)

    @property
    def modules(self) -> list[str]:
        return [*self.packages, *(reference.partition(":")[0] for reference in self.references)]


def has_user_code(spec: Spec) -> bool:
    """Return whether a function or an estimator of the user reads the rows."""
    return bool(spec.features.functions) or is_reference(spec.model.estimator)


def read_trusted_code(written: Mapping[str, Any]) -> TrustedCode:
    trusted = written.get("model", {}).get("trusted", ())
    packages = (trusted,) if isinstance(trusted, str) else tuple(map(str, trusted))
    return TrustedCode(frozenset(list_references(written).values()), packages)


def list_references(document: Mapping[str, Any]) -> dict[KeyPath, str]:
    """Return each `module:function` of a valid spec document, by key."""
    functions, model = document.get("features", {}).get("functions", {}), document.get("model", {})
    references = {(*FUNCTIONS, name): reference for name, reference in functions.items()}
    values = {key: model.get(key[-1]) for key in (METRIC, ESTIMATOR)}
    return references | {key: value for key, value in values.items() if is_reference(value)}
