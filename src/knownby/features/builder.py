"""Compute feature columns from their definitions, for training and serving alike."""

from collections.abc import Mapping, Sequence
from threading import RLock

import polars as pl

from knownby.data import sql
from knownby.data.columns import TIME, get_row_times
from knownby.data.dataset import Dataset
from knownby.features.definitions import (
    CalendarFeature,
    ColumnFeature,
    DerivedFeature,
    Feature,
    HolidayLookup,
    SeriesFeature,
    UserFunction,
    WindowFeature,
    list_leaves,
)
from knownby.features.functions import compute_function_feature
from knownby.features.history import HistoryCache
from knownby.features.holiday_calendar import compute_holiday_feature
from knownby.features.series import compute_series_features
from knownby.features.streams import compute_stream_features
from knownby.io.dtypes import to_floats, to_strings
from knownby.io.timestamps import infer_input_format, read_times
from knownby.io.zones import attach_zone, to_local_datetimes

_CALENDAR_EXPRESSIONS = frozendict(
    hour_of_day=pl.col(TIME).dt.hour() + pl.col(TIME).dt.minute() / 60,
    day_of_week=pl.col(TIME).dt.weekday().cast(pl.Float64),
    day_of_month=pl.col(TIME).dt.day().cast(pl.Float64),
    day_of_year=pl.col(TIME).dt.ordinal_day().cast(pl.Float64),
)


class FeatureCache:
    """The columns built for one dataset and one frame of rows. Thread-safe."""

    def __init__(
        self,
        columns: Mapping[Feature, pl.Series] = frozendict(),
        history: HistoryCache | None = None,
    ) -> None:
        self.columns, self.history = dict(columns), history
        self.lock = RLock()

    def __reduce__(self) -> tuple[object, ...]:
        with self.lock:
            return FeatureCache, (dict(self.columns),)


def build_features(
    data: Dataset,
    features: Sequence[Feature],
    rows: pl.DataFrame | None = None,
    *,
    cache: FeatureCache | None = None,
) -> pl.DataFrame:
    """Return one column per feature for `rows` (default: `data.rows`), from the history in `data`.

    A value depends only on what was known at its row's cutoff, so all folds can share one `cache`.
    """
    rows, cache = data.rows if rows is None else rows, cache or FeatureCache()
    with cache.lock:
        cache_history(data, features, rows, cache)
        result = [_get_column(data, rows, feature, cache) for feature in features]
    return pl.DataFrame(result or None, height=rows.height)


def cache_history(
    data: Dataset, features: Sequence[Feature], rows: pl.DataFrame, cache: FeatureCache
) -> None:
    """Add what `features` need of history to `cache`, with one pass over each table of events."""
    with cache.lock:
        leaves = list_leaves(*(feature for feature in features if feature not in cache.columns))
        missing = [leaf for leaf in leaves if leaf not in cache.columns]
        windows = [leaf for leaf in missing if isinstance(leaf, WindowFeature)]
        cache.columns.update(compute_stream_features(data, windows, rows, cache.history).items())
        if series := [leaf for leaf in missing if isinstance(leaf, SeriesFeature)]:
            cache.columns.update(compute_series_features(data, series, rows))


def select_unaffected(
    cache: FeatureCache,
    data: Dataset,
    rows: pl.DataFrame,
    new_data: Dataset,
    new_rows: pl.DataFrame,
) -> FeatureCache:
    """Return a cache for `new_data` and `new_rows` with the columns that remain valid."""
    unchanged = {c.name for c in new_rows if c.equals(rows[c.name], check_dtypes=True)}

    def is_unaffected(feature: Feature) -> bool:
        if isinstance(feature, DerivedFeature):
            return TIME in unchanged and all(map(is_unaffected, feature.dependencies))
        if not isinstance(feature, WindowFeature):
            return isinstance(feature, ColumnFeature) and feature.name in unchanged
        old, new = (d.sources.get(feature.stream.source or "", d.records) for d in (data, new_data))
        return old is new and unchanged >= {TIME, *feature.stream.by}

    with cache.lock:
        return FeatureCache({f: column for f, column in cache.columns.items() if is_unaffected(f)})


def _get_column(
    data: Dataset, rows: pl.DataFrame, feature: Feature, cache: FeatureCache
) -> pl.Series:
    if feature not in cache.columns:
        match feature:
            case ColumnFeature(name, "number"):
                column = to_floats(rows[name])
            case ColumnFeature(name, "flag"):
                column = to_floats(rows[name]).cast(pl.Boolean)
            case ColumnFeature(name, is_verbatim=True) if rows.schema[name] == pl.String:
                column = rows[name]
            case ColumnFeature(name, "category" | "text"):
                column = to_strings(rows[name])
            case ColumnFeature(name):
                column = _read_datetimes(data, rows, rows[name], cache.history)
            case CalendarFeature(part="time"):
                column = attach_zone(get_row_times(rows), data.spec.rows.timezone)
            case CalendarFeature(part=part, holidays=HolidayLookup() as lookup):
                column = compute_holiday_feature(data, rows, part, lookup)
            case CalendarFeature(part=part):
                local = to_local_datetimes(get_row_times(rows), data.spec.rows.timezone)
                column = local.to_frame().select(_CALENDAR_EXPRESSIONS[part]).to_series()
            case DerivedFeature(name, function=UserFunction() as function):
                inputs = build_features(data, feature.dependencies, rows, cache=cache)
                column = compute_function_feature(name, function, inputs)
            case DerivedFeature(name):
                inputs = build_features(data, feature.dependencies, rows, cache=cache)
                column = sql.evaluate_sql(feature.sql, inputs, name)
                column = column if column.dtype == pl.String else to_floats(column)
        cache.columns[feature] = column.alias(feature.name)
    return cache.columns[feature]


def _read_datetimes(
    data: Dataset, rows: pl.DataFrame, column: pl.Series, history: HistoryCache | None = None
) -> pl.Series:
    """Parse `column` in the format inferred from the entire table, even for a single row."""
    time_format = data.time_format
    if column.dtype == pl.String and len(column):
        tables = [t for t in (data.records, rows) if t.schema.get(column.name) == pl.String]
        newest = pl.concat([data.records[TIME].tail(len(tables) - 1), rows[TIME]])
        year = int(newest.cast(pl.Datetime("us")).dt.year().to_numpy().max())
        formats = history.time_formats if history and len(tables) > 1 else {}
        if (column.name, year) not in formats:
            strings = pl.concat([table[column.name] for table in tables])
            formats[column.name, year] = infer_input_format(strings, time_format, year)
        time_format = formats[column.name, year]
    return attach_zone(
        read_times(column, time_format, source_name="the rows"), data.spec.rows.timezone
    )
