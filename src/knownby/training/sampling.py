"""The rows that models are fitted and scored on, with their features built once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints, Mask, Times
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.forecast_rows import sample_forecast_rows
from knownby.data.identity import KEY, compute_row_keys
from knownby.data.series import require_absent_key
from knownby.data.weights import read_sample_weights
from knownby.execution import allocator
from knownby.features.builder import FeatureCache, build_features
from knownby.features.definitions import Feature

MAX_ROWS = 1_000_000
"""Past this, a seeded sample stands for the rows. Their history is still read in full."""
FAULTY = "__faulty"


@dataclass(frozen=True)
class RowSample:
    """The rows of `data` at `index`. A position is an index into this sample.

    For a forecast, `rows` are forecast rows, and `index` locates their labels.

    `served` holds each row's inputs as they were served, which take precedence over rebuilt ones.
    A row is not `valid` if it failed its checks then.
    """

    data: Dataset
    index: Ints
    rows: pl.DataFrame
    time: Times
    fraction: float
    valid: Mask
    served: pl.DataFrame | None
    cache: FeatureCache = field(default_factory=FeatureCache)

    def build_inputs(self, features: Sequence[Feature], positions: Ints) -> pl.DataFrame:
        table = build_features(self.data, features, self.rows, cache=self.cache)
        if (served := self.served) is not None:
            was_served = served[FAULTY].is_not_null()
            table = table.with_columns(
                served[name].cast(dtype).zip_with(was_served, table[name])
                for name, dtype in table.schema.items()
                if name in served.columns
            )
        return take_rows(table, positions)

    def release_memory(self) -> None:
        """Call this between steps. On few rows it would cost more than it frees."""
        if self.fraction < 1:
            allocator.release_memory()

    def read_weights(self, positions: Ints) -> Floats | None:
        """Return `[rows] weight` at `positions`, if the spec has it."""
        spec = self.data.spec
        return (
            read_sample_weights(take_rows(self.rows, positions), spec) if spec.rows.weight else None
        )

    def compute_keys(self, positions: Ints) -> pl.Series:
        if self.data.spec.forecast:
            return compute_row_keys(take_rows(self.rows, positions), self.data.spec)
        return compute_row_keys(self.data.rows, self.data.spec).gather(self.index[positions])


def sample_rows(data: Dataset, served: pl.DataFrame | None = None) -> RowSample:
    count = data.rows.height
    fraction = min(MAX_ROWS / max(count, 1), 1)
    index = np.flatnonzero(np.random.default_rng(0).random(count) < fraction)
    if data.spec.forecast:
        require_absent_key(data.series, data.spec)
        return make_sample(data, *sample_forecast_rows(data, index), fraction)
    fraction *= data.fraction
    rows, valid = take_rows(data.rows, index), np.ones(len(index), np.bool_)
    if served is not None:
        keys = compute_row_keys(data.rows, data.spec).gather(index).to_frame()
        served = keys.join(served, on=KEY, how="left", maintain_order="left")
        valid = ~served[FAULTY].fill_null(False).to_numpy()
    return RowSample(data, index, rows, rows[TIME].to_numpy(), fraction, valid, served)


def make_sample(data: Dataset, rows: pl.DataFrame, index: Ints, fraction: float = 1) -> RowSample:
    valid = np.ones(len(index), np.bool_)
    return RowSample(data, index, rows, rows[TIME].to_numpy(), fraction, valid, None)


def take_rows(table: pl.DataFrame, positions: Ints) -> pl.DataFrame:
    """Return the rows at ascending `positions`, without a copy where they are contiguous."""
    if not table.width:
        return pl.DataFrame(height=len(positions))
    if len(positions) and positions[-1] - positions[0] + 1 == len(positions):
        return table.slice(int(positions[0]), len(positions))
    return table[positions]
