"""Documents for `try` and `log`."""

from math import isfinite

from knownby.report.document import Bar, Bars, Cell, Document, Pairs, Section, Tone, format_number
from knownby.report.views import common
lazy from knownby.results.development import TryResult
lazy from knownby.results.history import LogResult

_TITLE = "Experiment log"


def build_try_document(result: TryResult) -> Document:
    experiment, log = result.experiment, result.log
    is_kept = experiment.decision == "keep"
    headline = f"{experiment.id} is {'kept' if is_kept else 'rejected'}: {experiment.change}"
    reason = f"{experiment.reason} It was compared with {result.against}."
    lead = [reason, common.describe_search(result.search)]
    if is_kept:
        lead.append("It overrides the spec until you edit that key there.")
    findings = common.build_findings_section(result.findings)
    sections = common.drop_empty(findings, build_experiments_section(log))
    tone: Tone = "good" if is_kept else "neutral"
    return Document(
        _TITLE, headline, tone, lead + _describe_stop(log), sections, _get_next_command(log)
    )


def build_log_document(result: LogResult) -> Document:
    kept = [experiment for experiment in result.experiments if experiment.decision != "reject"]
    if not kept:
        return Document(_TITLE, "There are no experiments yet.", "neutral", next="knownby run")
    best = kept[-1]
    headline = f"The best so far is {best.id}, with {best.metric} {format_number(best.mean)}."
    lead, sections = _describe_stop(result), [build_experiments_section(result)]
    return Document(_TITLE, headline, "neutral", lead, sections, _get_next_command(result))


def build_experiments_section(log: LogResult, *, brief: bool = True) -> Section:
    if not log.experiments:
        return Section("Experiments", [])
    metric, bars = log.experiments[-1].metric, []
    rows: list[dict[str, Cell]] = []
    for experiment in log.experiments:
        mean, deviation = experiment.mean, experiment.standard_deviation
        rows.append(
            {"id": experiment.id, "date": experiment.date, "change": experiment.change}
            | {"mean": mean, "std": deviation, "validation": experiment.validation}
            | {"decision": experiment.decision}
        )
        if experiment.metric == metric and isfinite(mean):
            label, margin = f"{experiment.id} {experiment.change}", deviation or 0
            bars.append(Bar(label, mean, experiment.decision, mean - margin, mean + margin))
    chart = [Bars(bars, f"{metric}, mean and standard deviation over folds")] if bars else []
    reasons = Pairs({experiment.id: experiment.reason for experiment in log.experiments})
    return Section("Experiments", [*chart, *common.build_table(rows), reasons], brief)


def _describe_stop(log: LogResult) -> list[str]:
    return [f"Stop the search. {log.stop}"] if log.stop else []


def _get_next_command(log: LogResult) -> str:
    return "knownby final" if log.stop else "knownby try KEY=VALUE, or knownby final"
