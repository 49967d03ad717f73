"""Load a registered model, and verify that it still gives its recorded predictions."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Floats, Mask
from knownby.data.dataset import Dataset
from knownby.data.forecast_rows import select_recorded_rows
from knownby.data.labels import compute_labels
from knownby.data.placeholders import mask_placeholders
from knownby.errors import BadInput, KnownbyError, Refused
from knownby.findings import Finding
from knownby.models.model import Model
from knownby.models.policy import choose_service_threshold
from knownby.serialization import JsonObject
from knownby.serving.code_binding import bind_spec
from knownby.spec.overrides import ResolvedSpec, list_changed_keys
from knownby.spec.parsing import parse_spec
from knownby.spec.schema import PolicySpec, Spec
from knownby.store import registry
from knownby.store.events import ModelEvent, PromoteEvent, StageEvent
from knownby.store.transaction import Store
from knownby.training.artifact import (
    ModelArtifact,
    UnfittedArtifact,
    decode_artifact,
    decode_unfitted_artifact,
    describe_version_changes,
    measure_probe_change,
    read_stored_table,
)
from knownby.training.code_lineage import (
    describe_changed_values,
    hash_factory,
    hash_model_functions,
)
from knownby.training.evaluation import EvaluationSet, choose_metric
from knownby.training.sampling import take_rows


@dataclass(frozen=True)
class LoadedPlan:
    """A model without its fitted predictor, which is enough to fit it again."""

    event: ModelEvent
    document: JsonObject
    spec: Spec
    artifact: UnfittedArtifact


@dataclass(frozen=True)
class LoadedModel:
    """`document` and `spec` are the model's own spec, with the live keys of the current one."""

    event: ModelEvent
    document: JsonObject
    spec: Spec
    artifact: ModelArtifact
    probe: pl.DataFrame

    @property
    def id(self) -> str:
        return self.event.id

    @property
    def model(self) -> Model:
        return self.artifact.model

    def describe_function_changes(self) -> Iterator[str]:
        """Yield a sentence for each feature function that no longer gives its recorded values."""
        models = (self.model, self.artifact.fallback, *self.artifact.other_baselines)
        return describe_changed_values([f for model in models for f in model.features], self.probe)

    def clean_rows(self, rows: pl.DataFrame, data: Dataset) -> pl.DataFrame:
        placeholders = [p for p in self.artifact.selection.placeholders if p.source is None]
        return mask_placeholders(rows, placeholders, data.time_format)

    def is_unseen(self, data: Dataset, rows: pl.DataFrame) -> Mask:
        """Return whether each row was due no earlier than the model's newest training label."""
        return data.get_cutoffs(rows) >= self.event.lineage.newest_label

    def get_threshold(self, model: Model) -> float:
        """Return the threshold of `model`, this one or a fallback, under the live `[policy]`."""

        def predict_probe() -> Floats:
            return model.predict(model.select_inputs(self.probe)).values

        trained = PolicySpec.model_validate(self.event.lineage.spec.get("policy", {}))
        return choose_service_threshold(self.spec.policy, trained, model.decision, predict_probe)

    def select_latest(self, data: Dataset, max_rows: int, *, unseen: bool = True) -> EvaluationSet:
        """Return the latest mature rows, by default only of those that the model has not seen."""
        labels, since = compute_labels(data, self.model.target), -clock.NEVER
        if span := data.forecast_span:
            since = int(data.time[-max_rows:][0]) - span
            since = max(since, self.event.lineage.newest_label) if unseen else since
        rows, index = select_recorded_rows(data, since)
        kept = np.flatnonzero(labels.mature[index] & (self.is_unseen(data, rows) | (not unseen)))
        if span and len(kept) > max_rows:  # The newest rows alone would lack the later steps.
            kept = np.sort(np.random.default_rng(0).choice(kept, max_rows, replace=False))
        rows, y = take_rows(rows, kept[-max_rows:]), labels.y[index[kept[-max_rows:]]]
        metric = choose_metric(self.spec, self.model.target, data.fraction)
        return EvaluationSet(rows, y, self.spec, metric, fraction=data.fraction)


