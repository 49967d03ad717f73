"""Lay out charts in percent of the plot area. `templates/charts.html` draws them.

No chart library is used, because every `run` writes a page: for six charts, Altair with vl-convert
took ten times the CPU time and adds 90 MB to the install, and inlining Vega adds 1 MB to each page.
Labels are plain HTML, which wraps, keeps its size on a phone and follows a notebook's theme.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, groupby
from typing import TypeGuard

from knownby.report.document import Bars, Lines, Spans, format_column, format_number

type Point = tuple[float, float]

MAX_TICKS = 7  # The number that fits a phone screen.
MAX_DOTS = 40  # On a longer series, dots would hide the line.
COLORS = ("blue", "orange", "green", "pink", "sky", "red")
# Reference series have the same muted style in every chart.
FIXED_COLORS = frozendict(
    baseline="grey", nominal="grey", capacity="grey", train="grey", sealed="hatched"
)

MINUTE, HOUR, DAY = 60, 3600, 86400
FIRST_MONDAY = 4 * DAY  # Seconds since the Unix epoch.
DATE_FORMAT, YEAR_FORMAT = "{0.day} {0:%b}", "{0.year}"
STEP_SECONDS = (
    *(MINUTE * n for n in (1, 2, 5, 15, 30)),
    *(HOUR * n for n in (1, 2, 3, 6, 12)),
    *(DAY * n for n in (1, 2, 4, 7, 14)),
)
STEP_MONTHS = (1, 2, 3, 6, *(12 * n for n in (1, 2, 5, 10, 20, 50, 100, 500, 2000)))


@dataclass(frozen=True)
class Tick:
    """A labelled value. The `context`, such as the year, is given only where it changes."""

    value: float
    label: str
    context: str = ""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick]

    def to_percent(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Mark:
    """An interval in a lane. It is drawn as a dot if `start` equals `end`."""

    start: float
    end: float
    color: str
    tooltip: str = ""


@dataclass(frozen=True)
class Lane:
    label: str
    marks: Sequence[Mark]
    value: str = ""
    error_bar: tuple[float, float] | None = None


@dataclass(frozen=True)
class LanePlot:
    x: Axis
    lanes: Sequence[Lane]
    legend: dict[str, str]
    dots: bool = False


@dataclass(frozen=True)
class Curve:
    """A series as contiguous line segments, and the tooltip of each point drawn as a dot."""

    name: str
    color: str
    segments: Sequence[Sequence[Point]]
    dots: dict[Point, str]


@dataclass(frozen=True)
class LinePlot:
    x: Axis
    y: Axis
    curves: Sequence[Curve]
    markers: dict[str, list[float]]
    band_outline: Sequence[Point] = ()


def build_line_plot(chart: Lines) -> LinePlot | None:
    """Return the layout of `chart`, or None if it has no finite value."""
    points = [
        point for series in chart.series.values() for point in series if _is_finite(_get_x(point))
    ]
    xs, ys = [_get_x(point) for point in points], [y for _, y in points if _is_finite(y)]
    if not ys:
        return None
    band = [p for p in chart.band.points if all(map(_is_finite, p[1:]))] if chart.band else []
    outline = [(_to_number(at), low) for at, low, _ in band]
    outline += [(_to_number(at), high) for at, _, high in reversed(band)]
    ys += [bound for _, bound in outline]
    markers = {label: [*map(_to_number, times)] for label, times in chart.markers.items() if times}
    xs += [time for times in markers.values() for time in times]
    if chart.diagonal:
        x = y = build_number_axis(xs + ys)
    else:
        x = build_time_axis(xs) if isinstance(points[0][0], str) else build_number_axis(xs)
        y = build_number_axis([*ys, 0] if chart.from_zero or _is_near_zero(ys) else ys)
    colors = _assign_colors(chart.series)
    curves = [
        _build_curve(name, colors[name], series, x, y) for name, series in chart.series.items()
    ]
    positions = {label: [*map(x.to_percent, times)] for label, times in markers.items()}
    outline = [(x.to_percent(at), round(100 - y.to_percent(bound), 2)) for at, bound in outline]
    return LinePlot(x, y, curves, positions, outline)


def build_bar_plot(chart: Bars) -> LanePlot | None:
    values = [bar.value for bar in chart.values if _is_finite(bar.value)]
    if not values:
        return None
    extent = values + [
        end for bar in chart.values for end in (bar.low, bar.high) if _is_finite(end)
    ]
    # A bar must start at zero. If that would hide the differences, draw dots instead.
    dots = len(set(extent)) > 1 and not (chart.from_zero or _is_near_zero(extent))
    x = build_number_axis(extent if dots else [*extent, 0])
    colors = _assign_colors(bar.kind for bar in chart.values)
    texts = format_column([bar.value for bar in chart.values], missing=format_number(None))
    lanes = []
    for bar, text in zip(chart.values, texts, strict=True):
        marks, error_bar, tooltip = [], None, text
        if _is_finite(bar.low) and _is_finite(bar.high):
            error_bar = x.to_percent(bar.low), x.to_percent(bar.high)
            tooltip += f" ({format_number(bar.low)} to {format_number(bar.high)})"
        if _is_finite(bar.value):
            start, end = sorted([x.to_percent(bar.value if dots else 0), x.to_percent(bar.value)])
            marks.append(Mark(start, end, colors[bar.kind], tooltip))
        lanes.append(Lane(bar.label, marks, text, error_bar))
    return LanePlot(x, lanes, colors if len(colors) > 1 else {}, dots)


def build_span_plot(chart: Spans) -> LanePlot | None:
    if not chart.spans:
        return None
    x = build_time_axis([_to_number(end) for span in chart.spans for end in (span.start, span.end)])
    colors = _assign_colors(span.kind for span in chart.spans)
    lanes: dict[str, list[Mark]] = {}
    for span in chart.spans:
        start, end = x.to_percent(_to_number(span.start)), x.to_percent(_to_number(span.end))
        tooltip = f"{span.kind}: {span.start} to {span.end}"
        lanes.setdefault(span.lane, []).append(Mark(start, end, colors[span.kind], tooltip))
    return LanePlot(x, [Lane(label, marks) for label, marks in lanes.items()], colors)


def build_number_axis(values: Sequence[float]) -> Axis:
    """Return an axis that covers `values`, in steps of 1, 2 or 5 times a power of ten."""
    low, high = min(values), max(values)
    if math.isclose(low, high, abs_tol=1e-300):
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if abs(low) > 1e-300 else (0, 1)
    min_power = math.floor(math.log10((high - low) / MAX_TICKS))
    all_integers = all(isinstance(value, int) for value in values)  # Such as fold numbers.
    powers = count(max(min_power, 0) if all_integers else min_power)
    for power, step in ((power, n * 10.0**power) for power in powers for n in (1, 2, 5)):
        # Rounded, since 0.3 / 0.1 is slightly less than 3.
        first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
        if last - first < MAX_TICKS:
            ticks = [Tick(n * step, _format_tick(n * step, power)) for n in range(first, last + 1)]
            return Axis(first * step, last * step, ticks)
    raise AssertionError("unreachable: `powers` is infinite")


def build_time_axis(seconds: Sequence[float]) -> Axis:
    """Return an axis with ticks on full hours, days, Mondays, months or years, in UTC."""
    low, high = min(seconds), max(seconds)
    if high - low < MINUTE:
        low, high = low - 2 * DAY, high + 2 * DAY
    times, label, context = _choose_tick_times(low, high)
    ticks = [
        Tick(time.timestamp(), label.format(time), "" if n else key)
        for key, group in groupby(times, context.format)
        for n, time in enumerate(group)
    ]
    return Axis(low, high, ticks)


def _choose_tick_times(low: float, high: float) -> tuple[list[datetime], str, str]:
    """Return the tick times at the smallest step that fits, and label and context formats."""
    for step in STEP_SECONDS:
        if (high - low) / step < MAX_TICKS:
            start = math.ceil((low - FIRST_MONDAY) / step) * step + FIRST_MONDAY
            times = [datetime.fromtimestamp(t, UTC) for t in range(start, int(high) + 1, step)]
            return (
                (times, "{:%H:%M}", f"{DATE_FORMAT} {YEAR_FORMAT}")
                if step < DAY
                else (times, DATE_FORMAT, YEAR_FORMAT)
            )
    first, last = (datetime.fromtimestamp(end, UTC) for end in (low, high))
    months = range(12 * first.year + first.month - 1, 12 * last.year + last.month)
    step = next(step for step in STEP_MONTHS if len(months) <= MAX_TICKS * step)
    times = [datetime(n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in months if n % step == 0]
    times = [time for time in times if time >= first]
    return (times, "{:%b}", YEAR_FORMAT) if step < 12 else (times, YEAR_FORMAT, "")


def _format_tick(value: float, power: int) -> str:
    """Format `value`, a multiple of 10 ** `power`, with a k, M or B suffix if it is large."""
    if not value:
        return "0"
    if not -7 < power < 11:
        return f"{value:.10g}"
    thousands = (power + 1) // 3 if power >= 4 else 0
    decimals = max(3 * thousands - power, 0)
    return f"{value / 1000**thousands:,.{decimals}f}{' kMB'[thousands]}".rstrip()


def _build_curve(
    name: str, color: str, series: Sequence[tuple[str | float, float | None]], x: Axis, y: Axis
) -> Curve:
    points = sorted((point for point in series if _is_finite(_get_x(point))), key=_get_x)
    segments: list[list[Point]] = [[]]
    tooltips: dict[Point, str] = {}
    for x_value, value in points:
        if _is_finite(value):
            point = x.to_percent(_to_number(x_value)), round(100 - y.to_percent(value), 2)
            segments[-1].append(point)
            tooltips[point] = f"{name}, {format_number(x_value)}: {format_number(value)}"
        elif segments[-1]:
            segments.append([])
    # A point between two gaps is in no segment, so it always needs a dot.
    dotted = (
        tooltips
        if len(tooltips) <= MAX_DOTS
        else [segment[0] for segment in segments if len(segment) == 1]
    )
    lines = [_downsample_segment(segment) for segment in segments if len(segment) > 1]
    return Curve(name, color, lines, {point: tooltips[point] for point in dotted})


def _downsample_segment(segment: Sequence[Point]) -> list[Point]:
    """Keep the minimum and maximum in each 0.25% of the width, which preserves spikes."""
    kept: list[Point] = []
    for _, group in groupby(segment, lambda point: int(point[0] * 4)):
        by_height = sorted(enumerate(group), key=lambda item: item[1][1])
        kept += (point for _, point in sorted({by_height[0], by_height[-1]}))
    return kept


def _assign_colors(kinds: Iterable[str]) -> dict[str, str]:
    """Assign a colour to each kind in order of appearance. Reused colours are dashed."""
    palette = (COLORS[n % len(COLORS)] + " kb-dashed" * (n >= len(COLORS)) for n in count())
    return {kind: FIXED_COLORS.get(kind) or next(palette) for kind in dict.fromkeys(kinds)}


def _is_near_zero(values: Sequence[float]) -> bool:
    """Return whether `values` span at least half of an axis that includes zero."""
    return max(values) - min(values) >= max(map(abs, values)) / 2


def _get_x(point: tuple[str | float, float | None]) -> float:
    return _to_number(point[0])


def _to_number(value: str | float) -> float:
    if not isinstance(value, str):
        return value
    time = datetime.fromisoformat(value)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _is_finite(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)
