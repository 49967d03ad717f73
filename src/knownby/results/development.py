"""Results of the commands that lead up to a tested model."""

from dataclasses import dataclass, field
from pathlib import Path

from knownby.findings import Finding
from knownby.results.history import Experiment, LogResult, SearchEffort
from knownby.results.prediction import TableLoader
from knownby.results.records import EvaluationScope, Plan, SeedStability, TargetSummary, TimeSpan
from knownby.results.summary import (
    CalibrationSummary,
    ConfusionCounts,
    IntervalCoverage,
    PredictionSummary,
    RankingCurves,
    Verdict,
)
from knownby.serialization import INLINE, TRANSIENT


@dataclass(frozen=True)
class InitResult:
    spec: Path
    rows: int
    pending: int
    target: TargetSummary
    metric: str
    columns: list[str]
    planned: list[str] | None = None
    """For a forecast, the `columns` that the spec marks as planned."""


@dataclass(frozen=True)
class LabelDelay:
    """The median and the 95th percentile of the time until a label of one class arrives."""

    label: str
    rows: int
    median: str = field(metadata={"key": "half"})
    percentile_95: str = field(metadata={"key": "most"})


@dataclass(frozen=True)
class ShuffledComparison:
    metric: str
    forward: float
    shuffled: float
    overestimate: float = field(metadata={"key": "flattery"})


@dataclass(frozen=True)
class AuditResult:
    ok: bool
    rows: int
    pending: int
    pending_fraction: float = field(metadata={"key": "pending_share"})
    first: str
    last: str
    target: TargetSummary
    arrival: list[LabelDelay]
    shuffled: ShuffledComparison | None
    findings: list[Finding]


@dataclass(frozen=True)
class FeatureDefinition:
    name: str
    meaning: str
    available: str
    missing: str | None


@dataclass(frozen=True)
class FeaturesResult:
    rows: int
    features: list[str]
    definitions: list[FeatureDefinition]
    findings: list[Finding]
    out: Path | None
    load_table: TableLoader | None = field(
        default=None, compare=False, repr=False, metadata=TRANSIENT
    )


@dataclass(frozen=True)
class RowCounts:
    """The folds give `development` and `scored`. `final` gives the others."""

    development: int | None = None
    scored: int | None = None
    train: int | None = None
    test: int | None = None
    pending: int | None = None


@dataclass(frozen=True)
class ThresholdOption:
    threshold: float
    fits: bool
    chosen: bool
    counts: ConfusionCounts = field(metadata=INLINE)
    queued_by_group: dict[str, int] = field(metadata={"key": "who"})


@dataclass(frozen=True)
class CandidateScores:
    """The best candidate, the score of each, and every model's score on each fold."""

    candidate: str
    candidates: dict[str, float]
    folds: dict[str, list[float]]


@dataclass(frozen=True)
class ScoreReport:
    """A model beside its baselines, on the folds or on the test. Only folds have a `selection`."""

    metric: str
    score: float
    chosen: str
    baseline: str
    baselines: dict[str, float]
    meanings: dict[str, str]
    target: TargetSummary
    rows: RowCounts
    features: list[str]
    definitions: list[FeatureDefinition]
    split: list[TimeSpan]
    summary: PredictionSummary = field(metadata=INLINE)
    findings: list[Finding]
    selection: CandidateScores | None = field(default=None, metadata=INLINE)
    thresholds: list[ThresholdOption] | None = None
    higher_is_better: bool | None = None


@dataclass(frozen=True)
class RunResult:
    scores: ScoreReport = field(metadata=INLINE)
    validation: float | None
    search: SearchEffort
    sealed: bool


@dataclass(frozen=True)
class TryResult:
    experiment: Experiment = field(metadata=INLINE)
    against: str
    verdict: Verdict
    difference: float
    interval: tuple[float, float]
    log: LogResult = field(metadata=INLINE)
    score: float
    search: SearchEffort
    findings: list[Finding]


@dataclass(frozen=True)
class FeatureImportance:
    """The mean, lowest and highest loss of score when a feature's values are permuted.

    `shape` holds the mean prediction at each of some values of the feature.
    """

    feature: str
    meaning: str
    loss: float
    low: float
    high: float
    shape: list[tuple[float | str, float]] | None = None


@dataclass(frozen=True)
class RepeatResult:
    scope: EvaluationScope = field(metadata=INLINE)
    stability: SeedStability = field(metadata=INLINE)
    ok: bool
    findings: list[Finding]


@dataclass(frozen=True)
class ExplainResult:
    repeat: RepeatResult = field(metadata=INLINE)
    score: float
    target: TargetSummary
    importances: list[FeatureImportance] = field(metadata={"key": "reliance"})
    effects: list[FeatureImportance]
    folds: dict[str, list[float]]
    calibration: CalibrationSummary | None
    intervals: IntervalCoverage | None


@dataclass(frozen=True)
class FreezeResult:
    """The plan's keys are in the JSON twice: under `plan`, and beside it."""

    id: str
    plan: Plan
    inlined_plan: Plan = field(metadata=INLINE)


@dataclass(frozen=True)
class FinalResult:
    """`stored` says that the test was already open."""

    scores: ScoreReport = field(metadata=INLINE)
    predictions: Path | None
    model: str
    plan: str
    sealed: bool
    search: SearchEffort
    stored: bool | None = None
    curves: RankingCurves | None = None
    load_table: TableLoader | None = field(
        default=None, compare=False, repr=False, metadata=TRANSIENT
    )
