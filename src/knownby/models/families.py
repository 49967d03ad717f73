"""The registry of model families, and the one path from a `ModelConfig` to a `Predictor`."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import Field, GetCoreSchemaHandler, GetPydanticSchema
lazy import optuna

from knownby.arrays import Floats
from knownby.errors import BadInput, suggest_name
from knownby.execution.executor import map_threads
from knownby.models import linear, smoothing, svm, trees
from knownby.models.base import MeanPredictor, ModelFamily, Settings, SupportsPredict
from knownby.models.baseline_predictor import BaselinePredictor, fit_baseline
from knownby.models.encoding import OrdinalEncoder
from knownby.models.estimator import EstimatorPredictor, fit_estimator
from knownby.models.scaling import Scaling
from knownby.models.text import TextScorer, encode_text, encode_training_text
from knownby.models.training_set import TrainingSet
from knownby.models.user_estimator import UserEstimatorPredictor, fit_user_estimator
from knownby.results.model_config import ModelConfig
from knownby.spec.schema import ModelSpec, Spec
from knownby.user_code import is_reference

FAMILIES: frozendict[str, ModelFamily] = frozendict(
    (family.name, family)
    for family in (
        *smoothing.STATISTICAL_FAMILIES.values(),
        linear.LINEAR,
        svm.SVM,
        trees.FOREST,
        trees.BOOSTING,
    )
)
"""By name, simplest first."""
BLEND = "blend"
FORECAST_CANDIDATES = ("smoothing", "linear", "boosting", BLEND)
_MIN_ROWS_TO_HALVE = 50_000


@dataclass(frozen=True)
class NonNegativePredictor:
    """Clips at 0, for a regression label without negative training values."""

    predictor: Predictor
    type: Literal["not_negative"] = "not_negative"

    def predict(self, table: pl.DataFrame) -> Floats:
        return self.predictor.predict(table).clip(0)


@dataclass(frozen=True)
class ConstantPredictor:
    baseline: BaselinePredictor
    type: Literal["constant"] = "constant"

    def predict(self, table: pl.DataFrame) -> Floats:
        return self.baseline.predict(pl.DataFrame(height=table.height))


@dataclass(frozen=True)
class ScaledPredictor:
    """A predictor that was fitted in the units of `scaling`."""

    scaling: Scaling
    predictor: Predictor
    type: Literal["scaled"] = "scaled"

    def predict(self, table: pl.DataFrame) -> Floats:
        zero, unit = self.scaling.compute_frame(table)
        return zero + unit * self.predictor.predict(self.scaling.transform(table))


@dataclass(frozen=True)
class TextPredictor:
    """A predictor that was fitted with the numeric inputs of text columns."""

    scorers: tuple[TextScorer, ...]
    predictor: Predictor
    type: Literal["text"] = "text"

    def predict(self, table: pl.DataFrame) -> Floats:
        return self.predictor.predict(encode_text(self.scorers, table))


def _generate_schema(_: object, handler: GetCoreSchemaHandler) -> Any:
    """Return pydantic's schema for the tagged union of all predictor types."""
    types: list[Any] = [BaselinePredictor, ConstantPredictor, EstimatorPredictor]
    types += [MeanPredictor[Predictor], NonNegativePredictor, ScaledPredictor, TextPredictor]
    types += [UserEstimatorPredictor, *(family.predictor_type for family in FAMILIES.values())]
    return handler.generate_schema(Annotated[reduce(or_, types), Field(discriminator="type")])


type Predictor = Annotated[SupportsPredict, GetPydanticSchema(_generate_schema)]


def resolve_model_spec(spec: Spec) -> ModelSpec:
    """Return `[model]`, for a forecast with its own default candidates."""
    if spec.forecast and not spec.model.candidates:
        names = (*FORECAST_CANDIDATES, *(["regression"] if spec.planned_columns else []))
        return spec.model.model_copy(update={"candidates": names})
    return spec.model


def list_family_names(model: ModelSpec) -> tuple[str, ...]:
    """Return the spec's candidates, or the default families and the blend."""
    return model.candidates or (*_list_default_names(), BLEND)


def _list_default_names() -> list[str]:
    return [name for name, family in FAMILIES.items() if family.is_default]


def make_candidates(model: ModelSpec) -> list[ModelConfig]:
    """Return the candidates except the blend, each with the `params` that its family has.

    A user's estimator comes first, and takes all `params`.
    """
    requested, known = list_family_names(model), [*FAMILIES, BLEND]
    for name in requested:
        if name not in known:
            fix = suggest_name(name, known)
            raise BadInput(f"[model] candidates: '{name}' is not a model family.", fix)
    if is_reference(model.estimator):
        others = make_candidates(model.model_copy(update={"estimator": None, "params": {}}))
        return [ModelConfig(str(model.estimator), model.params), *others]
    if model.estimator and model.estimator not in FAMILIES:
        return [ModelConfig(model.estimator, model.params)]
    names = [model.estimator] if model.estimator else [n for n in FAMILIES if n in requested]
    families = [FAMILIES[name] for name in names or _list_default_names()]
    known = sorted({key for family in families for key in family.parameters})
    for key in model.params:
        if key not in known:
            raise BadInput(f"[model] params: no candidate has '{key}'.", suggest_name(key, known))
    return [ModelConfig(family.name, _select_settings(family, model.params)) for family in families]


