import os
import shutil
import sqlite3
from contextlib import closing, suppress

import numpy as np
import polars as pl
import pytest
from simulated import (
    FLEET,
    JOBS,
    NO_GENERATED_FEATURES,
    get_day,
    get_findings,
    launch_model,
    make_fleet,
    make_jobs,
    make_project,
    merge_spec,
    read_predictions,
)

from benchmarks.delivery import COOLDOWN_DAYS, Killed, list_violations, simulate_nights
from knownby import BadInput
from knownby.data.loading import load_dataset
from knownby.data.table_reading import TableInputs
from knownby.serving.prediction_log import read_served_inputs
from knownby.spec.parsing import parse_spec
from knownby.store.events import BatchEvent
from knownby.store.pruning import PruneEvent
from knownby.store.transaction import run_transaction

SPEC = merge_spec(JOBS, policy={"capacity": 3}, split={"folds": 2}, **NO_GENERATED_FEATURES)
ROWS = make_jobs()


@pytest.fixture(scope="module")
def launched_store(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("launched"), SPEC, ROWS)
    return launch_model(project, as_of=get_day(50, -1)).store


@pytest.fixture
def open_project(launched_store, tmp_path):
    """Return a function that opens a project in service since day 50, with a queue table."""
    shutil.copytree(launched_store, tmp_path / "store")

    def open_with(rows=ROWS, database="queue.db", **tables):
        queue = {"url": f"sqlite:///{tmp_path / database}"}
        return make_project(tmp_path, SPEC, rows, queue=queue, **tables)

    return open_with


def read_queue(directory):
    with closing(sqlite3.connect(directory / "queue.db")) as connection:
        return sorted(job for (job,) in connection.execute("SELECT job FROM knownby_queue"))


def read_output(path):
    return pl.read_csv(path, schema_overrides={"job": pl.String})


def list_queued(table):
    return sorted(table.filter("queued")["job"])


def select_day(day):
    return ROWS.slice(day * 12, 12)


def test_retry_delivers_the_failed_batch_within_the_capacity(open_project, tmp_path):
    out = tmp_path / "out.csv"
    with pytest.raises(BadInput, match="database"):
        open_project(database="absent/queue.db").score(out=out, as_of=get_day(50, 12))
    result = open_project().score(out=out, as_of=get_day(50, 23))
    assert read_output(out)["job"].equals(select_day(50)["job"])
    assert (result.rows, result.queued) == (12, 3)
    assert read_queue(tmp_path) == list_queued(read_output(out))


def test_kill_at_any_write_loses_and_repeats_nothing(open_project, tmp_path, monkeypatch):
    out, received = tmp_path / "out.csv", {}
    for sync_count in range(18):
        remaining = iter(range(sync_count if sync_count < 17 else 999))

        def count_or_kill(descriptor, remaining=remaining):
            if next(remaining, None) is None:
                raise Killed

        monkeypatch.setattr(os, "fsync", count_or_kill)
        with suppress(Killed):
            open_project().score(out=out, as_of=get_day(50 + sync_count, 23))
            assert not received.keys() & read_output(out)["job"]
            received |= dict(read_output(out).select("job", "queued").rows())
    assert sorted(received) == ROWS.slice(600, 18 * 12)["job"].to_list()
    assert read_queue(tmp_path) == sorted(job for job, queued in received.items() if queued)
    assert len(read_queue(tmp_path)) == 18 * 3


def test_fallback_rows_are_replaced_once_after_the_repair(open_project, tmp_path):
    out, columns = tmp_path / "out.csv", {"size": {"range": [-9, 9]}}
    is_broken = pl.col("at") >= get_day(50)
    broken = ROWS.with_columns(size=pl.col("size") + pl.when(is_broken).then(1e4).otherwise(0))
    for day in (52, 55):
        result = open_project(broken, columns=columns).score(as_of=get_day(day, 23))
        assert (result.fallback, result.rows) == (True, 36)
    repaired = open_project().score(out=out, as_of=get_day(56, 23))
    assert (repaired.ok, repaired.rows, set(read_output(out)["model"])) == (True, 84, {"M01"})
    assert read_queue(tmp_path) == list_queued(read_output(out))
    assert open_project().score(as_of=get_day(57, 23)).rows == 12


