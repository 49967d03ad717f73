"""Reduce a change log to rows: inputs from the first record, labels from the last."""

from collections.abc import Collection

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Ints, Mask, Times
from knownby.data.columns import CORRECTED, KNOWN, get_arrival_column


def find_first_records(ids: pl.Series, updated: Times) -> Ints:
    """Return, for each record, the index of the first one with its id. File order breaks ties."""
    order = np.argsort(updated, kind="stable")
    log = pl.DataFrame({"id": ids.gather(order), "index": order})
    first = np.empty_like(order)
    first[order] = log.select(pl.col("index").first().over("id")).to_series().to_numpy()
    return first


def compact_log(log: pl.DataFrame, key: str, updated: Times, late: Collection[str]) -> pl.DataFrame:
    """Keep each row's first record and its updates to `late` columns, with the first inputs."""
    first = find_first_records(log[key], updated)
    order = np.lexsort((updated, first))
    mutable = log.select(name for column in late for name in (column, get_arrival_column(column)))
    log = log.gather(first[order]).with_columns(mutable.gather(order))
    for column in late:
        mask = _find_updates(first[order], log[column], log[get_arrival_column(column)].to_numpy())
        log = keep_values(log, column, pl.lit(pl.Series(mask)))
    return drop_empty_updates(log, key, late)


def _find_updates(row: Ints, values: pl.Series, arrival: Times) -> Mask:
    """Mask the values that differ from the previous one and arrive before any later record's."""
    indices = np.flatnonzero(values.is_not_null().to_numpy() & (arrival < clock.NEVER))
    # Sorted by row, arrival and descending index, each running maximum is a candidate.
    indices = indices[np.lexsort((-indices, arrival[indices], row[indices]))]
    indices = indices[indices == np.maximum.accumulate(indices)]
    values, is_first = values.gather(indices), np.diff(row[indices], prepend=-1) != 0
    mask = np.zeros(len(row), np.bool_)
    mask[indices] = values.ne_missing(values.shift()).to_numpy() | is_first
    return mask


def keep_values(records: pl.DataFrame, column: str, condition: pl.Expr) -> pl.DataFrame:
    """Set `column` to null and its arrival to NEVER where `condition` is false."""
    arrival = get_arrival_column(column)
    return records.with_columns(
        pl.when(condition).then(column).alias(column),
        pl.when(condition).then(arrival).otherwise(clock.NEVER).alias(arrival),
    )


def drop_empty_updates(log: pl.DataFrame, key: str, late: Collection[str]) -> pl.DataFrame:
    has_value = (pl.col(column).is_not_null() for column in late)
    return log.filter(pl.any_horizontal(pl.col(key).is_first_distinct(), *has_value))


def select_latest(log: pl.DataFrame, key: str, late: Collection[str]) -> pl.DataFrame:
    """Return one record per row, with the last value to arrive in each `late` column."""
    latest = [
        pl.when(pl.col(column).is_not_null()).then(name).last(ignore_nulls=True).over(key)
        for column in late
        for name in (column, get_arrival_column(column))
    ]
    rows = log.with_columns(latest).filter(pl.col(key).is_first_distinct())
    return rows.with_columns(pl.col(get_arrival_column(c)).fill_null(clock.NEVER) for c in late)


def add_correction_times(events: pl.DataFrame, key: str) -> pl.DataFrame:
    """Add CORRECTED, the arrival of the next event with the same id, to events in arrival order."""
    successor = pl.col(KNOWN).shift(-1, fill_value=clock.NEVER).over(key)
    corrected = pl.when(pl.col(key).is_null()).then(clock.NEVER).otherwise(successor)
    return events.with_columns(corrected.alias(CORRECTED))
