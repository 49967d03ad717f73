"""Divide the rows before the test into forward folds, each with the rows that it may train on."""

from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from zlib import crc32

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Ints, Mask, Times
from knownby.data.cleaning import clean_training_data
from knownby.data.columns import KNOWN, TIME
from knownby.data.dataset import Dataset
from knownby.data.forecast_rows import freeze_error_scales, select_recorded_rows
from knownby.data.labels import Labels, Target
from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.execution.executor import THREADS, Executor
from knownby.io.dtypes import to_strings
from knownby.stats import Metric
from knownby.store.events import Holdout
from knownby.training.evaluation import EvaluationSet, choose_metric
from knownby.training.feature_selection import FeatureSelection, TrainingRows
from knownby.training.holdout import make_split
from knownby.training.label_arrival import compute_training_labels
from knownby.training.sampling import RowSample, sample_rows, take_rows

MIN_ROWS = 30
MIN_ROWS_TO_FIT = 10
ENTITY_GROUP_COUNT = 5
_NO_GROUP = -1


@dataclass(frozen=True)
class DevelopmentSet:
    """The rows that a model may be developed on. `mature` marks sample rows that can be scored.

    A retraining has a fixed `selection`, and fits the newest `window` of labels. With `hold_out`,
    `entity_groups` assigns each entity to a group, and group 0 is kept for the test.
    """

    data: Dataset
    sample: RowSample
    target: Target
    metric: Metric
    labels: Labels
    mature: Mask
    split: clock.Split
    periods: tuple[clock.Fold, ...]
    entity_groups: dict[str, int] | None
    selection: FeatureSelection | None
    window: int | None
    executor: Executor

    @property
    def final_period(self) -> clock.Fold:
        """The period that the model for the test, or for service, has not trained on."""
        return clock.Fold(self.split.fit_end, clock.NEVER)

    def select_training_rows(self, period: clock.Fold | None = None) -> TrainingRows:
        """Return the rows and labels that were known when `period`, or the final one, began."""
        sample, split, period = self.sample, self.split, period or self.final_period
        is_last = period.start >= split.end
        view = self.data if is_last else self.data.filter_before(period.start)
        labels = (
            self.labels if is_last else compute_training_labels(view, self.target, self.selection)
        )
        gap = 0 if is_last and not split.sealed else self.data.spec.split.gap
        allowed = sample.valid & (sample.time < clock.compute_cutoff(period.start, gap, view.zone))
        if self.entity_groups is not None:
            groups = self._get_groups(sample.rows)
            allowed &= (groups != self._get_scored_group(period)) & ~((groups == 0) & split.sealed)
        # The rows of an earlier view are the first rows of a later one.
        usable = allowed & (sample.index < view.rows.height)
        usable[usable] = labels.weights[sample.index[usable]] > 0
        if (weights := sample.read_weights(np.flatnonzero(usable))) is not None:
            usable[usable] = weights > 0
        kept = np.flatnonzero(_limit_to_window(sample.time, usable, self.window))
        index = sample.index[kept]
        arrays = labels.y[index], labels.weights[index], view.rows[KNOWN].to_numpy()[index]
        return TrainingRows(
            sample, kept, *arrays, labels.is_selective, self.target, self.metric, (view, labels)
        )

    def select_scored_positions(self, period: clock.Fold) -> Ints:
        scored = self.mature & period.is_scored(self.sample.time)
        if self.entity_groups is not None:
            groups, group = self._get_groups(self.sample.rows), self._get_scored_group(period)
            scored &= groups != 0 if group == _NO_GROUP else groups == group
        return np.flatnonzero(scored)

    def make_evaluation_set(self, *periods: clock.Fold) -> EvaluationSet:
        parts = [self.select_scored_positions(period) for period in periods]
        positions, sample = np.concatenate(parts), self.sample
        folds = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        rows, y = take_rows(sample.rows, positions), self.labels.y[sample.index[positions]]
        return EvaluationSet(rows, y, self.data.spec, self.metric, folds, sample.fraction)

    @property
    def first_test_time(self) -> int:
        """For a forecast, this is the cutoff of the newest origin that training has a label of."""
        return int(self.data.rows[KNOWN][-1]) if self.data.spec.forecast else self.split.end

    def select_test_rows(self, data: Dataset) -> tuple[pl.DataFrame, Ints]:
        """Return the test's rows from all of `data`, and the index of each one's label."""
        rows, index = select_recorded_rows(data, self.first_test_time)
        if data.spec.forecast:
            return freeze_error_scales(rows, data), index
        in_test = self.is_test_row(rows)
        return rows.filter(in_test), index[in_test]

    def is_test_row(self, rows: pl.DataFrame) -> Mask:
        in_test = rows[TIME].to_numpy() >= self.first_test_time
        return in_test if self.entity_groups is None else in_test & (self._get_groups(rows) == 0)

    def _get_groups(self, rows: pl.DataFrame) -> Ints:
        entities = to_strings(rows[self.data.spec.entity_columns[0]])
        groups = self.entity_groups or {}
        return entities.replace_strict(groups, default=0, return_dtype=pl.Int64).to_numpy()

    def _get_scored_group(self, period: clock.Fold) -> int:
        if period.start >= self.split.fit_end:
            return _NO_GROUP
        earlier_count = sum(other.start < period.start for other in self.periods)
        return 1 + earlier_count % (ENTITY_GROUP_COUNT - 1)


