"""Fit models on forward folds, and predict each fold from what was known before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats, Ints
from knownby.execution.executor import THREADS, map_threads
from knownby.features.definitions import Feature
from knownby.models.base import average_predictions
from knownby.models.families import FAMILIES, Predictor, fit_predictor
from knownby.models.model import Model
from knownby.models.training_set import SAMPLE_ROW_COUNT, TrainingSet
from knownby.results.model_config import ModelConfig
from knownby.spec.schema import ModelSpec
from knownby.training.date_selection import select_final_features
from knownby.training.evaluation import EvaluationSet
from knownby.training.feature_selection import FeatureSelection, TrainingRows, select_features
from knownby.training.folds import DevelopmentSet, Fold, make_folds


@dataclass(frozen=True)
class FoldFits:
    """Fits and their predictions, by config and fold start. One selection can share them."""

    predictors: dict[tuple[str, int], Predictor] = field(default_factory=dict)
    predictions: dict[tuple[str, int, int], Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class FitCache:
    """What was computed for one development set. A replay shares `fold_fits` between several."""

    folds: list[Fold] = field(default_factory=list)
    selections: dict[int, FeatureSelection] = field(default_factory=dict)
    out_of_fold: dict[str, Floats] = field(default_factory=dict)
    fold_fits: FoldFits = field(default_factory=FoldFits)


@dataclass(frozen=True)
class Backtest:
    """For each config in order, its raw predictions on the sample rows at `positions`."""

    folds: tuple[Fold, ...]
    positions: Ints
    evaluation: EvaluationSet
    predictions: tuple[Floats, ...]


def run_backtest(
    development: DevelopmentSet, configs: Sequence[ModelConfig], cache: FitCache, title: str = ""
) -> Backtest:
    """Return the out-of-fold predictions of `configs`. `title` labels the progress bar."""
    if not cache.folds:
        cache.folds.extend(make_folds(development))
    known, folds = cache.out_of_fold, tuple(cache.folds)
    missing = [config for config in configs if repr(config) not in known]
    members = {repr(member): member for config in missing for member in config.members or [config]}
    new = [member for key, member in members.items() if key not in known]
    # The longest fits go first, so that no core is idle at the end.
    jobs = [(config, fold) for config in reversed(new) for fold in reversed(folds)]
    parts = predict_folds(development, jobs, cache, title)
    for config in new:
        known[repr(config)] = np.concatenate([parts.pop() for _ in folds])
    for blend in (config for config in missing if config.members):
        known[repr(blend)] = average_predictions([known[repr(m)] for m in blend.members])
    evaluation = development.make_evaluation_set(*(fold.period for fold in folds))
    positions = np.concatenate([fold.positions for fold in folds])
    return Backtest(folds, positions, evaluation, tuple(known[repr(c)] for c in configs))


def get_selection(
    development: DevelopmentSet, cache: FitCache, period: clock.Fold | None = None
) -> FeatureSelection:
    """Return the selection for `period`, by default for the final model.

    An earlier period also excludes the final selection's leaks, which would inflate its score, and
    the date parts that the folds rejected.
    """
    if development.selection:
        return development.selection
    selections, final_start = cache.selections, development.final_period.start
    if final_start not in selections:
        selections[final_start] = select_final_features(development, cache.folds)
    if period is None or period.start >= final_start:
        return selections[final_start]
    if period.start not in selections:
        findings = selections[final_start].findings
        excluded = [str(f.column) for f in findings if f.code in {"leak", "date_part"}]
        rows = next((fold.training for fold in cache.folds if fold.period == period), None)
        rows = rows if rows and rows.known else development.select_training_rows(period)
        selections[period.start] = select_features(rows, excluded, selections[final_start])
    return selections[period.start]


def build_training_set(
    rows: TrainingRows, selection: FeatureSelection, config: ModelConfig
) -> TrainingSet:
    return selection.attach_offsets(rows.build_training_set(selection.get_features(config), config))


def fit_model(rows: TrainingRows, selection: FeatureSelection, config: ModelConfig) -> Model:
    """Fit a model that is not yet calibrated."""
    rows.sample.release_memory()
    predictor = fit_predictor(config, build_training_set(rows, selection, config))
    rows.sample.release_memory()
    return Model(config, rows.target, selection.get_features(config), predictor)


def build_scored_inputs(
    development: DevelopmentSet, features: Sequence[Feature], period: clock.Fold
) -> pl.DataFrame:
    return development.sample.build_inputs(features, development.select_scored_positions(period))


def is_fitted_on_sample(model: ModelSpec, config: ModelConfig, training_set: TrainingSet) -> bool:
    """Return whether a fold fits `config` on a sample. Listed candidates and trials never are."""
    is_default = config.name in FAMILIES and not (model.candidates or model.trials)
    return is_default and training_set.is_large


def predict_folds(
    development: DevelopmentSet,
    jobs: list[tuple[ModelConfig, Fold]],
    cache: FitCache,
    title: str = "",
) -> list[Floats]:
    """Fit each config of `jobs` on its fold's training rows, and predict the fold's own."""
    fits, unfitted = cache.fold_fits, {}
    selections = {f.period: get_selection(development, cache, f.period) for _, f in jobs}
    samples: dict[clock.Fold, TrainingSet] = {}
    for config, fold in jobs:
        if (key := (repr(config), fold.period.start)) not in fits.predictors:
            training_set = build_training_set(fold.training, selections[fold.period], config)
            if is_fitted_on_sample(development.data.spec.model, config, training_set):
                if fold.period not in samples:
                    samples[fold.period] = training_set.draw_sample(SAMPLE_ROW_COUNT)
                training_set = samples[fold.period]
            unfitted[key] = config, training_set
    # A baseline takes less time to fit than to send.
    is_trivial = all(config.is_baseline for config, _ in unfitted.values())
    executor = THREADS if is_trivial else development.executor
    predictors = executor.map(_fit_job, list(unfitted.values()), title)
    fits.predictors.update(zip(unfitted, predictors, strict=True))
    development.sample.release_memory()

    def predict_fold(job: tuple[ModelConfig, Fold]) -> Floats:
        config, fold = job
        key = repr(config), fold.period.start, crc32(fold.positions.data)
        if key not in fits.predictions:
            features = selections[fold.period].get_features(config)
            inputs = development.sample.build_inputs(features, fold.positions)
            fits.predictions[key] = fits.predictors[key[:2]].predict(inputs)
        return fits.predictions[key]

    return map_threads(predict_fold, jobs)


def _fit_job(job: tuple[ModelConfig, TrainingSet]) -> Predictor:
    return fit_predictor(*job)
