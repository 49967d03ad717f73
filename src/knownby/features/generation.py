"""Choose a model's features from its training rows alone."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.data import sql
from knownby.data.columns import LABEL, TIME
from knownby.data.dataset import Dataset
from knownby.data.frequency import YEAR
from knownby.durations import DAY, WEEK, count_months
from knownby.errors import BadInput, suggest_name
from knownby.features.definitions import (
    CalendarFeature,
    CalendarPart,
    ColumnFeature,
    DerivedFeature,
    Feature,
    WindowFeature,
    list_leaves,
)
from knownby.features.holiday_generation import generate_holiday_features
from knownby.features.lags import LagGenerator
from knownby.features.series_generation import SeriesGenerator
from knownby.features.source_generation import SourceGenerator
from knownby.features.source_offset import fit_source_offset
from knownby.features.text import is_text
from knownby.features.windows import check_empty_window, generate_declared_windows
from knownby.findings import Finding
from knownby.io.dtypes import infer_kind
from knownby.io.numbers import sample_values
from knownby.io.zones import to_local_datetimes


@dataclass(frozen=True)
class GeneratedFeatures:
    features: tuple[Feature, ...]
    by_name: Mapping[str, Feature]
    """Everything that SQL in the spec may refer to."""
    offset_candidates: tuple[tuple[str, ...], ...]
    """Groups of feature names, each of which gives an initial estimate of a regression label."""
    findings: tuple[Finding, ...] = ()
    """The source columns and the declared windows that were left out."""


def generate_features(generator: LagGenerator, excluded: Collection[str]) -> GeneratedFeatures:
    """Generate a model's features, omitting derived ones that read an `excluded` column."""
    data, spec = generator.data, generator.data.spec
    # An entity id only lets a model memorize training outcomes, whereas its history generalizes.
    candidates = [
        to_model_input(column)
        for column in generator.columns
        if column.name not in spec.entity_columns or spec.get_column(column.name).use
    ]
    candidates += _generate_calendar_features(generator) if spec.features.calendar else ()
    candidates += generate_holiday_features(generator)
    candidates += generate_declared_windows(data)
    if isinstance(generator, SeriesGenerator):
        candidates += generator.generate_required_features()
    findings: list[Finding] = []
    groups: list[tuple[Feature, ...]] = []
    if spec.features.history:
        candidates += generator.generate_features()
        sources = [
            SourceGenerator(data, n) for n, events in data.sources.items() if len(events.times)
        ]
        candidates += (feature for source in sources for feature in source.generate_features())
        findings += (finding for source in sources for finding in source.columns.findings)
        groups = generator.list_offset_candidates()
        if generator.target.task == "regression" and not spec.forecast:
            totals = [total for source in sources for total in source.list_recent_totals()]
            if estimate := fit_source_offset(data, generator.target.name, totals):
                candidates.append(estimate)
                groups.append((estimate,))
    names = _assign_unique_names(candidates, reserved=data.rows.columns)
    features = [replace(feature, name=name) for feature, name in names.items()]

    time_name = spec.rows.time[0] if spec.rows.time else "time"
    time = CalendarFeature(time_name, "time")
    by_name = {feature.name: feature for feature in (time, *list_column_features(data), *features)}
    empty = {feature: found for feature in features if (found := check_empty_window(feature, spec))}
    findings += empty.values()
    features = [feature for feature in features if feature not in empty]
    for name, text in spec.features.derived.items():
        where = f"[features.derived] {name}"
        if name in by_name:
            raise BadInput(f"{where}: a column or feature has that name.", "Choose another name.")
        by_name[name] = derived = derive_feature(name, text, by_name, generator, where)
        if not any(
            isinstance(f, ColumnFeature) and f.name in excluded for f in list_leaves(derived)
        ):
            features.append(derived)
    offsets = (tuple(names[f] for f in group) for group in groups if group and group[0] in names)
    return GeneratedFeatures(
        tuple(features), by_name, tuple(dict.fromkeys(offsets)), tuple(findings)
    )


