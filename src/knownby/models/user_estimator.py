"""Fit a user's estimator or `Pipeline` as the user would by hand: on named, typed columns."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import polars as pl
lazy import pandas as pd
lazy from sklearn import config_context
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.preprocessing import TargetEncoder
lazy from sklearn.utils.validation import check_random_state, has_fit_parameter

from knownby.arrays import Floats
from knownby.data.column_types import ColumnType, Scalar, infer_column_type, to_pandas_frame
from knownby.models.base import Settings
from knownby.models.estimator import (
    LIBSVM_LOCK,
    EstimatorEncoder,
    fit_encoder,
    limit_threads,
    predict_probabilities,
)
from knownby.models.estimator_plan import EstimatorPlan
from knownby.models.estimator_storage import StoredEstimator, dump_estimator
from knownby.models.training_set import TrainingSet
from knownby.models.trees import preload_lightgbm
from knownby.user_code import UserCodeError, report_user_errors

BOOSTING_PACKAGES = ("lightgbm", "xgboost")
_MAX_LISTED_COLUMNS = 20
_storable_plans: set[int] = set()
"""The hashes of the plans of which this process has stored a fit. One test for each suffices."""


@dataclass(frozen=True)
class FrameEncoder:
    """Converts a feature table to the frame that a user's estimator expects."""

    types: dict[str, ColumnType]
    dropped: tuple[str, ...]
    is_pandas: bool

    def transform(self, table: pl.DataFrame) -> Any:
        columns = [(table[name], column_type) for name, column_type in self.types.items()]
        for name in self.dropped:
            empty = pl.repeat(None, table.height, dtype=pl.Float64, eager=True).alias(name)
            columns.append((empty, infer_column_type(empty)))
        if self.is_pandas:
            return to_pandas_frame(columns)
        return pl.DataFrame([column_type.restore_polars(c) for c, column_type in columns])


@dataclass(frozen=True)
class UserEstimatorPredictor:
    inputs: FrameEncoder | EstimatorEncoder
    fitted: StoredEstimator
    labels: tuple[Scalar, ...]
    """The label that `fitted` knows each class by. Empty for regression."""
    transform_output: str
    type: Literal["user_estimator"] = "user_estimator"

    def predict(self, table: pl.DataFrame) -> Floats:
        inputs, fitted = self.inputs.transform(table), self.fitted
        subject = f"[model] estimator: predicting with {type(fitted).__name__}"
        with report_user_errors(subject), _configure(self.transform_output):
            with limit_threads(table.height):
                if not self.labels:
                    return np.asarray(fitted.predict(inputs), np.float64).reshape(table.height)
                predicted = predict_probabilities(fitted, inputs)
            probabilities = np.zeros((table.height, len(self.labels)))
            probabilities[:, [self.labels.index(label) for label in fitted.classes_]] = predicted
        return probabilities[:, 1] if len(self.labels) == 2 else probabilities


def fit_user_estimator(training_set: TrainingSet, settings: Settings) -> UserEstimatorPredictor:
    """Fit the estimator of `training_set`, with the parameters `settings`."""
    preload_lightgbm()
    plan, table = training_set.estimator, training_set.table
    assert plan
    estimator, labels = make_user_estimator(plan, settings, training_set.seed), plan.labels
    parts = list(list_parts(estimator))
    if labels and any(get_package(part) == "xgboost" for part in parts):
        labels = _number_classes(labels, training_set.y)
    is_pandas, y = bool(find_spec("pandas")), training_set.y
    if labels:
        y = np.array(labels)[y.astype(int)]
    types = {
        c.name: (plan.types.get(c.name) or infer_column_type(c)).extend_categories(c) for c in table
    }
    encoder: FrameEncoder | EstimatorEncoder = FrameEncoder(types, plan.dropped, is_pandas)
    encoder = fit_encoder(estimator, table) if plan.is_encoded else encoder
    fit_params = {}
    if (training_set.weights != 1).any() and (key := _find_weight_parameter(estimator)):
        fit_params[key] = training_set.weights.copy()
    inputs = encoder.transform(table)
    y = pd.Series(y, name=training_set.target.name) if is_pandas else y.copy()
    try:
        with (
            report_user_errors(f"[model] estimator: fitting {type(estimator).__name__}"),
            _configure(plan.transform_output),
            _guard_global_generators(parts, training_set.seed),
            limit_threads(table.height),
        ):
            estimator.fit(inputs, y, **fit_params)
    except UserCodeError as error:
        raise UserCodeError(error.cause, _explain_inputs(plan, error.cause)) from error.__cause__
    if (plan_hash := hash((plan.content, plan.trusted, repr(settings)))) not in _storable_plans:
        dump_estimator(estimator, plan.trusted)
        _storable_plans.add(plan_hash)
    return UserEstimatorPredictor(encoder, estimator, labels, plan.transform_output)


