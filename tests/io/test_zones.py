from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import knownby
from knownby.durations import to_microseconds
from knownby.io.writers import format_times
from knownby.io.zones import attach_zone, to_local_datetimes, to_utc

VANCOUVER = ZoneInfo("America/Vancouver")


@pytest.mark.parametrize("year", [1969, 2011, 2026, 2400])
@pytest.mark.parametrize(
    "name", [VANCOUVER.key, "Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca"]
)
def test_conversions_equal_zoneinfo(name, year):
    zone = ZoneInfo(name)
    naive = [datetime(year, 1, 1) + timedelta(minutes=90 * n) for n in range(5900)]
    instants = [value.replace(tzinfo=UTC) for value in naive]
    timestamps = pl.Series([to_microseconds(value) for value in instants])
    local = [value.astimezone(zone) for value in instants]
    assert to_local_datetimes(timestamps, name).to_list() == [v.replace(tzinfo=None) for v in local]
    assert to_utc(timestamps, name).to_list() == [
        to_microseconds(v.replace(tzinfo=zone)) for v in naive
    ]
    written = format_times(attach_zone(timestamps, name).to_frame("at"))["at"]
    assert written.to_list() == [value.isoformat() for value in local]


def test_nulls_and_empty_columns_are_written():
    frame = attach_zone(pl.Series([None, 0]), "Asia/Kolkata").to_frame("at")
    assert format_times(frame)["at"].to_list() == [None, "1970-01-01T05:30:00+05:30"]
    assert format_times(frame.clear()).schema == {"at": pl.String}


def test_features_filters_and_files_use_one_database(tmp_path):
    local = [datetime(2026, 10, 1, 23, 15) + timedelta(days=day) for day in range(80)]
    instants = [value.replace(tzinfo=VANCOUVER).astimezone(UTC) for value in local]
    rows = pl.DataFrame({"id": range(80), "time": local, "y": [n / 7 for n in range(80)]})
    rows = rows.with_columns(opened=pl.lit(datetime(2026, 1, 1)))
    event_times = [value + timedelta(minutes=n) for n in (-10, 30) for value in instants]
    events = pl.DataFrame({"id": [*range(80)] * 2, "time": event_times, "sent": event_times})
    window = {"source": "events", "aggregates": ["count"], "over": ["1d"]}
    spec = {
        "rows": {"time": "time", "id": "id", "timezone": VANCOUVER.key},
        "target": {"column": "y", "delay": "1d"},
        "sources": {"events": {"time": "time", "on": "id"}},
        "features": {
            "windows": [window | {"where": "EXTRACT(hour FROM sent) = 23", "name": "late"}],
            "derived": {"hour": "EXTRACT(hour FROM time)"},
        },
    }
    project = knownby.Project(spec, store=tmp_path / "s", rows=rows, sources={"events": events})
    table = project.features(tmp_path / "out.csv").table
    local = [value.replace(tzinfo=VANCOUVER) for value in local[: table.height]]
    assert table.select("late_count_1d", "hour").unique().rows() == [(1, 23)]
    assert table["day_of_week"].to_list() == [value.isoweekday() for value in local]
    assert table["time"].dt.epoch("us").to_list() == [to_microseconds(value) for value in local]
    opened = datetime(2026, 1, 1, tzinfo=VANCOUVER).astimezone(UTC)
    expected_days = [(value - opened) / timedelta(days=1) for value in local]
    assert table["days_since_opened"].to_list() == pytest.approx(expected_days)
    written = pl.read_csv(tmp_path / "out.csv", infer_schema=False)["time"]
    assert written.to_list() == [value.isoformat() for value in local]
