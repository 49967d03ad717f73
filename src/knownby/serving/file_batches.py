"""Score the rows of a file, without letting altered or delivered rows into service."""

from dataclasses import replace

import numpy as np
import polars as pl

from knownby.arrays import Mask
from knownby.data.columns import TIME
from knownby.data.identity import compute_identities, find_altered_rows
from knownby.serving.batches import Batch
from knownby.serving.delivery import Destinations, RecordedBatch, deliver_batches, record_batch
from knownby.serving.output import build_output
from knownby.serving.prediction_log import ALTERED, QUEUED, UNSEEN
from knownby.serving.row_index import (
    IS_CLAIMED,
    IS_SCHEDULED,
    STARTS_COOLDOWN,
    RowIndex,
    build_entries,
    save_index,
)
from knownby.serving.scoring import ScoredBatch
from knownby.store.transaction import Store


def find_altered(batch: Batch, table: pl.DataFrame, inputs: list[str]) -> Mask:
    """Return which rows of `batch` the spec's `table` holds with other values of `inputs`."""
    spec, rows = batch.data.spec, batch.rows
    has_id = spec.rows.id and not spec.is_panel
    identity = [str(spec.rows.id)] if has_id else [TIME, *spec.entity_columns]
    columns = [n for n in (TIME, *spec.entity_columns, *inputs) if n in rows and n in table]
    return find_altered_rows(rows, table, identity, columns).to_numpy()


def serve_file(
    store: Store, index: RowIndex, scored: ScoredBatch, altered: Mask, destinations: Destinations
) -> RecordedBatch:
    """Record and deliver the batch of a file, whose output ranks it by itself.

    The queue table gets only rows that are not `altered` and that no other batch has claimed,
    within the capacity that is left.
    """
    batch, spec = scored.batch, scored.batch.data.spec
    flags = pl.col(UNSEEN) & ~pl.Series(altered), pl.Series(ALTERED, altered)
    scored = replace(scored, record=scored.record.with_columns(flags))
    others = replace(index, rows=index.select_others(batch.name))
    owners = others.find_owners(compute_identities(batch.rows, spec), spec)
    kept = owners.is_null().to_numpy() & ~altered & ~scored.deferred
    queued, claimed = scored.queued, None
    if destinations.queue and kept.any():
        batch = replace(batch, history=others.rows)
        table, queued = build_output(batch, scored.assignments, scored.predicted, kept)
        claimed = table, queued[kept]
    recorded = record_batch(store, scored, claimed)
    if recorded.event in store.pending_events and (claimed or spec.policy.cooldown):
        entries = build_entries(batch.rows.filter(kept), spec, queued[kept], kept[kept])
        entries = (entries if claimed else entries.filter(QUEUED)).with_columns(
            pl.lit(False).alias(IS_SCHEDULED), pl.lit(bool(claimed)).alias(IS_CLAIMED)
        )
        index = index.replace_batch(batch.name, entries)
        index = index.add_undelivered(recorded.event) if claimed else index
        save_index(store, index, batch.data.as_of)
    deliver_batches(
        store, destinations, scored.table, [recorded], index.undelivered, batch.data.as_of
    )
    queued_rows = np.flatnonzero(scored.queued[~scored.deferred]).tolist()
    has_queue = scored.champion.model.task.has_queue
    details = replace(recorded.details, queued=queued_rows if has_queue else None)
    return replace(recorded, table=scored.table, details=details)


def attach_cooldowns(batch: Batch, index: RowIndex) -> Batch:
    """Return a file's `batch` with the cooldowns of other batches, but its whole capacity."""
    started = index.select_others(batch.name).filter(STARTS_COOLDOWN)
    return replace(batch, history=started.with_columns(pl.lit(False).alias(IS_CLAIMED)))
