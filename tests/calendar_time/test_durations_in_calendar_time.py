"""The durations of a spec count local days and calendar months."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from tables import load_tables

from knownby import BadInput, Project, clock
from knownby.commands.replay import _delay_labels
from knownby.data.columns import KNOWN, LABEL, TIME, get_arrival_column
from knownby.durations import DAY, EPOCH, HOUR, MONTH, parse_duration, to_microseconds
from knownby.features.builder import build_features
from knownby.features.definitions import EventStream, WindowFeature
from knownby.features.windows import generate_declared_windows
from knownby.serving.lifecycle import LifecycleState, find_retrain_reason
from knownby.spec.schema import RetrainSpec
from knownby.training.folds import make_folds, prepare_development
from knownby.training.holdout import _find_start

ZONE = "Europe/Berlin"
MONTHS = pl.date_range(date(2019, 1, 1), date(2023, 12, 1), "1mo", eager=True)
MONTHLY_ROWS = pl.DataFrame({"at": MONTHS, "y": np.arange(60.0), "x": np.arange(60) % 7})


def parse_local(text):
    return to_microseconds(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(ZONE)))


def to_local(time):
    return (EPOCH + timedelta(microseconds=int(time))).astimezone(ZoneInfo(ZONE))


def format_local(times):
    return [f"{to_local(time):%m-%d %H:%M}" for time in times]


def subtract_month(local):
    last = local.replace(day=1) - timedelta(days=1)
    is_month_end = (local + timedelta(days=1)).day == 1
    return last if is_month_end else last.replace(day=min(local.day, last.day))


def test_delays_of_labels_columns_and_sources_are_in_calendar_time():
    document = {
        "rows": {"time": "at", "timezone": ZONE},
        "target": {"column": "y", "delay": "1d"},
        "columns": {"x": {"delay": "1mo"}},
        "sources": {"events": {"time": "at", "delay": "1y"}},
    }
    rows = "at,y,x; 2024-02-01,1.5,1; 2024-03-31,2,2; 2024-10-27,3,3"
    data = load_tables(document, rows, "2026-01-01", events=rows)
    assert format_local(data.rows[KNOWN]) == ["02-02 00:00", "04-01 00:00", "10-28 00:00"]
    monthly = ["03-01 00:00", "04-30 00:00", "11-27 00:00"]
    assert format_local(data.rows[get_arrival_column("x")]) == monthly
    assert format_local(data.sources["events"].sample[KNOWN]) == format_local(data.time)
    assert format_local(_delay_labels(document, data, "1mo").rows[KNOWN]) == monthly


def test_a_row_is_due_exactly_from_its_cutoff():
    times = parse_local("2023-02-20") + np.arange(0, 45 * DAY, 7 * HOUR)
    cutoffs = clock.compute_cutoff(times, MONTH, ZONE)
    assert (np.diff(cutoffs) >= 0).all()
    assert format_local(cutoffs[:1]) == ["01-20 00:00"]
    for as_of in map(parse_local, ("2023-01-29T12:00", "2023-02-27T09:00", "2023-02-28T10:00")):
        due_until = clock.compute_due_until(as_of, MONTH, ZONE)
        assert (times <= due_until).tolist() == (cutoffs <= as_of).tolist()


def test_ahead_and_the_test_period_count_months():
    document = {"rows": {"time": "at", "ahead": "1mo"}, "target": {"column": "y", "delay": "1mo"}}
    data = load_tables(document, MONTHLY_ROWS)
    assert data.cutoffs[1:].tolist() == data.time[:-1].tolist()
    assert [data.filter_as_of(int(t)).rows.height for t in data.time[:12]] == list(range(2, 14))
    for count in range(1, 14):
        assert _find_start(f"{count}mo", data.time, 60, data, "test") == data.time[-count]


@pytest.mark.parametrize(
    ("start", "expected_times", "expected_counts"),
    [
        ("2023-01-01", ["01-01", "02-01", "03-01", "04-01"], [31, 28, 31, 30]),
        ("2023-01-31", ["01-31", "02-28", "03-31", "04-30"], [28, 31, 30, 31]),
    ],
)
def test_monthly_panel_labels_partition_the_events(start, expected_times, expected_counts):
    document = {
        "rows": {"entity": "unit", "every": "1mo", "start": start, "timezone": ZONE},
        "target": {"source": "events", "within": "1mo", "aggregate": "count"},
        "sources": {"events": {"time": "at"}},
    }
    times = pl.datetime_range(datetime(2022, 12, 1, 0, 30), datetime(2023, 7, 1), "1d", eager=True)
    data = load_tables(document, "unit; a", events=pl.DataFrame({"at": times, "unit": "a"}))
    assert format_local(data.time[:4]) == [f"{day} 00:00" for day in expected_times]
    assert data.rows[LABEL][:4].to_list() == expected_counts
    assert data.rows[KNOWN][:4].to_list() == data.time[1:5].tolist()


def test_a_label_waits_for_every_event_that_a_monthly_delay_maps_to_one_day():
    horizon_end = np.array([parse_local("2023-01-31")])
    reported = clock.compute_reported_time(horizon_end, MONTH, ZONE)
    assert format_local(reported) == ["02-28 23:59"]


@pytest.mark.parametrize("arrival", [{}, {"known_at": "known"}, {"known_at": "known", "id": "id"}])
def test_calendar_windows_and_lags_equal_a_plain_loop(arrival):
    random = np.random.default_rng(0)
    days = ["2023-02-27", "2023-02-28", "2023-03-26", "2023-03-30", "2023-03-31", "2023-04-02"]
    days += ["2023-10-22", "2023-10-29"]

    def draw_table(count):
        starts = random.choice([parse_local(day) for day in days], count)
        times = starts + random.integers(0, 10, count) * HOUR // 2
        known = times + random.choice([0, HOUR, 9 * DAY], count)
        table = pl.DataFrame({"at": times, "known": known}).cast(pl.Datetime("us", "UTC"))
        return table.with_columns(unit=random.choice(["a", "b"], count), y=random.random(count))

    document = {
        "rows": {"time": "at", "entity": "unit", "timezone": ZONE},
        "target": {"column": "y", "delay": "1h"},
        "sources": {"events": {"time": "at"} | arrival},
        "features": {"windows": [{"source": "events", "over": ["7d", "1mo"]}]},
    }
    events = draw_table(300).with_columns(id=random.integers(0, 250, 300))
    data = load_tables(document, draw_table(150), "2024-01-01", events=events)
    stream = EventStream("events", by=("unit",), zone=ZONE)
    lag = WindowFeature("lag", stream, "mean", "y", lags=(7 * DAY,))
    actual = build_features(data, [*generate_declared_windows(data), lag])
    records = data.sources["events"].sample.to_dicts()
    for row, values in zip(data.rows.to_dicts(), actual.rows(), strict=True):
        now, local = row[TIME], to_local(row[TIME]).replace(fold=0)
        visible = [
            event
            for event in records
            if event["unit"] == row["unit"]
            and event[KNOWN] <= now < event.get("__corrected", clock.NEVER)
        ]
        starts = [to_microseconds(t) for t in (local - timedelta(days=7), subtract_month(local))]
        assert list(values[:2]) == [sum(e[TIME] > start for e in visible) for start in starts]
        lagged = [event["y"] for event in visible if event[TIME] == starts[0]]
        assert values[2] == (pytest.approx(np.mean(lagged)) if lagged else None)


def test_a_monthly_retraining_is_due_on_the_same_day_of_the_next_month():
    def is_due(trained_at, as_of):
        state = LifecycleState(parse_local(trained_at), zone=ZONE)
        return bool(find_retrain_reason(state, RetrainSpec(every="1mo"), parse_local(as_of)))

    assert is_due("2023-02-01", "2023-03-01")
    assert is_due("2023-03-01", "2023-04-01")
    assert not is_due("2023-03-01", "2023-03-31T22:00")


def test_a_fraction_of_a_month_is_refused():
    assert parse_duration("0.5y") == 6 * MONTH
    with pytest.raises(BadInput, match="integer number of months"):
        parse_duration("1.5mo")


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(
    "tables",
    [
        {"target": {"column": "y", "delay": "3m"}},
        {"target": {"column": "y", "delay": "3m"}, "forecast": {"horizon": 2}},
        {"rows": {"time": "at", "ahead": "3m"}},
        {"columns": {"x": {"delay": "3m"}}},
        {"split": {"test": "3m"}},
        {"retrain": {"every": "3m"}},
    ],
)
def test_minutes_on_monthly_or_quarterly_rows_are_refused(tmp_path, tables, stride):
    document = {"rows": {"time": "at"}, "target": {"column": "y", "delay": "1mo"}} | tables
    with pytest.raises(BadInput, match="3mo"):
        Project(document, store=tmp_path, rows=MONTHLY_ROWS.gather_every(stride)).run()


def test_future_rows_that_final_saw_are_scored_when_due(tmp_path):
    now = datetime(2024, 3, 1, tzinfo=UTC)
    times = [now + timedelta(hours=offset) for offset in range(-200, 48)]
    labels = [None if time > now else 100.5 + time.hour for time in times]
    document = {
        "rows": {"time": "at", "ahead": "27h"},
        "target": {"column": "y", "delay": "5m"},
        "model": {"candidates": ["linear"]},
        "split": {"folds": 1},
    }
    project = Project(document, store=tmp_path, rows=pl.DataFrame({"at": times, "y": labels}))
    project.run(as_of=now)
    project.final(as_of=now)
    project.promote(override="It is a test.", as_of=now)
    assert project.score(as_of=now).rows == 27
    assert project.score(as_of=now + timedelta(hours=2)).rows == 2


def test_a_gap_counts_months():
    document = {"rows": {"time": "at"}, "target": {"column": "y", "delay": "1mo"}}
    data = load_tables(document | {"split": {"gap": "2mo", "folds": 12}}, MONTHLY_ROWS)
    for fold in make_folds(prepare_development(data)):
        assert fold.positions[0] - fold.training.positions[-1] == 3


def test_a_monthly_replay_retrains_at_the_start_of_each_local_month(tmp_path):
    document = {
        "rows": {"time": "at", "timezone": ZONE},
        "target": {"column": "y", "delay": "1mo"},
        "model": {"estimator": "linear"},
        "split": {"test": 0, "folds": 1},
    }
    rows = MONTHLY_ROWS.with_columns(pl.col("y") % 11 + 0.5)
    result = Project(document, store=tmp_path, rows=rows).replay("2023-08-01", policy="every:1mo")
    times = [datetime.fromisoformat(time) for time in result.policies[0]["retrained_at"]]
    expected = [f"{month:02}-01 00:00" for month in range(9, 13)]
    assert format_local(map(to_microseconds, times)) == expected
