"""Fit a scikit-learn estimator class, named by its import path, on a numeric matrix."""

import importlib
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from threading import Lock
from typing import Any, Literal

import numpy as np
import polars as pl
lazy from sklearn.base import BaseEstimator, is_classifier
lazy from sklearn.utils import get_tags
lazy from sklearn.utils.validation import has_fit_parameter
lazy from threadpoolctl import ThreadpoolController

from knownby.arrays import Floats
from knownby.errors import BadInput, suggest_name
from knownby.execution.executor import choose_thread_count
from knownby.models.base import Settings
from knownby.models.encoding import MAX_FLOAT32, LinearEncoder, OrdinalEncoder, find_offset
from knownby.models.estimator_storage import StoredEstimator
from knownby.models.training_set import TrainingSet, to_probabilities
from knownby.models.trees import require_lightgbm

_MAX_ONE_HOT_CATEGORIES = 30
LIBSVM_LOCK = Lock()
"""libsvm and liblinear share one random generator between all threads."""


@dataclass(frozen=True)
class EstimatorEncoder:
    """Encodes numeric columns in table order, then categorical ones as one-hot or ordinal."""

    codes: OrdinalEncoder
    fills: tuple[float, ...] = ()

    def transform(self, table: pl.DataFrame) -> Floats:
        names, categories = self.codes.names, self.codes.categories
        columns = [self.codes.encode_column(table, n) for n in names if n not in categories]
        for name, values in categories.items():
            codes = self.codes.encode_column(table, name)
            is_one_hot = len(values) <= _MAX_ONE_HOT_CATEGORIES
            columns += [(codes == n) * 1.0 for n in range(len(values))] if is_one_hot else [codes]
        matrix = np.column_stack(columns).clip(-MAX_FLOAT32, MAX_FLOAT32)
        return np.where(np.isnan(matrix), self.fills, matrix) if self.fills else matrix


@dataclass(frozen=True)
class EstimatorPredictor:
    inputs: EstimatorEncoder | LinearEncoder
    fitted: StoredEstimator
    classes: int
    centre: float = 0.0
    scale: float = 1.0
    type: Literal["estimator"] = "estimator"

    def predict(self, table: pl.DataFrame) -> Floats:
        matrix = self.inputs.transform(table)
        with limit_threads(table.height):
            if not self.classes:
                values: Floats = np.ravel(self.fitted.predict(matrix)).astype(np.float64)
                return values * self.scale + self.centre
            probabilities = np.zeros((table.height, self.classes))
            probabilities[:, self.fitted.classes_] = predict_probabilities(self.fitted, matrix)
        return probabilities[:, 1] if self.classes == 2 else probabilities


def get_fitted_estimator(predictor: Any) -> Any:
    """Return the user's fitted estimator in `predictor`, or None for a family or a baseline."""
    if hasattr(predictor, "predictor"):
        return get_fitted_estimator(predictor.predictor)
    is_svm = isinstance(predictor, EstimatorPredictor) and isinstance(
        predictor.inputs, LinearEncoder
    )
    return None if is_svm else getattr(predictor, "fitted", None)


def predict_probabilities(classifier: Any, matrix: Any) -> Any:
    """Return one column per element of `classifier.classes_`."""
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(matrix)
    if hasattr(classifier, "decision_function"):
        p = to_probabilities(2 * classifier.decision_function(matrix))
        return np.column_stack([1 - p, p]) if p.ndim == 1 else p
    return classifier.predict(matrix)[:, None] == classifier.classes_


def fit_estimator(training_set: TrainingSet, path: str, settings: Settings) -> EstimatorPredictor:
    """Fit the estimator class at the import path `path`."""
    estimator, target = make_estimator(path, settings, training_set.seed), training_set.target
    if is_classifier(estimator) == training_set.is_regression:
        fix = f"Name a {'regressor' if training_set.is_regression else 'classifier'}."
        raise BadInput(f"{path} cannot learn a {target.task} target.", fix)
    is_weighted = (training_set.weights != 1).any() and has_fit_parameter(
        estimator, "sample_weight"
    )
    sample = training_set if is_weighted else sample_by_weight(training_set)
    encoder = fit_encoder(estimator, sample.table)
    # The minimum keeps the labels valid for losses that take no negative value.
    label_offset = float(sample.y.min()) if find_offset(pl.Series(sample.y)) else 0.0
    y = sample.y - label_offset if sample.is_regression else sample.y.astype(int)
    fit_params = {"sample_weight": sample.weights} if is_weighted else {}
    needs_lock = path.startswith("sklearn.svm.") or settings.get("solver") == "liblinear"
    try:
        with LIBSVM_LOCK if needs_lock else nullcontext(), limit_threads(len(y)):
            estimator.fit(encoder.transform(sample.table), y, **fit_params)
    except (ValueError, TypeError) as error:
        raise BadInput(f"{path} could not be fitted: {error}", "Check [model] params.") from None
    return EstimatorPredictor(encoder, estimator, len(target.classes), label_offset)


def fit_encoder(estimator: Any, table: pl.DataFrame) -> EstimatorEncoder:
    """Return an encoder for `table`, which imputes medians if `estimator` rejects NaN."""
    encoder = EstimatorEncoder(OrdinalEncoder.fit(table))
    if get_tags(estimator).input_tags.allow_nan:
        return encoder
    encoded = pl.from_numpy(encoder.transform(table), orient="row")
    return replace(encoder, fills=encoded.fill_nan(None).median().fill_null(0).row(0))


def limit_threads(row_count: int) -> Any:
    return _get_thread_pools().limit(limits=choose_thread_count(row_count), user_api="openmp")


@cache
def _get_thread_pools() -> Any:
    return ThreadpoolController()


def make_estimator(path: str, settings: Settings, seed: int | None) -> Any:
    """Return an unfitted estimator, with a fixed `random_state` if it has that parameter."""
    module_name, _, name = path.rpartition(".")
    try:
        if module_name.partition(".")[0] == "lightgbm":
            require_lightgbm()
        module = importlib.import_module(module_name)
    except ImportError, ValueError, TypeError:
        fix = 'Give an import path, such as "sklearn.ensemble.RandomForestClassifier".'
        raise BadInput(f"[model] estimator: '{path}' cannot be imported.", fix) from None
    estimator_class = getattr(module, name, None)
    if not (isinstance(estimator_class, type) and issubclass(estimator_class, BaseEstimator)):
        cause = f"[model] estimator: {module_name} has no scikit-learn estimator '{name}'."
        raise BadInput(cause, suggest_name(name, (n for n in dir(module) if n[0].isupper())))
    try:
        estimator = estimator_class(**settings)
    except TypeError as error:
        raise BadInput(f"[model] params: {error}") from None
    if "random_state" in (params := estimator.get_params()):
        estimator.set_params(random_state=(params["random_state"] or 0) if seed is None else seed)
    return estimator


def sample_by_weight(training_set: TrainingSet) -> TrainingSet:
    """Keep each row with a probability proportional to its weight, for an unweighted fit."""
    weights = training_set.weights
    return training_set.select(
        np.random.default_rng(0).random(len(weights)) < weights / weights.max()
    )
