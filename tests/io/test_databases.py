# ruff: noqa: F811
import sqlite3
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from urllib.parse import quote

import duckdb
import polars as pl
import pytest
from postgres import PASSWORD, postgres, postgres_server  # noqa: F401
from servers import mariadb, mariadb_server  # noqa: F401
from tables import to_microseconds

from knownby.data.columns import KNOWN, LABEL, TIME
from knownby.data.loading import load_dataset
from knownby.data.table_reading import TableInputs
from knownby.errors import BadInput
from knownby.io.databases import base, write_queue
from knownby.io.sources import Since, open_source, read_table
from knownby.spec.parsing import parse_spec
from knownby.spec.schema import LocationSpec

QUEUE = pl.DataFrame({"id": ["007", 'a,"b"\n'], "prediction": [0.25, float("nan")]})


@dataclass(frozen=True)
class Sqlite:
    path: Path
    url: str = "sqlite:///my shop?.db"

    def run(self, sql):
        with closing(sqlite3.connect(self.path, autocommit=True)) as connection:
            return connection.execute(sql).fetchall()


@pytest.fixture
def sqlite(tmp_path):
    database = Sqlite(tmp_path / "my shop?.db")
    database.run("VACUUM")
    return database


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def database(request):
    return request.getfixturevalue(request.param)


def get_naive_type(database):
    return "datetime" if database.url.startswith("mysql") else "timestamp"


def read_query(url, query, directory):
    return read_table(open_source(LocationSpec(url=url, query=query), directory, "[rows]"))


@pytest.fixture
def run_query(tmp_path):
    return lambda url, query="SELECT 1": read_query(url, query, tmp_path)


@pytest.fixture
def write_batch(tmp_path):
    return lambda database, batch, frame=QUEUE, table="queue": write_queue(
        frame, database.url, table, batch, tmp_path
    )


def test_rows_and_sources_come_from_queries(database, tmp_path):
    database.run(f"CREATE TABLE t (id text, opened {get_naive_type(database)}, closed date, y int)")
    database.run(
        "INSERT INTO t VALUES ('007', '2024-03-01 10:00:00', '2024-03-02', 1),"
        " ('008', '2024-03-01 11:00:00', NULL, NULL)"
    )
    location = {"url": database.url, "time": "opened"}
    spec = {
        "rows": location | {"query": "SELECT * FROM t WHERE id LIKE '0%';", "id": "id"},
        "target": {"column": "y", "known_at": "closed"},
        "sources": {"none_yet": location | {"query": "SELECT * FROM t WHERE y > 1 -- rare"}},
    }
    data = load_dataset(parse_spec(spec), TableInputs(tmp_path))
    assert data.rows.select("id", TIME, LABEL).rows() == [
        ("007", to_microseconds(10), 1),
        ("008", to_microseconds(11), None),
    ]
    assert data.rows[KNOWN][0] == to_microseconds(48)
    assert data.sources["none_yet"].sample.is_empty()


def test_postgres_types_are_parsed(postgres, run_query):
    query = """SELECT true AS a, 2::int8 AS b, 0.1::float8 AS c, 'NULL' AS d, E'x\\n"y"' AS "e\nf",
        '2024-03-01 10:00:00.5+01'::timestamptz(3) AS g, 'infinity'::date AS h, 1.50 AS i,
        'ü' AS j"""
    timestamp = datetime(2024, 3, 1, 9, 0, 0, 500_000, UTC)
    assert run_query(postgres.url, query).rows() == [
        (True, 2, 0.1, "NULL", 'x\n"y"', timestamp, None, "1.50", "ü")
    ]


def test_postgres_money_is_a_number_and_char_loses_its_padding(postgres, run_query):
    query = """SELECT (-1234.5)::numeric::money AS a, 'ab'::char(5) AS b, 'ab '::text AS c,
        9999999999999999999 AS d"""
    assert run_query(postgres.url, query).rows() == [(-1234.5, "ab", "ab ", "9999999999999999999")]


