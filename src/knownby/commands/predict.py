"""`predict` and `load_model`: the predictions of a registered model, without any side effect."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knownby.checks.ignore import filter_ignored
from knownby.commands import file_rows
from knownby.commands.context import CommandContext
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.table_reading import TableInputs
from knownby.features.builder import FeatureCache
from knownby.findings import Finding
from knownby.io.sources import Frame
from knownby.io.writers import write_table
from knownby.results.prediction import PredictResult
from knownby.serving import batches
from knownby.serving.batch_checks import check_batch
from knownby.serving.fallback import choose_serving
from knownby.serving.fallback_evidence import Evidence
from knownby.serving.file_batches import attach_cooldowns
from knownby.serving.loader import LoadedModel, check_spec_edits, get_serving_deployment
from knownby.serving.output import Assignment
from knownby.serving.prediction import format_batch, predict_batch
from knownby.serving.row_index import RowIndex, read_index
from knownby.store import registry
from knownby.store.events import ModelEvent, PromoteEvent


@dataclass(frozen=True)
class ModelSnapshot:
    """A model with all that it needs from the store and the spec's tables."""

    loaded: LoadedModel
    inputs: TableInputs
    as_of: int | None
    history: Dataset | None
    """None for a panel or a forecast, whose given rows replace the spec's table."""
    queue_index: RowIndex | None
    """The rows that service has queued, if they start cooldowns."""

    def read_batch(self, file: Path | Frame, now: int) -> batches.Batch:
        """Return the rows that `score` would predict for `file` when the wall clock is `now`."""
        loaded, as_of = self.loaded, now if self.as_of is None else self.as_of
        if self.history:
            data, rows = file_rows.read_table_rows(loaded, self.history, file, as_of)
        else:
            data = file_rows.load_file_dataset(loaded, replace(self.inputs, now=now), file, as_of)
            if loaded.spec.forecast:
                return batches.make_forecast_batch(data, is_scheduled=False)
            rows = file_rows.select_newest_cutoff(data)
        if self.queue_index and rows.height:
            batch = attach_cooldowns(batches.make_batch(data, rows), self.queue_index)
        else:  # Only the store needs a batch's name and keys.
            batch = batches.Batch("", data, rows, rows[TIME])
        return replace(batch, is_current=loaded.spec.is_panel)


def load_snapshot(context: CommandContext, name: str | None) -> ModelSnapshot:
    """Load the model `name`, or else the champion, or else the newest model."""
    store, loaded = context.store, context.load_model(_select_model(context, name))
    spec, history, index = loaded.spec, None, None
    if not (spec.is_panel or spec.forecast):
        history = context.load_model_data(loaded, context.service_time)
    if spec.policy.cooldown and store.find_last(PromoteEvent):
        index = read_index(store, spec, history)
    return ModelSnapshot(loaded, context.get_model_inputs(loaded), context.as_of, history, index)


def predict_file(
    context: CommandContext,
    file: Path | Frame,
    out: Path | None,
    name: str | None,
    *,
    contributions: bool,
) -> PredictResult:
    """Check and predict every row of `file`. As in `score`, a failed check may cause a fallback."""
    snapshot, cache = load_snapshot(context, name), FeatureCache()
    loaded, batch = snapshot.loaded, snapshot.read_batch(file, context.store.now)
    if batch.rows.height:
        checked = check_batch(loaded, batch, cache)
        serving = choose_serving(Evidence(context.store, loaded), batch, checked, cache)
        everyone = np.ones(batch.rows.height, np.bool_)
        served = Assignment(
            serving.name, loaded, serving.model, batch.data, serving.predicted, everyone
        )
        table = format_batch(batch, served, cache, contributions=contributions)
        findings, is_fallback = serving.findings, serving.is_fallback
    else:
        table = predict_batch(loaded, batch, cache, contributions=contributions)
        findings, is_fallback = [Finding("coverage", "warn", None, "The file has no rows.")], False
    if loaded.spec.forecast:
        findings = [*findings, *batches.check_row_age(loaded, batch.data)]
    findings = filter_ignored([*findings, *check_spec_edits(loaded, context.resolved)], loaded.spec)
    if out:
        write_table(table, out)
    ok = all(finding.status != "fail" for finding in findings)
    return PredictResult(loaded.id, table.height, is_fallback, out, findings, ok, table.clone)


def _select_model(context: CommandContext, name: str | None) -> ModelEvent:
    if name is None and registry.get_deployment(context.store).champion:
        return get_serving_deployment(context.store, context.as_of)[0]
    return registry.get_model(context.store, name)
