"""Record and collect what the status page shows. None of it reads the tables or a predictor."""

from contextlib import suppress
from functools import cache

import polars as pl

from knownby.commands.context import CommandContext
from knownby.commands.models import list_models
from knownby.data.columns import TIME
from knownby.durations import WEEK, format_timestamp
from knownby.errors import KnownbyError
from knownby.findings import Finding
from knownby.results.status import ServiceStatus
from knownby.serving.batch_statistics import measure_drift, select_drift_columns, summarize_batch
from knownby.store.events import BatchEvent, ModelEvent
from knownby.store.status import BatchStatisticsEvent, StatusEvent, WeeklyScoresEvent
from knownby.store.transaction import Store
from knownby.training.artifact import read_stored_table

MAX_BATCHES = 90
_JOB_CODES = ("step", "alert", "refit")


def record_findings(context: CommandContext, findings: list[Finding]) -> None:
    """Record the warnings and failures among `findings` as the open ones."""
    time, open_findings = (
        context.service_time,
        [f for f in findings if f.status in {"warn", "fail"}],
    )
    unique = {(f.code, f.column, f.status): f for f in open_findings}
    event = StatusEvent(format_timestamp(time)[:10], list(unique.values()), as_of=time)
    context.store.append_if_changed(event)


def list_job_failures(store: Store) -> list[Finding]:
    """Return the open findings that only the nightly job can clear."""
    event = store.find_last(StatusEvent)
    return [f for f in event.findings if f.code in _JOB_CODES] if event else []


def record_batch_statistics(context: CommandContext) -> None:
    """Summarise the newest batches that have no statistics yet."""
    store = context.store
    batches, done = _list_newest_batches(store), _read_statistics(store)
    if not (missing := [batch for batch in batches if batch.number not in done]):
        return
    models = {event.id: event for event in store.list_events(ModelEvent)}

    @cache
    def read_table(name: str) -> pl.DataFrame | None:
        with suppress(KnownbyError):  # It was pruned, or its loss is reported by `monitor`.
            return read_stored_table(store, name)
        return None

    @cache
    def list_inputs(model: str) -> list[str]:
        with suppress(KnownbyError):
            features = context.load_plan(models[model]).artifact.selection.features
            return select_drift_columns(features)
        return []

    for batch in missing:
        if (record := read_table(batch.record_file)) is None:
            continue
        lineage, since, drift = models[batch.model].lineage, batch.last - WEEK, {}
        if (probe := read_table(lineage.probe_file)) is not None:
            names = list_inputs(batch.model)
            tables = (read_table(b.record_file) for b in batches if since < b.last <= batch.last)
            parts = (t.select(TIME, *(n for n in names if n in t)) for t in tables if t is not None)
            week = pl.concat(parts, how="diagonal_relaxed").filter(pl.col(TIME) > since)
            drift = measure_drift(probe, week, names)
        statistics = summarize_batch(batch, record, lineage.target, context.spec, drift)
        store.append(BatchStatisticsEvent(batch.number, statistics, as_of=batch.as_of))


def collect_status(store: Store) -> ServiceStatus:
    state, statistics = list_models(store, None), _read_statistics(store)
    checked, scores = store.find_last(StatusEvent), store.find_last(WeeklyScoresEvent)
    numbers = (batch.number for batch in _list_newest_batches(store))
    return ServiceStatus(
        champion=state.champion,
        challenger=state.challenger,
        checked_at=format_timestamp(checked.as_of) if checked else None,
        findings=checked.findings if checked else [],
        changes=state.history,
        metric=scores.metric if scores else None,
        weekly_scores=scores.weeks if scores else [],
        batches=[statistics[number].statistics for number in numbers if number in statistics],
    )


def _list_newest_batches(store: Store) -> list[BatchEvent]:
    newest = {event.name: event for event in store.list_events(BatchEvent, limit=MAX_BATCHES)}
    return sorted(newest.values(), key=lambda event: (event.last, event.number))


def _read_statistics(store: Store) -> dict[int, BatchStatisticsEvent]:
    return {e.batch: e for e in store.list_events(BatchStatisticsEvent, limit=MAX_BATCHES)}
