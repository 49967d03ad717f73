"""The document for `nightly`."""

from knownby.report.document import Document, Section
from knownby.report.views import common
from knownby.report.views.serving import build_score_document
from knownby.results.nightly import NightlyResult

_ACTION_TEXTS = frozendict(
    retrain="was trained",
    reject="was rejected",
    stage="now runs in shadow",
    unstage="left the shadow trial",
    promote="is now the champion",
    rollback="was rolled back",
)


def build_nightly_document(result: NightlyResult) -> Document:
    document, outcome = build_score_document(result.score), result.lifecycle
    failed = [str(finding.column) for finding in result.score.findings if finding.code == "step"]
    headline = document.headline
    if failed:
        headline = f"Failed: {', '.join(failed)}. {'' if 'score' in failed else headline}".strip()
    lead = [*document.lead]
    lead += (f"{a.model} {_ACTION_TEXTS[a.action]}. {a.reason}" for a in outcome.actions)
    if outcome.action != "promote":
        lead.append(f"{outcome.champion} is the champion.")
    sections: list[Section] = [s for s in document.sections if s.brief and s.title != "Files"]
    files = common.build_files_section(
        predictions=result.score.predictions, copy=result.score.out, status=result.status_page
    )
    tone = document.tone if result.score.ok else "bad"
    return Document("Nightly job", headline, tone, lead, common.drop_empty(*sections, files))