def test_a_sqlite_column_may_mix_types(sqlite, run_query, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 2)
    frame = run_query(sqlite.url, "VALUES (1, 1), (2.5, 'a'), (NULL, 3), (4, NULL)")
    assert frame.rows() == [(1.0, "1"), (2.5, "a"), (None, "3"), (4.0, None)]


def test_a_sqlite_path_may_be_absolute_and_is_not_created_by_reading(sqlite, run_query, tmp_path):
    assert read_query(f"sqlite:///{sqlite.path}", "SELECT 1", Path("elsewhere")).item() == 1
    with pytest.raises(BadInput, match="unable to open"):
        run_query("sqlite:///absent.db")
    assert not (tmp_path / "absent.db").exists()


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM t RETURNING a",
        "WITH gone AS (DELETE FROM t RETURNING a) SELECT * FROM gone",
        "SELECT 1; DELETE FROM t",
        "SELECT nextval('s')",
    ],
)
def test_a_query_is_read_only(database, run_query, query):
    database.run("CREATE TABLE t AS SELECT 1 AS a")
    if not isinstance(database, Sqlite):
        database.run("CREATE SEQUENCE s")
    with pytest.raises(BadInput):
        run_query(database.url, query)
    assert database.run("SELECT * FROM t") == [(1,)]


def test_an_invalid_query_reports_the_database_error(database, run_query):
    with pytest.raises(BadInput, match=r"database of \[rows\] reports: .*tikets"):
        run_query(database.url, "SELECT * FROM tikets")


def test_rewriting_a_batch_replaces_only_that_batch(database, write_batch):
    write_batch(database, "monday")
    write_batch(database, "tuesday")
    write_batch(database, "tuesday", QUEUE[:1])
    write_batch(database, "wednesday")
    write_batch(database, "wednesday", QUEUE.clear())
    assert database.run("SELECT * FROM queue ORDER BY 1, 2") == [
        ("monday", "007", 0.25),
        ("monday", 'a,"b"\n', None),
        ("tuesday", "007", 0.25),
    ]


def test_identifiers_are_quoted(database, write_batch):
    write_batch(database, "it's", pl.DataFrame({'a"; b %s ?': [1]}), table='Q"; %s select')
    assert database.run('SELECT night, "a""; b %s ?" FROM "Q""; %s select"') == [("it's", 1)]


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_a_queue_keeps_its_types(database, write_batch, run_query):
    timestamp = datetime(2024, 3, 1, 2, tzinfo=UTC)
    write_batch(
        database,
        "n",
        pl.DataFrame({"time": [timestamp], "day": [timestamp.date()], "queued": [True]}),
    )
    as_text = ("n", "2024-03-01T02:00:00+00:00", "2024-03-01", 1)
    expected = as_text if isinstance(database, Sqlite) else ("n", timestamp, date(2024, 3, 1), True)
    assert run_query(database.url, "SELECT * FROM queue").rows() == [expected]


def test_a_write_that_fails_midway_leaves_the_old_queue(database, write_batch):
    database.run("CREATE TABLE queue (night text, id text, prediction real NOT NULL)")
    write_batch(database, "monday", pl.DataFrame({"id": ["old"], "prediction": [1.0]}))
    with pytest.raises(BadInput, match="prediction"):
        write_batch(database, "monday")
    assert database.run("SELECT id FROM queue") == [("old",)]


def test_a_connection_lost_midway_leaves_the_old_queue(postgres, write_batch):
    write_batch(postgres, "monday", pl.DataFrame({"id": [-1]}))
    postgres.run(
        """CREATE FUNCTION disconnect() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END';
        CREATE TRIGGER midway BEFORE INSERT ON queue FOR EACH ROW WHEN (NEW.id = 60000)
            EXECUTE FUNCTION disconnect()"""
    )
    with pytest.raises(BadInput, match="run it again"):
        write_batch(postgres, "monday", pl.DataFrame({"id": range(100_000)}))
    assert postgres.run("SELECT id FROM queue") == [(-1,)]


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_concurrent_writers_leave_one_queue(database, write_batch):
    frame = pl.DataFrame({"id": range(5000)})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: write_batch(database, "monday", frame), range(4)))
    assert database.run("SELECT count(*) FROM queue") == [(5000,)]


