"""The document model and number formatting that all renderers share.

A view converts a result to a `Document`, which is rendered for the terminal, a page or a notebook.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, TypeIs

from knownby.findings import Finding

type Tone = Literal["good", "neutral", "warn", "bad"]
type Cell = str | int | float | bool | None
type Chart = Lines | Bars | Spans
type Block = Text | Pairs | Table | Findings | Chart

STATUS_TONES: Mapping[str, Tone] = frozendict(fail="bad", warn="warn", skip="neutral")
"""The finding statuses that are listed individually, most severe first."""


@dataclass(frozen=True)
class Text:
    """A paragraph. `Backticks` mark code."""

    text: str
    tone: Tone = "neutral"


@dataclass(frozen=True)
class Pairs:
    """Name and value pairs."""

    items: Mapping[str, Cell]


@dataclass(frozen=True)
class Column:
    """One formatted column of a `Table`."""

    name: str
    cells: Sequence[str]
    numeric: bool


@dataclass(frozen=True)
class Table:
    """Rows of cells. `highlighted` holds the indices of the rows to emphasize."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    highlighted: Collection[int] = ()

    def format_columns(self) -> list[Column]:
        by_column = zip(self.columns, *self.rows, strict=True)
        return [
            Column(str(name), format_column(cells), numeric=any(map(_is_right_aligned, cells)))
            for name, *cells in by_column
        ]


@dataclass(frozen=True)
class Findings:
    items: Sequence[Finding]

    def list_not_passed(self) -> list[Finding]:
        """Return the findings that did not pass, most severe first."""
        order = list(STATUS_TONES)
        not_passed = (item for item in self.items if item.status != "pass")
        return sorted(not_passed, key=lambda item: order.index(item.status))

    def summarize_passed(self) -> str:
        """Return a sentence that counts the passed checks, or "" if none passed."""
        count = sum(item.status == "pass" for item in self.items)
        if not count:
            return "" if self.items else "No findings."
        other = "other " if count < len(self.items) else ""
        return f"{count:,} {other}{'check' if count == 1 else 'checks'} passed."


@dataclass(frozen=True)
class Band:
    """A shaded interval around the first series of a chart, as (x, low, high) in ascending x."""

    name: str
    points: Sequence[tuple[str | float, float, float]]


@dataclass(frozen=True)
class Lines:
    """Named series of (x, y) points, with `x` and `y` naming the axes.

    The x values are ISO times or numbers, and a y of None or NaN leaves a gap. `markers` maps a
    label to the times at which to draw a vertical line. `diagonal` draws y = x.
    """

    series: Mapping[str, Sequence[tuple[str | float, float | None]]]
    x: str
    y: str
    markers: Mapping[str, Sequence[str]] = frozendict()
    diagonal: bool = False
    from_zero: bool = False
    band: Band | None = None


@dataclass(frozen=True)
class Bar:
    """A value, coloured by its `kind`, with an optional interval from `low` to `high`."""

    label: str
    value: float | None
    kind: str = ""
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Bars:
    """Horizontal bars in the given order, or dots if the bars would have similar lengths."""

    values: Sequence[Bar]
    axis: str
    from_zero: bool = False


@dataclass(frozen=True)
class Span:
    """An interval between two ISO times, coloured by its `kind`."""

    lane: str
    kind: str
    start: str
    end: str


@dataclass(frozen=True)
class Spans:
    """A timeline, with lanes in the order of their first span."""

    spans: Sequence[Span]


@dataclass(frozen=True)
class Section:
    """Pages render every section. The terminal renders the `brief` ones, without charts."""

    title: str
    blocks: Sequence[Block]
    brief: bool = False


@dataclass(frozen=True)
class Document:
    """The `headline` is the conclusion, and `next` is the command to run next."""

    title: str
    headline: str
    tone: Tone
    lead: Sequence[str] = ()
    sections: Sequence[Section] = ()
    next: str = ""


def format_number(value: Cell) -> str:
    """Format a single value: 0.7527, 28.31, 36,249, or "not defined"."""
    return format_column([value], missing="not defined")[0]


def format_column(cells: Sequence[Cell], missing: str = "\N{EN DASH}") -> list[str]:
    """Format `cells` with a common number of decimals, and None or NaN as `missing`."""
    floats = (cell for cell in cells if _is_number(cell) and not isinstance(cell, Integral))
    format_spec = _choose_float_format([abs(cell) for cell in floats if math.isfinite(cell)])

    def format_cell(cell: Cell) -> str:
        if is_missing(cell):
            return missing
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if isinstance(cell, Integral):
            return f"{cell:,}"
        return format(cell, format_spec) if _is_number(cell) else str(cell)

    return [format_cell(cell) for cell in cells]


def is_missing(cell: Cell) -> bool:
    return cell is None or cell != cell


def split_code_spans(text: str) -> list[tuple[str, bool]]:
    """Split `text` into (substring, is_code) pairs. An unpaired backtick is literal text."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        pieces[-2:] = ["`".join(pieces[-2:])]
    return [(piece, bool(index % 2)) for index, piece in enumerate(pieces) if piece]


def _choose_float_format(magnitudes: Sequence[float]) -> str:
    """Return a format with 4 significant digits at the median; below 1, at least 4 decimals."""
    largest = max(magnitudes, default=0)
    if not largest:
        return "z.0f"
    # Ignore zeros and rounding errors.
    significant = sorted(magnitude for magnitude in magnitudes if magnitude > largest / 1e6)
    # Rounded first, because 9.99996 is displayed as 10.00.
    exponent = int(f"{significant[(len(significant) - 1) // 2]:.3e}".partition("e")[2])
    decimals = max(3 - exponent, 0) if exponent >= 0 else max(1 - exponent, 4)
    return f"z,.{decimals}f" if exponent > -7 and largest < 1e15 else "z.2e"


def _is_right_aligned(cell: Cell) -> bool:
    return _is_number(cell) or bool(re.fullmatch(r"[+-]?[\d.]+%", str(cell)))


def _is_number(cell: Cell) -> TypeIs[int | float]:
    return isinstance(cell, Real) and not isinstance(cell, bool)