def test_late_row_is_scored_once_without_the_old_records(open_project, tmp_path):
    open_project(ROWS.remove(job="00605")).score(as_of=get_day(90))

    def prune_records(store):
        names = [event.record_file for event in store.list_events(BatchEvent)]
        return store.append(PruneEvent(names, as_of=0)).files

    for name in run_transaction(tmp_path / "store", 0, prune_records):
        (tmp_path / "store" / name).unlink()
    late = read_predictions(open_project().score(as_of=get_day(90, 1)))
    assert late.select("job", "queued").rows() == [("00605", False)]
    assert open_project().score(as_of=get_day(91)).rows == 12


def test_champion_with_another_id_delivers_no_row_again(open_project, tmp_path):
    open_project().score(as_of=get_day(60))
    without_id = SPEC | {"rows": {"time": "at"}}
    project = make_project(tmp_path, without_id, ROWS.drop("job"))
    project.run(resplit=True, as_of=get_day(60))
    project.promote(project.final(as_of=get_day(60)).model, override="No id.", as_of=get_day(60))
    result = project.score(as_of=get_day(61))
    assert (result.model, result.rows) == ("M02", 12)


def test_panel_file_adds_nothing_to_a_delivered_cutoff(tmp_path):
    fleet, queue = make_fleet(), {"url": f"sqlite:///{tmp_path / 'queue.db'}"}
    project = make_project(tmp_path, FLEET, **fleet, queue=queue)
    launch_model(project, as_of=get_day(120)).score(as_of=get_day(121, 3))
    content = (tmp_path / "queue.db").read_bytes()
    assert project.score(fleet["rows"].head(5), as_of=get_day(121, 3)).queued == 3
    assert (tmp_path / "queue.db").read_bytes() == content


def test_dead_table_issues_no_old_queue_and_fails(open_project, tmp_path):
    out, rows = tmp_path / "out.csv", ROWS.head(51 * 12)
    first = open_project(rows).score(out=out, as_of=get_day(51))
    content = out.read_bytes()
    assert open_project(rows).score(out=out, as_of=get_day(51)).to_dict() == first.to_dict()
    assert out.read_bytes() == content
    idle = open_project(rows).score(out=out, as_of=get_day(52))
    assert (idle.ok, idle.queued, read_output(out).height) == (True, 0, 0)
    stale = open_project(rows).score(as_of=get_day(54))
    assert (stale.ok, get_findings(stale, "fail")) == (False, {("stale", None)})
    tolerant = merge_spec(SPEC, rows={"max_age": "7d"})
    assert make_project(tmp_path, tolerant, rows).score(as_of=get_day(54)).ok


def test_duplicate_ids_take_one_slot(open_project, tmp_path):
    copies = select_day(50), select_day(50).with_columns(pl.col("at") + pl.duration(minutes=1))
    result = open_project(pl.concat([ROWS, *copies])).score(as_of=get_day(50, 23))
    assert len(set(read_queue(tmp_path))) == len(read_queue(tmp_path)) == 3
    assert ("duplicate_id", "job") in get_findings(result, "warn")


def test_past_time_uses_the_champion_of_that_time(open_project):
    project = open_project()
    first = project.score(as_of=get_day(55))
    project.promote(project.retrain(as_of=get_day(70)).model, override="Newer.", as_of=get_day(70))
    assert project.score(as_of=get_day(71)).model == "M02"
    again = project.score(as_of=get_day(55))
    assert (again.model, again.version, again.predictions) == ("M01", 1, first.predictions)
    assert project.score(as_of=get_day(60)).model == "M01"


