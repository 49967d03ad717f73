"""`monitor`: check the live system, first without labels and then with the mature ones."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from knownby.checks.contract import check_freshness
from knownby.checks.ignore import filter_ignored
from knownby.checks.integrity import check_label_coverage
from knownby.checks.mismatch import find_mismatches
from knownby.commands.context import CommandContext
from knownby.data.cleaning import check_labels
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.forecast_rows import rebuild_forecast_rows
from knownby.data.identity import KEY, compute_row_keys
from knownby.durations import DAY, WEEK, describe_duration, format_timestamp
from knownby.errors import Refused
from knownby.features.builder import FeatureCache, build_features
from knownby.features.definitions import uses_history
from knownby.findings import Finding
from knownby.models.model import Model
from knownby.results.service import BatchHistory, MonitorResult, ScoreEstimate
from knownby.serving.batch_checks import check_batch
from knownby.serving.batches import Batch, check_row_age
from knownby.serving.loader import LoadedModel, check_spec_edits, get_serving_deployment
from knownby.serving.performance import find_first_champion, measure_performance
from knownby.serving.prediction_log import (
    CHAMPION,
    drop_pruned_batches,
    list_batches,
    read_records,
)
from knownby.store.events import BatchEvent, ModelEvent, MonitorEvent, PromoteEvent
from knownby.store.registry import list_deployment_events
from knownby.store.transaction import Store
from knownby.training.artifact import describe_version_changes
from knownby.training.evaluation import EvaluationSet, choose_metric
from knownby.training.sampling import FAULTY, take_rows

RECOMPUTED_FRACTION = 0.01
MIN_RECOMPUTED_ROWS = 100
MAX_BATCHES_SHOWN = 90
_MIN_BATCHES_COMPARED = 30
_DRAW_COUNT = 30


def monitor_service(context: CommandContext) -> MonitorResult:
    store, now = context.store, context.service_time
    loaded = context.load_model(get_serving_deployment(store, context.as_of)[0])
    data = context.load_labelled_data(loaded)
    batches = _list_shown_batches(store, data.due_until)
    recent = [batch for batch in batches if batch.last > batches[-1].last - WEEK]
    findings = [
        *check_freshness(loaded.artifact.contract, data, [now]),
        *check_row_age(loaded, data),
        *check_spec_edits(loaded, context.resolved),
        *_check_versions(store, loaded, batches),
        *_check_service(loaded, now, batches, recent),
        *check_labels(data, loaded.model.target),
        *check_label_coverage(data),
    ]
    estimate = None
    # The refits of a plan share their inputs, so a new one is checked on its predecessor's batches.
    models = {e.id for e in store.list_events(ModelEvent) if e.plan == loaded.event.plan}
    if own := drop_pruned_batches(store, [batch for batch in recent if batch.model in models]):
        records = read_records(store, own, data).filter(pl.col(TIME) > batches[-1].last - WEEK)
        records = records.unique(KEY, keep="last", maintain_order=True)
        findings += _check_last_week(loaded, data, records)
        estimate = _estimate_score(loaded, records, data.fraction)
    first = _load_first_model(context, loaded)
    performance, scored = measure_performance(store, loaded, data, first)
    findings = filter_ignored(dict.fromkeys([*findings, *scored]), loaded.spec)
    ok = all(finding.status != "fail" for finding in findings)
    labels = performance.labels_through, performance.labels_age_days
    store.append_if_changed(MonitorEvent(loaded.id, ok, *labels, as_of=now))
    history = [
        BatchHistory(format_timestamp(b.last), b.model, b.rows, b.deferred, b.fallback)
        for b in batches
    ]
    return MonitorResult(
        ok, loaded.id, format_timestamp(now), history, estimate, performance, findings
    )


def _list_shown_batches(store: Store, due_until: int) -> list[BatchEvent]:
    """Return the newest batches up to `due_until`, if possible without decoding the older ones."""
    for since in (due_until - (MAX_BATCHES_SHOWN + 7) * DAY, None):
        batches = [batch for batch in list_batches(store, since) if batch.first <= due_until]
        if len(batches) >= _MIN_BATCHES_COMPARED:
            break
    return batches[-MAX_BATCHES_SHOWN:]


def _load_first_model(context: CommandContext, loaded: LoadedModel) -> Model | None:
    """Return the first champion of this model's plan, unless it is this model or does not load."""
    first = find_first_champion(context.store, loaded.event.plan)
    with suppress(Refused):  # It only gives a reference score, and serves nothing.
        return context.load_model(first).model if first and first.id != loaded.id else None
    return None


