"""Databases: queries as sources, and the queue table."""

import re
from pathlib import Path

import polars as pl
import polars.selectors as cs

from knownby.errors import BadInput
from knownby.io.databases.alchemy import SQLAlchemySource
from knownby.io.databases.base import BATCH_COLUMN, DatabaseSource, WritableDatabase, expand_url
from knownby.io.databases.duckdb import DuckDBSource, open_duckdb_table
from knownby.io.databases.postgres import POSTGRES_SCHEME, PostgresSource
from knownby.io.databases.sqlite import SQLiteSource
from knownby.spec.schema import LocationSpec

__all__ = ["expand_url", "open_database", "open_duckdb_table", "write_queue"]

# The first pattern that matches the start of a URL selects its source.
_SOURCE_TYPES: tuple[tuple[str | re.Pattern[str], type[DatabaseSource]], ...] = (
    (r"sqlite(?:\+pysqlite)?:///", SQLiteSource),
    (r"duckdb:///", DuckDBSource),
    (POSTGRES_SCHEME, PostgresSource),
    (r"(?!sqlite|duckdb)[\w+]+://", SQLAlchemySource),
)


def open_database(location: object, directory: Path, table_name: str) -> DatabaseSource | None:
    if not (isinstance(location, LocationSpec) and location.url and location.query):
        return None
    source_type = _select_source_type(location.url, table_name)
    return source_type(location.url, location.query, directory, table_name)


def write_queue(frame: pl.DataFrame, url: str, table: str, batch: str, directory: Path) -> None:
    """Atomically replace the rows of `batch` in `table`, which is created if it does not exist."""
    if BATCH_COLUMN in map(str.lower, frame.columns):
        raise BadInput(
            f"The queue has a column '{BATCH_COLUMN}', a name reserved for the batch in {table}.",
            "Rename that column.",
        )
    frame = frame.select(pl.lit(batch).alias(BATCH_COLUMN), pl.all()).head(frame.height)
    frame = frame.with_columns(cs.float().fill_nan(None), cs.duration().dt.to_string("iso"))
    database = _select_source_type(url, "the queue")(url, "", directory, "the queue")
    if not isinstance(database, WritableDatabase):
        raise BadInput(
            "The url of the queue is a DuckDB database, which is only read.",
            "Use SQLite or a database server.",
        )
    with database.connect(write=True) as connection:
        database.replace_batch(connection, frame, table, batch)
        connection.commit()


def _select_source_type(url: str, table_name: str) -> type[DatabaseSource]:
    url, _ = expand_url(url, table_name)
    for pattern, source_type in _SOURCE_TYPES:
        if re.match(pattern, url):
            return source_type
    raise BadInput(
        f"The url of {table_name} has an unsupported scheme.",
        "Write a SQLAlchemy URL, such as postgresql://HOST/NAME, or sqlite:/// or duckdb:/// and"
        " a path.",
    )
