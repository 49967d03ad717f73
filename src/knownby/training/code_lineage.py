"""Record the user's code that a model depends on, and detect a change to its functions."""

from collections.abc import Iterator, Sequence

import polars as pl

from knownby.arrays import Ints
from knownby.code_hash import hash_code
from knownby.features.definitions import Feature
from knownby.features.function_generation import list_function_features
from knownby.features.functions import (
    compare_values,
    compute_function_feature,
    describe_function,
    require_row_independence,
)
from knownby.spec.code_references import ESTIMATOR, FUNCTIONS, METRIC, KeyPath, list_references
from knownby.spec.schema import Spec
from knownby.training.sampling import RowSample
from knownby.user_code import is_estimator_object, is_reference, resolve_function


def hash_spec_functions(spec: Spec) -> dict[str, str]:
    """Return the source hash of each function that `spec` names, by dotted key."""
    references = list_references(spec.model_dump(include={"features", "model"}))
    return {
        ".".join(key): hash_code(resolve_function(reference))
        for key, reference in references.items()
        if not is_estimator_object(reference)
    }


def hash_factory(spec: Spec) -> str | None:
    """Return the source hash of `[model] estimator`, if that is a function."""
    reference = str(spec.model.estimator)
    is_factory = is_reference(reference) and not is_estimator_object(reference)
    return hash_code(resolve_function(reference)) if is_factory else None


def hash_model_functions(
    features: Sequence[Feature], spec: Spec, factory_hash: str | None
) -> dict[str, str]:
    """Return the source hashes of a model's functions, metric and factory, by dotted key."""
    hashes: dict[KeyPath, str] = {
        (*FUNCTIONS, name): function.source_hash
        for name, (_, function) in list_function_features(*features).items()
        if function.call
    }
    if is_reference(metric := spec.model.metric):
        hashes[METRIC] = hash_code(resolve_function(str(metric)))
    if factory_hash:
        hashes[ESTIMATOR] = factory_hash
    return {".".join(key): source_hash for key, source_hash in hashes.items()}


def build_function_probe(
    features: Sequence[Feature], sample: RowSample, positions: Ints
) -> Iterator[pl.Series]:
    """Yield for each function a struct of its inputs and its value, in the rows at `positions`."""
    for name, (feature, function) in list_function_features(*features).items():
        inputs = sample.build_inputs(feature.dependencies, positions)
        # A refit selects no features, and the function may have been edited since they were.
        require_row_independence(name, function, inputs)
        values = compute_function_feature(name, function, inputs)
        yield inputs.with_columns(values).to_struct(_get_probe_column(name))


def describe_changed_values(features: Sequence[Feature], probe: pl.DataFrame) -> Iterator[str]:
    """Yield a sentence for each function that no longer gives the values in `probe`."""
    for name, (_, function) in list_function_features(*features).items():
        recorded = probe[_get_probe_column(name)].struct.unnest()
        values = compute_function_feature(name, function, recorded.drop(name))
        if count := compare_values(recorded[name], values).sum():
            yield (
                f"{describe_function(name, function)} has changed: it gives other values for"
                f" {count:,} of {probe.height:,} stored rows."
            )


def _get_probe_column(name: str) -> str:
    return f"__function:{name}"
