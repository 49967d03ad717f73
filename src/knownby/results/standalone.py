"""Results of `check` and `compare`, which need no project."""

from dataclasses import dataclass, field

from knownby.findings import Finding, Status
from knownby.results.summary import Verdict


@dataclass(frozen=True)
class WindowCheck:
    """`start` and `end` are times, or without a time column, row numbers from 1."""

    start: str | int
    end: str | int
    rows: int
    status: Status
    findings: list[Finding]


@dataclass(frozen=True)
class TableSizes:
    reference: int
    current: int


@dataclass(frozen=True)
class CheckResult:
    ok: bool
    status: Status
    rows: TableSizes
    on: list[str]
    findings: list[Finding]
    windows: list[WindowCheck]


@dataclass(frozen=True)
class PairScores:
    champion: float
    challenger: float


@dataclass(frozen=True)
class CompareResult:
    verdict: Verdict
    difference: float
    interval: tuple[float, float]
    metric: str
    champion: str
    challenger: str
    scores: PairScores
    positive: str | None
    sequential: bool
    alpha: float
    rows: int
    pending: int
    unpredicted: int = field(metadata={"key": "unanswered"})
    immature: int = field(metadata={"key": "early"})
    period: tuple[str, str] | None
    block_seconds: float
    blocks: int
