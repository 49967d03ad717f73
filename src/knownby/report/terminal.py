"""Render the brief sections of a document for the terminal.

Rich folds or truncates long words, so lines are wrapped here: paths and commands stay copyable.
"""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text as RichText

from knownby.report.document import (
    STATUS_TONES,
    Block,
    Document,
    Findings,
    Pairs,
    Table,
    Text,
    format_number,
)

STYLES = frozendict(good="green", neutral="", warn="yellow", bad="red")
MAX_WIDTH = 100  # Terminal columns. Longer lines of prose are hard to read.
GAP = "  "
CODE_PATTERN = re.compile(r"`[^`]+`")
WORD_PATTERN = re.compile(rf"(?:{CODE_PATTERN.pattern}|\S)+")
CONTROL_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def print_document(document: Document, console: Console) -> None:
    """Print the headline, the lead, the brief sections and the next command."""
    for line in _render_document(document, min(console.width, MAX_WIDTH)):
        line.rstrip()
        line.plain = line.plain.encode(console.encoding, "replace").decode(console.encoding)
        console.print(line, soft_wrap=True)


def render_text(document: Document) -> str:
    """Return the output of `print_document` at 80 columns, without colour."""
    file = io.StringIO()
    print_document(document, Console(file=file, width=80, color_system=None, force_jupyter=False))
    return file.getvalue()


def _render_document(document: Document, width: int) -> Iterator[RichText]:
    yield from _wrap_text(document.headline, width, f"bold {STYLES[document.tone]}")
    for paragraph in document.lead:
        yield from _wrap_text(paragraph, width)
    for section in document.sections:
        if not section.brief:
            continue
        blocks = [lines for block in section.blocks if (lines := list(_render_block(block, width)))]
        for index, lines in enumerate(blocks):
            yield RichText()
            if index == 0:
                yield from _wrap_text(section.title, width, "bold")
            yield from lines
    if document.next:
        yield RichText()
        yield RichText.assemble("Next: ", (_escape_controls(document.next), "bold cyan"))


def _render_block(block: Block, width: int) -> Iterator[RichText]:
    inner_width = width - len(GAP)
    match block:
        case Text(text, tone):
            yield from _prefix_lines(RichText(GAP), _wrap_text(text, inner_width, STYLES[tone]))
        case Pairs(items):
            names = [_escape_controls(name) for name in items]
            cell_width = max(map(cell_len, names), default=0)
            for name, value in zip(names, map(format_number, items.values()), strict=True):
                label = RichText.assemble(GAP, _pad_line(RichText(name, "dim"), cell_width), GAP)
                is_path = "/" in value or "\\" in value  # A path may contain spaces.
                lines = (
                    [RichText(_escape_controls(value))]
                    if is_path
                    else _wrap_text(value, width - label.cell_len)
                )
                yield from _prefix_lines(label, lines)
        case Table(rows=rows) if rows:
            yield from _render_table(block, inner_width)
        case Findings():
            for finding in block.list_not_passed():
                status = finding.status
                label = RichText.assemble(GAP, (status, STYLES[STATUS_TONES[status]]), GAP)
                column = f" ({finding.column})" if finding.column else ""
                text = f"{finding.code}{column}: {finding.message}"
                yield from _prefix_lines(label, _wrap_text(text, width - label.cell_len))
            yield from _prefix_lines(
                RichText(GAP), _wrap_text(block.summarize_passed(), inner_width, "dim")
            )


def _render_table(table: Table, width: int) -> Iterator[RichText]:
    columns = table.format_columns()
    texts = [[column.name, *column.cells] for column in columns]
    widths = _fit_column_widths(texts, width - len(GAP) * (len(columns) - 1))
    for index, row in enumerate(zip(*texts, strict=True), start=-1):
        highlighted = index in table.highlighted
        style = "dim" if index < 0 else "bold" if highlighted else ""
        wrapped = [
            _wrap_text(text, cell_width, style)
            for text, cell_width in zip(row, widths, strict=True)
        ]
        lines = [
            RichText(GAP).join(
                _pad_line(part, cell_width, align_right=column.numeric)
                for part, cell_width, column in zip(parts, widths, columns, strict=True)
            )
            for parts in zip_longest(*wrapped, fillvalue=RichText())
        ]
        # Bold is lost in a pipe, so a highlighted row also gets a prefix.
        yield from _prefix_lines(RichText("> " if highlighted else GAP), lines)


def _fit_column_widths(columns: Sequence[Sequence[str]], width: int) -> list[int]:
    """Narrow the widest column until all fit, but none below the width of its longest word."""

    def measure_width(texts: Sequence[str], inner_width: int) -> int:
        return max(
            (line.cell_len for text in texts for line in _wrap_text(text, inner_width)), default=0
        )

    widths = [measure_width(texts, width) for texts in columns]
    min_widths = [measure_width(texts, 0) for texts in columns]
    for _ in range(min(sum(widths) - width, sum(widths) - sum(min_widths))):
        shrinkable = (
            index for index, cell_width in enumerate(widths) if cell_width > min_widths[index]
        )
        widths[max(shrinkable, key=widths.__getitem__)] -= 1
    return widths


def _wrap_text(text: str, width: int, style: str = "") -> list[RichText]:
    """Wrap `text` at spaces outside backticks."""
    rows: list[str] = []
    for word in WORD_PATTERN.findall(_escape_controls(text)):
        if rows and cell_len(joined := f"{rows[-1]} {word}") <= width:
            rows[-1] = joined
        else:
            rows.append(word)
    lines = [RichText(row, style) for row in rows]
    for line in lines:
        line.highlight_regex(CODE_PATTERN, "cyan")
    return lines


def _prefix_lines(label: RichText, lines: Sequence[RichText]) -> Iterator[RichText]:
    """Prefix the first line with `label`, and indent the others by its width."""
    for index, line in enumerate(lines):
        yield RichText.assemble(" " * label.cell_len if index else label, line)


def _pad_line(line: RichText, cell_width: int, *, align_right: bool = False) -> RichText:
    space = " " * (cell_width - line.cell_len)
    return RichText.assemble(space, line) if align_right else RichText.assemble(line, space)


def _escape_controls(text: str) -> str:
    """Escape control characters, so that data cannot move the cursor or reorder a line."""
    return CONTROL_PATTERN.sub(
        lambda match: " " if match[0].isspace() else ascii(match[0])[1:-1], text
    )
