"""Compare the age and the amount of the scored rows' history with those of training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from knownby.durations import DAY, describe_duration
from knownby.features.definitions import Feature, WindowFeature
from knownby.features.windows import MAX_LOOKBACK
from knownby.findings import Finding

MIN_ROWS = 10
MAX_RATIO = 3
"""Between the medians of the scored rows and of training, for the age and for the count."""
TAIL_FRACTION = 0.1
"""The scored rows' median must also lie in this tail of training's distribution."""


@dataclass(frozen=True)
class HistoryProfile:
    """The training median of the age or count `feature`, and the `limit` of a scored median."""

    source: str
    feature: str
    is_age: bool
    median: float
    limit: float


def learn_history_profiles(
    features: Sequence[Feature], inputs: pl.DataFrame
) -> tuple[HistoryProfile, ...]:
    """Profile, for each source with keys, its newest event's age and its longest window's count."""
    chosen: dict[tuple[str, bool], WindowFeature] = {}
    windows = (f for f in features if isinstance(f, WindowFeature) and f.stream.by)
    for f in sorted(windows, key=lambda feature: feature.over):
        is_plain = not (f.column or f.stream.only or f.stream.where or f.half_life or f.newest)
        is_count = f.statistic == "count" and f.over <= MAX_LOOKBACK
        if f.stream.source and is_plain and (is_count or f.statistic == "age"):
            chosen[f.stream.source, not is_count] = f
    profiles = []
    for (source, is_age), feature in sorted(chosen.items(), key=lambda item: not item[0][1]):
        if len(values := inputs[feature.name].drop_nulls().to_numpy()):
            low, median, high = np.quantile(values, [TAIL_FRACTION, 0.5, 1 - TAIL_FRACTION])
            limit = max(high, median * MAX_RATIO) if is_age else min(low, median / MAX_RATIO)
            profiles.append(
                HistoryProfile(source, feature.name, is_age, float(median), float(limit))
            )
    return tuple(profiles)


def check_stale_history(
    profiles: Sequence[HistoryProfile], inputs: pl.DataFrame | None
) -> Iterator[Finding]:
    """Warn once per source whose history in `inputs` is much older or thinner than in training."""
    if inputs is None:
        return
    reported = set()
    for profile in profiles:
        values = inputs[profile.feature].drop_nulls().to_numpy()
        if len(values) < MIN_ROWS or profile.source in reported or not profile.median:
            continue
        median = float(np.median(values))
        if profile.is_age and median >= profile.limit:
            new, old = (describe_duration(days * DAY) for days in (median, profile.median))
            cause = (
                f"The median row's newest event is at least {new} old, against {old} in training."
            )
        elif not profile.is_age and median <= profile.limit:
            cause = f"The median {profile.feature} is {median:g}; in training, {profile.median:g}."
        else:
            continue
        reported.add(profile.source)
        effect = (
            "Predictions rest on older history, so expect lower scores and poor calibration."
            " Load the missing events, or train on rows whose history is as old."
        )
        yield Finding("stale_history", "warn", profile.source, f"{cause} {effect}")
