"""Render a document as a standalone HTML page, or as a fragment for a notebook."""

from collections.abc import Mapping
from functools import cache

lazy import jinja2

from knownby.report.document import STATUS_TONES, Document, format_number, split_code_spans
lazy from knownby.report import charts

STATUS_LINK = frozendict(Status="index.html")


def render_page(document: Document, links: Mapping[str, str] = STATUS_LINK) -> str:
    """Return a complete HTML file without scripts or external resources.

    `links` maps the labels of its navigation bar to relative URLs.
    """
    return _create_environment().get_template("page.html").render(document=document, links=links)


def render_fragment(document: Document) -> str:
    """Return an HTML fragment with scoped styles that inherits the host page's colours."""
    return _create_environment().get_template("fragment.html").render(document=document)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("knownby.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, tones=STATUS_TONES)
    environment.filters.update(
        number=format_number,
        split_code_spans=split_code_spans,
        kind=lambda block: type(block).__name__,
    )
    return environment
