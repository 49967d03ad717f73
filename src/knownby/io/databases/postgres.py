"""PostgreSQL, through psycopg and COPY."""

import re
from typing import Any

import polars as pl
lazy import psycopg

from knownby.io.databases.base import (
    BATCH_COLUMN,
    CHUNK_ROWS,
    CONNECT_TIMEOUT_SECONDS,
    WritableDatabase,
    build_create_table,
    build_since_condition,
    quote_identifier,
)
from knownby.io.extras import import_extra
from knownby.io.options import ReadOptions
from knownby.io.writers import format_times

POSTGRES_SCHEME = re.compile(r"^postgres(?:ql)?(?:\+\w+)?://")
_TIME_TYPE = re.compile(r"date|timestamp(?:tz)?(?:\(\d\))?")
_TEXT_TYPE = re.compile(r"text|uuid|varchar(?:\(\d+\))?")


class PostgresSource(WritableDatabase):
    def import_error_type(self) -> type[Exception]:
        error_type: type[Exception] = import_extra("psycopg", "postgres", "PostgreSQL").Error
        return error_type

    def open_connection(self, url: str, write: bool) -> Any:
        options: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(
            POSTGRES_SCHEME.sub("postgresql://", url)
        )
        options.setdefault("connect_timeout", CONNECT_TIMEOUT_SECONDS)
        options["client_encoding"] = "utf8"
        connection = psycopg.connect(**options)
        connection.read_only = not write
        return connection

    def fetch_rows(self, connection: Any, options: ReadOptions) -> tuple[pl.DataFrame, list[str]]:
        """Use COPY, so that Polars parses the values without creating Python objects."""
        connection.execute("SET LOCAL DateStyle = ISO")
        query = self.subquery
        cursor = connection.execute(f"{query} LIMIT 0")
        names = [column.name for column in cursor.description]
        types = {f"c{i}": column.type_display for i, column in enumerate(cursor.description)}
        if conditions := _build_conditions(options, dict(zip(names, types.values(), strict=True))):
            query += f" WHERE ({') AND ('.join(text.as_string(connection) for text in conditions)})"
        # The text format of money depends on the server's locale.
        selected = (f"{alias}::numeric" if types[alias] == "money" else alias for alias in types)
        query = f"SELECT {', '.join(selected)} FROM ({query}) AS result ({', '.join(types)})"
        text = bytearray()
        with cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") as copy:
            for line in copy:
                text += line
        schema = dict.fromkeys(types, pl.String)
        frame = pl.read_csv(bytes(text), has_header=False, skip_rows=1, schema=schema)
        return frame.select(_parse_postgres_text(pl.col(a), types[a]) for a in types), names

    def replace_batch(self, connection: Any, frame: pl.DataFrame, table: str, batch: str) -> None:
        name = ".".join(map(quote_identifier, table.split(".", 1)))
        columns = ", ".join(map(quote_identifier, frame.columns))
        # Without the lock, neither of two concurrent writers would delete the other's rows.
        connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [table])
        # Even with IF NOT EXISTS, CREATE needs a privilege that the writer may lack.
        if connection.execute("SELECT to_regclass(%s) IS NULL", [name]).fetchone()[0]:
            connection.execute(build_create_table(name, frame))
        delete = f"DELETE FROM {name.replace('%', '%%')} WHERE {BATCH_COLUMN} = %s"
        connection.execute(delete, [batch])
        with connection.cursor().copy(f"COPY {name} ({columns}) FROM STDIN (FORMAT csv)") as copy:
            for chunk in format_times(frame).iter_slices(CHUNK_ROWS):
                copy.write(chunk.write_csv(include_header=False))


def _build_conditions(options: ReadOptions, types: dict[str, str]) -> list[Any]:
    """Return the row filters of `options` that suit the column `types`, as composed SQL."""
    sql, conditions = psycopg.sql, list[Any]()
    if (since := options.since) and all(
        _TIME_TYPE.fullmatch(types.get(n, "")) for n in since.columns
    ):
        conditions.append(sql.SQL(build_since_condition(since)))
    if keys := options.key_filter:
        column, type_name = sql.Identifier(keys.column), types.get(keys.column, "")
        if type_name in {"int2", "int4", "int8"} and len(keys.integers) == len(keys.values):
            conditions.append(sql.SQL("{} = ANY({})").format(column, keys.integers))
        elif _TEXT_TYPE.fullmatch(type_name) and keys.is_verbatim:
            text = "{0}::text = ANY({1}) OR {0}::text ~ '[^[:ascii:]]'"
            conditions.append(sql.SQL(text).format(column, sorted(keys.values)))
    return conditions


def _parse_postgres_text(text: pl.Expr, type_name: str) -> pl.Expr:
    """Parse `text` as `type_name`. Infinite timestamps become null, and other types stay text."""
    match type_name.partition("(")[0]:
        case "bool":
            return text == "t"
        case "int2" | "int4" | "int8":
            return text.cast(pl.Int64)
        case "float4" | "float8" | "money":
            return text.cast(pl.Float64)
        case "bpchar":  # PostgreSQL ignores the padding of char(n) in comparisons.
            return text.str.strip_chars_end(" ")
        case "date":
            return text.str.to_date("%F", strict=False)
        case "timestamp":
            return text.str.to_datetime("%F %T%.f", time_unit="us", strict=False)
        case "timestamptz":
            return text.str.to_datetime("%F %T%.f%#z", time_unit="us", strict=False)
    return text
