"""Refuse a duration in minutes where the rows show that months were meant."""

from collections.abc import Iterable

import numpy as np

from knownby.arrays import Times
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.durations import DAY, HOUR, MINUTE, is_duration, parse_duration
from knownby.errors import BadInput

MIN_MONTHLY_GAP = 25 * DAY

type NamedDuration = tuple[str, float | str | None]
"""A key with its value: microseconds, unparsed text, or something that is no duration."""


def refuse_minutes_on_months(data: Dataset) -> None:
    """Check each duration of the spec against the table that it applies to."""
    spec = data.spec
    tables = {
        "rows": ("ahead", "max_age"),
        "target": ("delay", "within"),
        "forecast": ("frequency",),
        "split": ("test", "valid", "calibration", "policy", "gap"),
        "policy": ("cooldown",),
        "gate": ("period",),
        "retrain": ("every", "window"),
    }
    durations: list[NamedDuration] = [
        (f"[{table}] {key}", getattr(getattr(spec, table), key, None))
        for table, keys in tables.items()
        for key in keys
    ]
    durations += ((f"[columns.{name}] delay", c.delay) for name, c in spec.columns.items())
    durations += (("[[features.windows]] over", n) for w in spec.features.windows for n in w.over)
    refuse_minutes(data.records[TIME].to_numpy(), durations)
    for name, source in spec.sources.items():
        own = [(f"[sources.{name}] {key}", getattr(source, key)) for key in ("delay", "max_age")]
        refuse_minutes(data.sources[name].times, own)


def refuse_minutes(times: Times, durations: Iterable[NamedDuration]) -> None:
    """Raise if one of `durations` is in minutes, and `times` are a month or more apart."""
    for key, value in durations:
        duration = parse_duration(value) if is_duration(value) else value
        if not isinstance(duration, int) or duration % MINUTE or not duration % HOUR:
            continue
        gaps = np.abs(np.diff(times))
        if not gaps.any() or np.median(gaps[gaps > 0]) < MIN_MONTHLY_GAP:
            return
        gaps = np.diff(np.unique(times))
        if len(gaps) and np.median(gaps) >= MIN_MONTHLY_GAP:
            count = duration // MINUTE
            raise BadInput(
                f"{key}: {count}m is in minutes, but the table's times are months apart.",
                f'Write "{count}mo" for months, or give a short duration in hours, such as "1h".',
            )
