"""Generate lag features from the labels and late columns of earlier rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from knownby import clock
from knownby.data.asof.windows import FOREVER
from knownby.data.columns import LABEL, TIME, get_arrival_column
from knownby.data.dataset import Dataset
from knownby.data.frequency import Frequency, choose_windows, infer_frequency
from knownby.data.labels import Target, normalize_classes
from knownby.data.sql import quote_identifier
from knownby.durations import DAY, MONTH, WEEK, count_months, format_duration
from knownby.features.definitions import (
    ColumnFeature,
    DerivedFeature,
    EventStream,
    Feature,
    WindowFeature,
    subtract_features,
)
from knownby.features.integer_keys import is_integer_key
from knownby.io.calendar import EVERY_DAY
from knownby.io.dtypes import infer_kind, to_floats, to_strings

MAX_COLUMNS = 12
MAX_GROUPS = 12
MAX_CLASSES = 6
MIN_MEAN_GROUP_SIZE, MIN_MEAN_KEY_SIZE = 3, 1.5
MAX_DISCRETE_VALUES = 31  # A column with no more values may be a code or a day of the month.
SHORT_ROW_COUNT, LONG_ROW_COUNT = 20, 500
MAX_KEYS = 4
PRIOR_ROW_COUNT = 5  # The weight of the overall mean in a key's shrunk mean, in labels.
OVERALL_ROW_COUNT = 5000
MIN_WINDOW_STEPS, MAX_WINDOW_STEPS = 3, 400
_SEASONS_AVERAGED = frozendict({DAY: 7, WEEK: 4, 12 * MONTH: 3})


@dataclass(frozen=True)
class Signal:
    """A value of earlier rows: `column` as a number, or the indicator of `category`."""

    name: str
    arrival_column: str
    column: str
    by: tuple[str, ...]
    category: str | None = None
    zone: str = "UTC"
    weekmask: str = EVERY_DAY

    @property
    def stream(self) -> EventStream:
        return EventStream(
            arriving=self.arrival_column, by=self.by, zone=self.zone, weekmask=self.weekmask
        )

    def make_mean(
        self, suffix: str, over: int = FOREVER, recent: int = 0, lags: tuple[int, ...] = ()
    ) -> WindowFeature:
        name, stream = f"{self.name}_{suffix}", self.stream
        return WindowFeature(name, stream, "mean", self.column, self.category, over, recent, lags)

    def make_last(self) -> WindowFeature:
        return self.make_mean("last", recent=1)

    def make_lag(self, lag: int) -> WindowFeature:
        return self.make_mean(f"{self.stream.format_lag(lag)}_ago", lags=(lag,))

    def make_recent_mean(self, count: int, by: tuple[str, ...] | None = None) -> WindowFeature:
        if by is None:
            return self.make_mean(f"mean_last_{count}", recent=count)
        suffix = f"mean_last_{count}_{'by_' + '_'.join(by) if by else 'overall'}"
        return replace(self, by=by).make_mean(suffix, recent=count)

    def make_key_features(self, key: str) -> tuple[Feature, Feature]:
        """Return the label count of the row's `key`, and its mean shrunk to the overall mean."""
        mean = self.make_recent_mean(LONG_ROW_COUNT, by=(key,))
        count = replace(mean, name=f"{self.name}_count_by_{key}", statistic="count")
        inputs = mean, count, self.make_recent_mean(OVERALL_ROW_COUNT, by=())
        own, n, overall = (quote_identifier(feature.name) for feature in inputs)
        sql = f"{overall} + COALESCE(({own} - {overall}) * {n} / ({n} + {PRIOR_ROW_COUNT}), 0)"
        meaning = f"mean {self.name} of the same {key}, shrunk to the overall mean"
        return count, DerivedFeature(f"{self.name}_shrunk_by_{key}", sql, inputs, meaning)

    def subtract_from_last(self, suffix: str, other: Feature, meaning: str) -> DerivedFeature:
        name = f"{self.name}_{suffix}"
        return subtract_features(name, self.make_last(), other, f"{self.name}: {meaning}")


class SeasonalFeatures(NamedTuple):
    """The features of one signal and season. An indicator has no residual and no forecast."""

    lag: Feature
    mean: Feature
    change: Feature
    residual: Feature | None = None
    forecast: Feature | None = None


