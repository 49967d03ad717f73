"""Split each row's prediction, before calibration, into a base value and one term per feature.

Trees give TreeSHAP values, and linear models their terms. A link function, such as the logistic,
scales them by its mean slope between the base value and the row's score. Any other predictor gets
sampled Shapley values against fixed reference rows. No value depends on the other rows of a batch.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints
from knownby.models.base import MeanPredictor, SupportsPredict, average_predictions
from knownby.models.families import NonNegativePredictor, ScaledPredictor, TextPredictor
from knownby.models.linear import LinearPredictor
from knownby.models.model import Model
from knownby.models.text import encode_text, get_text_column
from knownby.models.training_set import expit, to_probabilities
from knownby.models.trees import TreePredictor, compute_offset

REFERENCE_ROW_COUNT = 16
"""For sampled Shapley values. Each costs one prediction per row and feature."""
_BATCH_CELLS = 2**20
_QUADRATURE_ORDER = 96
_MIN_RELATIVE_STEP = 1e-9


@dataclass(frozen=True)
class Contributions:
    """`base` has one value per row, and `values` one per row and input column."""

    base: Floats
    values: Floats


@dataclass(frozen=True)
class _Inputs:
    """The rows to explain, training rows with the same columns, and each row's class index."""

    table: pl.DataFrame
    reference: pl.DataFrame
    classes: Ints

    def transform(self, function: Callable[[pl.DataFrame], pl.DataFrame]) -> _Inputs:
        return replace(self, table=function(self.table), reference=function(self.reference))


def compute_contributions(model: Model, inputs: pl.DataFrame, probe: pl.DataFrame) -> pl.DataFrame:
    """Return `raw_prediction`, `base_value` and `contribution_NAME` for each feature of `model`.

    `probe` holds training rows. With several classes, the predicted one's probability is explained.
    """
    predictions, reference = model.predict(inputs), model.select_inputs(probe)
    assert predictions.raw is not None
    classes = np.zeros(inputs.height, np.int64)
    if not model.task.is_scalar:
        classes = predictions.values.argmax(axis=1)
    base, values = np.empty(inputs.height), np.empty(inputs.shape)
    size = 1 + _BATCH_CELLS // ((inputs.width + 1) * max(len(model.target.classes), 1))
    for start in range(0, inputs.height, size):
        rows = slice(start, start + size)
        table = pl.DataFrame([column[rows] for column in inputs] or None, height=len(base[rows]))
        part = _explain(model.predictor, _Inputs(table, reference, classes[rows]))
        base[rows], values[rows] = part.base, part.values
    names = (f"contribution_{name}" for name in inputs.columns)
    totals = {"raw_prediction": _select_class(predictions.raw, classes), "base_value": base}
    return pl.DataFrame(totals | dict(zip(names, values.T, strict=True)))


def _explain(predictor: SupportsPredict, inputs: _Inputs) -> Contributions:
    match predictor:
        case TreePredictor():
            return _explain_trees(predictor, inputs)
        case LinearPredictor():
            return _explain_linear(predictor, inputs)
        case MeanPredictor():
            parts = [_explain(member, inputs) for member in predictor.members]
            base = average_predictions([part.base for part in parts])
            return Contributions(base, average_predictions([part.values for part in parts]))
        case NonNegativePredictor():
            return _apply_link(_explain(predictor.predictor, inputs), lambda score: score.clip(0))
        case ScaledPredictor():
            return _explain_scaled(predictor, inputs)
        case TextPredictor():
            return _explain_text(predictor, inputs)
    return _sample_shapley_values(predictor, inputs)


def _explain_trees(predictor: TreePredictor, inputs: _Inputs) -> Contributions:
    table, shap = inputs.table, predictor.compute_shap_values(inputs.table)
    base, values = shap[:, -1] + predictor.start, np.zeros((*table.shape, shap.shape[2]))
    values[:, list(map(table.get_column_index, predictor.codes.names))] = shap[:, :-1]
    if shap.shape[2] > 1:
        return _apply_softmax(base, values, inputs.classes)
    if names := predictor.offset_columns:
        # The offset is a median, so it is attributed to the columns that are nearest to it.
        distances = np.abs(table[list(names)].to_numpy() - compute_offset(table, names)[:, None])
        is_middle = distances <= np.fmin.reduce(distances, axis=1, keepdims=True) * (1 + 1e-9)
        offset = np.asarray(predictor.compute_link_offset(table)) - predictor.start
        parts = is_middle * (offset / is_middle.sum(axis=1).clip(1))[:, None]
        values[:, list(map(table.get_column_index, names)), 0] += parts
    return _apply_link(Contributions(base[:, 0], values[..., 0]), predictor.apply_link)


