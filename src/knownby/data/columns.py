"""The internal columns that knownby adds to tables, and the window statistics."""

from typing import Literal

lazy import polars as pl

TIME = "__time"
KNOWN = "__known"
CORRECTED = "__corrected"
LABEL = "__label"
WRITTEN = "__written"
"""In a log: when the row's first record, which holds its inputs, was written."""
WRITTEN_LATE = "__written_late"
"""In a log: whether that record came too late for the row's cutoff, or already held the label."""
WEIGHT = "__weight"
"""In a snapshot: the weight that a row had in the fit."""
INDEX = "__index"
"""In a forecast: the number of the period."""
PERIOD, ORIGIN, STEP = "__period", "__origin", "__step"
"""In a forecast row: the time that it predicts, that of its newest label, and the periods between.

Its `TIME` is its cutoff.
"""
ERROR_SCALE, NOISE, LEVEL = "__error_scale", "__noise", "__level"
"""Of the series up to the origin: the naive forecast's error, the recent error, and the size."""
SQUARED_ERROR_SCALE = "__squared_error_scale"

type Statistic = Literal[
    "count", "distinct", "sum", "mean", "min", "max", "std", "last", "age", "oldest"
]


def get_row_times(rows: pl.DataFrame) -> pl.Series:
    """Return the time that each row's prediction is for."""
    return rows[PERIOD].alias(TIME) if PERIOD in rows.columns else rows[TIME]


def get_arrival_column(column: str) -> str:
    """Return the name of the column that holds the arrival times of `column`."""
    return KNOWN if column == LABEL else f"{KNOWN} {column}"
