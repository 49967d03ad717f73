"""The parts of results that the ledger records too."""

from dataclasses import dataclass, field

from knownby.results.summary import Gain, Verdict
from knownby.serialization import INLINE


@dataclass(frozen=True)
class TargetSummary:
    name: str
    task: str
    classes: tuple[str, ...]
    positive: str | None


@dataclass(frozen=True)
class TimeSpan:
    """A period of the split: `kind` is train, scored, valid, calibration, policy or sealed."""

    lane: str
    kind: str
    start: str
    end: str


@dataclass(frozen=True)
class Plan:
    """Everything about a model that is fixed before the test opens."""

    experiment: str
    features: list[str]
    target: TargetSummary
    metric: str
    score: float
    split: list[TimeSpan]
    model: str
    settings: dict[str, dict[str, object]]
    seed: object
    calibration: str
    threshold: float | None
    top: int | None
    tie_rule: str
    data_hash: str
    spec_hash: str
    versions: dict[str, str]


@dataclass(frozen=True)
class SeedStability:
    """`seeds` holds the score of a fit with each seed."""

    identical: bool
    seeds: list[float]
    lowest: float
    highest: float
    cause: str | None


@dataclass(frozen=True)
class EvaluationScope:
    """The model and the rows of `explain` and `repeat`. `on` is "test" or "last fold"."""

    chosen: str
    metric: str
    on: str
    rows: int
    first: str
    last: str


@dataclass(frozen=True)
class GateRule:
    """`[gate]` as recorded when a trial began. `period` is in microseconds."""

    rows: int | None
    period: int | None
    alpha: float
    min_gain: float


@dataclass(frozen=True)
class Trial:
    """A refit that takes over the trial of earlier refits names the first of them as `series`."""

    model: str
    champion: str
    canary: float | None
    rule: GateRule
    series: str | None = None


@dataclass(frozen=True)
class GateDecision:
    """`scores` has the keys challenger, champion and baseline."""

    verdict: Verdict
    passed: bool
    reason: str
    rows: int | None = None
    metric: str | None = None
    scores: dict[str, float] | None = None
    gain: Gain | None = field(default=None, metadata=INLINE)
    by_step: dict[str, list[float]] | None = None
    """For a forecast, `scores` at each step."""


@dataclass(frozen=True)
class Promotion:
    """`tested` is the model that the gate judged, of which the promoted one may be a refit.

    A `validated` model was promoted without a trial, and another plan's trial goes on.
    """

    tested: str
    refitted: bool
    override: str | None
    previous: str | None
    validated: bool | None = None


@dataclass(frozen=True)
class Rollback:
    """`depth` promotions remain. The restored model was verified on `verified_rows` rows.

    An automatic rollback has the `harm` that caused it, and another plan's trial goes on.
    """

    model: str
    previous: str
    depth: int
    verdict: str
    predictions_fingerprint: str = field(metadata={"key": "answers_fingerprint"})
    verified_rows: int = field(metadata={"key": "proven_on"})
    features: int
    calibration: str
    threshold: float | None
    harm: GateDecision | None = None
