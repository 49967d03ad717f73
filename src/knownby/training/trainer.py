"""Train a model that can be served: its predictor, then its calibration and its threshold."""

from dataclasses import dataclass, replace

import numpy as np

from knownby import clock
from knownby.arrays import Floats
from knownby.errors import BadInput
from knownby.models.base_rate import OFFSET_FAMILIES, align_fold_rates
from knownby.models.calibration import Calibrator
from knownby.models.families import resolve_config
from knownby.models.intervals import PredictionIntervals
from knownby.models.model import Model
from knownby.models.policy import Decision, choose_decision, needs_held_out_rows
from knownby.models.quantiles import ForecastQuantiles, fit_quantiles
from knownby.models.tasks import get_task
from knownby.results.model_config import ModelConfig
from knownby.training.backtest import (
    FitCache,
    build_scored_inputs,
    build_training_set,
    fit_model,
    get_selection,
    run_backtest,
)
from knownby.training.evaluation import EvaluationSet
from knownby.training.feature_selection import FeatureSelection
from knownby.training.folds import DevelopmentSet


@dataclass(frozen=True)
class Postprocessing:
    calibrator: Calibrator
    intervals: PredictionIntervals | None
    decision: Decision
    quantiles: ForecastQuantiles | None = None


def train_model(development: DevelopmentSet, config: ModelConfig, cache: FitCache) -> Model:
    rows, selection = development.select_training_rows(), get_selection(development, cache)
    resolved = resolve_config(config, build_training_set(rows, selection, config))
    model = fit_model(rows, selection, resolved)
    learned = fit_postprocessing(development, config, cache, model)
    return replace(
        model,
        calibrator=learned.calibrator,
        intervals=learned.intervals,
        decision=learned.decision,
        quantiles=learned.quantiles,
    )


def fit_postprocessing(
    development: DevelopmentSet, config: ModelConfig, cache: FitCache, model: Model | None
) -> Postprocessing:
    """Learn each stage on its own segment, which needs the fitted `model`, or else out of fold."""
    spec, split, task = development.data.spec, development.split, get_task(development.target)
    calibrator, intervals, decision, method = Calibrator(), None, Decision(), spec.model.calibration
    # A baseline stays as it is where accuracy scores it, or where it is constant.
    is_exempt = config.name == "majority" or development.metric.name in {"accuracy", "f1"}
    is_uncalibrated = method == "none" or (method == "auto" and config.is_baseline and is_exempt)
    if task.has_intervals or not is_uncalibrated:
        evaluation, raw = predict_held_out(development, config, cache, model, split.calibration)
        if spec.forecast:
            quantiles = fit_quantiles(raw, evaluation.y, evaluation.rows, spec.forecast.quantiles)
            return Postprocessing(calibrator, None, decision, quantiles)
        calibrator, intervals = task.fit_uncertainty(raw, evaluation.y, method, evaluation.weights)
    if task.has_queue and needs_held_out_rows(spec.policy):
        evaluation, raw = predict_held_out(development, config, cache, model, split.policy)
        values = calibrator(raw)
        ranked = evaluation.compute_priority(values), evaluation.rank(values)
        decision = choose_decision(
            spec.policy, evaluation.y, *ranked, evaluation.compute_error_costs()
        )
    elif task.has_queue:
        empty = np.empty(0)
        decision = choose_decision(spec.policy, empty, empty, np.empty(0, np.int64), empty)
    return Postprocessing(calibrator, intervals, decision)


def remove_rate_drift(
    evaluation: EvaluationSet, raw: Floats, config: ModelConfig, selection: FeatureSelection
) -> Floats:
    """Return the out-of-fold predictions `raw` without the drift of the base rate since each fit.

    The final model already predicts at the latest rate, so its calibrator and its threshold must
    not correct for that drift again.
    """
    names = {member.name for member in config.members or [config]}
    if not selection.drifting or config.is_baseline or not names <= OFFSET_FAMILIES:
        return raw
    assert evaluation.folds is not None
    return align_fold_rates(raw, evaluation.y, evaluation.folds)


def predict_held_out(
    development: DevelopmentSet,
    config: ModelConfig,
    cache: FitCache,
    model: Model | None,
    segment: clock.Fold | None,
) -> tuple[EvaluationSet, Floats]:
    """Return the rows and raw predictions of `model` on `segment`, or of `config` on the folds."""
    if segment is None or model is None:
        backtest = run_backtest(development, [config], cache, "Fitting for calibration")
        evaluation, raw = backtest.evaluation, backtest.predictions[0]
        return evaluation, remove_rate_drift(
            evaluation, raw, config, get_selection(development, cache)
        )
    inputs = build_scored_inputs(development, model.features, segment)
    if not inputs.height:
        raise BadInput("A segment under [split] has no mature label.", "Lengthen it.")
    return development.make_evaluation_set(segment), model.predict_raw(inputs)
