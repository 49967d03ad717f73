"""Results of `log` and `models`, which read only the ledger."""

from dataclasses import dataclass, field

from knownby.results.model_config import ModelConfig
from knownby.serialization import INLINE


@dataclass(frozen=True)
class Experiment:
    """A line of the log. `decision` is baseline, keep or reject."""

    id: str
    date: str
    change: str
    model: str
    metric: str
    mean: float
    standard_deviation: float | None = field(metadata={"key": "spread"})
    validation: float | None
    decision: str
    reason: str


@dataclass(frozen=True)
class LogResult:
    experiments: list[Experiment]
    stop: str | None


@dataclass(frozen=True)
class SearchEffort:
    """`gap` is how much the score that chose the model overestimated its later score."""

    experiments: int
    settings_tried: int
    validation_looks: int
    chosen_score: float
    later_score: float | None
    gap: float | None


@dataclass(frozen=True)
class Fingerprints:
    rows: str = field(metadata={"key": "rows_fingerprint"})
    predictions: str = field(metadata={"key": "answers_fingerprint"})


@dataclass(frozen=True)
class RegisteredModel:
    """`status` is champion, challenger, retired or registered."""

    id: str
    status: str
    as_of: str
    last_row: str
    name: str
    origin: str
    plan: str
    rows: int
    seed: int | None
    fingerprints: Fingerprints = field(metadata=INLINE)
    versions: dict[str, str]
    settings: ModelConfig
    parent: str | None
    functions: dict[str, str] | None = None


@dataclass(frozen=True)
class DeploymentChange:
    event: str
    model: str
    as_of: str
    recorded_at: str
    verdict: str | None
    override: str | None


@dataclass(frozen=True)
class ModelsResult:
    champion: str | None
    challenger: str | None
    models: list[RegisteredModel]
    history: list[DeploymentChange]
