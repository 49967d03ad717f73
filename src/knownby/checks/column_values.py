"""The input of every column check: a column as a NumPy array, and its rows' times and entities."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import sqrt
from typing import Literal, Self

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints, Mask, Times
from knownby.features.text import is_text
from knownby.io.dtypes import infer_kind, to_floats, to_strings
from knownby.io.numbers import sample_values

type Kind = Literal["number", "category", "text", "other"]

MAX_MAGNITUDE = 1e50  # Squares and ratios of values up to this stay finite.
SAMPLE_SIZE = 8192  # Values per column from which a profile is estimated.
_NO_STRINGS = pl.Series(dtype=pl.String)


@dataclass(frozen=True)
class ColumnValues:
    """A column without its missing values.

    `values` holds the numbers, or the hashes of `strings`, of the rows where `is_present`.
    `invalid_rows` holds the indices of text and infinity in a numeric column.
    """

    raw: pl.Series
    is_present: Mask
    values: Floats
    strings: pl.Series = field(default_factory=lambda: _NO_STRINGS)
    invalid_rows: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    low: float = 0
    high: float = 0
    min_fraction: float = 0  # An anomaly on a smaller fraction of the rows is not reported.

    @classmethod
    def from_series(cls, raw: pl.Series, kind: Kind, categories: tuple[str, ...] = ()) -> Self:
        """Convert `raw`. Text with only known `categories` skips the slow normalization."""
        if kind == "other" or is_opaque(raw):
            return cls(raw, _mask_present(raw), np.empty(0))
        if kind == "text":
            strings = to_strings(raw)
            is_blank = (strings.str.strip_chars() == "").fill_null(False)
            return cls._from_strings(raw, strings.set(is_blank, None))
        if kind == "category":
            if raw.dtype == pl.String:
                column = cls._from_strings(raw, raw)
                if categories and column.count_matches(categories) == len(column.values):
                    return column
                distinct = pl.Series(list(column.category_counts), dtype=pl.String)
                if to_strings(distinct).equals(distinct):
                    return column
            return cls._from_strings(raw, to_strings(raw))
        is_numeric = raw.dtype.is_float() or raw.dtype.is_integer()
        values = (raw if is_numeric else to_floats(raw)).to_numpy().astype(float, copy=False)
        low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        if low >= -MAX_MAGNITUDE and high <= MAX_MAGNITUDE:
            return cls(raw, np.ones(len(raw), dtype=np.bool_), values, low=low, high=high)
        is_finite = np.isfinite(values)
        is_invalid = np.isinf(values) if is_numeric else _mask_present(raw) & ~is_finite
        values = values[is_finite].clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        return cls(raw, is_finite, values, _NO_STRINGS, np.flatnonzero(is_invalid), low, high)

    @classmethod
    def _from_strings(cls, raw: pl.Series, strings: pl.Series) -> Self:
        present = strings.drop_nulls() if strings.has_nulls() else strings
        return cls(raw, _mask_present(strings), _hash_strings(present), present)

    @property
    def name(self) -> str:
        return f"`{self.raw.name}`"

    @cached_property
    def changes(self) -> Mask:
        """For each value but the first, whether it differs from the previous one."""
        return np.not_equal(self.values[1:], self.values[:-1])

    @cached_property
    def sorted_values(self) -> Floats:
        return np.sort(self.values)

    @cached_property
    def category_counts(self) -> dict[str, int]:
        """The row counts of the 5,000 most frequent categories, in descending order."""
        counts = self.strings.alias("category").value_counts().lazy()
        counts = counts.sort("count", "category", descending=[True, False]).head(5000)
        return dict(counts.collect().rows())

    def count_matches(self, categories: tuple[str, ...]) -> int:
        hashes, values = hash_categories(categories), self.sorted_values
        return int((values.searchsorted(hashes, "right") - values.searchsorted(hashes)).sum())

    def is_negligible(self, row_count: int) -> bool:
        return not row_count or row_count < self.min_fraction * len(self.raw)

    def get_value(self, index: int) -> float | str:
        return str(self.strings[index]) if len(self.strings) else float(self.values[index])

    def format_rows(self, row_count: int) -> str:
        total = len(self.raw)
        return "every row" if row_count == total else f"{row_count:,} of {total:,} rows"


@dataclass(frozen=True)
class RowContext:
    """Each row's time, in the local zone, and the entity whose series it belongs to."""

    time: pl.Series | None = None
    entity: pl.Series | None = None

    @cached_property
    def timestamps(self) -> Times | None:
        if self.time is None or self.time.has_nulls() or self.time.is_empty():
            return None
        return self.time.dt.epoch("us").to_numpy()

    @cached_property
    def entity_hashes(self) -> Ints | None:
        return None if self.entity is None else self.entity.hash().to_numpy().view(np.int64)

    @cached_property
    def consecutive_rows(self) -> tuple[Ints, Ints] | None:
        """The (earlier, later) indices of an entity's consecutive rows, in the last 50,000."""
        if (hashes := self.entity_hashes) is None:
            return None
        start = max(len(hashes) - 50_000, 0)
        order = start + np.argsort(hashes[start:], kind="stable")
        is_same_entity = hashes[order[1:]] == hashes[order[:-1]]
        return order[:-1][is_same_entity], order[1:][is_same_entity]


NO_CONTEXT = RowContext()


def infer_profile_kind(column: pl.Series) -> Kind:
    if is_opaque(column):
        return "other"
    if is_text(column):
        return "text"
    sample = sample_values(column)
    # Text without digits or booleans needs no date parsing, which is slow.
    is_string = sample.dtype == pl.String and len(sample)
    if is_string and not sample.str.contains(r"(?i)\d|true|false").any():
        return "category"
    kind = infer_kind(sample)
    return "other" if kind == "time" else kind


@lru_cache(256)
def hash_categories(categories: tuple[str, ...]) -> Floats:
    """Hash as `ColumnValues` does. Hashes differ between Polars releases, so none is stored."""
    return _hash_strings(pl.Series(categories, dtype=pl.String))


@lru_cache(64)
def sample_indices(length: int, max_count: int) -> Ints:
    """Return evenly spaced indices. Golden-ratio jitter avoids aliasing with periodic data."""
    if length <= max_count:
        return np.arange(length)
    steps = np.arange(max_count)
    return ((steps + steps * 0.6180339887 % 1) * (length / max_count)).astype(np.int64)


def compute_lower_bound(count: int, total: int) -> float:
    """Return the Wilson lower confidence bound of `count / total`, at z = 3."""
    return (count + 4.5 - 3 * sqrt(count * (total - count) / total + 2.25)) / (total + 9)


def is_opaque(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array | pl.Struct | pl.Binary | pl.Object)


def _hash_strings(strings: pl.Series) -> Floats:
    return strings.hash().to_numpy().view(np.int64).astype(float)


def _mask_present(column: pl.Series) -> Mask:
    return column.is_not_null().to_numpy() if column.has_nulls() else np.ones(len(column), np.bool_)
