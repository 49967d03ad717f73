"""Compute the series features of forecast rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints
from knownby.data.columns import INDEX, STEP
from knownby.data.dataset import Dataset
from knownby.data.series import RunningMean, SeriesHistory, gather_cells
from knownby.features.definitions import SeriesFeature
from knownby.features.planned_effects import compute_multipliers, estimate_slopes, to_logarithms
from knownby.features.smoothing import forecast_smoothed, smooth_intermittent

NEIGHBOUR_COUNT = 3
"""A period's effect is measured against this many periods of its phase on each side."""


def compute_series_features(
    data: Dataset, features: Sequence[SeriesFeature], rows: pl.DataFrame
) -> Iterator[tuple[SeriesFeature, pl.Series]]:
    history, steps = data.series, rows[STEP].to_numpy()
    origins = rows[INDEX].to_numpy() - steps
    view = _SeriesView(
        history, history.encode_series(rows), origins, steps, data.spec.forecast_horizon
    )
    for feature in features:
        with np.errstate(invalid="ignore", divide="ignore"):
            is_stored = feature.statistic == "scale"
            values = rows[str(feature.column)].to_numpy() if is_stored else view.compute(feature)
        values = np.where(np.isfinite(values), values, np.nan)
        yield feature, pl.Series(feature.name, values, pl.Float64, nan_to_null=True)


@dataclass(frozen=True)
class _SeriesView:
    """The history as each row sees it. No label of a period after the row's origin is read."""

    history: SeriesHistory
    series: Ints
    origins: Ints
    steps: Ints
    horizon: int
    _means: dict[str | None, RunningMean] = field(default_factory=dict)

    def compute(self, feature: SeriesFeature) -> Floats:
        history, series, origins, count = self.history, self.series, self.origins, feature.count
        labels = history.labels
        matrix = history.get_planned(feature.column) if feature.column else labels
        match feature.statistic:
            case "count":
                return np.minimum(self._get_means(None).count(origins, 0, series), count)
            case "last":
                latest = history.latest_positions[origins, series]
                periods = np.where(latest < 0, -1, history.records[INDEX].to_numpy()[latest])
                return gather_cells(matrix, periods - count, series)
            case "mean":
                return self._get_means(feature.column).compute(origins, count, series)
            case "zero_fraction":
                return RunningMean(1 - np.abs(np.sign(labels))).compute(origins, count, series)
            case "zero_run":
                nonzero = np.where(np.abs(labels) > 0, np.arange(len(labels))[:, None], -1)
                run = origins - np.maximum.accumulate(nonzero)[origins, series]
                return np.minimum(run, count).astype(np.float64)
            case "phase_mean" | "phase_median":
                periods = self._list_phase_periods(feature.season, count)
                values = pl.DataFrame(
                    [gather_cells(matrix, p, series) for p in periods], nan_to_null=True
                )
                if feature.statistic == "phase_mean":
                    return values.mean_horizontal().to_numpy()
                return values.select(pl.concat_arr(pl.all()).arr.median()).to_series().to_numpy()
            case "smoothed":
                return forecast_smoothed(labels, feature.season, series, origins, self.steps)
            case "adjusted" | "adjusted_median" | "adjusted_level":
                return self._forecast_adjusted(feature)
            case "intermittent":
                return smooth_intermittent(labels)[origins, series]
            case "effect":
                return self._compute_effect(labels, self._get_means(None), series, feature)
            case "pooled_effect":
                pooled = np.zeros_like(series)
                return self._compute_effect(
                    self._pooled, RunningMean(self._pooled), pooled, feature
                )
            case "offset":
                cells = gather_cells(matrix, origins + self.steps + count, series)
                # Service has no plan past the horizon, so training must not read one.
                return np.where(self.steps + count <= self.horizon, cells, np.nan)
        return self.steps.astype(np.float64)

    @cached_property
    def _pooled(self) -> Floats:
        """The mean over the series of each label, relative to the size of its series so far."""
        labels = self.history.labels
        sizes = np.nancumsum(np.abs(labels), axis=0) / np.isfinite(labels).cumsum(axis=0)
        relative = labels / sizes
        return np.nansum(relative, axis=1)[:, None] / np.isfinite(relative).sum(axis=1)[:, None]

    def _forecast_adjusted(self, feature: SeriesFeature) -> Floats:
        """Smooth the labels without the effects of the planned columns, and apply the row's own."""
        history, series, season = self.history, self.series, self.history.naive_lag
        matrices = ((history.get_planned(name), is_log) for name, is_log in feature.regressors)
        columns = np.stack([np.log(m) if is_log else m for m, is_log in matrices], axis=-1)
        columns[np.isinf(columns)] = np.nan
        labels = history.labels
        slopes, centres = estimate_slopes(labels, columns, season)
        own = columns[(self.origins + self.steps).clip(max=len(columns) - 1), series]
        cells = self.origins // season, series
        multipliers = compute_multipliers(own, slopes[cells], centres[cells])
        if feature.statistic == "adjusted_level":
            means = RunningMean(to_logarithms(labels)).compute(self.origins, feature.count, series)
            return np.asarray(np.exp(means) * multipliers)
        adjusted = np.empty_like(labels)
        for start in range(0, len(labels), season):
            periods, estimate = slice(start, min(start + season, len(labels))), start // season
            effects = compute_multipliers(columns[periods], slopes[estimate], centres[estimate])
            adjusted[periods] = labels[periods] / effects
        rows = series, self.origins, self.steps
        if feature.statistic == "adjusted":
            return forecast_smoothed(adjusted, feature.season, *rows) * multipliers
        # Effects in percent skew the errors, so the mean of the logarithms estimates the median.
        smoothed = np.exp(forecast_smoothed(to_logarithms(adjusted), feature.season, *rows))
        has_history = self.history.latest_positions[self.origins, series] >= 0
        return np.where(has_history, np.nan_to_num(smoothed * multipliers), np.nan)

    def _get_means(self, column: str | None) -> RunningMean:
        if column not in self._means:
            matrix = self.history.get_planned(column) if column else self.history.labels
            self._means[column] = RunningMean(matrix)
        return self._means[column]

    def _list_phase_periods(self, season: int, count: int) -> list[Ints]:
        """Return the newest `count` known periods that are whole seasons before each row's."""
        newest = self.origins + self.steps - season * -(-self.steps // season)
        return [newest - season * cycle for cycle in range(count)]

    def _compute_effect(
        self, matrix: Floats, means: RunningMean, series: Ints, feature: SeriesFeature
    ) -> Floats:
        """Return by what fraction the row's phase exceeded its surroundings in earlier seasons."""
        season, stride = feature.season, self.history.schedule.grid.short_season
        excess, total = np.zeros((2, len(series)))
        for periods in self._list_phase_periods(season, feature.count):
            if stride < season:
                offsets = np.arange(-NEIGHBOUR_COUNT, NEIGHBOUR_COUNT + 1) * stride
                neighbours = [
                    gather_cells(matrix, np.where(p <= self.origins, p, -1), series)
                    for p in (periods + offset for offset in offsets if offset)
                ]
                usual = np.nansum(neighbours, axis=0) / np.sum(
                    [np.isfinite(n) for n in neighbours], axis=0
                )
            else:
                last = np.minimum(np.maximum(periods + season // 2, season - 1), self.origins)
                usual = means.compute(last, season, series)
            difference = gather_cells(matrix, periods, series) - usual
            excess += np.nan_to_num(difference)
            total += np.where(np.isnan(difference), 0, np.abs(usual))
        return excess / total