def list_column_features(data: Dataset) -> list[ColumnFeature]:
    """Return each input column with its declared or inferred kind."""
    features = []
    for name in data.inputs:
        column, kind = data.rows[name], data.spec.get_column(name).kind
        if kind is None and (name in data.spec.entity_columns or _is_time_of_day(column)):
            kind = "category"
        kind = "category" if kind == "key" else kind
        kind = kind or ("text" if is_text(column) else None)
        is_flag = column.dtype == pl.Boolean
        features.append(ColumnFeature(name, kind or ("flag" if is_flag else infer_kind(column))))
    return features


def to_model_input(column: ColumnFeature) -> Feature:
    """Convert a time column to days before the row's time: absolute times do not generalize."""
    if column.kind != "time":
        return column
    name, now = column.name, CalendarFeature("__now", "time")
    end, start = (f"EXTRACT(EPOCH FROM {sql.quote_identifier(f.name)})" for f in (now, column))
    text = f"({end} - {start}) / 86400.0"
    return DerivedFeature(f"days_since_{name}", text, (now, column), f"days since {name}")


def derive_feature(
    name: str, text: str, by_name: Mapping[str, Feature], generator: LagGenerator, where: str
) -> DerivedFeature:
    """Resolve the columns of the SQL `text` in `by_name`. `where` prefixes error messages."""
    columns, spec = sql.list_column_names(text, where), generator.data.spec
    late = {spec.target.column, spec.target.known_at, *spec.late_columns, *generator.measured}
    for column in columns:
        if column in late:
            history = LABEL if column == spec.target.column else column
            windows = (f for f in by_name.values() if isinstance(f, WindowFeature))
            lag = next((f.name for f in windows if f.column == f.stream.arriving == history), None)
            fix = f"Use its history, such as {lag}." if lag else "Use another column."
            if column in generator.measured:
                fix += f" If it is known ahead, set planned = true under [columns.{column}]."
            raise BadInput(f"{where}: '{column}' is not known at the row's cutoff.", fix)
        if column not in by_name:
            raise BadInput(
                f"{where}: there is no column '{column}'.", suggest_name(column, by_name)
            )
    return DerivedFeature(name, text, tuple(by_name[column] for column in columns))


def _is_time_of_day(column: pl.Series) -> bool:
    """Return whether `column` holds times of day as spreadsheets export them: dated 1899."""
    if column.dtype not in (pl.String, pl.Datetime) or not column.count():
        return False
    return sample_values(column, 100).cast(pl.String).str.contains(r"^1899-12-3[01][ T]").all()


def _generate_calendar_features(generator: LagGenerator) -> Iterator[CalendarFeature]:
    """Yield the cycles that repeat in the training period. Any other would be a time proxy."""
    data = generator.data
    times = to_local_datetimes(data.rows[TIME], data.spec.rows.timezone)
    parts: list[tuple[CalendarPart, float, pl.Series]] = [
        ("hour_of_day", 2 * DAY, times.dt.time()),
        ("day_of_week", 2 * WEEK, times.dt.weekday()),
        ("day_of_month", 1.5 * YEAR, times.dt.day()),
        ("day_of_year", 1.5 * YEAR, times.dt.ordinal_day()),
    ]
    if data.schedule.grid.step > DAY if data.schedule else count_months(generator.frequency.step):
        parts = parts[-1:]  # The day on which a week or a month is dated says nothing about it.
    if data.schedule and np.ptp(data.time) < 2 * YEAR:
        parts = [part for part in parts if part[0] != "day_of_year"]
    for part, min_length, values in parts:
        if np.ptp(data.time) >= min_length and values.min() != values.max():
            yield CalendarFeature(part, part)


def _assign_unique_names(
    features: Iterable[Feature], reserved: Collection[str]
) -> dict[Feature, str]:
    """Map each distinct feature to its name, with a numeric suffix if that is already in use."""
    named: dict[str, Feature] = {}
    for feature in dict.fromkeys(features):
        name, suffix = feature.name, 1
        while name in named or (name in reserved and not isinstance(feature, ColumnFeature)):
            suffix += 1
            name = f"{feature.name}_{suffix}"
        named[name] = feature
    return {feature: name for name, feature in named.items()}
