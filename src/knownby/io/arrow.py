"""Tables and streams with the Arrow PyCapsule interface."""

import weakref
from collections.abc import Sized
from typing import Any

import polars as pl

from knownby.errors import BadInput
from knownby.io.parquet import allow_utc_offsets, choose_dtype
from knownby.io.parts import get_first_line

# By the id of a consumed stream: a reference that keeps the id unique, and its rows or its error.
_consumed_streams: dict[int, tuple[object, pl.DataFrame | BadInput]] = {}


def is_arrow_table(value: object) -> bool:
    has_interface = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    return has_interface and not hasattr(type(value), "dtype")  # A series has it too.


def read_arrow(table: Any, source_name: str) -> pl.DataFrame:
    """Return the rows of `table`.

    An object without a length may be a stream that can be read only once, so the outcome of its
    first read is kept while it exists. After an error, a second read would return only some rows.
    """
    if isinstance(table, Sized):
        return convert_arrow(table, source_name)
    if (key := id(table)) not in _consumed_streams:
        try:
            reference = weakref.ref(table, lambda _: _consumed_streams.pop(key, None))
        except TypeError:
            reference = table
        interrupted = BadInput(f"The first read of {source_name} failed.", "Pass a new stream.")
        _consumed_streams[key] = reference, interrupted
        _consumed_streams[key] = reference, convert_arrow(table, source_name)
    if isinstance(outcome := _consumed_streams[key][1], BadInput):
        raise BadInput(outcome.cause, outcome.fix)
    return outcome


def convert_arrow(table: Any, source_name: str) -> pl.DataFrame:
    try:
        with allow_utc_offsets():
            frame = pl.DataFrame(table)
            columns = (_mask_infinite(column).cast(choose_dtype(column.dtype)) for column in frame)
            return pl.DataFrame(list(columns))
    except (Exception, pl.exceptions.PanicException) as error:  # The producer may raise any type.
        message = get_first_line(error).partition(" Hint:")[0].rstrip(".")
        raise BadInput(
            f"Cannot read {source_name} as an Arrow table: {message}.",
            "Check that it can be read, and has only numeric, text, boolean and time columns.",
        ) from error


def _mask_infinite(column: pl.Series) -> pl.Series:
    """Replace DuckDB's `infinity`, the largest integer of a date or timestamp, with null."""
    if column.dtype not in (pl.Date, pl.Datetime):
        return column
    infinity = 2**31 - 1 if column.dtype == pl.Date else 2**63 - 1
    return column.clone().scatter(
        column.to_physical().is_in([infinity, -infinity]).arg_true(), None
    )
