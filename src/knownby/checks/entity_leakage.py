"""Detect columns of a panel's entity table that summarize later events.

That table has no times, and is usually exported after the period that the panel covers. Each test
here looks for a relation with the entity's own events that an attribute fixed in advance cannot
have, and uses only the events in the given dataset.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
lazy from scipy.special import bdtrc

from knownby.arrays import Floats, Mask
from knownby.data.asof.keys import KeyIndex, build_key
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.durations import DAY
from knownby.features.builder import build_features
from knownby.features.definitions import ColumnFeature
from knownby.io.dtypes import infer_kind, to_floats, to_strings

MAX_ENTITIES = 5000
MAX_EVENT_COLUMNS = 12
MIN_MATCHES = 8
SIGNIFICANCE = 1e-6
TOLERANCE = 0.0051  # An exported aggregate may be rounded to two decimals.
_ENTITY = "__entity"


def detect_entity_leaks(
    data: Dataset, columns: Sequence[ColumnFeature]
) -> Iterator[tuple[str, str]]:
    """Yield the name of each leaking column, with the evidence."""
    spec = data.spec
    columns = [column for column in columns if column.name != spec.rows.since]
    if not (spec.is_panel and columns and data.rows.height):
        return
    first_rows = data.rows.filter(pl.col(spec.entity_columns[0]).is_first_distinct())
    table = build_features(data, columns, first_rows)
    cutoffs = pl.Series(data.get_cutoffs(first_rows))
    for column in table.select(pl.col(pl.Datetime)):
        if count := (column.dt.epoch("us") > cutoffs).sum():
            yield column.name, f"For {count:,} entities it is later than their first cutoff."
    table = table.drop(pl.selectors.datetime()).cast({pl.Boolean: pl.Float64})
    sources = [name for name in spec.sources if spec.get_join_keys(name) == spec.entity_columns]
    for source in sources if table.width else ():
        indices = np.flatnonzero(data.sources[source].is_sampled(first_rows))
        indices = indices[:: 1 + len(indices) // MAX_ENTITIES]
        entities = build_key(first_rows[indices], spec.entity_columns)
        events = _select_events(data, source, entities)
        if events.height >= MIN_MATCHES:
            summary = _EventSummary(events, len(entities))
            for column in table[indices]:
                if reason := summary.find_leak(column, is_target=source == spec.target.source):
                    yield column.name, f"It {reason} of each entity's past and future {source}."


def _select_events(data: Dataset, source: str, entities: pl.Series) -> pl.DataFrame:
    """Return the events of `entities` in time order, each with its entity's index."""
    events, spec = data.sources[source].sample, data.spec
    key_index = KeyIndex(entities)
    indices = np.full(key_index.count, -1)
    indices[key_index.lookup(entities)] = np.arange(len(entities))
    index = indices[key_index.lookup(build_key(events, spec.entity_columns))]
    skipped = {*spec.entity_columns, spec.sources[source].id}
    names = [name for name in events.columns if name not in skipped and not name.startswith("__")]
    events = events.select(TIME, *names[:MAX_EVENT_COLUMNS]).filter(index >= 0)
    values = (
        (to_floats if infer_kind(column) == "number" else to_strings)(column)
        for column in events.drop(TIME)
    )
    return events.with_columns(*values, pl.Series(_ENTITY, index[index >= 0])).sort(TIME)


