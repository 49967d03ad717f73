import json
import sqlite3
import subprocess
import sys
from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulated import (
    FLEET,
    JOBS,
    NO_GENERATED_FEATURES,
    get_day,
    launch_model,
    make_fleet,
    make_jobs,
    make_project,
    merge_spec,
    read_files,
    run_cli,
    write_project,
)

from knownby import BadInput, Project, clock
from knownby.io.timestamps import parse_timestamp

assert_identical = partial(assert_frame_equal, check_exact=True)
ROWS = make_jobs(400).with_columns(job="=" + pl.col("job"))
NEW_ROWS = ROWS.tail(40).reverse().drop("late", "closed")
SPEC = merge_spec(JOBS, rows={"entity": "crew", "timezone": "Asia/Kolkata"}, split={"folds": 2})


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    """The path of a spec, the result of its `final`, and the predictions before its promotion."""
    spec = write_project(tmp_path_factory.mktemp("predict"), SPEC, ROWS)
    project = Project(spec)
    result = project.final(as_of=get_day(30))
    unpromoted = project.predict(NEW_ROWS).table
    project.promote(as_of=get_day(30))
    return spec, result, unpromoted


def test_predict_equals_score_and_leaves_the_store_unchanged(tested, tmp_path):
    spec, _, unpromoted = tested
    project, out = Project(spec), tmp_path / "out.parquet"
    NEW_ROWS.write_csv(tmp_path / "new.csv")
    before = read_files(project.store)
    process = run_cli("predict", tmp_path / "new.csv", "--out", out, "--spec", spec, "--json")
    loaded = project.load_model().predict(NEW_ROWS.to_pandas())
    assert read_files(project.store) == before
    printed, scored = json.loads(process.stdout), project.score(NEW_ROWS)
    assert (process.exit_code, printed["model"], printed["rows"]) == (0, "M01", 40)
    assert printed["findings"] == scored.findings
    assert loaded["job"].equals(NEW_ROWS["job"])
    for table in (pl.read_parquet(out), loaded, unpromoted):
        assert_identical(table, scored.table)


def test_predict_falls_back_as_score_does(tested):
    project, broken = Project(tested[0]), ROWS.tail(150).with_columns(pl.col("size") * 1000)
    predicted, scored = project.predict(broken, contributions=True), project.score(broken)
    assert (predicted.ok, predicted.fallback) == (False, scored.fallback)
    assert_identical(predicted.table[scored.table.columns], scored.table)


def test_predict_works_on_a_read_only_ledger(tested, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **kw: connect(f"file:{path}?mode=ro", uri=True, **kw)
    )
    assert_identical(Project(tested[0]).predict(NEW_ROWS, model="M01").table, tested[2])


def test_stored_final_result_has_the_same_table(tested):
    stored = Project(tested[0]).final(as_of=get_day(30))
    assert stored.stored
    assert "load_table" not in stored
    assert_identical(stored.table, tested[1].table)


def test_empty_and_invalid_input(tested):
    model = Project(tested[0]).load_model()
    empty, full = (model.predict(NEW_ROWS.head(n), contributions=True) for n in (0, 1))
    assert (empty.height, empty.schema) == (0, full.schema)
    assert model.estimator is None
    with pytest.raises(BadInput, match="no column 'size'"):
        model.predict(NEW_ROWS.drop("size"))
    with pytest.raises(BadInput, match="no model 'M07'"):
        Project(tested[0]).load_model("M07")


def test_history_is_a_snapshot_until_refresh(tested, tmp_path, monkeypatch):
    spec = write_project(tmp_path, SPEC, ROWS.head(300))
    project, expected = Project(spec, store=tested[0].parent / ".knownby"), tested[2]["prediction"]
    with monkeypatch.context() as patch:
        loaded_at = parse_timestamp(get_day(28), "UTC", argument_name="the time")
        patch.setattr(clock, "get_wall_clock", lambda: loaded_at)
        model = project.load_model()
        with pytest.raises(BadInput, match="cannot be predicted as of"):
            model.predict(NEW_ROWS)
    stale = model.predict(NEW_ROWS)["prediction"]
    assert not stale.equals(expected)
    # Labelled rows of the frame are history for its later rows.
    assert model.predict(ROWS.tail(100).reverse())["prediction"].head(40).equals(expected)
    ROWS.write_csv(tmp_path / "rows.csv")
    assert model.predict(NEW_ROWS)["prediction"].equals(stale)
    model.refresh()
    assert model.predict(NEW_ROWS)["prediction"].equals(expected)
    assert model.predict(NEW_ROWS.head(1))["prediction"].item() == expected[0]


def test_new_process_predicts_with_an_estimator_and_imports_little(tmp_path):
    model = {"estimator": "sklearn.naive_bayes.GaussianNB", "calibration": "none"}
    project = Project(write_project(tmp_path, SPEC | NO_GENERATED_FEATURES, ROWS, model=model))
    project.final()
    arguments = "-X", "importtime", "-m", "knownby", "predict", "rows.csv", "--out", "out.parquet"
    process = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "skops.io._persist" in imported
    assert not imported & {"optuna", "sklearn.manifold._t_sne"}
    loaded = project.load_model()
    assert type(loaded.estimator).__name__ == "GaussianNB"
    assert_identical(pl.read_parquet(tmp_path / "out.parquet"), loaded.predict(ROWS))


def test_panel_predictions_respect_the_cooldown_of_service(tmp_path):
    fleet = make_fleet(10, 70)
    tables = {"policy": {"cooldown": "3d"}, "split": {"folds": 2}, "features": {"history": False}}
    project = launch_model(make_project(tmp_path, FLEET, **fleet, **tables), get_day(60))
    delivered = project.nightly(out=tmp_path / "queue.parquet", as_of=get_day(61, 3))
    assert_identical(delivered.table, pl.read_parquet(tmp_path / "queue.parquet"))
    loaded = project.load_model(as_of=get_day(62, 3)).predict(fleet["rows"])
    assert loaded["resting"].any()
    assert_identical(loaded, project.score(fleet["rows"], as_of=get_day(62, 3)).table)
