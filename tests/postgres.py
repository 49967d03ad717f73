"""A real PostgreSQL server on loopback. Import the fixtures `postgres` and `postgres_server`."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

PASSWORD = "s3cr@t/p:ss%word"


@dataclass(frozen=True)
class Database:
    port: int

    @property
    def url(self):
        """The URL for a spec. The `postgres` fixture sets the variable."""
        return f"postgresql://tester:${{DB_PASSWORD}}@127.0.0.1:{self.port}/postgres"

    def connect(self):
        return pytest.importorskip("psycopg").connect(
            host="127.0.0.1",
            port=self.port,
            dbname="postgres",
            user="tester",
            password=PASSWORD,
            autocommit=True,
        )

    def run(self, sql):
        with self.connect() as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None


@contextmanager
def start_postgres():
    pytest.importorskip("psycopg")
    candidates = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not candidates[0]:
        pytest.skip("no PostgreSQL server is installed")
    bin_directory = Path(candidates[0]).parent
    # PostgreSQL refuses to run as root, and no other user may enter pytest's own directories.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:

        def run_program(program, *options):
            command = [bin_directory / program, "-D", "data", *options]
            subprocess.run(command, cwd=directory, user=user, check=True, capture_output=True)

        if user:
            shutil.chown(directory, user)
        Path(directory, "password").write_text(PASSWORD)
        Path(directory, "password").chmod(0o644)
        options = "-N -Utester -Ascram-sha-256 --pwfile=password -EUTF8 --no-locale"
        run_program("initdb", *options.split())
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=Asia/Kolkata"
        run_program("pg_ctl", "-l", "log", "-o", settings, "start")
        try:
            yield Database(port)
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(scope="session")
def postgres_server():
    with start_postgres() as database:
        yield database


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """An empty database."""
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    postgres_server.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return postgres_server
