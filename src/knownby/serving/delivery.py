"""Record a scored batch with its files, and deliver it to its destinations."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import polars as pl

from knownby.arrays import Mask
from knownby.data.columns import TIME
from knownby.data.events import hash_table
from knownby.findings import Finding
from knownby.io.writers import write_table
from knownby.serialization import hash_values, to_json
from knownby.serving.explanations import MAX_CARDS, build_cards
from knownby.serving.scoring import ScoredBatch
from knownby.spec.schema import PolicySpec, QueueSpec
from knownby.store.events import BatchEvent, BatchFiles, DeliveryEvent
from knownby.store.pruning import list_pruned_files
from knownby.store.transaction import Store, run_transaction
from knownby.training.artifact import put_table, read_stored_table
from knownby.training.output import add_identity, to_csv
lazy from knownby.io.databases import write_queue


@dataclass(frozen=True)
class OutputDetails:
    """What a result says about a batch. `queued` holds the indices of its queued output rows."""

    served_by: str
    challenger: str | None
    queued: list[int] | None
    findings: list[Finding]


@dataclass(frozen=True)
class RecordedBatch:
    event: BatchEvent
    version: int
    table: pl.DataFrame
    details: OutputDetails

    @property
    def queue(self) -> pl.DataFrame:
        """The rows for the queue table: those queued, or all for a task without a queue."""
        return self.table if self.details.queued is None else self.table[self.details.queued]


@dataclass(frozen=True)
class Destinations:
    """The file `out` and the `queue` table, whose relative path starts at `directory`."""

    out: Path | None
    queue: QueueSpec | None
    directory: Path

    @property
    def is_empty(self) -> bool:
        return not (self.out or self.queue)

    def write(self, output: pl.DataFrame, queues: Sequence[tuple[str, pl.DataFrame]]) -> None:
        """Replace each named batch in the queue table, and then write `output`."""
        if queue := self.queue:
            for name, table in queues:
                write_queue(table, queue.url, queue.table, name, self.directory)
        if self.out:
            write_table(output, self.out)


def deliver_batches(
    store: Store,
    to: Destinations,
    output: pl.DataFrame,
    batches: list[RecordedBatch],
    due: list[BatchEvent],
    as_of: int,
) -> None:
    """After the commit, write `output` and the queues of `batches`, and then record the delivery.

    Batches that are not `due` were delivered before, and stay as they are in the queue table.
    """
    numbers = {event.number for event in due}
    queues = [(b.event.name, b.queue) for b in batches if b.event.number in numbers]
    event = DeliveryEvent([batch.event.number for batch in batches], as_of=as_of)

    def write_and_confirm() -> None:
        to.write(output, queues)
        if queues:
            run_transaction(store.directory, store.now, lambda later: later.append(event))

    if not to.is_empty:
        store.call_after_commit(write_and_confirm)
    elif queues:
        store.append(event)


def is_pruned(store: Store, name: str) -> bool:
    return not store.has_file(name) and name in list_pruned_files(store)


def read_batch(store: Store, event: BatchEvent) -> RecordedBatch | None:
    """Return the newest version of the batch of `event`, or None if its output is not stored."""
    versions = store.find_events(BatchEvent, "name", event.name)
    event = versions[-1]
    if not (event.output_file and event.details_file) or is_pruned(store, event.output_file):
        return None
    details = store.read_object(OutputDetails, event.details_file)
    return RecordedBatch(event, len(versions), read_stored_table(store, event.output_file), details)


def record_batch(
    store: Store, scored: ScoredBatch, claimed: tuple[pl.DataFrame, Mask] | None = None
) -> RecordedBatch:
    """Add a version of the batch to the ledger, unless it comes out as the last one.

    For a file, `claimed` is the part of its output to deliver, with the mask of its queued rows.
    """
    batch, stage = scored.batch, scored.stage.number if scored.stage else None
    record_file, time = put_table(store, scored.record), batch.rows[TIME].to_numpy()
    content_hash = hash_values(scored.champion.id, stage, scored.is_fallback, record_file)
    table, queued = claimed or (scored.table, scored.queued[~scored.deferred])
    is_delivered = batch.is_scheduled or claimed is not None
    if claimed:
        content_hash = hash_values(content_hash, hash_table(table))
    details = OutputDetails(
        served_by=scored.assignments[0].model.config.title,
        challenger=scored.stage.model if scored.stage else None,
        queued=np.flatnonzero(queued).tolist() if scored.champion.model.task.has_queue else None,
        findings=scored.findings,
    )
    versions = store.find_events(BatchEvent, "name", batch.name)
    if versions and versions[-1].content_hash == content_hash:
        names = filter(None, astuple(versions[-1].files))
        if not all((store.directory / name).exists() for name in names):
            _publish_files(store, scored, f"predictions/{batch.name}-v{len(versions)}")
        return RecordedBatch(versions[-1], len(versions), table, details)
    event = BatchEvent(
        name=batch.name,
        model=scored.champion.id,
        stage=stage,
        is_scheduled=batch.is_scheduled,
        first=int(time.min()),
        last=int(time.max()),
        rows=scored.table.height,
        deferred=int(scored.deferred.sum()),
        fallback=scored.is_fallback,
        findings=[finding for finding in scored.findings if finding.status in {"warn", "fail"}],
        content_hash=content_hash,
        record_file=record_file,
        files=_publish_files(store, scored, f"predictions/{batch.name}-v{len(versions) + 1}"),
        output_file=put_table(store, table) if is_delivered else None,
        details_file=store.put_object(details) if is_delivered else None,
        as_of=batch.data.as_of,
    )
    return RecordedBatch(store.append(event), len(versions) + 1, table, details)


def _publish_files(store: Store, scored: ScoredBatch, stem: str) -> BatchFiles:
    spec, rows = scored.champion.spec, scored.batch.rows
    deferred_file = cards_file = None
    if scored.deferred.any():
        names = (
            pl.when(c.is_null()).then(pl.lit(c.name)) for c in scored.inputs.filter(scored.deferred)
        )
        missing = pl.select(missing=pl.concat_str(names, separator=", ", ignore_nulls=True))
        table = add_identity(missing, rows.filter(scored.deferred), spec)
        deferred_file = store.publish_file(f"{stem}-deferred.csv", to_csv(table))
    if scored.queued.any() and spec.policy != PolicySpec():
        queue = np.flatnonzero(scored.queued)
        queue = queue[np.argsort(-scored.predicted[queue], kind="stable")][:MAX_CARDS]
        cards = [
            card
            for a in scored.assignments
            if a.rows[queue].any()
            for card in build_cards(a.model, a.loaded.probe, a.data, rows[queue[a.rows[queue]]])
        ]
        cards.sort(key=lambda card: -card.prediction)
        cards_file = store.publish_file(f"{stem}-cards.json", to_json(cards))
    predictions_file = store.publish_file(f"{stem}.csv", to_csv(scored.table))
    return BatchFiles(predictions_file, deferred_file, cards_file)
