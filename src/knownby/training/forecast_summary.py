"""Summarise a forecast by step, and pick the series that a page shows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from knownby.arrays import Floats, Mask
from knownby.data.columns import ERROR_SCALE, ORIGIN, PERIOD, STEP
from knownby.durations import format_timestamp
from knownby.findings import Finding
from knownby.io.dtypes import to_strings
from knownby.results.summary import ForecastSummary, SeriesPath, StepScore
from knownby.spec.schema import Spec
from knownby.stats import metric_named
from knownby.stats.metrics import ABSOLUTE_METRICS
from knownby.training.evaluation import EvaluationSet

MAX_BIAS = 0.1
MAX_COVERAGE_SHORTFALL = 0.1
MIN_ROWS = 200
PATH_COUNT = 3
MAX_PATH_HORIZONS = 4


def summarize_forecast(
    evaluation: EvaluationSet, predicted: Floats, baseline: Floats, quantiles: Floats | None
) -> ForecastSummary:
    """`quantiles` has a column for each level, and is NaN in the rows that have none."""
    rows, levels = evaluation.rows, evaluation.metric.levels
    pinball = replace(metric_named("pinball"), levels=levels)
    columns = [c for c in rows.columns if c.startswith("__") or c in evaluation.spec.entity_columns]
    evaluation = replace(evaluation, rows=rows.select(columns))

    def score_rows(mask: Mask, step: int | None = None) -> StepScore:
        part, coverage, loss = evaluation.select(mask), None, None
        if quantiles is not None and (is_known := mask & ~np.isnan(quantiles[:, 0])).any():
            y, bounds = evaluation.y[is_known], quantiles[is_known]
            coverage = float(np.mean((bounds[:, 0] <= y) & (y <= bounds[:, -1])))
            loss = pinball.score(y, bounds)
        bias = (predicted[mask] - part.y).mean() / (np.abs(part.y).mean() or np.nan)
        scores = part.score(predicted[mask]), part.score(baseline[mask])
        return StepScore(len(part.y), *scores, float(bias), coverage, loss, step)

    steps, entity = rows[STEP].to_numpy(), evaluation.spec.entity_columns
    return ForecastSummary(
        overall=score_rows(np.ones(len(steps), np.bool_)),
        nominal_coverage=round(levels[-1] - levels[0], 9),
        origins=rows[ORIGIN].n_unique(),
        series=rows[entity[0]].n_unique() if entity else 1,
        steps=[score_rows(steps == step, step) for step in np.unique(steps).tolist()],
        paths=[] if quantiles is None else list(_list_paths(evaluation, predicted, quantiles)),
    )


def check_forecast(
    summary: ForecastSummary | None, spec: Spec, scope: str, *, is_backtest: bool = False
) -> Iterator[Finding]:
    if summary and is_backtest and len(summary.steps) < spec.forecast_horizon:
        message = f"{scope} only {len(summary.steps)} of {spec.forecast_horizon} steps have labels."
        yield Finding("coverage", "warn", None, f"{message} Later ones reuse the last's quantiles.")
    if not summary or (overall := summary.overall).rows < MIN_ROWS:
        return
    message = f"{scope} the mean error is {overall.bias:+.1%} of the mean absolute label."
    if abs(overall.bias) > MAX_BIAS and spec.model.metric in ABSOLUTE_METRICS:
        message += f" With {spec.model.metric} the forecasts are medians. For totals, use rmsse."
    yield Finding("bias", "warn" if abs(overall.bias) > MAX_BIAS else "pass", None, message)
    nominal = summary.nominal_coverage
    if overall.coverage is not None and overall.coverage < nominal - MAX_COVERAGE_SHORTFALL:
        message = f"{scope} the {nominal:.0%} interval holds {overall.coverage:.0%} of the labels."
        yield Finding("calibration", "warn", None, message)


def _list_paths(
    evaluation: EvaluationSet, predicted: Floats, quantiles: Floats
) -> Iterator[SeriesPath]:
    """Yield the largest and the worst series, each from its newest origin with the most steps."""
    rows, entity = evaluation.rows, evaluation.spec.entity_columns
    table = rows.select(ORIGIN, PERIOD, STEP).with_columns(
        name=to_strings(rows[entity[0]]) if entity else pl.lit(evaluation.spec.target.column),
        label=evaluation.y,
        prediction=predicted,
        low=quantiles[:, 0],
        high=quantiles[:, -1],
        error=np.abs(predicted - evaluation.y) / rows[ERROR_SCALE].to_numpy(),
    )
    table = table.filter(pl.col("low").is_not_nan())
    means = table.group_by("name").agg(pl.col("label", "error").abs().mean()).sort("name")
    largest = means.top_k(PATH_COUNT, by=["label", "name"]).sort("label", descending=True)["name"]
    others = means.remove(pl.col("name").is_in(largest.implode()))
    worst = others.top_k(PATH_COUNT, by=["error", "name"]).sort("error", descending=True)["name"]
    groups: dict[Literal["largest", "worst"], pl.Series] = {"largest": largest, "worst": worst}
    for reason, name in ((reason, name) for reason, names in groups.items() for name in names):
        own = table.filter(pl.col("name") == name)
        origin = own.sort(STEP, ORIGIN)[ORIGIN][-1]
        path = own.filter(pl.col(ORIGIN) == origin).sort(STEP)
        labels = own.unique(PERIOD).sort(PERIOD).filter(pl.col(PERIOD) <= path[PERIOD][-1])
        labels = labels.tail(MAX_PATH_HORIZONS * evaluation.spec.forecast_horizon)
        points = path.select(PERIOD, "prediction", "low", "high").rows()
        yield SeriesPath(
            name,
            reason,
            [(format_timestamp(time), y) for time, y in labels.select(PERIOD, "label").rows()],
            [(format_timestamp(time), mean, low, high) for time, mean, low, high in points],
        )
