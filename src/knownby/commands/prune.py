"""`prune`: delete the old files of batches and of models that can no longer serve."""

from collections.abc import Iterator
from dataclasses import astuple
from os import stat_result

from knownby.commands.context import CommandContext
from knownby.durations import DAY, WEEK, format_timestamp, parse_duration
from knownby.errors import BadInput
from knownby.results.status import PruneResult
from knownby.serving.performance import SCORED_PERIOD, find_first_champion
from knownby.serving.prediction_log import list_batches
from knownby.store import registry
from knownby.store.events import (
    BatchEvent,
    IndexEvent,
    Lineage,
    ModelEvent,
    MonitorEvent,
    PlanEvent,
)
from knownby.store.locking import lock_store
from knownby.store.pruning import PruneEvent
from knownby.store.transaction import Store


def prune_store(context: CommandContext, keep: object) -> PruneResult:
    """Record the deletion, and then delete. A process killed in between leaves only spare files.

    Other commands write files only under the ledger's lock, which both steps hold.
    """
    try:
        before = context.service_time - parse_duration(keep)
    except BadInput as error:
        raise BadInput(f"--keep: {error.cause}", error.fix) from None
    directory, now, deleted = context.store.directory, context.store.now, {}
    if planned := _find_prunable_files(context.store, before):
        with lock_store(directory, now) as store:
            store.append(PruneEvent(sorted(planned), as_of=context.service_time))
        with lock_store(directory, now) as store:
            for name, status in _find_prunable_files(store, before).items():
                if name in planned and status.st_mtime_ns == planned[name].st_mtime_ns:
                    (directory / name).unlink()
                    deleted[name] = status.st_size
            # A command that read one of the files since the first event conflicts with this one.
            store.append(PruneEvent([], as_of=context.service_time))
    kept = sorted(_list_needed_models(context.store, before), key=lambda name: (len(name), name))
    return PruneResult(len(deleted), sum(deleted.values()), format_timestamp(before), kept)


def _find_prunable_files(store: Store, before: int) -> dict[str, stat_result]:
    """Return the files that only events before `before` name, and that nothing needs."""
    uses = [*_list_model_files(store, before), *_list_batch_files(store, before)]
    names = {name for name, _ in uses} - {name for name, is_needed in uses if is_needed}
    root = store.directory.resolve()
    paths = {name: (root / name).resolve() for name in names}
    # A name that passes through a symbolic link, or leaves the store, resolves to another path.
    return {
        name: path.stat()
        for name, path in paths.items()
        if path == root / name and path.is_relative_to(root) and path.is_file()
    }


def _list_needed_models(store: Store, before: int) -> set[str]:
    """Return the models that are new, have served since `before`, or can serve next."""
    models, state = store.list_events(ModelEvent), registry.get_deployment(store)
    names = {event.id for event in models if event.as_of >= before or event is models[-1]}
    names |= {e.model for e in registry.list_deployment_events(store) if e.as_of >= before}
    names |= {promotion.model for promotion in state.promotions[-2:]}
    names |= set(filter(None, [state.challenger, registry.get_deployment(store, before).champion]))
    for plan in {event.plan for event in models if event.id in names}:
        first = find_first_champion(store, plan)
        names |= {registry.get_newest_of_plan(store, plan).id, *([first.id] if first else [])}
    return names


def _list_model_files(store: Store, before: int) -> Iterator[tuple[str, bool]]:
    """Yield each file of a model or a plan, and whether that needs it."""
    needed, plans = _list_needed_models(store, before), store.list_events(PlanEvent)
    lineages: list[tuple[Lineage, bool]] = [
        *((event.lineage, event.id in needed) for event in store.list_events(ModelEvent)),
        *((plan.lineage, plan.as_of >= before or plan is plans[-1]) for plan in plans),
    ]
    for lineage, is_needed in lineages:
        for name in (lineage.artifact_file, lineage.snapshot_file, lineage.probe_file):
            yield name, is_needed


def _list_batch_files(store: Store, before: int) -> Iterator[tuple[str, bool]]:
    """Yield each file of a batch or of the row index, and whether that needs it."""
    indexes, batches = store.list_events(IndexEvent), list_batches(store)
    for index in indexes:
        is_needed = index.as_of >= before or index is indexes[-1]
        yield from ((segment.file, is_needed) for segment in index.segments)
    # The newest batches are what a repeated `score` returns, and the others are still to be sent.
    unfinished = {batch.number for batch in batches if batch.as_of >= batches[-1].as_of}
    unfinished |= {number for index in indexes[-1:] for number in index.undelivered}
    evidence = _list_needed_records(store, batches)
    for batch in store.list_events(BatchEvent):
        is_needed = batch.as_of >= before or batch.number in unfinished
        yield batch.record_file, is_needed or batch.number in evidence
        outputs = (*astuple(batch.files), batch.output_file, batch.details_file)
        yield from ((name, is_needed) for name in outputs if name)


def _list_needed_records(store: Store, batches: list[BatchEvent]) -> set[int]:
    """Return the batches that `monitor` or a trial will score, or whose faults a refit skips."""
    if not batches:
        return set()
    since = batches[-1].last - WEEK
    if (monitored := store.find_last(MonitorEvent)) and monitored.labels_age_days is not None:
        since -= int(monitored.labels_age_days * DAY) + SCORED_PERIOD
    state = registry.get_deployment(store)
    challenger, own = state.challenger, [b for b in batches if b.model == state.champion]
    # `[retrain] drop` compares each week with the champion's first.
    reference = {batch.number for batch in own if batch.first < own[0].first + WEEK}
    stages = {e.number for e in registry.list_trial_events(store, challenger)} if challenger else ()
    return reference | {
        batch.number
        for batch in batches
        if batch.last > since
        or batch.stage in stages
        or batch.fallback
        or batch.deferred
        or any(finding.status == "fail" for finding in batch.findings)
    }
