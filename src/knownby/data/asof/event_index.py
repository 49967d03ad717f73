"""Events sorted once by key and arrival, so that a few rows find theirs without a table scan."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Ints, Times
from knownby.data.asof.keys import build_key
from knownby.data.columns import KNOWN, TIME


class EventIndex:
    """Rows need the events of their key within `lookback`, and its last `recent` arrivals."""

    def __init__(self, events: pl.DataFrame, on: Sequence[str], lookback: int, recent: int) -> None:
        self._on, self._lookback, self._recent = on, lookback, recent
        key = build_key(events, on).cast(pl.String)
        self._keys = key.drop_nulls().unique().sort().rechunk()
        codes = key.rank("dense").fill_null(0).to_numpy()
        visible = clock.compute_visible_time(events[TIME].to_numpy(), events[KNOWN].to_numpy())
        order = np.lexsort((visible, codes))
        self._events, self._visible = events[order].rechunk(), visible[order]
        self._starts = codes[order].searchsorted(np.arange(len(self._keys) + 2))
        self._starts[0] = self._starts[1]  # A null or unknown key has no events.

    def find_codes(self, rows: pl.DataFrame) -> Ints:
        """Return one code per row, which rows with the same events share."""
        return np.array([self._find_code(key) for key in build_key(rows, self._on).cast(pl.String)])

    def select_events(self, codes: Ints, cutoffs: Times) -> pl.DataFrame:
        """Return a superset of the events that can affect the rows with `codes` at `cutoffs`."""
        first, last = int(cutoffs.min()), int(cutoffs.max())
        bounds = [self._find_range(code, first, last) for code in set(codes.tolist())]
        if len(bounds) == 1:
            return self._events[slice(*bounds[0])]
        return self._events[np.concatenate([np.arange(*pair) for pair in bounds])]

    def _find_code(self, key: str | None) -> int:
        index = len(self._keys) if key is None else bisect_left(self._keys, key)
        return index + 1 if index < len(self._keys) and self._keys[index] == key else 0

    def _find_range(self, code: int, first: int, last: int) -> tuple[int, int]:
        start = self._starts[code]
        visible = self._visible[start : self._starts[code + 1]]
        # An event is visible no earlier than its own time, so one that arrived before is too old.
        low, arrived, high = visible.searchsorted([first - self._lookback, first, last], "right")
        if self._recent and arrived:
            low = min(low, visible.searchsorted(visible[max(arrived - self._recent, 0)]))
        return int(start + low), int(start + high)
