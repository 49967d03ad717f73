"""On a large table, choose the model family on the last fold, so that only one runs on all."""

from dataclasses import dataclass

import numpy as np

from knownby.models.base import average_predictions
from knownby.models.families import BLEND
from knownby.models.trees import BOOSTING
from knownby.results.model_config import ModelConfig
from knownby.training.backtest import (
    FitCache,
    build_training_set,
    fit_model,
    get_selection,
    is_fitted_on_sample,
    predict_folds,
    run_backtest,
)
from knownby.training.folds import DevelopmentSet


@dataclass(frozen=True)
class Screening:
    """The `winner`, and the `scores` by title after fits on a sample."""

    winner: ModelConfig
    scores: dict[str, float]


def screen_families(
    development: DevelopmentSet, families: list[ModelConfig], cache: FitCache
) -> Screening | None:
    """Compare `families` and their blend, or return None if the folds are not large.

    Boosting gains most from more rows. If it loses on the sample, it is fitted on all of the
    fold's rows before it is dropped.
    """
    fold = run_backtest(development, [], cache).folds[-1]
    selection, spec = get_selection(development, cache, fold.period), development.data.spec
    boosting = next((config for config in families if config.name == BOOSTING.name), None)
    if not (boosting and families[1:]):
        return None
    training_set = build_training_set(fold.training, selection, boosting)
    if not is_fitted_on_sample(spec.model, boosting, training_set):
        return None
    evaluation = development.make_evaluation_set(fold.period)
    predicted = predict_folds(development, [(c, fold) for c in reversed(families)], cache)[::-1]
    configs = [*families, ModelConfig(BLEND, members=tuple(families))]
    predicted.append(average_predictions(predicted))
    signed = list(map(evaluation.compute_signed_score, predicted))
    winner = configs[int(np.argmax(signed))]
    if winner != boosting:
        model = fit_model(fold.training, selection, boosting)
        raw = model.predict_raw(development.sample.build_inputs(model.features, fold.positions))
        winner = boosting if evaluation.compute_signed_score(raw) > max(signed) else winner
    scores = {c.title: evaluation.score(p) for c, p in zip(configs, predicted, strict=True)}
    return Screening(winner, scores)
