"""The tables and keys of `knownby.toml`. Durations are in microseconds."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self, get_args
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from knownby.durations import parse_duration
from knownby.errors import BadInput, suggest_name

type Aggregate = Literal["count", "distinct", "sum", "mean", "min", "max", "std", "last"]
type ColumnKind = Literal["number", "category", "time", "text", "key"]
type MetricName = Literal[
    "accuracy",
    "roc_auc",
    "average_precision",
    "log_loss",
    "brier",
    "f1",
    "mae",
    "rmse",
    "wape",
    "mase",
    "rmsse",
    "pinball",
    "precision_at_capacity",
]


OPERATING_TABLES = ("gate", "retrain", "queue", "checks", "alerts")
"""The tables that say how a model is operated, and so take effect without a new one."""
LOCATION_KEYS = ("path", "url", "query")
ENTITY_SEPARATOR = "/"
ALL_HISTORY = "all"
"""The value of `over` for a window without a start."""


def _to_unique_strings(value: object) -> list[str]:
    """Return one value or a list of values as strings without repeats."""
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise BadInput(f"{value!r} is not allowed.", "Give one value, or a flat list of values.")
    texts = (str(item).lower() if isinstance(item, bool) else str(item) for item in items)
    return list(dict.fromkeys(texts))


def _parse_quoted_number(value: object) -> object:
    """Parse a quoted number, for keys where other text has a meaning or 1 and 1.0 differ."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return value


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise BadInput(f"{str(value).lower()} is not a number.")
    return value


def _check_metric(name: str) -> str:
    """Accept a built-in metric, or `module:function`."""
    if ":" not in name and name not in (names := get_args(MetricName.__value__)):
        raise BadInput(f"there is no metric '{name}'.", suggest_name(name, names))
    return name


Duration = Annotated[int, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[int, BeforeValidator(parse_duration), Field(gt=0)]
Integer = Annotated[int, BeforeValidator(_reject_boolean)]
Real = Annotated[float, BeforeValidator(_reject_boolean)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(_to_unique_strings)]
Period = Annotated[
    Annotated[float, Field(ge=0, lt=1, strict=True)] | str, BeforeValidator(_parse_quoted_number)
]
Cost = Annotated[
    Annotated[Real, Field(ge=0)] | Annotated[Name, Field(pattern=r"[^\d.eE+-]|^[eE]")],
    Field(union_mode="left_to_right"),
]
"""A number, or the name of a column."""
Fraction = Annotated[float, Field(gt=0, lt=1)]


class SpecTable(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, serialize_by_alias=True
    )

    @classmethod
    def list_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: object) -> object:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.list_keys():
                raise BadInput(f"unknown key '{key}'.", suggest_name(str(key), cls.list_keys()))
        return given


class ArrivalSpec(SpecTable):
    """When a value becomes known: at the time in the column `known_at`, or after `delay`."""

    known_at: Name | None = None
    delay: Duration | None = None

    @property
    def is_late(self) -> bool:
        return self.known_at is not None or self.delay is not None

    @model_validator(mode="after")
    def _check_arrival(self) -> Self:
        if self.known_at is not None and self.delay is not None:
            raise BadInput("both known_at and delay are given.", "Keep one of them.")
        return self


class LocationSpec(SpecTable):
    """A table in a file, or in a database. `${NAME}` in a URL comes from the environment."""

    path: Name | None = None
    url: Name | None = None
    query: Name | None = None

    @model_validator(mode="after")
    def _check_location(self) -> Self:
        if (self.url is None) != (self.query is None) or (self.url and self.path):
            raise BadInput("give either path, or url and query.")
        return self


