"""The experiment log, and how much searching stands behind a score."""

import math

from knownby.durations import format_timestamp
from knownby.results.history import Experiment, LogResult, SearchEffort
from knownby.store.events import ExperimentEvent, RunEvent
from knownby.store.transaction import Store
lazy from knownby.results.development import ScoreReport
lazy from knownby.stats.metrics import METRICS


def read_log(store: Store) -> LogResult:
    events = store.list_events(ExperimentEvent)
    comparison = events[-1].comparison if events else None
    return LogResult(list(map(to_experiment, events)), comparison.stop if comparison else None)


def to_experiment(event: ExperimentEvent) -> Experiment:
    identity = event.id, format_timestamp(event.recorded_at)[:10], event.change, event.model
    scores = event.metric, event.mean, event.standard_deviation, event.validation
    return Experiment(*identity, *scores, event.decision, event.reason)


def find_current_experiment(store: Store) -> ExperimentEvent | None:
    """Return the newest experiment that was not rejected."""
    events = reversed(store.list_events(ExperimentEvent))
    return next((event for event in events if event.decision != "reject"), None)


def list_kept_changes(store: Store) -> list[tuple[str, object, object]]:
    """Return the key, the value as written and the new value of each change that `try` kept."""
    kept = (event for event in store.list_events(ExperimentEvent) if event.decision == "keep")
    return [(key, c.written, c.to) for event in kept for key, c in event.changes.items()]


def measure_effort(store: Store, metric: str, chosen: float, later: float | None) -> SearchEffort:
    """Count the search, and how much the `chosen` score overestimated the `later` one."""
    experiments, gap = store.list_events(ExperimentEvent), None
    if later is not None and not math.isnan(chosen - later):
        gap = chosen - later if _is_higher_better(store, metric) else later - chosen
    settings_tried = sum(event.settings_tried for event in store.list_events(RunEvent))
    look_count = sum(event.validation is not None for event in experiments)
    return SearchEffort(len(experiments), settings_tried, look_count, chosen, later, gap)


def _is_higher_better(store: Store, metric: str) -> bool:
    """The direction of a user's function is in the report of a run that it scored."""
    if metric in METRICS:
        return METRICS[metric][0]
    runs = reversed(store.list_events(RunEvent))
    reports = (store.read_object(ScoreReport, run.report_file) for run in runs)
    return bool(next(report for report in reports if report.metric == metric).higher_is_better)
