"""Infer the kind of a column, and convert its values to a canonical type."""

import math
import re
from collections.abc import Collection
from typing import Literal

import polars as pl

from knownby.io.numbers import cast_float, is_numeric_text, normalize_text, sample_values
from knownby.io.timestamps import is_time_column

type Kind = Literal["number", "category", "time"]

# Polars panics on some combinations of dtypes instead of raising an error.
POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)

LEADING_ZERO = r"^[-+]?0\d"
# Phone numbers, and codes such as 1E2: programs write an exponent with a sign or a decimal point.
CODE = rf"{LEADING_ZERO}|^\+\d{{8,}}$|^\d+E\d+$"
VERSION = r"^\d+\.(?:0|[1-9]\d*)$"
# From 16 digits on, a float cannot always tell adjacent integers apart.
LONG_INTEGER = r"^[-+]?\d{16,}$"
_VARIANT = re.compile(r"^(?:-?\d+\.0+|(?i:true|false))$")
_MAX_SHORT_LENGTH = 1000
"""Up to this length, a loop over the values is faster than the fixed cost of Polars' calls."""


def infer_kind(column: pl.Series) -> Kind:
    """Infer the kind from the values. Booleans are numbers; codes such as 00123 are not."""
    dtype = column.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Duration) or not column.count():
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "time"
    text = column.cast(pl.String).drop_nulls()
    sample = sample_values(text)
    is_number = _parse_numbers(sample).is_not_null()
    may_be_numeric = is_number.sum() * 2 > len(sample) or is_numeric_text(sample, is_number)
    if may_be_numeric and is_numeric_text(text, _parse_numbers(text).is_not_null()):
        return "category" if text.str.contains(CODE).any() or _has_versions(text) else "number"
    return "time" if is_time_column(text) else "category"


def to_floats(column: pl.Series) -> pl.Series:
    """Convert to Float64, with null for anything but finite numbers. Durations are in seconds."""
    if column.dtype == pl.Duration:
        numbers = column.dt.total_microseconds() / 1e6
    elif column.dtype.is_numeric() or column.dtype == pl.Boolean:
        numbers = column.cast(pl.Float64)
    else:
        numbers = _parse_numbers(column.cast(pl.String))
    if math.isfinite(numbers.sum()):
        return numbers
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def to_strings(column: pl.Series) -> pl.Series:
    """Convert to canonical strings: 3 and 3.0 become "3", True and TRUE become "true"."""
    text = column.dt.to_string("iso") if column.dtype == pl.Duration else column.cast(pl.String)
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        return text
    if column.dtype.is_float():
        # Large floats print with an exponent.
        integers = column.cast(pl.Int128, strict=False).cast(pl.String)
        is_integer = (column % 1 == 0).fill_null(False) & integers.is_not_null()
        return integers.zip_with(is_integer, column.fill_nan(None).cast(pl.String))
    if len(text) <= _MAX_SHORT_LENGTH and all(map(_is_canonical, text.to_list())):
        return text
    text = normalize_text(text)
    variants = text.filter(text.str.contains(_VARIANT.pattern)).unique()
    if variants.is_empty():
        return text
    return text.replace(variants, variants.str.to_lowercase().str.replace(r"\.0+$", ""))


def _is_canonical(value: str | None) -> bool:
    return value is None or (value.isascii() and not _VARIANT.match(value))


def cast_columns(
    frame: pl.DataFrame, keep: Collection[str] = (), keys: Collection[str] = ()
) -> pl.DataFrame:
    """Cast each text column outside `keep` to Int64, Float64 or Boolean, if that is lossless.

    A column of `keys` can only become Int64, and only if that prints as the text was written.
    """
    names = [c.name for c in frame if c.dtype == pl.String and c.name not in keep and c.count()]
    columns = {name: (_cast_key if name in keys else _cast_values)(frame[name]) for name in names}
    return pl.DataFrame(frame.to_dict() | columns)


def _cast_key(text: pl.Series) -> pl.Series:
    integers = text.cast(pl.Int64, strict=False)
    is_exact = integers.null_count() == text.null_count()
    return integers if is_exact and not text.str.contains(r"^(?:\+|-0|0\d)").any() else text


def _cast_values(text: pl.Series) -> pl.Series:
    sample = sample_values(text, 100)
    for dtype, lossy in ((pl.Int64, CODE), (pl.Float64, f"{CODE}|{LONG_INTEGER}|(?i:nan)")):
        if sample.cast(dtype, strict=False).has_nulls():
            continue
        numbers = text.cast(dtype, strict=False)
        if numbers.null_count() == text.null_count():
            return text if text.str.contains(lossy).any() or _has_versions(text) else numbers
    if all(part.str.contains(r"^(?i:true|false)$").all() for part in (sample, text)):
        return text.str.to_lowercase() == "true"
    return text


def _has_versions(text: pl.Series) -> bool:
    """Return whether `text` has version or section numbers, among which 1.1 and 1.10 differ."""
    tenths = text.filter(text.str.ends_with(".10")).unique()
    if tenths.is_empty() or not text.is_in(tenths.str.strip_suffix("0").implode()).any():
        return False
    return text.str.contains(VERSION).all()


def _parse_numbers(text: pl.Series) -> pl.Series:
    numbers = cast_float(text)
    if numbers.null_count() == text.null_count():
        return numbers
    text = text.str.strip_chars().str.to_lowercase().replace({"true": "1", "false": "0"})
    return cast_float(text)
