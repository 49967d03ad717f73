from pathlib import Path

import polars as pl
import pytest
from simulated import (
    DEMAND,
    JOBS,
    get_day,
    get_findings,
    launch_model,
    make_demand,
    make_jobs,
    make_project,
    read_predictions,
)

from knownby import BadInput, Refused


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """A project with a promoted blend, and its last 200 rows without labels."""
    rows = make_jobs().with_columns(
        floor=pl.int_range(pl.len()) * 7 % 5,
        code=(pl.int_range(pl.len()) * 7 % 311).cast(pl.String).str.zfill(5),
    )
    model = {"candidates": ["linear", "boosting", "blend"]}
    project = launch_model(make_project(tmp_path_factory.mktemp("served"), JOBS, rows, model=model))
    return project, rows.tail(200).drop("late", "closed")


def get_predictions(result):
    return read_predictions(result)["prediction"].to_list()


def test_served_predictions_equal_holdout_predictions(deployment):
    project, rows = deployment
    assert get_predictions(project.score(rows)) == get_predictions(project.final())[-200:]


def test_prediction_is_independent_of_other_rows_in_the_batch(deployment):
    project, rows = deployment
    expected = pl.Series(get_predictions(project.score(rows)))
    assert get_predictions(project.score(rows.head(1))) == [expected[0]]
    north = rows["crew"].eq("north") & (pl.int_range(200, eager=True) < 30)
    assert get_predictions(project.score(rows.filter(north))) == expected.filter(north).to_list()


def test_order_extra_columns_and_dtypes_do_not_affect_predictions(deployment, tmp_path):
    project, rows = deployment
    expected = get_predictions(project.score(rows))
    reordered = rows.select(reversed(rows.columns)).with_columns(
        pl.col("size").cast(pl.String), pl.col("floor") * 1.0, extra=1
    )
    assert (
        get_predictions(project.score(reordered))
        == get_predictions(project.score(rows.to_pandas()))
        == expected
    )
    assert get_predictions(project.score(rows.reverse())) == expected[::-1]
    rows.write_csv(tmp_path / "rows.csv")
    result = project.score(tmp_path / "rows.csv", out=tmp_path / "out.parquet")
    assert get_predictions(result) == expected
    assert pl.read_parquet(tmp_path / "out.parquet")["job"][0] == "01000"


def test_missing_column_is_reported(deployment):
    project, rows = deployment
    with pytest.raises(BadInput, match="no column 'size'"):
        project.score(rows.drop("size"))


def test_single_null_is_served_and_all_null_column_falls_back(deployment):
    project, rows = deployment
    expected = get_predictions(project.score(rows))
    one = project.score(rows.with_columns(floor=pl.when(pl.col("job") != "01000").then("floor")))
    assert (one.fallback, get_predictions(one)[1:]) == (False, expected[1:])
    empty = project.score(rows.with_columns(size=None))
    assert (empty.fallback, empty.ok) == (True, False)
    assert ("missing_rate", "size") in get_findings(empty, "fail")


def test_failed_check_is_reported_with_the_model_that_served(deployment):
    project, rows = deployment
    rescaled = project.score(rows.with_columns(pl.col("size") * 100))
    assert (rescaled.ok, rescaled.fallback) == (False, False)
    assert {column for _, column in get_findings(rescaled, "fail")} == {"size"}
    result = project.score(rows.with_columns(size=None))
    assert set(read_predictions(result)["model"]) == {f"M01 {result.served_by}"}
    assert f"a fallback ({result.served_by})" in repr(result)


def test_row_with_mostly_missing_inputs_is_deferred(deployment):
    project, rows = deployment
    result = project.score(
        rows.with_columns(
            pl.when(pl.col("job") != "01003").then(pl.col("size", "crew", "noise")).name.keep()
        )
    )
    assert (result.rows, result.deferred) == (199, 1)
    assert "01003" not in read_predictions(result)["job"]
    assert Path(result.deferred_rows).read_text().splitlines()[1].startswith("01003")


def test_user_text_is_escaped_in_html_and_csv(tmp_path):
    special_values = {"north": "<script>alert(1)</script>", "south": "=SUM(A1)"}
    rows = make_jobs().with_columns(
        pl.col("crew").replace(special_values), job="=" + pl.col("job") + "()"
    )
    project = launch_model(
        make_project(tmp_path, JOBS, rows, policy={"capacity": 0.3, "groups": ["crew"]})
    )
    result = project.score(rows.tail(100))
    for page in (result.report, project.final().report):
        assert "<script>" not in Path(page).read_text()
    assert "&lt;script&gt;" in Path(project.final().report).read_text()
    assert read_predictions(result)["job"].str.starts_with("'=").all()


def test_row_with_a_future_cutoff_is_rejected_with_a_hint_about_ahead(tmp_path):
    rows = make_demand()
    project = launch_model(make_project(tmp_path, DEMAND, rows.head(60 * 24)))
    tomorrow = rows.slice(60 * 24, 24).drop("count")
    with pytest.raises(BadInput, match="ahead"):
        project.score(tomorrow, as_of=get_day(60))
    stale = project.score(tomorrow, as_of=get_day(61))
    assert stale.fallback
    assert ("stale", "count_age") in get_findings(stale, "fail")


def test_day_ahead_predictions_equal_holdout_predictions(tmp_path):
    rows, base = make_demand(), DEMAND | {"rows": {"time": "at", "ahead": "24h"}}
    tested = read_predictions(launch_model(make_project(tmp_path, base, rows)).final())
    known = make_project(tmp_path, base, rows.head(69 * 24))
    result = known.score(rows.tail(24).drop("count"), as_of=get_day(69))
    assert not result.fallback
    assert read_predictions(result)["prediction"].equals(tested["prediction"].tail(24))


def test_labelled_input_rows_are_history_for_later_rows(tmp_path):
    rows = make_demand()
    full_project = launch_model(make_project(tmp_path, DEMAND, rows), as_of=get_day(60))
    assert get_predictions(
        make_project(tmp_path, DEMAND, rows.head(60 * 24)).score(rows.tail(240))
    ) == get_predictions(full_project.score(rows.tail(240)))


def test_score_is_refused_without_a_champion(tmp_path):
    with pytest.raises(Refused, match="knownby final"):
        make_project(tmp_path, JOBS, make_jobs()).score()
