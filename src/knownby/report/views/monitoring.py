"""Documents for `monitor` and `drill`."""

from dataclasses import replace

from knownby.report.document import (
    Bar,
    Bars,
    Cell,
    Document,
    Lines,
    Pairs,
    Section,
    Text,
    Tone,
    format_number,
)
from knownby.report.views import common
from knownby.report.views.common import format_count
from knownby.report.views.forecast import build_forecast_sections
from knownby.results.service import BatchHistory, LabelledPeriod, MonitorResult
from knownby.results.simulation import DrillResult

_HARMFUL_LOSS_FRACTION = 0.02  # Of the score without faults.
_MAX_FAULT_BARS = 20
_MAX_BRIEF_FAULTS = 12


def build_monitor_document(result: MonitorResult) -> Document:
    statuses, performance = [finding.status for finding in result.findings], result.performance
    failures, warnings = statuses.count("fail"), statuses.count("warn")
    tone: Tone = "bad" if failures else "warn" if warnings else "good"
    state = common.describe_health(failures, warnings)
    lead = ["No prediction has a mature label yet, so performance cannot be measured."]
    sections = [common.build_findings_section(result.findings)]
    if estimate := result.estimate:
        text = (
            f"If the model is calibrated, {performance.metric} on the last {estimate.rows:,} rows"
            f" is {format_number(estimate.score)} +/- {format_number(estimate.error)} (two standard"
            " errors). This estimate cannot detect concept drift, and no gate uses it."
        )
        sections.append(Section("Estimate without labels", [Text(text)], brief=True))
    sections.append(_build_batches_section(result.batches))
    if period := performance.labelled:
        age_days = performance.labels_age_days or 0
        age = f"{int(age_days)} days old" if age_days >= 2 else "under two days old"
        lead = [
            f"The newest {performance.metric} is {age}: {format_number(period.scores['served'])},"
            f" against the baseline's {format_number(period.scores['baseline'])}, on"
            f" {period.rows:,} rows from {common.format_period(period.first, period.last)}. Later"
            " predictions have no mature labels."
        ]
        if not period.was_served:
            lead.append("No served prediction has a mature label yet, so these are held-out rows.")
        sections += [
            replace(section, title=f"{section.title}, to {period.last[:10]} ({age})")
            for section in _build_performance_sections(period, performance.metric)
        ]
    headline = f"{result.model} as of {common.format_time(result.as_of)}: {state}."
    command = "knownby retrain" if result.batches and not failures else "knownby score"
    return Document("Monitor", headline, tone, lead, common.drop_empty(*sections), command)


def _build_performance_sections(period: LabelledPeriod, metric: str) -> list[Section]:
    summary = period.summary
    actions = common.build_table(
        [
            {"group": a.part, "rows": a.rows, "score": a.score, "mean label": a.mean_label}
            for a in period.acted or ()
        ]
    )
    return [
        Section("Scores", [Pairs(period.scores), Text(common.describe_gain(summary.gain))]),
        *build_forecast_sections(summary.forecast, metric),
        common.build_over_time_section(summary.over_time, metric),
        common.build_calibration_section(summary.calibration, summary.intervals),
        common.build_queue_section(summary.policy),
        Section("Interventions", actions),
        common.build_groups_section(summary.groups),
    ]


def _build_batches_section(batches: list[BatchHistory]) -> Section:
    series = {
        "rows": [(batch.time, batch.rows) for batch in batches],
        "deferred": [(batch.time, batch.deferred) for batch in batches],
    }
    markers = {"fallback": [batch.time for batch in batches if batch.fallback]}
    return Section("Batches", [Lines(series, "batch", "rows", markers)] if len(batches) > 1 else [])


def build_drill_document(result: DrillResult) -> Document:
    faults = result.faults
    missed = [fault for fault in faults if not fault.caught]
    harmful_count = sum(f.damage > _HARMFUL_LOSS_FRACTION * abs(result.score) for f in missed)
    headline = f"The checks caught {len(faults) - len(missed)} of {len(faults)} faults."
    lead = [
        f"Without faults, {result.model} has {result.metric} {format_number(result.score)} on"
        f" {result.rows:,} {'held-out' if result.unseen else 'training'} rows up to"
        f" {common.format_time(result.last)}."
    ]
    if harmful_count:
        warning = (
            f"They missed {format_count(harmful_count, 'fault')} that cost over"
            f" {_HARMFUL_LOSS_FRACTION:.0%} of the score. Declare `range` or `words` for such a"
            " column, or `max_age` for a source."
        )
        lead.insert(0, warning)
    rows: list[dict[str, Cell]] = [
        {
            "fault": fault.name,
            "column": fault.column,
            "score": fault.score,
            "predictions changed": f"{fault.moved:.0%}",
            "caught": bool(fault.caught),
            "served by": fault.served_by,
            "served score": fault.served_score,
        }
        for fault in faults
    ]
    details = [
        {**row, "worst slice": fault.worst_slice, "finding": fault.by}
        for row, fault in zip(rows, faults, strict=True)
    ]
    bars = [
        Bar(
            f"{fault.name} {fault.column or ''}",
            fault.damage,
            "caught" if fault.caught else "missed",
        )
        for fault in faults[:_MAX_FAULT_BARS]
    ]
    largest = [
        Bars(bars, f"loss in {result.metric}"),
        *common.build_table(rows[:_MAX_BRIEF_FAULTS]),
    ]
    sections = common.drop_empty(
        Section("Largest losses", largest if faults else [], brief=True),
        Section("All faults", common.build_table(details)),
        common.build_findings_section(result.findings),
    )
    tone: Tone = "warn" if harmful_count else "good"
    return Document("Drill", headline, tone, lead, sections, "knownby monitor")
