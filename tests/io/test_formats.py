"""Arrow-compatible objects, JSON Lines and Delta tables."""

import gzip
import weakref
from compression import zstd
from datetime import UTC, date, datetime

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from arro3.core import RecordBatchReader
from deltalake import DeltaTable
from simulated import JOBS, launch_model, make_jobs, make_project, read_predictions
from tables import to_microseconds

from knownby.errors import BadInput
from knownby.io import limits
from knownby.io.arrow import read_arrow
from knownby.io.outputs import validate_output
from knownby.io.sources import Since, open_source, read_table

TABLE = pa.table({"id": ["007", None], "n": [1, 2]})


class Stream:
    """It has nothing but the interface, and is empty after one read."""

    def __init__(self, table):
        self.reader = table.to_reader()

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


@pytest.fixture
def connection():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        yield connection


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pa.Table.to_reader,
        lambda t: t.to_batches()[0],
        RecordBatchReader.from_arrow,
        Stream,
    ],
)
def test_an_arrow_object_can_be_read_repeatedly(convert):
    table = convert(TABLE)
    assert read_table(table).rows() == read_table(table).rows() == [("007", 1), (None, 2)]


def test_the_rows_of_a_stream_are_released_with_it():
    stream = Stream(TABLE)
    rows = weakref.ref(read_arrow(stream, "the frame"))
    assert rows() is not None
    del stream
    assert rows() is None


def test_a_stream_that_fails_never_gives_its_remaining_rows():
    def generate_batches():
        yield from TABLE.to_batches()
        raise OSError("Connection reset")

    stream = pa.RecordBatchReader.from_batches(TABLE.schema, generate_batches())
    for message in ("Connection reset", "first read"):
        with pytest.raises(BadInput, match=message):
            read_table(stream)


def test_an_arrow_timestamp_may_have_any_unit_and_a_fixed_offset():
    time = datetime(2024, 3, 1, tzinfo=UTC)
    assert (
        read_table(pa.table({"at": pa.array([time], pa.timestamp("s", "+05:30"))})).item() == time
    )


def test_a_duckdb_relation_is_run_again_for_each_read(connection):
    connection.execute("CREATE TABLE t AS SELECT 1 AS n")
    relation = connection.sql("FROM t")
    assert read_table(relation)["n"].to_list() == [1]
    connection.execute("INSERT INTO t VALUES (2)")
    assert read_table(relation)["n"].to_list() == [1, 2]
    connection.close()
    with pytest.raises(BadInput, match="closed"):
        read_table(relation)


def test_infinite_duckdb_times_are_missing(connection):
    relation = connection.sql("SELECT 'infinity'::date, '-infinity'::timestamp, DATE '9999-12-31'")
    assert read_table(relation).rows() == [(None, None, date(9999, 12, 31))]


def test_a_stream_serves_several_commands_and_new_rows_come_in_any_format(tmp_path, connection):
    rows = make_jobs(500)
    project = launch_model(make_project(tmp_path, JOBS, Stream(rows[:480].to_arrow())))
    new = rows[480:].drop("late", "closed")
    new.write_ndjson(tmp_path / "new.jsonl")
    new.write_delta(tmp_path / "new")
    expected = read_predictions(project.score(new))["prediction"]
    for file in (connection.from_arrow(new.to_arrow()), tmp_path / "new.jsonl", tmp_path / "new"):
        assert read_predictions(project.score(file))["prediction"].equals(expected)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [(".jsonl", bytes), (".NDJSON.gz", gzip.compress), (".jsonl.zst", zstd.compress)],
)
def test_json_lines_take_their_types_from_all_rows(tmp_path, suffix, compress):
    lines = b'{"id": "007", "n": 1}\n' * 200 + b'\n{"n": 1.5, "id": 8, "late": true}'
    (tmp_path / f"a{suffix}").write_bytes(compress(lines))
    (tmp_path / f"empty{suffix}").write_bytes(compress(b""))
    assert read_table(tmp_path / f"*{suffix}")[-2:].rows() == [("007", 1, None), ("8", 1.5, True)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"a": 1}\n{"a": ', "corrupt, truncated"),
        (b"[1, 2]", "corrupt, truncated"),
        (zstd.compress(b'{"a": 1}\n')[:-3], "corrupt, truncated"),
        (b'{"a": {"b": 1}}', "Column 'a' .* not supported"),
        (zstd.compress(b'{"a": 1}\n' * 10_000), "decompresses to more than"),
    ],
)
def test_invalid_json_lines_are_rejected(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(limits, "SMALL_FILE_BYTES", 1000)
    (tmp_path / "a.jsonl").write_bytes(data)
    with pytest.raises(BadInput, match=message):
        read_table(tmp_path / "a.jsonl")


def test_a_delta_table_gives_its_newest_version(tmp_path):
    days = [date(2024, 1, 1), date(2024, 3, 1), date(2024, 3, 2)]
    frame, path = pl.DataFrame({"day": days, "site": ["007", "007", "8"]}), tmp_path / "table"
    frame.write_delta(path, delta_write_options={"partition_by": ["site"]})
    DeltaTable(path).delete("site = '8'")
    assert read_table(path).equals(frame[:2])
    assert read_table(path, since=Since("day", to_microseconds(0))).equals(frame[1])
    with pytest.raises(BadInput, match="add to the input"):
        validate_output(path / "a.csv", None, open_source(path).list_paths(), tmp_path / "store")
    next(path.glob("site=007/*.parquet")).unlink()
    with pytest.raises(BadInput, match=r"Delta table .* cannot be read"):
        read_table(path)
