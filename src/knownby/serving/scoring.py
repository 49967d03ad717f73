"""Score one batch: check it, decide which model serves each row, and build the queue."""

from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
import polars as pl

from knownby.arrays import Floats, Mask
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.identity import KEY
from knownby.errors import KnownbyError
from knownby.features.builder import FeatureCache, build_features
from knownby.features.definitions import list_required_columns
from knownby.findings import Finding
from knownby.io.dtypes import to_strings
from knownby.models.model import predict_rows
from knownby.serving import prediction_log
from knownby.serving.batch_checks import check_batch, check_inputs
from knownby.serving.batches import Batch
from knownby.serving.fallback import choose_serving
from knownby.serving.fallback_evidence import Evidence
from knownby.serving.loader import LoadedModel
from knownby.serving.output import Assignment, build_output
from knownby.store.events import StageEvent
from knownby.store.transaction import Store
from knownby.training.sampling import FAULTY


@dataclass(frozen=True)
class Challenger:
    """A staged model. It has its own `data` only if the champion's does not suit it."""

    loaded: LoadedModel
    stage: StageEvent
    data: Dataset | None


@dataclass(frozen=True)
class ScoredBatch:
    """`table` is the output, without the `deferred` rows. `record` is for the prediction log."""

    batch: Batch
    champion: LoadedModel
    stage: StageEvent | None
    """The trial that this batch counts for."""
    assignments: list[Assignment]
    inputs: pl.DataFrame
    predicted: Floats
    is_fallback: bool
    is_faulty: bool
    """Whether a fault harms the model, so that the batch is scored again after a repair."""
    deferred: Mask
    queued: Mask
    findings: list[Finding]
    table: pl.DataFrame
    record: pl.DataFrame


def score_batch(
    store: Store, champion: LoadedModel, batch: Batch, challenger: Challenger | None = None
) -> ScoredBatch:
    cache, spec, data, rows = FeatureCache(), champion.spec, batch.data, batch.rows
    checked, fallback = check_batch(champion, batch, cache), champion.artifact.fallback
    baseline = predict_rows([fallback], data, rows, cache)[0].values
    shadow, problems = _predict_shadow(challenger, champion, batch) if challenger else (None, [])
    serving = choose_serving(Evidence(store, champion), batch, checked, cache)
    is_fallback = serving.is_fallback
    everyone = np.ones(rows.height, np.bool_)
    primary = Assignment(serving.name, champion, serving.model, data, serving.predicted, everyone)
    if serving.is_faulty:
        # Broken data say nothing about a challenger, so it is left out.
        shadow = None
    assignments, predicted = [primary], primary.predicted.copy()
    if shadow and shadow.rows.any():
        assignments = [replace(primary, rows=~shadow.rows), shadow]
        predicted[shadow.rows] = shadow.predicted[shadow.rows]

    deferred = checked.has_gaps & (not is_fallback)
    table, queued = build_output(batch, assignments, predicted, ~deferred)
    is_unseen = np.any([a.rows & a.loaded.is_unseen(a.data, rows) for a in assignments], axis=0)
    record = {
        KEY: batch.keys,
        TIME: rows[TIME],
        FAULTY: checked.has_gaps | serving.is_faulty,
        prediction_log.UNSEEN: ~deferred & champion.is_unseen(data, rows) & is_unseen,
        prediction_log.SERVED: predicted,
        prediction_log.CHAMPION: checked.predicted,
        prediction_log.BASELINE: baseline,
        prediction_log.QUEUED: queued,
        **({prediction_log.ENTITY: to_strings(rows[spec.rows.entity])} if spec.rows.entity else {}),
        **({prediction_log.CHALLENGER: shadow.predicted} if shadow else {}),
    }
    return ScoredBatch(
        batch=batch,
        champion=champion,
        stage=challenger.stage if challenger and shadow else None,
        assignments=assignments,
        inputs=checked.inputs,
        predicted=predicted,
        is_fallback=is_fallback,
        is_faulty=serving.is_faulty,
        deferred=deferred,
        queued=queued,
        findings=[*serving.findings, *problems],
        table=table,
        record=pl.DataFrame(record | checked.inputs.to_dict()),
    )


def to_challenger_warning(model: str, problem: Finding | KnownbyError) -> Finding:
    """Report why a challenger gave no predictions. That never stops the champion."""
    if isinstance(problem, KnownbyError):
        problem = Finding("coverage", "fail", None, str(problem))
    message = f"The challenger {model} gave no predictions. {problem.message}"
    return replace(problem, status="warn", message=message)


def _predict_shadow(
    challenger: Challenger, champion: LoadedModel, batch: Batch
) -> tuple[Assignment | None, list[Finding]]:
    """Return the challenger's predictions, or else why it has none."""
    loaded, model, cache = challenger.loaded, challenger.loaded.model, FeatureCache()
    missing = [name for name in list_required_columns(*model.features) if name not in batch.rows]
    failures = [
        Finding("missing_column", "fail", name, "It needs this column.") for name in missing
    ]
    try:
        data = challenger.data or loaded.artifact.selection.clean(batch.data)
        batch = replace(batch, data=data, rows=loaded.clean_rows(batch.rows, data))
        # Another plan may read columns and feeds that the champion's checks do not cover.
        if not failures and loaded.event.plan != champion.event.plan:
            inputs = build_features(data, model.features, batch.rows, cache=cache)
            findings = check_inputs(loaded, batch, inputs).findings
            failures = [f for f in findings if f.status == "fail"]
        if failures:
            return None, [to_challenger_warning(loaded.id, failure) for failure in failures]
        predicted = predict_rows([model], data, batch.rows, cache)[0].values
    except KnownbyError as error:
        return None, [to_challenger_warning(loaded.id, error)]
    canary = _select_canary(batch, loaded.id, challenger.stage.trial.canary)
    return Assignment(loaded.id, loaded, model, data, predicted, canary), []


def _select_canary(batch: Batch, model: str, fraction: float | None) -> Mask:
    """Draw by entity where there is one, so that its predictions keep to one model."""
    if not fraction:
        return np.zeros(batch.rows.height, np.bool_)
    entity = batch.data.spec.rows.entity
    names = to_strings(batch.rows[entity]) if entity else batch.keys
    hashes = (blake2b(f"{model} {name}".encode(), digest_size=4).digest() for name in names)
    return np.frombuffer(b"".join(hashes), "<u4") < fraction * 2**32
