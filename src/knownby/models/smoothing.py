"""The families that serve a forecast's statistical features, so that they can join the blend."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import polars as pl

from knownby.arrays import Floats
from knownby.errors import BadInput
from knownby.models.base import ModelFamily, Settings
from knownby.models.scaling import Scaling
from knownby.models.training_set import TrainingSet


@dataclass(frozen=True)
class StatisticalPredictor:
    """Predicts the feature `column`, or where that is missing the smoothed forecast."""

    scaling: Scaling
    column: str
    type: Literal["statistical"] = "statistical"

    def predict(self, table: pl.DataFrame) -> Floats:
        smoothed = pl.Series(self.scaling.compute_smoothed(table))
        return table[self.column].fill_null(smoothed).to_numpy()


def fit_statistical(name: str, training_set: TrainingSet, _: Settings) -> StatisticalPredictor:
    if not (scaling := training_set.scaling):
        raise BadInput(f"[model]: {name} is a model for forecasts.", "Add [forecast], or omit it.")
    column = scaling.regression if name == "regression" else None
    return StatisticalPredictor(scaling, column or scaling.smoothed)


STATISTICAL_FAMILIES = frozendict(
    (
        name,
        ModelFamily(
            name,
            partial(fit_statistical, name),
            StatisticalPredictor,
            {},
            lambda _: {},
            is_default=False,
        ),
    )
    for name in ("smoothing", "regression")
)
