"""`verify`: reload a model, rebuild it and reread its rows, against its two fingerprints."""

from collections.abc import Iterator
from dataclasses import replace

from knownby.commands.context import CommandContext
from knownby.errors import KnownbyError
from knownby.findings import Finding
from knownby.models.families import fit_predictor
from knownby.results.model_config import ModelConfig
from knownby.results.service import VerifyResult
from knownby.serving.loader import LoadedModel, check_source_hashes
from knownby.store.events import VerifyEvent
from knownby.store.registry import get_deployment, get_model_or_champion
from knownby.training.artifact import (
    describe_version_changes,
    measure_probe_change,
    read_training_set,
)
from knownby.training.snapshot import compare_snapshot


def verify_model(context: CommandContext, name: str | None) -> VerifyResult:
    store = context.store
    event = get_model_or_champion(store, name or get_deployment(store, context.as_of).champion)
    loaded = context.load_model(event, verify=False)
    findings = list(_check_predictions(context, loaded))
    findings += _check_functions(context, loaded)
    try:
        data = context.load_model_data(loaded, event.as_of)
        findings.append(compare_snapshot(store, event.lineage, loaded.artifact, data))
    except KnownbyError as error:
        findings.append(
            Finding("data_changed", "fail", None, f"The tables no longer read: {error.cause}")
        )
    if changes := describe_version_changes(event.lineage):
        findings.append(Finding("wrong_version", "warn", None, f"Since training, {changes}."))
    ok = all(finding.status != "fail" for finding in findings)
    store.append_if_changed(VerifyEvent(event.id, ok, as_of=event.as_of))
    return VerifyResult(ok, event.id, event.lineage.fingerprints, findings)


def _check_functions(context: CommandContext, loaded: LoadedModel) -> list[Finding]:
    try:
        changes = list(loaded.describe_function_changes())
    except KnownbyError as error:
        changes = [str(error)]
    failures = [Finding("code_changed", "fail", None, change) for change in changes]
    return failures or check_source_hashes(loaded, context.resolved)


def _check_predictions(context: CommandContext, loaded: LoadedModel) -> Iterator[Finding]:
    model, probe = loaded.model, loaded.probe
    training_set = read_training_set(context.store, loaded.event.lineage, loaded.artifact)

    def measure_rebuild(config: ModelConfig, seed: int | None) -> float:
        predictor = fit_predictor(config, replace(training_set, seed=seed))
        return measure_probe_change(replace(model, predictor=predictor), probe)

    for step, changed in (
        ("Reloaded", measure_probe_change(model, probe)),
        ("Rebuilt from its snapshot", measure_rebuild(model.config, training_set.seed)),
    ):
        outcome = f"changes {changed:.1%} of its" if changed else "gives the same"
        message = f"{step}, it {outcome} predictions on {probe.height:,} fixed rows."
        yield Finding("answers_changed", "fail" if changed else "pass", None, message)
    current, trained = context.spec.model, loaded.spec.model
    has_new_params = (
        current.estimator
        and current.estimator == trained.estimator
        and current.params != trained.params
    )
    config = replace(model.config, settings=current.params) if has_new_params else model.config
    if (has_new_params or current.seed != trained.seed) and (
        changed := measure_rebuild(config, current.seed)
    ):
        message = (
            f"With the spec's current seed and params, {changed:.1%} of the predictions change. It"
            f" was trained with seed {trained.seed} and params {trained.params}."
        )
        yield Finding("answers_changed", "warn", None, message)
