"""Evaluate SQL from a spec, restricted to the columns of a single row."""

from collections.abc import Collection
from functools import lru_cache

import polars as pl
import polars.selectors as cs

from knownby.data.expressions import describe_error, parse_expression
from knownby.data.sql_rewrite import Step, compile_expression
from knownby.errors import BadInput, suggest_name
from knownby.io.dtypes import POLARS_ERRORS
from knownby.io.numbers import normalize_text

_parse_cached = lru_cache(maxsize=4096)(parse_expression)


def list_column_names(sql: str, where: str, among: Collection[str] | None = None) -> list[str]:
    """Return the columns that `sql` reads. Raise if one is not in `among`."""
    names = list(dict.fromkeys(_parse_cached(sql, where).meta.root_names()))
    for name in names:
        if among is not None and name not in among:
            raise BadInput(f"{where}: there is no column '{name}'.", suggest_name(name, among))
    return names


def evaluate_sql(sql: str, frame: pl.DataFrame, where: str) -> pl.Series:
    """Evaluate `sql` for each row of `frame`, in the time zone of its aware columns."""
    used = list_column_names(sql, where)
    if strings := [c for c in frame if c.name in used and c.dtype == pl.String]:
        frame = frame.with_columns(map(normalize_text, strings))
    try:
        column = _compile_sql(sql, where, tuple(frame.schema.items()))(frame).alias(where)
    except POLARS_ERRORS as error:
        raise BadInput(f"{where}: {sql!r} cannot be computed.", describe_error(error)) from None
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise BadInput(f"{where}: {sql!r} has type {column.dtype}.", "Cast it to a number or text.")
    return column


@lru_cache(maxsize=4096)
def _compile_sql(sql: str, where: str, columns: tuple[tuple[str, pl.DataType], ...]) -> Step:
    parsed, schema = _parse_cached(sql, where), pl.Schema(columns)
    naive = schema.to_frame().with_columns(cs.datetime().dt.replace_time_zone(None)).schema
    if not parsed.meta.is_row_separable(schema=naive):
        raise BadInput(
            f"{where}: {sql!r} reads other rows, which may be in the future.",
            "Declare a window under [[features.windows]] instead.",
        )
    return compile_expression(parsed, schema)


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
