"""Score what is due: repaired batches and new rows, or else repeat an earlier call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import polars as pl

from knownby.durations import DAY, format_timestamp
from knownby.findings import Finding
from knownby.io.zones import to_local_datetimes
from knownby.serving.batches import Batch, ServiceRows, make_batch
from knownby.serving.delivery import RecordedBatch, read_batch, record_batch
from knownby.serving.row_index import BATCH, STARTS_COOLDOWN, RowIndex, build_entries, get_batch
from knownby.serving.scoring import ScoredBatch
from knownby.store.events import BatchEvent, DeliveryEvent
from knownby.store.transaction import Store

MAX_REPAIR_AGE = 90 * DAY
"""A batch that a fallback served longer ago is no longer scored again."""


def list_repairable_batches(store: Store, index: RowIndex, as_of: int) -> list[BatchEvent]:
    """Return the batches that a fallback served in the `MAX_REPAIR_AGE` up to `as_of`."""
    events = (get_batch(store, number) for number in index.fallbacks)
    return [event for event in events if 0 <= as_of - event.as_of <= MAX_REPAIR_AGE]


@dataclass
class BatchScheduler:
    """Scores and records the batches of one call, and keeps `index` up to date.

    Without `has_destination`, nobody receives the past cutoffs of a panel.
    """

    store: Store
    index: RowIndex
    service: ServiceRows
    score: Callable[[Batch], ScoredBatch]
    has_destination: bool
    recorded: dict[str, RecordedBatch] = field(default_factory=dict)

    def resume_deliveries(self) -> None:
        """Take over the batches that an earlier call recorded and did not deliver."""
        for event in self.index.undelivered:
            if batch := read_batch(self.store, event):
                self.recorded[event.name] = batch
            if not self._is_received(event):
                self._update_index(event, self.index.rows.filter(pl.col(BATCH) == event.name))

    def repair_batches(self, events: list[BatchEvent]) -> None:
        """Score the fallback's batches again, and record those that now pass their checks.

        While the feed is broken, this costs three batches: the newest two, and one by rotation.
        """
        as_of = self.service.batch.data.as_of
        oldest = as_of - MAX_REPAIR_AGE
        recent = [n for n in self.index.fallbacks if get_batch(self.store, n).as_of >= oldest]
        self.index = replace(self.index, fallbacks=recent)
        probes = [*events[-2:], events[as_of // DAY % len(events)]] if events else []
        if not any(map(self._score_repaired, {e.number: e for e in probes}.values())):
            return
        for event in events:
            if scored := self._score_repaired(event):
                self._record(scored)

    def score_batch(self, batch: Batch) -> None:
        self._record(self.score(replace(batch, history=self.index.select_others(batch.name))))

    def repeat_batches(self, champion: str, *, may_replace: bool) -> list[Finding]:
        """With nothing due, take the batches of an earlier call, so that a retry loses nothing.

        With `may_replace`, the newest is scored again for the same time or a new `champion`.
        """
        store, data = self.store, self.service.batch.data
        last = store.find_last(DeliveryEvent) or store.find_last(BatchEvent)
        is_past = last is not None and data.as_of < last.as_of
        delivered_at, events = self._find_earlier_call(is_past=is_past)
        for event in events:
            stored, batch = read_batch(store, event), self.service.select_owned(event.name)
            is_complete = event.last <= data.due_until
            is_newest = not is_past and event is events[-1] and event.is_scheduled
            may_differ = delivered_at == data.as_of or event.model != champion
            if stored and is_complete and not (may_replace and is_newest and may_differ):
                self.recorded[event.name] = stored
            elif not batch.rows.height:
                continue
            elif is_complete and not is_past:
                self.score_batch(batch)
            else:
                # A look at the past must not supersede what was delivered.
                scored = self.score(make_batch(data, batch.rows))
                self.recorded[event.name] = record_batch(store, scored)
        if delivered_at == data.as_of or self.index.undelivered or not self.recorded:
            return []
        message = f"No row is new. These rows were delivered at {format_timestamp(delivered_at)}."
        return [Finding("coverage", "warn", None, message)]

    def _find_earlier_call(self, *, is_past: bool) -> tuple[int, list[BatchEvent]]:
        """Return the time and the batches of the last call on this local day.

        For a past time, it is the call for exactly that time, or else the newest row's batch.
        """
        store, data = self.store, self.service.batch.data

        def is_same_day(time: int) -> bool:
            times = to_local_datetimes(pl.Series([time, data.as_of]), data.spec.rows.timezone)
            return times.dt.date().n_unique() == 1

        since = data.as_of if is_past else data.as_of - 2 * DAY
        for delivery in reversed(store.find_events(DeliveryEvent, "as_of", since, data.as_of)):
            events = [get_batch(store, number) for number in delivery.batches]
            if is_same_day(delivery.as_of) and any(event.is_scheduled for event in events):
                return delivery.as_of, events
        for name in self.service.owners.drop_nulls().tail(1):
            event = store.find_events(BatchEvent, "name", name)[-1]
            if event.is_scheduled and (is_past or is_same_day(event.as_of)):
                return event.as_of, [event]
        return data.as_of, []

    def _score_repaired(self, event: BatchEvent) -> ScoredBatch | None:
        batch = self.service.select_owned(event.name)
        if not batch.rows.height:
            return None
        scored = self.score(replace(batch, history=self.index.select_others(batch.name)))
        return None if any(finding.status == "fail" for finding in scored.findings) else scored

    def _record(self, scored: ScoredBatch) -> None:
        batch, store = scored.batch, self.store
        earlier = {event.number for event in store.find_events(BatchEvent, "name", batch.name)}
        self.recorded[batch.name] = recorded = record_batch(store, scored)
        if (event := recorded.event).number in earlier:
            return
        fallbacks = [number for number in self.index.fallbacks if number not in earlier]
        fallbacks += [event.number] if scored.is_faulty else []
        self.index = replace(self.index.add_undelivered(event), fallbacks=fallbacks)
        entries = build_entries(batch.rows, batch.data.spec, scored.queued, ~scored.deferred)
        self._update_index(event, entries)

    def _update_index(self, event: BatchEvent, entries: pl.DataFrame) -> None:
        starts_cooldown = pl.col(STARTS_COOLDOWN) & self._is_received(event)
        self.index = self.index.replace_batch(event.name, entries.with_columns(starts_cooldown))

    def _is_received(self, event: BatchEvent) -> bool:
        data = self.service.batch.data
        return self.has_destination or not data.spec.is_panel or event.last >= int(data.time[-1])
