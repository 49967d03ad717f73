"""The document for `replay`."""

from math import isfinite

from knownby.durations import DAY, parse_duration
from knownby.report.document import Cell, Document, Lines, Section, Text, format_number
from knownby.report.views import common
from knownby.results.simulation import DelayOutcome, ReplayResult
from knownby.results.summary import Gain

_GAIN_LABEL = "gain over the first model"
_MAX_MISLEADING_DAYS = 60


def build_replay_document(result: ReplayResult) -> Document:
    first = result.delays[0]
    prefix = f"With labels {first.delay} late, the" if first.delay else "The"
    headline = f"{prefix} cheapest policy that ties with the best is `{first.recommended}`."
    lead = [
        f"{result.model} served {first.rows:,} rows from {common.format_time(result.start)},"
        f" {'with' if result.gate else 'without'} a gate, retrained on"
        f" {f'the last {result.window}' if result.window else 'all past rows'}."
    ]
    sections = [s for outcome in result.delays for s in _build_delay_sections(result, outcome)]
    by_step = {p.name: p.by_step for p in result.policies if p.by_step and p.delay == first.delay}
    sections.append(common.build_steps_section(by_step))
    sections += [common.build_findings_section(result.findings), _build_gain_section(result)]
    sections = common.drop_empty(*sorted(sections, key=lambda section: not section.brief))
    return Document("Replay", headline, "neutral", lead, sections, "knownby report")


def _build_delay_sections(result: ReplayResult, outcome: DelayOutcome) -> list[Section]:
    policies = [policy for policy in result.policies if policy.delay == outcome.delay]
    rows: list[dict[str, Cell]] = [
        {
            "policy": policy.name,
            result.metric: policy.score,
            "retrains": policy.retrains,
            "promotions": policy.promotions if result.gate else None,
            "rollbacks": policy.rollbacks if result.gate else None,
            _GAIN_LABEL: _format_gain(policy.against_first),
            "against the baseline": policy.against_baseline.verdict,
        }
        for policy in policies
    ]
    blocks = common.build_table(rows, [policy.name == outcome.recommended for policy in policies])
    references = (
        f"Without retraining, the first model scores {format_number(outcome.first_model)}. The best"
        f" baseline, {outcome.baseline}, scores {format_number(outcome.baseline_score)}."
    )
    blocks.append(Text(references))
    if outcome.lines:
        blocks += [Text("For the spec:"), *(Text(f"`{line}`") for line in outcome.lines)]
    charts = [Lines(outcome.over_time, "time", result.metric)]
    for policy in (policy for policy in policies if policy.retrains):
        series = {name: outcome.over_time[name] for name in (policy.name, "never")}
        charts.append(Lines(series, "time", result.metric, {"retrained": policy.retrained_at}))
    points = {p.name: [(p.retrains, p.against_first.difference)] for p in policies}
    charts.append(Lines(points, "retrains", _GAIN_LABEL))
    days = outcome.misleading_days[:_MAX_MISLEADING_DAYS]
    table = common.build_table(
        [{"day": d.day[:10], "shown": d.shown, "actual": d.actual} for d in days]
    )
    suffix = f", labels {outcome.delay} late" if outcome.delay else ""
    return [
        Section(f"Policies{suffix}", blocks, brief=True),
        Section(f"Score over time and by retrain count{suffix}", charts),
        Section(f"Days with a misleading dashboard{suffix}", table),
    ]


def _build_gain_section(result: ReplayResult) -> Section:
    series: dict[str, list[tuple[float, float]]] = {}
    for policy in result.policies if len(result.delays) > 1 else ():
        point = parse_duration(policy.delay) / DAY, policy.against_first.difference
        series.setdefault(policy.name, []).append(point)
    chart = Lines(series, "label delay in days", _GAIN_LABEL)
    return Section("Gain by label delay", [chart] if series else [])


def _format_gain(gain: Gain) -> str:
    low, high = gain.interval
    has_interval = isfinite(low) and isfinite(high) and low != high
    return f"{gain.verdict}, {low:+.3g} to {high:+.3g}" if has_interval else gain.verdict
