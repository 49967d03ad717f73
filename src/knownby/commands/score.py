"""`score`: check, predict, rank, record and deliver the rows that are due."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import polars as pl

from knownby import clock
from knownby.checks.ignore import filter_ignored
from knownby.commands import file_rows
from knownby.commands.context import CommandContext
from knownby.data.columns import ORIGIN, PERIOD, TIME
from knownby.data.dataset import Dataset
from knownby.durations import format_timestamp
from knownby.errors import BadInput, KnownbyError
from knownby.findings import Finding
from knownby.io.sources import Frame
from knownby.io.writers import write_table
from knownby.io.zones import attach_zone
from knownby.results.service import (
    BatchDetails,
    BatchSummary,
    Card,
    ForecastScope,
    NoBatch,
    ScoreResult,
)
from knownby.serving import batches
from knownby.serving.delivery import (
    Destinations,
    RecordedBatch,
    deliver_batches,
    is_pruned,
    record_batch,
)
from knownby.serving.file_batches import attach_cooldowns, find_altered, serve_file
from knownby.serving.loader import LoadedModel, check_spec_edits, get_serving_deployment
from knownby.serving.output import build_empty_output
from knownby.serving.row_index import read_index, save_index
from knownby.serving.schedule import BatchScheduler, list_repairable_batches
from knownby.serving.scoring import Challenger, ScoredBatch, score_batch, to_challenger_warning
from knownby.store.events import StageEvent
from knownby.store.registry import get_model

MAX_CARDS_SHOWN = 50


def score_rows(
    context: CommandContext, file: Path | Frame | None, out: Path | None, *, catch_up: bool
) -> ScoreResult:
    """Score the rows of `file`, or else those that are due."""
    event, stage = get_serving_deployment(context.store, context.as_of)
    champion = context.load_model(event)
    destinations = Destinations(out, champion.spec.queue, context.inputs.directory)
    if champion.spec.forecast:
        result = _score_forecast(context, champion, stage, destinations, file)
    elif file is None:
        result = _score_due_rows(context, champion, stage, destinations, catch_up=catch_up)
    else:
        result = _score_file(context, champion, stage, destinations, file)
    edits = check_spec_edits(champion, context.resolved)
    findings = filter_ignored([*result.findings, *edits], champion.spec)
    ok = result.ok is not False and all(finding.status != "fail" for finding in findings)
    return replace(result, findings=findings, ok=ok)


def _score_due_rows(
    context: CommandContext,
    champion: LoadedModel,
    stage: StageEvent | None,
    destinations: Destinations,
    *,
    catch_up: bool,
) -> ScoreResult:
    store, spec, as_of = context.store, champion.spec, context.service_time
    # A panel's index says how much history to load.
    table = None if spec.is_panel else context.load_due_data(champion)
    index = read_index(store, spec, table)
    repairable, missed = list_repairable_batches(store, index, as_of), []
    if spec.is_panel and catch_up:
        missed = batches.list_missed_cutoffs(store, index, spec, as_of)
    since = min([*missed, *(event.first for event in repairable)], default=clock.NEVER)
    data = table or context.load_due_data(champion, since)
    service = batches.match_service_rows(store, index, data)
    score = _make_scorer(context, champion, stage, since)

    scheduler = BatchScheduler(store, index, service, score, not destinations.is_empty)
    scheduler.resume_deliveries()
    scheduler.repair_batches(repairable)
    for batch in batches.list_new_batches(store, service, missed):
        scheduler.score_batch(batch)
    findings = batches.check_row_age(champion, data)
    if not scheduler.recorded:
        findings += scheduler.repeat_batches(champion.id, may_replace=not catch_up)
    save_index(store, scheduler.index, as_of)

    if not scheduler.recorded:
        message = f"No row is due. The newest is of {format_timestamp(data.time[-1])}."
        findings = findings or [Finding("coverage", "warn", None, message)]
        return _score_nothing(context, champion, data, destinations.out, findings)
    recorded = sorted(scheduler.recorded.values(), key=lambda b: (b.event.last, b.event.number))
    output = pl.concat((batch.table for batch in recorded), how="diagonal_relaxed")
    deliver_batches(store, destinations, output, recorded, scheduler.index.undelivered, as_of)
    findings += batches.check_duplicates(service, min(batch.event.first for batch in recorded))
    result = _describe_batches(context, champion, recorded, destinations.out)
    return replace(result, findings=[*result.findings, *findings], load_table=output.clone)


def _score_file(
    context: CommandContext,
    champion: LoadedModel,
    stage: StageEvent | None,
    destinations: Destinations,
    file: Path | Frame,
) -> ScoreResult:
    """Score the rows of `file` in its order. For a panel, it lists entities."""
    spec, as_of = champion.spec, context.service_time
    if spec.is_panel:
        data = file_rows.load_file_dataset(
            champion, context.get_model_inputs(champion), file, as_of
        )
        rows = file_rows.select_newest_cutoff(data)
        own = data
        with suppress(BadInput):  # The file may replace an entity table that does not exist.
            own = context.load_due_data(champion)
    else:
        own = context.load_due_data(champion)
        data, rows = file_rows.read_table_rows(champion, own, file, as_of)
        if own.archive and (rows[TIME] < own.archive.start).any():
            own = context.load_model_data(champion, as_of)
            data, rows = file_rows.read_table_rows(champion, own, file, as_of)
    if not rows.height:
        finding = Finding("coverage", "warn", None, "The file has no rows.")
        return _score_nothing(context, champion, data, destinations.out, [finding])
    batch = replace(batches.make_batch(data, rows), is_current=spec.is_panel)
    index = read_index(context.store, spec, None if spec.is_panel else own)
    scored = _make_scorer(context, champion, stage, clock.NEVER)(attach_cooldowns(batch, index))
    altered = find_altered(batch, own.rows, file_rows.list_model_columns(champion))
    recorded = serve_file(context.store, index, scored, altered, destinations)
    return _describe_batches(context, champion, [recorded], destinations.out)


def _score_forecast(
    context: CommandContext,
    champion: LoadedModel,
    stage: StageEvent | None,
    destinations: Destinations,
    file: Path | Frame | None,
) -> ScoreResult:
    """Issue the whole path again. `file` stands in for the table, and fills no queue table."""
    store, as_of = context.store, context.service_time
    if file is None:
        data = context.load_model_data(champion, as_of)
    else:
        data = file_rows.load_file_dataset(
            champion, context.get_model_inputs(champion), file, as_of
        )
    batch = batches.make_forecast_batch(data, is_scheduled=file is None)
    recorded = record_batch(store, _make_scorer(context, champion, stage, clock.NEVER)(batch))
    due = [recorded.event] if file is None else []
    deliver_batches(store, destinations, recorded.table, [recorded], due, as_of)
    result = _describe_batches(context, champion, [recorded], destinations.out)
    assert result.details
    details = replace(result.details, forecast=_describe_forecast(batch))
    findings = [*result.findings, *batches.check_row_age(champion, data)]
    return replace(result, findings=findings, details=details)


def _describe_forecast(batch: batches.Batch) -> ForecastScope:
    rows, spec = batch.rows, batch.data.spec
    origin, last_period = (
        attach_zone(rows[name].top_k(1), spec.rows.timezone)[0].isoformat()
        for name in (ORIGIN, PERIOD)
    )
    return ForecastScope(rows.height // spec.forecast_horizon, origin, last_period)


def _make_scorer(
    context: CommandContext, champion: LoadedModel, stage: StageEvent | None, since: int
) -> Callable[[batches.Batch], ScoredBatch]:
    """Return a function that scores a batch. It loads the challenger on its first call."""
    load_challenger = cache(partial(_load_challenger, context, champion, stage, since))

    def score(batch: batches.Batch) -> ScoredBatch:
        challenger, warnings = load_challenger()
        scored = score_batch(context.store, champion, batch, challenger)
        return replace(scored, findings=[*scored.findings, *warnings])

    return score


def _load_challenger(
    context: CommandContext, champion: LoadedModel, stage: StageEvent | None, since: int
) -> tuple[Challenger | None, list[Finding]]:
    if not stage:
        return None, []
    try:
        loaded = context.load_model(get_model(context.store, stage.model))
        # Its features get any older history from the archive of the champion's dataset.
        data = None if loaded.spec == champion.spec else context.load_due_data(loaded, since)
    except KnownbyError as error:
        return None, [to_challenger_warning(stage.model, error)]
    return Challenger(loaded, stage, data), []


def _score_nothing(
    context: CommandContext,
    champion: LoadedModel,
    data: Dataset,
    out: Path | None,
    findings: list[Finding],
) -> ScoreResult:
    """Write `out` without rows, or its reader would work through an old queue again."""
    table = build_empty_output(champion, data)
    if out:
        context.store.call_after_commit(partial(write_table, table, out))
    no_batch = NoBatch(None, 0 if champion.model.task.has_queue else None)
    result = ScoreResult(champion.id, 0, 0, False, None, [], out, findings, no_batch=no_batch)
    return replace(result, load_table=table.clone)


def _describe_batches(
    context: CommandContext, champion: LoadedModel, recorded: list[RecordedBatch], out: Path | None
) -> ScoreResult:
    store, last = context.store, recorded[-1]
    event, files = last.event, last.event.files
    counted = [last] if champion.spec.is_panel else recorded
    summaries = [
        BatchSummary(e.name, e.rows, e.deferred, e.fallback, store.directory / e.files.predictions)
        for e in (batch.event for batch in recorded)
    ]
    cards = []
    if files.cards_file and not is_pruned(store, files.cards_file):
        cards = store.read_object(list[Card], files.cards_file)
    queued = sum(len(batch.details.queued or ()) for batch in counted)
    details = BatchDetails(
        name=event.name,
        served_by=last.details.served_by,
        challenger=last.details.challenger,
        first=format_timestamp(min(batch.event.first for batch in counted)),
        last=format_timestamp(event.last),
        queued=None if last.details.queued is None else queued,
        cards=cards[:MAX_CARDS_SHOWN],
        version=last.version,
        deferred_rows=context.locate(files.deferred_rows),
        cards_file=context.locate(files.cards_file),
    )
    failures = [f for b in recorded[:-1] for f in b.details.findings if f.status == "fail"]
    return ScoreResult(
        model=event.model,
        rows=sum(batch.event.rows for batch in counted),
        deferred=sum(batch.event.deferred for batch in counted),
        fallback=event.fallback,
        predictions=summaries[-1].predictions,
        batches=summaries,
        out=out,
        findings=list(dict.fromkeys([*last.details.findings, *failures])),
        ok=not any(summary.fallback for summary in summaries),
        details=details,
        load_table=last.table.clone,
    )
