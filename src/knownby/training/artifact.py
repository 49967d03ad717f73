"""Store a model with all that it needs in service, as JSON and never as a pickle."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from pydantic import TypeAdapter, with_config

from knownby import clock
from knownby.checks.contract import DataContract, RowTiming, learn_contract
from knownby.data.columns import (
    ERROR_SCALE,
    KNOWN,
    LABEL,
    NOISE,
    PERIOD,
    SQUARED_ERROR_SCALE,
    STEP,
    TIME,
    WEIGHT,
)
from knownby.data.events import hash_table
from knownby.data.identity import KEY
from knownby.features.definitions import UserFunction
from knownby.models.model import Model
from knownby.models.training_set import TrainingSet
from knownby.results.history import Fingerprints
from knownby.results.model_config import ModelConfig
from knownby.serialization import JsonObject, hash_values
from knownby.store.events import Lineage, TargetIdentity
from knownby.store.field_names import STORED_NAMES
from knownby.store.transaction import Store
from knownby.training.backtest import FitCache, get_selection
from knownby.training.code_lineage import build_function_probe, hash_model_functions
from knownby.training.feature_selection import FeatureSelection, TrainingRows
from knownby.training.folds import DevelopmentSet
from knownby.training.sampling import take_rows
from knownby.training.trainer import train_model
from knownby.versions import get_versions

PREDICTION = "__answer"
PROBE_ROWS = 2000
"""A model's probe is this many of its later training rows, stored with its predictions."""


def _get_stored_name(name: str) -> str:
    return STORED_NAMES.get(name, name)


@with_config(alias_generator=_get_stored_name, extra="forbid")
@dataclass(frozen=True)
class ModelArtifact:
    model: Model
    fallback: Model
    """The best baseline, which serves when the data fail their checks."""
    selection: FeatureSelection
    contract: DataContract
    other_baselines: tuple[Model, ...] = ()
    """They can serve when `fallback` reads a broken input, or scores lower on the probe."""


@dataclass(frozen=True)
class UnfittedModel:
    config: ModelConfig


@dataclass(frozen=True)
class UnfittedContract:
    max_gaps: dict[str, int]
    timing: RowTiming | None = None


@with_config(alias_generator=_get_stored_name, extra="ignore")
@dataclass(frozen=True)
class UnfittedArtifact:
    """The part of a `ModelArtifact` that a refit needs, which no library upgrade invalidates."""

    model: UnfittedModel
    fallback: UnfittedModel
    selection: FeatureSelection
    contract: UnfittedContract


@dataclass(frozen=True)
class LoadOptions:
    """The packages whose types an artifact may hold, and what gives its functions their code."""

    trusted_packages: tuple[str, ...] = ()
    bind_function: Callable[[str, UserFunction], UserFunction] | None = None


