"""Choose the features of a forecast from its frequency, history and planned columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knownby.data.columns import LEVEL, NOISE
from knownby.data.sql import quote_identifier
from knownby.durations import DAY
from knownby.features.definitions import (
    ColumnFeature,
    DerivedFeature,
    Feature,
    SeriesFeature,
    SeriesStatistic,
)
from knownby.features.lags import MAX_COLUMNS, SHORT_ROW_COUNT, LagGenerator
from knownby.io.dtypes import to_floats
from knownby.stats.metrics import ABSOLUTE_METRICS

MAX_SMOOTHED_SEASON = 168
MAX_YEARS = 5
MAX_REGRESSORS = 6


@dataclass(frozen=True)
class SeriesGenerator(LagGenerator):
    @cached_property
    def seasons(self) -> list[int]:
        """The cycles, in periods, that the history covers at least once."""
        history = self.data.series
        return [season for season in history.schedule.grid.seasons if season <= history.newest]

    @property
    def short_season(self) -> int:
        return self.seasons[0] if self.seasons else 1

    @property
    def windows(self) -> list[int]:
        """Ascending lengths of moving averages. Below a year, they hold whole short seasons."""
        season = self.data.series.schedule.grid.short_season
        if len(self.data.series.schedule.grid.seasons) > 1:
            return [season, 4 * season, 13 * season]
        return [4, 13, 52] if season in {1, 52} else [max(season // 4, 2), season, 2 * season]

    @property
    def planned_numbers(self) -> list[ColumnFeature]:
        planned = (c for c in self.columns if c.name in self.data.spec.planned_columns)
        return [column for column in planned if column.kind in {"number", "flag"}][:MAX_COLUMNS]

    def is_annual(self, season: int) -> bool:
        return season * self.data.series.schedule.grid.step > 7 * DAY

    def make_feature(
        self, suffix: str, statistic: SeriesStatistic, meaning: str, count: int = 0, season: int = 1
    ) -> SeriesFeature:
        name = self.target.name
        return SeriesFeature(
            f"{name}_{suffix}", statistic, count, season, None, meaning.format(name)
        )

    def make_last(self) -> SeriesFeature:
        return self.make_feature("last", "last", "the newest {} at the origin")

    def make_mean(self, count: int) -> SeriesFeature:
        return self.make_feature(
            f"mean_{count}", "mean", f"mean {{}} in the last {count} periods", count
        )

    def make_seasonal_lag(self, season: int) -> SeriesFeature:
        meaning = f"the newest {{}} a multiple of {season} periods earlier"
        return self.make_feature(f"{season}_ago", "phase_mean", meaning, 1, season)

    def make_smoothed(self) -> SeriesFeature:
        season = self.short_season if self.short_season <= MAX_SMOOTHED_SEASON else 1
        return self.make_feature("smoothed", "smoothed", "exponential smoothing of {}", 0, season)

    def make_intermittent(self) -> SeriesFeature:
        meaning = "smoothed probability of a nonzero {}, times its smoothed size"
        return self.make_feature("intermittent", "intermittent", meaning)

    def generate_required_features(self) -> Iterator[SeriesFeature]:
        """Yield the features that every model of a forecast has, to put the series on one scale."""
        name = self.target.name
        yield SeriesFeature("step", "step", meaning="periods after the origin")
        for suffix, column, text in (("size", LEVEL, ""), ("noise", NOISE, " change of")):
            meaning = f"recent mean absolute{text} {name}"
            yield SeriesFeature(f"{name}_{suffix}", "scale", column=column, meaning=meaning)
        yield (smoothed := self.make_smoothed())
        if self.planned_numbers and np.nanmin(self.data.series.labels) >= 0:
            columns = (to_floats(self.data.rows[column.name]) for column in self.planned_numbers)
            regressors = tuple((c.name, c.gt(0).all()) for c in columns)[:MAX_REGRESSORS]
            meaning = f"{smoothed.meaning}, with each series' effects of the planned columns"
            is_median = self.data.spec.model.metric in ABSOLUTE_METRICS
            statistic: SeriesStatistic = "adjusted_median" if is_median else "adjusted"
            feature = self.make_feature("adjusted", statistic, "", 0, smoothed.season)
            yield replace(feature, meaning=meaning, regressors=regressors)
            meaning = "geometric mean of {}, with its effects of the planned columns"
            feature = self.make_feature(
                "adjusted_level", "adjusted_level", meaning, self.windows[-1]
            )
            yield replace(feature, regressors=regressors)

    def generate_features(self) -> Iterator[Feature]:
        middle, long = self.windows[1:]
        yield self.make_last()
        yield self.make_feature("before_last", "last", "{} one period before the newest", 1)
        yield from map(self.make_mean, self.windows)
        yield self.make_feature("mean", "mean", "mean {} in all periods")
        yield self.make_feature("count", "count", f"labels of {{}}, up to {middle}", middle)
        if (self.data.series.labels == 0).any():
            yield self.make_intermittent()
            meaning = f"fraction of zeros in the last {long} {{}}"
            yield self.make_feature("zero_fraction", "zero_fraction", meaning, long)
            yield self.make_feature("zero_run", "zero_run", "periods since {} was not 0", long)
        if len(self.data.series.schedule.grid.seasons) < 2:
            meaning = f"median {{}} in the last {middle} periods"
            yield self.make_feature(f"median_{middle}", "phase_median", meaning, middle)
        for season in self.seasons:
            yield from self._generate_seasonal_features(season)
        for column in self.planned_numbers:
            yield from self._generate_planned_features(column)
        for signal in self._list_late_signals():
            yield from (signal.make_last(), signal.make_recent_mean(SHORT_ROW_COUNT))

    def list_offset_candidates(self) -> list[tuple[Feature, ...]]:
        return []

    def _generate_seasonal_features(self, season: int) -> Iterator[SeriesFeature]:
        yield self.make_seasonal_lag(season)
        if not self.is_annual(season):
            statistics: list[tuple[SeriesStatistic, int]] = [("phase_mean", 3)]
            statistics += [("phase_median", 5), ("phase_median", 13)]
            for statistic, count in statistics:
                kind = statistic.removeprefix("phase_")
                meaning = f"{kind} {{}} at this phase of {count} cycles of {season} periods"
                yield self.make_feature(
                    f"{kind}_{count}x{season}", statistic, meaning, count, season
                )
            return
        # 52 weeks keep the weekday, and 365 days the date.
        lags = [(season, 1), (season, MAX_YEARS), *([(365, 2)] if season == 364 else [])]
        for lag, count in lags:
            meaning = (
                f"excess of {{}} over its surroundings {lag} periods earlier, in {count} cycles"
            )
            yield self.make_feature(f"effect_{count}x{lag}", "effect", meaning, count, lag)
            # A pooled value identifies its period, which trees memorize until it has recurred.
            if self.data.spec.entity_columns and self.data.series.newest >= 2 * season:
                suffix = f"pooled_effect_{count}x{lag}"
                yield self.make_feature(
                    suffix, "pooled_effect", f"over all series, {meaning}", count, lag
                )

    def _generate_planned_features(self, column: ColumnFeature) -> Iterator[Feature]:
        """Yield the column around the row's period, and in the periods of the label's lags."""
        name, middle = column.name, self.windows[1]

        def make_planned(
            suffix: str, statistic: SeriesStatistic, meaning: str, count: int = 0, season: int = 1
        ) -> SeriesFeature:
            return SeriesFeature(
                f"{name}_{suffix}", statistic, count, season, name, f"{name} {meaning}"
            )

        previous = make_planned("previous", "offset", "in the period before", -1)
        yield from (previous, make_planned("next", "offset", "in the period after", 1))
        yield make_planned("at_origin", "last", "in the period of the newest label")
        for season in self.seasons:
            meaning = f"in the period of the label's lag of {season}"
            yield make_planned(f"{season}_ago", "phase_mean", meaning, 1, season)
        yield (
            mean := make_planned(
                f"mean_{middle}", "mean", f"over the last {middle} periods", middle
            )
        )
        if column.kind == "number" and self.data.rows[name].n_unique() > 2:
            is_positive = self.data.rows[name].gt(0).all()
            for suffix, other in (("above_mean", mean), ("change", previous)):
                a, b = quote_identifier(name), quote_identifier(other.name)
                sql = f"CASE WHEN {b} > 0 THEN {a} / {b} END" if is_positive else f"{a} - {b}"
                meaning = f"{name} relative to {other.meaning}"
                yield DerivedFeature(f"{name}_{suffix}", sql, (column, other), meaning)