def _select_settings(family: ModelFamily, params: Settings) -> dict[str, object]:
    """Return the `params` that `family` has, after checking their types and bounds."""
    settings = {key: value for key, value in params.items() if key in family.parameters}
    for key, value in settings.items():
        parameter = family.parameters[key]
        value_type, minimum, maximum = parameter.value_type, parameter.minimum, parameter.maximum
        if not (isinstance(value, value_type | int) and minimum <= value <= maximum):
            fix = f"Give {value_type.__name__} from {minimum} to {maximum}."
            raise BadInput(f"[model] params: {key} is {value!r}.", fix)
    return settings


def suggest_config(trial: optuna.Trial, config: ModelConfig) -> ModelConfig:
    """Sample the family's search space. The settings of `config` stay fixed."""
    suggested = FAMILIES[config.name].suggest_settings(trial)
    return replace(config, settings={**suggested, **config.settings})


def fit_predictor(config: ModelConfig, training_set: TrainingSet) -> Predictor:
    """Fit a baseline, blend, family or estimator. Without anything to learn, fit a constant."""
    if config.is_baseline:
        return fit_baseline(training_set, is_two_sided=bool(config.settings["either_way"]))
    if config.is_user_estimator and np.ptp(training_set.y):
        return fit_user_estimator(training_set, config.settings)
    # A forecast encodes its text after scaling, when the labels of all series are comparable.
    if not training_set.scaling:
        scorers, training_set = encode_training_text(training_set)
        if scorers:
            return TextPredictor(scorers, fit_predictor(config, training_set))
    if config.members:
        fit_member = partial(fit_predictor, training_set=training_set)
        return MeanPredictor(tuple(map_threads(fit_member, config.members)))
    if not _is_learnable(training_set):
        baseline = BaselinePredictor(training_set.target, training_set.compute_default())
        return ConstantPredictor(baseline)
    predictor: Predictor
    if training_set.scaling and config.name not in smoothing.STATISTICAL_FAMILIES:
        predictor = _fit_scaled(config, training_set, training_set.scaling)
    elif config.name in FAMILIES:
        predictor = FAMILIES[config.name].fit(training_set, _resolve_settings(config, training_set))
    else:
        return fit_estimator(training_set, config.name, config.settings)
    is_non_negative = training_set.is_regression and training_set.y.min() >= 0
    return NonNegativePredictor(predictor) if is_non_negative else predictor


def _fit_scaled(config: ModelConfig, training_set: TrainingSet, scaling: Scaling) -> Predictor:
    """Average a fit on each scale that suits the label. Many rows are divided between them."""
    parts = [(scaling, training_set)]
    if training_set.y.min() >= 0:
        halves = [training_set] * 2
        if (row_count := len(training_set.y)) >= _MIN_ROWS_TO_HALVE:
            is_first = np.random.default_rng(training_set.seed or 0).random(row_count) < 0.5
            halves = [training_set.select(is_first), training_set.select(~is_first)]
        # The effects of planned columns are estimated as ratios, so both fits then take those.
        first = replace(scaling, is_ratio=scaling.regression is not None)
        parts = [(first, halves[0]), (replace(scaling, is_ratio=True), halves[1])]

    def fit_part(part: tuple[Scaling, TrainingSet]) -> Predictor:
        return ScaledPredictor(part[0], fit_predictor(config, part[1].scale(part[0])))

    return MeanPredictor(tuple(map_threads(fit_part, parts)))


def resolve_config(config: ModelConfig, training_set: TrainingSet) -> ModelConfig:
    """Return `config` with the data-dependent settings of its family or members filled in."""
    family = FAMILIES.get(config.name)
    if (config.members or (family and family.resolve_settings)) and not training_set.scaling:
        _, training_set = encode_training_text(training_set)
    if family and family.resolve_settings and _is_learnable(training_set):
        return replace(config, settings=dict(_resolve_settings(config, training_set)))
    members = tuple(resolve_config(member, training_set) for member in config.members)
    return replace(config, members=members)


def _resolve_settings(config: ModelConfig, training_set: TrainingSet) -> Settings:
    family = FAMILIES[config.name]
    settings = {key: value.default for key, value in family.parameters.items()} | config.settings
    return family.resolve_settings(training_set, settings) if family.resolve_settings else settings


def _is_learnable(training_set: TrainingSet) -> bool:
    """Return whether the label and at least one encodable feature vary."""
    varying = (column for column in training_set.table if column.ne_missing(column[0]).any())
    return bool(np.ptp(training_set.y)) and any(
        OrdinalEncoder.fit(column.to_frame()).names for column in varying
    )
