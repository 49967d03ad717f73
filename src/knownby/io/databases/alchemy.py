"""Any other database, through its SQLAlchemy dialect."""

from typing import Any

import polars as pl
import polars.selectors as cs
lazy import sqlalchemy
lazy from sqlalchemy.dialects import mysql

from knownby.errors import BadInput
from knownby.io.databases.base import (
    BATCH_COLUMN,
    CHUNK_ROWS,
    WritableDatabase,
    expand_url,
    fetch_frame,
)
from knownby.io.extras import import_extra
from knownby.io.options import ReadOptions

_MYSQL_DIALECTS = ("mysql", "mariadb")
_MYSQL_TIMESTAMP_CODE = 7


class SQLAlchemySource(WritableDatabase):
    def import_error_type(self) -> type[Exception]:
        is_mysql = expand_url(self.url, self.table_name)[0].startswith(_MYSQL_DIALECTS)
        import_extra("sqlalchemy", "mysql" if is_mysql else "sql", f"The url of {self.table_name}")
        error_type: type[Exception] = sqlalchemy.exc.SQLAlchemyError
        return error_type

    def open_connection(self, url: str, write: bool) -> Any:
        try:
            connection = self._create_engine(url).connect()
        except TypeError as error:  # The URL's options are keyword arguments of the driver.
            raise sqlalchemy.exc.ArgumentError(str(error)) from None
        if connection.dialect.name in _MYSQL_DIALECTS:
            # A TIMESTAMP is an instant, which the server sends in the session's zone.
            connection.exec_driver_sql("SET time_zone = '+00:00'")
            if not write:
                connection.exec_driver_sql("START TRANSACTION READ ONLY")
        return connection

    def fetch_rows(self, connection: Any, options: ReadOptions) -> tuple[pl.DataFrame, list[str]]:
        query: Any = sqlalchemy.text(self.statement.replace(":", r"\:"))  # It has no parameters.
        # In a FROM clause, a statement that writes is a syntax error.
        subquery = sqlalchemy.select(sqlalchemy.text("*")).select_from(query.columns().subquery())
        with connection.execute(subquery.where(sqlalchemy.false())) as result:
            names = list(result.keys())
            type_codes = [column[1] for column in result.cursor.description]
        # Without `since` the query runs as written, because a subquery may lose its ORDER BY.
        time_codes = [getattr(connection.dialect.dbapi, n, object()) for n in ("DATE", "DATETIME")]
        times = {n for n, code in zip(names, type_codes, strict=True) if code in time_codes}
        if (since := options.since) and times.issuperset(since.columns):
            columns = [sqlalchemy.column(name, sqlalchemy.Date) for name in since.columns]
            conditions = (column.is_(None) | (column >= since.first_date) for column in columns)
            query = subquery.where(sqlalchemy.or_(*conditions))
        with connection.execute(query, execution_options={"stream_results": True}) as result:
            frame = fetch_frame(result.fetchmany, len(names))
        if connection.dialect.name in _MYSQL_DIALECTS:
            indices = [i for i, code in enumerate(type_codes) if code == _MYSQL_TIMESTAMP_CODE]
            instants = cs.by_index(indices) & cs.datetime()
            frame = frame.with_columns(instants.dt.replace_time_zone("UTC"))
        return frame, names

    def replace_batch(self, connection: Any, frame: pl.DataFrame, table: str, batch: str) -> None:
        schema, _, name = table.rpartition(".")
        columns = (sqlalchemy.Column(c.name, _get_column_type(c.dtype)) for c in frame)
        queue = sqlalchemy.Table(name, sqlalchemy.MetaData(), *columns, schema=schema or None)
        queue.create(connection, checkfirst=True)
        connection.execute(queue.delete().where(queue.c[BATCH_COLUMN] == batch))
        # Some databases drop the offset of a timestamp.
        frame = frame.with_columns(cs.datetime(time_zone="*").dt.convert_time_zone("UTC"))
        for chunk in frame.iter_slices(CHUNK_ROWS):
            connection.execute(queue.insert(), chunk.to_dicts())

    def _create_engine(self, url: str) -> Any:
        parsed = sqlalchemy.make_url(url)
        if parsed.drivername in _MYSQL_DIALECTS:
            parsed = parsed.set(drivername=f"{parsed.drivername}+pymysql")
        if parsed.drivername.endswith("+pymysql"):
            import_extra("pymysql", "mysql", f"The url of {self.table_name}")
        try:
            return sqlalchemy.create_engine(parsed, poolclass=sqlalchemy.NullPool)
        except sqlalchemy.exc.NoSuchModuleError:
            raise BadInput(
                f"The url of {self.table_name} has a scheme that no installed dialect supports.",
                "Check the scheme, or install the database's SQLAlchemy dialect.",
            ) from None
        except ImportError as error:
            cause = f"The url of {self.table_name} needs the driver {error.name}."
            raise BadInput(cause, "Install it with pip.") from None


def _get_column_type(dtype: pl.DataType) -> Any:
    if isinstance(dtype, pl.Datetime):
        microseconds = mysql.DATETIME(fsp=6)
        timestamp = sqlalchemy.DateTime(timezone=bool(dtype.time_zone))
        return timestamp.with_variant(microseconds, *_MYSQL_DIALECTS)
    if dtype.is_numeric():
        return sqlalchemy.BigInteger if dtype.is_integer() else sqlalchemy.Double
    if dtype == pl.Boolean:
        return sqlalchemy.Boolean
    return sqlalchemy.Date if dtype == pl.Date else sqlalchemy.Text
