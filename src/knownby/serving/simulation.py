"""Simulate service over history, with the fits and lifecycle decisions of the real commands."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from knownby import clock
from knownby.arrays import Floats, Ints, Mask, Times
from knownby.data.cleaning import clean_data, clean_training_data
from knownby.data.dataset import Dataset
from knownby.data.forecast_rows import select_recorded_rows
from knownby.data.labels import compute_labels
from knownby.durations import DAY
from knownby.execution.executor import Executor
from knownby.io.calendar import shift_time
from knownby.models.model import Model
from knownby.results.model_config import ModelConfig
from knownby.results.records import GateDecision
from knownby.serving import lifecycle
from knownby.serving.validation import TrainedModel, validate_refit
from knownby.spec.schema import RetrainSpec
from knownby.training.artifact import build_snapshot
from knownby.training.backtest import FitCache, FoldFits, fit_model, get_selection, run_backtest
from knownby.training.evaluation import EvaluationSet
from knownby.training.feature_selection import FeatureSelection
from knownby.training.folds import DevelopmentSet, prepare_development
from knownby.training.model_selection import list_baselines, select_winner
from knownby.training.sampling import RowSample, make_sample, sample_rows, take_rows
from knownby.training.trainer import train_model


@dataclass(frozen=True)
class PolicyHistory:
    """What one retraining policy did. A model is identified by the time at which it was trained."""

    fits: list[int]
    promotions: list[tuple[int, int]]
    """The cutoff from which each champion served, and which it was."""
    rollback_count: int


@dataclass
class _Service:
    """What the ledger holds in service. Models are identified by the time of their training."""

    fits: list[int]
    promotions: list[tuple[int, int]]
    rollback_count: int = 0
    refit: int | None = None
    validations: dict[int, GateDecision] = field(default_factory=dict)
    trial: list[tuple[int, int]] = field(default_factory=list)
    """The cutoff from which each refit of the trial ran in shadow, and which it was."""
    replaced: int | None = None


@dataclass(frozen=True)
class RefitPlan:
    sample: RowSample
    selection: FeatureSelection
    config: ModelConfig
    window: int | None
    fold_fits: FoldFits = field(default_factory=FoldFits)


@dataclass(frozen=True)
class Simulation:
    """Service from `start` on the rows of `evaluation`, which are at `positions` of the sample.

    The dicts cache by time, so that each model is fitted once, however many policies need it.
    """

    plan: RefitPlan
    executor: Executor
    start: int
    positions: Ints
    evaluation: EvaluationSet
    cutoffs: Times
    baselines: dict[str, Floats]
    fallback: str | None
    """The baseline that the gate compares with, or None without the gate."""
    models: dict[int, Model]
    _predictions: dict[int, Floats] = field(default_factory=dict)
    _trained: dict[int, TrainedModel] = field(default_factory=dict)
    _mature: dict[int, NDArray[np.uint8]] = field(default_factory=dict)

    def fit_models(self, times: Iterable[int]) -> None:
        # The latest take longest, and go first so that no core is idle at the end.
        new = sorted(set(times) - self.models.keys(), reverse=True)
        models = self.executor.map(partial(_refit, self.plan), new, "Retraining" if new[1:] else "")
        self.models.update(zip(new, models, strict=True))

    def list_scheduled_times(self, spec: RetrainSpec) -> list[int]:
        """Each retraining is due `every` after the previous one."""
        times, zone = [self.start], self.plan.sample.data.zone
        while spec.every and (due := shift_time(times[-1], spec.every, zone)) <= self.cutoffs[-1]:
            times.append(due)
        return times[1:]

    def run_policy(self, spec: RetrainSpec) -> PolicyHistory:
        """Take the lifecycle's actions once a day, and whenever the schedule is due."""
        service, gate = (
            _Service([self.start], [(self.start, self.start)]),
            self.evaluation.spec.gate,
        )
        daily = self.list_scheduled_times(RetrainSpec.model_construct(every=DAY))
        for now in sorted({*daily, *self.list_scheduled_times(spec)}):
            while action := lifecycle.decide_next_action(
                self._get_state(service, spec, now), spec, gate, now
            ):
                self._apply_action(service, action, now)
        return PolicyHistory(service.fits[1:], service.promotions, service.rollback_count)

    def split_rows(self, history: PolicyHistory) -> list[tuple[int, Ints]]:
        """Return each champion with the indices of the evaluation rows that it served."""
        return self._split_rows(history.promotions, np.arange(len(self.cutoffs)))

    def predict_served(self, history: PolicyHistory) -> Floats:
        return np.concatenate([self.predict(*part) for part in self.split_rows(history)])

    def predict(self, trained_at: int, rows: Ints) -> Floats:
        """Predict only as far ahead as `rows` need, doubling that range when it runs out."""
        model, first = self.models[trained_at], int(np.searchsorted(self.cutoffs, trained_at))
        if rows.min(initial=first) < first:
            inputs = self.plan.sample.build_inputs(model.features, self.positions[rows])
            return model.predict(inputs).values
        known, needed = self._predictions.get(trained_at), rows.max(initial=first - 1) + 1 - first
        if known is None or needed > len(known):
            positions = self.positions[first:][
                : max(needed, 0 if known is None else 2 * len(known))
            ]
            inputs = self.plan.sample.build_inputs(model.features, positions)
            known = self._predictions[trained_at] = model.predict(inputs).values
        return known[rows - first]

    def is_mature(self, now: int) -> Mask:
        """Return whether each evaluation row had a mature label at `now`."""
        if now not in self._mature:
            sample = self.plan.sample
            mature = compute_labels(
                sample.data.filter_as_of(now), self.plan.selection.target
            ).mature
            index = sample.index[self.positions].clip(max=len(mature))
            self._mature[now] = np.packbits(np.append(mature, False)[index])
        return np.unpackbits(self._mature[now], count=len(self.positions)).view(np.bool_)

    def _apply_action(self, service: _Service, action: lifecycle.Action, now: int) -> None:
        # The nightly job has scored the rows that are due at `now` before it takes an action.
        since, champion, refit = now + clock.INSTANT, service.promotions[-1][1], service.fits[-1]
        match action.kind:
            case "retrain":
                self.fit_models([now])
                service.fits.append(now)
                if self.fallback:
                    service.refit = now
                else:
                    service.promotions.append((now, now))
            case "validate":
                pair = self._get_trained(refit), self._get_trained(champion)
                service.validations[refit] = validate_refit(
                    *pair, self.evaluation.spec, self.plan.window
                )
            case "stage":
                service.trial = [*(service.trial if action.continues_trial else ()), (since, refit)]
                service.refit = None
            case "unstage":
                service.trial = []
            case _:
                if action.kind == "rollback" and service.replaced:
                    refit = service.replaced
                    service.rollback_count += 1
                service.promotions.append(
                    (since, service.trial[-1][1] if action.kind == "promote" else refit)
                )
                service.refit, service.trial = None, []
                service.replaced = champion if action.kind == "serve" else None

    def _get_state(
        self, service: _Service, spec: RetrainSpec, now: int
    ) -> lifecycle.LifecycleState:
        (since, champion), newest = service.promotions[-1], service.fits[-1]
        weeks = trial = harm = None
        if service.trial and self.fallback:
            evaluation, rows = self._select_mature(self.cutoffs >= service.trial[0][0], now)
            shadow = np.concatenate(
                [self.predict(*p) for p in self._split_rows(service.trial, rows)]
            )
            predicted = shadow, self.predict(champion, rows), self.baselines[self.fallback][rows]
            rule = lifecycle.to_gate_rule(evaluation.spec.gate)
            decision = lifecycle.evaluate_gate(rule, evaluation, *predicted)
            is_valid = service.validations[service.trial[-1][1]].passed
            trial = lifecycle.TrialState(decision, True, is_valid)
        if service.replaced and now - since < lifecycle.get_shadow_period(self.evaluation.spec):
            is_new = self.evaluation.time > self._get_trained(champion).last_row
            evaluation, rows = self._select_mature(is_new, now)
            pair = self.predict(champion, rows), self.predict(service.replaced, rows)
            harm = lifecycle.evaluate_harm(evaluation, *pair)
        if lifecycle.needs_weekly_scores(spec, now - newest):
            evaluation, rows = self._select_mature(self.cutoffs >= since, now)
            weeks = lifecycle.score_weeks(evaluation, self.predict(champion, rows))
        validation = service.validations.get(newest)
        is_rejected = bool(validation and not validation.passed and newest != champion)
        refit = lifecycle.RefitState(validation) if service.refit else None
        return lifecycle.LifecycleState(
            newest, is_rejected, weeks, trial, refit, harm, self.plan.sample.data.zone
        )

    def _get_trained(self, trained_at: int) -> TrainedModel:
        """Rebuild a model's snapshot. Only the most recently used ones are kept in memory."""
        if not (trained := self._trained.pop(trained_at, None)):
            model = self.models[trained_at]
            window = None if trained_at == self.start else self.plan.window
            rows = _prepare_refit(self.plan, trained_at, window).select_training_rows()
            trained = TrainedModel(
                model, build_snapshot(rows, rows.build_training_set(model.features))
            )
        self._trained[trained_at] = trained
        if len(self._trained) > 2:
            del self._trained[next(iter(self._trained))]
        return trained

    def _split_rows(self, starts: list[tuple[int, int]], rows: Ints) -> list[tuple[int, Ints]]:
        edges = np.searchsorted(self.cutoffs[rows], [since for since, _ in starts[1:]])
        return [
            (model, part) for (_, model), part in zip(starts, np.split(rows, edges), strict=True)
        ]

    def _select_mature(self, mask: Mask, now: int) -> tuple[EvaluationSet, Ints]:
        mask = mask & self.is_mature(now)
        return self.evaluation.select(mask), np.flatnonzero(mask)


