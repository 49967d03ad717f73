"""Forward-chaining cross-validation, for use as `cv=` in scikit-learn."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl
lazy from sklearn.utils.metadata_routing import MetadataRequest

from knownby import clock
from knownby.arrays import Ints, Times
from knownby.durations import parse_duration
from knownby.errors import BadInput, suggest_name
from knownby.io.frames import convert_pandas_column
from knownby.io.timestamps import TimeFormat, read_times


@dataclass(frozen=True, eq=False)
class ForwardSplit:
    """Folds over the later half of the rows, each trained on the labels known when it begins.

    `time` and `known_at` are columns of `X` by name, or sequences as long as `X`. Without `time`,
    it is taken from `groups`, or else from the order of the rows. Rows of one time stay together,
    and a row whose `known_at` is missing is pending: in no fit and no score.
    """

    n_splits: int = 4
    _: KW_ONLY
    time: Any = None
    known_at: Any = None
    delay: str | timedelta | int = 0
    gap: str | timedelta | int = 0

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `groups` for `split`, under scikit-learn's metadata routing."""
        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        values = groups if self.time is None else self.time
        if values is None and (self.known_at is not None or self.delay or self.gap):
            raise BadInput("known_at, delay and gap need the rows' times.", "Set time.")
        time = np.arange(_count_rows(X)) if values is None else _parse_times(values, X, "time")
        if (time == clock.NEVER).any():
            raise BadInput("time is missing in some rows.", "Fill it in or remove them.")
        stated = time if self.known_at is None else _parse_times(self.known_at, X, "known_at")
        known_at = clock.compute_arrival(time, stated + parse_duration(self.delay))
        labelled = known_at < clock.NEVER
        folds = clock.make_forward_folds(np.sort(time[labelled]), self.n_splits)
        gap = parse_duration(self.gap)
        pairs = [
            (f.is_trainable(time, known_at, gap=gap), f.is_scored(time) & labelled) for f in folds
        ]
        if sum(train.any() for train, _ in pairs) < self.n_splits:
            raise BadInput(
                f"The rows do not make {self.n_splits} folds with labels known before each.",
                "Reduce n_splits, or add rows with other times.",
            )
        return ((np.flatnonzero(train), np.flatnonzero(scored)) for train, scored in pairs)


def _count_rows(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def _convert_sequence(values: Any) -> pl.Series:
    if hasattr(values, "to_frame") and hasattr(values, "isna"):  # A pandas Series or Index.
        return convert_pandas_column(values.to_frame().iloc[:, 0])
    if isinstance(values, list | tuple) and any(isinstance(v, np.datetime64) for v in values):
        values = np.array(values, "datetime64")
    # Polars rejects most units of datetime64, such as seconds. Days stay dates.
    if isinstance(values, np.ndarray) and values.dtype.kind == "M" and values.dtype != "M8[D]":
        values = values.astype("M8[us]")
    return pl.Series(values)


def _parse_times(values: Any, X: Any, parameter: str) -> Times:
    if isinstance(values, str):
        if values not in (columns := list(getattr(X, "columns", ()))):
            fix = suggest_name(values, map(str, columns))
            raise BadInput(f"{parameter}: X has no column '{values}'.", fix)
        values = X[values]
    column = _convert_sequence(values).alias(parameter)
    if len(column) != _count_rows(X):
        raise BadInput(f"{parameter} has {len(column):,} values for {_count_rows(X):,} rows.")
    column = read_times(column, TimeFormat(), source_name="X", arrival=parameter == "known_at")
    return column.fill_null(clock.NEVER).to_numpy()
