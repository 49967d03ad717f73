import polars as pl
from simulated import (
    JOBS,
    NO_GENERATED_FEATURES,
    get_day,
    get_findings,
    launch_model,
    make_jobs,
    make_project,
)


def make_drifting_jobs(row_count=6000, drift_day=60):
    """Return jobs in which `noise` replaces `size` as the predictor from `drift_day` on."""
    after = pl.col("at") >= get_day(drift_day)
    return make_jobs(row_count, every=1).with_columns(
        size=pl.when(after).then("noise").otherwise("size"),
        noise=pl.when(after).then("size").otherwise("noise"),
    )


def test_schedule_retrains_once_when_due(tmp_path):
    project = launch_model(
        make_project(tmp_path, JOBS, make_jobs(), retrain={"every": "7d", "window": "30d"}),
        as_of=get_day(60),
    )
    assert [project.retrain(as_of=get_day(n)).model for n in (66, 67, 67, 73, 74)] == [
        None,
        "M02",
        "M02",
        None,
        "M03",
    ]
    assert 300 < project.models().models[-1]["rows"] <= 360


def test_floor_retrains_only_after_a_week_below_it(tmp_path):
    project = launch_model(
        make_project(
            tmp_path,
            JOBS,
            make_drifting_jobs(drift_day=80),
            **NO_GENERATED_FEATURES,
            retrain={"floor": 0.68},
        ),
        as_of=get_day(50),
    )
    project.score(as_of=get_day(75))
    assert not project.retrain(as_of=get_day(75)).due
    project.score(as_of=get_day(95))
    assert "floor" in project.retrain(as_of=get_day(95)).reason


def test_retraining_uses_served_features_and_skips_fallback_rows(tmp_path):
    rows = make_jobs()
    launch_model(
        make_project(tmp_path, JOBS, rows, **NO_GENERATED_FEATURES), as_of=get_day(60)
    ).score(as_of=get_day(70))
    broken = rows.with_columns(
        size=pl.when(pl.col("at") > get_day(70)).then(pl.col("size") * 100).otherwise("size")
    )
    assert (
        make_project(tmp_path, JOBS, broken, **NO_GENERATED_FEATURES)
        .score(as_of=get_day(80))
        .fallback
    )
    overwritten = broken.with_columns(
        size=pl.when(pl.col("at").is_between(get_day(60), get_day(70), "right"))
        .then(77)
        .otherwise("size")
    )
    project = make_project(tmp_path, JOBS, overwritten, **NO_GENERATED_FEATURES)
    retrained = project.retrain(as_of=get_day(80))
    assert (retrained.skipped, get_findings(retrained)) == (120, {("coverage", None)})
    snapshots = [pl.read_parquet(path) for path in (project.store / "files").glob("*.parquet")]
    snapshot = next(table for table in snapshots if table.height == retrained.rows)
    assert snapshot["size"].equals(rows["size"].head(retrained.rows))
