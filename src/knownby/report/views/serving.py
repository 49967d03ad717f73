"""The documents for `score` and `predict`."""

import re

from knownby.report.document import Document, Section, Text, Tone
from knownby.report.views import common
from knownby.report.views.common import format_count
from knownby.results.prediction import PredictResult
from knownby.results.service import Card, ScoreResult

_MINUTE_TIMESTAMP = re.compile(r"^(\d{4}-\d\d-\d\d[ T]\d\d:\d\d):00[+-]\d\d:\d\d$")


def build_score_document(result: ScoreResult) -> Document:
    findings = common.build_findings_section(result.findings)
    if not (details := result.details):
        headline = "There is nothing new to score."
        tone: Tone = "bad" if result.ok is False else "neutral"
        return Document("Batch", headline, tone, (), [findings], "knownby score FILE")
    rows = format_count(result.rows, "row")
    if result.fallback:
        headline = f"A data check failed, so a fallback ({details.served_by}) scored {rows}."
    else:
        queued = "" if details.queued is None else f", and queued {details.queued:,}"
        headline = f"{result.model} scored {rows}{queued}."
    times = dict.fromkeys(map(common.format_time, (details.first, details.last)))
    lead = [f"Row times: {' to '.join(times)}."]
    if scope := details.forecast:
        origin, last_period = map(_format_local_time, (scope.origin, scope.last_period))
        lead = [f"Forecast {scope.series:,} series from the origin {origin} through {last_period}."]
    if earlier := result.batches[:-1]:
        lead.append(f"Earlier batches also delivered: {len(earlier):,}.")
    if details.version > 1:
        lead.append(f"This is version {details.version} of the batch. Earlier versions are kept.")
    if result.deferred:
        lead.append(
            f"Deferred {format_count(result.deferred, 'row')} with too many missing values."
        )
    if details.challenger:
        lead.append(f"{details.challenger} predicted in shadow.")
    batches = common.build_table(
        [
            {"batch": b.name, "rows": b.rows, "deferred": b.deferred, "fallback": bool(b.fallback)}
            for b in result.batches
            if earlier
        ]
    )
    sections = common.drop_empty(
        findings,
        *map(_build_card_section, details.cards),
        Section("Batches", batches, brief=any(b.deferred or b.fallback for b in earlier)),
        common.build_files_section(
            predictions=result.predictions,
            copy=result.out,
            deferred=details.deferred_rows,
            cards=details.cards_file,
        ),
    )
    tone = "good" if result.ok else "bad"
    return Document("Batch", headline, tone, lead, sections, "knownby monitor")


def build_predict_document(result: PredictResult) -> Document:
    rows = format_count(result.rows, "row")
    headline = f"{result.model} predicted {rows}."
    if result.fallback:
        headline = f"A data check failed, so a fallback of {result.model} predicted {rows}."
    sections = common.drop_empty(
        common.build_findings_section(result.findings),
        common.build_files_section(predictions=result.out),
    )
    return Document("Predictions", headline, "good" if result.ok else "bad", (), sections)


def _format_local_time(timestamp: str) -> str:
    """Format an ISO time in its own zone, to the minute, or as a date if it is midnight."""
    return timestamp[:16].replace("T", " ").removesuffix(" 00:00")


def _build_card_section(card: Card) -> Section:
    row_key = ", ".join(
        f"{name} {_MINUTE_TIMESTAMP.sub(r'\1', str(value))}" for name, value in card.row.items()
    )
    comparable, (low, high) = card.comparable, card.uncertainty
    cases = "; ".join(
        f"{case.row} on {case.time[:10]} ({'positive' if case.positive else 'negative'})"
        for case in comparable.cases
    )
    summary = (
        f"Of {comparable.rows} comparable past cases, {comparable.positive} were positive (interval"
        f" for the positive rate: {low:.0%} to {high:.0%}). Nearest: {cases}."
    )
    evidence = [" ".join(filter(None, (e.text, e.trend, e.recency))) for e in card.evidence]
    blocks = [Text(text) for text in [*evidence, summary]]
    if card.missing:
        blocks.append(Text(f"Missing: {', '.join(card.missing)}.", "warn"))
    return Section(f"{row_key}: probability {card.prediction:.0%}", blocks)