def _explain_linear(predictor: LinearPredictor, inputs: _Inputs) -> Contributions:
    """Measure each term from its mean over the reference rows."""
    table, encoder = inputs.table, predictor.terms
    means, slopes = encoder.transform(inputs.reference).mean(axis=0), np.array(predictor.slopes)
    slopes = slopes.reshape(len(means), len(predictor.intercepts))
    base = np.tile(means @ slopes + predictor.intercepts, (table.height, 1))
    values = np.zeros((*table.shape, len(predictor.intercepts)))
    names = (term.name for term in encoder.terms for _ in range(term.width))
    for name, column, row in zip(names, (encoder.transform(table) - means).T, slopes, strict=True):
        values[:, table.get_column_index(name)] += column[:, None] * row
    if len(predictor.intercepts) > 1:
        return _apply_softmax(base, values, inputs.classes)
    scores = Contributions(base[:, 0], values[..., 0])
    return _apply_link(scores, expit) if predictor.classes else scores


def _explain_scaled(predictor: ScaledPredictor, inputs: _Inputs) -> Contributions:
    """Attribute the level of a row's series to its smoothed forecast, which sets the scale."""
    scaling, table = predictor.scaling, inputs.table
    scaled = _explain(predictor.predictor, inputs.transform(scaling.transform))
    zero, unit = scaling.compute_frame(table)
    mean_zero, mean_unit = map(np.mean, scaling.compute_frame(inputs.reference))
    base, values = mean_zero + mean_unit * scaled.base, unit[:, None] * scaled.values
    values[:, table.get_column_index(scaling.smoothed)] += zero + unit * scaled.base - base
    return Contributions(base, values)


def _explain_text(predictor: TextPredictor, inputs: _Inputs) -> Contributions:
    """Add the contributions of a text's numeric inputs to that of its column."""
    encoded = inputs.transform(lambda table: encode_text(predictor.scorers, table))
    inner, values = _explain(predictor.predictor, encoded), np.zeros(inputs.table.shape)
    for name, column in zip(encoded.table.columns, inner.values.T, strict=True):
        values[:, inputs.table.get_column_index(get_text_column(predictor.scorers, name))] += column
    return Contributions(inner.base, values)


def _sample_shapley_values(predictor: SupportsPredict, inputs: _Inputs) -> Contributions:
    """Turn each reference row into the explained row, one column at a time, and average the steps.

    Each reference row has a fixed column order, and the next one has the reverse of that order.
    """
    table, count = inputs.table, REFERENCE_ROW_COUNT
    shape, rng = (count, table.height), np.random.default_rng(0)
    orders = [rng.permutation(table.width) for _ in range(count // 2)]
    ranks = np.array([rank for order in orders for rank in (order, table.width - 1 - order)])
    chosen = rng.choice(inputs.reference.height, count, replace=inputs.reference.height < count)
    columns = [
        pl.concat([column, inputs.reference[column.name].gather(chosen).cast(column.dtype)])
        for column in table
    ]
    indices = np.empty((table.width, *shape), np.uint32)
    indices[:] = table.height + np.arange(count)[:, None]

    def predict_mixed_rows() -> Floats:
        mixed = [c.gather(index.ravel()) for c, index in zip(columns, indices, strict=True)]
        predicted = predictor.predict(pl.DataFrame(mixed or None, height=count * table.height))
        return _select_class(predicted, np.tile(inputs.classes, count)).reshape(shape)

    previous, values = predict_mixed_rows(), np.zeros(table.shape)
    base = average_predictions(list(previous))
    for step in range(table.width):
        references, changed = np.nonzero(ranks == step)
        indices[changed, references] = np.arange(table.height)
        current = predict_mixed_rows()
        for index, difference in zip(changed, current - previous, strict=True):
            values[:, index] += difference / count
        previous = current
    return Contributions(base, values)


def _apply_link(scores: Contributions, link: Callable[[Floats], Floats]) -> Contributions:
    base, step = scores.base, _sum_columns(scores.values)
    minimum = _MIN_RELATIVE_STEP * np.maximum(np.abs(base), 1)
    step = np.where(np.abs(step) < minimum, np.where(step < 0, -minimum, minimum), step)
    slopes = (link(base + step) - link(base)) / step
    return Contributions(link(base), scores.values * slopes[:, None])


def _apply_softmax(base: Floats, values: Floats, classes: Ints) -> Contributions:
    """Integrate the gradient of each row's class probability from `base` to the row's scores.

    `base` is indexed by row and class, and `values` by row, column and class.
    """
    step, slopes = _sum_columns(values), np.zeros(base.shape)
    is_explained = classes[:, None] == np.arange(base.shape[1])
    for node, weight in zip(*np.polynomial.legendre.leggauss(_QUADRATURE_ORDER), strict=True):
        probabilities = to_probabilities(base + (node + 1) / 2 * step)
        explained = _select_class(probabilities, classes)[:, None]
        slopes += weight / 2 * explained * (is_explained - probabilities)
    scaled = _sum_columns((values * slopes[:, None]).swapaxes(1, 2))
    return Contributions(_select_class(to_probabilities(base), classes), scaled)


def _sum_columns(values: Floats) -> Floats:
    """Sum over axis 1 in sequence, since `np.sum` rounds a row differently in each batch size."""
    return sum(values.swapaxes(0, 1), np.zeros(values.shape[:1] + values.shape[2:]))


def _select_class(predicted: Floats, classes: Ints) -> Floats:
    return predicted if predicted.ndim == 1 else predicted[np.arange(len(classes)), classes]