@dataclass(frozen=True)
class LagGenerator:
    """Choose lag features from the training rows in `data` and their input `columns`.

    The `measured` columns are not known at a row's cutoff. The `lagged` ones give their history.
    """

    data: Dataset
    target: Target
    columns: Sequence[ColumnFeature]
    measured: Sequence[str] = ()
    lagged: Sequence[str] = ()
    _value_counts: dict[str, int] = field(default_factory=dict, init=False)

    @cached_property
    def frequency(self) -> Frequency:
        if self.data.fraction < 1:  # An entity has only some of its rows.
            return infer_frequency(self.data.rows.select(TIME).unique(), (), self.data.zone)
        return infer_frequency(self.data.rows, self.data.spec.entity_columns, self.data.zone)

    @cached_property
    def labels(self) -> list[Signal]:
        """The label as signals: its value, the positive indicator, or one indicator per class."""
        target = self.target
        label = self._make_signal(target.name, LABEL, LABEL)
        if target.task == "multiclass":
            return [replace(label, name=f"{label.name}_{c}", category=c) for c in target.classes]
        return [replace(label, category=target.classes[1] if target.classes else None)]

    @cached_property
    def groups(self) -> list[str]:
        """The entity column, then the categorical columns that have several rows per category."""
        rows, entity = self.data.rows, self.data.spec.entity_columns
        names = [c.name for c in self.columns if c.kind == "category" and c.name not in entity]
        limit = rows.height / MIN_MEAN_GROUP_SIZE
        return [*entity, *(n for n in names if 1 < self._count_values(n) <= limit)][:MAX_GROUPS]

    @cached_property
    def keys(self) -> list[str]:
        """The identifying columns: declared ones, then those with few rows per value."""
        rows, spec = self.data.rows, self.data.spec
        declared = [c.name for c in self.columns if spec.get_column(c.name).kind == "key"]
        numbers = (
            c.name for c in self.columns if c.kind == "number" and not spec.get_column(c.name).kind
        )
        categories = (c.name for c in self.columns if c.kind == "category")
        names = [
            *spec.entity_columns,
            *(n for n in numbers if is_integer_key(rows[n])),
            *categories,
        ]
        sizes = {name: rows[name].count() / self._count_values(name) for name in names}
        inferred = (
            n
            for n, size in sizes.items()
            if MIN_MEAN_KEY_SIZE <= size < LONG_ROW_COUNT and size < rows.height
        )
        ranked = sorted(inferred, key=lambda name: (name not in spec.entity_columns, sizes[name]))
        return list(dict.fromkeys([*declared, *ranked[:MAX_KEYS]]))

    def get_delay(self, arriving: str) -> int:
        """Return the declared delay of the column `arriving`, or else its shortest in training."""
        spec, rows = self.data.spec, self.data.rows
        arrival = spec.target if arriving == LABEL else spec.get_column(arriving)
        if not arrival.known_at:
            return arrival.delay or 0
        known = rows[get_arrival_column(arriving)].to_numpy()
        delays = (known - rows[TIME].to_numpy())[known < clock.NEVER]
        return int(delays.min()) if len(delays) else 0

    def compute_first_lag(self, arriving: str, cycle: int) -> int:
        """Return the smallest multiple of `cycle` at which `arriving` is known at every cutoff."""
        delay = max(self.get_delay(arriving), clock.INSTANT)
        return self.frequency.round_up(self.data.max_lead_time + delay, cycle)

    def list_seasonal_lags(self) -> list[int]:
        """Return the label's lag for each season. Daily rows get a year's before it is a season."""
        frequency = self.frequency
        seasons = frequency.list_seasons()
        if frequency.step >= DAY and frequency.has_cycle(frequency.year):
            seasons.append(frequency.year)
        return list(dict.fromkeys(self.compute_first_lag(LABEL, season) for season in seasons))

    def generate_features(self) -> Iterator[Feature]:
        labels = self._select_frequent_labels() if self.data.spec.target.column else []
        yield from self._generate_key_features(labels)
        if not self.frequency.is_regular:
            for signal in labels:
                yield from self._generate_row_windows(signal)
            yield from (
                signal.make_recent_mean(SHORT_ROW_COUNT) for signal in self._list_late_signals()
            )
            return
        for signal in labels:
            yield from self._generate_label_lags(signal)
        for signal in self._list_late_signals():
            yield from self._generate_late_lags(signal)
        if labels:
            yield from self._generate_input_changes()
            yield from self._generate_planned_lags()

    def list_offset_candidates(self) -> list[tuple[Feature, ...]]:
        """Return the feature groups that estimate the label: last, with forecasts, and means."""
        if not self.data.spec.target.column:
            return []
        label = self.labels[0]
        seasons = sorted(self.frequency.list_seasons(), key=format_duration)
        seasonal = [self._make_seasonal_features(label, season) for season in seasons]
        forecasts = (features.forecast for features in seasonal if features.forecast)
        return [
            (label.make_last(),),
            (label.make_last(), *forecasts),
            tuple(s.mean for s in seasonal),
        ]

    def _count_values(self, name: str) -> int:
        if name not in self._value_counts:
            self._value_counts[name] = self.data.rows[name].n_unique()
        return self._value_counts[name]

    def _make_signal(self, name: str, arrival_column: str, column: str) -> Signal:
        entity, zone = self.data.spec.entity_columns, self.data.zone
        return Signal(name, arrival_column, column, entity, None, zone, self.frequency.weekmask)

    def _select_frequent_labels(self) -> list[Signal]:
        if len(self.labels) <= MAX_CLASSES:
            return self.labels
        counts = dict(normalize_classes(self.data.rows[LABEL]).value_counts().rows())
        ranked = sorted(self.labels, key=lambda s: -counts.get(str(s.category).lower(), 0))
        return ranked[:MAX_CLASSES]

    def _generate_key_features(self, labels: list[Signal]) -> Iterator[Feature]:
        for key in self.keys if labels else ():
            counts, means = zip(*(signal.make_key_features(key) for signal in labels), strict=True)
            # In a regular series, the count is only a proxy for time.
            yield from (
                ()
                if self.frequency.is_regular and key in self.data.spec.entity_columns
                else counts[:1]
            )
            yield from means

    def _generate_label_lags(self, signal: Signal) -> Iterator[Feature]:
        step, last = self.frequency.mean_step, signal.make_last()
        first = self.compute_first_lag(signal.arrival_column, step)
        yield last
        yield WindowFeature(f"{signal.name}_age", last.stream, "age")
        yield from (signal.make_lag(first + n * step) for n in (1, 2))
        yield from self._make_rolling_means(signal)
        if signal.category is None:
            yield signal.subtract_from_last(
                "change", signal.make_lag(first + step), "latest change"
            )
        for season in self.frequency.list_seasons():
            yield from filter(None, self._make_seasonal_features(signal, season))
        yield from map(signal.make_lag, self.list_seasonal_lags())
        for group in self.groups[1:] if self.data.spec.entity_columns else ():
            window = choose_windows(4 * first, self.frequency.length / 4, delay=first)[0]
            suffix = f"mean_{format_duration(window)}_by_{group}"
            yield replace(signal, by=(group,)).make_mean(suffix, over=window)

    def _make_seasonal_features(self, signal: Signal, season: int) -> SeasonalFeatures:
        """Compare the seasonal mean at the row's time with that at the newest known value."""
        name, period, last = signal.name, format_duration(season), signal.make_last()
        first, lag = (
            self.compute_first_lag(signal.arrival_column, n)
            for n in (self.frequency.mean_step, season)
        )
        lags = tuple(lag + n * season for n in range(_SEASONS_AVERAGED.get(season, 1)))
        mean = signal.make_mean(f"usual_{period}", lags=lags)
        previous = signal.make_mean(f"usual_{period}_before", lags=tuple(n + first for n in lags))
        meaning = f"{name}_usual: usual change over {signal.stream.format_lag(first)}"
        change = subtract_features(f"{name}_usual_change_{period}", mean, previous, meaning)
        if signal.category is not None:
            return SeasonalFeatures(signal.make_lag(lag), mean, change)
        meaning = "latest value less its usual"
        residual = signal.subtract_from_last(f"surprise_{period}", previous, meaning)
        a, b, c = (quote_identifier(feature.name) for feature in (last, mean, previous))
        is_ratio = to_floats(self.data.rows[signal.column]).ge(0).all()
        sql = f"CASE WHEN {c} > 0 THEN {a} * {b} / {c} END" if is_ratio else f"{a} + {b} - {c}"
        meaning = f"latest {name}, moved as it usually does at this point of {period}"
        forecast = DerivedFeature(f"{name}_expected_{period}", sql, (last, mean, previous), meaning)
        return SeasonalFeatures(signal.make_lag(lag), mean, change, residual, forecast)

    def _make_rolling_means(self, signal: Signal) -> list[WindowFeature]:
        """Return means over one short window and the seasons, or else over up to 3 windows."""
        step = self.frequency.mean_step
        delay = self.compute_first_lag(signal.arrival_column, step) - self.data.max_lead_time
        shortest = delay + MIN_WINDOW_STEPS * step
        longest = min(self.frequency.length / 4, delay + MAX_WINDOW_STEPS * step)
        windows = choose_windows(shortest, longest, 3, delay=delay)
        if seasons := [s for s in self.frequency.list_seasons() if shortest <= s <= longest]:
            windows = list(dict.fromkeys([windows[0], *seasons]))
        if count_months(step):
            lengths = {MIN_WINDOW_STEPS * step, *self.frequency.list_seasons()}
            windows = [self.frequency.round_up(delay + n, step) for n in sorted(lengths)]
        return [signal.make_mean(f"mean_{format_duration(w)}", over=w) for w in windows]

    def _generate_row_windows(self, signal: Signal) -> Iterator[Feature]:
        """Yield means over row counts, which suit irregular rows better than durations do."""
        counts = SHORT_ROW_COUNT, LONG_ROW_COUNT
        yield from (
            signal.make_recent_mean(count, by=(group,)) for group in self.groups for count in counts
        )
        yield signal.make_last()
        yield from (signal.make_recent_mean(count, by=()) for count in counts)

    def _list_late_signals(self) -> list[Signal]:
        names = (*self.data.spec.late_columns, *self.lagged)
        return [signal for name in names for signal in self._list_signals(name, name)][:MAX_COLUMNS]

    def _list_signals(self, name: str, arrival_column: str) -> list[Signal]:
        """Return the column `name` as a number, or as the indicators of its few categories."""
        declared, column = self.data.spec.get_column(name), self.data.rows[name]
        signal = self._make_signal(name, arrival_column, name)
        kind = declared.kind or infer_kind(column)
        if declared.use is False or kind == "time":
            return []
        if kind == "number":
            return [signal]
        if len(values := to_strings(column).drop_nulls().unique().sort()) > MAX_CLASSES:
            return []
        return [replace(signal, name=f"{name}_{value}", category=value) for value in values]

    def _generate_planned_lags(self) -> Iterator[Feature]:
        """Yield the planned columns of the rows that the label's seasonal lags come from."""
        planned = (c.name for c in self.columns if c.name in self.data.spec.planned_columns)
        signals = [signal for name in planned for signal in self._list_signals(name, LABEL)]
        for signal in signals[:MAX_COLUMNS]:
            yield from map(signal.make_lag, self.list_seasonal_lags())

    def _generate_late_lags(self, signal: Signal) -> Iterator[Feature]:
        step = self.frequency.mean_step
        previous = signal.make_lag(self.compute_first_lag(signal.arrival_column, step) + step)
        yield signal.make_last()
        yield signal.subtract_from_last("change", previous, "latest change")
        for mean in self._make_rolling_means(signal):
            window = format_duration(mean.over)
            meaning = f"latest value less its mean over {window}"
            yield signal.subtract_from_last(f"above_{window}", mean, meaning)
        for season in self.frequency.list_seasons()[:1]:
            yield self._make_seasonal_features(signal, season).change

    def _generate_input_changes(self) -> Iterator[Feature]:
        """Yield each continuous input's difference from its value in the newest labelled row."""
        rows, entity = self.data.rows, self.data.spec.entity_columns
        numeric = (column for column in self.columns if column.kind == "number")
        continuous = [c for c in numeric if rows[c.name].n_unique() > MAX_DISCRETE_VALUES]
        for column in continuous[:MAX_COLUMNS]:
            last = Signal(column.name, LABEL, column.name, entity).make_last()
            meaning = f"{column.name} less its value in the newest labelled row"
            yield subtract_features(f"{column.name}_change", column, last, meaning)
