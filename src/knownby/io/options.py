"""The options that every source is read with."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from knownby.durations import DAY

# Covers a UTC offset, and a time of day that is stored in another column.
_SINCE_MARGIN = 2 * DAY
_INTEGER = re.compile(r"-?\d{1,18}", re.ASCII)
_HAS_VARIANTS = re.compile(r"-?\d+|true|false")


@dataclass(frozen=True)
class Since:
    """Permits a source to skip rows whose `column` and `arrivals` are all before `time`.

    `time` is in microseconds since 1970. A null is before no time.
    """

    column: str
    time: int
    arrivals: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.column, *self.arrivals

    @property
    def first_date(self) -> date:
        """The date from which a query must return rows, in any time zone."""
        return date(1970, 1, 1) + timedelta(microseconds=self.time - _SINCE_MARGIN)

    def filter_rows(self, scan: pl.LazyFrame) -> pl.LazyFrame:
        schema, conditions = scan.collect_schema(), []
        for name in self.columns:
            if (dtype := schema.get(name)) not in (pl.Date, pl.Datetime):
                return scan
            start = pl.Series([self.time - _SINCE_MARGIN], dtype=pl.Datetime("us")).cast(dtype)
            conditions.append(
                pl.col(name).is_null() | (pl.col(name) >= pl.lit(start.item(), dtype))
            )
        return scan.filter(pl.any_horizontal(conditions))


@dataclass(frozen=True)
class KeyFilter:
    """Permits a source to skip rows whose `column`, as a canonical string, is not in `values`."""

    column: str
    values: frozenset[str]

    @property
    def integers(self) -> list[int]:
        return sorted(int(value) for value in self.values if _INTEGER.fullmatch(value))

    @property
    def is_verbatim(self) -> bool:
        """Whether ASCII text matches only as it is written, unlike 3.0 for 3 or TRUE for true."""
        return not any(map(_HAS_VARIANTS.fullmatch, self.values))

    def filter_rows(self, scan: pl.LazyFrame) -> pl.LazyFrame:
        dtype, key = scan.collect_schema().get(self.column), pl.col(self.column)
        if dtype and dtype.is_integer() and len(self.integers) == len(self.values):
            return scan.filter(key.is_in(pl.Series(self.integers).implode()))
        if dtype == pl.String and self.is_verbatim:
            is_ascii = key.str.len_bytes() == key.str.len_chars()
            return scan.filter(key.is_in(sorted(self.values)) | ~is_ascii)
        return scan


@dataclass(frozen=True)
class ReadOptions:
    missing: Sequence[str] = ()
    """Additional values that are read as null."""
    names: Collection[str] = ()
    """Expected columns. They locate the header, which is matched ignoring case and spacing."""
    keys: Collection[str] = ()
    """Columns whose text is kept as written."""
    since: Since | None = None
    key_filter: KeyFilter | None = None

    def filter_rows(self, scan: pl.LazyFrame) -> pl.LazyFrame:
        scan = self.since.filter_rows(scan) if self.since else scan
        return self.key_filter.filter_rows(scan) if self.key_filter else scan
