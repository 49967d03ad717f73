"""The record of scored batches: their rows, inputs and predictions."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import polars as pl

from knownby import clock
from knownby.data.columns import LABEL, TIME
from knownby.data.dataset import Dataset
from knownby.data.forecast_rows import rebuild_forecast_rows, select_recorded_rows
from knownby.data.identity import KEY, align_keys, compute_row_keys, find_altered_rows
from knownby.data.labels import Target, compute_labels
from knownby.store.events import BatchEvent, ModelEvent
from knownby.store.pruning import list_pruned_files
from knownby.store.transaction import Store
from knownby.training.evaluation import EvaluationSet, choose_metric
from knownby.training.sampling import FAULTY

ENTITY = "__entity"
SERVED = "__served"
CHAMPION = "__champion"
CHALLENGER = "__challenger"
BASELINE = "__baseline"
QUEUED = "__queued"
UNSEEN = "__fair"
"""Whether the row was scored, by models that had not been trained on its label."""
_PREDICTION_COLUMNS = (KEY, TIME, FAULTY, UNSEEN, SERVED, CHAMPION, BASELINE, QUEUED)
ALTERED = "__altered"
"""For the row of a file: whether the spec's table held it with other values."""
_DTYPES = frozendict(
    {KEY: pl.String(), ENTITY: pl.String(), TIME: pl.Int64()}
    | dict.fromkeys((FAULTY, UNSEEN, QUEUED), pl.Boolean())
)


def list_batches(store: Store, since: int | None = None) -> list[BatchEvent]:
    """Return the newest version of each batch in time order, or of those that end from `since`."""
    if since is None:
        events = store.list_events(BatchEvent)
    else:
        events = store.find_events(BatchEvent, "last", since, clock.NEVER)
    newest = {event.name: event for event in events}
    return sorted(newest.values(), key=lambda event: (event.last, event.number))


def read_records(
    store: Store, events: Sequence[BatchEvent], data: Dataset, columns: Sequence[str] = ()
) -> pl.DataFrame:
    """Return `columns`, or all, of the rows of `events`, under their keys in `data`.

    Batches whose records were pruned are skipped, as are rows outside a sampled panel.
    """
    has_stable_keys = bool(data.spec.rows.id or data.spec.is_panel or data.spec.forecast)
    needed = list(columns) if columns and has_stable_keys else None
    sampled = compute_row_keys(data.rows, data.spec).to_frame() if data.fraction < 1 else None

    def read_record(event: BatchEvent) -> pl.DataFrame:
        record = pl.read_parquet(store.read_file(event.record_file), columns=needed)
        return (
            record if sampled is None else record.join(sampled, KEY, "semi", maintain_order="left")
        )

    parts = list(map(read_record, drop_pruned_batches(store, events)))
    if not parts:
        names = columns or _PREDICTION_COLUMNS
        return pl.DataFrame(schema={name: _DTYPES.get(name, pl.Float64) for name in names})
    table = align_keys(pl.concat(parts, how="diagonal_relaxed"), data.rows, data.spec)
    return table.select(columns) if columns else table


def drop_pruned_batches(store: Store, events: Sequence[BatchEvent]) -> list[BatchEvent]:
    pruned = list_pruned_files(store)
    return [event for event in events if event.record_file not in pruned]


def read_served_inputs(store: Store, plan: str, data: Dataset) -> pl.DataFrame | None:
    """Return each scored row's last inputs and whether it was faulty, for a refit of `plan`.

    Other plans' features may share a name with this one's, so only their faults are kept. A row of
    a file is left out if `data` holds it with other values.
    """
    models = {event.id for event in store.list_events(ModelEvent) if event.plan == plan}
    batches = sorted(list_batches(store), key=lambda batch: batch.model in models)
    parts = [pl.DataFrame(schema={KEY: pl.String, FAULTY: pl.Boolean})]
    for (is_own, is_scheduled), group in groupby(
        batches, lambda batch: (batch.model in models, batch.is_scheduled)
    ):
        records = read_records(store, list(group), data)
        records = records if is_scheduled else _drop_altered_records(records, data)
        parts.append(records.drop(TIME) if is_own else records.select(KEY, FAULTY).filter(FAULTY))
    served = pl.concat(parts, how="diagonal_relaxed")
    return served.unique(KEY, keep="last") if served.height else None


def join_labels(
    store: Store, events: Sequence[BatchEvent], data: Dataset, target: Target, *columns: str
) -> tuple[EvaluationSet, pl.DataFrame]:
    """Return the unseen rows of `events` that have mature labels, and each one's last record."""
    records = read_records(store, events, data, [*_PREDICTION_COLUMNS, *columns])
    labels = compute_labels(data, target)
    records = records.filter(UNSEEN).unique(KEY, keep="last", maintain_order=True)
    if data.spec.forecast:
        rows = rebuild_forecast_rows(data, records[KEY])
        y = rows[LABEL].to_numpy()
        mature = ~np.isnan(y)
    else:
        since = int(records[TIME].to_numpy().min(initial=clock.NEVER))
        rows, index = select_recorded_rows(data, since)
        y, mature = labels.y[index], labels.mature[index]
    keys = compute_row_keys(rows, data.spec).to_frame().with_row_index("__row")
    matched = keys.filter(mature).join(records, on=KEY, maintain_order="left")
    kept = matched["__row"].to_numpy().astype(np.int64)
    metric = choose_metric(data.spec, target, data.fraction)
    return EvaluationSet(rows[kept], y[kept], data.spec, metric, fraction=data.fraction), matched


def _drop_altered_records(records: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    """The table may have received a row only after its file was scored, so compare again."""
    if ALTERED in records.columns:
        records = records.remove(pl.col(ALTERED).fill_null(False)).drop(ALTERED)
    rows = data.rows.filter(pl.col(TIME).is_in(records[TIME].unique().implode()))
    columns = [n for n in data.inputs if n in records.columns and not rows[n].dtype.is_temporal()]
    rows = rows.with_columns(compute_row_keys(rows, data.spec))
    return records.remove(find_altered_rows(records, rows, [KEY], columns))
