"""Connect a stored model to the user's code, as far as the current spec names or trusts it."""

from dataclasses import dataclass, replace

from knownby.code_hash import hash_code
from knownby.features.definitions import UserFunction
from knownby.models.estimator_storage import get_trusted_packages
from knownby.serialization import JsonObject
from knownby.spec.code_references import (
    ESTIMATOR,
    FUNCTIONS,
    list_references,
    read_trusted_code,
)
from knownby.spec.overrides import ResolvedSpec, apply_live_keys, get_value, set_values
from knownby.training.artifact import LoadOptions
from knownby.user_code import resolve_function


@dataclass(frozen=True)
class BoundSpec:
    """A model's own spec with the live keys of the current one, and how to load the model."""

    document: JsonObject
    options: LoadOptions


def bind_spec(trained: JsonObject, current: ResolvedSpec) -> BoundSpec:
    """Replace each function of `trained` that `current` does not allow by the one at its key.

    A function can thus move to another module. The probe shows whether its values are the same.
    """
    trusted, document = read_trusted_code(current.written), apply_live_keys(trained, current)
    named = list_references(current.document).values()
    keys = [
        key
        for key, reference in list_references(trained).items()
        # A refit copies the stored estimator, and never calls its factory.
        if not (key == ESTIMATOR or reference in named or trusted.may_import(reference))
    ]
    document = set_values(document, ((key, get_value(current.document, key)) for key in keys))

    def bind_function(name: str, function: UserFunction) -> UserFunction:
        if not (reference := get_value(document, (*FUNCTIONS, name))):
            return replace(function, call=None)
        call = resolve_function(reference)
        return replace(function, reference=reference, source_hash=hash_code(call), call=call)

    estimator = current.spec.model.estimator or get_value(current.written, ESTIMATOR)
    packages = get_trusted_packages(estimator, trusted.packages)
    return BoundSpec(document, LoadOptions(packages, bind_function))
