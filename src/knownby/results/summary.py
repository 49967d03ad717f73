"""The parts that describe predictions on labelled rows, in `run`, `final` and `monitor`."""

from dataclasses import dataclass, field
from typing import Literal

from knownby.serialization import INLINE

type Verdict = Literal["better", "tie", "worse", "wait"]
type ScoreSeries = dict[str, list[tuple[str, float]]]
"""For each model, its score in each period, by the start of that period."""


@dataclass(frozen=True)
class Gain:
    """A paired comparison. A positive `difference` favours the candidate."""

    verdict: Verdict
    difference: float
    interval: tuple[float, float]
    blocks: int
    block: str


@dataclass(frozen=True)
class GroupScore:
    """`bias` is the mean of prediction minus label, and `error` the mean absolute error."""

    column: str
    value: str
    rows: int
    score: float
    baseline: float
    bias: float | None = None
    error: float | None = None
    queued: int | None = None
    hits: int | None = None


@dataclass(frozen=True)
class CalibrationSummary:
    """The dicts have the key `calibrated`, and `raw` where raw probabilities are available."""

    method: str
    rows: int
    log_loss: dict[str, float]
    brier: dict[str, float]
    rate: float | None = None
    predicted_rate: float | None = None
    curves: dict[str, list[tuple[float, float]]] | None = None


@dataclass(frozen=True)
class RankingCurves:
    """By model: (false positive rate, true positive rate), and (recall, precision)."""

    roc: dict[str, list[tuple[float, float]]]
    precision_recall: dict[str, list[tuple[float, float]]]


@dataclass(frozen=True)
class IntervalCoverage:
    nominal: float = field(metadata={"key": "aim"})
    coverage: float
    width: float
    rows: int


@dataclass(frozen=True)
class ConfusionCounts:
    alerts: int
    hits: int
    false_alerts: int
    misses: int
    true_negatives: int = field(metadata={"key": "rightly_quiet"})
    cost: float
    fraction: float = field(metadata={"key": "share"})
    precision: float
    recall: float


@dataclass(frozen=True)
class PolicyOutcome:
    kind: Literal["threshold", "top", "abstain"]
    threshold: float | None
    top: int | None
    reason: str
    tie_rule: str
    capacity: float | None
    is_declared: bool = field(metadata={"key": "asked"})
    counts: ConfusionCounts = field(metadata=INLINE)


@dataclass(frozen=True)
class StepScore:
    """`bias` is the mean error over the mean label. `coverage` is of the outer quantiles."""

    rows: int
    score: float
    baseline: float
    bias: float
    coverage: float | None
    pinball: float | None
    step: int | None = None


@dataclass(frozen=True)
class SeriesPath:
    """A series' labels, and its forecast from one origin as (time, prediction, low, high)."""

    name: str
    reason: Literal["largest", "worst"]
    labels: list[tuple[str, float]]
    forecast: list[tuple[str, float, float, float]]


@dataclass(frozen=True)
class ForecastSummary:
    overall: StepScore = field(metadata=INLINE)
    nominal_coverage: float
    origins: int
    series: int
    steps: list[StepScore]
    paths: list[SeriesPath]


@dataclass(frozen=True)
class PredictionSummary:
    gain: Gain = field(metadata=INLINE)
    over_time: ScoreSeries
    groups: list[GroupScore]
    calibration: CalibrationSummary | None = None
    intervals: IntervalCoverage | None = None
    policy: PolicyOutcome | None = None
    forecast: ForecastSummary | None = None
