"""Validate a refit against the champion of the same plan, on what is already known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.data.columns import LABEL, TIME, WEIGHT
from knownby.data.identity import KEY, strip_tie_prefix
from knownby.findings import Finding
from knownby.models.model import Model
from knownby.results.records import GateDecision
from knownby.spec.schema import Spec
from knownby.training.evaluation import EvaluationSet, choose_metric

MAX_ROWS = 20_000
"""The comparisons use a sample of about this many rows."""
MIN_ROWS = 30
MAX_CHANGED_FRACTION = 0.1
"""Of the champion's predictions, when an input is replaced."""
MAX_LABEL_CHANGE = 0.25
"""The mean change of the labels that both models learned, relative to their mean deviation."""


@dataclass(frozen=True)
class TrainedModel:
    """A model, and the `snapshot` of the rows that it was fitted on, in time order."""

    model: Model
    snapshot: pl.DataFrame

    @property
    def last_row(self) -> int:
        return int(self.snapshot[TIME][-1])

    def predict(self, rows: pl.DataFrame) -> Floats:
        return self.model.predict(self.model.select_inputs(rows)).values


def validate_refit(
    refit: TrainedModel,
    champion: TrainedModel,
    spec: Spec,
    window: int | None,
    failures: Sequence[Finding] = (),
) -> GateDecision:
    """Decide whether `refit`, fitted on a `window`, may serve. `failures` are of data checks."""
    new = refit.snapshot.filter(pl.col(TIME) > champion.last_row)
    old, current = _sample_shared_rows(champion, refit)
    causes = [
        *_check_row_count(refit, champion, window),
        *_check_shared_labels(champion, old, current),
        *_check_new_labels(champion, new[LABEL]),
        *_check_shared_inputs(champion, old, current),
        *(f"{failure.column}: {failure.message}" for failure in failures),
        *_check_calibration(refit, champion),
        *_compare_on_new_rows(refit, champion, new.tail(MAX_ROWS), spec),
    ]
    if causes:
        return GateDecision("worse", False, f"It failed validation. {' '.join(causes)}", new.height)
    return GateDecision("tie", True, "It is a refit, and it passed validation.", new.height)


