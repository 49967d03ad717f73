"""Results of `drill`, `replay` and `demo`."""

from dataclasses import dataclass, field
from pathlib import Path

from knownby.findings import Finding
from knownby.results.summary import Gain, ScoreSeries, Verdict


@dataclass(frozen=True)
class FaultOutcome:
    """`damage` is the loss of score, `moved` the fraction of changed predictions, `by` a code."""

    name: str
    column: str | None
    score: float
    damage: float
    moved: float
    worst_slice: str | None
    caught: bool
    by: str | None
    served_by: str
    served_score: float
    baseline_score: float
    """The score of the best baseline, with the fault in its own inputs."""


@dataclass(frozen=True)
class DrillResult:
    model: str
    metric: str
    score: float
    rows: int
    first: str
    last: str
    unseen: bool
    faults: list[FaultOutcome]
    findings: list[Finding]


@dataclass(frozen=True)
class PolicyScore:
    name: str
    score: float
    retrains: int
    promotions: int
    rollbacks: int
    retrained_at: list[str]
    against_first: Gain
    against_baseline: Gain
    delay: str | None
    by_step: list[float] | None = None


@dataclass(frozen=True)
class MisleadingDay:
    day: str
    shown: float
    actual: float


@dataclass(frozen=True)
class DelayOutcome:
    """The replay under one label delay. `lines` is the recommended `[retrain]` table."""

    rows: int
    first_model: float
    baseline: str
    baseline_score: float
    best: str
    recommended: str
    over_time: ScoreSeries
    misleading_days: list[MisleadingDay]
    delay: str | None
    lines: list[str]


@dataclass(frozen=True)
class ReplayResult:
    metric: str
    model: str
    start: str
    gate: bool
    window: str | None
    policies: list[PolicyScore]
    delays: list[DelayOutcome]
    recommended: str
    findings: list[Finding]


@dataclass(frozen=True)
class DemoStep:
    command: str
    headline: str = field(metadata={"key": "said"})


@dataclass(frozen=True)
class DemoResult:
    """`report` and `queue` are the pages of `final` and of `score` or `nightly`."""

    headline: str
    story: str
    steps: list[DemoStep]
    verdict: Verdict
    metric: str
    score: float
    baselines: dict[str, float]
    report: Path
    directory: Path = field(metadata={"key": "folder"})
    spec: Path
    queue: Path
    batch_time: str = field(metadata={"key": "night"})
