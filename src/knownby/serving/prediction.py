"""Predict given rows as `score` does, but without recording or delivering them."""

import numpy as np
import polars as pl

from knownby.features.builder import FeatureCache, build_features
from knownby.models.contributions import compute_contributions
from knownby.models.model import Model
from knownby.serving.batches import Batch
from knownby.serving.loader import LoadedModel
from knownby.serving.output import Assignment, build_empty_output, build_output


def predict_batch(
    loaded: LoadedModel, batch: Batch, cache: FeatureCache, *, contributions: bool
) -> pl.DataFrame:
    """Return the output of the model `loaded` for each row of `batch`, without any check."""
    model = loaded.model
    if not batch.rows.height:
        table = build_empty_output(loaded, batch.data)
        inputs = model.select_inputs(loaded.probe).clear()
        return _add_contributions(table, loaded, model, inputs) if contributions else table
    inputs = build_features(batch.data, model.features, batch.rows, cache=cache)
    predicted = model.predict(inputs).values
    everyone = np.ones(batch.rows.height, np.bool_)
    assignment = Assignment(loaded.id, loaded, model, batch.data, predicted, everyone)
    return format_batch(batch, assignment, cache, contributions=contributions)


def format_batch(
    batch: Batch, assignment: Assignment, cache: FeatureCache, *, contributions: bool
) -> pl.DataFrame:
    """Return the output of `batch`, all of whose rows `assignment` serves."""
    table, _ = build_output(batch, [assignment], assignment.predicted, assignment.rows)
    if not contributions:
        return table
    inputs = build_features(batch.data, assignment.model.features, batch.rows, cache=cache)
    return _add_contributions(table, assignment.loaded, assignment.model, inputs)


def _add_contributions(
    table: pl.DataFrame, loaded: LoadedModel, model: Model, inputs: pl.DataFrame
) -> pl.DataFrame:
    """Append the columns. As in `add_identity`, a name that is taken gets a `_`."""
    columns, taken = compute_contributions(model, inputs, loaded.probe), set(table.columns)
    return table.hstack([c.alias(f"{c.name}_") if c.name in taken else c for c in columns])
