"""Real MariaDB and S3 servers on loopback. Import each fixture together with its `_server`."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pymysql
import pytest
from postgres import PASSWORD
from pyarrow import fs

ACCESS_KEY = "AKIDTESTER"
SECRET_KEY = "s3cr3tKey"


def find_program(name):
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        pytest.skip(f"{name} is not installed")
    return path


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_server(command, port, log_path, environment=None):
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            for _ in range(1200):
                with socket.socket() as probe:
                    if server.poll() is not None or not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            assert server.poll() is None, log_path.read_text()
            yield server
        finally:
            server.kill()


@dataclass(frozen=True)
class MariaDB:
    port: int

    @property
    def url(self):
        """The URL for a spec. The `mariadb` fixture sets the variable."""
        return f"mysql://tester:${{DB_PASSWORD}}@127.0.0.1:{self.port}/shop"

    def connect(self):
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="tester",
            password=PASSWORD,
            database="shop",
            autocommit=True,
            sql_mode="ANSI_QUOTES",
        )

    def run(self, sql):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())


@pytest.fixture(scope="session")
def mariadb_server(tmp_path_factory):
    program, port = find_program("mariadbd"), find_free_port()
    directory = tmp_path_factory.mktemp("mariadb")
    options = ["--no-defaults", f"--datadir={directory / 'data'}", f"--user={getpass.getuser()}"]
    options += ["--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0"]
    # Only the system tables are created: mariadb-install-db needs the client package too.
    share = Path(program).parents[1] / "share"
    if not (tables := sorted(share.glob("m*/m*_system_tables.sql"))):
        pytest.skip(f"MariaDB's system tables are not in {share}")
    (directory / "data").mkdir()
    bootstrap = f"CREATE DATABASE mysql;\nUSE mysql;\n{tables[0].read_text()}"
    command = [program, *options, "--bootstrap"]
    subprocess.run(command, input=bootstrap, text=True, check=True, capture_output=True)
    (directory / "init.sql").write_text(
        "CREATE DATABASE shop CHARACTER SET utf8mb4;\n"
        f"GRANT ALL ON shop.* TO tester@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
    )
    options += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]
    options += ["--skip-name-resolve", "--default-time-zone=+05:30"]
    options += [f"--init-file={directory / 'init.sql'}"]
    with run_server([program, *options], port, directory / "log"):
        yield MariaDB(port)


@pytest.fixture
def mariadb(mariadb_server, monkeypatch):
    """An empty database."""
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    for (table,) in mariadb_server.run("SHOW TABLES"):
        mariadb_server.run(f"DROP TABLE `{table}`")
    return mariadb_server


@dataclass(frozen=True)
class Bucket:
    name: str
    client: fs.S3FileSystem

    @property
    def url(self):
        return f"s3://{self.name}"

    def upload(self, directory):
        """Replace the bucket's objects with the files in `directory`."""
        self.client.delete_dir_contents(self.name)
        for path in filter(Path.is_file, directory.rglob("*")):
            with self.client.open_output_stream(
                f"{self.name}/{path.relative_to(directory)}"
            ) as file:
                file.write(path.read_bytes())


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    program, port = find_program("minio"), find_free_port()
    directory = tmp_path_factory.mktemp("minio")
    environment = {
        "HOME": str(directory),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [program, "server", "--quiet", f"--address=127.0.0.1:{port}", directory / "data"]
    with run_server(command, port, directory / "log", environment):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty bucket, with explicit credentials, and every endpoint on loopback."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": s3_server,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": s3_server,
        "AWS_METADATA_ENDPOINT": s3_server,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    client = fs.S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        region="us-east-1",
        endpoint_override=s3_server,
        allow_bucket_creation=True,
        retry_strategy=fs.AwsDefaultS3RetryStrategy(10),  # MinIO listens before it is ready.
    )
    client.create_dir("bucket")
    client.delete_dir_contents("bucket")
    return Bucket("bucket", client)
