"""Render a document as Markdown, without its charts."""

import re
from collections.abc import Iterator, Sequence

from knownby.report.document import (
    Block,
    Document,
    Findings,
    Pairs,
    Table,
    Text,
    format_number,
    split_code_spans,
)

_MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>|#&~]|(?<!\w)_|_(?!\w)")


def render_markdown(document: Document) -> str:
    paragraphs = [f"# {_escape_text(document.title)}", f"**{_render_prose(document.headline)}**"]
    paragraphs += map(_render_prose, document.lead)
    for section in document.sections:
        rendered = ("\n".join(_render_block(block)) for block in section.blocks)
        if blocks := [text for text in rendered if text]:
            paragraphs += [f"## {_escape_text(section.title)}", *blocks]
    paragraphs += [f"Next: `{document.next}`"] if document.next else []
    return "\n\n".join(paragraphs) + "\n"


def _render_block(block: Block) -> Iterator[str]:
    match block:
        case Text(text):
            yield _render_prose(text)
        case Pairs(items):
            yield from (
                f"- {_escape_text(name)}: {_escape_text(format_number(value))}"
                for name, value in items.items()
            )
        case Findings():
            for finding in block.list_not_passed():
                column = f" ({_escape_text(finding.column)})" if finding.column else ""
                message = _render_prose(finding.message)
                yield f"- {finding.status}, `{finding.code}`{column}: {message}"
            if summary := block.summarize_passed():
                yield f"- {summary}"
        case Table(rows=rows) if rows:
            columns = block.format_columns()
            yield _render_row([column.name for column in columns])
            yield f"|{'|'.join('--:' if column.numeric else '---' for column in columns)}|"
            yield from map(_render_row, zip(*(column.cells for column in columns), strict=True))


def _render_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escape_text, cells))} |"


def _render_prose(text: str) -> str:
    spans = split_code_spans(" ".join(text.split()))
    return "".join(
        f"`{piece}`" if code else _MARKUP_PATTERN.sub(r"\\\g<0>", piece) for piece, code in spans
    )


def _escape_text(text: str) -> str:
    return _MARKUP_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))
