"""Define a feature for each function under `[features.functions]`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import polars as pl

from knownby.code_hash import hash_code, list_string_constants
from knownby.data.dataset import Dataset
from knownby.data.forecast_rows import select_recorded_rows
from knownby.errors import BadInput, suggest_name
from knownby.features.builder import FeatureCache, build_features
from knownby.features.definitions import DerivedFeature, Feature, UserFunction
from knownby.features.functions import (
    call_function,
    compare_values,
    compute_function_feature,
    require_row_independence,
)
from knownby.features.generation import GeneratedFeatures
from knownby.features.own_columns import OwnColumns
from knownby.user_code import UserCodeError, get_display_name, resolve_function

MAX_TEST_ROWS = 20_000


def generate_function_features(
    data: Dataset, generated: GeneratedFeatures, own: OwnColumns
) -> list[DerivedFeature]:
    """Return the functions' features, after testing each on the newest rows of `data`."""
    rows = data.rows.tail(MAX_TEST_ROWS)
    if data.spec.forecast:
        since = int(data.time[-MAX_TEST_ROWS // data.spec.forecast_horizon :][0])
        rows = select_recorded_rows(data, since - data.forecast_span)[0]
    available = {feature.name: feature for feature in generated.features}
    available |= own.inputs | own.identity
    cache, features = FeatureCache(), []
    for name, reference in data.spec.features.functions.items():
        if name in available or name in own.withheld:
            cause = f"[features.functions] {name}: a column or feature has that name."
            raise BadInput(cause, "Choose another name.")
        call = resolve_function(reference)
        function = UserFunction(reference, hash_code(call), own.types, call=call)
        inputs = build_features(data, list(available.values()), rows, cache=cache)
        dtype = _call_or_explain(name, function, inputs, own.withheld).dtype
        function = replace(function, is_category=dtype in (pl.String, pl.Categorical, pl.Enum))
        inputs = _select_read_columns(name, function, inputs)
        function = replace(function, types={n: t for n, t in own.types.items() if n in inputs})
        require_row_independence(name, function, inputs)
        dependencies = tuple(available[column] for column in inputs.columns)
        meaning = f"the function {get_display_name(reference)}"
        available[name] = feature = DerivedFeature(
            name, "", dependencies, meaning, function=function
        )
        features.append(feature)
    return features


def list_function_features(*features: Feature) -> dict[str, tuple[DerivedFeature, UserFunction]]:
    """Return the features that call a function, among `features` and their dependencies."""
    found: dict[str, tuple[DerivedFeature, UserFunction]] = {}
    for feature in features:
        if isinstance(feature, DerivedFeature):
            found |= list_function_features(*feature.dependencies)
        if isinstance(feature, DerivedFeature) and feature.function:
            found[feature.name] = feature, feature.function
    return found


def _call_or_explain(
    name: str, function: UserFunction, inputs: pl.DataFrame, withheld: Mapping[str, str]
) -> pl.Series:
    """Call `function`. If it reads a column that it does not get, say why."""
    try:
        return call_function(name, function, inputs)
    except UserCodeError as error:
        is_missing = isinstance(error.__cause__, pl.exceptions.ColumnNotFoundError | KeyError)
        if not (is_missing and (found := re.search(r"""["'](.+?)["']""", str(error.__cause__)))):
            raise
        fix = withheld.get(found[1]) or suggest_name(found[1], inputs.columns)
        cause = f"{error.cause.partition(' raised ')[0]} reads '{found[1]}', which it does not get."
        raise UserCodeError(cause, fix) from error.__cause__


def _select_read_columns(name: str, function: UserFunction, inputs: pl.DataFrame) -> pl.DataFrame:
    """Keep the columns that the code names, if they give the same values as all of `inputs`.

    The model then neither builds nor requires the others.
    """
    strings = list_string_constants(function.call)
    named = inputs.select(column for column in inputs.columns if column in strings)
    with suppress(BadInput):
        if named.width:
            values = (compute_function_feature(name, function, t) for t in (inputs, named))
            return inputs if compare_values(*values).any() else named
    return inputs
