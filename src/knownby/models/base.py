"""The interfaces that a model family implements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import polars as pl
lazy import optuna

from knownby.arrays import Floats
from knownby.models.training_set import TrainingSet

type Settings = Mapping[str, Any]
type SearchSpace = Callable[[optuna.Trial], Settings]
"""An alias is evaluated lazily. As a field's annotation, this type would import Optuna."""


class SupportsPredict(Protocol):
    def predict(self, table: pl.DataFrame) -> Floats:
        """Return per row a number, the positive class's probability, or one per class."""


@dataclass(frozen=True)
class Parameter:
    """A key of `[model] params`, with inclusive bounds. A `default` of None depends on the data."""

    value_type: type[float]
    minimum: float
    maximum: float
    default: float | None = None


@dataclass(frozen=True)
class ModelFamily:
    """A learning algorithm. Register it in `families.FAMILIES`."""

    name: str
    fit: Callable[[TrainingSet, Settings], SupportsPredict]
    """Receives a value or None for every parameter, a non-constant label and a usable feature."""
    predictor_type: type[SupportsPredict]
    """The dataclass that stores a fit. Its `type` field is a `Literal` that no other class has."""
    parameters: Mapping[str, Parameter]
    suggest_settings: SearchSpace
    resolve_settings: Callable[[TrainingSet, Settings], Settings] | None = None
    """Computes the data-dependent settings, which `fit` receives and the model records."""
    is_default: bool = True
    """Whether it is a candidate when the spec lists none."""


@dataclass(frozen=True)
class MeanPredictor[Member: SupportsPredict]:
    members: tuple[Member, ...]
    type: Literal["mean"] = "mean"

    def predict(self, table: pl.DataFrame) -> Floats:
        return average_predictions([member.predict(table) for member in self.members])


def average_predictions(predictions: list[Floats]) -> Floats:
    return sum(predictions[1:], predictions[0]) / len(predictions)
