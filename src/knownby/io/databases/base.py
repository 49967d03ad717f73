"""What all databases share: the source of a query, URL variables, and SQL text."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import polars as pl

from knownby.errors import BadInput
from knownby.io.frames import FrameSource
from knownby.io.options import ReadOptions, Since
from knownby.passwords import URL_VARIABLE, redact_secrets

BATCH_COLUMN = "night"
CHUNK_ROWS = 50_000
CONNECT_TIMEOUT_SECONDS = 20

_FILE_URL = re.compile(r"(?:sqlite|duckdb)(?:\+\w+)?:///")
_POLARS_VALUE_TYPES = {bool, int, float, str, bytes, date, datetime, time, timedelta}


@dataclass(frozen=True)
class DatabaseSource(ABC):
    """A read-only query. `url` keeps its `${NAME}` variables, whose values may be secrets."""

    url: str
    query: str
    directory: Path
    table_name: str
    can_filter = True

    @property
    def name(self) -> str:
        return f"the query of {self.table_name}"

    @property
    def statement(self) -> str:
        """The query, with a line break that terminates a trailing comment."""
        return f"{self.query.strip().rstrip(';')}\n"

    @property
    def subquery(self) -> str:
        """The query in a FROM clause, where a statement that writes is a syntax error."""
        return f"SELECT * FROM ({self.statement}) AS result"

    def scan(self, options: ReadOptions) -> pl.LazyFrame:
        with self.connect(write=False) as connection:
            frame, names = self.fetch_rows(connection, options)
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            cause = f"Two columns of {self.name} are named '{duplicates[0]}'."
            raise BadInput(cause, "Rename one with AS.")
        frame = pl.DataFrame(dict(zip(names, frame, strict=True)))
        return FrameSource(frame, self.name).scan(options)

    def list_paths(self) -> list[Path]:
        url, _ = expand_url(self.url, self.table_name)
        return [self.resolve_path(url)] if _FILE_URL.match(url) else []

    def resolve_path(self, url: str) -> Path:
        """Return the file of a SQLite or DuckDB `url`."""
        return self.directory / Path(url.partition(":///")[2]).expanduser()

    @contextmanager
    def connect(self, *, write: bool) -> Iterator[Any]:
        """Yield a connection that rolls back unless committed, and redact its errors."""
        url, secrets = expand_url(self.url, self.table_name)
        error_type = self.import_error_type()
        try:
            with closing(self.open_connection(url, write)) as connection:
                yield connection
        except BadInput:
            raise
        except (error_type, ValueError, OSError) as error:
            text = str(getattr(error, "orig", None) or error)  # SQLAlchemy wraps the driver's.
            message = redact_secrets(" ".join(text.partition("\nLINE")[0].split()), secrets)
            raise BadInput(
                f"The database of {self.table_name} reports: {message.rstrip('.')}.",
                "Check url and table, then run it again." if write else "Check url and query.",
            ) from None

    @abstractmethod
    def import_error_type(self) -> type[Exception]:
        """Import the driver, and return the base class of its errors."""

    @abstractmethod
    def open_connection(self, url: str, write: bool) -> Any: ...

    @abstractmethod
    def fetch_rows(self, connection: Any, options: ReadOptions) -> tuple[pl.DataFrame, list[str]]:
        """Return the query's result and its column names, which may have duplicates."""


class WritableDatabase(DatabaseSource):
    """A database that can also hold the queue table."""

    @abstractmethod
    def replace_batch(self, connection: Any, frame: pl.DataFrame, table: str, batch: str) -> None:
        """Replace the rows of `batch` in `table` with `frame`, without committing."""


def expand_url(url: str, table_name: str) -> tuple[str, list[str]]:
    """Return `url` with its environment variables substituted, and their values."""
    values: list[str] = []

    def expand_variable(variable: re.Match[str]) -> str:
        if variable[1] not in os.environ:
            raise BadInput(
                f"The url of {table_name} needs {variable[0]}, which is not set.",
                f"Set {variable[1]} in the environment.",
            )
        value, prefix = os.environ[variable[1]], url[: variable.start()]
        # In a user name, password or option, characters such as @ and / must be percent-encoded.
        is_component = bool(prefix) and ("@" in url[variable.end() :] or prefix.endswith("="))
        needs_encoding = is_component and not _FILE_URL.match(url)
        encoded = quote(os.fsencode(value), safe="") if needs_encoding else value
        values.extend((value, encoded, unquote(value)))
        return encoded

    return URL_VARIABLE.sub(expand_variable, url), values


def fetch_frame(fetch_many: Callable[[int], Sequence[Any]], column_count: int) -> pl.DataFrame:
    """Return all rows of a cursor's `fetch_many`, in columns that are named by their index."""
    aliases = [str(index) for index in range(column_count)]
    chunks = [pl.DataFrame(schema=dict.fromkeys(aliases, pl.Null))]
    while rows := fetch_many(CHUNK_ROWS):
        columns = map(_convert_column, zip(*rows, strict=True))
        chunks.append(pl.DataFrame(dict(zip(aliases, columns, strict=True))))
    return pl.concat(chunks, how="vertical_relaxed")


def _convert_column(values: tuple[Any, ...]) -> pl.Series:
    """Convert a driver's values. Mixed types, decimals and objects such as UUIDs become text."""
    types = set(map(type, values)) - {type(None)}
    if types == {int, float}:
        return pl.Series(values, dtype=pl.Float64)
    if len(types) < 2 and types <= _POLARS_VALUE_TYPES:
        return pl.Series(values)
    format_value = "{:f}".format if types == {Decimal} else str
    return pl.Series([None if value is None else format_value(value) for value in values])


def build_since_condition(since: Since) -> str:
    """Return the SQL condition of `since`, for columns of dates or timestamps."""
    columns = map(quote_identifier, since.columns)
    return " OR ".join(f"{name} IS NULL OR {name} >= '{since.first_date}'" for name in columns)


def build_create_table(name: str, frame: pl.DataFrame) -> str:
    columns = (f"{quote_identifier(c.name)} {_get_sql_type(c.dtype)}" for c in frame)
    return f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(columns)})"


def _get_sql_type(dtype: pl.DataType) -> str:
    """Return a type name that is valid in SQLite and PostgreSQL."""
    if isinstance(dtype, pl.Datetime):
        return "timestamptz" if dtype.time_zone else "timestamp"
    if dtype.is_numeric():
        return "bigint" if dtype.is_integer() else "double precision"
    return "boolean" if dtype == pl.Boolean else "date" if dtype == pl.Date else "text"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
