"""Detect values that stand for a missing one, such as -200 or 1900-01-01."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.durations import DAY, format_timestamp
from knownby.errors import BadInput
from knownby.io.dates import PLACEHOLDER_DATES
from knownby.io.dtypes import infer_kind, to_floats
from knownby.io.timestamps import TimeFormat, read_times

MIN_OCCURRENCES = 3
MIN_OTHER_VALUES = 10
"""Among fewer distinct values, an isolated one is a code or a rare level."""
MAX_PER_COLUMN = 3
_SENTINEL = re.compile(r"-?(9{2,}[78]?(\.9+)?|(7{3,}|8{3,})|3276[78]|65535|214748364[78])|-\d0+")


@dataclass(frozen=True)
class Placeholder:
    """`value` means missing in `column` of a source or, where `source` is None, of the rows.

    The value of a date is its UTC day, in microseconds since 1970.
    """

    source: str | None
    column: str
    value: float
    is_date: bool = False

    @property
    def text(self) -> str:
        return format_timestamp(int(self.value))[:10] if self.is_date else f"{self.value:.15g}"


def detect_placeholders(
    column: pl.Series, source: str | None, time_format: TimeFormat
) -> list[Placeholder]:
    kind = infer_kind(column) if column.count() >= MIN_OCCURRENCES else None
    if kind == "number":
        return [Placeholder(source, column.name, v) for v in _detect_numbers(to_floats(column))]
    if kind == "time":
        days = _detect_dates(_read_days(column, time_format))
        return [Placeholder(source, column.name, day, is_date=True) for day in days]
    return []


def mask_placeholders(
    table: pl.DataFrame, placeholders: Sequence[Placeholder], time_format: TimeFormat
) -> pl.DataFrame:
    """Return `table` with null instead of each of `placeholders`."""
    for placeholder in (p for p in placeholders if p.column in table.columns):
        column = table[placeholder.column]
        values = _read_days(column, time_format) if placeholder.is_date else to_floats(column)
        table = table.with_columns(
            pl.when(values.ne_missing(placeholder.value)).then(column).alias(column.name)
        )
    return table


def _detect_numbers(numbers: pl.Series) -> Iterator[float]:
    """Yield repeated extremes that resemble a sentinel and are far from all other values."""
    for _ in range(MAX_PER_COLUMN):
        extremes = numbers.to_frame().select(low=pl.first().min(), high=pl.first().max()).row(0)
        value = next((v for v in extremes if v is not None and _is_placeholder(v, numbers)), None)
        if value is None:
            return
        yield value
        numbers = numbers.filter(numbers != value)


def _is_placeholder(value: float, numbers: pl.Series) -> bool:
    is_sentinel = bool(_SENTINEL.fullmatch(f"{value:.15g}"))
    if not (is_sentinel or (value < 0 and value.is_integer())):
        return False
    if (numbers == value).sum() < MIN_OCCURRENCES:
        return False
    others: Floats = numbers.filter(numbers != value).unique().sort().to_numpy()
    # A second code, such as -998 beside -999, is excluded as well.
    for end in (0, -1):
        if len(others) and _SENTINEL.fullmatch(f"{others[end]:.15g}"):
            others = np.delete(others, end)
    if len(others) < MIN_OTHER_VALUES:
        return False
    distance = max(others[0] - value, value - others[-1])
    if value < 0 <= others[0]:
        return bool(distance > 5 * np.median(np.diff(others[:MIN_OTHER_VALUES])))
    width = others[-1] - others[0]
    # A price of 999 is more plausible than one of -999.
    return is_sentinel and bool(distance > (2 if value > 0 else 1) * width)


def _detect_dates(days: pl.Series) -> Iterator[float]:
    """Yield the conventional dates that no neighbouring day is nearly as frequent as."""
    for day in days.filter(days.is_in([*map(float, PLACEHOLDER_DATES)])).unique().sort():
        count = (days == day).sum()
        nearby_count = days.is_between(day - 30 * DAY, day + 30 * DAY).sum() - count
        is_isolated = days.is_between(day - 3650 * DAY, day + 3650 * DAY).sum() == count
        if is_isolated or count >= max(MIN_OCCURRENCES, nearby_count):
            yield day


def _read_days(column: pl.Series, time_format: TimeFormat) -> pl.Series:
    """Return each date as written, without a zone. An unreadable column has no dates."""
    try:
        times = read_times(column, replace(time_format, zone="UTC"), source_name="the table")
    except BadInput:
        return pl.repeat(None, len(column), dtype=pl.Float64, eager=True)
    return (times - times % DAY).cast(pl.Float64)