class RowsSpec(LocationSpec):
    time: Annotated[Names, Field(max_length=3)] = ()
    ahead: Duration = 0
    id: Name | None = None
    entity_names: Annotated[tuple[Name, ...], BeforeValidator(_to_unique_strings)] | None = Field(
        None, alias="entity"
    )
    updated_at: Name | None = None
    timezone: str = "UTC"
    time_format: str | None = None
    missing: Names = ()
    weight: Name | None = None
    absent: Literal["zero", "missing"] | None = None
    max_age: PositiveDuration | None = None
    every: PositiveDuration | None = None
    start: Name | None = None
    end: Name | None = None
    since: Name | None = None
    until: Name | None = None
    sample: Annotated[Integer, Field(ge=10_000)] = 500_000

    @property
    def entity(self) -> str | None:
        """The one column that identifies an entity. For several names, the loader adds it."""
        return ENTITY_SEPARATOR.join(self.entity_names or ()) or None

    @property
    def entity_parts(self) -> tuple[str, ...]:
        """The columns that `entity` combines, or none if the table has that column itself."""
        return self.entity_names if self.entity_names and self.entity_names[1:] else ()

    @field_validator("timezone")
    @classmethod
    def _check_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in (zones := available_timezones()):
            raise BadInput(f"'{zone}' is not a time zone.", suggest_name(zone, sorted(zones)))
        return zone

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        if self.every is None:
            if not self.time:
                raise BadInput("time is missing.", "Name the column that holds each row's time.")
            if self.start or self.end or self.since or self.until:
                raise BadInput("start, end, since and until belong to a panel.", "Add every.")
        elif not (self.entity and self.start):
            raise BadInput("a panel needs entity and start beside every.")
        elif self.time or self.updated_at:
            raise BadInput("a panel takes its times from every.", "Remove time and updated_at.")
        if self.updated_at and not self.id:
            raise BadInput("updated_at needs id.", "Name the column that a row's records share.")
        return self


class TargetSpec(ArrivalSpec):
    column: Name | None = None
    positive: bool | int | float | str | None = None
    task: Literal["binary", "multiclass", "regression"] | None = None
    source: str | None = None
    within: PositiveDuration | None = None
    aggregate: Annotated[str, Field(pattern=r"^(any|count|sum\(.+\))$")] = "any"

    @property
    def horizon(self) -> int:
        """The label horizon, within which rows share events. It is 0 for a label column."""
        return self.within or 0

    @property
    def summed(self) -> str | None:
        return self.aggregate[4:-1].strip() if self.aggregate.startswith("sum") else None

    @model_validator(mode="after")
    def _check_label_origin(self) -> Self:
        if (self.column is None) == (self.source is None):
            raise BadInput("give either column, or source and within.")
        if (self.source is None) != (self.within is None):
            raise BadInput("source and within go together.")
        if self.source and self.known_at:
            raise BadInput("labels from events arrive with them.", "Move known_at to the source.")
        return self


class ColumnSpec(ArrivalSpec):
    use: bool | None = None
    planned: bool = False
    kind: ColumnKind | None = None
    unit: str | None = None
    range: tuple[Real, Real] | None = None
    words: Names | None = None
    missing_means: str | None = None
    owner: str | None = None

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.range and self.range[0] > self.range[1]:
            raise BadInput("range starts above its end.", "Give the lowest value first.")
        if self.planned and self.is_late:
            raise BadInput("a planned column is known ahead.", "Remove known_at or delay.")
        return self


class SourceColumnSpec(SpecTable):
    use: bool | None = None
    kind: ColumnKind | None = None


class SourceSpec(LocationSpec, ArrivalSpec):
    time: Annotated[Names, Field(min_length=1, max_length=3)]
    on: Names | None = None
    id: Name | None = None
    max_age: PositiveDuration | None = None
    columns: dict[str, SourceColumnSpec] = {}

    def get_column(self, name: str) -> SourceColumnSpec:
        return self.columns.get(name) or SourceColumnSpec()


class WindowSpec(SpecTable):
    source: str
    column: Name | None = None
    aggregates: Annotated[tuple[Aggregate, ...], BeforeValidator(_to_unique_strings)] = ("count",)
    over: Names = ()
    half_life: Names = ()
    last: Annotated[
        tuple[Annotated[int, Field(ge=1, le=10_000)], ...], BeforeValidator(_to_unique_strings)
    ] = ()
    where: str | None = None
    name: str | None = None

    @model_validator(mode="after")
    def _check_aggregates(self) -> Self:
        if not (self.over or self.half_life or self.last):
            raise BadInput("over is missing.", "Give over, half_life or last.")
        lengths = (text for text in self.over if text != ALL_HISTORY)
        if not all(map(parse_duration, (*lengths, *self.half_life))):
            raise BadInput("a window or half_life must be longer than 0.")
        if self.column is None and set(self.aggregates) - {"count", "distinct"}:
            raise BadInput("every aggregate but count and distinct needs a column.")
        if self.half_life and (invalid := set(self.aggregates) - {"count", "sum", "mean"}):
            cause = f"half_life does not apply to {min(invalid)}."
            raise BadInput(cause, "Use count, sum or mean, or declare a second window.")
        if self.half_life and self.last:
            raise BadInput("both half_life and last are given.", "Declare one window for each.")
        return self


