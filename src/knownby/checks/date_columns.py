"""Detect columns that encode a part of the row's date or of a later date, such as its year."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Ints
from knownby.data import sql
from knownby.data.columns import KNOWN, TIME
from knownby.data.dataset import Dataset
from knownby.data.frequency import YEAR
from knownby.durations import DAY
from knownby.features.builder import build_features
from knownby.features.definitions import ColumnFeature
from knownby.findings import Finding
from knownby.io.zones import to_local_datetimes

MIN_ROWS, MAX_ROWS = 200, 2000
MAX_VALUES = 54  # Week numbers run from 0 to 53.
MAX_OFFSET_DAYS = 3660
MAX_DATES = 20
MIN_AGREEMENT = 0.6
"""The fraction of a constant guess's errors that a column and a date part remove for each other."""
MIN_SEASONAL_SPAN = 1.5 * YEAR
"""From this span on, the parts of a year recur in training, and are seasons."""


def find_date_columns(data: Dataset, own: Sequence[ColumnFeature]) -> list[list[str]]:
    """Return the names of the columns that only identify a period, grouped by date part.

    A column is exempt if the spec sets its `use`, or derives a feature from it.
    """
    spec = data.spec
    if spec.forecast or data.rows.height < MIN_ROWS:
        return []
    rows = data.rows.gather_every(1 + data.rows.height // MAX_ROWS)
    table = build_features(data, [c for c in own if c.kind != "text"], rows)
    exempt = set(spec.entity_columns).union(
        *(sql.list_column_names(text, name) for name, text in spec.features.derived.items())
    )
    codes = {
        column.name: _encode_values(column)
        for column in table
        if column.name not in exempt
        and spec.get_column(column.name).use is None
        and 1 < column.n_unique() <= MAX_VALUES
    }
    groups: dict[str, list[str]] = {}
    for date in _list_dates(table, rows) if codes else ():
        local = to_local_datetimes(date, data.zone).dt
        parts = [("year", local.year())]
        if np.ptp(data.time) < MIN_SEASONAL_SPAN:
            parts += [("season", part) for part in (local.quarter(), local.month(), local.week())]
            parts += [("day", local.day())]
        for group, part in parts:
            values = _encode_values(part)
            for name in [name for name in codes if _is_equivalent(codes[name], values)]:
                groups.setdefault(group, []).append(name)
                del codes[name]
    return list(groups.values())


def make_date_finding(name: str) -> Finding:
    message = (
        "It encodes a part of a date, and does not improve the score on the forward folds. It is"
        " excluded unless [columns] sets use = true."
    )
    return Finding("date_part", "warn", name, message)


def _list_dates(table: pl.DataFrame, rows: pl.DataFrame) -> Iterator[pl.Series]:
    """Yield the row's time, its label's arrival, time columns, and the time plus counts of days."""
    time = rows[TIME]
    yield time
    yield rows[KNOWN].replace(clock.NEVER, None)
    yield from (column.to_physical() for column in table.select(pl.col(pl.Datetime))[:, :MAX_DATES])
    counts = [
        column
        for column in table.select(pl.col(pl.Float64))
        if (column.is_between(0, MAX_OFFSET_DAYS) & (column % 1 == 0)).all()
        and column.n_unique() > 10
    ]
    yield from (time + days.cast(pl.Int64) * DAY for days in counts[:MAX_DATES])


def _encode_values(column: pl.Series) -> Ints:
    """Return the dense rank of each value. Null is 0."""
    return column.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()


def _is_equivalent(column: Ints, part: Ints) -> bool:
    """Return whether the codes predict each other, by Goodman and Kruskal's lambda."""
    width = part.max() + 1
    counts = np.bincount(column * width + part, minlength=(column.max() + 1) * width)
    joint = counts.reshape(-1, width)[1:, 1:]
    if (total := joint.sum()) < MIN_ROWS / 2:
        return False
    return all(
        total - joint.max(axis).sum() < (1 - MIN_AGREEMENT) * (total - joint.sum(1 - axis).max())
        for axis in (0, 1)
    )