def make_user_estimator(plan: EstimatorPlan, settings: Settings, seed: int | None) -> Any:
    """Return the unfitted estimator. Each `random_state` that is None becomes `seed`, or 0."""
    estimator = plan.make_estimator()
    with report_user_errors("[model] params: set_params"):
        estimator.set_params(**settings)
    for part in list_parts(estimator):
        # Without a seed, these libraries use fixed ones, which differ from 0.
        has_default_seed = seed is None and get_package(part) in BOOSTING_PACKAGES
        if getattr(part, "random_state", 0) is None and not has_default_seed:
            part.random_state = seed or 0
    return estimator


def list_parts(value: Any) -> Iterator[Any]:
    """Yield the estimator `value`, and the estimators and splitters within it."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from list_parts(item)
    elif isinstance(value, type):
        return
    elif hasattr(value, "get_params"):
        yield value
        yield from list_parts(list(value.get_params(deep=False).values()))
    elif hasattr(value, "get_n_splits"):
        yield value


def get_package(part: object) -> str:
    return type(part).__module__.partition(".")[0]


def _configure(transform_output: str) -> Any:
    return config_context(transform_output=transform_output, enable_metadata_routing=False)


def _number_classes(labels: tuple[Any, ...], y: Floats) -> tuple[int, ...]:
    """Number the classes as `LabelEncoder` does, since XGBoost takes no other labels."""
    is_present = np.bincount(y.astype(int), minlength=len(labels)) > 0
    order = sorted(range(len(labels)), key=lambda index: (not is_present[index], labels[index]))
    return tuple(map(order.index, range(len(labels))))


def _find_weight_parameter(estimator: Any) -> str | None:
    """Return the keyword of `fit` that passes sample weights to the last step, if it has one."""
    if isinstance(estimator, Pipeline):
        name, step = estimator.steps[-1]
        return (key := _find_weight_parameter(step)) and f"{name}__{key}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    # A search and `TransformedTargetRegressor` pass their keywords on.
    is_search = hasattr(estimator, "refit")
    inner = getattr(estimator, "estimator" if is_search else "regressor", None)
    return None if inner is None else _find_weight_parameter(inner)


@contextmanager
def _guard_global_generators(parts: list[Any], seed: int | None) -> Iterator[None]:
    """Make a fit repeatable where one of `parts` draws from a generator that threads share."""
    # By default `TargetEncoder` shuffles with NumPy's global generator, and takes no seed.
    if not any(isinstance(part, TargetEncoder) or _uses_libsvm(part) for part in parts):
        yield
        return
    generator = check_random_state(None)
    with LIBSVM_LOCK:
        state = generator.get_state()
        generator.seed(seed or 0)
        try:
            yield
        finally:
            generator.set_state(state)


def _uses_libsvm(part: object) -> bool:
    is_svm = type(part).__module__.startswith("sklearn.svm.")
    return is_svm or getattr(part, "solver", None) == "liblinear"


def _explain_inputs(plan: EstimatorPlan, message: str) -> str:
    for name, reason in plan.withheld.items():
        if re.search(rf"['\"]{re.escape(name)}['\"]", message):
            return f"It does not get the column '{name}'. {reason}"
    names = [feature.name for feature in plan.features]
    listed = ", ".join(names[:_MAX_LISTED_COLUMNS]) + ", ..." * (len(names) > _MAX_LISTED_COLUMNS)
    return f"It got the columns {listed}. To omit one, set use = false under [columns.NAME]."
