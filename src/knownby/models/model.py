"""A model: features, predictor, calibrator and decision, which are stored and restored as one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.data.dataset import Dataset
from knownby.data.labels import Target
from knownby.features.builder import FeatureCache, build_features, cache_history
from knownby.features.definitions import Feature
from knownby.models.calibration import Calibrator
from knownby.models.families import Predictor
from knownby.models.intervals import PredictionIntervals
from knownby.models.policy import Decision
from knownby.models.predictions import Predictions
from knownby.models.quantiles import ForecastQuantiles
from knownby.models.tasks import Task, get_task
from knownby.results.model_config import ModelConfig

MAX_BATCH_ROWS = 1_000_000


@dataclass(frozen=True)
class Model:
    config: ModelConfig
    target: Target
    features: tuple[Feature, ...]
    predictor: Predictor
    calibrator: Calibrator = field(default_factory=Calibrator)
    decision: Decision = field(default_factory=Decision)
    intervals: PredictionIntervals | None = None
    quantiles: ForecastQuantiles | None = None

    @property
    def task(self) -> Task:
        return get_task(self.target)

    def select_inputs(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return this model's features from a table that has them."""
        return pl.DataFrame([table[f.name] for f in self.features] or None, height=table.height)

    def predict(self, inputs: pl.DataFrame) -> Predictions:
        return self.calibrate(self.predict_raw(inputs))

    def predict_raw(self, inputs: pl.DataFrame) -> Floats:
        return self.predictor.predict(inputs) if inputs.height else self.task.make_empty()

    def calibrate(self, raw: Floats) -> Predictions:
        return self.attach_bounds(self.calibrator(raw), raw)

    def attach_bounds(self, values: Floats, raw: Floats | None = None) -> Predictions:
        return Predictions(values, raw, self.intervals(values) if self.intervals else None)


def predict_rows(
    models: Sequence[Model], data: Dataset, rows: pl.DataFrame, cache: FeatureCache | None = None
) -> list[Predictions]:
    """Build the features of `rows` from the history in `data`, and predict with each model.

    Without a `cache` to keep the features in, it works in batches, so that memory stays bounded.
    """
    parts: list[list[Floats]] = [[model.task.make_empty()] for model in models]
    for batch in [rows] if cache is not None else rows.iter_slices(MAX_BATCH_ROWS):
        built = FeatureCache() if cache is None else cache
        cache_history(data, [f for model in models for f in model.features], batch, built)
        for model, raw in zip(models, parts, strict=True):
            raw.append(model.predict_raw(build_features(data, model.features, batch, cache=built)))
    return [model.calibrate(np.concatenate(raw)) for model, raw in zip(models, parts, strict=True)]
