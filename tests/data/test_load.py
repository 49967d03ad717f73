from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import load_tables, parse_table, to_microseconds

from knownby import clock
from knownby.data.columns import KNOWN, LABEL, TIME
from knownby.data.labels import compute_labels, learn_target
from knownby.data.loading import load_dataset, load_rows
from knownby.data.table_reading import TableInputs
from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.features.builder import build_features
from knownby.features.generation import generate_features, list_column_features
from knownby.features.lags import LagGenerator
from knownby.spec.parsing import parse_spec, read_spec_document

SPEC = {"rows": {"time": "opened", "id": "id"}, "target": {"column": "y", "known_at": "closed"}}
LOG = SPEC | {"rows": SPEC["rows"] | {"updated_at": "updated"}}
PANEL = {
    "rows": {"entity": "unit", "every": "1d", "start": "2024-03-01"},
    "target": {"source": "faults", "within": "1d"},
    "sources": {"faults": {"time": "time"}},
}
ROWS = """id,opened,closed,code,y;
    1,2024-03-01,2024-03-01 09:00,007,yes;
    2,2024-03-02,2024-03-02 09:00,012,no"""


def test_a_label_that_has_not_arrived_is_pending_and_its_row_stays():
    rows = f"{ROWS}; 3,2024-03-03,,,no; 4,2024-03-03,2024-03-04,,; 5,2024-03-03,2024-03-09,,no"
    data = load_tables(SPEC, rows, as_of="2024-03-08")
    assert data.rows[LABEL].to_list() == ["yes", "no", None, None, None]
    assert data.rows[KNOWN].to_list()[2:] == [clock.NEVER] * 3
    labels = compute_labels(data, learn_target(data))
    assert labels.weights[2:].tolist() == [0, 0, 0]
    assert not labels.mature[2:].any()


def test_the_default_as_of_is_the_newest_arrival_and_the_year_9999_is_none():
    data = load_tables(SPEC, f"{ROWS}; 3,2024-03-02,9999-12-31,,no")
    assert format_timestamp(data.as_of) == "2024-03-02T09:00:00Z"
    assert data.rows[LABEL][2] is None


@pytest.mark.parametrize(
    ("positive", "values"), [("late", "ok late"), (False, "true false"), (0, "1 0")]
)
def test_the_positive_label_may_be_any_value(positive, values):
    rows = parse_table(ROWS).with_columns(y=pl.Series(values.split()))
    data = load_tables(SPEC | {"target": SPEC["target"] | {"positive": positive}}, rows)
    assert compute_labels(data, learn_target(data)).y.tolist() == [0, 1]


def test_the_time_may_also_be_the_id():
    data = load_tables(SPEC | {"rows": {"time": "opened", "id": "opened"}}, ROWS)
    assert data.rows["opened"].to_list() == ["2024-03-01", "2024-03-02"]
    assert data.inputs == ["id", "code"]


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_a_column_named_like_a_pattern_is_read_under_another_name(name, tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS.replace("code", name).replace(";", ""))
    data = load_dataset(
        parse_spec(SPEC | {"rows": SPEC["rows"] | {"path": "rows.csv"}}), TableInputs(tmp_path)
    )
    assert build_features(data, list_column_features(data))[f"{name}_"].to_list() == [
        "007",
        "012",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"columns": {"code": {"delay": "1d"}}, "sources": {"s": {"time": "t", "on": "code"}}},
            "'code' arrives after its row",
        ),
        ({"sources": {"s": {"time": "t", "on": "y"}}}, "'y' arrives after its row"),
        ({"columns": {"y": {"delay": "1d"}}}, "is the label"),
        ({"columns": {"cod": {}}}, "Did you mean 'code'"),
        ({"sources": {"s": {"time": "t"}}}, r"\[sources.s\] has no path"),
        (PANEL | {"columns": {"code": {"delay": "1d"}}}, "Move it to a source"),
    ],
)
def test_a_spec_that_does_not_fit_its_tables_is_explained(change, message):
    with pytest.raises(BadInput, match=message):
        load_tables(SPEC | change, ROWS)


CHANGES = """id,opened,updated,closed,team,y;
    1,2024-03-01,2024-03-04 00:00,2024-03-03 00:00,b,no;
    1,2024-03-01,,,a,yes;
    1,2024-03-01,2024-03-02 00:00,2024-03-02 00:00,b,yes;
    1,2024-03-01,2024-03-09 00:00,2024-03-03 00:00,c,no"""


@pytest.mark.parametrize(
    ("now", "label", "since"),
    [("2024-03-01", None, None), ("2024-03-03", "yes", 48), ("2024-03-10", "no", 96)],
)
def test_a_log_gives_the_first_inputs_and_the_last_label_known(now, label, since):
    known = clock.NEVER if since is None else to_microseconds(since)
    rows = load_tables(LOG, CHANGES, as_of=now).rows
    assert rows.select("team", LABEL, KNOWN).rows() == [("a", label, known)]


def test_a_record_of_a_log_needs_an_id():
    with pytest.raises(BadInput, match="no id in 1 rows, first in row 5"):
        load_tables(LOG, f"{CHANGES}; ,2024-03-01,,,a,yes")


