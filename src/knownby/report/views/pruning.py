"""The document for `prune`."""

from knownby.report.document import Document
from knownby.report.views.common import format_count, format_time
from knownby.results.status import PruneResult


def build_prune_document(result: PruneResult) -> Document:
    before = format_time(result.before)
    headline = f"No file from before {before} can be deleted."
    if result.files:
        files = format_count(result.files, "file")
        headline = f"Deleted {files} from before {before}, with {result.bytes:,} bytes."
    lead = [f"Models kept: {', '.join(result.kept_models)}."] if result.kept_models else []
    return Document("Prune", headline, "good", lead)
