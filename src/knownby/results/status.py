"""What the status page shows, and the result of `prune`."""

from dataclasses import dataclass

from knownby.findings import Finding
from knownby.results.history import DeploymentChange

type WeeklyScore = tuple[int, float, float]
"""The start of a week, and the scores of the served predictions and of the baseline."""


@dataclass(frozen=True)
class BatchStatistics:
    """`predictions` holds quantiles, or the fraction of each predicted class.

    `drift` is each input's distance from training, from 0 to 1, over the week up to the batch.
    """

    time: str
    rows: int
    is_fallback: bool
    predictions: dict[str, float]
    queued: int | None
    capacity: float | None
    drift: dict[str, float]


@dataclass(frozen=True)
class ServiceStatus:
    """`checked_at` is when the `findings` were recorded, or None if nothing has been checked."""

    champion: str | None
    challenger: str | None
    checked_at: str | None
    findings: list[Finding]
    changes: list[DeploymentChange]
    metric: str | None
    weekly_scores: list[WeeklyScore]
    batches: list[BatchStatistics]


@dataclass(frozen=True)
class PruneResult:
    """The number and total size of the deleted files, which were all older than `before`."""

    files: int
    bytes: int
    before: str
    kept_models: list[str]
