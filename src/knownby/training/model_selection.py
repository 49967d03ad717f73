"""Choose the best baseline, the best candidate, and which of the two is the model."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

lazy import optuna

from knownby.arrays import Floats
from knownby.errors import BadInput
from knownby.execution.progress import track
from knownby.models.families import (
    BLEND,
    list_family_names,
    make_candidates,
    resolve_model_spec,
    suggest_config,
)
from knownby.results.model_config import ModelConfig
from knownby.spec.schema import ModelSpec
from knownby.training.backtest import FitCache, get_selection, run_backtest
from knownby.training.evaluation import EvaluationSet
from knownby.training.folds import DevelopmentSet
from knownby.training.screening import screen_families

ONE_STANDARD_ERROR_ALPHA = 0.32
"""The two-sided level of the one-standard-error rule."""
DECISIVE_LEAD = 0.05
"""A lead of this fraction of the blend's score needs no test, which is weak on few time blocks."""


@dataclass(frozen=True)
class ModelSelection:
    baselines: list[ModelConfig]
    candidates: list[ModelConfig]
    baseline: ModelConfig
    candidate: ModelConfig
    winner: ModelConfig
    settings_tried: int
    screened: dict[str, float]
    """On a large table, each family's score on the last fold. Only the best is a candidate."""


def select_model(development: DevelopmentSet, cache: FitCache) -> ModelSelection:
    spec = resolve_model_spec(development.data.spec)
    baselines, candidates = list_baselines(development, cache), make_candidates(spec)
    # A user's estimator is compared with the families, but is no member of their blend.
    own = [config for config in candidates if config.is_user_estimator]
    candidates = candidates[len(own) :]
    if screening := screen_families(development, candidates, cache):
        candidates = [screening.winner]
    configs = [*baselines, *own, *candidates]
    backtest = run_backtest(development, configs, cache, "Fitting on the folds")

    def score_config(config: ModelConfig) -> float:
        if repr(config) not in cache.out_of_fold:
            run_backtest(development, [config], cache)
        return backtest.evaluation.compute_signed_score(cache.out_of_fold[repr(config)])

    if trial_count := 0 if spec.estimator else spec.trials:
        tried = _search_settings(candidates, spec, score_config)
        families = ([c, *(t for t in tried if t.name == c.name)] for c in candidates)
        candidates = [max(configs, key=score_config) for configs in families]
    if BLEND in list_family_names(spec) and len(candidates) > 1:
        # One family is often far ahead in a forecast, so its blend may leave some out.
        sizes = range(2 if development.data.spec.forecast else len(candidates), len(candidates) + 1)
        subsets = (members for size in sizes for members in combinations(candidates, size))
        candidates.append(max((ModelConfig(BLEND, members=m) for m in subsets), key=score_config))
    baseline, candidate = max(baselines, key=score_config), max(candidates, key=score_config)
    if (blend := candidates[-1]).members and candidate != blend:
        predictions = (cache.out_of_fold[repr(config)] for config in (candidate, blend))
        candidate = candidate if has_clear_lead(backtest.evaluation, *predictions) else blend
    candidates, candidate = [*own, *candidates], next(iter(own), candidate)
    if score_config(baseline) == float("-inf"):
        raise BadInput(
            f"{development.metric.name} is not defined on any fold: each holds one class only.",
            "Add rows, lower folds under [split], or choose another metric.",
        )
    winner = candidate if spec.estimator else max([baseline, candidate], key=score_config)
    screened = screening.scores if screening else {}
    count = len(own) + len(screened) if screened else len(candidates) + trial_count
    return ModelSelection(baselines, candidates, baseline, candidate, winner, count, screened)


def has_clear_lead(evaluation: EvaluationSet, family: Floats, blend: Floats) -> bool:
    """Return whether the predictions of `family` beat those of `blend` by a standard error.

    The best of several families overestimates its score, and a blend has the lower variance.
    """
    gain = evaluation.compare(family, blend, alpha=ONE_STANDARD_ERROR_ALPHA)
    is_decisive = gain.difference > DECISIVE_LEAD * abs(evaluation.score(blend))
    return is_decisive or gain.verdict == "better"


def select_winner(development: DevelopmentSet, cache: FitCache) -> ModelConfig:
    """Return the model's config. A named estimator needs no comparison."""
    spec = development.data.spec.model
    return make_candidates(spec)[0] if spec.estimator else select_model(development, cache).winner


def list_baselines(development: DevelopmentSet, cache: FitCache) -> list[ModelConfig]:
    """Return the baselines that the last fold can fit."""
    last_fold = run_backtest(development, [], cache).folds[-1]
    return get_selection(development, cache, last_fold.period).baseline_configs


def _search_settings(
    candidates: list[ModelConfig], spec: ModelSpec, score_config: Callable[[ModelConfig], float]
) -> list[ModelConfig]:
    """Run the trials one after another, so that a seed always gives the same search."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=spec.seed or 0, n_startup_trials=6)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    by_name, tried = {config.name: config for config in candidates}, []
    for _ in track(range(spec.trials), "Searching settings", spec.trials):
        trial = study.ask()
        family = str(trial.suggest_categorical("family", list(by_name)))
        tried.append(suggest_config(trial, by_name[family]))
        study.tell(trial, score_config(tried[-1]))
    return tried