def test_an_entire_url_may_come_from_the_environment(postgres, run_query, monkeypatch):
    monkeypatch.setenv("DB", postgres.url.replace("${DB_PASSWORD}", quote(PASSWORD, safe="")))
    assert run_query("${DB}").item() == 1


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tester:hunter2@127.0.0.1:{port}/postgres",
        "postgresql://hunter2:x@127.0.0.1:{port}/postgres",
        "postgresql://tester:hunter2%zz@127.0.0.1:{port}/postgres",
        "postgresql://tester:x@127.0.0.1:{port}/postgres?hunter2",
        "hunter2",
    ],
)
def test_errors_redact_environment_values(postgres, run_query, monkeypatch, url):
    monkeypatch.setenv("DB", url.format(port=postgres.port))
    with pytest.raises(BadInput) as raised:
        run_query("${DB}")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "rest", ["me:hunter2@db/x", "me:hun/ter2@db/x", "me:${A}hunter2@db", "db?password=hunter2"]
)
def test_a_password_in_the_spec_is_rejected_even_if_the_url_goes_unused(rest):
    rows = {"url": f"postgresql://{rest}", "query": "SELECT 1", "time": "t"}
    with pytest.raises(BadInput, match="holds a password") as raised:
        parse_spec({"rows": rows, "target": {"column": "y", "delay": "1d"}})
    assert "ter2" not in str(raised.value)


def test_an_unset_variable_is_named(run_query, monkeypatch):
    monkeypatch.delenv("DB", raising=False)
    with pytest.raises(BadInput, match="Set DB in the environment"):
        run_query("${DB}")


@pytest.mark.parametrize(
    ("module", "url", "extra"),
    [
        ("psycopg", "postgresql://", "postgres"),
        ("duckdb", "duckdb:///:memory:", "duckdb"),
        ("pymysql", "mariadb://127.0.0.1", "mysql"),
        ("sqlalchemy", "mysql://127.0.0.1", "mysql"),
        ("sqlalchemy", "oracle://127.0.0.1", "sql"),
    ],
)
def test_a_missing_driver_names_the_extra(run_query, monkeypatch, module, url, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BadInput, match=f"extra {extra}:"):
        run_query(url)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("unknown://", "no installed dialect"),
        ("mysql://127.0.0.1?typo=1", "argument .typo"),
        ("oracle+oracledb://127.0.0.1", "driver oracledb"),
    ],
)
def test_an_unknown_dialect_option_or_driver_is_reported(run_query, url, message):
    with pytest.raises(BadInput, match=message):
        run_query(url)


def test_since_filters_a_column_of_times_in_the_query(database, tmp_path):
    database.run(f"CREATE TABLE t (n int, at {get_naive_type(database)}, day date, label text)")
    database.run(
        "INSERT INTO t VALUES (1, '2024-01-01 10:00:00', '2024-01-01', '2024-01-01'),"
        " (2, '2024-02-29 10:00:00', '2024-02-29', '2024-02-29'), (3, NULL, NULL, NULL)"
    )
    source = open_source(LocationSpec(url=database.url, query="SELECT * FROM t"), tmp_path)
    for column, expected in {
        "at": [2, 3],
        "day": [2, 3],
        "label": [1, 2, 3],
        "x": [1, 2, 3],
    }.items():
        assert (
            read_table(source, since=Since(column, to_microseconds(0)))["n"].to_list() == expected
        )


def test_since_keeps_sqlite_times_that_are_not_iso_8601(sqlite, tmp_path):
    sqlite.run("CREATE TABLE t (at timestamp)")
    sqlite.run("INSERT INTO t VALUES ('01/03/2024'), (1709251200), (20240301), ('2020-01-01')")
    source = open_source(LocationSpec(url=sqlite.url, query="SELECT * FROM t"), tmp_path)
    assert read_table(source, since=Since("at", to_microseconds(0))).height == 3


