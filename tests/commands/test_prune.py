import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from simulated import JOBS, get_day, launch_model, make_jobs, make_project, read_files

from knownby import BadInput, Refused
from knownby.commands import prune

NOW = get_day(92)


def open_project(directory):
    return make_project(directory, JOBS, make_jobs(), split={"folds": 2}, policy={"capacity": 0.5})


@pytest.fixture(scope="module")
def served_directory(tmp_path_factory):
    """M01 to M04 were champions in turn, and M05 is in a trial that began on day 70."""
    project = launch_model(open_project(directory := tmp_path_factory.mktemp("p")), get_day(40))
    for as_of in map(get_day, (45, 50, 55)):
        project.score(as_of=as_of)
        project.promote(project.retrain(as_of=as_of).model, override="newer", as_of=as_of)
    project.stage(project.retrain(as_of=get_day(70)).model, as_of=get_day(70))
    project.score(as_of=get_day(75))
    project.score(as_of=get_day(90))
    return directory


@pytest.fixture
def project(served_directory, tmp_path):
    return open_project(shutil.copytree(served_directory, tmp_path / "copy"))


def test_old_files_are_deleted_and_commands_work_or_name_the_cause(project):
    before, trial = read_files(project.store), project.promote(as_of=NOW).to_dict()
    result = project.prune(keep="1d", as_of=NOW)
    deleted = before.keys() - read_files(project.store).keys()
    assert (result.files, result.bytes) == (len(deleted), sum(len(before[p]) for p in deleted))
    assert result.kept_models == ["M01", "M03", "M04", "M05"]
    assert {path.suffix for path in deleted} == {".csv", ".json", ".parquet"}
    assert project.prune(keep="1d", as_of=NOW).files == 0
    assert project.promote(as_of=NOW).to_dict() == trial
    assert project.score(as_of=NOW).rows == 24
    assert project.monitor(as_of=NOW).labelled["scores"]["first model"] > 0.5
    assert project.verify(as_of=NOW).ok
    assert Path(project.final(as_of=NOW).predictions).exists()
    assert len(project.report(dossier=True).models) == 5
    for command in (project.rollback, project.verify):
        with pytest.raises(Refused, match="was pruned"):
            command("M02", as_of=NOW)
    assert project.retrain(force=True, as_of=NOW).model == "M06"
    assert project.rollback(as_of=NOW).champion == "M03"
    assert project.nightly(as_of=get_day(93)).ok


def test_newer_files_stay(project):
    assert project.prune(keep="60d", as_of=NOW).files == 0
    with pytest.raises(BadInput, match="--keep: 'long' is not a duration"):
        project.prune(keep="long")


def test_interrupted_prune_is_completed_by_the_next(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            project.prune(keep="1d", as_of=NOW)
    assert project.verify("M02", as_of=NOW).ok
    assert project.prune(keep="1d", as_of=NOW).files > 0


def test_model_that_is_restored_during_a_prune_stays(project, monkeypatch):
    lock_store = prune.lock_store

    def restore_then_lock(*arguments):
        project.rollback("M02", as_of=NOW)
        return lock_store(*arguments)

    monkeypatch.setattr(prune, "lock_store", restore_then_lock)
    assert project.prune(keep="1d", as_of=NOW).files > 0
    assert project.verify("M02", as_of=NOW).ok


def test_files_behind_a_symbolic_link_stay(project, tmp_path):
    outside = (project.store / "predictions").rename(tmp_path / "outside")
    (project.store / "predictions").symlink_to(outside)
    before = read_files(outside)
    assert project.prune(keep="1d", as_of=NOW).files > 0
    assert read_files(outside) == before
