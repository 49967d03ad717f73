"""Edge cases of point-in-time features, from a spec and tables to columns."""

import pickle
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import load_tables, parse_table

from knownby.data.asof import partitions
from knownby.data.columns import LABEL, TIME
from knownby.data.dataset import Dataset
from knownby.data.labels import learn_target
from knownby.data.loading import load_dataset
from knownby.data.table_reading import TableInputs
from knownby.durations import DAY, HOUR
from knownby.errors import BadInput
from knownby.features.builder import FeatureCache, build_features, select_unaffected
from knownby.features.definitions import CalendarFeature, ColumnFeature, EventStream, WindowFeature
from knownby.features.generation import generate_features, list_column_features
from knownby.features.lags import LagGenerator
from knownby.spec.parsing import parse_spec, read_spec_document

EVENTS = EventStream("events", by=("unit",))
COUNT = WindowFeature("count", EVENTS, "count", over=30 * DAY)
MEAN = WindowFeature("mean", EVENTS, "mean", "value", over=30 * DAY)


def make_spec(source=None, **rows):
    return {
        "rows": {"time": "time", "entity": "unit", **rows},
        "target": {"source": "events", "within": "1d"},
        "sources": {"events": {"time": "time", **(source or {})}},
    }


def build_rows(rows, events, *features, document=None):
    data = load_tables(document or make_spec(), rows, events=events)
    return build_features(data, features or (COUNT, MEAN)).rows()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 1, 0, 2), (0, 2, 1, 3)])
def test_the_order_of_events_does_not_matter(order):
    events = parse_table(
        "unit,time,value; a,2024-03-01,1; b,2024-03-02,2; a,2024-03-03,3; b,2024-03-04,4"
    )
    rows = "unit,time; a,2024-03-02; b,2024-03-03; a,2024-03-05; b,2024-03-05"
    assert build_rows(rows, events[list(order)]) == [(1, 1), (1, 2), (2, 2), (2, 3)]


def test_times_of_any_precision_join_with_or_without_a_zone():
    noon = pl.Series([datetime(2024, 3, 1, 11, tzinfo=UTC)], dtype=pl.Datetime("ms", "Asia/Tokyo"))
    local = pl.Series([datetime(2024, 3, 1, 12, 0, 0, n) for n in (0, 1)], dtype=pl.Datetime("ns"))
    rows = pl.DataFrame({"unit": ["a"], "time": noon})
    events = pl.DataFrame({"unit": ["a", "a"], "time": local, "value": [1, 2]})
    assert build_rows(rows, events, document=make_spec(timezone="Europe/Paris")) == [(1, 1)]


@pytest.mark.parametrize(
    ("start", "counts"), [("2024-03-30", [1, 1, 2]), ("2024-10-26", [1, 1, 1])]
)
def test_a_panel_has_one_row_for_each_entity_at_a_dst_transition(start, counts):
    days = [str(date.fromisoformat(start) + timedelta(n)) for n in range(3)]
    document = make_spec(time=[], every="1d", start=f"{start} 02:30", timezone="Europe/Paris")
    # A window is a length of time: 24 hours, on a day of 23 or 25 hours too.
    events = "unit,time; " + "; ".join(f"a,{day} 01:45" for day in days) + f"; b,{days[2]} 12:00"
    rows = build_rows(
        "unit; a; b", events, WindowFeature("n", EVENTS, "count", over=DAY), document=document
    )
    assert rows == [(n,) for count in counts for n in (count, 0)]


def test_a_correction_is_seen_only_from_its_own_arrival():
    events = "id,unit,time,known,value; 1,a,2024-03-01,2024-03-01,10; 1,a,2024-03-01,2024-03-20,99"
    document = make_spec({"id": "id", "known_at": "known"})
    rows = "unit,time; a,2024-03-10; a,2024-03-25"
    assert build_rows(rows, events, document=document) == [(1, 10), (1, 99)]


