"""The index of scored rows, which says what is due and how much capacity is left.

It does not depend on the batches' record files, which may be pruned. It is stored in segments, and
a new one absorbs earlier ones of similar size, so their number is logarithmic in the row count.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.arrays import Mask
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.identity import INPUT_HASH, KEY, NAME, compute_identities, compute_row_keys
from knownby.io.dtypes import to_strings
from knownby.serving.prediction_log import (
    ENTITY,
    QUEUED,
    drop_pruned_batches,
    list_batches,
    read_records,
)
from knownby.spec.schema import Spec
from knownby.store.events import BatchEvent, DeliveryEvent, IndexEvent, IndexSegment
from knownby.store.transaction import Store
from knownby.training.artifact import put_table, read_stored_table

BATCH = "batch"
VERSION = "version"
"""Increases with each update of the index. Only the newest rows of each batch are valid."""
NAME_COLUMN = "name_column"
"""The column that `NAME` came from, which a later champion may change."""
IS_SCHEDULED = "is_scheduled"
IS_CLAIMED = "is_claimed"
"""Whether the row was scored for delivery, and not only for the user who gave its file."""
STARTS_COOLDOWN = "starts_cooldown"
ROW_COUNT = "row_count"
"""How many output rows the entry stands for. A panel's unqueued rows share one entry."""
ALLOWANCE = "allowance"
"""The slots that those rows added under a fractional capacity, and otherwise those they used."""
_SCHEMA = pl.Schema(
    {TIME: pl.Int64(), NAME: pl.String(), INPUT_HASH: pl.UInt64(), ENTITY: pl.String()}
    | {BATCH: pl.String(), VERSION: pl.Int64(), ROW_COUNT: pl.Int64(), ALLOWANCE: pl.Float64()}
    | {NAME_COLUMN: pl.String()}
    | dict.fromkeys((QUEUED, IS_SCHEDULED, IS_CLAIMED, STARTS_COOLDOWN), pl.Boolean())
)


def make_empty_index() -> pl.DataFrame:
    return _SCHEMA.to_frame()


@dataclass(frozen=True)
class RowIndex:
    """`rows` are the valid entries, and `unsaved` those that `segments` do not hold yet."""

    rows: pl.DataFrame
    unsaved: pl.DataFrame
    segments: list[IndexSegment]
    undelivered: list[BatchEvent]
    fallbacks: list[int]
    """The numbers of the batches that wait for a repaired feed, oldest first."""

    def select_others(self, name: str) -> pl.DataFrame:
        return self.rows.filter(pl.col(BATCH) != name)

    def replace_batch(self, name: str, entries: pl.DataFrame) -> RowIndex:
        """Return the index with `entries` as the only ones of the batch `name`."""
        version = self.rows[VERSION].to_numpy().max(initial=0) + 1
        entries = entries.with_columns(pl.lit(name).alias(BATCH), pl.lit(version).alias(VERSION))
        entries = entries.select(_SCHEMA.names()).cast(_SCHEMA)
        rows = pl.concat([self.select_others(name), entries])
        return replace(self, rows=rows, unsaved=pl.concat([self.unsaved, entries]))

    def add_undelivered(self, event: BatchEvent) -> RowIndex:
        others = [other for other in self.undelivered if other.name != event.name]
        return replace(self, undelivered=[*others, event])

    def find_owners(self, identities: pl.DataFrame, spec: Spec) -> pl.Series:
        """Return for each row the name of the batch that claimed it, or null.

        Rows of one time and name are matched by their inputs, and then, if edited, by count.
        Entries that were named by another column are matched by time.
        """
        if spec.is_panel:
            cutoffs = self.rows.filter(IS_SCHEDULED).select(TIME, BATCH).unique(TIME)
            return identities.join(cutoffs, on=TIME, how="left", maintain_order="left")[BATCH]
        rows = identities.with_row_index("row")
        entries = self.rows.filter(IS_CLAIMED).select(TIME, NAME, INPUT_HASH, NAME_COLUMN, BATCH)
        entries = entries.with_row_index("entry")
        owners = pl.repeat(None, rows.height, dtype=pl.String, eager=True)
        for on in ([TIME, NAME, INPUT_HASH], [TIME, NAME], [TIME]):
            if NAME not in on:
                entries = entries.filter(pl.col(NAME_COLUMN) != _get_name_column(spec))
            pairs = _number_copies(rows, on).join(_number_copies(entries, on), on=[*on, "copy"])
            owners = owners.scatter(pairs["row"], pairs[BATCH])
            rows = rows.join(pairs, on="row", how="anti", maintain_order="left")
            entries = entries.join(pairs, on="entry", how="anti", maintain_order="left")
        return owners


def build_entries(rows: pl.DataFrame, spec: Spec, queued: Mask, kept: Mask) -> pl.DataFrame:
    """Return the entries of scheduled `rows`, of which those `kept` were not deferred."""
    entity = to_strings(rows[spec.rows.entity]) if spec.rows.entity else pl.lit(None, pl.String)
    allowance = kept * spec.policy.fraction if spec.policy.fraction else queued
    entries = compute_identities(rows, spec).with_columns(
        entity.alias(ENTITY),
        pl.Series(QUEUED, queued),
        pl.Series(ROW_COUNT, kept, pl.Int64),
        pl.Series(ALLOWANCE, allowance, pl.Float64),
    )
    return _finish_entries(entries, spec)


