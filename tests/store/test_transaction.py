import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from shutil import copytree

import pytest
from simulated import (
    JOBS,
    build_command,
    get_day,
    make_jobs,
    read_files,
    run_cli,
    run_process,
    write_project,
)

from knownby import Project, Refused
from knownby.store.events import DrillEvent
from knownby.store.ledger import FORMAT
from knownby.store.transaction import run_transaction

WRITER_SCRIPT = """
import sys
from pathlib import Path
from knownby.store.events import DrillEvent
from knownby.store.transaction import run_transaction
count = lambda store: store.append(DrillEvent("", len(store.list_events(DrillEvent)), 0, as_of=0))
for _ in range(25):
    run_transaction(Path(sys.argv[1]), 0, count)
"""


def read_ledger(directory):
    with closing(sqlite3.connect(directory / "ledger.sqlite")) as database:
        return database.execute("SELECT kind, as_of, body FROM events").fetchall()


def test_concurrent_writers_are_serialized(tmp_path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, tmp_path]) for _ in range(8)]
    assert [writer.wait() for writer in writers] == [0] * 8
    events = run_transaction(tmp_path, 0, lambda store: store.list_events(DrillEvent))
    assert [event.faults for event in events] == list(range(200))


def test_ledger_is_append_only_and_records_both_timestamps(tmp_path):
    run_transaction(tmp_path, 2, lambda store: store.append(DrillEvent("", 0, 0, as_of=1)))
    event = run_transaction(tmp_path, 9, lambda store: store.find_last(DrillEvent))
    assert (event.as_of, event.recorded_at) == (1, 2)
    with (
        closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database,
        pytest.raises(sqlite3.IntegrityError),
    ):
        database.execute("DELETE FROM events")


def test_newer_store_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(Refused, match=f"format {FORMAT + 1}, from a newer release"):
        Project(store=tmp_path).models()


LIFECYCLE = [
    ("run", 60),
    ("try features.history=false", 60),
    ("freeze", 60),
    ("final", 60),
    ("promote", 60),
    ("score", 70),
    ("retrain", 70),
    ("stage M02", 70),
    ("score", 80),
    ("monitor", 80),
    ("promote --override why", 80),
    ("rollback", 81),
]


class Killed(BaseException):
    pass


def test_commands_are_atomic_and_idempotent_when_killed_at_any_write(tmp_path, monkeypatch):
    spec = write_project(tmp_path, JOBS, make_jobs(), policy={"capacity": 2}, split={"folds": 2})
    reference_store, interrupted_store = tmp_path / "reference", tmp_path / "interrupted"
    fsync, kill_count = os.fsync, 0

    def run_step(command, day, store):
        return run_cli(*command.split(), "--spec", spec, "--store", store, "--as-of", get_day(day))

    for command, day in LIFECYCLE:
        assert run_step(command, day, reference_store).exit_code == 0
        for sync_limit in range(99):
            writes = iter(range(sync_limit))

            def sync_or_kill(file, writes=writes):
                if next(writes, None) is None:
                    raise Killed
                fsync(file)

            with monkeypatch.context() as patch:
                patch.setattr(os, "fsync", sync_or_kill)
                if run_step(command, day, interrupted_store).exit_code == 0:
                    break
                kill_count += 1
        assert run_step(command, day, interrupted_store).exit_code == 0
        assert read_ledger(interrupted_store) == read_ledger(reference_store)
    assert kill_count > len(LIFECYCLE)


@pytest.fixture(scope="module")
def spec_path(tmp_path_factory):
    spec = write_project(tmp_path_factory.mktemp("frozen"), JOBS, make_jobs())
    Project(spec).run()
    return spec


