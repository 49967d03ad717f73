"""Check a batch without labels: its inputs, its coverage and its predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.arrays import Floats, Mask
from knownby.checks.batch_windows import WindowFindings
from knownby.checks.contract import (
    check_batch_contract,
    check_freshness,
    has_severe_gaps,
    is_declared_breach,
)
from knownby.checks.ignore import filter_ignored
from knownby.features.builder import FeatureCache, build_features
from knownby.findings import Finding
from knownby.models.model import predict_rows
from knownby.serving.batches import Batch
from knownby.serving.loader import LoadedModel
from knownby.training.artifact import PREDICTION
from knownby.user_code import UserCodeError

MIN_ROWS = 24
MAX_SHIFT = 0.5
"""The distance between two cumulative distributions from which predictions have drifted."""


@dataclass(frozen=True)
class CheckedBatch:
    """A model's inputs and calibrated predictions. `has_gaps` marks rows that lack most inputs."""

    inputs: pl.DataFrame
    predicted: Floats
    has_gaps: Mask
    findings: list[Finding]
    breaches: list[Finding]
    """The failures that violate a declared `max_age`, `range` or `words`."""
    failed_rows: dict[Finding, int]
    """How many of the newest rows show each failure of a column of the row table."""


def check_batch(loaded: LoadedModel, batch: Batch, cache: FeatureCache) -> CheckedBatch:
    inputs = build_features(batch.data, loaded.model.features, batch.rows, cache=cache)
    try:
        predicted = predict_rows([loaded.model], batch.data, batch.rows, cache)[0].values
        outcome = list(_check_predictions(loaded, predicted))
    except UserCodeError as error:  # The user's estimator rejects the rows, so a baseline serves.
        predicted = np.full((inputs.height, *loaded.model.task.make_empty().shape[1:]), np.nan)
        outcome = [Finding("impossible_answer", "fail", "prediction", str(error))]
    has_gaps = has_severe_gaps(loaded.artifact.contract, inputs).to_numpy()
    checked = check_inputs(loaded, batch, inputs)
    outputs = _check_coverage(has_gaps), *outcome
    findings = [*checked.findings, *filter_ignored(outputs, loaded.spec)]
    contract = loaded.artifact.contract
    breaches = [f for f in findings if is_declared_breach(f, contract, batch.data, batch.rows)]
    return CheckedBatch(inputs, predicted, has_gaps, findings, breaches, checked.failed_rows)


def check_inputs(loaded: LoadedModel, batch: Batch, inputs: pl.DataFrame) -> WindowFindings:
    contract, data = loaded.artifact.contract, batch.data
    cutoff = int(data.get_cutoffs(batch.rows).max())
    freshness = check_freshness(
        contract, data, [cutoff, data.as_of] if batch.is_current else [cutoff]
    )
    checked = check_batch_contract(contract, data, batch.rows, inputs)
    return replace(checked, findings=filter_ignored([*freshness, *checked.findings], loaded.spec))


def _check_coverage(has_gaps: Mask) -> Finding:
    if not has_gaps.any():
        return Finding("coverage", "pass", None, "No row has severe gaps.")
    is_majority = has_gaps.mean() > 0.5 and len(has_gaps) >= MIN_ROWS
    outcome = "That is the majority: check the feeds" if is_majority else "`score` defers them"
    message = f"{has_gaps.sum():,} of {len(has_gaps):,} rows lack most of their inputs. {outcome}."
    return Finding("coverage", "fail" if is_majority else "warn", None, message)


def _check_predictions(loaded: LoadedModel, predicted: Floats) -> Iterator[Finding]:
    """Compare the predictions with those that the model gave on its training rows."""
    model = loaded.model
    if count := (~np.isfinite(predicted).reshape(len(predicted), -1).all(axis=1)).sum():
        message = f"{count:,} predictions are not finite. Check the inputs for huge values."
        yield Finding("impossible_answer", "fail", "prediction", message)
        return
    floor = model.intervals.floor if model.intervals else None
    if floor is not None and (count := (predicted < floor).sum()):
        message = (
            f"{count:,} predictions are negative, and no value of {model.target.name} ever was."
        )
        yield Finding("impossible_answer", "warn", "prediction", message)
    if loaded.spec.forecast:
        return  # A path covers one part of the season, so it differs from training by design.
    if len(predicted) < MIN_ROWS:
        yield Finding("drift", "skip", "prediction", "Too few predictions to check their drift.")
        return
    shift, message = model.task.measure_shift(loaded.probe[PREDICTION].to_numpy(), predicted)
    is_shifted = shift > MAX_SHIFT + len(predicted) ** -0.5  # With a margin for sampling error.
    yield Finding("drift", "warn" if is_shifted else "pass", "prediction", message)