@dataclass(frozen=True)
class Fold:
    """A forward fold: a model fitted on `training` is scored on the sample rows at `positions`."""

    period: clock.Fold
    training: TrainingRows
    positions: Ints


def prepare_development(
    data: Dataset,
    holdout: Holdout | None = None,
    executor: Executor = THREADS,
    *,
    sample: RowSample | None = None,
    selection: FeatureSelection | None = None,
    window: int | None = None,
) -> DevelopmentSet:
    """Clean and label `data`, which must end where the test begins, and lay out its periods."""
    spec = data.spec
    _require_rows(data, data.rows.height * max(spec.forecast_horizon, 1), "rows")
    data, target = clean_training_data(data, selection.target if selection else None)
    sample = sample or sample_rows(data)
    metric = choose_metric(spec, target, sample.fraction)
    labels = compute_training_labels(data, target, selection)
    mature = np.append(labels.mature, False)[sample.index.clip(max=data.rows.height)]
    mature = _limit_to_window(sample.time, mature, window) & sample.valid
    _require_rows(data, int(mature.sum()), "rows with a mature label")
    split = make_split(data, holdout, sample.time[mature])
    time = sample.time[mature & (sample.time < split.folds_end)]
    periods = clock.make_forward_folds(time, spec.split.folds)
    groups = _assign_entity_groups(data) if spec.split.hold_out and not selection else None
    if selection:
        selection = replace(selection, placeholders=data.placeholders)
    if selection and not spec.forecast:
        periods = _align_periods(periods, sample.time, len(time) / 2 / spec.split.folds, time[-1])
    learned = target, metric, labels, mature, split, periods, groups
    return DevelopmentSet(data, sample, *learned, selection, window, executor)


def make_folds(development: DevelopmentSet) -> tuple[Fold, ...]:
    """Return the folds that have rows to fit and rows to score."""

    def make_fold(period: clock.Fold) -> Fold:
        training = development.select_training_rows(period)
        if development.selection or development.sample.fraction < 1:
            training = replace(training, known=None)
        return Fold(period, training, development.select_scored_positions(period))

    folds = map(make_fold, development.periods)
    usable = [f for f in folds if len(f.training.positions) >= MIN_ROWS_TO_FIT and len(f.positions)]
    if not usable:
        raise BadInput(
            f"Too few rows: no fold up to {format_timestamp(development.data.as_of)} has"
            f" {MIN_ROWS_TO_FIT} labels that were known when it began.",
            "Add a longer history, or check the delay under [target] and [split].",
        )
    return tuple(usable)


def _align_periods(
    periods: tuple[clock.Fold, ...], time: Times, fold_size: float, last: int
) -> tuple[clock.Fold, ...]:
    """Move the starts to a grid of rows, so that successive retrainings share most fold fits."""
    grid = 2 ** int(np.log2(max(fold_size, 1)))
    starts = time[np.searchsorted(time, [period.start for period in periods]) // grid * grid]
    edges = [*np.unique(starts).tolist(), int(last) + clock.INSTANT]
    return tuple(starmap(clock.Fold, pairwise(edges)))


def _assign_entity_groups(data: Dataset) -> dict[str, int]:
    names = to_strings(data.rows[data.spec.entity_columns[0]].unique()).drop_nulls()
    shuffled = sorted(names, key=lambda name: (crc32(name.encode()), name))
    return {name: index % ENTITY_GROUP_COUNT for index, name in enumerate(shuffled)}


def _limit_to_window(time: Times, labelled: Mask, window: int | None) -> Mask:
    """Count `window` back from the newest labelled row, so that late labels cannot empty it."""
    return labelled & (time > time.max(where=labelled, initial=0) - (window or clock.NEVER))


def _require_rows(data: Dataset, count: int, description: str) -> None:
    if count < MIN_ROWS:
        raise BadInput(
            f"Too few rows: {count:,} {description} by {format_timestamp(data.as_of)}, and it"
            f" takes {MIN_ROWS} to train and score a model.",
            "Add rows, seal less with test under [split], or check the delay under [target].",
        )
