"""The status page: the state of the service, and its recent history."""

from collections.abc import Sequence

from knownby.durations import format_timestamp
from knownby.report.document import (
    Bar,
    Bars,
    Block,
    Cell,
    Document,
    Findings,
    Lines,
    Section,
    Span,
    Spans,
    Text,
    Tone,
    format_number,
)
from knownby.report.views import common
from knownby.report.views.common import format_count, format_time
from knownby.results.history import DeploymentChange
from knownby.results.status import BatchStatistics, ServiceStatus

type _Series = dict[str, list[tuple[str, float | None]]]

_MAX_CHAMPIONS = 8
_MAX_MARKERS = 15
_MAX_DRIFT_BARS = 10
_MAX_DRIFT_LINES = 4
_MAX_CLASS_LINES = 6


def build_status_document(status: ServiceStatus) -> Document:
    changes = [change for change in status.changes if change.event in {"promote", "rollback"}]
    statuses = [finding.status for finding in status.findings]
    failures, warnings = statuses.count("fail"), statuses.count("warn")
    tone: Tone = "bad" if failures else "warn" if warnings else "good"
    state = common.describe_health(failures, warnings)
    lead, command = [], ""
    if status.checked_at:
        lead.append(f"Checked as of {format_time(status.checked_at)}.")
    else:
        state, tone, command = "it has not been checked yet", "neutral", "knownby monitor"
    headline = f"{status.champion} is live: {state}."
    if not status.champion:
        headline, command = "No model is live yet.", ""
    if status.batches:
        last = status.batches[-1]
        rows = format_count(last.rows, "row")
        lead.append(f"The newest batch, of {format_time(last.time)}, has {rows}.")
    if status.challenger:
        lead.append(f"{status.challenger} runs in shadow.")
    sections = common.drop_empty(
        Section("Open findings", [Findings(status.findings)] if status.checked_at else []),
        _build_score_section(status, changes),
        _build_predictions_section(status.batches, changes),
        _build_drift_section(status.batches),
        _build_queue_section(status.batches),
        _build_champions_section(status, changes),
    )
    return Document("Status", headline, tone, [" ".join(lead)] if lead else [], sections, command)


def _list_markers(changes: Sequence[DeploymentChange], since: str) -> dict[str, list[str]]:
    """Return the times of champion changes from `since`, unless they would hide the lines."""
    markers = {
        label: [c.as_of for c in changes[1:] if c.event == event and c.as_of >= since]
        for label, event in (("promotion", "promote"), ("rollback", "rollback"))
    }
    return {label: times for label, times in markers.items() if len(times) <= _MAX_MARKERS}


def _build_score_section(status: ServiceStatus, changes: Sequence[DeploymentChange]) -> Section:
    title, weeks = "Score over time", status.weekly_scores
    if not (weeks and status.metric):
        note = Text("No served prediction has been scored against a mature label yet.")
        return Section(title, [note] if status.batches else [])
    starts = [format_timestamp(week[0]) for week in weeks]
    series = {
        name: [(start, week[index]) for start, week in zip(starts, weeks, strict=True)]
        for index, name in enumerate(("served", "baseline"), 1)
    }
    text = (
        f"In the newest week with mature labels, from {starts[-1][:10]}, {status.metric} is"
        f" {format_number(weeks[-1][1])}, against the baseline's {format_number(weeks[-1][2])}."
    )
    chart = Lines(series, "week", status.metric, _list_markers(changes, starts[0]))
    return Section(title, [Text(text), chart])


def _build_predictions_section(
    batches: Sequence[BatchStatistics], changes: Sequence[DeploymentChange]
) -> Section:
    if not batches:
        return Section("Predictions over time", [])
    newest = batches[-1].predictions
    names = sorted(newest, key=newest.__getitem__, reverse=True)[:_MAX_CLASS_LINES]
    series = {name: [(b.time, b.predictions.get(name)) for b in batches] for name in names}
    markers = _list_markers(changes, batches[0].time)
    markers["fallback"] = [batch.time for batch in batches if batch.is_fallback]
    axis = "prediction" if "median" in newest else "fraction of predictions"
    return Section("Predictions over time", [Lines(series, "batch", axis, markers)])


def _build_drift_section(batches: Sequence[BatchStatistics]) -> Section:
    if not (measured := [batch for batch in batches if batch.drift]):
        return Section("Drift by column", [])
    newest = measured[-1].drift
    names = sorted(newest, key=newest.__getitem__, reverse=True)
    text = (
        "The distance between a week of each input and the model's later training rows, from 0 for"
        " the same distribution to 1 for no overlap. The largest come first."
    )
    bars = [Bar(name, newest[name]) for name in names[:_MAX_DRIFT_BARS]]
    axis = f"distance, week to {measured[-1].time[:10]}"
    blocks: list[Block] = [Text(text), Bars(bars, axis, from_zero=True)]
    if measured[1:]:
        largest = names[:_MAX_DRIFT_LINES]
        series = {name: [(b.time, b.drift.get(name)) for b in measured] for name in largest}
        blocks.append(Lines(series, "batch", "distance", from_zero=True))
    return Section("Drift by column", blocks)


def _build_queue_section(batches: Sequence[BatchStatistics]) -> Section:
    if not (limited := [batch for batch in batches if batch.capacity is not None]):
        series: _Series = {
            "queued": [(batch.time, batch.queued) for batch in batches],
            "scored": [(batch.time, batch.rows) for batch in batches],
        }
        has_queue = any(batch.queued is not None for batch in batches)
        return Section("Queue", [Lines(series, "batch", "rows")] if has_queue else [])
    queued, capacity = sum(b.queued or 0 for b in limited), sum(b.capacity or 0 for b in limited)
    text = (
        f"Over {len(limited):,} {'batches' if limited[1:] else 'batch'}, the queue took"
        f" {format_count(queued, 'row')} of a capacity of {capacity:,.0f}."
    )
    lines: _Series = {
        "queued": [(batch.time, batch.queued) for batch in limited],
        "capacity": [(batch.time, batch.capacity) for batch in limited],
    }
    chart = Lines(lines, "batch", "rows", from_zero=True)
    return Section("Queue against capacity", [Text(text), chart])


def _build_champions_section(status: ServiceStatus, changes: Sequence[DeploymentChange]) -> Section:
    if not (newest := changes[-_MAX_CHAMPIONS:]):
        return Section("Champion history", [])
    now = max(newest[-1].as_of, status.checked_at or "", *(b.time for b in status.batches[-1:]))
    ends = [*(change.as_of for change in newest[1:]), now]
    spans = [
        Span(c.model, "restored" if c.event == "rollback" else "promoted", c.as_of, end)
        for c, end in zip(newest, ends, strict=True)
    ]
    rows: list[dict[str, Cell]] = [
        {"model": c.model, "since": c.as_of[:10], "verdict": c.verdict, "override": c.override}
        for c in reversed(newest)
    ]
    blocks = [Spans(spans), *common.build_table(rows, [True])]
    if earlier := len(changes) - len(newest):
        blocks.append(Text(f"`knownby models` lists {format_count(earlier, 'earlier change')}."))
    return Section("Champion history", blocks)
