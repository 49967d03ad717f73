"""The result of `nightly`."""

from dataclasses import dataclass, field
from pathlib import Path

from knownby.results.prediction import TableLoader
from knownby.results.service import ScoreResult
from knownby.serialization import INLINE


@dataclass(frozen=True)
class ActionTaken:
    """`action` is retrain, reject, stage, unstage, promote or rollback."""

    action: str
    model: str
    reason: str


@dataclass(frozen=True)
class LifecycleOutcome:
    """`action` is the last of `actions`. `shadow` is the model that the champion replaced."""

    action: str | None
    actions: list[ActionTaken]
    champion: str | None
    challenger: str | None
    shadow: str | None


@dataclass(frozen=True)
class NightlyResult:
    """The `findings` and `ok` of `score` cover all steps."""

    score: ScoreResult = field(metadata=INLINE)
    lifecycle: LifecycleOutcome = field(metadata=INLINE)
    status_page: Path | None

    @property
    def load_table(self) -> TableLoader | None:
        return self.score.load_table
