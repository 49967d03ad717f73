"""Format rows and their predictions as users get them."""

import polars as pl

from knownby.data.columns import ORIGIN, STEP, get_row_times
from knownby.io.writers import escape_formulas
from knownby.io.zones import attach_zone
from knownby.models.model import Model
from knownby.models.policy import compute_priority, rank_rows
from knownby.models.predictions import Predictions
from knownby.models.quantiles import format_level
from knownby.spec.schema import Spec

_OUTPUTS = ("prediction", "rank", "queued", "resting", "low", "high", "model", "label", "mature")


def format_predictions(
    model: Model, predictions: Predictions, rows: pl.DataFrame, spec: Spec, fraction: float = 1
) -> pl.DataFrame:
    """Return the task's output columns, and for a queue each row's `rank` and `queued`."""
    values = predictions.values
    if quantiles := model.quantiles:
        names = map(format_level, quantiles.levels)
        return pl.DataFrame(
            {"prediction": values} | dict(zip(names, quantiles(values, rows).T, strict=True))
        )
    columns = model.task.format_columns(predictions)
    if not model.task.has_queue:
        return columns
    rank = rank_rows(values, rows, spec, fraction)
    queued = model.decision.flag_rows(compute_priority(values, rows, spec.policy), rank)
    return columns.with_columns(rank=rank, queued=queued)


def add_identity(table: pl.DataFrame, rows: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    """Return the id, entity and time of `rows`, then `table`. A name that is taken gets a `_`."""
    entity = spec.rows.entity_names or ()
    name, *other_parts = spec.rows.time or ["time_" if "time" in entity else "time"]
    keys = [rows[key] for key in (spec.rows.id, *entity) if key]
    time = attach_zone(get_row_times(rows), spec.rows.timezone).alias(name)
    if STEP in rows.columns:
        if other_parts:  # The time of a year and a month belongs under neither name.
            time = time.alias("period_" if "period" in entity else "period")
        columns = {column.name: column for column in (*keys, time)}
        origin, step = attach_zone(rows[ORIGIN], spec.rows.timezone), rows[STEP]
        origin, step = (
            column.alias(f"{key}_" if key in columns else key)
            for key, column in (("origin", origin), ("step", step))
        )
        columns = {column.name: column for column in (*keys, origin, time, step)}
        table = table.drop("step", strict=False)
    else:
        columns = {c.name: c for c in (*keys, time, *(rows[key] for key in other_parts))}
    shown = {*other_parts, *entity}.intersection(columns)
    for column in table:
        if column.name in _OUTPUTS or column.name not in shown:
            columns[f"{column.name}_" if column.name in columns else column.name] = column
    return pl.DataFrame(columns)


def to_csv(table: pl.DataFrame) -> bytes:
    return escape_formulas(table).write_csv().encode()