def read_index(store: Store, spec: Spec, data: Dataset | None) -> RowIndex:
    """Return the index. A table needs its `data`, in case the store is one of release 0.1.0."""
    if (event := store.find_last(IndexEvent)) is None:
        return _build_index(store, spec, data)
    rows = _read_segments(store, event.segments, make_empty_index())
    deliveries = store.find_events(DeliveryEvent, "number", event.number, 2**62)
    delivered = {number for delivery in deliveries for number in delivery.batches}
    undelivered = [get_batch(store, n) for n in event.undelivered if n not in delivered]
    return RowIndex(rows, rows.clear(), event.segments, undelivered, event.fallbacks)


def save_index(store: Store, index: RowIndex, as_of: int) -> None:
    """Store the entries that are new, if any."""
    if index.unsaved.is_empty():
        return
    kept, row_count = list(index.segments), index.unsaved.height
    while kept and kept[-1].rows < 2 * row_count:
        row_count += kept.pop().rows
    merged = _read_segments(store, index.segments[len(kept) :], index.unsaved)
    segments = [*kept, IndexSegment(put_table(store, merged.rechunk()), merged.height)]
    undelivered = [event.number for event in index.undelivered]
    store.append(IndexEvent(segments, undelivered, index.fallbacks, as_of=as_of))


def get_batch(store: Store, number: int) -> BatchEvent:
    return store.find_events(BatchEvent, "number", number)[0]


def _read_segments(store: Store, segments: list[IndexSegment], extra: pl.DataFrame) -> pl.DataFrame:
    rows = pl.concat([*(read_stored_table(store, segment.file) for segment in segments), extra])
    return rows.filter(pl.col(VERSION) == pl.col(VERSION).max().over(BATCH))


def _number_copies(table: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    has_copies = table.n_unique(on) < table.height
    return table.with_columns(
        copy=pl.int_range(pl.len()).over(on) if has_copies else pl.lit(0, pl.Int64)
    )


def _finish_entries(entries: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    if spec.is_panel:
        unqueued = entries.remove(QUEUED).with_columns(pl.col(ROW_COUNT, ALLOWANCE).sum())
        entries = pl.concat([entries.filter(QUEUED), unqueued.head(1)])
    flags = (pl.lit(True).alias(name) for name in (IS_SCHEDULED, IS_CLAIMED))
    name_column = pl.lit(_get_name_column(spec)).alias(NAME_COLUMN)
    return entries.with_columns(*flags, pl.col(QUEUED).alias(STARTS_COOLDOWN), name_column)


def _get_name_column(spec: Spec) -> str:
    return spec.rows.id or spec.rows.entity or ""


def _build_index(store: Store, spec: Spec, data: Dataset | None) -> RowIndex:
    """Index the batches of release 0.1.0, which all count as delivered."""
    events = [event for event in list_batches(store) if event.is_scheduled]
    index = RowIndex(make_empty_index(), make_empty_index(), [], [], [])
    stored = {event.number for event in drop_pruned_batches(store, events)}
    for event in events:
        entries = _read_entries(store, event, data, has_record=event.number in stored)
        entries = entries.with_columns(
            pl.lit(1).alias(ROW_COUNT), pl.col(QUEUED).cast(pl.Float64).alias(ALLOWANCE)
        )
        index = index.replace_batch(event.name, _finish_entries(entries, spec))
    return replace(index, fallbacks=[event.number for event in events if event.fallback])


def _read_entries(
    store: Store, event: BatchEvent, data: Dataset | None, *, has_record: bool
) -> pl.DataFrame:
    """Without a record, all rows in the batch's period count as scored."""
    if data is None:
        record = pl.DataFrame({TIME: [event.last], ENTITY: [""], QUEUED: [False]})
        record = read_stored_table(store, event.record_file) if has_record else record
        return record.select(
            TIME, ENTITY, QUEUED, pl.col(ENTITY).alias(NAME), pl.lit(0).alias(INPUT_HASH)
        )
    rows = data.rows.filter(pl.col(TIME).is_between(event.first, event.last))
    keys = compute_row_keys(rows, data.spec)
    entries = build_entries(rows, data.spec, *np.zeros((2, rows.height), np.bool_))
    if not has_record:
        return entries
    record = read_records(store, [event], data)
    hashes = pl.DataFrame([keys, entries[INPUT_HASH]])
    return record.join(hashes, on=KEY, how="left", maintain_order="left").select(
        TIME,
        QUEUED,
        pl.col(ENTITY) if ENTITY in record.columns else pl.lit(None, pl.String).alias(ENTITY),
        pl.col(KEY).str.extract(r"(?s)\|(.*)").fill_null("").alias(NAME),
        pl.col(INPUT_HASH).fill_null(0),
    )