def start_simulation(
    data: Dataset, first_row: int, window: int | None, executor: Executor, *, gate: bool
) -> Simulation:
    """Train the first model on what was known at the cutoff of the time `first_row`."""
    start = data.get_cutoff(first_row)
    known, target = clean_training_data(data.filter_as_of(start))
    data = clean_data(data, target, known.placeholders)
    cache, first_view = FitCache(), data.filter_as_of(start)
    if data.spec.forecast:
        development = prepare_development(first_view, None, executor)
        first_row = development.first_test_time
        sample = make_sample(data, *select_recorded_rows(data, first_row))
    else:
        sample = sample_rows(data)
        development = prepare_development(first_view, None, executor, sample=sample)
    model = train_model(development, select_winner(development, cache), cache)
    selection, labels = get_selection(development, cache), compute_labels(data, target)
    positions = np.flatnonzero(labels.mature[sample.index] & (sample.time >= first_row))
    rows, y = take_rows(sample.rows, positions), labels.y[sample.index[positions]]
    evaluation = EvaluationSet(rows, y, data.spec, development.metric, fraction=sample.fraction)
    training = development.select_training_rows()
    fitted = (fit_model(training, selection, config) for config in selection.baseline_configs)
    baselines = {
        b.config.name: b.predict_raw(sample.build_inputs(b.features, positions)) for b in fitted
    }
    fallback = None
    if gate:
        configs = list_baselines(development, cache)
        backtest = run_backtest(development, configs, cache)
        scores = list(map(backtest.evaluation.compute_signed_score, backtest.predictions))
        fallback = configs[int(np.argmax(scores))].name
    plan, served = (
        RefitPlan(sample, selection, model.config, window),
        (positions, evaluation, data.get_cutoffs(rows)),
    )
    return Simulation(plan, executor, start, *served, baselines, fallback, {start: model})


def _prepare_refit(plan: RefitPlan, now: int, window: int | None) -> DevelopmentSet:
    data = plan.sample.data.filter_as_of(now)
    # The training rows of a forecast depend on the length of its history.
    sample = None if data.spec.forecast else plan.sample
    return prepare_development(data, sample=sample, selection=plan.selection, window=window)


def _refit(plan: RefitPlan, now: int) -> Model:
    development = _prepare_refit(plan, now, plan.window)
    return train_model(
        development,
        plan.config,
        FitCache(fold_fits=FoldFits() if development.data.spec.forecast else plan.fold_fits),
    )