class FeaturesSpec(SpecTable):
    history: bool = True
    calendar: bool = True
    holidays: Name | None = None
    windows: tuple[WindowSpec, ...] = ()
    derived: dict[str, str] = {}
    functions: dict[str, Name] = {}


class ModelSpec(SpecTable):
    metric: Annotated[str, AfterValidator(_check_metric)] | None = None
    candidates: Annotated[Names, Field(min_length=1)] | None = None
    estimator: str | None = None
    trusted: Names = ()
    params: dict[str, object] = {}
    trials: Annotated[Integer, Field(ge=0, le=10_000)] = 0
    seed: Annotated[Integer, Field(ge=0, lt=2**31)] | None = None
    goal: Real | None = None
    calibration: Literal["auto", "sigmoid", "isotonic", "none"] = "auto"


class ForecastSpec(SpecTable):
    horizon: Annotated[Integer, Field(ge=1, le=1000)]
    frequency: PositiveDuration | None = None
    quantiles: Annotated[tuple[Fraction, ...], Field(min_length=1, max_length=99)] = (
        0.05,
        0.5,
        0.95,
    )

    @field_validator("quantiles")
    @classmethod
    def _sort_quantiles(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(levels)))


class SplitSpec(SpecTable):
    test: Period = 0.2
    valid: Period | None = None
    calibration: Period | None = None
    policy: Period | None = None
    folds: Annotated[Integer, Field(ge=1, le=100)] = 4
    gap: Duration = 0
    hold_out: Literal["entity"] | None = None


class PolicySpec(SpecTable):
    capacity: (
        Annotated[
            Annotated[int, Field(ge=1, lt=2**31, strict=True)]
            | Annotated[float, Field(gt=0, le=1, strict=True)],
            BeforeValidator(_parse_quoted_number),
        ]
        | None
    ) = None
    false_alert_cost: Cost | None = None
    miss_cost: Cost | None = None
    min_recall: Annotated[Real, Field(ge=0, le=1)] = 0
    threshold: Annotated[Real, Field(ge=0, le=1)] | None = None
    groups: Names = ()
    cooldown: PositiveDuration | None = None
    actions: str | None = None

    @property
    def has_row_costs(self) -> bool:
        return isinstance(self.false_alert_cost, str) or isinstance(self.miss_cost, str)

    @property
    def top(self) -> int | None:
        return self.capacity if isinstance(self.capacity, int) else None

    @property
    def fraction(self) -> float | None:
        return self.capacity if isinstance(self.capacity, float) else None


class GateSpec(SpecTable):
    rows: Annotated[Integer, Field(ge=1)] | None = None
    period: PositiveDuration | None = None
    alpha: Fraction = 0.05
    min_gain: Annotated[Real, Field(ge=0)] = 0
    refit: Literal["validate", "shadow"] = "validate"


class RetrainSpec(SpecTable):
    every: PositiveDuration | None = None
    floor: Real | None = None
    drop: Annotated[Real, Field(gt=0)] | None = None
    window: PositiveDuration | None = None


class QueueSpec(SpecTable):
    url: str
    table: str = "knownby_queue"


class ChecksSpec(SpecTable):
    ignore: Names = ()


class AlertsSpec(SpecTable):
    urls: Names = ()


