"""Write the status page, which links to all other pages of the store."""

from pathlib import Path, PurePosixPath

from knownby.commands.context import CommandContext
from knownby.commands.status import collect_status, record_batch_statistics, record_findings
from knownby.findings import Finding
from knownby.report.html import render_page
from knownby.report.views.status import build_status_document
from knownby.results.service import MonitorResult
from knownby.store.transaction import Store

STATUS_PAGE = "reports/index.html"
_PAGE_DIRECTORIES = ("reports", "dossier")
_PAGE_LABELS = frozendict(night="Batch", log="Experiments")


def publish_status(
    context: CommandContext, monitor: MonitorResult | None, findings: list[Finding]
) -> Path:
    """Record `findings` and those of `monitor` as the open ones, and write the status page."""
    record_findings(context, [*(monitor.findings if monitor else ()), *findings])
    record_batch_statistics(context)
    return write_status_page(context.store)


def link_page(store: Store, name: str) -> None:
    """Make sure that the status page exists, and links to the page `name` of this transaction."""
    if not all((store.directory / page).exists() for page in (name, STATUS_PAGE)):
        write_status_page(store, name)


def write_status_page(store: Store, *new_pages: str) -> Path:
    """Write the page from the ledger. `new_pages` are those that this transaction also writes."""
    names = set(new_pages)
    for directory in _PAGE_DIRECTORIES:
        names |= {f"{directory}/{p.name}" for p in (store.directory / directory).glob("*.html")}
    pages = map(PurePosixPath, names - {STATUS_PAGE})
    links = dict(map(_make_link, sorted(pages, key=lambda p: (p.parent.name != "reports", p))))
    page = render_page(build_status_document(collect_status(store)), links)
    return store.directory / store.publish_file(STATUS_PAGE, page.encode())


def _make_link(page: PurePosixPath) -> tuple[str, str]:
    """Return the label of `page`, and its URL from the status page."""
    label = _PAGE_LABELS.get(page.stem, page.stem.replace("-", " ").replace("_", " ").capitalize())
    if page.parent.name == "reports":
        return label, page.name
    return f"Dossier: {label.lower()}", f"../{page}"
