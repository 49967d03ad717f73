"""Results of the commands that keep a model in service."""

from dataclasses import dataclass, field
from pathlib import Path

from knownby.findings import Finding
from knownby.results.history import Fingerprints
from knownby.results.model_config import ModelConfig
from knownby.results.prediction import TableLoader
from knownby.results.records import GateDecision, Promotion, Rollback, Trial
from knownby.results.summary import PredictionSummary, Verdict
from knownby.serialization import INLINE, TRANSIENT


@dataclass(frozen=True)
class Evidence:
    feature: str
    text: str
    value: object
    trend: str | None
    recency: str | None


@dataclass(frozen=True)
class ComparableCase:
    row: str
    time: str
    positive: bool


@dataclass(frozen=True)
class ComparableCases:
    rows: int
    positive: int
    cases: list[ComparableCase]


@dataclass(frozen=True)
class Card:
    """The evidence behind a queued row. `uncertainty` bounds the rate among comparable cases."""

    row: dict[str, object]
    prediction: float
    evidence: list[Evidence] = field(metadata={"key": "facts"})
    comparable: ComparableCases
    uncertainty: tuple[float, float]
    missing: list[str]


@dataclass(frozen=True)
class BatchSummary:
    name: str = field(metadata={"key": "night"})
    rows: int
    deferred: int
    fallback: bool
    predictions: Path


@dataclass(frozen=True)
class ForecastScope:
    """The `origin` and the `last_period` of a batch are ISO times in the spec's zone."""

    series: int
    origin: str
    last_period: str


@dataclass(frozen=True)
class BatchDetails:
    name: str = field(metadata={"key": "night"})
    served_by: str
    challenger: str | None
    first: str
    last: str
    queued: int | None
    cards: list[Card]
    version: int
    deferred_rows: Path | None = None
    cards_file: Path | None = None
    forecast: ForecastScope | None = None


@dataclass(frozen=True)
class NoBatch:
    """The values of the main keys of `BatchDetails` when there is nothing to score."""

    name: str | None = field(metadata={"key": "night"})
    queued: int | None


@dataclass(frozen=True)
class ScoreResult:
    """The fields describe the last of `batches`, except that a table's counts are totals."""

    model: str
    rows: int
    deferred: int
    fallback: bool
    predictions: Path | None
    batches: list[BatchSummary] = field(metadata={"key": "nights"})
    out: Path | None
    findings: list[Finding]
    ok: bool | None = None
    details: BatchDetails | None = field(default=None, metadata=INLINE)
    no_batch: NoBatch | None = field(default=None, metadata=INLINE)
    load_table: TableLoader | None = field(
        default=None, compare=False, repr=False, metadata=TRANSIENT
    )


@dataclass(frozen=True)
class BatchHistory:
    time: str
    model: str
    rows: int
    deferred: int
    fallback: bool


@dataclass(frozen=True)
class ScoreEstimate:
    """A score without labels. `error` is two standard errors."""

    score: float
    error: float
    rows: int
    first: str
    last: str
    is_estimate: bool = True


@dataclass(frozen=True)
class ActionGroup:
    part: str
    rows: int
    score: float
    mean_label: float


@dataclass(frozen=True)
class LabelledPeriod:
    """`scores` has the keys served and baseline, and after a retraining also "first model"."""

    was_served: bool
    first: str
    last: str
    rows: int
    scores: dict[str, float]
    baseline: str
    summary: PredictionSummary = field(metadata=INLINE)
    acted: list[ActionGroup] | None = None


@dataclass(frozen=True)
class Performance:
    metric: str
    labels_through: str | None
    labels_age_days: float | None
    labelled: LabelledPeriod | None


@dataclass(frozen=True)
class MonitorResult:
    ok: bool
    model: str
    as_of: str
    batches: list[BatchHistory] = field(metadata={"key": "nights"})
    estimate: ScoreEstimate | None
    performance: Performance = field(metadata=INLINE)
    findings: list[Finding]


@dataclass(frozen=True)
class Refit:
    name: str
    parent: str | None
    rows: int
    reason: str | None
    as_served: int | None
    skipped: int | None
    last_row: str
    findings: list[Finding]


@dataclass(frozen=True)
class RetrainResult:
    """If no retraining is due, it names the `newest` model and when that was `trained`."""

    model: str | None
    due: bool
    refit: Refit | None = field(default=None, metadata=INLINE)
    newest: str | None = None
    trained: str | None = None


@dataclass(frozen=True)
class StageResult:
    trial: Trial = field(metadata=INLINE)


@dataclass(frozen=True)
class PromoteResult:
    model: str
    decision: GateDecision = field(metadata=INLINE)
    champion: str | None
    promoted: bool
    ok: bool
    promotion: Promotion | None = field(default=None, metadata=INLINE)
    can_refit: bool | None = None


@dataclass(frozen=True)
class RollbackResult:
    rollback: Rollback = field(metadata=INLINE)
    champion: str
    repeated: bool


@dataclass(frozen=True)
class VerifyResult:
    ok: bool
    model: str
    fingerprints: Fingerprints = field(metadata=INLINE)
    findings: list[Finding]


@dataclass(frozen=True)
class ExportedMetrics:
    model: str
    sealed: bool
    metric: str
    score: float
    baselines: dict[str, float]
    verdict: Verdict


@dataclass(frozen=True)
class ExportedLineage:
    id: str
    name: str
    plan: str
    rows: int
    seed: int | None
    config: ModelConfig = field(metadata={"key": "choice"})
    fingerprints: Fingerprints = field(metadata=INLINE)
    versions: dict[str, str]


@dataclass(frozen=True)
class ExportResult:
    model: str
    out: Path
    metrics: ExportedMetrics
    lineage: ExportedLineage
