"""Generate the automatic features of a source from its training events."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import polars as pl

from knownby.data.columns import TIME, Statistic
from knownby.data.dataset import Dataset
from knownby.data.frequency import YEAR, Frequency, infer_frequency
from knownby.data.sql import quote_identifier
from knownby.durations import DAY, format_duration
from knownby.features.definitions import (
    DerivedFeature,
    EventStream,
    Feature,
    WindowFeature,
    subtract_features,
)
from knownby.features.source_columns import SourceColumns, classify_source_columns
from knownby.features.windows import (
    LIFETIME,
    MAX_LOOKBACK,
    add_decay,
    choose_source_windows,
    make_source_stream,
    make_window_feature,
)

MIN_DENSE_EVENT_COUNT = 4  # Per key, in the shortest window.
MIN_ACTIVE_DAYS_LENGTH = 14 * DAY
PRIOR_DAY_COUNT = 60  # Added to a key's age, so that one recent event is not a high rate.
MIN_EXPIRED_FRACTION = 0.02  # Of the keys, for a panel to read more than MAX_LOOKBACK.
NEWEST_EVENT_COUNT, NEWEST_DAY_COUNTS = 5, (2, 4)


@dataclass(frozen=True)
class SourceGenerator:
    data: Dataset
    source: str

    @cached_property
    def columns(self) -> SourceColumns:
        return classify_source_columns(self.data, self.source)

    @cached_property
    def stream(self) -> EventStream:
        return make_source_stream(self.data, self.source)

    @cached_property
    def frequency(self) -> Frequency:
        return infer_frequency(self.data.sources[self.source].sample, self.stream.by)

    @cached_property
    def windows(self) -> list[int]:
        return choose_source_windows(self.data, self.source)

    @property
    def spans(self) -> tuple[int, int, int]:
        """The shortest, the middle and the longest of `windows`."""
        return self.windows[0], self.windows[(len(self.windows) - 1) // 2], self.windows[-1]

    @cached_property
    def lookback(self) -> int:
        """The window of the features that should not expire.

        A batch of a table loads all history anyway. One of a panel loads only this much, so it
        is LIFETIME only if training has keys that were inactive for longer than MAX_LOOKBACK.
        """
        by, events = self.stream.by, self.data.sources[self.source].sample
        if self.windows[0] > MAX_LOOKBACK or (by and not self.data.spec.is_panel):
            return LIFETIME
        if not by or self.frequency.length <= MAX_LOOKBACK:
            return MAX_LOOKBACK
        newest = events.group_by(by).agg(pl.col(TIME).max())[TIME].to_numpy()
        is_expired = newest < newest.max() - MAX_LOOKBACK
        return LIFETIME if is_expired.mean() >= MIN_EXPIRED_FRACTION else MAX_LOOKBACK

    @property
    def is_dense(self) -> bool:
        return self.frequency.step * MIN_DENSE_EVENT_COUNT <= self.windows[0]

    @property
    def has_active_days(self) -> bool:
        """Whether events belong to keys, and the source covers enough days to count them."""
        return bool(self.stream.by) and self.frequency.length >= MIN_ACTIVE_DAYS_LENGTH

    @property
    def has_lifetime(self) -> bool:
        """Whether lifetime statistics differ from those of MAX_LOOKBACK in training."""
        return min(self.lookback, self.frequency.length) > MAX_LOOKBACK

    def make_age(self, stream: EventStream) -> WindowFeature:
        """Return the newest event's age, capped at the whole years that training covers.

        Trees read a null that training lacked as 0, which would rank an expired key as active.
        """
        years = self.frequency.length // YEAR + 1
        age = make_window_feature(stream, "age", min(years * YEAR, self.lookback))
        return replace(age, is_capped=True)

    def generate_features(self) -> Iterator[Feature]:
        stream, (_, middle, long) = self.stream, self.spans
        yield self.make_age(stream)
        yield from (make_window_feature(stream, "count", window) for window in self.windows)
        if stream.by and not self.is_dense:
            yield from self._generate_rate_features()
        if not self.frequency.is_regular:
            yield from self._make_decayed_totals(None)[0 if self.is_dense else -1 :]
            yield from self._generate_active_days() if self.has_active_days else ()
        for name, values in self.columns.categories.items():
            for subset in (replace(stream, only=(name, value)) for value in values):
                if name not in self.columns.keys:
                    yield self.make_age(subset)
                    yield make_window_feature(subset, "count", middle)
                yield make_window_feature(subset, "count", long)
        for name, window in product(self.columns.keys, (middle, self.lookback)):
            yield replace(make_window_feature(stream, "distinct", window, name), kind="category")
        for name in self.columns.numbers:
            yield from self._generate_statistics(name)

    def list_recent_totals(self) -> list[DerivedFeature]:
        """Return the decayed count and sums per day, averaged over both half-lives."""
        totals = []
        for column in () if self.frequency.is_regular else (None, *self.columns.numbers):
            inputs = self._make_decayed_totals(column)
            weights = (math.log(2) * DAY / f.half_life / len(inputs) for f in inputs)
            terms = (
                f"{w:.6e} * {quote_identifier(f.name)}"
                for w, f in zip(weights, inputs, strict=True)
            )
            subject = f"{column} of {self.source}" if column else self.source
            name, meaning = f"{subject} per day", f"recent {subject} per day"
            totals.append(DerivedFeature(name, " + ".join(terms), inputs, meaning))
        return totals

    def _generate_statistics(self, name: str) -> Iterator[Feature]:
        stream, (short, middle, long) = self.stream, self.spans
        recent, overall = (make_window_feature(stream, "mean", w, name) for w in (short, long))
        yield make_window_feature(stream, "last", self.lookback, name)
        yield overall
        # On a dense, regular source, a sum is a multiple of the mean.
        if not (self.is_dense and self.frequency.is_regular):
            yield make_window_feature(stream, "sum", long, name)
            mean = make_window_feature(stream, "mean", self.lookback, name)
            newest_name = f"{self.source}_{name}_mean_last_{NEWEST_EVENT_COUNT}"
            yield replace(mean, name=newest_name, newest=NEWEST_EVENT_COUNT)
            yield from [mean] if self.has_lifetime else ()
        if self.is_dense:
            yield from () if self.frequency.is_regular else self._make_decayed_totals(name)
            yield from (make_window_feature(stream, s, middle, name) for s in ("max", "std"))
        if self.is_dense and short < long:
            yield recent
            first, second = map(format_duration, (short, long))
            meaning = f"mean {name} over {first} less its mean over {second}"
            yield subtract_features(f"{self.source}_{name}_trend", recent, overall, meaning)

    def _make_decayed_totals(self, column: str | None) -> tuple[WindowFeature, ...]:
        """Return counts or sums, with half-lives of a third of the shortest and longest window."""
        statistic: Statistic = "sum" if column else "count"
        total, features = make_window_feature(self.stream, statistic, self.lookback, column), []
        for window in sorted({self.windows[0], self.windows[-1]}):
            half_life = window // 3 if window < 3 * DAY else window // (3 * DAY) * DAY
            parts = self.source, column, statistic, "half_life", format_duration(half_life)
            features.append(
                add_decay(replace(total, name="_".join(filter(None, parts))), half_life)
            )
        return tuple(features)

    def _generate_active_days(self) -> Iterator[Feature]:
        """Yield the days with an event, and the gaps between them."""
        stream, source = self.stream, self.source
        windows = (window for window in self.windows[-2:] if window > DAY)
        yield from (make_window_feature(stream, "distinct", window) for window in windows)
        days = make_window_feature(stream, "distinct", self.lookback)
        newest, oldest = self._make_ages()
        spans = [
            replace(oldest, name=f"{source}_span_last_{count}_days", newest_days=count)
            for count in NEWEST_DAY_COUNTS
        ]
        inputs = days, oldest, newest, spans[0]
        n, a, b, c = (quote_identifier(feature.name) for feature in inputs)
        gap, last_gap = f"({a} - {b}) / NULLIF({n} - 1, 0)", f"CASE WHEN {n} > 1 THEN {c} - {b} END"
        yield from (days, *spans[1:])
        for suffix, sql, meaning in (
            ("active_rate", f"{n} / ({a} + {PRIOR_DAY_COUNT})", "shrunk fraction of active days"),
            ("day_gap", gap, "mean days between active days"),
            ("day_overdue", f"{b} / ({gap} + 1)", "days since the newest, in mean day gaps"),
            ("last_day_gap", last_gap, "days between the last two active days"),
        ):
            yield DerivedFeature(f"{source}_{suffix}", sql, inputs, f"{source}: {meaning}")

    def _make_ages(self) -> tuple[WindowFeature, WindowFeature]:
        """Return the ages of the newest and the oldest event, which are null without any."""
        newest = WindowFeature(
            f"{self.source}_days_since_newest", self.stream, "age", over=self.lookback
        )
        return newest, replace(newest, name=f"{self.source}_days_since_first", statistic="oldest")

    def _generate_rate_features(self) -> Iterator[Feature]:
        """Yield a key's event count, rate and mean gap, and its newest event's age in mean gaps."""
        source, count = self.source, make_window_feature(self.stream, "count", self.lookback)
        newest, oldest = self._make_ages()
        inputs = count, oldest, newest
        n, a, b = (quote_identifier(feature.name) for feature in inputs)
        rate, gap = f"({n} - 1) / ({a} + 14)", f"({a} - {b}) / NULLIF({n} - 1, 0)"
        yield make_window_feature(self.stream, "count", MAX_LOOKBACK)
        yield count
        yield DerivedFeature(f"{source}_per_day", rate, inputs, f"{source} a day since the first")
        yield DerivedFeature(f"{source}_gap", gap, inputs, f"mean days between {source}")
        meaning = f"days since the newest of the {source}, in usual gaps"
        yield DerivedFeature(f"{source}_overdue", f"{b} / ({gap} + 1)", inputs, meaning)
