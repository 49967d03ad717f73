"""Read the rows of a file or frame with their history, for `score` and `predict` alike."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from knownby import clock
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.loading import load_dataset, load_rows
from knownby.data.table_reading import TableInputs
from knownby.features.definitions import list_required_columns
from knownby.io.sources import Frame
from knownby.serving import batches
from knownby.serving.loader import LoadedModel
from knownby.serving.recent_period import choose_recent_period


def list_model_columns(loaded: LoadedModel) -> list[str]:
    """Return the input columns that the model or its fallback reads."""
    return list_required_columns(*loaded.model.features, *loaded.artifact.fallback.features)


def read_table_rows(
    loaded: LoadedModel, history: Dataset, file: Path | Frame, as_of: int
) -> tuple[Dataset, pl.DataFrame]:
    """Return the rows of `file`, after `history` extended by those of them that have a label."""
    rows = loaded.clean_rows(load_rows(history, file, list_model_columns(loaded)), history)
    time = rows[TIME].to_numpy()
    clock.refuse_early_rows(time, loaded.spec.rows.ahead, as_of, history.zone)
    # A value arrives after its row's time, so no row can see another unless that is older.
    if not len(time) or time.min() >= history.get_cutoffs(rows).max():
        return history, rows
    current = replace(history, as_of=as_of)  # `history` may have been loaded earlier.
    data = current.with_records(rows)
    return history if data is current else loaded.artifact.selection.clean(data), rows


def load_file_dataset(
    loaded: LoadedModel, inputs: TableInputs, file: Path | Frame, as_of: int
) -> Dataset:
    """Load the tables with `file` in place of a panel's entities or a forecast's table."""
    recent = choose_recent_period(None, loaded, as_of)
    data = load_dataset(loaded.spec, replace(inputs, rows=file), as_of, recent)
    return loaded.artifact.selection.clean(data)


def select_newest_cutoff(data: Dataset) -> pl.DataFrame:
    return batches.select_time(data, batches.get_newest_time(data))
