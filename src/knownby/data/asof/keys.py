"""Encode join keys as consecutive integers."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knownby.arrays import Ints
from knownby.io.dtypes import to_strings

HASH_RANGE = 2**32
MAX_DENSE_TABLE_SIZE = 2**22

type Lookup = Callable[[pl.Series], Ints]


def build_key(frame: pl.DataFrame, on: Sequence[str]) -> pl.Series:
    """Combine the columns `on` into one Int64 or String key."""
    if not on:
        return pl.Series(np.zeros(frame.height, np.int64))
    if len(on) > 1:
        strings = [to_strings(frame[name]) for name in on]
        return pl.select(pl.concat_str(strings, separator="\x1f")).to_series()
    key = frame[on[0]]
    fits_int64 = key.dtype.is_integer() and key.dtype not in (pl.UInt64, pl.Int128, pl.UInt128)
    return key.cast(pl.Int64) if fits_int64 else to_strings(key)


class KeyIndex:
    """Map the distinct `keys` to codes from 1, and any other key or null to 0."""

    def __init__(self, keys: pl.Series) -> None:
        self._keys = keys.drop_nulls().unique()
        self.count = len(self._keys) + 1

    def lookup(self, key: pl.Series) -> Ints:
        if self._keys.is_empty():
            return np.zeros(len(key), np.int64)
        if key.dtype == self._keys.dtype == pl.Int64:
            return self._integer_lookup(key)
        return self._string_lookup(key.cast(pl.String))

    @cached_property
    def _integer_lookup(self) -> Lookup:
        numbers = self._keys.to_numpy()
        below, above = int(numbers.min()) - 1, int(numbers.max()) + 1
        if above - below > MAX_DENSE_TABLE_SIZE or max(-below, above) > 2**62:
            return _build_hash_lookup(self._keys)
        table = np.zeros(above - below + 1, np.int64)
        table[numbers - below] = np.arange(1, self.count)

        def find_codes(key: pl.Series) -> Ints:
            filled = key.fill_null(below) if key.has_nulls() else key
            codes: Ints = table.take(filled.to_numpy() - below, mode="clip")
            return codes

        return find_codes

    @cached_property
    def _string_lookup(self) -> Lookup:
        return _build_hash_lookup(self._keys.cast(pl.String))


def _build_hash_lookup(keys: pl.Series) -> Lookup:
    """Build one hash table for all blocks, which is several times faster than a join."""
    seed = next(seed for seed in count() if keys.hash(seed).n_unique() == len(keys))
    order = np.argsort(keys.hash(seed).to_numpy())
    hashes = np.append(keys.hash(seed).to_numpy()[order], np.uint64(2**64 - 1))
    order = np.append(order, 0)
    # The leading bits of a hash select a bucket, which is probed linearly in the sorted hashes.
    bits = len(keys).bit_length() + 1
    buckets = np.searchsorted(hashes, np.arange(2**bits, dtype=np.uint64) << 64 - bits)

    def find_codes(key: pl.Series) -> Ints:
        query = key.hash(seed).to_numpy()
        indices = buckets.take((query >> 64 - bits).astype(np.int64))
        probing = np.flatnonzero(hashes.take(indices) < query)
        while len(probing):
            indices[probing] += 1
            probing = probing[hashes.take(indices[probing]) < query[probing]]
        indices = order.take(indices)
        codes: Ints = (indices + 1) * keys.gather(indices).eq_missing(key).to_numpy()
        return codes

    return find_codes


def hash_keys(frame: pl.DataFrame, on: Sequence[str]) -> NDArray[np.uint32]:
    """Return a uniform hash of each row's key, which is equal for 12 and "12"."""
    key = build_key(frame, on)
    integers = key.cast(pl.Int64, strict=False)
    if key.dtype == pl.String:
        integers = integers.fill_null(key.hash().reinterpret(signed=True))
    return hash_integers(integers.fill_null(0).to_numpy())


def hash_integers(values: Ints) -> NDArray[np.uint32]:
    """Apply a xorshift-multiply mix, which no library upgrade changes."""
    mixed = values.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> shift
        mixed *= np.uint64(factor)
    return (mixed >> 32).astype(np.uint32)


def round_fraction(fraction: float) -> float:
    """Round down to a power of the square root of 2, so that a growing table keeps its sample."""
    return float(2 ** min(np.floor(2 * np.log2(fraction)) / 2, 0))
