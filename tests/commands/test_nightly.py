import shutil

import polars as pl
import pytest
from simulated import (
    JOBS,
    NO_GENERATED_FEATURES,
    get_day,
    get_findings,
    launch_model,
    make_jobs,
    make_project,
    run_cli,
    write_project,
)

from knownby import Project

TABLES = {"split": {"test": 0}, "retrain": {"every": "7d"}, **NO_GENERATED_FEATURES}
ROWS = make_jobs(4800, every=1)
IS_OLD = pl.col("at") < get_day(55)


def open_project(directory, rows=ROWS, **tables):
    return make_project(directory, JOBS, rows, **TABLES | tables)


@pytest.fixture(scope="module")
def launched_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("launched")
    launch_model(open_project(directory), get_day(60))
    return directory


@pytest.fixture
def directory(launched_directory, tmp_path):
    return shutil.copytree(launched_directory, tmp_path / "copy")


def list_actions(result):
    return [(entry["action"], entry["model"]) for entry in result.actions]


def test_valid_refit_serves_from_the_next_batch(directory):
    project = open_project(directory)
    quiet = project.nightly(as_of=get_day(61))
    assert (quiet.ok, quiet.action, quiet.champion, quiet.rows) == (True, None, "M01", 25)
    due = project.nightly(as_of=get_day(67))
    assert list_actions(due) == [("retrain", "M02"), ("promote", "M02")]
    assert (due.ok, due.model, due.champion, due.shadow) == (True, "M01", "M02", "M01")
    repeated = project.nightly(as_of=get_day(67))
    assert (repeated.action, repeated.predictions) == (None, due.predictions)
    assert project.nightly(as_of=get_day(68)).model == "M02"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda rows: rows.remove(IS_OLD & (pl.col("at") < get_day(45))), "rows that the champion"),
        (
            lambda rows: rows.with_columns(
                size=pl.when(IS_OLD).then(pl.col("size") * 100).otherwise("size")
            ),
            "have changed (size)",
        ),
        (
            lambda rows: rows.with_columns(
                late=pl.when(IS_OLD).then("late").otherwise(pl.lit("fine"))
            ),
            "new labels in a row are equal",
        ),
        (
            lambda rows: rows.with_columns(
                late=pl.when(IS_OLD).then(pl.lit("fine")).otherwise("late")
            ),
            "labels that the champion learned have changed",
        ),
    ],
)
def test_refit_on_a_broken_table_does_not_serve_until_it_is_repaired(directory, damage, cause):
    broken = open_project(directory, damage(ROWS)).nightly(as_of=get_day(67))
    assert (broken.ok, broken.champion) == (False, "M01")
    assert cause in next(f["message"] for f in broken.findings if f["code"] == "refit")
    project = open_project(directory)
    project.retrain(force=True, as_of=get_day(68))
    repaired = project.nightly(as_of=get_day(68))
    assert (repaired.champion, repaired.challenger) == ("M03", None)
    assert ("refit", None) not in get_findings(repaired)


def test_harmful_refit_is_rolled_back(tmp_path):
    is_anomalous = pl.col("at").is_between(get_day(30), get_day(60))
    rows = ROWS.with_columns(size=pl.when(is_anomalous).then(-pl.col("size")).otherwise("size"))
    project = open_project(tmp_path, rows, retrain={"every": "30d", "window": "28d"})
    launch_model(project, get_day(30))
    assert project.nightly(as_of=get_day(60)).champion == "M02"
    result = project.nightly(as_of=get_day(72))
    assert list_actions(result) == [("rollback", "M02")]
    assert (result.champion, result.shadow) == ("M01", None)
    assert project.nightly(as_of=get_day(73)).action is None


def test_new_plan_stays_in_its_trial_while_refits_replace_the_champion(directory):
    project = open_project(directory, columns={"noise": {"use": False}})
    project.run(resplit=True, as_of=get_day(62))
    project.stage(project.final(as_of=get_day(62)).model, as_of=get_day(62))
    nights = [project.nightly(as_of=get_day(day)) for day in (67, 74)]
    assert [(n.champion, n.challenger) for n in nights] == [("M03", "M02"), ("M04", "M02")]
    assert project.promote(as_of=get_day(74))["rows"] > 7 * 24


def test_shadow_refits_pass_their_evidence_on_and_never_block_the_schedule(tmp_path):
    rows = ROWS.with_columns(size=pl.when(IS_OLD).then("size").otherwise(-pl.col("size")))
    tables = {"gate": {"refit": "shadow"}, "retrain": {"every": "21d", "window": "21d"}}
    project = launch_model(open_project(tmp_path, rows, **tables), get_day(55))
    nights = [list_actions(project.nightly(as_of=get_day(day))) for day in (76, 97, 118, 139)]
    assert nights[:2] == [[("retrain", name), ("stage", name)] for name in ("M02", "M03")]
    assert {("promote", "M03"), ("promote", "M04")} & {*nights[2], *nights[3]}


def test_failed_step_gives_status_1_and_the_other_steps_run(directory):
    spec = write_project(directory, JOBS, ROWS, **TABLES, queue={"url": "sqlite:///absent/q.db"})
    store = directory / "store"
    run = run_cli("nightly", "--spec", spec, "--store", store, "--as-of", get_day(67))
    assert run.exit_code == 1
    assert "score failed" in run.stdout
    assert Project(spec, store).models().champion == "M02"
