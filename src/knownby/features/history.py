"""Keep the history of one dataset indexed, for repeated calls on a few rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from knownby.data import sql
from knownby.data.asof.event_index import EventIndex
from knownby.data.columns import CORRECTED, KNOWN, TIME
from knownby.features.definitions import WindowFeature
from knownby.io.dtypes import to_floats
from knownby.io.timestamps import TimeFormat

MAX_INDEXED_ROWS = 5000
"""For more rows, one scan of the events is faster than a lookup per key."""


@dataclass(frozen=True)
class HistoryCache:
    """What `build_features` derives from entire tables. It is valid for one dataset only."""

    indexes: dict[tuple[WindowFeature, ...], EventIndex] = field(default_factory=dict)
    time_formats: dict[tuple[str, int], TimeFormat] = field(default_factory=dict)
    """By column name and the year of the newest row."""


def index_events(events: pl.DataFrame, features: Sequence[WindowFeature]) -> EventIndex:
    """Index the columns of `events` that `features` read. Their streams differ only in filters."""
    by = features[0].stream.by
    names: set[str | None] = {TIME, KNOWN, CORRECTED, *by}
    lookback = recent = 0
    for feature in features:
        stream = feature.stream
        names |= {feature.column, stream.only[0] if stream.only else None}
        if stream.where:
            where, allowed = f"where on {stream.source}", events.columns
            names.update(sql.list_column_names(stream.where, where, allowed))
        if feature.recent and _counts_every_event(feature, events):
            recent = max(recent, feature.recent)
        else:
            lookback = max(lookback, feature.lookback)
    return EventIndex(pl.DataFrame([c for c in events if c.name in names]), by, lookback, recent)


def _counts_every_event(feature: WindowFeature, events: pl.DataFrame) -> bool:
    """Return whether no filter or null value extends the last `feature.recent` arrivals."""
    if feature.stream.only or feature.stream.where:
        return False
    if feature.column is None:
        return True
    column = events[feature.column]
    is_number = feature.kind == "number" and feature.category is None
    return not (to_floats(column) if is_number or column.dtype.is_float() else column).has_nulls()
