"""An in-memory cache for the results of encoding text, keyed by the content of a column."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock

import polars as pl

_LOCK = Lock()
"""Shared, since an instance with a lock could not be sent to another process."""


@dataclass(frozen=True)
class BoundedCache[Value]:
    """Keeps the `max_size` most recently used values."""

    max_size: int
    values: dict[bytes, Value] = field(default_factory=dict)

    def get_or_compute(self, key: bytes, compute: Callable[[], Value]) -> Value:
        if (value := self.values.get(key)) is None:
            value = compute()
        with _LOCK:
            self.values.pop(key, None)
            self.values[key] = value
            if len(self.values) > self.max_size:
                del self.values[next(iter(self.values))]
        return value


def hash_column(column: pl.Series) -> bytes:
    return hashlib.sha256(column.hash().to_numpy().tobytes()).digest()
