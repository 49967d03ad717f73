import os
import stat

import polars as pl
import pytest
from simulated import (
    JOBS,
    get_day,
    launch_model,
    make_jobs,
    merge_spec,
    read_files,
    run_cli,
    write_project,
)

from knownby import BadInput, Project


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    launch_model(Project(write_project(directory, JOBS, make_jobs(600))), as_of=get_day(40))
    make_jobs(600).tail(5).write_csv(directory / "batch.csv")
    (directory / "symlink.csv").symlink_to("rows.csv")
    (directory / "hardlink.csv").hardlink_to(directory / "rows.csv")
    (directory / "spec.csv").symlink_to("knownby.toml")
    (directory / "ledger.csv").hardlink_to(directory / ".knownby/ledger.sqlite")
    (directory / "loop.csv").symlink_to("loop.csv")
    (directory / "directory.csv").mkdir()
    return directory


@pytest.mark.parametrize(
    ("command", "out", "message"),
    [
        ("score", "rows.csv", "the input"),
        ("score batch.csv", "batch.csv", "the input"),
        ("features", "directory.csv/../rows.csv", "the input"),
        ("features", "symlink.csv", "the input"),
        ("log", "hardlink.csv", "the input"),
        ("log", "spec.csv", "the input"),
        ("log", ".knownby/reports/run.html", "inside the store"),
        ("score", "ledger.csv", "inside the store"),
        ("export", ".knownby/model", "inside the store"),
        ("export", "directory.csv", "already exists"),
        ("score", "out.txt", "which format"),
        ("score", "rows.csv/out.csv", "cannot be written"),
        ("score", "directory.csv", "cannot be written"),
        ("score", "loop.csv", "cannot be written"),
    ],
)
def test_a_bad_output_is_rejected_before_any_write(command, out, message, directory, monkeypatch):
    monkeypatch.chdir(directory)
    before = read_files(directory)
    result = run_cli(*command.split(), "--out", out)
    assert result.exit_code == 2
    assert message in result.stderr
    assert read_files(directory) == before


@pytest.mark.parametrize(
    ("location", "out"),
    [
        ({"path": "parts/*.csv"}, "parts/new.csv"),
        ({"path": "parts/**/*.csv"}, "parts/a/b/new.csv"),
        ({"path": "parts/*/*.csv"}, "elsewhere/new.csv"),
        ({"url": "sqlite:///${DATABASE}", "query": "SELECT 1"}, "database.csv"),
    ],
)
def test_a_future_glob_match_or_a_database_is_an_input(location, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATABASE", "events.db")
    (tmp_path / "parts").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "parts/link").symlink_to("../elsewhere")
    (tmp_path / "database.csv").symlink_to("events.db")
    project = Project(merge_spec(JOBS, sources={"events": {"time": "at", **location}}))
    with pytest.raises(BadInput, match="the input"):
        project.log(out)
    project.log("parts/log.html")
    assert (tmp_path / "parts/log.html").is_file()


def test_a_link_is_followed_and_the_file_keeps_its_permissions(directory, tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.touch()
    target.chmod(0o640)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(target, *owner)
    link.symlink_to(target)
    Project(directory / "knownby.toml").score(directory / "batch.csv", out=link)
    assert link.is_symlink()
    assert pl.read_csv(target).height == 5
    status = target.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)
