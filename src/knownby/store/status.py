"""The events behind alerts and the status page. They are small, and outlive pruned files."""

from dataclasses import dataclass

from knownby.findings import Finding
from knownby.results.status import BatchStatistics, WeeklyScore
from knownby.store.events import Event


@dataclass(frozen=True)
class AlertEvent(Event):
    """The `failures` and the number of the last champion change that have been announced.

    `unsent` holds the lines that await a retry, by the hash of their URL.
    """

    kind = "alert"
    failures: list[Finding]
    last_change: int
    unsent: dict[str, list[str]]


@dataclass(frozen=True)
class StatusEvent(Event):
    """The open findings. With `date` in the body, unchanged findings are recorded once a day."""

    kind = "status"
    date: str
    findings: list[Finding]


@dataclass(frozen=True)
class BatchStatisticsEvent(Event):
    """The statistics of the `BatchEvent` whose number is `batch`."""

    kind = "batch_statistics"
    batch: int
    statistics: BatchStatistics


@dataclass(frozen=True)
class WeeklyScoresEvent(Event):
    """The scores of the newest weeks with mature labels, oldest first."""

    kind = "weekly_scores"
    metric: str
    weeks: list[WeeklyScore]
