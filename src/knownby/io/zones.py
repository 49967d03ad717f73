"""Conversions between UTC and local time, by the rules of `zoneinfo` alone.

Polars embeds a time zone database of its own, whose rules can differ. So a zone in a Polars dtype
is only a label, and calendar fields are always taken from the naive result of `to_local_datetimes`.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import polars as pl

from knownby.arrays import Times
from knownby.durations import DAY, MINUTE, SECOND
from knownby.errors import BadInput

BLOCK_BITS = 45  # Transitions are computed and cached in blocks of 2**45 microseconds, 407 days.
MAX_CONTIGUOUS_BLOCKS = 100
MIN_SECOND, MAX_SECOND = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2, 9999))


def to_local(timestamps: pl.Series, zone: str) -> pl.Series:
    """Convert microseconds since 1970 UTC to microseconds on the wall clock of `zone`."""
    return timestamps if zone == "UTC" else timestamps + _get_offsets(timestamps, zone, local=False)


def to_utc(wall: pl.Series, zone: str) -> pl.Series:
    """Invert `to_local`. An ambiguous or skipped time takes the offset before the transition."""
    return wall if zone == "UTC" else wall - _get_offsets(wall, zone, local=True)


def to_local_datetimes(timestamps: pl.Series, zone: str) -> pl.Series:
    """Convert microseconds, or an aware column, to naive datetimes on the wall clock of `zone`."""
    microseconds = timestamps.dt.epoch("us") if timestamps.dtype == pl.Datetime else timestamps
    return to_local(microseconds, zone).cast(pl.Datetime("us"))


def drop_zone(datetimes: pl.Series) -> pl.Series:
    """Return the naive wall clock of a column in the zone of its dtype."""
    zone = get_column_zone(datetimes)
    return to_local_datetimes(datetimes, zone) if zone else datetimes


def attach_zone(timestamps: pl.Series, zone: str) -> pl.Series:
    """Return aware datetimes at `timestamps`, which are microseconds since 1970 UTC."""
    try:
        return timestamps.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    except pl.exceptions.ComputeError as error:
        raise BadInput(
            f"Polars {pl.__version__} has no time zone named '{zone}'.",
            "Upgrade Polars, or set timezone to another name with the same rules.",
        ) from error


def get_column_zone(column: pl.Series) -> str | None:
    return getattr(column.dtype, "time_zone", None)


def format_with_offset(datetimes: pl.Series) -> pl.Series:
    """Format an aware column in ISO 8601, with the UTC offsets of its zone."""
    zone = get_column_zone(datetimes) or "UTC"
    if zone == "UTC" or datetimes.is_empty():
        return datetimes.dt.to_string("%Y-%m-%dT%H:%M:%S%.f+00:00")
    # ISO 8601 offsets have no seconds. Truncating before the shift preserves the instant.
    minutes = _get_offsets(datetimes.dt.epoch("us"), zone, local=False) // MINUTE
    suffixes = {
        n: f"{'-' if n < 0 else '+'}{abs(n) // 60:02}:{abs(n) % 60:02}" for n in minutes.unique()
    }
    unit: Any = getattr(datetimes.dtype, "time_unit", "us")
    shift = (minutes * 60_000).cast(pl.Duration("ms")).cast(pl.Duration(unit))
    wall = datetimes.dt.convert_time_zone("UTC") + shift
    suffix = minutes.replace_strict(suffixes, return_dtype=pl.String)
    return wall.dt.to_string("%Y-%m-%dT%H:%M:%S%.f") + suffix


def load_zone(zone: str) -> ZoneInfo:
    try:
        return ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise BadInput(
            f"'{zone}' is not a time zone.", 'Set timezone to a name such as "Europe/Paris".'
        ) from error


def _get_offsets(timestamps: pl.Series, zone: str, *, local: bool) -> pl.Series:
    values = timestamps.fill_null(strategy="min").fill_null(0).to_numpy()
    if not len(values):
        return pl.Series(dtype=pl.Int64)
    transitions = [t for block in _list_blocks(values) for t in _find_transitions(zone, block)]
    starts, offsets = np.array(transitions, np.int64).T
    changed = np.flatnonzero(np.diff(offsets)) + 1
    starts, offsets = starts[changed], offsets[np.r_[0, changed]]
    if local:
        starts = starts + np.maximum(offsets[:-1], offsets[1:])
    return pl.Series(offsets[starts.searchsorted(values, "right")])


def _list_blocks(values: Times) -> list[int]:
    """List the blocks that contain `values`, and their neighbours, in ascending order."""
    first, last = int(values.min()) >> BLOCK_BITS, int(values.max()) >> BLOCK_BITS
    contiguous = last - first <= MAX_CONTIGUOUS_BLOCKS
    blocks = range(first, last + 1) if contiguous else np.unique(values >> BLOCK_BITS).tolist()
    return sorted({block + step for block in blocks for step in (-1, 0, 1)})


@cache
def _find_transitions(zone: str, block: int) -> tuple[tuple[int, int], ...]:
    """Return (UTC timestamp, offset) for the start of `block` and for each transition in it.

    `zoneinfo` does not expose transitions, so each day is probed and a change is bisected.
    """
    rules = load_zone(zone)

    def get_offset(second: int) -> int:
        local = datetime.fromtimestamp(min(max(second, MIN_SECOND), MAX_SECOND), UTC)
        return (local.astimezone(rules).utcoffset() or timedelta()) // timedelta(microseconds=1)

    start, end = ((index << BLOCK_BITS) // SECOND for index in (block, block + 1))
    transitions = [(start * SECOND, get_offset(start))]
    for low in range(start, end, DAY // SECOND):
        seconds = range(low, min(low + DAY // SECOND, end) + 1)
        if (offset := get_offset(seconds[-1])) != transitions[-1][1]:
            index = bisect_left(seconds, True, key=lambda second: get_offset(second) == offset)
            transitions.append((seconds[index] * SECOND, offset))
    return tuple(transitions)
