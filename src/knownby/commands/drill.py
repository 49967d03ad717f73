"""`drill`: inject faults into a model's inputs, and measure their cost and their detection."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats, Mask
from knownby.checks.contract import get_row_context
from knownby.checks.fault_injection import list_faults
from knownby.commands.context import CommandContext
from knownby.data.columns import KNOWN, TIME
from knownby.data.dataset import Dataset
from knownby.durations import DAY, format_timestamp
from knownby.errors import Refused
from knownby.execution.executor import map_threads
from knownby.features.builder import FeatureCache, build_features, select_unaffected
from knownby.models.model import predict_rows
from knownby.results.simulation import DrillResult, FaultOutcome
from knownby.serving.batch_checks import check_batch
from knownby.serving.batches import Batch
from knownby.serving.fallback import choose_serving, list_usable_baselines
from knownby.serving.fallback_evidence import Evidence
from knownby.serving.loader import LoadedModel
from knownby.store.events import DrillEvent
from knownby.store.registry import get_model_or_champion
from knownby.training.summary import list_groups

MAX_ROWS = 2000
MIN_UNSEEN_ROWS = 100
MIN_GROUP_ROWS = 20


@dataclass(frozen=True)
class InjectedFault:
    name: str
    column: str | None
    data: Dataset
    rows: pl.DataFrame


def run_drill(context: CommandContext) -> DrillResult:
    loaded = context.load_model(get_model_or_champion(context.store))
    data = context.load_model_data(loaded, context.as_of)
    evaluation = loaded.select_latest(data, MAX_ROWS)
    is_unseen = len(evaluation.y) >= MIN_UNSEEN_ROWS
    evaluation = evaluation if is_unseen else loaded.select_latest(data, MAX_ROWS, unseen=False)
    if not len(evaluation.y):
        raise Refused("There are no labelled rows to drill on.", "Check --as-of.")
    rows, metric, cache = evaluation.rows, evaluation.metric, FeatureCache()
    healthy = check_batch(loaded, Batch("", data, rows, rows[TIME]), cache)
    evidence = Evidence(context.store, loaded)
    for baseline in (loaded.artifact.fallback, *loaded.artifact.other_baselines):
        build_features(data, baseline.features, rows, cache=cache)
    failures = [finding for finding in healthy.findings if finding.status == "fail"]
    known = {(finding.code, finding.column) for finding in failures}
    groups = [group for group in list_groups(evaluation) if group[2].sum() >= MIN_GROUP_ROWS]

    def measure_damage(predicted: Floats, mask: Mask | None = None) -> float:
        return metric.compute_gain(
            evaluation.score(healthy.predicted, mask), evaluation.score(predicted, mask)
        )

    def measure_fault(fault: InjectedFault) -> FaultOutcome:
        unaffected = select_unaffected(cache, data, rows, fault.data, fault.rows)
        batch = Batch("", fault.data, fault.rows, rows[TIME])
        broken = check_batch(loaded, batch, unaffected)
        serving = choose_serving(evidence, batch, broken, unaffected)
        baselines = list_usable_baselines(loaded, batch)
        values = (p.values for p in predict_rows(baselines, fault.data, fault.rows, unaffected))
        baseline = max(values, key=evaluation.compute_signed_score)
        served = serving.name, evaluation.score(serving.predicted), evaluation.score(baseline)
        predicted = broken.predicted
        codes = [
            f.code
            for f in broken.findings
            if f.status == "fail" and (f.code, f.column) not in known
        ]
        losses = {
            f"{c} = {v} ({mask.sum():,} rows)": measure_damage(predicted, mask)
            for c, v, mask in groups
        }
        worst = max(
            (name for name in losses if losses[name] > 0), key=losses.__getitem__, default=None
        )
        changed = loaded.model.task.is_changed(
            healthy.predicted, predicted, evaluation.y, metric.name
        )
        cost = evaluation.score(predicted), measure_damage(predicted), float(changed.mean())
        return FaultOutcome(
            fault.name, fault.column, *cost, worst, bool(codes), next(iter(codes), None), *served
        )

    _ = evidence.fold_models  # Fitted once, before the threads need them.
    faults = map_threads(measure_fault, list(inject_faults(loaded, data, rows)), "Injecting faults")
    faults.sort(key=lambda fault: -np.nan_to_num(fault.damage))
    caught_count = sum(fault.caught for fault in faults)
    context.store.append_if_changed(
        DrillEvent(loaded.id, len(faults), caught_count, as_of=data.as_of)
    )
    first, last = map(format_timestamp, evaluation.time[[0, -1]])
    score = evaluation.score(healthy.predicted)
    return DrillResult(
        loaded.id, metric.name, score, rows.height, first, last, is_unseen, faults, failures
    )


def inject_faults(
    loaded: LoadedModel, data: Dataset, rows: pl.DataFrame
) -> Iterator[InjectedFault]:
    """Yield the tables as each known fault would leave them from the first of `rows` on."""
    contract, spec = loaded.artifact.contract, data.spec
    early, context = (
        data.rows.head(data.rows.height // 10 + 2),
        get_row_context(rows, spec.entity_columns, data),
    )
    for fault in list_faults(contract.columns, rows, context, early=early):
        yield InjectedFault(fault.name, fault.column, data, fault.inject(rows))
    start = data.get_cutoffs(rows)[0] - (spec.rows.every or 0)
    for name, events in data.sources.items():
        before = events.transform(partial(_drop_events, start), start)
        yield InjectedFault(
            "dead_feed", name, replace(data, sources={**data.sources, name: before}), rows
        )
        if profile := contract.sources.get(name):
            since = events.select_period(start - clock.INSTANT, clock.NEVER)
            for fault in list_faults(
                profile, since, get_row_context(since, spec.get_join_keys(name), data)
            ):
                sources = {
                    **data.sources,
                    name: before.append(fault.inject(since)),
                }
                column = ".".join(filter(None, (name, fault.column)))
                yield InjectedFault(fault.name, column, replace(data, sources=sources), rows)
    if contract.ages:
        # Labels that reach the table once a day, at midnight.
        records = data.records.with_columns(pl.col(KNOWN) + (-pl.col(KNOWN)) % DAY)
        yield InjectedFault(
            "day_old", loaded.model.target.name, replace(data, records=records), rows
        )


def _drop_events(start: int, events: pl.DataFrame) -> pl.DataFrame:
    return events.filter(pl.col(TIME) < start)
