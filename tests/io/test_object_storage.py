# ruff: noqa: F811
import socket
import sys
import threading
import tomllib
import traceback
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import ACCESS_KEY, SECRET_KEY, s3, s3_server  # noqa: F401
from simulated import make_jobs
from tables import to_microseconds

from knownby import Project
from knownby.errors import BadInput
from knownby.io.sources import Since, read_table

EVENTS = pl.DataFrame({"day": [date(2024, 1, 1), date(2024, 3, 1)], "n": [1, 2]})


@pytest.fixture(params=["events.parquet", "*.parquet", "delta"])
def url(request, s3, tmp_path):
    EVENTS.write_parquet(tmp_path / "events.parquet")
    EVENTS.write_delta(tmp_path / "delta")
    s3.upload(tmp_path)
    return f"{s3.url}/{request.param}"


def read_error(url, message):
    with pytest.raises(BadInput, match=message) as raised:
        read_table(url)
    text = "".join(traceback.format_exception(raised.value))
    assert not [secret for secret in (ACCESS_KEY, SECRET_KEY, "hunter2") if secret in text]


def test_a_table_is_read_from_a_url_or_its_path(url):
    assert read_table(url).equals(EVENTS)
    assert read_table(Path(url), since=Since("day", to_microseconds(0))).equals(EVENTS[1:])


def test_init_writes_the_url_into_the_spec(s3, tmp_path):
    make_jobs(100).write_parquet(tmp_path / "jobs.parquet")
    s3.upload(tmp_path)
    url, spec = f"{s3.url}/jobs.parquet", tmp_path / "knownby.toml"
    Project(spec).init(url, time="at", target="late", known_at="closed")
    assert tomllib.loads(spec.read_text())["rows"]["path"] == url


def test_parts_combine_as_local_files_do(s3, tmp_path):
    time = pa.array([datetime(2024, 3, 1, tzinfo=UTC)], pa.timestamp("ns", "+05:30"))
    parts = {"site=007": {"n": [1], "time": time}, "site=a%20b": {"n": [1.5], "added": ["x"]}}
    for name, columns in parts.items():
        (tmp_path / name).mkdir()
        pq.write_table(pa.table(columns), tmp_path / name / "part.parquet")
    (tmp_path / "_SUCCESS").write_text("done")
    s3.upload(tmp_path)
    frame = read_table(f"{s3.url}/**/*")
    assert frame["site"].to_list() == ["007", "a b"]
    assert frame.equals(read_table(tmp_path / "**/*"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.parquet", "(?i)not found"), ("*.parquet", "No file"), ("a", "no Delta table")],
)
def test_an_absent_object_is_reported(s3, name, message):
    read_error(f"{s3.url}/{name}", message)


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_credential_is_reported_without_it(url, monkeypatch, variable):
    monkeypatch.setenv(variable, "hunter2")
    read_error(url, "403 Forbidden.*AWS_SECRET_ACCESS_KEY")


def test_an_unset_credential_is_named_before_any_request(s3, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr(
        pl, "scan_parquet", lambda *args, **kwargs: pytest.fail("It sent a request.")
    )
    read_error(f"{s3.url}/a.parquet", "needs AWS_SECRET_ACCESS_KEY, which is not set")


def test_a_lost_connection_is_reported(url, monkeypatch):
    stopped = threading.Event()

    def drop_connections():
        while not stopped.is_set():
            with suppress(TimeoutError):
                listener.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(0.05)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        (thread := threading.Thread(target=drop_connections)).start()
        try:
            read_error(url, "cannot be read: .*error sending request")
        finally:
            stopped.set()
            thread.join()


def test_a_delta_table_names_its_missing_extra(s3, tmp_path, monkeypatch):
    (tmp_path / "_delta_log").mkdir()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    for location in (s3.url, tmp_path):
        read_error(location, "extra delta")


def test_another_scheme_is_rejected():
    read_error("ftp://127.0.0.1/a.parquet", "unsupported scheme ftp://")
