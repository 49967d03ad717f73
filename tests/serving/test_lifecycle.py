"""Edge-case tables, and lifecycle commands in an atypical order."""

import shutil
from pathlib import Path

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
    read_predictions,
)
from sklearn.metrics import roc_auc_score

from knownby import Refused


def launch_jobs_model(directory, rows, **tables):
    return launch_model(
        make_project(directory, JOBS, rows, **NO_GENERATED_FEATURES, **tables), as_of=get_day(50)
    )


def test_duplicate_ids_are_scored_once_and_joined_to_their_own_labels(tmp_path):
    rows = make_jobs().with_columns(pl.col("job").str.slice(3))
    project = launch_jobs_model(tmp_path, rows)
    batches = [read_predictions(project.score(as_of=get_day(n))) for n in (60, 70, 85, 92, 99)]
    assert [batch.height for batch in batches] == [120, 120, 180, 84, 84]
    result = project.monitor(as_of=get_day(102))
    served = rows.slice(601, 588).with_columns(pl.concat(batches)["prediction"]).tail(336)
    assert get_findings(result, "fail") == {("stale", None)}  # The table ends on day 100.
    assert result.labelled["scores"]["served"] == pytest.approx(
        roc_auc_score(served["late"] == "late", served["prediction"])
    )


def test_tied_timestamps_are_joined_to_their_own_labels_while_others_are_pending(tmp_path):
    rows = make_jobs().with_columns(
        pl.col("at").dt.truncate("1d"),
        pl.when(pl.int_range(pl.len()) % 12 > 0).then(pl.col("closed", "late")).name.keep(),
    )
    base = JOBS | {"rows": {"time": "at"}}
    project = launch_model(
        make_project(tmp_path, base, rows.drop("job"), **NO_GENERATED_FEATURES), as_of=get_day(50)
    )
    project.score(as_of=get_day(90))
    assert project.monitor(as_of=get_day(90)).labelled["scores"]["served"] > 0.75


def test_earlier_as_of_leaves_a_recorded_batch_intact(tmp_path):
    project = launch_jobs_model(tmp_path, make_jobs())
    complete = project.score(as_of=get_day(70))
    assert project.score(as_of=get_day(60)).rows == 120
    assert project.score(as_of=get_day(70)).predictions == complete.predictions
    assert project.score(as_of=get_day(71)).rows == 12


def test_empty_batch_overwrites_the_output_file(tmp_path):
    rows, output_path = make_jobs(), tmp_path / "queue.csv"
    project = launch_jobs_model(tmp_path, rows)
    project.score(rows.tail(30), out=output_path)
    columns = pl.read_csv(output_path).columns
    assert project.score(out=output_path, as_of=get_day(50)).rows == 0
    assert (pl.read_csv(output_path).height, pl.read_csv(output_path).columns) == (0, columns)
    assert project.score(rows.clear()).rows == 0


def test_fully_deferred_batch_has_an_empty_queue(tmp_path):
    rows = make_jobs().with_columns(shop=pl.int_range(pl.len()) % 9)
    base = JOBS | {"rows": JOBS["rows"] | {"entity": "shop"}}
    policy = {"capacity": 2, "cooldown": "2d"}
    project = launch_model(
        make_project(tmp_path, base, rows, **NO_GENERATED_FEATURES, policy=policy)
    )
    result = project.score(rows.tail(2).with_columns(size=None, crew=None, noise=None))
    assert (result.rows, result.deferred, result.queued) == (0, 2, 0)


def test_moved_store_serves_and_restores_deleted_predictions(tmp_path):
    tables = {"policy": {"capacity": 2}}
    before = read_predictions(
        launch_jobs_model(tmp_path / "old", make_jobs(), **tables).score(as_of=get_day(55))
    )
    shutil.move(tmp_path / "old", tmp_path / "new")
    shutil.rmtree(tmp_path / "new/store/predictions")
    again = make_project(
        tmp_path / "new", JOBS, make_jobs(), **NO_GENERATED_FEATURES, **tables
    ).score(as_of=get_day(55))
    assert (again.version, read_predictions(again).equals(before)) == (1, True)
    assert Path(again.cards_file).exists()