def _check_versions(
    store: Store, loaded: LoadedModel, batches: list[BatchEvent]
) -> Iterator[Finding]:
    """Check the libraries, and that the newest queue is the champion's or its predecessor's."""
    if changes := describe_version_changes(loaded.event.lineage):
        message = (
            f"Since {loaded.id} was trained, {changes}. It still gives its recorded predictions."
        )
        yield Finding("wrong_version", "warn", None, message)
    if not batches or (last := batches[-1]).model == loaded.id:
        return
    changes_since = [e for e in list_deployment_events(store) if e.number > last.number]
    promotions = [e.promotion for e in changes_since if isinstance(e, PromoteEvent)]
    # `nightly` promotes a validated refit after the batch, to serve from the next one.
    if not (promotions and all(promotion.validated for promotion in promotions)):
        message = f"The newest queue is from {last.model}, not {loaded.id}. Score again."
        yield Finding("wrong_version", "warn", None, message)


def _check_service(
    loaded: LoadedModel, now: int, batches: list[BatchEvent], recent: list[BatchEvent]
) -> Iterator[Finding]:
    """Check that scoring runs, on a normal number of rows, without a fallback."""
    if not batches:
        yield Finding("coverage", "skip", None, "Nothing has been scored yet.")
        return
    last, age = batches[-1], now - batches[-1].as_of
    interval = np.median(np.diff([batch.as_of for batch in batches[-30:]])) if batches[1:] else DAY
    if age > 2 * max(interval, loaded.spec.rows.every or DAY) and not loaded.spec.forecast:
        message = f"The last batch was scored {describe_duration(age)} ago. Check cron."
        yield Finding("stale", "warn", None, message)
    min_rows = min((batch.rows for batch in batches[-29:-1]), default=0)
    if len(batches) > 7 and last.rows < min_rows / 2:
        message = f"The last batch had {last.rows:,} rows, and earlier ones at least {min_rows:,}."
        yield Finding("coverage", "warn", None, message)
    if count := sum(batch.fallback for batch in recent):
        message = f"The baseline served {count} of the last {len(recent)} batches."
        yield Finding("fallback", "fail" if last.fallback else "warn", None, message)
    yield from (finding for finding in last.findings if finding.status == "fail")


def _check_last_week(
    loaded: LoadedModel, data: Dataset, records: pl.DataFrame
) -> Iterator[Finding]:
    """Run the batch checks on a week of rows, and compare a sample with the inputs as served."""
    rows, records = data.rows.filter(pl.col(TIME) >= records[TIME].min()), records.remove(FAULTY)
    if data.spec.forecast:
        records = records.filter(pl.col(TIME) == pl.col(TIME).max())
        rows = rebuild_forecast_rows(data, records[KEY])
    keys = compute_row_keys(rows, data.spec)
    batch = Batch("", data, rows, keys).select(keys.is_in(records[KEY].implode()).to_numpy())
    if not (row_count := batch.rows.height):
        yield Finding(
            "mismatch", "skip", None, "None of the served rows is in the table to recompute."
        )
        return
    served = batch.keys.to_frame().join(records, on=KEY, maintain_order="left")
    features = loaded.model.features
    # A week of history features would cost seven batches, so they are checked as served.
    history = {f: served[f.name] for f in features if uses_history(f) and f.name in served.columns}
    checked = check_batch(loaded, batch, FeatureCache(history))
    yield from (finding for finding in checked.findings if finding.column not in data.sources)
    count = max(int(RECOMPUTED_FRACTION * row_count), min(row_count, MIN_RECOMPUTED_ROWS))
    drawn = np.sort(np.random.default_rng(0).choice(row_count, count, replace=False))
    recomputed, served = build_features(data, features, take_rows(batch.rows, drawn)), served[drawn]
    compared = find_mismatches(recomputed, served, keys=served[KEY])
    passed = Finding("mismatch", "pass", None, f"{count:,} served rows recompute the same.")
    yield from [finding for finding in compared if finding.status == "fail"][:5] or [passed]


def _estimate_score(
    loaded: LoadedModel, records: pl.DataFrame, fraction: float
) -> ScoreEstimate | None:
    """Estimate the score if labels followed the predicted probabilities. It ignores drift."""
    if not loaded.model.task.has_queue or loaded.model.calibrator.method == "none":
        return None
    records = records.sort(TIME, maintain_order=True).tail(100_000)
    probability, random = records[CHAMPION].to_numpy(), np.random.default_rng(0)
    metric = choose_metric(loaded.spec, loaded.model.target, fraction)
    draws = ((random.random(len(probability)) < probability) * 1.0 for _ in range(_DRAW_COUNT))
    scores = np.array(
        [EvaluationSet(records, y, loaded.spec, metric).score(probability) for y in draws]
    )
    scores = scores[~np.isnan(scores)]
    if len(scores) < _DRAW_COUNT / 2:
        return None
    first, last = map(format_timestamp, records[TIME][[0, -1]])
    return ScoreEstimate(scores.mean(), 2 * scores.std(), records.height, first, last)