def test_process_killed_at_a_random_time_can_be_rerun(spec_path, tmp_path):
    stores = [
        copytree(spec_path.parent / ".knownby", tmp_path / name)
        for name in ("reference", "interrupted")
    ]
    start = time.monotonic()
    run_process("final", "--spec", spec_path, "--store", stores[0])
    duration, rng = time.monotonic() - start, random.Random(0)
    for signal_number in (signal.SIGKILL, signal.SIGINT) * 2:
        arguments = build_command("final", "--spec", spec_path, "--store", stores[1])
        with subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            time.sleep(duration * rng.uniform(0.4, 1))
            process.send_signal(signal_number)
            assert "Traceback" not in process.stderr.read()
    run_process("final", "--spec", spec_path, "--store", stores[1])
    assert read_ledger(stores[0]) == read_ledger(stores[1])


def test_full_disk_gives_a_clear_error_and_loses_no_data(spec_path, tmp_path):
    store = copytree(spec_path.parent / ".knownby", tmp_path / "store")
    before = read_ledger(store)
    process = subprocess.run(
        build_command("final", "--spec", spec_path, "--store", store),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert (process.returncode, process.stdout) == (1, "")
    assert "disk" in process.stderr
    assert "Traceback" not in process.stderr
    assert read_ledger(store) == before
    assert not list(store.rglob("*.tmp"))
    assert Project(spec_path, store=store).final().model == "M01"


def test_read_only_store_is_readable_and_refuses_writes(spec_path, tmp_path, monkeypatch):
    store = copytree(spec_path.parent / ".knownby", tmp_path / "store")
    before, connect = read_files(store), sqlite3.connect
    # File permissions do not bind the superuser, and SQLite's own read-only mode does.
    monkeypatch.setattr(
        sqlite3,
        "connect",
        lambda path, **options: connect(f"file:{path}?mode=ro", uri=True, **options),
    )
    assert run_cli("log", "--store", store).exit_code == 0
    refused = run_cli("freeze", "--spec", spec_path, "--store", store)
    assert refused.exit_code == 1
    assert "permissions" in refused.stderr
    assert before.items() <= read_files(store).items()


def write_two_files(store):
    names = [store.put_file(content, ".txt") for content in (b"a", b"b")]
    store.append(DrillEvent(" ".join(names), 0, 0, as_of=0))


def get_modes(directory):
    return {(p.is_dir(), p.stat().st_mode & 0o777) for p in (directory, *directory.rglob("*"))}


def test_new_store_is_private_and_shared_store_stays_shared(tmp_path):
    directory = tmp_path / "store"
    previous_umask = os.umask(0o022)
    try:
        run_transaction(directory, 0, write_two_files)
        assert get_modes(directory) == {(True, 0o700), (False, 0o600)}
        for path in (directory, *directory.rglob("*")):
            path.chmod(0o755 if path.is_dir() else 0o644)
        run_transaction(directory, 0, lambda store: store.publish_file("reports/page.html", b""))
        assert get_modes(directory) == {(True, 0o755), (False, 0o644)}
    finally:
        os.umask(previous_umask)


def test_directories_are_synced_after_the_renames_and_before_the_commit(tmp_path, monkeypatch):
    directory, synced = tmp_path / "parent" / "store", []

    def record_sync(descriptor):
        path = directory / "ledger.sqlite"
        assert not path.exists() or path.stat().st_size == 0
        synced.append((os.fstat(descriptor).st_ino, len(list(directory.glob("files/*.txt")))))

    monkeypatch.setattr(os, "fsync", record_sync)
    run_transaction(directory, 0, write_two_files)
    files_inode = (directory / "files").stat().st_ino
    assert [file_count for inode, file_count in synced if inode == files_inode] == [2]
    assert {p.stat().st_ino for p in (tmp_path, directory.parent, directory)} <= dict(synced).keys()


def test_unsupported_sqlite_version_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(Refused, match=r"needs SQLite 3\.37 or later.*has 3\.34\.1"):
        Project(store=tmp_path).models()


def test_locked_ledger_is_reported_and_can_be_interrupted(tmp_path):
    run_transaction(tmp_path, 0, write_two_files)
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        with subprocess.Popen(
            [sys.executable, "-c", WRITER_SCRIPT, tmp_path],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            assert "is locked by another process" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.stderr.read()
    assert len(read_ledger(tmp_path)) == 1
