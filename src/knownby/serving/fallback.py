"""Choose what serves a batch that failed a check: the model, a part of it, or a baseline."""

from dataclasses import dataclass, replace

import polars as pl

from knownby.arrays import Floats
from knownby.data.columns import TIME
from knownby.features.builder import FeatureCache, build_features
from knownby.features.definitions import (
    Feature,
    WindowFeature,
    list_leaves,
    list_required_columns,
)
from knownby.findings import Finding
from knownby.models.model import Model, predict_rows
from knownby.results.model_config import ModelConfig
from knownby.serving.batch_checks import CheckedBatch
from knownby.serving.batches import Batch
from knownby.serving.fallback_evidence import Evidence, Score, Symptom, remove_features
from knownby.serving.loader import LoadedModel

UNUSABLE_CODES = frozenset({"coverage", "impossible_answer"})
"""Failures that name no input."""


@dataclass(frozen=True)
class Serving:
    """The `model` that serves, its `name` in the output, and `findings` that say so."""

    name: str
    model: Model
    predicted: Floats
    is_fallback: bool
    findings: list[Finding]
    is_faulty: bool = False
    """Whether a failure harms the model's predictions, so that no refit may learn the rows."""


def choose_serving(
    evidence: Evidence, batch: Batch, checked: CheckedBatch, cache: FeatureCache
) -> Serving:
    loaded = evidence.loaded
    if not (failures := [finding for finding in checked.findings if finding.status == "fail"]):
        return Serving(loaded.id, loaded.model, checked.predicted, False, checked.findings)
    model, is_faulty = _choose_model(evidence, batch, checked, failures, cache)
    name, predicted = loaded.id, checked.predicted
    note = f"{name} served, because no fallback scores better on held-out rows."
    if model is not None:
        predicted = predict_rows([model], batch.data, batch.rows, cache)[0].values
        name = f"{loaded.id} {model.config.name}"
        note = f"The {'baseline' if model.config.is_baseline else 'model'} {name} served."
    findings = [
        replace(f, message=f"{f.message} {note}") if f in failures else f for f in checked.findings
    ]
    return Serving(name, model or loaded.model, predicted, model is not None, findings, is_faulty)


def list_usable_baselines(loaded: LoadedModel, batch: Batch) -> list[Model]:
    """Return the stored fallback, then the other baselines whose columns `batch` has."""
    others, columns = loaded.artifact.other_baselines, set(batch.rows.columns)
    usable = (m for m in others if columns.issuperset(list_required_columns(*m.features)))
    return [loaded.artifact.fallback, *usable]


def _choose_model(
    evidence: Evidence,
    batch: Batch,
    checked: CheckedBatch,
    failures: list[Finding],
    cache: FeatureCache,
) -> tuple[Model | None, bool]:
    """Return the best option, or None for the model as it is, and whether `failures` do harm."""
    model, probe = evidence.loaded.model, evidence.loaded.probe
    baselines = list_usable_baselines(evidence.loaded, batch)
    features = {f.name: f for m in (*baselines, model) for f in m.features}
    inputs = build_features(batch.data, list(features.values()), batch.rows, cache=cache)
    inputs, broken, affected = inputs[batch.rows[TIME].arg_sort()], probe, set[str]()
    for failure in failures:
        names = [name for name, f in features.items() if _is_affected(f, failure, features)]
        observed = pl.DataFrame([inputs[name] for name in names]).tail(
            checked.failed_rows.get(failure, inputs.height)
        )
        broken = Symptom(failure.code, observed).reproduce(broken)
        affected.update(names)

    # In order of preference among equal scores.
    options: list[tuple[Model | None, Score]] = []
    if not any(f in checked.breaches or f.code in UNUSABLE_CODES for f in failures):
        own = evidence.score_models([model], broken)
        is_usable = not evidence.has_invalid_probabilities(own)
        if is_usable and own.value >= evidence.healthy.value - evidence.tolerance:
            return None, False
        removed = [f.name for f in model.features if f.name in affected]
        if 0 < len(removed) < len(model.features):
            config = ModelConfig(f"without {', '.join(str(f.column) for f in failures)}")
            folds = [remove_features(m, removed, probe) for m in evidence.fold_models]
            reduced = replace(remove_features(model, removed, probe), config=config)
            options.append((reduced, evidence.score_models(folds, broken)))
        if is_usable:
            options.append((None, evidence.score_models(evidence.fold_models, broken)))
    options += ((baseline, evidence.score_models([baseline], broken)) for baseline in baselines)
    best = max((score for _, score in options), key=lambda score: score.value)
    return next(option for option, score in options if not evidence.is_worse(score, best)), True


def _is_affected(feature: Feature, failure: Finding, features: dict[str, Feature]) -> bool:
    """Return whether `feature` reads the column, source column, source or labels of `failure`."""
    name, is_stale = failure.column, failure.code == "stale"
    if not is_stale and name in list_required_columns(feature):
        return True
    age = features.get(str(name)) if is_stale else None
    for leaf in (leaf for leaf in list_leaves(feature) if isinstance(leaf, WindowFeature)):
        stream = leaf.stream
        if isinstance(age, WindowFeature) and age.stream.arriving:
            is_read = stream.arriving == age.stream.arriving
        elif is_stale:
            is_read = stream.source == name
        else:
            columns = filter(None, (leaf.column, stream.only and stream.only[0]))
            is_read = name in {f"{stream.source}.{column}" for column in columns}
        if is_read:
            return True
    return False
