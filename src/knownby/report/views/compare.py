"""The document for `compare`."""

from math import isfinite

from knownby.durations import SECOND, describe_duration
from knownby.report.document import Cell, Document, Pairs, Section, Table, Tone, format_number
from knownby.results.standalone import CompareResult
from knownby.stats.blocks import MIN_BLOCKS

_HEADLINES: frozendict[str, tuple[str, Tone]] = frozendict(
    better=("Better: {challenger} beats {champion}.", "good"),
    worse=("Worse: {challenger} loses to {champion}.", "bad"),
    tie=("Tie: {challenger} and {champion} do not differ significantly.", "neutral"),
    wait=("Wait: there is too little data to compare {challenger} with {champion}.", "warn"),
)


def build_compare_document(result: CompareResult) -> Document:
    template, tone = _HEADLINES[result.verdict]
    headline = template.format(challenger=result.challenger, champion=result.champion)
    rows = [
        ("champion", result.champion, result.scores.champion),
        ("challenger", result.challenger, result.scores.challenger),
    ]
    blocks = Table(["Role", "Column", result.metric], rows), _build_sample_pairs(result)
    lead = [_describe_gain(result), *_list_caveats(result)]
    return Document("Compare", headline, tone, lead, [Section("Scores", blocks, brief=True)])


def _describe_gain(result: CompareResult) -> str:
    if not result.rows:
        return "No row has both a label and two predictions yet."
    if not isfinite(result.difference):
        return f"{result.metric} is not defined on these rows: it needs labels of both classes."
    gain = f"The challenger's gain in {result.metric} is {format_number(result.difference)}"
    bounds = zip(("at least", "at most"), result.interval, strict=True)
    limits = [f"{side} {format_number(bound)}" for side, bound in bounds if isfinite(bound)]
    if not limits:
        return f"{gain}, over too short a period for a confidence interval."
    return f"{gain} (confidence interval: {', '.join(limits)})."


def _list_caveats(result: CompareResult) -> list[str]:
    caveats = []
    if result.unpredicted:
        caveats.append(f"Labelled rows excluded for lack of a prediction: {result.unpredicted:,}.")
    if result.immature:
        caveats.append(
            f"Labels that arrived while neighbouring labels are pending: {result.immature:,}."
            " Early labels may be a biased sample, so consider excluding the newest rows."
        )
    if result.verdict == "wait":
        caveats.append("Compare again when more labels have arrived.")
    if result.sequential and result.verdict == "wait" and result.blocks < MIN_BLOCKS:
        caveats.append(f"A gain must hold over {MIN_BLOCKS} blocks of a week or more.")
    if not result.sequential:
        caveats.append("This is valid for one test. To test as rows arrive, use `--sequential`.")
    return caveats


def _build_sample_pairs(result: CompareResult) -> Pairs:
    block = describe_duration(result.block_seconds * SECOND) if result.blocks > 1 else None
    items: dict[str, Cell] = {
        "Rows compared": result.rows,
        "Labels pending": result.pending,
        "Period": " to ".join(result.period) if result.period else None,
        "Positive class": result.positive,
        "Block length": block,
        "Alpha": f"{result.alpha:g}",
    }
    return Pairs({name: value for name, value in items.items() if value is not None})
