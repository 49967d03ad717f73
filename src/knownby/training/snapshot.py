"""Compare a model's training snapshot with the tables as they are today."""

import numpy as np
import polars as pl

from knownby.data.columns import LABEL
from knownby.data.dataset import Dataset
from knownby.data.forecast_rows import rebuild_forecast_rows
from knownby.data.identity import KEY, align_keys, compute_row_keys
from knownby.features.builder import build_features
from knownby.findings import Finding
from knownby.store.events import Lineage
from knownby.store.transaction import Store
from knownby.training.artifact import ModelArtifact, read_stored_table
from knownby.versions import get_versions


def compare_snapshot(
    store: Store, lineage: Lineage, artifact: ModelArtifact, data: Dataset
) -> Finding:
    snapshot = read_stored_table(store, lineage.snapshot_file)
    model, data = artifact.model, artifact.selection.clean(data).filter_as_of(*lineage.view)
    unchanged = Finding("data_changed", "pass", None, "The tables hold its training rows.")
    if data.fingerprint == lineage.data_hash:
        return unchanged
    rows, excluded = data.rows, data.incomplete | data.written_late
    if data.spec.forecast:
        rows = rebuild_forecast_rows(data, snapshot[KEY])
        rows = rows.drop_nulls(LABEL)
        excluded = np.zeros(rows.height, np.bool_)
    today = build_features(data, model.features, rows).with_columns(
        compute_row_keys(rows, data.spec),
        pl.Series(LABEL, model.target.encode(rows[LABEL])),
        __excluded=excluded,
    )
    then = align_keys(snapshot, data.rows, data.spec).join(today, on=KEY, how="semi")
    now = then.select(KEY).join(today, on=KEY, maintain_order="left")
    # A panel's sample changes with its number of entities.
    gone_count = snapshot.height - then.height if data.fraction == 1 else 0
    # Another release may hash the same tables differently, and train on rows that this one omits.
    same_release = lineage.versions["knownby"] == get_versions()["knownby"]
    compared = ~now["__excluded"] | same_release
    counts = {c.name: (c.ne_missing(then[c.name]) & compared).sum() for c in now.drop("__excluded")}
    labels, inputs = counts.pop(LABEL), [name for name, count in counts.items() if count]
    changes = [f"{labels:,} labels differ"] if labels else []
    changes += [f"{name} differs in {counts[name]:,} rows" for name in inputs[:3]]
    changes += [f"so do {len(inputs) - 3} more inputs"] if inputs[3:] else []
    changes += [f"{gone_count:,} rows are gone"] if gone_count else []
    kept = "The model is untouched, and its snapshot holds the rows as they were."
    if changes:
        column = model.target.name if labels else next(iter(inputs), None)
        message = f"Of {snapshot.height:,} training rows, {'; '.join(changes)}. {kept}"
        return Finding("data_changed", "fail", column, message)
    if not same_release:
        return unchanged
    message = f"Its own rows are the same, but others of their time were added or edited. {kept}"
    return Finding("data_changed", "warn", None, message)