def test_an_arrival_given_as_a_date_counts_from_the_end_of_that_local_day():
    events = "unit,time,known,value; a,2024-03-01 08:00,2024-03-01,1"
    document = make_spec({"known_at": "known"}, timezone="Asia/Seoul")
    rows = "unit,time; a,2024-03-01 23:59; a,2024-03-02 00:00"
    assert build_rows(rows, events, COUNT, document=document) == [(0,), (1,)]


def test_events_and_rows_that_share_a_time_all_count():
    events = "unit,time,value; a,2024-03-01,1; a,2024-03-01,1"
    assert build_rows("unit,time; a,2024-03-02; a,2024-03-02", events) == [(2, 1), (2, 1)]


def test_a_lag_is_a_duration_and_is_missing_where_no_row_exists():
    rows = "time,y; 2024-03-01 00:00,1; 2024-03-01 02:00,2; 2024-03-02 01:00,3; 2024-03-02 02:00,4"
    data = load_tables({"rows": {"time": "time"}, "target": {"column": "y", "delay": "1h"}}, rows)
    lag = WindowFeature("lag", EventStream(arriving=LABEL), "mean", LABEL, lags=(24 * HOUR,))
    assert build_features(data, [lag])["lag"].to_list() == [None, None, None, 2]


@pytest.mark.parametrize("events", ["unit,time,value; b,2024-03-01,1", "unit,time,value"])
def test_an_entity_without_events_keeps_its_row(events):
    assert build_rows("unit,time; a,2024-03-02", events) == [(0, None)]


def test_an_event_at_the_cutoff_is_a_feature_and_one_at_the_horizon_is_the_label():
    events = "unit,time; a,2024-03-01 00:00; b,2024-03-02 00:00; c,2024-03-02 00:00:01"
    data = load_tables(
        make_spec(), "unit,time; a,2024-03-01; b,2024-03-01; c,2024-03-01", events=events
    )
    assert build_features(data, [COUNT])["count"].to_list() == [1, 0, 0]
    assert data.rows[LABEL].to_list() == [0, 1, 0]


@pytest.mark.parametrize(
    ("row", "event", "other"),
    [
        (7, 7, 8),
        (7, "7", "x"),
        ("7", 7.0, 7.5),
        (-(2**63), -(2**63), 2**63 - 1),
        ("007", "007", "7"),
    ],
)
def test_keys_join_by_value_whatever_their_type(row, event, other):
    rows = pl.DataFrame({"unit": [row, None], "time": "2024-03-02"})
    events = pl.DataFrame({"unit": [event, other, None], "time": "2024-03-01"})
    assert build_rows(rows, events, COUNT) == [(0,), (1,)]  # A null key sorts first.


@pytest.mark.parametrize("key", [int, str, lambda n: n << 40], ids=["dense", "text", "sparse"])
def test_many_keys_over_many_centuries_do_not_collide(key):
    rows = pl.DataFrame({"unit": map(key, range(500)), "time": "2020-01-01"})
    events = pl.DataFrame({"unit": map(key, range(999)), "time": "0200-01-01", "value": range(999)})
    last = WindowFeature("last", EVENTS, "last", "value")
    assert build_rows(rows, events, last) == [(n,) for n in range(500)]


def test_a_batch_sorts_only_the_events_within_its_lookback(monkeypatch):
    days = pl.datetime_range(datetime(2020, 1, 1, 12), datetime(2024, 3, 1, 12), eager=True)
    sizes, sort = [], partitions._pack_entries
    monkeypatch.setattr(partitions, "_pack_entries", lambda *a: sizes.append(len(a[0])) or sort(*a))
    events = pl.DataFrame({"unit": "a", "time": days})
    assert build_rows("unit,time; a,2024-03-01 12:00", events, COUNT) == [(30,)]
    assert sizes[-1] == 30


def test_input_columns_keep_their_kind_and_the_calendar_is_local():
    data = load_tables(
        make_spec(timezone="Asia/Seoul"),
        "unit,time,n,code; a,2024-03-01T23:30Z,x,3.0",
        events="unit,time",
    )
    features = [
        ColumnFeature("n", "number"),
        ColumnFeature("code", "category"),
        CalendarFeature("hour", "hour_of_day"),
    ]
    assert build_features(data, features).rows() == [(None, "3", 8.5)]