class Spec(SpecTable):
    rows: RowsSpec
    target: TargetSpec
    columns: dict[str, ColumnSpec] = {}
    sources: dict[str, SourceSpec] = {}
    features: FeaturesSpec = Field(default_factory=FeaturesSpec)
    forecast: ForecastSpec | None = None
    baselines: dict[str, str] = {}
    model: ModelSpec = Field(default_factory=ModelSpec)
    split: SplitSpec = Field(default_factory=SplitSpec)
    policy: PolicySpec = Field(default_factory=PolicySpec)
    gate: GateSpec = Field(default_factory=GateSpec)
    retrain: RetrainSpec = Field(default_factory=RetrainSpec)
    queue: QueueSpec | None = None
    checks: ChecksSpec = Field(default_factory=ChecksSpec)
    alerts: AlertsSpec = Field(default_factory=AlertsSpec)

    @property
    def is_panel(self) -> bool:
        return self.rows.every is not None

    @property
    def late_columns(self) -> dict[str, ColumnSpec]:
        return {name: column for name, column in self.columns.items() if column.is_late}

    @property
    def planned_columns(self) -> list[str]:
        planned = (n for n, c in self.columns.items() if c.planned and c.use is not False)
        return [name for name in planned if name not in (self.rows.entity_names or ())]

    @property
    def forecast_horizon(self) -> int:
        """The steps that are predicted from each origin, or 0 without `[forecast]`."""
        return self.forecast.horizon if self.forecast else 0

    def get_column(self, name: str) -> ColumnSpec:
        column = self.columns.get(name) or ColumnSpec()
        if column.kind is None and name in self.rows.entity_parts:
            return column.model_copy(update={"kind": "category"})
        return column

    def get_join_keys(self, source: str) -> tuple[str, ...]:
        """Return the columns that join `source` to the rows. With none, all rows see all events."""
        declared = self.sources[source].on
        is_entity = declared is None or set(declared) == set(self.rows.entity_names or ())
        return self.entity_columns if is_entity else declared or ()

    @property
    def entity_columns(self) -> tuple[str, ...]:
        return (self.rows.entity,) if self.rows.entity else ()

    @model_validator(mode="after")
    def _check_forecast(self) -> Self:
        rows, target = self.rows, self.target
        if not self.forecast:
            if target.column and not target.is_late:
                raise BadInput(
                    "[target]: it does not say when a label arrives, and there is no safe default.",
                    'Add known_at = "COLUMN", or a delay such as delay = "1d".',
                )
            if rows.absent or self.model.metric in {"mase", "rmsse", "pinball"}:
                key = "[rows] absent" if rows.absent else f"The metric {self.model.metric}"
                raise BadInput(f"{key} belongs to a forecast.", "Add horizon under [forecast].")
            return self
        conflicts = {
            "[rows] every": (rows.every, "Aggregate the events to one row per series and period."),
            "[rows] ahead": (rows.ahead, "The horizon replaces it."),
            "[rows] id": (rows.id, "The entity and the time identify a row."),
            "[target] source": (target.source, "Name the column that holds each period's value."),
            "[target] known_at": (target.known_at, "Give the delay within which labels arrive."),
            "[target] task": (target.task not in {None, "regression"}, "A forecast is numeric."),
            "[split] hold_out": (self.split.hold_out, "Remove it."),
        }
        for key, (is_set, fix) in conflicts.items():
            if is_set:
                raise BadInput(f"{key} does not go with [forecast].", fix)
        return self

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        late = {self.target.column, self.target.known_at, *self.late_columns} - {None}
        for cost in late & {self.policy.false_alert_cost, self.policy.miss_cost}:
            raise BadInput(f"the cost '{cost}' is not known when a row is queued.")
        if self.rows.weight and self.rows.weight == self.target.column:
            raise BadInput("the label cannot be its own weight.", "Copy it to another column.")
        windows = (window.source for window in self.features.windows)
        for source in (self.target.source, self.policy.actions, *windows):
            if source is not None and source not in self.sources:
                raise BadInput(
                    f"there is no [sources.{source}].", suggest_name(source, self.sources)
                )
        if self.is_panel and self.target.column:
            raise BadInput("a panel's labels come from events.", "Give [target] source and within.")
        needs_entity = self.split.hold_out or self.policy.cooldown or self.policy.actions
        if needs_entity and not self.rows.entity:
            raise BadInput("hold_out, cooldown and actions need entity under [rows].")
        if self.model.metric == "precision_at_capacity" and not self.policy.capacity:
            raise BadInput("precision_at_capacity needs capacity under [policy].")
        return self
