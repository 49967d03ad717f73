from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from simulated import DEMAND, JOBS, get_findings, make_demand, make_jobs, make_project

IS_LATE = pl.col("late") == "late"


def test_valid_columns_produce_no_findings(tmp_path):
    due = pl.col("at") + pl.duration(hours=pl.when(pl.col("size") > 0).then(24).otherwise(48))
    result = make_project(
        tmp_path, JOBS, make_jobs().with_columns(due=due, year=pl.col("at").dt.month())
    ).audit()
    assert (result.ok, get_findings(result)) == (True, set())


@pytest.mark.parametrize(
    "leak",
    [
        IS_LATE.cast(pl.Int8) * 5 + pl.col("noise") / 10,
        pl.when(IS_LATE).then(pl.lit("escalated")).otherwise(pl.lit("done")),
        pl.when(IS_LATE).then("noise"),
        pl.col("closed")
        - timedelta(minutes=10)
        + pl.duration(seconds=pl.int_range(pl.len()) % 300),
    ],
)
def test_leak_is_reported_and_excluded_unless_use_is_true(tmp_path, leak):
    rows = make_jobs().with_columns(extra=leak)
    result = make_project(tmp_path, JOBS, rows).run()
    assert ("leak", "extra") in get_findings(result)
    assert not [name for name in result.features if "extra" in name]
    allowed = make_project(tmp_path, JOBS, rows, columns={"extra": {"use": True}})
    assert [name for name in allowed.features().features if "extra" in name]


def test_target_components_and_row_counters_are_reported(tmp_path):
    rows = make_demand()
    members = np.random.default_rng(0).binomial(rows["count"], 0.6)
    rows = rows.with_columns(
        members=members, guests=pl.col("count") - members, line=pl.int_range(pl.len())
    )
    assert get_findings(make_project(tmp_path, DEMAND, rows).audit()) == {
        ("leak", "members"),
        ("leak", "guests"),
        ("only_says_when", "line"),
    }


def test_duplicate_ids_fail_in_a_small_table(tmp_path):
    result = make_project(
        tmp_path, JOBS, pl.concat([make_jobs(2), make_jobs(25)]), split={"test": 0}
    ).audit()
    assert not result.ok
    assert ("duplicate_id", "job") in get_findings(result, "fail")


def test_labels_dated_before_their_row_are_reported(tmp_path):
    rows = make_jobs().with_columns(
        closed=pl.when(pl.col("noise") > 2).then("at").otherwise("closed")
    )
    assert ("chronology", "closed") in get_findings(make_project(tmp_path, JOBS, rows).audit())


def test_shuffled_split_overestimates_a_model_that_memorizes_the_period(tmp_path):
    rows = make_demand().with_columns(line=pl.int_range(pl.len()) // 24)
    overrides = {"features": {"history": False}, "columns": {"line": {"use": True}}}
    shuffled = make_project(tmp_path, DEMAND, rows, **overrides).audit().shuffled
    assert shuffled["flattery"] == pytest.approx(shuffled["forward"] - shuffled["shuffled"])
    assert shuffled["flattery"] > 1