class _EventSummary:
    """Each entity's aggregates over all its events, and over parts of the period."""

    def __init__(self, events: pl.DataFrame, entity_count: int) -> None:
        self._events, self._entity_count = events, entity_count
        quarter = np.arange(events.height) * 4 // events.height
        self._all = self._aggregate(np.ones(events.height, np.bool_))
        self._first_half = self._aggregate(quarter < 2)
        self._last_quarter = self._aggregate(quarter == 3)
        self._outer_quarters = self._aggregate(quarter % 3 == 0)

    def find_leak(self, column: pl.Series, *, is_target: bool) -> str | None:
        """Describe how `column` depends on events that came after the panel's first cutoffs."""
        for aggregate in self._all.drop(TIME):
            is_number = aggregate.dtype == column.dtype == pl.Float64
            if aggregate.dtype == column.dtype and self._is_match(column, aggregate):
                return f"equals the {aggregate.name}"
            if is_number and _is_additive(aggregate) and self._is_total(column, aggregate):
                return f"follows the {aggregate.name}"
        if column.dtype == pl.Float64 and self._is_recency(column):
            return "counts the days since the last"
        count = self._all["count"]
        is_dormant = (count >= MIN_MATCHES) & (self._last_quarter["count"] == 0)
        if is_target and any(_is_flag_for(column, flagged) for flagged in (count > 0, is_dormant)):
            return "flags the presence or the end"
        return None

    def _aggregate(self, mask: Mask) -> pl.DataFrame:
        expressions = [pl.len().cast(pl.Float64).alias("count"), pl.col(TIME).max()]
        for name, dtype in self._events.drop(TIME, _ENTITY).schema.items():
            value = pl.col(name)
            expressions.append(value.last().alias(f"last {name}"))
            if dtype == pl.Float64:
                statistics = {"sum": value.sum(), "mean": value.mean(), "maximum": value.max()}
                expressions += (e.alias(f"{key} of {name}") for key, e in statistics.items())
        aggregates = self._events.filter(mask).group_by(_ENTITY).agg(expressions)
        entities = pl.DataFrame({_ENTITY: np.arange(self._entity_count)})
        joined = entities.join(aggregates, on=_ENTITY, how="left", maintain_order="left")
        return joined.drop(_ENTITY).with_columns(pl.col("count").fill_null(0))

    def _is_match(self, column: pl.Series, aggregate: pl.Series) -> bool:
        """Test for a lifetime aggregate, which equals `aggregate` where no later event exists."""
        earlier = self._first_half[aggregate.name]
        changed = (~_is_close(aggregate, earlier)).fill_null(False) & column.is_not_null()
        actual, expected = column.filter(changed), aggregate.filter(changed)
        match_count = int(_is_close(actual, expected).sum())
        contrary_count = _is_close(actual, earlier.filter(changed)).sum()
        if aggregate.name == "count":
            contrary_count = (actual < expected).sum()
        if match_count < max(MIN_MATCHES, 10 * contrary_count):
            return False
        frequencies = column.alias("value").value_counts(normalize=True)
        probability = expected.replace_strict(*frequencies, default=0).to_numpy().mean()
        # A column that is an upper bound of every entity's count is additional evidence.
        is_bound = aggregate.name == "count" and not contrary_count
        significance = SIGNIFICANCE**0.5 if is_bound else SIGNIFICANCE
        return bool(bdtrc(match_count - 1, len(actual), probability) < significance)

    def _is_total(self, column: pl.Series, aggregate: pl.Series) -> bool:
        """Test for a negative partial correlation between two parts of the period, given `column`.

        Conditioning on a total induces one. Conditioning on a rate does not.
        """
        has_value = column.is_not_null()
        total = aggregate.fill_null(0).filter(has_value)
        outer = self._outer_quarters[aggregate.name].fill_null(0).filter(has_value)
        parts = np.column_stack([outer, total - outer])
        if len(parts) < 20:
            return False
        values = column.filter(has_value).to_numpy()
        design = np.column_stack([np.ones(len(values)), values - values.mean()])
        residuals = parts - design @ np.linalg.lstsq(design, parts)[0]
        # Scheduled events differ by one at a boundary, which is a negative correlation too.
        event_size = np.abs(parts).sum() / max(self._all["count"].filter(has_value).sum(), 1)
        if residuals.std() < 1.2 * event_size:
            return False
        partial, marginal = (compute_spearman(*pair.T) for pair in (residuals, parts))
        return bool(partial * np.sqrt(len(values)) < -4.5 and partial < marginal - 0.2)

    def _is_recency(self, column: pl.Series) -> bool:
        """Test whether `column`, added in days to the last event, gives one export date."""
        export_day = column + self._all[TIME] / DAY
        if not export_day.count():
            return False
        days = column.filter(export_day > np.nanmax(export_day.to_numpy()) - 1.5)
        return days.round().n_unique() >= MIN_MATCHES


def _is_flag_for(column: pl.Series, flagged: pl.Series) -> bool:
    """Test whether all `flagged` entities have one value, and are the majority with it."""
    values = column.filter(flagged)
    if values.n_unique() != 1:
        return False
    count = int(column.eq_missing(values[0]).sum())
    return 2 * len(values) >= count and (count / len(column)) ** len(values) < SIGNIFICANCE


def _is_additive(aggregate: pl.Series) -> bool:
    return aggregate.name == "count" or aggregate.name.startswith("sum of ")


def _is_close(left: pl.Series, right: pl.Series) -> pl.Series:
    return (left - right).abs() < TOLERANCE if left.dtype == pl.Float64 else left == right


def compute_spearman(left: pl.Series | Floats, right: Floats) -> float:
    """Return the Spearman correlation over the non-null pairs, or 0 if it is undefined."""
    pairs = pl.DataFrame({"left": left, "right": right}).drop_nulls()
    correlation = pairs.select(pl.corr("left", "right", method="spearman")).item()
    return float(np.nan_to_num(correlation or 0))