def test_a_filter_on_an_unknown_column_is_an_error_even_without_events():
    feature = WindowFeature("n", EventStream("events", where="valu > 1"), "count")
    with pytest.raises(BadInput, match="Did you mean 'value'"):
        build_rows("unit,time; a,2024-03-02", "unit,time,value", feature)


@pytest.mark.parametrize("name", ["bikes", "electricity", "machines", "retail", "seoul", "tickets"])
def test_on_public_data_serving_features_equal_training_features(public_data, name):
    path = public_data.parent / "specs" / f"{name}.toml"
    data = load_dataset(parse_spec(read_spec_document(path)), TableInputs(path.parent))
    features = generate_features(
        LagGenerator(data, learn_target(data), list_column_features(data)), ()
    ).features
    now = int(np.quantile(data.time, 0.7, method="lower"))
    snapshot = data.filter_as_of(now)
    served = build_features(snapshot, features, snapshot.rows.filter(pl.col(TIME) == now))
    trained = build_features(data, features).filter(data.time == now)
    assert_frame_equal(served, trained, check_exact=True)


@pytest.mark.parametrize("change", [{}, {"unit": pl.lit("b")}, {TIME: pl.col(TIME) - 2 * DAY}])
@pytest.mark.parametrize("events_kept", [1, 2])
def test_unaffected_cached_columns_equal_rebuilt_ones(change, events_kept):
    events = "unit,time,value; a,2024-01-01,1; a,2024-01-04,5"
    data = load_tables(make_spec(), "unit,time; a,2024-01-05", events=events)
    original, cache = data, FeatureCache()
    build_features(data, [COUNT, MEAN], cache=cache)
    rows = data.rows.with_columns(**change)
    if events_kept == 1:
        data = replace(
            data, sources={"events": data.sources["events"].transform(lambda events: events[:1])}
        )
    cache = select_unaffected(cache, original, original.rows, data, rows)
    assert len(cache.columns) == (2 if data is original and not change else 0)
    expected = build_features(data, [COUNT, MEAN], rows)
    assert_frame_equal(build_features(data, [COUNT, MEAN], rows, cache=cache), expected)


def test_a_pickled_cache_gives_the_local_result():
    rows = pl.DataFrame({"unit": [None, *range(40, 0, -1)], "time": "2024-03-05 12:00"})
    events = pl.DataFrame({"unit": range(30), "time": "2024-03-01 12:00", "value": range(30)})
    data, cache = load_tables(make_spec(), rows, events=events), FeatureCache()
    expected = build_features(data, [COUNT, MEAN], cache=cache)
    assert expected["mean"].to_list() == [n if n and n < 30 else None for n in data.rows["unit"]]
    restored = pickle.loads(pickle.dumps(cache))
    assert restored.columns.keys() == {COUNT, MEAN}
    assert_frame_equal(build_features(data, [COUNT, MEAN], cache=restored), expected)


def test_cutoffs_may_vary_by_row_and_a_lag_counts_from_the_row_time(monkeypatch):
    rows = "time,y; " + "; ".join(f"2024-03-01 0{hour}:00,{hour}" for hour in range(1, 7))
    data = load_tables({"rows": {"time": "time"}, "target": {"column": "y", "delay": "1h"}}, rows)
    lead_times = np.array([0, 0, 1, 2, 0, 1]) * HOUR
    monkeypatch.setattr(Dataset, "get_cutoffs", lambda _, rows: rows[TIME].to_numpy() - lead_times)
    labels = EventStream(arriving=LABEL)
    lag = WindowFeature("lag", labels, "mean", LABEL, lags=(2 * HOUR,))
    last = WindowFeature("last", labels, "mean", LABEL, recent=1)
    assert build_features(data, [lag, last]).to_dict(as_series=False) == {
        "lag": [None, None, 1, None, 3, 4],
        "last": [None, 1, 1, 1, 4, 4],
    }
