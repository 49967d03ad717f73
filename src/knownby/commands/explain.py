"""`explain` and `repeat`: feature importance, effects, and the variation between seeds."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.commands.context import CommandContext
from knownby.commands.run import CurrentRun, get_current_run
from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.execution.executor import map_threads
from knownby.features.builder import build_features
from knownby.features.definitions import Feature, describe_feature
from knownby.findings import Finding
from knownby.models.estimator import make_estimator
from knownby.models.families import FAMILIES, fit_predictor
from knownby.models.model import Model
from knownby.models.text_terms import find_text_scorers, list_extreme_terms
from knownby.models.training_set import TrainingSet
from knownby.results.development import ExplainResult, FeatureImportance, RepeatResult
from knownby.results.model_config import ModelConfig
from knownby.results.records import EvaluationScope, SeedStability
from knownby.spec.overrides import hash_spec
from knownby.store.events import ExplainEvent, RepeatEvent
from knownby.store.registry import get_model
from knownby.training import backtest
from knownby.training.artifact import read_training_set
from knownby.training.evaluation import EvaluationSet
from knownby.training.holdout import find_final
from knownby.training.sampling import MAX_ROWS, take_rows

MAX_IMPORTANCE_ROWS = 3000
MAX_EFFECT_ROWS = 500
PERMUTATION_COUNT = 3
EFFECT_COUNT = 8
TERMS_PER_DIRECTION = 5
MAX_SEEDS = 200


@dataclass(frozen=True)
class _Subject:
    """The tested model on its test once that is open, and until then the last fold's model."""

    period: str
    model: Model
    training_set: TrainingSet
    evaluation: EvaluationSet
    inputs: pl.DataFrame


