"""`features`: build the table that models see."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from knownby.commands.context import CommandContext
from knownby.data.cleaning import clean_data, find_input_placeholders
from knownby.data.columns import LABEL
from knownby.data.dataset import Dataset
from knownby.data.labels import Target, compute_labels, learn_target
from knownby.data.panel_table import build_panel_table
from knownby.errors import BadInput
from knownby.features.builder import build_features
from knownby.io.writers import write_chunks
from knownby.results.development import FeaturesResult
from knownby.spec.overrides import hash_spec
from knownby.store.registry import get_deployment, get_model
from knownby.training.feature_selection import FeatureSelection, screen_features
from knownby.training.holdout import filter_visible, resolve_holdout
from knownby.training.output import add_identity
from knownby.training.sampling import sample_rows
from knownby.training.summary import describe_features

_FEATURE_TABLES = ("rows", "target", "columns", "sources", "features")


def build_feature_table(
    context: CommandContext, out: Path | None, *, labels: bool
) -> FeaturesResult:
    all_data = context.load_dataset()
    selection = _find_champion_selection(context) or _select(context, all_data)
    data, features = selection.clean(filter_visible(context.store, all_data)), selection.features

    def build_table(part: Dataset) -> pl.DataFrame:
        rows = sample_rows(part).rows if part.spec.forecast else part.rows
        table = build_features(part, features, rows)
        if labels:
            table = table.with_columns(rows[LABEL].alias("label_" if "label" in table else "label"))
        return add_identity(table, rows, part.spec)

    if data.fraction < 1:
        spilled = build_panel_table(data, build_table)
        row_count, read_chunks = spilled.row_count, spilled.read_chunks
    else:
        table = build_table(data)
        row_count, read_chunks = table.height, lambda: iter([table])
    if out:
        write_chunks(read_chunks(), out)
    names, definitions = [f.name for f in features], describe_features(features, data.spec)
    found = names, definitions, list(selection.findings)
    return FeaturesResult(row_count, *found, out, lambda: pl.concat(read_chunks()))


def _find_champion_selection(context: CommandContext) -> FeatureSelection | None:
    """Return the champion's selection, unless the spec's features were edited since."""
    if not (name := get_deployment(context.store, context.as_of).champion):
        return None
    champion = context.load_model(get_model(context.store, name), verify=False)
    hashes = {hash_spec(d, _FEATURE_TABLES) for d in (champion.document, context.resolved.document)}
    return champion.artifact.selection if len(hashes) == 1 else None


def _select(context: CommandContext, data: Dataset) -> FeatureSelection:
    holdout = resolve_holdout(context.store, data)
    training = data.filter_before(holdout.start) if holdout.sealed else data
    # Features can be inspected before there are enough labels to infer the task.
    target = Target(data.spec.target.column or "label", "regression")
    with suppress(BadInput):
        target = learn_target(training)
        training = clean_data(training, target, list(find_input_placeholders(training)))
    _, generated, findings = screen_features(training, target, compute_labels(training, target))
    return FeatureSelection(
        target, generated.features, (), tuple(findings), placeholders=training.placeholders
    )
