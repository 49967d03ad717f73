"""Decide which columns a user's estimator gets, and with which labels."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
lazy from sklearn import get_config
lazy from sklearn.base import is_classifier, is_regressor

from knownby.code_hash import list_string_constants
from knownby.data.column_types import ColumnType, Scalar
from knownby.data.columns import LABEL
from knownby.data.dataset import Dataset
from knownby.data.labels import Target
from knownby.errors import BadInput
from knownby.features.definitions import ColumnFeature, Feature
from knownby.features.generation import to_model_input
from knownby.features.own_columns import OwnColumns
from knownby.features.windows import generate_declared_windows
from knownby.models.estimator_plan import EstimatorPlan
from knownby.models.estimator_storage import dump_estimator
from knownby.models.trees import preload_lightgbm
from knownby.models.user_estimator import BOOSTING_PACKAGES, get_package, list_parts
from knownby.spec.schema import Spec
from knownby.training.code_lineage import hash_factory
from knownby.user_code import report_user_errors, resolve_estimator

_LIBRARIES = ("sklearn", *BOOSTING_PACKAGES)


def plan_estimator(
    data: Dataset, target: Target, generated: Sequence[Feature], own: OwnColumns
) -> EstimatorPlan:
    """Plan the fits of `[model] estimator`, an object or a factory, on the tables of `data`."""
    preload_lightgbm()
    spec = data.spec
    estimator = resolve_estimator(str(spec.model.estimator))
    _require_task(estimator, target)
    content = base64.b64encode(dump_estimator(estimator, spec.model.trusted)).decode()
    with report_user_errors("[model] params: set_params"):
        parts = list(list_parts(estimator.set_params(**spec.model.params)))
    selected, dropped = _list_selected_columns(parts, False), _list_selected_columns(parts, True)
    for name in own.withheld:
        if name in selected:
            raise BadInput(f"[model] estimator reads the column '{name}'.", own.withheld[name])
    named = selected.union(*_list_code_strings(parts))
    features = _select_features(data, generated, own, named)
    if not features:
        fix = "Set history = true under [features] to give it the generated features."
        raise BadInput("[model] estimator has no input: no column is known at the cutoff.", fix)
    types = {name: own.types[name] for name in features if name in own.types}
    is_bare = all(get_package(p) in _LIBRARIES and not hasattr(p, "transform") for p in parts)
    is_encoded = is_bare and (_gets_generated(spec) or not _can_read(parts, types.values()))
    if is_encoded:
        converted = (
            to_model_input(f) if isinstance(f, ColumnFeature) else f for f in features.values()
        )
        features = {feature.name: feature for feature in converted}
    return EstimatorPlan(
        content=content,
        features=tuple(features.values()),
        types=types,
        dropped=tuple(sorted((dropped & {*own.withheld, *own.identity}) - features.keys())),
        withheld=own.withheld,
        labels=_list_labels(data, target),
        is_encoded=is_encoded,
        transform_output=get_config()["transform_output"],
        factory_hash=hash_factory(spec),
        trusted=spec.model.trusted,
    )


def _require_task(estimator: Any, target: Target) -> None:
    name, is_regression = type(estimator).__name__, target.task == "regression"
    expected = "regressor" if is_regression else "classifier"
    with report_user_errors(f"[model] estimator: reading the tags of {name}"):
        is_wrong = is_classifier(estimator) if is_regression else is_regressor(estimator)
    if is_wrong or not hasattr(estimator, "predict"):
        cause = f"[model] estimator: {name} cannot learn a {target.task} target."
        raise BadInput(cause, f"Give a {expected}, or a Pipeline that ends in one.")


def _gets_generated(spec: Spec) -> bool:
    is_requested = spec.features.history and "history" in spec.features.model_fields_set
    return is_requested or spec.is_panel or bool(spec.forecast)


def _select_features(
    data: Dataset, generated: Sequence[Feature], own: OwnColumns, named: set[str]
) -> dict[str, Feature]:
    """Return the row's columns, the declared features, and any other input that is `named`."""
    spec = data.spec
    by_name = {feature.name: feature for feature in generated}
    available = by_name | own.inputs | own.identity
    requested = {*named, *spec.features.derived, *spec.features.functions}
    requested.update(feature.name for feature in generate_declared_windows(data))
    requested.update(by_name if _gets_generated(spec) else ())
    requested.update(name for name in own.identity if spec.get_column(name).use)
    columns = [] if spec.is_panel or spec.forecast else list(own.inputs)
    return {n: available[n] for n in (*columns, *(n for n in available if n in requested))}


def _list_selected_columns(parts: Iterable[Any], is_dropped: bool) -> set[str]:
    """Return the names that a `ColumnTransformer` transforms, or with `is_dropped` drops."""
    names: set[str] = set()
    for part in (part for part in parts if hasattr(part, "remainder")):
        for _, transformer, columns in getattr(part, "transformers", ()):
            if (isinstance(transformer, str) and transformer == "drop") == is_dropped:
                names.update(str(n) for n in np.ravel(columns) if isinstance(n, str))
    return names


def _list_code_strings(parts: Iterable[Any]) -> Iterator[set[str]]:
    """Yield the strings in each step that the user wrote, some of which may name columns."""
    for part in parts:
        if get_package(part) not in _LIBRARIES:
            yield list_string_constants([type(part), *vars(part).values()])
        elif hasattr(part, "func"):
            yield list_string_constants([part.func, getattr(part, "kw_args", None)])


def _can_read(parts: Sequence[Any], types: Iterable[ColumnType]) -> bool:
    """Return whether an estimator without a transformer accepts columns of `types`."""
    takes_categories = any(
        get_package(part) == "lightgbm"
        or getattr(part, "enable_categorical", False)
        or getattr(part, "categorical_features", None) is not None
        for part in parts
    )
    names_categories = any(
        not isinstance(getattr(part, "categorical_features", None), str | None) for part in parts
    )
    readable = {"integer", "float", "flag"}
    readable.update(["category"] * takes_categories + ["string"] * names_categories)
    return all(column_type.kind in readable for column_type in types)


def _list_labels(data: Dataset, target: Target) -> tuple[Scalar, ...]:
    """Return each class as the table has it, or its index if a class has several values."""
    values = data.rows[LABEL].drop_nulls().unique(maintain_order=True)
    if not target.classes:
        return ()
    codes, given = target.encode(values), data.column_types.get(str(data.spec.target.column))
    if given and given.kind == "string":
        values = values.cast(pl.String)
    is_scalar = values.dtype.is_numeric() or values.dtype in (pl.String, pl.Boolean)
    by_code = dict(zip(codes.tolist(), values, strict=True))
    indices = range(len(target.classes))
    if target.negatives or not is_scalar or not all(index in by_code for index in indices):
        return tuple(indices)
    return tuple(by_code[index] for index in indices)