def test_promotion_without_as_of_serves_an_earlier_time(open_project):
    project = open_project()
    project.promote(project.retrain(as_of=get_day(60)).model, override="Newer.")
    assert [project.score(as_of=get_day(day)).model for day in (55, 61)] == ["M01", "M02"]


def test_altered_file_is_neither_queued_nor_learned(open_project, tmp_path):
    project = open_project()
    queued = list_queued(read_predictions(project.score(as_of=get_day(50, 23))))
    altered = ROWS.slice(600, 24).with_columns(-pl.col("size"))
    assert project.score(altered, as_of=get_day(52)).queued == 6
    assert project.score(select_day(50), as_of=get_day(52)).queued == 3
    assert read_queue(tmp_path) == queued
    data = load_dataset(parse_spec(SPEC), TableInputs(tmp_path, ROWS))
    served = run_transaction(project.store, 0, lambda s: read_served_inputs(s, "P01", data))
    assert sorted(served["size"]) == sorted(select_day(50)["size"])


def test_file_rows_reach_the_queue_table_once_after_a_failure(open_project, tmp_path):
    with pytest.raises(BadInput, match="database"):
        open_project(database="absent/queue.db").score(select_day(50), as_of=get_day(51))
    open_project().score(as_of=get_day(51, 23))
    assert [int(job) // 12 for job in read_queue(tmp_path)] == [50] * 3 + [51] * 3


@pytest.mark.parametrize(
    ("policy", "threshold"),
    [({"threshold": 0.4}, 0.4), ({"false_alert_cost": 1, "miss_cost": 3}, 0.25)],
)
def test_edited_threshold_or_cost_applies_from_the_next_batch(open_project, policy, threshold):
    result = open_project(policy=policy | {"capacity": 12}).score(as_of=get_day(60))
    table = read_predictions(result)
    assert table["queued"].to_list() == (table["prediction"] >= threshold).to_list()
    assert ("spec_edit", None) not in get_findings(result)


def test_edited_min_recall_lowers_the_threshold(open_project):
    policy = {"capacity": 12, "false_alert_cost": 9, "miss_cost": 1, "min_recall": 0.8}
    table = read_predictions(open_project(policy=policy).score(as_of=get_day(99)))
    positives = table.join(ROWS, on="job").filter(late="late")
    assert positives["queued"].mean() == pytest.approx(0.8, abs=0.07)


def test_other_edit_is_named(open_project):
    result = open_project(columns={"size": {"delay": "1d"}}, model={"seed": 3}).score(
        as_of=get_day(51)
    )
    (finding,) = (f for f in result.findings if f["code"] == "spec_edit")
    assert finding["status"] == "warn"
    assert "in columns.size, model.seed," in finding["message"]


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0.2, [2, 2, 2, 2, 2]), (0.05, [0, 1, 0, 1, 1])]
)
def test_fraction_is_filled_and_never_exceeded(open_project, fraction, expected):
    project = open_project(policy={"capacity": fraction})
    tables = [read_predictions(project.score(as_of=get_day(day, 23))) for day in range(50, 55)]
    assert [table["queued"].sum() for table in tables] == expected
    assert all(
        table["queued"].equals(table["rank"] <= count)
        for table, count in zip(tables, expected, strict=True)
    )


@pytest.mark.parametrize("is_panel", [False, True])
def test_nights_with_faults_deliver_each_row_once(tmp_path, is_panel):
    outcome = simulate_nights(tmp_path, 25, is_panel=is_panel)
    assert list_violations(outcome) == []
    faults = ("killed", "failed_delivery", "missed", "edit", "fallback", "repaired")
    assert all(outcome.counts[fault] for fault in faults)
    if is_panel:
        days = pl.DataFrame(sorted(outcome.queue_table), ["unit", "day"], orient="row")
        assert np.nanmin(days.select(pl.col("day").diff().over("unit"))) == COOLDOWN_DAYS