def train_and_store(
    store: Store,
    development: DevelopmentSet,
    configs: tuple[ModelConfig, ModelConfig],
    document: JsonObject,
    cache: FitCache,
) -> tuple[Model, Lineage]:
    """Train the model and the fallback of `configs`, and store them with their training rows."""
    config, baseline = configs
    model = train_model(development, config, cache)
    fallback = model if baseline == config else train_model(development, baseline, cache)
    rows, sample = development.select_training_rows(), development.sample
    training_set, view = rows.build_training_set(model.features, config), rows.view
    snapshot = build_snapshot(rows, training_set)
    others = _train_other_baselines(development, baseline, cache)
    features = {f.name: f for m in (*others, fallback) for f in m.features}
    extra = [feature for name, feature in features.items() if name not in snapshot]
    later = snapshot.with_columns(*sample.build_inputs(extra, rows.positions))
    start = snapshot.height // 2
    probe_rows = slice(start, None, 1 + (snapshot.height - start) // PROBE_ROWS)
    used = (*model.features, *features.values())
    function_probe = build_function_probe(used, sample, rows.positions[probe_rows])
    probe = later[probe_rows].with_columns(*function_probe)
    predicted = model.predict(model.select_inputs(probe)).values
    own_rows = take_rows(view.rows, np.unique(sample.index[rows.positions]))
    contract = learn_contract(view, own_rows, model.features, training_set.table)
    sample.release_memory()
    selection = get_selection(development, cache)
    artifact = ModelArtifact(model, fallback, selection, contract, others)
    factory_hash = selection.estimator.factory_hash if selection.estimator else None
    known, target = development.data.rows[KNOWN].to_numpy(), model.target
    rounded = [f"{value:.8g}" for value in predicted.ravel()]
    return model, Lineage(
        name=config.title,
        config=model.config,
        target=TargetIdentity(target.name, target.task, target.classes),
        spec=document,
        seed=training_set.seed,
        metric=training_set.metric,
        rows=snapshot.height,
        first_row=int(training_set.time[0]),
        last_row=int(training_set.time[-1]),
        newest_label=int(known[known < clock.NEVER].max()),
        view=(view.as_of, development.split.fit_end),
        data_hash=view.fingerprint,
        fingerprints=Fingerprints(hash_table(snapshot), hash_values(rounded)),
        versions=get_versions(),
        artifact_file=store.put_file(_get_adapter().dump_json(artifact, by_alias=True), ".json"),
        snapshot_file=put_table(store, snapshot),
        probe_file=put_table(store, probe.with_columns(pl.Series(PREDICTION, predicted))),
        functions=hash_model_functions(selection.features, view.spec, factory_hash) or None,
    )


def _train_other_baselines(
    development: DevelopmentSet, fallback: ModelConfig, cache: FitCache
) -> tuple[Model, ...]:
    configs = get_selection(development, cache).baseline_configs
    return tuple(train_model(development, c, cache) for c in configs if c.name != fallback.name)


def build_snapshot(rows: TrainingRows, training_set: TrainingSet) -> pl.DataFrame:
    """Return the keys, times, labels, weights and inputs that a model was fitted on."""
    spec, scales = rows.sample.data.spec, {}
    if spec.forecast:
        names = [*spec.entity_columns, PERIOD, STEP, ERROR_SCALE, SQUARED_ERROR_SCALE, NOISE]
        scales = take_rows(rows.sample.rows[names], rows.positions).to_dict()
    return pl.DataFrame(
        scales
        | {KEY: rows.sample.compute_keys(rows.positions), TIME: training_set.time}
        | {KNOWN: rows.label_arrivals, LABEL: training_set.y, WEIGHT: training_set.weights}
        | training_set.table.to_dict()
    )


def decode_artifact(content: bytes, options: LoadOptions) -> ModelArtifact:
    return _get_adapter().validate_json(content, context=vars(options))


def decode_unfitted_artifact(content: bytes, options: LoadOptions) -> UnfittedArtifact:
    return TypeAdapter(UnfittedArtifact).validate_json(content, context=vars(options))


def read_training_set(store: Store, lineage: Lineage, artifact: ModelArtifact) -> TrainingSet:
    """Return the rows that the model was fitted on, from its snapshot."""
    snapshot, model = read_stored_table(store, lineage.snapshot_file), artifact.model
    y, weights, time, known = (snapshot[name].to_numpy() for name in (LABEL, WEIGHT, TIME, KNOWN))
    arrays = model.select_inputs(snapshot), y, weights, time, known
    training_set = TrainingSet(*arrays, model.target, lineage.metric, lineage.seed)
    return artifact.selection.attach_offsets(training_set)


def measure_probe_change(model: Model, probe: pl.DataFrame) -> float:
    """Return the fraction of the probe's rows on which `model` differs from the record."""
    predicted = model.predict(model.select_inputs(probe)).values
    same = np.isclose(predicted, probe[PREDICTION].to_numpy(), rtol=1e-9, atol=1e-12)
    return float(1 - same.reshape(probe.height, -1).all(axis=1).mean())


def put_table(store: Store, table: pl.DataFrame) -> str:
    file = io.BytesIO()
    table.write_parquet(file, compression_level=1)
    return store.put_file(file.getvalue(), ".parquet")


def read_stored_table(store: Store, name: str) -> pl.DataFrame:
    return pl.read_parquet(store.read_file(name))


def describe_version_changes(lineage: Lineage) -> str:
    """List the libraries whose versions differ from those that trained the model."""
    pairs = ((name, lineage.versions.get(name), new) for name, new in get_versions().items())
    return ", ".join(f"{name} {old} is now {new}" for name, old, new in pairs if old != new)


@cache
def _get_adapter() -> TypeAdapter[ModelArtifact]:
    return TypeAdapter(ModelArtifact)