def relies_on(trained: TrainedModel, features: Sequence[str]) -> bool:
    """Return whether shuffling `features` changes a material part of the model's predictions."""
    rows = trained.snapshot.gather_every(1 + trained.snapshot.height // 2000)
    shuffled = rows.with_columns(pl.col(features).shuffle(seed=0))
    predictions = trained.predict(rows), trained.predict(shuffled)
    changed = trained.model.task.is_changed(*predictions, rows[LABEL].to_numpy(), "")
    return bool(changed.mean() > MAX_CHANGED_FRACTION)


def _check_row_count(
    refit: TrainedModel, champion: TrainedModel, window: int | None
) -> Iterator[str]:
    """A rolling export or a `window` drops old rows, but replaces them with new ones."""
    in_period = pl.col(TIME).is_between(
        refit.last_row - window if window else champion.snapshot[TIME][0], champion.last_row
    )
    expected, kept = (trained.snapshot.filter(in_period).height for trained in (champion, refit))
    if kept < expected / 2 and refit.snapshot.height < 0.75 * champion.snapshot.height:
        yield f"Only {kept:,} of {expected:,} rows that the champion learned from are left."


def _sample_shared_rows(*models: TrainedModel) -> list[pl.DataFrame]:
    """Return each model's version of the same sample of rows."""
    modulus = 1 + min(trained.snapshot.height for trained in models) // MAX_ROWS
    samples = [
        trained.snapshot.with_columns(strip_tie_prefix(pl.col(KEY))).filter(
            pl.col(KEY).hash() % modulus == 0
        )
        for trained in models
    ]
    return [
        own.join(other, on=KEY, how="semi", maintain_order="left")
        for own, other in zip(samples, reversed(samples), strict=True)
    ]


def _match_values(
    old: pl.DataFrame, current: pl.DataFrame, values: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    """Pair each old value with the current one of its key: among tied rows, the nearest."""
    left, right = (
        rows.select(KEY, value=pl.Series(column, dtype=pl.Float64)).sort("value")
        for rows, column in zip((old, current), values, strict=True)
    )
    pairs = left.join_asof(
        right, on="value", by=KEY, strategy="nearest", coalesce=False, check_sortedness=False
    )
    return pairs["value"].to_numpy(), pairs["value_right"].to_numpy()


def _check_shared_labels(
    champion: TrainedModel, old: pl.DataFrame, current: pl.DataFrame
) -> Iterator[str]:
    if old.height < MIN_ROWS:
        return
    before, after = _match_values(old, current, (old[LABEL].to_numpy(), current[LABEL].to_numpy()))
    change, deviation = np.abs(after - before), np.abs(before - np.median(before))
    if champion.model.target.classes:
        change, deviation = np.sign(change), 1.0 * (before != old[LABEL].mode().min())
    if change.mean() > MAX_LABEL_CHANGE * deviation.mean():
        yield f"{(change > 0).mean():.0%} of the labels that the champion learned have changed."


def _check_new_labels(champion: TrainedModel, labels: pl.Series) -> Iterator[str]:
    if len(labels) < MIN_ROWS:
        return
    known = champion.snapshot[LABEL]
    run, known_run = (
        values.rle().struct.field("len").to_numpy().max() for values in (labels, known)
    )
    if run > max(2 * known_run, MIN_ROWS):
        yield f"{run:,} new labels in a row are equal, and before at most {known_run:,} were."
    low, high = np.quantile(known.to_numpy(), [0, 1])
    if not low - (high - low) <= (median := np.median(labels.to_numpy())) <= high + (high - low):
        yield f"The new labels have a median of {median:.4g}, against {low:.4g} to {high:.4g}."


def _check_shared_inputs(
    champion: TrainedModel, old: pl.DataFrame, current: pl.DataFrame
) -> Iterator[str]:
    """Measure a change of the inputs by its effect on the champion's predictions."""
    if old.height < MIN_ROWS:
        return
    task, predicted = champion.model.task, (champion.predict(old), champion.predict(current))
    first, second = (
        p if task.is_scalar else p.argmax(axis=1).astype(np.float64) for p in predicted
    )
    before, after = _match_values(old, current, (first, second))
    changed = np.abs(after - before) > (old[LABEL].to_numpy().std() / 20 if task.is_scalar else 0)
    if changed.mean() > MAX_CHANGED_FRACTION:
        counts = {
            name: old.join(current, on=[KEY, name], how="anti", nulls_equal=True).height
            for name in (feature.name for feature in champion.model.features)
            if old.schema[name] == current.schema[name]
        }
        names = sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)[:3]
        yield (
            f"The inputs of rows that the champion learned have changed ({', '.join(names)}),"
            f" which changes {changed.mean():.0%} of its predictions on them."
        )


def _check_calibration(refit: TrainedModel, champion: TrainedModel) -> Iterator[str]:
    """Compare each model's mean prediction with the mean label of its own later rows."""

    def measure_bias(trained: TrainedModel) -> float:
        rows = trained.snapshot.slice(trained.snapshot.height // 2)
        rows = rows.gather_every(1 + rows.height // MAX_ROWS)
        y, predicted = rows[LABEL].to_numpy(), trained.predict(rows)
        y = y if predicted.ndim == 1 else np.eye(predicted.shape[1])[y.astype(np.int64)]
        bias = np.average(predicted - y, axis=0, weights=rows[WEIGHT].to_numpy())
        return float(np.abs(bias).max() / (y.std(axis=0).max() or 1))

    if not (bias := measure_bias(refit)) <= 0.5 and not bias <= 2 * measure_bias(champion):
        yield f"Its mean prediction is {bias:.2g} standard deviations from the mean label."


def _compare_on_new_rows(
    refit: TrainedModel, champion: TrainedModel, rows: pl.DataFrame, spec: Spec
) -> Iterator[str]:
    """Only the refit has seen these labels, so a win shows nothing, and a loss shows a fault."""
    if rows.height < MIN_ROWS:
        return
    metric = choose_metric(spec, refit.model.target)
    evaluation = EvaluationSet(rows, rows[LABEL].to_numpy(), spec, metric)
    predicted = refit.predict(rows), champion.predict(rows)
    if evaluation.compare(*predicted).verdict == "worse":
        score, reference = map(evaluation.score, predicted)
        yield (
            f"On the {rows.height:,} new rows its {metric.name} is {score:.4g}, and the champion's"
            f" {reference:.4g}."
        )
