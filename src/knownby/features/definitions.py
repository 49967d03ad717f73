"""Immutable feature definitions, which are stored with a model and key the feature cache."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from knownby import clock
from knownby.data.asof.windows import FOREVER
from knownby.data.column_types import ColumnType
from knownby.data.columns import LABEL, Statistic
from knownby.data.sql import quote_identifier
from knownby.durations import DAY, MONTH, WEEK, count_months, format_duration, is_elapsed
from knownby.io.calendar import EVERY_DAY
from knownby.spec.schema import ArrivalSpec, Spec

type CalendarPart = Literal["time", "hour_of_day", "day_of_week", "day_of_month", "day_of_year"]
type HolidayPart = Literal["holidays", "holiday_name", "days_to_holiday", "days_since_holiday"]


@dataclass(frozen=True)
class ColumnFeature:
    """An input column, cast to the kind that it had in training."""

    name: str
    kind: Literal["number", "flag", "category", "time", "text"]
    type: Literal["own"] = "own"
    is_verbatim: bool = False
    """Whether strings stay as they are written, for a user's code."""


@dataclass(frozen=True)
class HolidayLookup:
    """The holidays of `region` in a `period` that the row's time dates.

    With `lag`, it is the period that long before. With `season`, it is the period of a forecast
    row's seasonal lag.
    """

    region: str
    period: int = DAY
    lag: int = 0
    season: int = 0


@dataclass(frozen=True)
class CalendarFeature:
    """A part of the row's local time, or its relation to `holidays`."""

    name: str
    part: CalendarPart | HolidayPart
    type: Literal["calendar"] = "calendar"
    holidays: HolidayLookup | None = None


@dataclass(frozen=True)
class EventStream:
    """The events of a `source`, or the arrivals of the column `arriving`.

    They are joined to rows on `by`, and filtered by the SQL `where` or by `only`: (column, value).
    Windows and lags count days and months in `zone`. Lags skip the zeros of `weekmask`.
    """

    source: str | None = None
    arriving: str | None = None
    by: tuple[str, ...] = ()
    where: str | None = None
    only: tuple[str, str] | None = None
    zone: str = "UTC"
    weekmask: str = EVERY_DAY

    def count_business_days(self, lag: int) -> int:
        return lag * self.weekmask.count("1") // WEEK

    def format_lag(self, lag: int) -> str:
        is_in_days = self.weekmask == EVERY_DAY or lag % WEEK == 0
        return format_duration(lag) if is_in_days else f"{self.count_business_days(lag)}bd"


@dataclass(frozen=True)
class WindowFeature:
    """A statistic of a stream's `column`, or of the indicator of `category`.

    It covers the window `over`, the last `recent` arrivals, or exact `lags` before the row's time.
    A lag in months covers that calendar month, on whichever day its row is dated.
    Without a column, `distinct` counts the local days that have an event.
    """

    name: str
    stream: EventStream
    statistic: Statistic
    column: str | None = None
    category: str | None = None
    over: int = FOREVER
    recent: int = 0
    lags: tuple[int, ...] = ()
    kind: Literal["number", "category"] = "number"
    type: Literal["history"] = "history"
    half_life: int = 0
    """The age at which an event has half the weight in a count, sum or mean."""
    newest: int = 0
    """Narrows `over` to that many events by event time, and those tied with the oldest of them."""
    newest_days: int = 0
    """Narrows `over` to that many local days with an event."""
    is_capped: bool = False
    """Whether an age is `over`, and not null, where the window has no event."""

    @property
    def is_elapsed(self) -> bool:
        """Whether the window or lags have the same length for every row."""
        if self.half_life:
            return True
        if self.lags and self.stream.weekmask != EVERY_DAY:
            return False
        return all(is_elapsed(n, self.stream.zone) for n in self.lags or (self.over,))

    @property
    def lookback(self) -> int:
        """An age at the cutoff from which an event no longer affects the feature."""
        margin = 0 if self.is_elapsed else clock.MAX_CALENDAR_DEVIATION
        if self.lags:
            longest = max(self.lags)
            return longest + clock.INSTANT + margin + (MONTH if count_months(longest) else 0)
        return FOREVER if self.recent else self.over + margin


type SeriesStatistic = Literal[
    "step", "scale", "count", "last", "mean", "zero_fraction", "zero_run", "phase_mean",
    "phase_median", "smoothed", "adjusted", "adjusted_median",
    "adjusted_level", "intermittent", "effect", "pooled_effect", "offset",
]  # fmt: skip


@dataclass(frozen=True)
class SeriesFeature:
    """A statistic of a forecast row's series up to its origin, or of its planned `column`.

    It covers `count` periods, or that many cycles of `season` periods at the row's phase.
    """

    name: str
    statistic: SeriesStatistic
    count: int = 0
    season: int = 1
    column: str | None = None
    meaning: str = field(default="", compare=False)
    regressors: tuple[tuple[str, bool], ...] = ()
    """For an adjusted statistic: each planned column, and whether its logarithm is taken."""
    type: Literal["series"] = "series"


@dataclass(frozen=True)
class UserFunction:
    """A function of `[features.functions]`. `types` are those of the row's columns that it gets."""

    reference: str
    source_hash: str
    types: dict[str, ColumnType] = field(compare=False)
    is_category: bool = False
    call: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)
    """Never stored. It is None in a loaded model if the spec does not allow the function."""


@dataclass(frozen=True)
class DerivedFeature:
    """SQL, or else a user's `function`, over other features of the same row."""

    name: str
    sql: str
    dependencies: tuple[Feature, ...]
    meaning: str = field(default="", compare=False)
    type: Literal["derived"] = "derived"
    function: UserFunction | None = None


