"""Score a model's options on held-out rows, on which the faults of a batch are reproduced."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats
from knownby.data.columns import LABEL, TIME
from knownby.errors import KnownbyError
from knownby.models.families import Predictor, fit_predictor
from knownby.models.model import Model
from knownby.serving.loader import LoadedModel
from knownby.store.transaction import Store
from knownby.training.artifact import read_training_set
from knownby.training.evaluation import EvaluationSet, choose_metric

DRAW_COUNT = 8
FOLD_COUNT = 2
MAX_FIT_ROWS = 20_000
MIN_FIT_ROWS = 30
TOLERANCE = 0.01
"""Scores are equal within this fraction of the model's gain over a constant."""
RESCALING_CODES = frozenset({"unit_change", "out_of_range"})
PARTIAL_CODES = frozenset({"missing_rate", "not_a_number", "filled_default", "unknown_word"})


@dataclass(frozen=True)
class Symptom:
    """The finding `code` of a failed input, and the features that read it in the failed rows."""

    code: str
    observed: pl.DataFrame

    def reproduce(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return `table` with the values that its features would have under this fault."""
        if not self.observed.width:
            return table
        indices = np.random.default_rng(0).integers(self.observed.height, size=table.height)
        return table.with_columns(
            self._distort(table[column.name], column.gather(indices))
            for column in self.observed
            if column.name in table
        )

    def _distort(self, healthy: pl.Series, drawn: pl.Series) -> pl.Series:
        drawn = drawn.cast(healthy.dtype, strict=False)
        if self.code in RESCALING_CODES and healthy.dtype.is_float():
            # A rescaling preserves the order of the values.
            return drawn.sort().gather(healthy.arg_sort().arg_sort())
        if self.code not in PARTIAL_CODES or self.observed.width > 1:
            return drawn
        is_broken = drawn.is_null()
        if self.code == "filled_default":
            is_broken |= drawn.eq_missing(drawn.mode().sort()[0])
        elif self.code == "unknown_word":
            is_broken |= ~drawn.is_in(healthy.implode()).fill_null(False)
        return drawn.zip_with(is_broken, healthy)


@dataclass(frozen=True)
class MarginalPredictor:
    """Averages `predictor` over the rows of `draws`, which replace the features that they name.

    Null is no neutral value for trees that never saw one. All rows get the same draws, so that a
    prediction does not depend on its batch.
    """

    predictor: Predictor
    draws: pl.DataFrame

    def predict(self, table: pl.DataFrame) -> Floats:
        repeats = (np.full(table.height, index) for index in range(self.draws.height))
        parts = [self.predictor.predict(table.with_columns(*self.draws[i])) for i in repeats]
        return np.asarray(np.mean(parts, axis=0))


def remove_features(model: Model, names: Sequence[str], probe: pl.DataFrame) -> Model:
    """Return `model` with the features `names` averaged over their quantiles in `probe`."""
    indices = ((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT * probe.height).astype(np.int64)
    draws = probe[list(names)]
    draws = draws[draws.to_series().arg_sort().gather(indices)]
    return replace(model, predictor=MarginalPredictor(model.predictor, draws))


@dataclass(frozen=True)
class Score:
    """A `value` that is signed so that higher is better, and each row's part in it."""

    value: float
    contributions: Floats
    predicted: Floats


@dataclass(frozen=True)
class Evidence:
    """The labelled probe of `loaded`, in forward folds."""

    store: Store
    loaded: LoadedModel

    @cached_property
    def evaluation(self) -> EvaluationSet:
        loaded, probe = self.loaded, self.loaded.probe
        fraction = min(1, 2 * probe.height / loaded.event.lineage.rows)
        metric = choose_metric(loaded.spec, loaded.model.target, fraction)
        folds = np.arange(probe.height) * FOLD_COUNT // probe.height
        return EvaluationSet(probe, probe[LABEL].to_numpy(), loaded.spec, metric, folds, fraction)

    @cached_property
    def fold_models(self) -> list[Model]:
        """For each fold, the model's config fitted on the labels that were known before it.

        The model itself has seen the probe, and would overestimate its score there. These fits
        are made when a check fails, so that they cost nothing in training.
        """
        loaded, model, models = self.loaded, self.loaded.model, []
        rows = read_training_set(self.store, loaded.event.lineage, loaded.artifact)
        _, starts = np.unique(np.asarray(self.evaluation.folds), return_index=True)
        for start in loaded.probe[TIME].gather(starts):
            mask = clock.Fold(start, clock.NEVER).is_trainable(rows.time, rows.known_at)
            predictor = model.predictor
            # Too few rows, or an estimator that rejects them, must not stop the batch.
            if mask.sum() >= MIN_FIT_ROWS:
                with suppress(KnownbyError):
                    earlier = rows.select(mask).subsample(MAX_FIT_ROWS)
                    predictor = fit_predictor(model.config, earlier)
            models.append(replace(model, predictor=predictor))
        return models

    def score_models(self, models: Sequence[Model], table: pl.DataFrame) -> Score:
        """Return the score on `table` of one model, or of one model for each fold."""
        folds = np.asarray(self.evaluation.folds) * len(models) // FOLD_COUNT
        parts = (m.predict(m.select_inputs(table.filter(folds == i))) for i, m in enumerate(models))
        return self._score(np.concat([part.values for part in parts]))

    @cached_property
    def healthy(self) -> Score:
        return self.score_models([self.loaded.model], self.loaded.probe)

    @cached_property
    def constant(self) -> Score:
        """The score of the model's mean prediction, which has no skill."""
        values = self.healthy.predicted
        return self._score(np.zeros_like(values) + values.mean(axis=0))

    @property
    def tolerance(self) -> float:
        return float(np.nan_to_num(TOLERANCE * abs(self.healthy.value - self.constant.value)))

    def is_worse(self, score: Score, other: Score) -> bool:
        """Return whether `other` leads by more than `tolerance` and one paired standard error."""
        differences = np.nan_to_num(score.contributions - other.contributions)
        error = float(differences.std() / np.sqrt(len(differences)))
        return score.value < other.value - max(self.tolerance, error)

    def has_invalid_probabilities(self, score: Score) -> bool:
        """Return whether the Brier score is worse than a constant's. A rank metric misses that."""
        if not self.loaded.model.task.has_queue:
            return False
        scores = score, self.healthy, self.constant
        brier, *references = (np.mean((s.predicted - self.evaluation.y) ** 2) for s in scores)
        return bool(brier > (1 + TOLERANCE) * max(references))

    def _score(self, predicted: Floats) -> Score:
        evaluation = self.evaluation
        _, terms = evaluation.metric.measure(
            evaluation.y, predicted, evaluation.metric_context, evaluation.weights
        )
        return Score(evaluation.compute_signed_score(predicted), terms, predicted)
