"""SQLite, through the standard library."""

import sqlite3
from typing import Any

import polars as pl
import polars.selectors as cs

from knownby.io.databases.base import (
    BATCH_COLUMN,
    CONNECT_TIMEOUT_SECONDS,
    WritableDatabase,
    build_create_table,
    build_since_condition,
    fetch_frame,
    quote_identifier,
)
from knownby.io.options import ReadOptions
from knownby.io.writers import format_times

_TIME_TYPES = ("DATE", "DATETIME", "TIMESTAMP", "TIMESTAMPTZ")
_ISO_DATE_GLOB = "[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*"


class SQLiteSource(WritableDatabase):
    def import_error_type(self) -> type[Exception]:
        return sqlite3.Error

    def open_connection(self, url: str, write: bool) -> sqlite3.Connection:
        uri = f"{self.resolve_path(url).absolute().as_uri()}?mode={'rwc' if write else 'ro'}"
        return sqlite3.connect(uri, uri=True, timeout=CONNECT_TIMEOUT_SECONDS, isolation_level=None)

    def fetch_rows(self, connection: Any, options: ReadOptions) -> tuple[pl.DataFrame, list[str]]:
        query = self.subquery
        if (since := options.since) and _list_time_columns(connection, query) >= {*since.columns}:
            # A column of any declared type can hold any value, and only ISO 8601 sorts by time.
            others = (f"{quote_identifier(n)} NOT GLOB '{_ISO_DATE_GLOB}'" for n in since.columns)
            query += f" WHERE {build_since_condition(since)} OR {' OR '.join(others)}"
        cursor = connection.execute(query)
        names = [column[0] for column in cursor.description]
        return fetch_frame(cursor.fetchmany, len(names)), names

    def replace_batch(self, connection: Any, frame: pl.DataFrame, table: str, batch: str) -> None:
        name = quote_identifier(table)
        columns = ", ".join(map(quote_identifier, frame.columns))
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(build_create_table(name, frame))
        connection.execute(f"DELETE FROM {name} WHERE {BATCH_COLUMN} = ?", [batch])
        connection.executemany(
            f"INSERT INTO {name} ({columns}) VALUES ({', '.join('?' * frame.width)})",
            format_times(frame).with_columns(cs.date().cast(pl.String)).iter_rows(),
        )


def _list_time_columns(connection: sqlite3.Connection, query: str) -> set[str]:
    """Read the declared types from a view, because a cursor's description has no types."""
    connection.execute(f"CREATE TEMP VIEW knownby_result AS {query}")
    types = connection.execute("SELECT name, upper(type) FROM pragma_table_info('knownby_result')")
    return {name for name, declared in types if declared in _TIME_TYPES}
