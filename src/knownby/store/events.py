"""The ledger's events. `docs/store.md` lists their kinds.

Times are microseconds since 1970 in UTC, and a `*_file` is a name within the store.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

from knownby.findings import Finding
from knownby.results.history import Fingerprints
from knownby.results.model_config import ModelConfig
from knownby.results.records import (
    EvaluationScope,
    GateDecision,
    Plan,
    Promotion,
    Rollback,
    SeedStability,
    Trial,
)
from knownby.results.summary import Verdict
from knownby.serialization import INLINE, JsonObject


@dataclass(frozen=True)
class Event:
    """`as_of` is the command's time. The store sets `number` and the wall time `recorded_at`."""

    kind: ClassVar[str]
    _: KW_ONLY
    as_of: int
    number: int = 0
    recorded_at: int = 0


@dataclass(frozen=True)
class SpecEvent(Event):
    """The spec that owns the store: its `path` from there, and the keys that define its label."""

    kind = "spec"
    path: str | None
    label: JsonObject


@dataclass(frozen=True)
class Holdout:
    """The start of a round's test, and the newest time and row count when that was pinned."""

    round: int
    test: float | str
    start: int
    last: int
    rows: int

    @property
    def sealed(self) -> bool:
        return self.test != 0


@dataclass(frozen=True)
class SplitEvent(Event):
    kind = "split"
    holdout: Holdout = field(metadata=INLINE)


@dataclass(frozen=True)
class RunEvent(Event):
    """One spec on the folds. `key` hashes the spec, data, folds and library versions."""

    kind = "run"
    key: str
    round: int
    winner: ModelConfig
    baseline: ModelConfig = field(metadata={"key": "rule"})
    settings_tried: int
    report_file: str = field(metadata={"key": "facts"})
    predictions_file: str = field(metadata={"key": "held_out"})


@dataclass(frozen=True)
class EstimatorEvent(Event):
    """The estimator object in force, if any, and the value of `[model] estimator` it `replaces`."""

    kind = "estimator"
    reference: str | None
    file: str | None
    replaces: str | None


@dataclass(frozen=True)
class Change:
    written: object
    to: object


@dataclass(frozen=True)
class ExperimentComparison:
    against: str
    verdict: Verdict
    difference: float
    interval: tuple[float, float]
    stop: str | None


@dataclass(frozen=True)
class ExperimentEvent(Event):
    kind = "experiment"
    id: str
    key: str
    round: int
    metric: str
    model: str
    mean: float
    standard_deviation: float | None = field(metadata={"key": "spread"})
    validation: float | None
    decision: str = "baseline"
    changes: dict[str, Change] = field(default_factory=dict)
    change: str = ""
    reason: str = ""
    comparison: ExperimentComparison | None = field(default=None, metadata=INLINE)


@dataclass(frozen=True)
class TargetIdentity:
    name: str
    task: str
    classes: tuple[str, ...]


@dataclass(frozen=True)
class Lineage:
    """How a model was trained. `view` is the time of its data, and the end of its rows."""

    name: str
    config: ModelConfig = field(metadata={"key": "choice"})
    target: TargetIdentity
    spec: JsonObject
    seed: int | None
    metric: str
    rows: int
    first_row: int
    last_row: int
    newest_label: int
    view: tuple[int, int]
    data_hash: str
    fingerprints: Fingerprints = field(metadata=INLINE)
    versions: dict[str, str]
    artifact_file: str = field(metadata={"key": "file"})
    snapshot_file: str = field(metadata={"key": "snapshot"})
    probe_file: str = field(metadata={"key": "probe"})
    functions: dict[str, str] | None = None
    """The source hash of each of the user's functions, by its key in the spec."""


@dataclass(frozen=True)
class PlanEvent(Event):
    kind = "plan"
    id: str
    key: str
    round: int
    plan: Plan
    lineage: Lineage
    report_file: str = field(metadata={"key": "run"})


