"""Generation of the baselines that a model must outperform."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from knownby.data.sql import quote_identifier
from knownby.durations import DAY, WEEK, count_months, format_duration
from knownby.errors import BadInput
from knownby.features.definitions import DerivedFeature, Feature
from knownby.features.generation import derive_feature
from knownby.features.lags import LagGenerator
from knownby.features.series_generation import SeriesGenerator
from knownby.features.source_generation import SourceGenerator
from knownby.features.windows import (
    choose_source_windows,
    make_source_stream,
    make_window_feature,
)
from knownby.models.families import BLEND, FAMILIES
from knownby.results.model_config import ModelConfig

GROUP_LABEL_COUNT = 500


@dataclass(frozen=True)
class Baseline:
    """`features` hold the prediction: one value or class name, or one score per class."""

    name: str
    meaning: str
    features: tuple[Feature, ...] = ()
    is_two_sided: bool = False
    """Whether a high value may also indicate the negative class."""

    @property
    def config(self) -> ModelConfig:
        return ModelConfig(self.name, {"either_way": self.is_two_sided}, is_baseline=True)


def generate_baselines(lags: LagGenerator, visible: Mapping[str, Feature]) -> list[Baseline]:
    """Return the built-in and declared baselines. Of those with one name, the best is selected."""
    spec = lags.data.spec
    if isinstance(lags, SeriesGenerator):
        baselines = list(_generate_from_series(lags))
    else:
        constant = Baseline("majority", "the commonest class")
        if lags.target.task == "regression":
            constant = Baseline("median", "the median label")
        generate = _generate_from_events if spec.target.source else _generate_from_labels
        baselines = [constant, *generate(lags)]
    reserved_names = {BLEND, *FAMILIES, *(baseline.name for baseline in baselines)}
    for name, expression in spec.baselines.items():
        key = f"[baselines] {name}"
        if name in reserved_names:
            raise BadInput(f"{key}: a built-in model has that name.", "Choose another.")
        feature = derive_feature(name, expression, visible, lags, key)
        baselines.append(Baseline(name, expression, (feature,)))
    return baselines


def _generate_from_series(series: SeriesGenerator) -> Iterator[Baseline]:
    """Where a series lacks a baseline's value, its smoothed forecast stands in."""
    smoothed, seasons = series.make_smoothed(), series.data.series.schedule.grid.seasons
    features = {"naive": series.make_last()}
    if series.seasons:
        features["seasonal_naive"] = series.make_seasonal_lag(series.short_season)
    if series.seasons and series.seasons[-1] == seasons[-1] and series.is_annual(seasons[-1]):
        features["year_ago"] = series.make_seasonal_lag(seasons[-1])
    features["moving_average"] = series.make_mean(series.windows[1])
    features["intermittent"] = series.make_intermittent()
    for name, feature in features.items():
        sql = f"COALESCE({quote_identifier(feature.name)}, {quote_identifier(smoothed.name)})"
        yield Baseline(name, feature.meaning, (DerivedFeature(name, sql, (feature, smoothed)),))
    yield Baseline("exponential_smoothing", smoothed.meaning, (smoothed,))


def _generate_from_labels(lags: LagGenerator) -> Iterator[Baseline]:
    labels, frequency, entity = lags.labels, lags.frequency, lags.data.spec.entity_columns
    scope = f" of the same {entity[0]}" if entity else ""
    yield Baseline(
        "persistence", f"the last known label{scope}", tuple(s.make_last() for s in labels)
    )
    for name, cycle in (("day_ago", DAY), ("week_ago", WEEK), ("year_ago", frequency.year)):
        if frequency.has_cycle(cycle):
            lag = lags.compute_first_lag(labels[0].arrival_column, cycle)
            meaning = f"the label{scope} {format_duration(lag)} earlier"
            yield Baseline(name, meaning, tuple(signal.make_lag(lag) for signal in labels))
    for group in lags.groups:
        meaning = f"the mean of the last {GROUP_LABEL_COUNT} known labels of the same {group}"
        features = tuple(
            signal.make_recent_mean(GROUP_LABEL_COUNT, by=(group,)) for signal in labels
        )
        yield Baseline("group_rate", meaning, features)


def _generate_from_events(lags: LagGenerator) -> Iterator[Baseline]:
    spec = lags.data.spec
    source, horizon, summed = spec.target.source, spec.target.within, spec.target.summed
    assert source
    assert horizon
    stream = make_source_stream(lags.data, source)
    statistic: Literal["sum", "count"] = "sum" if summed else "count"
    # The latest window of the horizon's length whose events are all reported.
    short_window = horizon + (spec.sources[source].delay or 0)
    if count_months(horizon) and not count_months(short_window):
        short_window = round(short_window / DAY) * DAY
    long_window = max(choose_source_windows(lags.data, source)[-1], 2 * horizon)
    recent = make_window_feature(stream, statistic, short_window, summed)
    total = make_window_feature(stream, statistic, long_window, summed)
    meanings = {
        "persistence": f"the same as in the last reported {format_duration(horizon)}",
        "frequency": f"the {statistic} of {source} in the last {format_duration(long_window)}",
        "recency": f"days since the last of the {source}",
    }

    def make_baseline(
        name: str, feature: Feature, sql: str, *, is_two_sided: bool = False
    ) -> Baseline:
        derived = DerivedFeature(name, sql.format(quote_identifier(feature.name)), (feature,))
        return Baseline(name, meanings[name], (derived,), is_two_sided)

    if lags.target.task == "regression":
        yield make_baseline("persistence", recent, "{}")
        yield make_baseline("frequency", total, f"{{}} * {horizon / long_window}")
    elif lags.target.task == "binary":
        age = SourceGenerator(lags.data, source).make_age(stream)
        yield make_baseline("persistence", recent, "{} > 0")
        yield make_baseline("frequency", total, "{}", is_two_sided=True)
        yield make_baseline("recency", age, "{}", is_two_sided=True)
