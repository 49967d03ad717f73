"""Select features, baselines and offsets from the rows inside one training boundary."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from knownby import clock
from knownby.arrays import Floats, Ints, Times
from knownby.checks.leakage import detect_leaks
from knownby.data.cleaning import clean_data
from knownby.data.dataset import Dataset
from knownby.data.labels import Labels, Target
from knownby.data.placeholders import Placeholder
from knownby.features.builder import cache_history
from knownby.features.definitions import ColumnFeature, Feature
from knownby.features.function_generation import generate_function_features
from knownby.features.generation import GeneratedFeatures, generate_features, list_column_features
from knownby.features.lags import LagGenerator
from knownby.features.measured import find_measured_columns, make_measured_finding
from knownby.features.own_columns import select_own_columns
from knownby.features.series_generation import SeriesGenerator
from knownby.findings import Finding
from knownby.models.base_rate import compute_period_rates, has_drifting_rate
from knownby.models.baselines import Baseline, generate_baselines
from knownby.models.estimator_plan import StoredEstimatorPlan
from knownby.models.families import fit_predictor
from knownby.models.scaling import find_scaling
from knownby.models.tasks import get_task
from knownby.models.training_set import LARGE_ROW_COUNT, TrainingSet
from knownby.models.trees import compute_offset
from knownby.results.model_config import ModelConfig
from knownby.stats import Metric, score_folds
from knownby.training.estimator_planning import plan_estimator
from knownby.training.evaluation import to_signed_score
from knownby.training.sampling import RowSample
from knownby.user_code import is_reference

MAX_OFFSETS = 2
MAX_OFFSET_ERROR = 0.8
"""An offset is used only if its absolute error is below this fraction of a constant's."""


@dataclass(frozen=True)
class TrainingRows:
    """The rows of `sample` at `positions`, with what was known of their labels at a boundary."""

    sample: RowSample
    positions: Ints
    y: Floats
    arrival_weights: Floats
    label_arrivals: Times
    is_selective: bool
    target: Target
    metric: Metric
    known: tuple[Dataset, Labels] | None
    """All rows at that boundary, with their labels. Folds drop them if they are unused or many."""

    @property
    def view(self) -> Dataset:
        assert self.known
        return self.known[0]

    @property
    def labels(self) -> Labels:
        assert self.known
        return self.known[1]

    def build_training_set(
        self, features: Sequence[Feature], config: ModelConfig | None = None
    ) -> TrainingSet:
        """As in a fit by hand, the `config` of a user's estimator has only `[rows] weight`."""
        spec, table = self.sample.data.spec, self.sample.build_inputs(features, self.positions)
        is_user_estimator = config and config.is_user_estimator
        weights = np.ones(len(self.y)) if is_user_estimator else self.arrival_weights
        if (amounts := self.sample.read_weights(self.positions)) is not None:
            weights = weights * amounts
        time = self.sample.time[self.positions]
        # Early stopping splits by arrival, which would undo the correction of selective labels.
        known_at = time + clock.INSTANT if self.is_selective else self.label_arrivals
        arrays = self.y, weights, time, known_at
        return TrainingSet(table, *arrays, self.target, self.metric.name, spec.model.seed)


@dataclass(frozen=True)
class FeatureSelection:
    """All that is chosen from the training rows before a fit. A retraining keeps it."""

    target: Target
    features: tuple[Feature, ...]
    baselines: tuple[Baseline, ...]
    findings: tuple[Finding, ...] = ()
    offset_features: tuple[tuple[str, ...], ...] = ()
    drifting: bool = False
    placeholders: tuple[Placeholder, ...] = ()
    estimator: StoredEstimatorPlan | None = None

    @property
    def baseline_configs(self) -> list[ModelConfig]:
        return [baseline.config for baseline in self.baselines]

    def get_features(self, config: ModelConfig) -> tuple[Feature, ...]:
        if config.is_user_estimator and self.estimator:
            return self.estimator.features
        if not config.is_baseline:
            return self.features
        return next((b.features for b in self.baselines if b.name == config.name), ())

    def clean(self, data: Dataset) -> Dataset:
        """Return `data` with labels and placeholders treated as they were in training."""
        return clean_data(data, self.target, self.placeholders)

    def attach_offsets(self, training_set: TrainingSet) -> TrainingSet:
        levels = compute_period_rates(training_set) if self.drifting else None
        scaling = find_scaling(self.features)
        texts = (f.name for f in self.features if isinstance(f, ColumnFeature) and f.kind == "text")
        training_set = replace(training_set, text_columns=tuple(texts), estimator=self.estimator)
        return replace(
            training_set, offset_features=self.offset_features, levels=levels, scaling=scaling
        )


