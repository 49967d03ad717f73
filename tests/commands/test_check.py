import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from knownby import BadInput, check
from knownby.report.terminal import render_text


@pytest.fixture(scope="module")
def tables():
    """A reference table of 70 days, and a current table of the next 30 days."""
    rng, start = np.random.default_rng(0), datetime(2024, 1, 1)
    time = pl.Series([start + timedelta(hours=hour) for hour in range(2400)])
    columns = {
        "id": range(2400),
        "at": time,
        "hour": time.dt.hour(),
        "share": rng.uniform(size=2400).round(2),
        "sky": rng.choice(["clear", "rain"], 2400),
    }
    return pl.DataFrame(columns)[:1680], pl.DataFrame(columns)[1680:]


def get_failures(result):
    return [(f["code"], f["column"]) for f in result["findings"] if f["status"] == "fail"]


def scale_to_percent(first_row):
    return pl.col("share") * pl.when(pl.int_range(pl.len()) >= first_row).then(100).otherwise(1)


def test_files_and_frames_give_the_same_json_result(tables, tmp_path):
    reference, current = tables[0], tables[1].with_columns(scale_to_percent(0))
    reference.write_csv(tmp_path / "old.csv")
    current.reverse().write_csv(tmp_path / "new.csv")
    result = check(reference, current, time="at", window="7d").to_dict()
    assert (result["ok"], get_failures(result)) == (False, [("unit_change", "share")])
    assert (
        check(tmp_path / "old.csv", str(tmp_path / "new.csv"), time="at", window="7d").to_dict()
        == result
    )
    assert (
        check(reference.to_pandas(), current.to_pandas(), time="at", window="7d").to_dict()
        == result
    )
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_windows_locate_the_start_of_a_fault(tables):
    result = check(tables[0], tables[1].with_columns(scale_to_percent(336)), time="at", window="7d")
    assert [window["rows"] for window in result["windows"]] == [168] * 4 + [48]
    assert [bool(get_failures(window)) for window in result["windows"]] == [False] * 2 + [True] * 3
    third = result["windows"][2]
    assert (third["start"], third["end"]) == ("2024-03-25T00:00:00Z", "2024-03-31T23:00:00Z")
    assert "(In window 5 of 5, and 2 before it from window 3 on.)" in str(result["findings"])


@pytest.mark.parametrize("window", [300, "300"], ids=["number", "text"])
def test_window_accepts_a_row_count(tables, window):
    windows = check(*tables, window=window)["windows"]
    assert [(w["start"], w["end"]) for w in windows] == [(1, 300), (301, 600), (601, 720)]


def test_time_accepts_date_and_hour_columns(tables):
    dated = [table.with_columns(pl.col("at").dt.date()) for table in tables]
    result = check(*dated, time=["at", "hour"], window="12h")
    assert [window["rows"] for window in result["windows"]] == [12] * 60


@pytest.mark.parametrize("options", [{}, {"time": "at", "window": "7d"}])
def test_empty_table_is_skipped(tables, options):
    reference, current = tables
    assert check(reference.clear(), current, **options)["status"] == "skip"
    assert check(reference, current.clear(), **options)["status"] == "skip"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "7d"}, "--time"),
        ({"window": 0}, "is empty"),
        ({"window": "soon"}, "soon"),
        ({"time": "att"}, "no column 'att'. Did you mean 'at'"),
        ({"on": "hour"}, "more than one row for hour 0"),
    ],
)
def test_invalid_options_are_rejected_with_a_fix(tables, options, message):
    with pytest.raises(BadInput, match=message):
        check(*tables, **options)


def test_keyed_rows_match_in_any_order_and_dtype(tables):
    reference = tables[0]
    text = reference.reverse().select(pl.all().cast(pl.String))
    assert check(reference, text, on=["at", "hour"])["status"] == "pass"
    current = reference.with_columns(pl.col("sky").replace("rain", "Rain")).reverse()
    result = check(reference, current, on="id", time="at", window="35d")
    assert get_failures(result) == get_failures(result["windows"][0]) == [("mismatch", "sky")]
    first = reference.filter(sky="rain")["id"][0]
    assert f"`Rain` for `rain` at id {first};" in str(result["windows"][0])


def test_keys_missing_from_either_table_are_reported(tables):
    result = check(tables[0][:-2], tables[0][1:], on="id")
    current_message, reference_message = (
        f["message"] for f in result["findings"] if f["status"] == "fail"
    )
    assert "current table lacks 1 of the other's 1,678 keys, such as id 0." in current_message
    assert (
        "reference table lacks 2 of the other's 1,679 keys, such as id 1678." in reference_message
    )


def test_report_starts_with_the_conclusion_and_is_short(tables):
    reference, current = tables
    assert check(reference, current, time="at").document.tone == "good"
    document = check(
        reference, current.with_columns(scale_to_percent(480)), time="at", window="1d"
    ).document
    assert "`share`" in document.headline
    assert document.tone == "bad"
    text = render_text(document)
    assert "30 windows" in text
    assert len(text.splitlines()) < 25
