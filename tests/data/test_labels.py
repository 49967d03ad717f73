"""Invalid labels are rejected, and a source gives labels only where it has data."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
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
    merge_spec,
    read_predictions,
    to_timestamps,
)
from tables import load_tables

from knownby import BadInput
from knownby.data.columns import LABEL
from knownby.data.labels import compute_labels, learn_target

YES_NO = JOBS | {"target": {"column": "late", "delay": "1d"}}


def make_yes_no_jobs():
    return (
        make_jobs()
        .with_columns(pl.col("late").replace({"late": "yes", "fine": "no"}))
        .drop("closed")
    )


def replace_labels(rows, mapping, since=60):
    replaced = pl.col("late").replace(mapping)
    return rows.with_columns(
        pl.when(pl.col("at") > get_day(since)).then(replaced).otherwise("late")
    )


def retrain_and_predict(directory, rows):
    launch_model(make_project(directory, YES_NO, make_yes_no_jobs()), get_day(50))
    later = make_project(directory, YES_NO, rows)
    later.promote(later.retrain(as_of=get_day(90)).model, override="test", as_of=get_day(90))
    return read_predictions(later.score(as_of=get_day(99)))["prediction"].to_list()


@pytest.mark.parametrize("mapping", [{"yes": "true", "no": "FALSE"}, {"yes": "1"}, {"no": "N"}])
def test_every_way_to_write_true_and_false_gives_the_same_model(tmp_path, mapping):
    expected = retrain_and_predict(tmp_path / "clean", make_yes_no_jobs())
    assert (
        retrain_and_predict(tmp_path / "mixed", replace_labels(make_yes_no_jobs(), mapping))
        == expected
    )


def test_mixed_truth_values_in_training_are_two_classes(tmp_path):
    mixed = replace_labels(make_yes_no_jobs(), {"yes": "T", "no": "0"}, since=30)
    expected = make_project(tmp_path / "clean", YES_NO, make_yes_no_jobs()).run()
    actual = make_project(tmp_path / "mixed", YES_NO, mixed).run()
    assert (actual.target["task"], actual.score) == ("binary", expected.score)


def test_letters_among_many_classes_remain_distinct():
    rows = make_jobs(60).with_columns(late=pl.Series([*"FNTYQS"] * 10))
    assert learn_target(load_tables(YES_NO, rows)).classes == tuple("FNQSTY")


@pytest.mark.parametrize(
    ("classes", "positive"),
    [({}, "late"), ({"fine": "no", "late": "yes"}, "yes"), ("three", "late"), ("three", None)],
)
def test_an_unknown_label_stops_the_fit_and_fails_monitor(tmp_path, classes, positive):
    rows = make_jobs().drop("closed")
    if classes == "three":
        rows = rows.with_columns(
            late=pl.when(pl.col("size") < -1).then(pl.lit("early")).otherwise("late")
        )
    else:
        rows = rows.with_columns(pl.col("late").replace(classes))
    target = {"positive": positive}
    launch_model(make_project(tmp_path, YES_NO, rows, target=target), get_day(50))
    renamed = replace_labels(rows, {positive or "late": "overdue"})
    broken = make_project(tmp_path, YES_NO, renamed, target=target)
    assert ("unknown_word", "late") in get_findings(broken.monitor(as_of=get_day(90)), "fail")
    with pytest.raises(BadInput, match=r"'late', such as 'overdue'.*missing under \[rows\]"):
        broken.retrain(as_of=get_day(90))
    assert broken.retrain(as_of=get_day(55)).model == "M02"


def test_listing_an_unknown_label_as_missing_lets_the_champion_retrain(tmp_path):
    rows = make_yes_no_jobs()
    launch_model(make_project(tmp_path, YES_NO, rows), get_day(50))
    rows = rows.with_columns(rows["late"].scatter([700, 701], "void"))
    assert make_project(tmp_path, YES_NO, rows).monitor(as_of=get_day(90)).ok is False
    assert (
        make_project(tmp_path, YES_NO, rows).features(as_of=get_day(90)).table["late_last"].max()
        == 1
    )
    settled = make_project(tmp_path, merge_spec(YES_NO, rows={"missing": ["void"]}), rows)
    assert settled.retrain(as_of=get_day(90)).rows == 12 * 89 + 1 - 2


def test_a_third_value_beside_true_and_false_is_not_a_negative(tmp_path):
    rows = make_yes_no_jobs()
    rows = rows.with_columns(rows["late"].scatter([5, 50], "yse"))
    broken = make_project(tmp_path, YES_NO, rows, target={"positive": "yes"})
    assert ("unknown_word", "late") in get_findings(broken.audit(), "fail")
    with pytest.raises(BadInput, match="2 labels of 'late', such as 'yse'"):
        broken.run()


def test_an_unknown_label_in_the_test_period_keeps_the_test_sealed(tmp_path):
    with pytest.raises(BadInput, match="overdue"):
        make_project(
            tmp_path, YES_NO, replace_labels(make_yes_no_jobs(), {"yes": "overdue"}, 90)
        ).final()
    assert not make_project(tmp_path, YES_NO, make_yes_no_jobs()).final().stored


def test_a_few_integers_need_a_task():
    rows = make_jobs(200).with_columns(late=pl.int_range(200) % 10)
    with pytest.raises(BadInput, match=r"10 integer values from 0 to 9.*task"):
        learn_target(load_tables(YES_NO, rows))
    for task in ("regression", "multiclass"):
        declared = YES_NO | {"target": YES_NO["target"] | {"task": task}}
        assert learn_target(load_tables(declared, rows)).task == task


@pytest.mark.parametrize("lost", [(-9, 60), (50, 90), (100, 999)], ids=["start", "middle", "end"])
def test_rows_have_no_label_where_the_source_has_no_data(tmp_path, lost):
    tables = make_fleet(units=60)
    failures = tables["sources"]["failures"]
    kept = failures.remove(pl.col("at").is_between(*map(get_day, lost)))
    complete = load_tables(FLEET, tables["rows"], get_day(150), **tables["sources"])
    sources = tables["sources"] | {"failures": kept}
    partial = load_tables(FLEET, tables["rows"], get_day(150), **sources)
    time = pl.Series(partial.time).cast(pl.Datetime("us"))
    labels = partial.rows[LABEL]
    assert labels.filter(time.is_between(get_day(lost[0] - 2), get_day(lost[1] - 1))).count() == 0
    outside = ~time.is_between(get_day(lost[0] - 6), get_day(lost[1] + 3))
    assert labels.filter(outside).equals(complete.rows[LABEL].filter(outside))
    audit = make_project(tmp_path, FLEET, tables["rows"], sources, split={"test": 0}).audit()
    assert ("label_coverage", "failures") in get_findings(audit)


def test_a_refit_on_a_rotated_source_keeps_the_rate_and_reports_it(tmp_path):
    tables = make_fleet(units=60)
    launch_model(make_project(tmp_path, FLEET, **tables), get_day(120))
    failures = tables["sources"]["failures"].filter(pl.col("at") > get_day(90))
    rotated = make_project(
        tmp_path, FLEET, tables["rows"], tables["sources"] | {"failures": failures}
    )
    retrained = rotated.retrain(as_of=get_day(140))
    assert ("label_coverage", "failures") in get_findings(retrained)
    assert 60 * 43 <= retrained.rows <= 60 * 46


def test_weekends_and_declared_seasons_are_no_outage():
    def count_labels(days, **source):
        events = pl.DataFrame(
            {"unit": "a", "at": to_timestamps([24 * d + h for d in days for h in (9, 15)])}
        )
        declared = FLEET | {"sources": {"failures": {"time": "at", **source}}}
        data = load_tables(declared, "unit; a", get_day(max(days) + 1), failures=events)
        return int(data.incomplete.sum())

    assert count_labels([d for d in range(200) if d % 7 < 5]) == 0
    seasons = [*range(60), *range(140, 200)]
    assert count_labels(seasons) > 80
    assert count_labels(seasons, max_age="100d") == 0


def test_weights_do_not_depend_on_the_age_of_the_export():
    rows = make_jobs(2000, every=1).with_columns(
        closed=pl.col("at") + pl.duration(days=pl.when(late="late").then(1).otherwise(14))
    )
    export = rows["at"].max()
    rows = rows.with_columns(pl.when(pl.col("closed") <= export).then(pl.col("late", "closed")))
    fresh, old = (
        load_tables(JOBS, rows, as_of) for as_of in (export, export + timedelta(days=400))
    )
    expected, actual = (compute_labels(data, learn_target(data)) for data in (fresh, old))
    np.testing.assert_array_equal(actual.weights, expected.weights)
    assert actual.weights[-24 * 13 :].sum() == 0


def test_a_row_dated_in_the_future_does_not_stop_scoring(tmp_path):
    rows = make_jobs()
    mistyped = rows[500].with_columns(job=pl.lit("typo"), at=datetime.now() + timedelta(days=5000))
    final = make_project(tmp_path, JOBS, pl.concat([rows.head(1100), mistyped])).final()
    assert ("future_time", None) in get_findings(final)
    repaired = make_project(tmp_path, JOBS, rows)
    repaired.promote()
    assert repaired.score().rows == 100


def test_an_event_dated_in_the_future_does_not_extend_a_panel():
    tables = make_fleet()
    alarms = tables["sources"]["alarms"]
    mistyped = alarms[0].with_columns(at=datetime.now() + timedelta(days=500))
    sources = tables["sources"] | {"alarms": pl.concat([alarms, mistyped])}
    expected = load_tables(FLEET, tables["rows"], **tables["sources"])
    assert load_tables(FLEET, tables["rows"], **sources).rows.equals(expected.rows)


def test_a_placeholder_label_is_refused_until_the_spec_settles_it(tmp_path):
    rows = make_demand(30)
    indices = range(0, 720, 9)
    broken = rows.with_columns(rows["count"].scatter(indices, -200))
    assert ("placeholder", "count") in get_findings(
        make_project(tmp_path, DEMAND, broken).audit(), "fail"
    )
    with pytest.raises(BadInput, match=r"'count' are -200.*missing = \[-200\]"):
        make_project(tmp_path, DEMAND, broken).run()
    empty = rows.with_columns(rows["count"].scatter(indices, None))
    settled = make_project(tmp_path / "a", merge_spec(DEMAND, rows={"missing": [-200]}), broken)
    assert settled.run().score == make_project(tmp_path / "b", DEMAND, empty).run().score
    real = make_project(tmp_path / "c", DEMAND, broken, columns={"count": {"range": [-200, 999]}})
    assert real.audit().ok


def test_the_test_predictions_give_the_test_score(tmp_path):
    rows = make_jobs().with_columns(
        closed=pl.col("at") + pl.duration(days=pl.when(late="late").then(1).otherwise(6))
    )
    final = make_project(tmp_path, JOBS, rows, model={"metric": "brier"}).final(as_of=get_day(100))
    table = read_predictions(final)
    assert table.filter(~pl.col("mature"))["label"].count() > 0
    error = (pl.col("prediction") - (pl.col("label") == "late")) ** 2
    assert table.filter("mature").select(error.mean()).item() == pytest.approx(final.score)