def test_mariadb_types_and_row_order_are_kept(mariadb, run_query):
    mariadb.run("CREATE TABLE t (n int, instant timestamp, local datetime, price decimal(12, 8))")
    mariadb.run(
        "INSERT INTO t VALUES (1, NULL, NULL, NULL), (2, '2024-03-01 10:00', '2024-03-01 10:00', 0)"
    )
    frame = run_query(mariadb.url, "SELECT *, ':a 5%' AS text FROM t ORDER BY n DESC")
    instant, local = datetime(2024, 3, 1, 4, 30, tzinfo=UTC), datetime(2024, 3, 1, 10)
    assert frame.rows() == [
        (2, instant, local, "0.00000000", ":a 5%"),
        (1, None, None, None, ":a 5%"),
    ]


def test_a_mariadb_queue_has_times_in_utc(mariadb, write_batch):
    time = pl.Series([datetime(2024, 3, 1, 10, 0, 0, 5)]).dt.replace_time_zone("Europe/Paris")
    write_batch(mariadb, "n", pl.DataFrame({"time": time, "queued": [True]}))
    assert mariadb.run("SELECT * FROM queue") == [("n", datetime(2024, 3, 1, 9, 0, 0, 5), 1)]


@pytest.mark.parametrize("url", ["{url}", "${{DB}}"])
def test_a_wrong_mariadb_password_is_reported_without_it(mariadb, run_query, monkeypatch, url):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    monkeypatch.setenv("DB", mariadb.url.replace("${DB_PASSWORD}", "hunter2"))
    with pytest.raises(BadInput, match="Access denied") as raised:
        run_query(url.format(url=mariadb.url))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_lost_mariadb_connection_is_reported(mariadb, run_query):
    running = "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'"
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(run_query, mariadb.url, "SELECT SLEEP(20)")
        while not (connections := mariadb.run(running)) and not reading.done():
            time.sleep(0.02)
        mariadb.run(f"KILL {connections[0][0]}")
        with pytest.raises(BadInput, match=r"Lost connection|was killed") as raised:
            reading.result()
    assert "s3cr" not in "".join(traceback.format_exception(raised.value))


@pytest.fixture
def duckdb_file(tmp_path):
    path = tmp_path / "shop.duckdb"
    with duckdb.connect(path, config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(
            "CREATE TABLE orders AS FROM (VALUES ('007', TIMESTAMPTZ '2024-03-01 10:00:00+01'),"
            " ('008', TIMESTAMPTZ '2024-01-01 00:00:00+00')) t(id, time)"
        )
    return path


def test_a_duckdb_file_is_read_by_query_or_by_table(duckdb_file, run_query):
    expected = run_query("duckdb:///shop.duckdb", "FROM orders;").rows()
    assert expected[0] == ("007", datetime(2024, 3, 1, 9, tzinfo=UTC))
    assert read_table(duckdb_file).rows() == read_table(f"{duckdb_file}#orders").rows() == expected
    assert read_table(duckdb_file, since=Since("time", to_microseconds(0))).rows() == expected[:1]
    assert open_source(duckdb_file).list_paths() == [duckdb_file]
    with pytest.raises(BadInput, match="Did you mean 'orders'"):
        read_table(f"{duckdb_file}#order")


def test_duckdb_queries_files_beside_the_spec_and_installs_no_extension(run_query, tmp_path):
    pl.DataFrame({"a": [1, 2]}).write_parquet(tmp_path / "a.parquet")
    query = "SELECT max(a), current_setting('autoinstall_known_extensions') FROM 'a.parquet'"
    assert run_query("duckdb:///:memory:", query).rows() == [(2, False)]


@pytest.mark.parametrize(
    "query", ["DELETE FROM orders", "COPY orders TO '{}'", "FROM orders; COPY orders TO '{}'"]
)
def test_a_duckdb_query_is_read_only(duckdb_file, run_query, tmp_path, query):
    with pytest.raises(BadInput, match="not one SELECT"):
        run_query("duckdb:///shop.duckdb", query.format(tmp_path / "copy.csv"))
    assert list(tmp_path.iterdir()) == [duckdb_file]
