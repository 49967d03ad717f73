import re
from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp
from simulated import (
    JOBS,
    get_day,
    get_findings,
    launch_model,
    make_jobs,
    make_project,
    read_predictions,
)
from sklearn.metrics import roc_auc_score

from knownby.commands.status import collect_status
from knownby.findings import Finding
from knownby.serving.batch_statistics import measure_drift
from knownby.status import publish_status
from knownby.store.transaction import Store

JOB_ROWS = make_jobs(1800)


def create_project(directory, rows=JOB_ROWS, **tables):
    return make_project(
        directory, JOBS, rows, split={"folds": 2}, policy={"capacity": 0.5}, **tables
    )


def list_links(page):
    return {
        (page.parent / url).resolve() for url in re.findall('<a href="(.*?)"', page.read_text())
    }


def test_status_page_summarizes_batches_and_is_linked_with_every_page(tmp_path):
    rows = JOB_ROWS.with_columns(pl.col("size") + 2 * (pl.col("at") > get_day(70)))
    project = launch_model(create_project(tmp_path, rows), get_day(60))
    tables = [read_predictions(project.score(as_of=get_day(day))) for day in (70, 80)]
    project.monitor(as_of=get_day(80))
    project.report(dossier=True)
    project.audit(as_of=get_day(80))
    index = project.store / "reports/index.html"
    pages = set(project.store.rglob("*.html")) - {index}
    assert list_links(index) == pages
    assert all(list_links(page) == {index} for page in pages)

    status = project._runner.read_store(collect_status)
    for batch, table in zip(status.batches, tables, strict=True):
        assert (batch.queued, batch.capacity) == (table["queued"].sum(), table.height / 2)
        assert batch.predictions["median"] == pytest.approx(table["prediction"].median())
    assert status.batches[0].drift["size"] < 0.2 < 0.5 < status.batches[1].drift["size"]
    week = pl.concat(tables).join(rows, on="job")
    week = week.filter(pl.col("at_right").is_between(get_day(63), get_day(70), "left"))
    scores = {start: served for start, served, _ in status.weekly_scores}
    expected = roc_auc_score(week["late"] == "late", week["prediction"])
    assert scores[np.datetime64(get_day(63), "us").astype(int)] == pytest.approx(expected)


def test_failed_step_is_shown_as_text_until_the_job_clears_it(tmp_path):
    project = launch_model(create_project(tmp_path), get_day(60))
    failure = Finding("step", "fail", "score", "<script>")
    page = project._runner.run(partial(publish_status, monitor=None, findings=[failure]), None)
    project.monitor(as_of=get_day(61))
    assert "M01 is live: 1 check failed." in page.read_text()
    assert "&lt;script&gt;" in page.read_text()
    project._runner.run(partial(publish_status, monitor=None, findings=[]), None)
    assert "M01 is live: nothing is broken." in page.read_text()


def test_monitor_reads_a_bounded_number_of_records(tmp_path, monkeypatch):
    project = launch_model(create_project(tmp_path), get_day(40))
    for day in (47, 54, 61, 68, 75, 82, 145):
        project.score(as_of=get_day(day))
    project.monitor(as_of=get_day(145))
    project.score(as_of=get_day(149))
    names, read_file = set(), Store.read_file
    monkeypatch.setattr(Store, "read_file", lambda s, name: names.add(name) or read_file(s, name))
    project.monitor(as_of=get_day(149))
    assert len(names) == 4  # Two files of the model, and the two batches of the last five weeks.
    assert len(project._runner.read_store(collect_status).weekly_scores) >= 14


def test_validated_refit_keeps_the_checks_and_gives_no_version_warning(tmp_path):
    project = launch_model(create_project(tmp_path, retrain={"every": "7d"}), get_day(60))
    assert project.nightly(as_of=get_day(68)).champion == "M02"
    result = project.monitor(as_of=get_day(68))
    assert (result.model, get_findings(result)) == ("M02", set())
    assert ("mismatch", None) in get_findings(result, "pass")
    assert project.monitor(as_of=get_day(65)).model == "M01"


def test_dead_table_fails_unless_ignored(tmp_path):
    result = launch_model(create_project(tmp_path), get_day(60)).monitor(as_of=get_day(200))
    assert get_findings(result, "fail") == {("stale", None)}
    assert create_project(tmp_path, checks={"ignore": ["stale"]}).monitor(as_of=get_day(200)).ok


def test_drift_is_the_kolmogorov_distance_or_the_total_variation():
    old, new = np.random.default_rng(0).normal([[0], [1]], size=(2, 100)).round(1)
    reference = pl.DataFrame({"x": old, "kind": ["a", "b"] * 50})
    current = pl.DataFrame({"x": new, "kind": ["a", "a", "b", None] * 25})
    expected = {"x": ks_2samp(old, new).statistic, "kind": 0.25}
    assert measure_drift(reference, current, ["x", "kind", "absent"]) == pytest.approx(expected)
