"""Formatters and sections that several documents share. A section without data has no blocks."""

from collections.abc import Mapping, Sequence
from math import isfinite
from pathlib import Path

from knownby.findings import Finding
from knownby.report.document import (
    Block,
    Cell,
    Findings,
    Lines,
    Pairs,
    Section,
    Table,
    Text,
    format_number,
    is_missing,
)
lazy from knownby.results.development import FeatureDefinition
lazy from knownby.results.history import SearchEffort
lazy from knownby.results.records import TargetSummary
lazy from knownby.results.summary import (
    CalibrationSummary,
    Gain,
    GroupScore,
    IntervalCoverage,
    PolicyOutcome,
    ScoreSeries,
)


def drop_empty(*sections: Section) -> list[Section]:
    return [section for section in sections if section.blocks]


def build_table(rows: Sequence[Mapping[str, Cell]], highlight: Sequence[bool] = ()) -> list[Block]:
    """Return a table of `rows`, which map headings to cells, without its empty columns.

    `highlight` has a flag for each row. The list is empty if there are no rows.
    """
    if not rows:
        return []
    headings = [name for name in rows[0] if not all(is_missing(row[name]) for row in rows)]
    cells = [[row[name] for name in headings] for row in rows]
    return [Table(headings, cells, [index for index, flag in enumerate(highlight) if flag])]


def format_time(timestamp: str) -> str:
    """Format an ISO 8601 UTC timestamp to the minute, or as a date if it is midnight."""
    date, time = timestamp[:10], timestamp[11:16]
    return date if time == "00:00" else f"{date} {time} UTC"


def format_period(start: str, end: str) -> str:
    return f"{format_time(start)} to {format_time(end)}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_target(target: TargetSummary) -> str:
    return target.name if target.positive in {None, "1"} else f"{target.name} = {target.positive}"


def describe_health(failure_count: int, warning_count: int) -> str:
    if failure_count:
        return f"{format_count(failure_count, 'check')} failed"
    warnings = f", with {format_count(warning_count, 'warning')}" if warning_count else ""
    return f"nothing is broken{warnings}"


def describe_gain(gain: Gain) -> str:
    if not all(map(isfinite, gain.interval)):
        return "There are too few independent time blocks to estimate a confidence interval."
    low, high = map(format_number, gain.interval)
    return (
        f"The gain is {format_number(gain.difference)}, with an interval from {low} to {high}"
        f" over {gain.blocks} blocks of {gain.block}."
    )


def describe_search(search: SearchEffort) -> str:
    text = f"The search tried {format_count(search.settings_tried, 'configuration')}"
    text += f" in {format_count(search.experiments, 'experiment')}"
    if search.validation_looks:
        text += f", with {format_count(search.validation_looks, 'evaluation')} on validation rows"
    if search.gap is None or not isfinite(search.gap):
        return f"{text}."
    return (
        f"{text}. Selected at {format_number(search.chosen_score)}, the model later scored"
        f" {format_number(abs(search.gap))} {'worse' if search.gap > 0 else 'better'}."
    )


def describe_queue(policy: PolicyOutcome) -> str:
    if policy.kind == "abstain":
        return f"The policy abstains, and queues no row. {policy.reason}"
    limits = [f"the top {policy.top} of each cutoff"] if policy.top else []
    if policy.threshold:
        limits.append(f"probabilities of at least {format_number(policy.threshold)}")
    text, counts = f"The queue takes {', among '.join(limits) or 'every row'}.", policy.counts
    if not counts.alerts:
        return (
            f"{text} No row qualified, so it stayed empty and missed"
            f" {format_count(counts.misses, 'positive')}. Set `capacity` under [policy] to a row"
            " count to queue the top rows of each cutoff instead."
        )
    return (
        f"{text} It held {format_count(counts.alerts, 'row')} ({counts.fraction:.1%}), found"
        f" {format_count(counts.hits, 'positive')} and missed {counts.misses:,}."
    )


def build_findings_section(findings: Sequence[Finding], *, brief: bool = True) -> Section:
    return Section("Findings", [Findings(findings)] if findings else [], brief)


def build_files_section(**paths: Path | None) -> Section:
    items = {name: str(path) for name, path in paths.items() if path}
    return Section("Files", [Pairs(items)] if items else [], brief=True)


def build_over_time_section(series: ScoreSeries, metric: str) -> Section:
    return Section("Score over time", [Lines(series, "time", metric)] if series else [])


def build_steps_section(scores: Mapping[str, Sequence[float]]) -> Section:
    """Return a table of each forecast's score at about eight steps."""
    count = max(map(len, scores.values()), default=0)
    steps = sorted({*range(0, count, 1 + count // 8), count - 1}) if count else []
    rows = [{"step": n + 1} | {name: values[n] for name, values in scores.items()} for n in steps]
    return Section("By step", build_table(rows), brief=True)


def build_groups_section(groups: Sequence[GroupScore]) -> Section:
    rows: list[dict[str, Cell]] = [
        {
            "column": group.column,
            "value": group.value,
            "rows": group.rows,
            "score": group.score,
            "baseline": group.baseline,
            "mean error": group.bias,
            "mean absolute error": group.error,
            "queued": group.queued,
            "true positives": group.hits,
        }
        for group in groups
    ]
    return Section("By group", build_table(rows))


def build_features_section(features: Sequence[FeatureDefinition], *, brief: bool) -> Section:
    rows = [{"feature": f.name, "meaning": f.meaning, "available": f.available} for f in features]
    return Section(format_count(len(features), "feature"), build_table(rows), brief)


def build_calibration_section(
    calibration: CalibrationSummary | None, intervals: IntervalCoverage | None
) -> Section:
    if intervals:
        text = (
            f"Nominal coverage {intervals.nominal:.0%}; observed coverage {intervals.coverage:.1%}"
            f" on {intervals.rows:,} later rows; mean width {format_number(intervals.width)}."
        )
        return Section("Prediction intervals", [Text(text)])
    if not calibration:
        return Section("Calibration", [])
    scores = {"log_loss": calibration.log_loss, "brier": calibration.brier}
    blocks = [
        Text(f"Method: {calibration.method}, evaluated on {calibration.rows:,} later rows."),
        *build_table([{"metric": name, **values} for name, values in scores.items()]),
    ]
    if curves := calibration.curves:
        text = (
            f"Mean predicted probability {calibration.predicted_rate:.1%}; observed positive rate"
            f" {calibration.rate:.1%}."
        )
        chart = Lines(curves, "predicted probability", "observed positive rate", diagonal=True)
        blocks += [Text(text), chart]
    return Section("Calibration", blocks)


def build_queue_section(policy: PolicyOutcome | None, *tables: Block) -> Section:
    if not policy:
        return Section("Queue", [])
    outcome = Text(describe_queue(policy), "neutral" if policy.counts.alerts else "warn")
    return Section("Queue", [outcome, *tables])
