"""Findings of a replay that could not have been seen at the time."""

from collections.abc import Iterator

import numpy as np

from knownby.arrays import Floats
from knownby.data.frequency import is_time_proxy
from knownby.durations import DAY, WEEK, describe_duration, format_timestamp
from knownby.features.definitions import ColumnFeature
from knownby.findings import Finding
from knownby.results.simulation import MisleadingDay
from knownby.serving.lifecycle import score_weeks
from knownby.serving.simulation import PolicyHistory, Simulation

MIN_DAYS = 21


def check_drop_reference(
    simulation: Simulation, name: str, drop: float | None, history: PolicyHistory
) -> Iterator[Finding]:
    """Detect a model whose bad first week set a `drop` threshold that later weeks never reached."""
    if drop is None:
        return
    evaluation, metric = simulation.evaluation, simulation.evaluation.metric
    overall, row_count = evaluation.score(simulation.predict_served(history)), len(evaluation.y)
    for (since, _), (model, rows) in zip(
        history.promotions, simulation.split_rows(history), strict=True
    ):
        part = evaluation.select(np.isin(np.arange(row_count), rows))
        if len(rows) < row_count / 6 or part.duration < 4 * WEEK:
            continue
        weeks = score_weeks(part, simulation.predict(model, rows))
        if weeks and metric.compute_gain(overall, weeks.first) > drop:
            message = (
                f"{name}: the model of {format_timestamp(since)[:10]} scored {weeks.first:.3g} in"
                f" its first week, which set the threshold at"
                f" {weeks.first - metric.compute_gain(drop, 0.0):.3g} for"
                f" {describe_duration(part.duration)} ({len(rows) / row_count:.0%} of the run)."
                " Use a fixed floor or a schedule."
            )
            yield Finding("anchored_bar", "warn", None, message)


def check_time_proxies(
    simulation: Simulation, name: str, history: PolicyHistory
) -> Iterator[Finding]:
    """Resample each input that is a proxy for time, and measure the loss of retraining's gain."""
    evaluation, sample, start = simulation.evaluation, simulation.plan.sample, simulation.start
    score = evaluation.score(simulation.predict_served(history))
    first_score = evaluation.score(simulation.predict(start, np.arange(len(evaluation.y))))
    if not (gain := evaluation.metric.compute_gain(score, first_score)) > 0:
        return
    features = simulation.models[start].features
    numbers = (f for f in features if isinstance(f, ColumnFeature) and f.kind == "number")
    for feature in (f for f in numbers if is_time_proxy(sample.data.rows, f.name)):
        random, parts = np.random.default_rng(0), []
        column = sample.build_inputs([feature], np.arange(len(sample.time))).to_series()
        for trained_at, rows in simulation.split_rows(history):
            earlier = random.integers(np.searchsorted(sample.time, trained_at), size=len(rows))
            inputs = sample.build_inputs(features, simulation.positions[rows])
            parts.append(
                simulation.models[trained_at].predict(inputs.with_columns(column[earlier])).values
            )
        resampled = evaluation.score(np.concatenate(parts))
        if evaluation.metric.compute_gain(score, resampled) > gain / 2:
            message = (
                f"Most of the gain of {name} comes through this proxy for time: with its values"
                f" drawn from earlier rows, {score:.4g} becomes {resampled:.4g}. The models use it"
                " to favour recent rows, which history features or a window do directly."
            )
            yield Finding("only_says_when", "warn", feature.name, message)


def find_misleading_days(
    simulation: Simulation, predicted: Floats
) -> tuple[list[MisleadingDay], list[Finding]]:
    """Find days whose newest labelled week and last week score in opposite thirds."""
    evaluation, time = simulation.evaluation, simulation.evaluation.time

    def score_week(end: int) -> float:
        rows = slice(*np.searchsorted(time, [end - WEEK, end], side="right"))
        groups = evaluation.metric_context
        return evaluation.metric.score(
            evaluation.y[rows], predicted[rows], None if groups is None else groups[rows]
        )

    now = int(time[len(time) * 3 // 4])
    mature = time[simulation.is_mature(now)]
    if not len(mature) or (lag := now - int(mature[-1])) <= DAY:
        return [], []
    days = range(time[0] + lag + WEEK, time[-1], DAY)
    scores = np.array([(score_week(day - lag), score_week(day)) for day in days]).reshape(-1, 2)
    if np.isfinite(scores[:, 1]).sum() < MIN_DAYS:
        return [], []
    shown, actual = evaluation.metric.compute_gain(scores, np.zeros(1)).T
    low, high = np.nanquantile(actual, [1 / 3, 2 / 3])
    too_high, too_low = (shown > high) & (actual < low), (shown < low) & (actual > high)
    found = [
        MisleadingDay(format_timestamp(days[i]), *scores[i])
        for i in np.flatnonzero(too_high | too_low)
    ]
    message = (
        f"With labels {describe_duration(lag)} late, a dashboard would have shown a good week"
        f" during a bad one on {too_high.sum()} of {len(days)} days, and the reverse on"
        f" {too_low.sum()}."
    )
    return found, [Finding("late_dashboard", "warn" if found else "pass", None, message)]
