"""The sections that describe a forecast in `run`, `final` and `monitor`."""

from collections.abc import Sequence

from knownby.report.document import (
    Band,
    Block,
    Cell,
    Lines,
    Section,
    Text,
    format_number,
    is_missing,
)
from knownby.report.views import common
lazy from knownby.results.summary import ForecastSummary, SeriesPath, StepScore

MAX_TABLE_STEPS = 8


def build_forecast_sections(forecast: ForecastSummary | None, metric: str) -> list[Section]:
    if not forecast:
        return []
    blocks = [
        Text(describe_forecast(forecast)),
        *common.build_table([_format_step(s, metric) for s in _sample_steps(forecast.steps)]),
        *_build_step_charts(forecast, metric),
    ]
    sections = [Section("Forecast by step", blocks, brief=True)]
    titles = {"largest": "Largest series", "worst": "Series with the largest scaled error"}
    for reason, title in titles.items():
        paths = [path for path in forecast.paths if path.reason == reason]
        charts = [_build_fan_chart(path, forecast.nominal_coverage) for path in paths]
        sections.append(Section(title if forecast.series > 1 else "Series", charts))
    return sections


def describe_forecast(forecast: ForecastSummary) -> str:
    overall = forecast.overall
    bias = _format_percent(overall.bias, "+z") or "not defined, since every label is 0"
    origins = common.format_count(forecast.origins, "origin")
    text = f"Over {forecast.series:,} series and {origins}, the bias is {bias}."
    if overall.coverage is None:
        return text
    if forecast.nominal_coverage:
        text += (
            f" The {100 * forecast.nominal_coverage:g}% interval covers {overall.coverage:.1%} of"
            " the labels."
        )
    return f"{text} The pinball loss is {format_number(overall.pinball)}."


def _sample_steps(steps: Sequence[StepScore]) -> list[StepScore]:
    """Return at most `MAX_TABLE_STEPS` evenly spaced steps, with the first and the last."""
    spacing = (len(steps) - 1) / (MAX_TABLE_STEPS - 1)
    return [steps[index] for index in sorted({round(n * spacing) for n in range(MAX_TABLE_STEPS)})]


def _format_step(step: StepScore, metric: str) -> dict[str, Cell]:
    return {
        "step": step.step,
        metric: step.score,
        "baseline": step.baseline,
        "bias": _format_percent(step.bias, "+z"),
        "coverage": _format_percent(step.coverage),
        "pinball loss": step.pinball,
    }


def _format_percent(fraction: float | None, sign: str = "") -> str | None:
    return None if is_missing(fraction) else format(fraction, f"{sign}.1%")


def _build_step_charts(forecast: ForecastSummary, metric: str) -> list[Block]:
    steps = {step.step or 0: step for step in forecast.steps}
    if len(steps) < 2:
        return []
    scores = {
        "model": [(number, step.score) for number, step in steps.items()],
        "baseline": [(number, step.baseline) for number, step in steps.items()],
    }
    charts: list[Block] = [Lines(scores, "step", metric)]
    if forecast.overall.coverage is None:
        return charts
    if forecast.nominal_coverage:
        coverage: dict[str, list[tuple[int, float | None]]] = {
            "observed": [(number, step.coverage) for number, step in steps.items()],
            "nominal": [(number, forecast.nominal_coverage) for number in steps],
        }
        charts.append(Lines(coverage, "step", "coverage", from_zero=True))
    losses = [(number, step.pinball) for number, step in steps.items()]
    return [*charts, Lines({"pinball loss": losses}, "step", "pinball loss")]


def _build_fan_chart(path: SeriesPath, nominal_coverage: float) -> Lines:
    means = [(time, prediction) for time, prediction, _, _ in path.forecast]
    bounds = [(time, low, high) for time, _, low, high in path.forecast]
    band = Band(f"{100 * nominal_coverage:g}% interval", bounds) if nominal_coverage else None
    return Lines({"forecast": means, "label": path.labels}, "period", path.name, band=band)
