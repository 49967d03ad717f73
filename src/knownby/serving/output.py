"""Build the output table of a batch from the predictions of the models that serve it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby.arrays import Floats, Mask
from knownby.data.dataset import Dataset
from knownby.models.model import Model
from knownby.models.policy import compute_priority
from knownby.serving.batches import Batch
from knownby.serving.loader import LoadedModel
from knownby.serving.queue import fill_queue
from knownby.training.output import add_identity, format_predictions


@dataclass(frozen=True)
class Assignment:
    """A model's predictions for all rows of a batch, of which it serves `rows`."""

    name: str
    loaded: LoadedModel
    model: Model
    data: Dataset
    predicted: Floats
    rows: Mask


def build_output(
    batch: Batch, assignments: list[Assignment], predicted: Floats, kept: Mask
) -> tuple[pl.DataFrame, Mask]:
    """Return the output for the `kept` rows, and which of all rows are queued."""
    model, queued = assignments[0].model, np.zeros(len(kept), np.bool_)
    batch, spec = batch.select(kept), batch.data.spec
    columns = format_predictions(model, model.attach_bounds(predicted[kept]), batch.rows, spec)
    if model.task.has_queue:
        priority = compute_priority(predicted[kept], batch.rows, spec.policy)
        reached = [
            (priority >= a.loaded.get_threshold(a.model)) & a.rows[kept] for a in assignments
        ]
        eligible, rank = np.any(reached, axis=0), columns["rank"].to_numpy()
        columns = columns.with_columns(fill_queue(batch, rank, eligible))
        queued[kept] = columns["queued"].to_numpy()
    indices = np.argmax([assignment.rows[kept] for assignment in assignments], axis=0)
    names = pl.Series("model", [assignment.name for assignment in assignments]).gather(indices)
    return add_identity(columns.with_columns(names), batch.rows, spec), queued


def build_empty_output(loaded: LoadedModel, data: Dataset) -> pl.DataFrame:
    """Return the output columns without any row."""
    model, rows = loaded.model, data.rows.clear()
    columns = format_predictions(model, model.predict(pl.DataFrame()), rows, data.spec)
    if model.task.has_queue and data.spec.policy.cooldown:
        columns = columns.with_columns(resting=pl.col("queued"))
    return add_identity(columns.with_columns(model=pl.lit(loaded.id)), rows, data.spec)