def test_restaging_keeps_the_evidence_and_the_gate_rule(tmp_path):
    rows = make_jobs()
    project = launch_jobs_model(tmp_path, rows, gate={"rows": 200, "min_gain": 0.01})
    project.stage(project.retrain(as_of=get_day(50)).model, as_of=get_day(50))
    project.score(as_of=get_day(60))
    row_count = project.promote(as_of=get_day(60)).rows
    loosened = make_project(tmp_path, JOBS, rows, **NO_GENERATED_FEATURES, gate={"alpha": 0.9})
    assert loosened.stage(canary=0.1, as_of=get_day(60)).rule["rows"] == 200
    assert loosened.promote(as_of=get_day(60)).rows == row_count > 0
    loosened.score(as_of=get_day(80))
    assert loosened.promote(as_of=get_day(80)).verdict == "tie"
    with pytest.raises(Refused, match="already"):
        loosened.stage("M02")


def test_canary_predictions_on_training_rows_are_not_counted(tmp_path):
    project = launch_jobs_model(tmp_path, make_jobs())
    project.stage(project.retrain(as_of=get_day(70)).model, canary=0.5, as_of=get_day(70))
    by_champion = read_predictions(project.score(as_of=get_day(69))).filter(model="M01").height
    assert project.monitor(as_of=get_day(75)).labelled["rows"] == by_champion


def test_challenger_with_invalid_inputs_or_files_is_skipped(tmp_path):
    rows = make_jobs()
    launch_jobs_model(tmp_path, rows, columns={"noise": {"use": False}})
    new_project = make_project(tmp_path, JOBS, rows, **NO_GENERATED_FEATURES)
    new_project.run(resplit=True, as_of=get_day(60))
    new_project.stage(new_project.final(as_of=get_day(60)).model, canary=0.5)
    assert new_project.score(rows.tail(100)).challenger == "M02"
    broken = new_project.score(rows.tail(100).with_columns(pl.col("noise") * 100))
    assert (broken.ok, broken.challenger) == (True, None)
    assert "noise" in {column for _, column in get_findings(broken, "warn")}
    for path in (new_project.store / "files").glob("*.json"):
        if b'"learner"' in path.read_bytes() and b'"noise"' in path.read_bytes():
            path.unlink()
    assert set(read_predictions(new_project.score(rows.tail(100)))["model"]) == {"M01"}


def test_rescoring_a_repaired_batch_includes_its_rows_in_retraining(tmp_path):
    rows = make_jobs()
    project = launch_jobs_model(tmp_path, rows)
    broken = rows.with_columns(pl.col("size") * 100)
    assert (
        make_project(tmp_path, JOBS, broken, **NO_GENERATED_FEATURES)
        .score(as_of=get_day(60))
        .fallback
    )
    assert project.retrain(as_of=get_day(60)).skipped == 120
    project.score(as_of=get_day(60))
    assert project.retrain(as_of=get_day(60)).skipped == 0


def test_monitor_uses_the_first_model_of_the_champion_plan(tmp_path):
    project = launch_jobs_model(tmp_path, make_jobs())
    project.run(resplit=True, as_of=get_day(60))
    project.promote(project.final(as_of=get_day(60)).model, override="a new round")
    project.promote(project.retrain(as_of=get_day(70)).model, override="newer")
    assert "first model" in project.monitor(as_of=get_day(90)).labelled["scores"]


def test_label_delay_override_does_not_expose_holdout_labels(tmp_path):
    rows = make_jobs().with_columns(closed=pl.col("at") + pl.duration(days=10))
    flipped = pl.col("late").replace({"late": "fine", "fine": "late"})
    poisoned = rows.with_columns(
        late=pl.when(pl.col("closed") > get_day(80)).then(flipped).otherwise("late")
    )
    clean, other = (
        make_project(tmp_path, JOBS, table, **NO_GENERATED_FEATURES)
        .replay(0.5, "never", label_delay="1h")
        .policies
        for table in (rows, poisoned)
    )
    assert clean == other


def test_undefined_score_does_not_break_reports(tmp_path):
    rows = make_jobs().with_columns(
        late=pl.when(pl.col("at") < get_day(80)).then("late").otherwise(pl.lit("fine"))
    )
    project = make_project(tmp_path, JOBS, rows, **NO_GENERATED_FEATURES)
    assert project.final().score is None
    assert project.explain(seeds=2).lowest is None
    assert all(map(repr, (project.repeat(seeds=2), project.report(dossier=True), project.drill())))