def load_plan(store: Store, event: ModelEvent, current: ResolvedSpec) -> LoadedPlan:
    bound = bind_spec(event.lineage.spec, current)
    artifact = decode_unfitted_artifact(store.read_file(event.lineage.artifact_file), bound.options)
    return LoadedPlan(event, bound.document, parse_spec(bound.document, current.name), artifact)


def load_model(
    store: Store, event: ModelEvent, current: ResolvedSpec, *, verify: bool = True
) -> LoadedModel:
    """Load the model of `event`. With `verify`, refuse it if its predictions have changed."""
    bound = bind_spec(event.lineage.spec, current)
    probe = read_stored_table(store, event.lineage.probe_file)
    content = store.read_file(event.lineage.artifact_file)
    try:
        # Another version warns that predictions may differ. The probe shows whether they do.
        with warnings.catch_warnings(action="ignore"):
            artifact = decode_artifact(content, bound.options)
            changed = measure_probe_change(artifact.model, probe if verify else probe.head(1))
    except KnownbyError:
        raise
    except Exception as error:
        raise _make_refusal(event, f"cannot be loaded ({type(error).__name__}: {error})") from error
    if verify and changed:
        raise _make_refusal(event, f"no longer gives {changed:.1%} of its recorded predictions")
    spec = parse_spec(bound.document, current.name)
    loaded = LoadedModel(event, bound.document, spec, artifact, probe)
    if verify and (change := next(loaded.describe_function_changes(), None)):
        raise Refused(
            f"Model {event.id} cannot serve. {change}",
            "Restore the function, or refit with `knownby retrain --force` and promote that model"
            " with --override.",
        )
    return loaded


def check_spec_edits(loaded: LoadedModel | LoadedPlan, current: ResolvedSpec) -> list[Finding]:
    """Warn about the keys and functions of `current` that differ from those of `loaded`."""
    keys = list_changed_keys(loaded.spec.model_dump(), current.spec.model_dump())
    message = (
        f"The spec differs from that of {loaded.event.id} in {', '.join(keys)}, and the model keeps"
        " its own values, also when retrained. To apply the edit, run `knownby run --resplit`,"
        " `knownby final` and `knownby stage`."
    )
    edits = [Finding("spec_edit", "warn", None, message)] if keys else []
    return [*edits, *check_source_hashes(loaded, current)]


def check_source_hashes(loaded: LoadedModel | LoadedPlan, current: ResolvedSpec) -> list[Finding]:
    """Warn about each of the user's functions whose source differs from that in the lineage."""
    if not (recorded := loaded.event.lineage.functions):
        return []
    factory_hash = None
    with suppress(BadInput):  # The model serves and refits without its factory.
        factory_hash = hash_factory(current.spec) if loaded.artifact.selection.estimator else None
    hashes = hash_model_functions(loaded.artifact.selection.features, loaded.spec, factory_hash)
    changed = (key for key, value in hashes.items() if recorded.get(key, value) != value)
    message = f"The source of this function has changed since {loaded.event.id} was trained."
    return [Finding("code_changed", "warn", key, message) for key in changed]


def get_serving_deployment(store: Store, as_of: int | None) -> tuple[ModelEvent, StageEvent | None]:
    """Return the champion and the trial at `as_of`. The first champion also serves earlier times.

    A step taken without `--as-of` has the wall time. It still counts for a time before the store
    went live, provided that its models were trained as of that time.
    """
    champion, staged = registry.get_champion(store), registry.get_deployment(store).staged
    events = registry.list_deployment_events(store)
    if as_of is None or all(event.as_of <= as_of for event in events):
        return champion, staged
    models = [champion, *([registry.get_model(store, staged.model)] if staged else [])]
    is_undated = all(e.as_of == e.recorded_at for e in events if e.as_of > as_of)
    if is_undated and as_of < events[0].recorded_at and all(m.as_of <= as_of for m in models):
        return champion, staged
    past = registry.get_deployment(store, as_of)
    name = past.champion or store.list_events(PromoteEvent)[0].model
    return registry.get_model(store, name), past.staged


def _make_refusal(event: ModelEvent, cause: str) -> Refused:
    changes = describe_version_changes(event.lineage)
    return Refused(
        f"Model {event.id} {cause}.{f' Since it was trained, {changes}.' if changes else ''}",
        "Install the versions that `knownby models --json` lists, or rebuild it with"
        " `knownby retrain --force` and promote that with --override.",
    )
