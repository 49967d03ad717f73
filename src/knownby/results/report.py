"""The result of `report`: what the ledger holds about a project. None marks missing evidence."""

from dataclasses import dataclass, field
from pathlib import Path

from knownby.findings import Finding
from knownby.results.development import ExplainResult, FinalResult, ScoreReport
from knownby.results.history import LogResult, ModelsResult, SearchEffort
from knownby.results.records import Plan
from knownby.serialization import INLINE, JsonObject


@dataclass(frozen=True)
class ChecklistItem:
    """Either the `evidence`, or the `command` that would give it."""

    item: str
    evidence: str | None
    command: str | None


@dataclass(frozen=True)
class FrozenPlan:
    id: str
    frozen: str
    plan: Plan = field(metadata=INLINE)


@dataclass(frozen=True)
class ReportResult:
    """`spec` is the plan's spec as written, and `operating` today's `[retrain]` and `[gate]`."""

    registry: ModelsResult = field(metadata=INLINE)
    log: LogResult = field(metadata=INLINE)
    checklist: list[ChecklistItem]
    spec: JsonObject
    operating: JsonObject
    run: ScoreReport | None
    plan: FrozenPlan | None
    final: FinalResult | None
    explain: ExplainResult | None
    search: SearchEffort | None
    labels_through: str | None
    findings: list[Finding]
    documents: list[Path]