def explain_model(context: CommandContext, seed_count: int) -> ExplainResult:
    run = get_current_run(context)
    subject, report = _load_subject(context, run), run.report
    model, row_count = subject.model, subject.inputs.height
    mask = np.arange(row_count) % (1 + row_count // MAX_IMPORTANCE_ROWS) == 0
    evaluation, inputs = (
        subject.evaluation.select(mask),
        take_rows(subject.inputs, np.flatnonzero(mask)),
    )
    score = evaluation.score(model.predict(inputs).values)

    def measure_importance(feature: Feature) -> FeatureImportance:
        tables = (
            inputs.with_columns(inputs[feature.name].shuffle(seed))
            for seed in range(PERMUTATION_COUNT)
        )
        scores = (evaluation.score(model.predict(table).values) for table in tables)
        losses = [evaluation.metric.compute_gain(score, permuted) for permuted in scores]
        meaning = describe_feature(feature, evaluation.spec)
        return FeatureImportance(
            feature.name, meaning, float(np.mean(losses)), min(losses), max(losses)
        )

    importances = map_threads(measure_importance, model.features, "Permuting inputs")
    importances.sort(key=lambda importance: -importance.loss)
    sample = inputs.gather_every(1 + inputs.height // MAX_EFFECT_ROWS) if inputs.width else inputs
    assert report.selection
    result = ExplainResult(
        repeat=_measure_stability(context, subject, seed_count),
        score=score,
        target=report.target,
        importances=importances,
        effects=[
            replace(i, shape=_compute_effect(model, sample, i.feature))
            for i in importances[:EFFECT_COUNT]
        ],
        folds={name: report.selection.folds[name] for name in (report.chosen, report.baseline)},
        calibration=report.summary.calibration,
        intervals=report.summary.intervals,
    )
    store, as_of = context.store, context.load_dataset().as_of
    store.append_if_changed(ExplainEvent(run.event.key, store.put_object(result), as_of=as_of))
    return result


def repeat_training(context: CommandContext, seed_count: int) -> RepeatResult:
    return _measure_stability(context, _load_subject(context, get_current_run(context)), seed_count)


def _load_subject(context: CommandContext, run: CurrentRun) -> _Subject:
    store, development = context.store, run.development
    final = find_final(store, run.holdout)
    if final and final.sealed and final.spec_hash == hash_spec(context.resolved.document):
        loaded = context.load_model(get_model(store, final.model))
        data = context.load_model_data(loaded, final.as_of)
        evaluation = loaded.select_latest(data, MAX_ROWS)
        evaluation = evaluation.select(development.is_test_row(evaluation.rows))
        training_set = read_training_set(store, loaded.event.lineage, loaded.artifact)
        inputs = build_features(data, loaded.model.features, evaluation.rows)
        return _Subject("test", loaded.model, training_set, evaluation, inputs)
    fold = backtest.run_backtest(development, [], run.cache).folds[-1]
    selection, config = (
        backtest.get_selection(development, run.cache, fold.period),
        run.event.winner,
    )
    model = backtest.fit_model(fold.training, selection, config)
    training_set = backtest.build_training_set(fold.training, selection, config)
    inputs = development.sample.build_inputs(model.features, fold.positions)
    return _Subject(
        "last fold", model, training_set, development.make_evaluation_set(fold.period), inputs
    )


def _compute_effect(
    model: Model, inputs: pl.DataFrame, name: str
) -> list[tuple[float | str, float]]:
    """Return the partial dependence on `name`. For several classes it is the likeliest one's.

    A text is not replaced by a value: each of its most influential terms is prepended to it.
    """

    def predict_columns(table: pl.DataFrame) -> Floats:
        return model.predict(table).values.reshape(table.height, -1)

    shown = int(predict_columns(inputs).mean(axis=0).argmax())
    if scorer := find_text_scorers(model.predictor).get(name):
        texts = inputs[name].fill_null("")
        terms = list_extreme_terms(scorer, texts, shown, TERMS_PER_DIRECTION)
        prefixed = ((term, inputs.with_columns((f"{term} " + texts).alias(name))) for term in terms)
        return [(term, predict_columns(table)[:, shown].mean()) for term, table in prefixed]
    column = inputs[name].drop_nulls()
    if column.dtype.is_float() and len(column):
        quantiles = np.quantile(column.to_numpy(), np.linspace(0.02, 0.98, 15), method="nearest")
        values = np.unique(quantiles).tolist()
    else:
        counts = column.alias("value").value_counts().sort("count", "value", descending=True)
        values = counts["value"][:10].to_list()
    tables = (
        (value, inputs.with_columns(pl.lit(value, column.dtype).alias(name))) for value in values
    )
    return [(value, predict_columns(table)[:, shown].mean()) for value, table in tables]


def _measure_stability(context: CommandContext, subject: _Subject, seed_count: int) -> RepeatResult:
    if not 2 <= seed_count <= MAX_SEEDS:
        raise BadInput(f"--seeds is {seed_count}.", f"Give a number from 2 to {MAX_SEEDS}.")
    model, evaluation, training_set = subject.model, subject.evaluation, subject.training_set
    seeds = (training_set.seed, *range(seed_count))
    jobs = [(model, replace(training_set, seed=seed), subject.inputs) for seed in seeds]
    repeated, *by_seed = context.executor.map(_refit_and_predict, jobs, "Training with each seed")
    differs = repeated != model.predict(subject.inputs).values
    count = int(differs.reshape(len(repeated), -1).any(axis=1).sum())
    scores = [evaluation.score(predicted) for predicted in by_seed]
    cause = _describe_randomness(model.config, training_set) if max(scores) > min(scores) else None
    stability = SeedStability(not count, scores, min(scores), max(scores), cause)
    first, last = map(format_timestamp, evaluation.time[[0, -1]])
    scope = EvaluationScope(
        model.config.title, evaluation.metric.name, subject.period, len(repeated), first, last
    )
    context.store.append_if_changed(
        RepeatEvent(scope, stability, as_of=context.load_dataset().as_of)
    )
    message = f"Trained twice with one seed, {count:,} of {len(repeated):,} predictions differ."
    finding = Finding("answers_changed", "fail" if count else "pass", None, message)
    return RepeatResult(scope, stability, not count, [finding])


def _refit_and_predict(job: tuple[Model, TrainingSet, pl.DataFrame]) -> Floats:
    model, training_set, inputs = job
    return (
        replace(model, predictor=fit_predictor(model.config, training_set)).predict(inputs).values
    )


def _describe_randomness(config: ModelConfig, training_set: TrainingSet) -> str | None:
    """Say where the seed enters, as far as the settings show."""
    if config.members or config.name in FAMILIES:
        return "It draws rows or inputs at random for each tree or kernel."
    if config.is_user_estimator:
        return "A step of the estimator has no random_state of its own."
    params = make_estimator(config.name, config.settings, None).get_params()
    stopping = params.get("early_stopping")
    if stopping is True or (stopping == "auto" and len(training_set.y) > 10_000):
        return "Early stopping holds out random rows. Set early_stopping = false under params."
    if params.get("bootstrap") or params.get("subsample", 1) < 1:
        return "It draws rows at random for each tree."
    return None
