from pathlib import Path

import polars as pl
from simulated import (
    DEMAND,
    FLEET,
    JOBS,
    get_day,
    get_findings,
    launch_model,
    make_demand,
    make_fleet,
    make_jobs,
    make_project,
)


def test_healthy_service_has_no_findings_and_is_compared_with_its_baseline(tmp_path):
    project = launch_model(
        make_project(tmp_path, JOBS, make_jobs(), policy={"capacity": 0.5}), as_of=get_day(60)
    )
    project.score(as_of=get_day(70))
    project.promote(project.retrain(as_of=get_day(70)).model, override="newer")
    project.score(as_of=get_day(90))
    result = project.monitor(as_of=get_day(90))
    assert (result.ok, get_findings(result)) == (True, set())
    scores = result.labelled["scores"]
    assert min(scores["served"], scores["first model"]) > scores["baseline"]
    assert result.estimate["is_estimate"]
    assert abs(result.estimate["score"] - scores["served"]) < 2 * result.estimate["error"]
    assert result.labelled["policy"]["misses"] > 0


def test_late_labels_are_reported_with_their_age(tmp_path):
    base = JOBS | {"target": {"column": "late", "delay": "84d"}}
    project = launch_model(
        make_project(tmp_path, base, make_jobs(9000).drop("closed"), model={"metric": "accuracy"}),
        as_of=get_day(600),
    )
    project.score(as_of=get_day(700))
    result = project.monitor(as_of=get_day(700))
    assert (result.labels_through[:10], result.labels_age_days) == (str(get_day(616).date()), 84)
    page = Path(result.report).read_text()
    assert "accuracy is 84 days old" in page
    labelled = [
        section.title
        for section in result.document.sections
        if section.title.startswith(("Score", "Calib", "By", "The queue"))
    ]
    assert labelled
    assert all("84 days old" in title for title in labelled)


def test_changed_served_features_are_a_mismatch(tmp_path):
    rows = make_demand()
    launch_model(make_project(tmp_path, DEMAND, rows), as_of=get_day(60)).score(as_of=get_day(65))
    rewritten = rows.with_columns(
        count=pl.when(pl.col("at") > get_day(60)).then(pl.col("count") + 5).otherwise("count")
    )
    result = make_project(tmp_path, DEMAND, rewritten).monitor(as_of=get_day(65))
    assert not result.ok
    assert ("mismatch", "count_last") in get_findings(result, "fail")


def test_stale_source_batch_and_model_version_are_detected_without_labels(tmp_path):
    project = launch_model(make_project(tmp_path, FLEET, **make_fleet()), as_of=get_day(120))
    project.score(as_of=get_day(121, 3))
    project.promote(project.retrain(as_of=get_day(122)).model, override="newer")
    result = project.monitor(as_of=get_day(160))
    assert {("stale", "alarms"), ("stale", None), ("wrong_version", None)} <= get_findings(result)
    assert not result.ok


def test_checks_are_skipped_before_the_first_batch(tmp_path):
    result = launch_model(make_project(tmp_path, JOBS, make_jobs(), split={"test": 0})).monitor()
    assert {("coverage", None), ("performance", None)} <= get_findings(result, "skip")
    assert result.labels_through is None
