"""Training data get one set of checks, in `audit`, `run`, `final` and `retrain`."""

from datetime import date, timedelta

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
    read_predictions,
)

from knownby.data.placeholders import detect_placeholders
from knownby.io.timestamps import TimeFormat

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=500).round(2)


@pytest.mark.parametrize(
    ("values", "added", "expected"),
    [
        (NORMAL * 200 + 1000, [-200] * 50, ["-200"]),
        (NORMAL * 10, [-999] * 3, ["-999"]),
        (NORMAL * 10, [-999] * 9 + [-998] * 9, ["-999", "-998"]),
        (np.arange(18.0, 90), [999] * 9, ["999"]),
        (np.abs(NORMAL), [-1] * 9, ["-1"]),
        (np.arange(400.0), [-1] * 9, []),
        (np.arange(1.0, 500), [999] * 9, []),
        (np.exp(NORMAL * 3), [5000] * 9, []),
        (NORMAL * 100, [-200] * 9, []),
        ([0.0, 1, 2] * 50, [99] * 9, []),
    ],
)
def test_numeric_placeholders_are_distinguished_from_valid_values(values, added, expected):
    column = pl.Series("x", [*values, *added], pl.Float64)
    assert [p.text for p in detect_placeholders(column, None, TimeFormat())] == expected


def test_a_birthday_on_the_epoch_is_no_placeholder():
    born = [date(1960, 1, 1) + timedelta(days) for days in range(7000)]
    assert not detect_placeholders(pl.Series("born", born), None, TimeFormat())
    (found,) = detect_placeholders(
        pl.Series("born", born + [date(1970, 1, 1)] * 99), None, TimeFormat()
    )
    assert found.text == "1970-01-01"


def test_placeholder_inputs_give_the_predictions_of_missing_ones(tmp_path):
    rows = make_jobs().with_columns(
        signed=pl.col("at").dt.date() - pl.duration(days=pl.col("noise").abs() * 90)
    )
    indices = range(0, 1200, 7)

    def predict(name, size, signed):
        table = rows.with_columns(
            rows["size"].scatter(indices, size), rows["signed"].scatter(indices, signed)
        )
        project = launch_model(make_project(tmp_path / name, JOBS, table), get_day(70))
        served = [project.score(as_of=get_day(80)), project.score(table.tail(100))]
        return get_findings(project.run(as_of=get_day(70))), [
            read_predictions(result).rows() for result in served
        ]

    findings, actual = predict("placeholders", -999, date(1900, 1, 1))
    assert actual == predict("empty", None, None)[1]
    assert {("placeholder", "size"), ("placeholder", "signed")} <= findings


def test_a_placeholder_in_a_source_is_in_no_aggregate(tmp_path):
    tables = make_fleet()
    alarms = tables["sources"]["alarms"]
    level = pl.Series("level", np.resize(NORMAL + 20, alarms.height)).scatter(
        range(0, 1000, 5), -9999
    )
    sources = tables["sources"] | {"alarms": alarms.with_columns(level)}
    table = make_project(tmp_path, FLEET, tables["rows"], sources).features().table
    assert table["alarms_level_last"].min() > 15


def test_every_command_that_trains_or_tests_reports_the_same_faults(tmp_path):
    rows = make_demand(40)
    warmth = (
        rows["warmth"].cast(pl.String).scatter([3, 300], "broken").scatter(range(7, 99, 9), "-999")
    )
    rows = rows.with_columns(warmth)
    rows = pl.concat([rows, rows[10:13], rows[20].with_columns(pl.col("count") + 1)])
    faulty = make_project(tmp_path, DEMAND, rows)
    expected = {
        ("duplicate_row", None),
        ("duplicate_time", "at"),
        ("not_a_number", "warmth"),
        ("placeholder", "warmth"),
    }
    for result in (faulty.audit(), faulty.run(), faulty.final(), launch_model(faulty).retrain()):
        assert expected <= get_findings(result)


def test_a_placeholder_that_begins_after_launch_is_missing_in_the_refit(tmp_path):
    rows = make_jobs()
    launch_model(make_project(tmp_path, JOBS, rows), get_day(50))
    indices = range(700, 1000, 3)

    def retrain_and_predict(value):
        later = make_project(
            tmp_path, JOBS, rows.with_columns(rows["size"].scatter(indices, value))
        )
        later.promote(later.retrain(as_of=get_day(90)).model, override="test", as_of=get_day(90))
        scored = read_predictions(later.score(rows.tail(50)))["prediction"].to_list()
        later.rollback(as_of=get_day(90))
        return scored

    assert retrain_and_predict(-999) == retrain_and_predict(None)


def test_duplicate_events_are_reported_and_simultaneous_ones_are_not(tmp_path):
    tables = make_fleet()
    alarms = tables["sources"]["alarms"].with_row_index("code")
    assert alarms.select("unit", "at").is_duplicated().any()

    def audit(events):
        return get_findings(
            make_project(
                tmp_path, FLEET, tables["rows"], tables["sources"] | {"alarms": events}
            ).audit()
        )

    assert ("duplicate_row", "alarms") not in audit(alarms)
    assert ("duplicate_row", "alarms") in audit(pl.concat([alarms, alarms.sort("at")[100]]))