def _bind_function(feature: DerivedFeature, info: ValidationInfo) -> DerivedFeature:
    """Give a loaded feature its callable, through `bind_function` of the validation context."""
    if not feature.function:
        return feature
    bind, unbound = (info.context or {}).get("bind_function"), replace(feature.function, call=None)
    return replace(feature, function=bind(feature.name, unbound) if bind else unbound)


type Feature = Annotated[
    ColumnFeature
    | CalendarFeature
    | WindowFeature
    | SeriesFeature
    | Annotated[DerivedFeature, AfterValidator(_bind_function)],
    Field(discriminator="type"),
]


def subtract_features(name: str, left: Feature, right: Feature, meaning: str) -> DerivedFeature:
    sql = f"{quote_identifier(left.name)} - {quote_identifier(right.name)}"
    return DerivedFeature(name, sql, (left, right), meaning)


def list_leaves(
    *features: Feature,
) -> list[ColumnFeature | CalendarFeature | WindowFeature | SeriesFeature]:
    """Return the distinct features that read data, resolving derived ones recursively."""
    leaves = []
    for f in features:
        leaves += list_leaves(*f.dependencies) if isinstance(f, DerivedFeature) else [f]
    return list(dict.fromkeys(leaves))


def uses_history(feature: Feature) -> bool:
    return any(isinstance(leaf, WindowFeature) for leaf in list_leaves(feature))


def list_required_columns(*features: Feature) -> list[str]:
    """Return the columns that a row needs for `features`."""
    names: list[str] = []
    for leaf in list_leaves(*features):
        if isinstance(leaf, ColumnFeature | WindowFeature):
            names += [leaf.name] if isinstance(leaf, ColumnFeature) else leaf.stream.by
    return list(dict.fromkeys(names))


def describe_feature(feature: Feature, spec: Spec) -> str:
    """Return a one-line definition of `feature`."""
    match feature:
        case ColumnFeature(name=name):
            unit = spec.get_column(name).unit
            return f"{name} ({unit})" if unit else name
        case CalendarFeature(part=part, holidays=HolidayLookup() as lookup):
            return _describe_holidays(part, lookup)
        case CalendarFeature(part=part):
            return f"{part.replace('_', ' ')} ({spec.rows.timezone})"
        case SeriesFeature():
            return feature.meaning
        case DerivedFeature():
            return feature.meaning or feature.sql
    stream = feature.stream
    column = spec.target.column if feature.column == LABEL else feature.column
    events = stream.source or "earlier rows"
    events += f" with {stream.only[0]} {stream.only[1]}" if stream.only else ""
    events += f" where {stream.where}" if stream.where else ""
    events += f" of the same {' and '.join(stream.by)}" if stream.by else ""
    if feature.newest:
        events = f"newest {feature.newest} {events}"
    elif feature.newest_days:
        events += f" on their newest {feature.newest_days} active days"
    if feature.statistic in {"age", "oldest"}:
        limit = f", at most {format_duration(feature.over)}" if feature.is_capped else ""
        return f"days since the {_STATISTICS[feature.statistic]} of the {events}{limit}"
    if feature.statistic == "count":
        value = "number"
    elif feature.statistic == "distinct":
        value = f"distinct {column or 'days'}"
    elif feature.category:
        value = f"share of {column} = {feature.category}"
    else:
        value = f"{_STATISTICS[feature.statistic]} {column}"
    if feature.lags:
        return f"{value} in the {events}, {', '.join(map(stream.format_lag, feature.lags))} before"
    if feature.recent:
        return f"{value} in the last {feature.recent if feature.recent > 1 else 'of the'} {events}"
    window = "" if feature.over == FOREVER else f" in the last {format_duration(feature.over)}"
    window += f", with half-life {format_duration(feature.half_life)}" if feature.half_life else ""
    return f"{value} {'of' if feature.statistic == 'count' else 'in the'} {events}{window}"


def _describe_holidays(part: str, lookup: HolidayLookup) -> str:
    text = part.replace("_", " ")
    if part == "holidays":
        text += " on the day" if lookup.period == DAY else " in the period"
    text += f" {format_duration(lookup.lag)} before" if lookup.lag else ""
    text += f" of the label's lag of {lookup.season}" if lookup.season else ""
    return f"{text} ({lookup.region})"


_STATISTICS = frozendict(
    sum="total", mean="mean", min="lowest", max="highest", std="spread of", last="latest"
) | frozendict(age="newest", oldest="first")


def describe_availability(feature: Feature, spec: Spec) -> str:
    """Describe when the data behind `feature` become available."""
    descriptions = []
    for leaf in list_leaves(feature):
        if isinstance(leaf, SeriesFeature):
            is_planned = leaf.column in spec.planned_columns
            descriptions.append("planned" if is_planned else "labels up to the origin")
        elif not isinstance(leaf, WindowFeature):
            descriptions.append("with the row")
        elif source := leaf.stream.source:
            descriptions.append(_describe_arrival(source, spec.sources[source]))
        elif (name := str(leaf.stream.arriving)) == LABEL:
            descriptions.append(_describe_arrival("labels", spec.target))
        else:
            descriptions.append(_describe_arrival(f"values of {name}", spec.get_column(name)))
    return "; ".join(dict.fromkeys(descriptions)) or "always"


def _describe_arrival(subject: str, arrival: ArrivalSpec) -> str:
    if arrival.known_at:
        return f"{subject} from their {arrival.known_at}"
    delay = f"{format_duration(arrival.delay)} after their time" if arrival.delay else "at once"
    return f"{subject} {delay}"
