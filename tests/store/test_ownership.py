import shutil
from pathlib import Path

import pytest
from simulated import JOBS, make_jobs, merge_spec, read_files, run_cli, write_project

from knownby import BadInput, Project


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = write_project(tmp_path_factory.mktemp("template"), JOBS, make_jobs(400))
    Project(path).run()
    return path.parent


@pytest.fixture
def spec_path(template, tmp_path):
    return shutil.copytree(template, tmp_path / "copy") / "knownby.toml"


def replace_target(path):
    path.write_text(path.read_text().replace('column = "late"', 'column = "crew"'))


@pytest.mark.parametrize("command", ["run", "score", "audit", "log", "models"])
def test_a_second_spec_in_the_directory_is_refused(command, spec_path):
    other_spec_path = spec_path.copy(spec_path.with_name("second.toml"))
    before = read_files(spec_path.parent)
    result = run_cli(command, "--spec", other_spec_path)
    assert result.exit_code == 2
    assert "belongs to knownby.toml" in result.stderr
    assert "--store" in result.stderr
    assert read_files(spec_path.parent) == before


def test_an_edited_spec_keeps_its_store(spec_path):
    replace_target(spec_path)
    assert len(Project(spec_path).log().experiments) == 1


def test_a_renamed_spec_becomes_the_owner_at_its_next_event(spec_path):
    renamed = spec_path.rename(spec_path.with_name("renamed.toml"))
    before = read_files(spec_path.parent)
    assert len(Project(renamed).log().experiments) == 1
    assert read_files(spec_path.parent) == before
    Project(renamed).freeze()
    with pytest.raises(BadInput, match=r"belongs to renamed\.toml"):
        Project(renamed.copy(spec_path)).log()


def test_an_explicit_store_is_shared_only_for_the_same_target(spec_path):
    other_spec_path = spec_path.copy(spec_path.with_name("second.toml"))
    project = Project(other_spec_path, store=spec_path.with_name(".knownby"))
    project.freeze()
    assert len(Project(spec_path).log().experiments) == 1
    replace_target(other_spec_path)
    with pytest.raises(BadInput, match="predicts 'late'"):
        project.run()


def test_dict_specs_are_identified_by_their_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Project(JOBS, rows=make_jobs(400)).run()
    assert len(Project(merge_spec(JOBS, model={"seed": 1})).log().experiments) == 1
    with pytest.raises(BadInput, match=r"different \[target\] column.*--store"):
        Project(merge_spec(JOBS, target={"column": "crew"}), rows=make_jobs(400)).run()


def test_a_store_without_an_owner_belongs_to_the_spec_closest_to_its_model(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1") / "all-events.zip", tmp_path)
    other_spec_path = tmp_path / "knownby.toml"
    spec_path = other_spec_path.copy(tmp_path / "first.toml")
    other_spec_path.write_text(other_spec_path.read_text().replace("rows.csv", "other.csv"))
    with pytest.raises(BadInput, match=r"belongs to first\.toml"):
        Project(other_spec_path).score()
    assert Project(spec_path).models().champion == "M01"
