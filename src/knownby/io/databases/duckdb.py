"""DuckDB: a query on a database file or on other files, or a table of a database file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
lazy import duckdb

from knownby.errors import BadInput, suggest_name
from knownby.io.arrow import convert_arrow
from knownby.io.databases.base import DatabaseSource, build_since_condition, quote_identifier
from knownby.io.extras import import_extra
from knownby.io.options import ReadOptions
from knownby.io.parts import resolve_path

_IN_MEMORY_URLS = ("duckdb:///", "duckdb:///:memory:")
_TABLE_PATH = re.compile(r"(?i)(.*\.(?:duckdb|ddb))(?:#(.+))?")
_TIME_TYPE = re.compile(r"DATE|TIMESTAMP(?:_[MN]?S| WITH TIME ZONE)?")


class DuckDBSource(DatabaseSource):
    def list_paths(self) -> list[Path]:
        return [] if self.url in _IN_MEMORY_URLS else super().list_paths()

    def import_error_type(self) -> type[Exception]:
        error_type: type[Exception] = import_extra("duckdb", "duckdb", "DuckDB").Error
        return error_type

    def open_connection(self, url: str, write: bool) -> Any:
        # By default, DuckDB downloads any extension that a query needs.
        config: dict[str, Any] = {"autoinstall_known_extensions": False}
        if url in _IN_MEMORY_URLS:
            connection = duckdb.connect(config=config)
        else:
            connection = duckdb.connect(self.resolve_path(url), read_only=True, config=config)
        connection.execute("SET file_search_path = ?", [str(self.directory.absolute())])
        connection.execute("SET enable_progress_bar = false")
        return connection

    def fetch_rows(self, connection: Any, options: ReadOptions) -> tuple[pl.DataFrame, list[str]]:
        relation = self.build_relation(connection)
        names = relation.columns
        types = dict(zip(names, map(str, relation.types), strict=True))
        times = {name for name in names if _TIME_TYPE.fullmatch(types[name])}
        if (since := options.since) and times.issuperset(since.columns):
            relation = relation.filter(build_since_condition(since))
        return convert_arrow(relation, self.name), names

    def build_relation(self, connection: Any) -> Any:
        # A read-only database still permits statements that write other files, such as COPY.
        statements = connection.extract_statements(self.statement)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise BadInput(f"The query of {self.table_name} is not one SELECT.", "Check query.")
        return connection.sql(self.statement)


@dataclass(frozen=True)
class DuckDBTableSource(DuckDBSource):
    """The table or view `table` of a database file, or else its only one."""

    table: str | None = None

    @property
    def name(self) -> str:
        return Path(self.url).name + (f"#{self.table}" if self.table else "")

    def build_relation(self, connection: Any) -> Any:
        tables = [name for (name,) in connection.execute("SHOW TABLES").fetchall()]
        if self.table is None and len(tables) != 1:
            fix = f"Name one, as in {self.name}#TABLE. {suggest_name('', tables)}"
            raise BadInput(f"{self.name} has {len(tables)} tables.", fix)
        if self.table and self.table not in tables:
            raise BadInput(f"There is no table {self.name}.", suggest_name(self.table, tables))
        return connection.sql(f"FROM {quote_identifier(self.table or tables[0])}")


def open_duckdb_table(location: object, directory: Path, table_name: str) -> DuckDBSource | None:
    """Open `shop.duckdb` or `shop.duckdb#orders`."""
    path = resolve_path(location, directory)
    if not (path and (match := _TABLE_PATH.fullmatch(path.name))):
        return None
    url = f"duckdb:///{match[1]}"
    return DuckDBTableSource(url, "", path.parent, table_name or match[1], match[2])
