import shutil

import polars as pl
import pytest
from simulated import (
    FLEET,
    JOBS,
    get_day,
    get_findings,
    launch_model,
    make_fleet,
    make_jobs,
    make_project,
    merge_spec,
    read_predictions,
)

from knownby import BadInput


def test_each_row_is_scored_once_and_rescoring_is_idempotent(tmp_path):
    rows = make_jobs()
    project = launch_model(make_project(tmp_path, JOBS, rows), as_of=get_day(90))
    first, second = project.score(as_of=get_day(91)), project.score(as_of=get_day(93))
    assert (first.rows, second.rows) == (12, 24)
    assert project.score(as_of=get_day(93, 1)).predictions == second.predictions
    assert project.score(as_of=get_day(91)).predictions == first.predictions
    late_row = rows.head(1).with_columns(job=pl.lit("extra"), at=get_day(92, 1), closed=get_day(99))
    late = make_project(tmp_path, JOBS, pl.concat([rows, late_row])).score(as_of=get_day(93))
    assert read_predictions(late)["job"].to_list() == ["extra"]


def test_panel_scores_the_latest_cutoff_and_catches_up_on_request(tmp_path):
    project = launch_model(make_project(tmp_path, FLEET, **make_fleet()), as_of=get_day(120))
    batch = project.score(as_of=get_day(122, 3))
    assert (batch.rows, batch.queued, batch.night) == (20, 3, "2024-05-02T020000Z")
    caught_up = project.score(as_of=get_day(124, 3), catch_up=True)
    assert [entry["night"][:10] for entry in caught_up.nights] == [
        "2024-04-30",
        "2024-05-01",
        "2024-05-03",
        "2024-05-04",
    ]


def test_repaired_source_adds_a_batch_version(tmp_path):
    fleet = make_fleet()
    healthy = launch_model(make_project(tmp_path, FLEET, **fleet), as_of=get_day(120))
    stale_sources = fleet["sources"] | {
        "alarms": fleet["sources"]["alarms"].filter(pl.col("at") < get_day(121))
    }
    broken = make_project(tmp_path, FLEET, fleet["rows"], stale_sources).score(
        as_of=get_day(125, 3)
    )
    assert (broken.fallback, broken.queued) == (True, 3)
    assert ("stale", "alarms") in get_findings(broken, "fail")
    repaired = healthy.score(as_of=get_day(125, 3))
    assert (repaired.fallback, repaired.version, repaired.night) == (False, 2, broken.night)
    assert not read_predictions(broken).equals(read_predictions(repaired))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_panel_batch_skips_events_beyond_the_lookback(tmp_path, zone):
    rows, sources = make_fleet(units=5, days=700).values()
    path, at = tmp_path / "alarms.parquet", pl.col("at")
    alarms = sources.pop("alarms").with_columns(at.dt.replace_time_zone(zone), heard=at.cast(str))
    base = merge_spec(
        FLEET, sources={"alarms": {"time": "at", "known_at": "heard", "path": str(path)}}
    )
    full_project = make_project(tmp_path / "full", base, rows, sources | {"alarms": alarms})
    shutil.copytree(launch_model(full_project, as_of=get_day(690)).store, tmp_path / "store")
    expected = full_project.score(catch_up=True, as_of=get_day(695, 3))

    reported_at = (
        pl.when(at.dt.replace_time_zone(None) > get_day(230)).then("heard").otherwise(pl.lit("?!"))
    )
    alarms.with_columns(reported_at).write_parquet(path)
    corrupted = make_project(tmp_path, base, rows, sources)
    batch = corrupted.score(catch_up=True, as_of=get_day(695, 3))
    assert len(batch.nights) == 6
    assert read_predictions(batch).equals(read_predictions(expected))
    assert (batch.cards, batch.findings) == (expected.cards, expected.findings)
    with pytest.raises(BadInput, match=r"\?!"):
        corrupted.audit()