def select_features(
    rows: TrainingRows, omitted: Collection[str] = (), final: FeatureSelection | None = None
) -> FeatureSelection:
    """Choose from `rows` alone. `omitted` are columns that other evidence has excluded.

    A fold gives the user's functions and estimator the inputs that they have in `final`.
    """
    view, estimator = rows.view, final.estimator if final else None
    generator, generated, findings = screen_features(view, rows.target, rows.labels, omitted, final)
    if not final and is_reference(view.spec.model.estimator):
        own = select_own_columns(view, findings, generator.measured)
        estimator = plan_estimator(view, rows.target, generated.features, own)
    task = get_task(rows.target)
    baselines = generate_baselines(generator, generated.by_name)
    # One pass over each stream of events serves the features and the baselines.
    needed = [*generated.features, *(f for baseline in baselines for f in baseline.features)]
    rows.sample.release_memory()
    cache_history(rows.sample.data, needed, rows.sample.rows, rows.sample.cache)
    rows.sample.release_memory()
    # With selective labels, the newest periods hold only rows of short delays, and not their rate.
    may_drift = task.has_queue and not (generator.frequency.is_regular or rows.is_selective)
    drifting = may_drift and has_drifting_rate(rows.build_training_set(()))
    offsets = _choose_offsets(rows, generated) if task.has_intervals else ()
    chosen = (
        generated.features,
        _choose_baselines(rows, baselines),
        tuple(findings),
        offsets,
        drifting,
    )
    return FeatureSelection(rows.target, *chosen, view.placeholders, estimator)


def screen_features(
    view: Dataset,
    target: Target,
    labels: Labels,
    omitted: Collection[str] = (),
    final: FeatureSelection | None = None,
) -> tuple[LagGenerator, GeneratedFeatures, list[Finding]]:
    """Generate features from the columns that neither the spec nor the leak checks exclude."""
    columns = list_column_features(view)
    # A forecast row holds only the planned columns of its own period.
    own = [c for c in columns if not view.spec.forecast or c.name in view.spec.planned_columns]
    findings = detect_leaks(view, own, target, labels)
    excluded = {*omitted, *(str(finding.column) for finding in findings)}
    excluded |= {name for name, column in view.spec.columns.items() if column.use is False}
    measured = find_measured_columns(view, [column.name for column in own])
    lagged = [name for name in measured if name not in excluded]
    findings += (make_measured_finding(name, view.spec) for name in lagged)
    kept = [column for column in columns if column.name not in {*excluded, *measured}]
    generator_type = SeriesGenerator if view.spec.forecast else LagGenerator
    generator = generator_type(view, target, kept, measured, lagged)
    generated = generate_features(generator, excluded)
    if names := view.spec.features.functions:
        functions: Sequence[Feature]
        if final:
            functions = [feature for feature in final.features if feature.name in names]
        else:
            own_columns = select_own_columns(view, findings, measured)
            functions = generate_function_features(view, generated, own_columns)
        by_name = {**generated.by_name, **{feature.name: feature for feature in functions}}
        generated = replace(generated, features=(*generated.features, *functions), by_name=by_name)
    return generator, generated, [*findings, *generated.findings]


def _choose_baselines(rows: TrainingRows, baselines: list[Baseline]) -> tuple[Baseline, ...]:
    """Keep the best of the baselines that share a name."""

    def score_baseline(baseline: Baseline) -> float:
        train = rows.build_training_set(baseline.features).subsample(LARGE_ROW_COUNT)
        latest = train.select(train.time >= clock.find_split_time(train.time, 0.5))
        predicted = fit_predictor(baseline.config, train).predict(latest.table)
        # Period by period, or a baseline would win by telling months of high and low rates apart.
        periods = np.arange(len(latest.y)) * 4 // len(latest.y)
        return to_signed_score(rows.metric, score_folds(rows.metric, latest.y, predicted, periods))

    groups: dict[str, list[Baseline]] = {}
    for baseline in baselines:
        groups.setdefault(baseline.name, []).append(baseline)
    return tuple(max(same, key=score_baseline) if same[1:] else same[0] for same in groups.values())


def _choose_offsets(
    rows: TrainingRows, generated: GeneratedFeatures
) -> tuple[tuple[str, ...], ...]:
    """Keep the offsets that clearly beat a constant. Trees then learn only the residual."""
    if not (candidates := generated.offset_candidates):
        return ()
    training_set = rows.build_training_set(generated.features)
    median = training_set.compute_default()[0]

    def compute_error(offset: Floats | float) -> float:
        return float(np.abs(np.nan_to_num(offset, nan=median) - training_set.y).mean())

    limit, table = MAX_OFFSET_ERROR * compute_error(median), training_set.table
    good = (names for names in candidates if compute_error(compute_offset(table, names)) < limit)
    return tuple(good)[:MAX_OFFSETS]