def test_the_public_log_gives_the_features_of_the_table_made_from_it(public_data):
    path = public_data.parent / "specs/tickets.toml"
    document = read_spec_document(path)
    flat = load_dataset(parse_spec(document), TableInputs(path.parent))
    document["rows"] |= {
        "path": "../data/tickets/incident_event_log.csv.gz",
        "updated_at": "sys_updated_at",
    }
    log = load_dataset(parse_spec(document), TableInputs(path.parent))
    features = generate_features(
        LagGenerator(flat, learn_target(flat), list_column_features(flat)), ()
    ).features
    actual, expected = (
        data.rows.select("number", LABEL, KNOWN)
        .hstack(build_features(data, features))
        .sort("number")
        for data in (log, flat)
    )
    written_late = log.rows.filter(log.written_late)["number"].implode()
    assert 0 < log.written_late.mean() < 0.02
    assert actual.remove(pl.col("number").is_in(written_late)).equals(
        expected.remove(pl.col("number").is_in(written_late))
    )


def test_rows_from_another_file_keep_its_order_and_the_tables_types():
    rows = load_rows(
        load_tables(SPEC, ROWS), parse_table("code,opened,id; 12,2024-03-09,9; 7,2024-03-08,8"), []
    )
    assert rows.select("id", "code", LABEL).rows() == [(9, "12", None), (8, "7", None)]


def test_rows_from_another_file_take_the_tables_order_of_day_and_month():
    data = load_tables(SPEC, "id,opened,closed,y; 1,13/02/2024,14/02/2024,no")
    assert load_rows(data, parse_table("id,opened; 2,01/03/2024"), [])[
        TIME
    ].item() == to_microseconds(0)


def test_rows_from_another_file_must_have_the_columns_that_are_needed():
    with pytest.raises(BadInput, match="no column 'code'"):
        load_rows(load_tables(SPEC, ROWS), parse_table("id,opened; 9,2024-03-09"), ["code"])


def test_another_log_gives_one_record_for_each_row():
    rows = load_rows(load_tables(LOG, CHANGES), parse_table(CHANGES), [])
    assert rows.select("team", LABEL).rows() == [("a", "no")]


def test_new_rows_join_the_history_once_and_only_with_what_has_arrived():
    data = load_tables(SPEC, ROWS, as_of="2024-03-05")
    extra = """id,opened,closed,y; 2,2024-03-02,2024-03-02,yes; 4,2024-03-04,2024-03-06,yes;
        3,2024-03-03,2024-03-03,yes; 5,2024-03-09,2024-03-09,yes"""
    rows = data.with_records(load_rows(data, parse_table(extra), [])).rows
    assert rows.select("id", LABEL).rows() == [(1, "yes"), (2, "no"), (3, "yes"), (4, None)]


def test_the_fingerprint_follows_what_is_known_and_nothing_else():
    def compute_fingerprint(last):
        return load_tables(SPEC, f"{ROWS}; {last}", as_of="2024-03-05").fingerprint

    pending = compute_fingerprint("3,2024-03-03,2024-03-08,1,no")
    assert pending == compute_fingerprint("3,2024-03-03,2024-03-09,1,yes")
    assert pending != compute_fingerprint("3,2024-03-03,2024-03-08,2,no")


def test_a_stale_source_leaves_labels_pending_instead_of_negative():
    def load_labels(**source):
        spec = PANEL | {"sources": {"faults": {"time": "time", **source}}}
        data = load_tables(spec, "unit; a", "2024-03-05", faults="unit,time; a,2024-03-01 23:00")
        return data.rows[LABEL].to_list()

    assert load_labels() == [1, 0, 0, 0, None]
    assert load_labels(max_age="2d") == [None, None, None, None, None]


def test_labels_are_delayed_by_the_observed_reporting_delay():
    spec = PANEL | {"sources": {"faults": {"time": "time", "known_at": "reported"}}}
    faults = "unit,time,reported; a,2024-03-02,2024-03-03"
    data = load_tables(spec, "unit; a", "2024-03-05", faults=faults)
    assert data.rows[LABEL].to_list() == [1, 0, None, None, None]


@pytest.mark.parametrize(
    ("units", "faults", "message"),
    [
        ("unit; a; a", "unit,time; a,2024-03-02", "a twice"),
        ("unit; a", "unit,time; a,2023-03-02", "after it ends"),
        ("unit; a", "unit,time", "Give --as-of"),
        ("unit", "unit,time", "has no rows"),
    ],
)
def test_a_panel_that_cannot_be_made_is_explained(units, faults, message):
    with pytest.raises(BadInput, match=message):
        load_tables(PANEL, units, faults=faults)


TOKENS = [
    *"-/.: TZ+,",
    "2024",
    "0000",
    "9999",
    "02",
    "13",
    "31",
    "24",
    "60",
    "1",
    "jan",
    "pm",
    "e9",
]
STRINGS = st.one_of(
    st.lists(st.sampled_from(TOKENS), max_size=12).map("".join),
    st.datetimes().map(str),
    st.from_regex(r"\d{1,4}([-/.]\d\d?){2}( \d\d:\d\d([-+]\d\d)?)?", fullmatch=True),
    st.integers().map(str),
    st.text(max_size=5),
)


@given(STRINGS, STRINGS, st.sampled_from([None, "%d/%m/%Y", "%s", "%Y", "%Q", "%H", "%", "%Y%z"]))
@settings(max_examples=50)
def test_any_strings_are_times_or_bad_input(opened, closed, time_format):
    spec = SPEC | {
        "rows": {"time": "opened", "time_format": time_format, "timezone": "Europe/Paris"}
    }
    for values in ((opened, "2024-03-01"), ("2024-03-01", closed)):
        rows = pl.DataFrame([(*values, 1)], ["opened", "closed", "y"], orient="row")
        with suppress(BadInput):
            data = load_tables(spec, rows)
            assert format_timestamp(data.time[0])
            assert format_timestamp(data.as_of)