@dataclass(frozen=True)
class FinalEvent(Event):
    """A test of the rows up to `last`. Service begins at `next`."""

    kind = "final"
    plan: str
    model: str
    sealed: bool
    score: float
    verdict: Verdict
    round: int
    last: int
    next: int
    data_hash: str
    spec_hash: str
    reason: str | None
    result_file: str = field(metadata={"key": "facts"})


@dataclass(frozen=True)
class ModelEvent(Event):
    """A registered model. `origin` is final, retrain or refit, and only refits have the rest."""

    kind = "model"
    id: str
    lineage: Lineage = field(metadata=INLINE)
    origin: str
    plan: str
    parent: str | None = None
    reason: str | None = None
    skipped: int | None = None
    as_served: int | None = None
    findings: list[Finding] | None = None


@dataclass(frozen=True)
class PromoteEvent(Event):
    kind = "promote"
    model: str
    decision: GateDecision = field(metadata=INLINE)
    promotion: Promotion = field(metadata=INLINE)


@dataclass(frozen=True)
class StageEvent(Event):
    kind = "stage"
    trial: Trial = field(metadata=INLINE)

    @property
    def model(self) -> str:
        return self.trial.model


@dataclass(frozen=True)
class UnstageEvent(Event):
    kind = "unstage"
    model: str
    champion: str | None
    decision: GateDecision


@dataclass(frozen=True)
class RollbackEvent(Event):
    kind = "rollback"
    rollback: Rollback = field(metadata=INLINE)

    @property
    def model(self) -> str:
        return self.rollback.model


@dataclass(frozen=True)
class BatchFiles:
    predictions: str
    deferred_rows: str | None = None
    cards_file: str | None = None


@dataclass(frozen=True)
class BatchEvent(Event):
    """A version of a scored batch. `stage` is the number of its challenger's `StageEvent`."""

    kind = "night"
    name: str = field(metadata={"key": "night"})
    model: str
    stage: int | None
    is_scheduled: bool = field(metadata={"key": "regular"})
    first: int
    last: int
    rows: int
    deferred: int
    fallback: bool
    findings: list[Finding]
    content_hash: str = field(metadata={"key": "content"})
    record_file: str = field(metadata={"key": "record"})
    files: BatchFiles
    output_file: str | None = None
    """The output table, for a later delivery. Release 0.1.0 stored none."""
    details_file: str | None = None


@dataclass(frozen=True)
class IndexSegment:
    file: str
    rows: int


@dataclass(frozen=True)
class IndexEvent(Event):
    """The index of scored rows, and the numbers of the batches that need more work."""

    kind = "index"
    segments: list[IndexSegment]
    undelivered: list[int]
    fallbacks: list[int]


@dataclass(frozen=True)
class DeliveryEvent(Event):
    """The batches with these numbers were written to all their destinations."""

    kind = "delivery"
    batches: list[int]


@dataclass(frozen=True)
class RepeatEvent(Event):
    kind = "repeat"
    scope: EvaluationScope = field(metadata=INLINE)
    stability: SeedStability = field(metadata=INLINE)


@dataclass(frozen=True)
class ExplainEvent(Event):
    kind = "explain"
    key: str
    result_file: str = field(metadata={"key": "facts"})


@dataclass(frozen=True)
class VerifyEvent(Event):
    kind = "verify"
    model: str
    ok: bool


@dataclass(frozen=True)
class MonitorEvent(Event):
    kind = "monitor"
    model: str
    ok: bool
    labels_through: str | None
    labels_age_days: float | None = field(metadata={"key": "age"})


@dataclass(frozen=True)
class DrillEvent(Event):
    kind = "drill"
    model: str
    faults: int
    caught: int


@dataclass(frozen=True)
class Recommendation:
    delay: str | None
    recommended: str


@dataclass(frozen=True)
class ReplayEvent(Event):
    kind = "replay"
    runs: list[Recommendation]
    policies: list[str]
    gate: bool
