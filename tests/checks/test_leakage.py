"""A value whose arrival the spec does not give counts as late, and leaking columns are excluded."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from simulated import (
    JOBS,
    LINEAR_ONLY,
    get_day,
    get_findings,
    launch_model,
    make_jobs,
    make_project,
    merge_spec,
    read_predictions,
    to_timestamps,
)
from tables import load_tables

from knownby import BadInput
from knownby.checks.entity_leakage import detect_entity_leaks
from knownby.features.generation import list_column_features

PANEL = {
    "rows": {"entity": "unit", "every": "7d", "start": "2024-01-15"},
    "target": {"source": "orders", "within": "14d"},
    "sources": {"orders": {"time": "at"}},
    "model": LINEAR_ONLY,
}


def make_panel(seed, events_per_entity, entity_count=150):
    """Return entities with attributes that set their rate, and 300 days of their events."""
    random = np.random.default_rng(seed)
    size = random.gamma(3, 1 / 3, entity_count)
    unit = np.repeat(np.arange(entity_count), random.poisson(size * events_per_entity))
    entities = pl.DataFrame(
        {
            "unit": np.arange(entity_count),
            "size": size,
            "expected_orders": (size * events_per_entity).round(),
            "is_large": size > 0.6,
            "age": random.integers(20, size=entity_count),
            "region": random.choice(["north", "south"], entity_count),
            "joined": to_timestamps(-random.integers(1, 9000, entity_count)),
        }
    )
    orders = {
        "unit": unit,
        "at": to_timestamps(random.uniform(0, 300 * 24, len(unit))),
        "amount": (size[unit] * random.gamma(4, 10, len(unit))).round(2),
    }
    return entities, pl.DataFrame(orders).sort("at")


def find_leaks(entities, orders):
    data = load_tables(PANEL, entities, get_day(240), orders=orders)
    return {name for name, _ in detect_entity_leaks(data, list_column_features(data)[1:])}


@pytest.mark.parametrize("events_per_entity", [1, 6, 60])
@pytest.mark.parametrize("seed", range(4))
def test_attributes_that_only_set_the_rate_are_no_leak(seed, events_per_entity):
    assert find_leaks(*make_panel(seed, events_per_entity)) == set()


def test_an_attribute_that_sets_a_schedule_is_no_leak():
    interval = np.random.default_rng(0).uniform(5, 30, 200)
    times = [
        (unit, t) for unit, days in enumerate(interval) for t in np.arange(unit % 5, 300, days)
    ]
    orders = pl.DataFrame(
        {"unit": [u for u, _ in times], "at": to_timestamps([24 * t for _, t in times])}
    )
    assert not find_leaks(pl.DataFrame({"unit": range(200), "per_year": 365 / interval}), orders)


@pytest.mark.parametrize(
    ("summary", "events_per_entity"),
    [
        (pl.col("at").max(), 6),
        (pl.col("at").max().dt.date().cast(pl.String), 60),
        (pl.len(), 2),
        (pl.len(), 60),
        (pl.len() + 17, 20),
        (pl.col("amount").sum(), 6),
        (pl.col("amount").sum(), 60),
        (pl.col("amount").mean().round(2), 6),
        (pl.col("amount").max(), 60),
        (pl.col("amount").last(), 6),
        ((get_day(300) - pl.col("at").max()).dt.total_days(), 4),
        (pl.lit("customer"), 1),
    ],
    ids=str,
)
def test_a_summary_of_later_events_is_a_leak(summary, events_per_entity):
    entities, orders = make_panel(0, events_per_entity)
    entities = entities.join(orders.group_by("unit").agg(summary=summary), "unit", "left")
    assert find_leaks(entities, orders) == {"summary"}


def test_a_status_that_flags_churned_entities_is_a_leak():
    entities, orders = make_panel(0, 60)
    has_churned = pl.col("unit") % 4 == 0
    orders = orders.remove(
        has_churned & (pl.col("at") > pl.lit(get_day(60)) + pl.duration(days="unit") * 1.5)
    )
    assert find_leaks(entities.with_columns(closed=has_churned), orders) == {"closed"}


def test_a_leaking_entity_column_changes_no_score_until_the_spec_keeps_it(tmp_path):
    entities, orders = make_panel(0, 3)
    leaky = entities.join(orders.group_by("unit").agg(last=pl.col("at").max()), "unit", "left")
    expected = make_project(tmp_path / "a", PANEL, entities, {"orders": orders}).final()
    actual = make_project(tmp_path / "b", PANEL, leaky, {"orders": orders}).final()
    assert (actual.score, ("leak", "last") in get_findings(actual)) == (expected.score, True)
    kept = make_project(
        tmp_path / "c", PANEL, leaky, {"orders": orders}, columns={"last": {"use": True}}
    )
    assert "days_since_last" in kept.features().features


@pytest.mark.parametrize("dtype", [pl.String, pl.Date, pl.Datetime])
@pytest.mark.parametrize(("source", "lag"), [({}, 1), ({"delay": "0"}, 0)])
def test_a_dated_event_is_known_at_the_end_of_its_day(tmp_path, dtype, source, lag):
    total = np.random.default_rng(0).normal(size=60)
    dates = to_timestamps(np.arange(60) * 24).cast(pl.Date).cast(dtype)
    rows = pl.DataFrame({"at": to_timestamps(np.arange(60) * 24 + 6), "y": total})
    declared = {
        "rows": {"time": "at"},
        "target": {"column": "y", "delay": "18h"},
        "sources": {"daily": {"time": "date", **source}},
        "split": {"test": 0},
    }
    sources = {"daily": pl.DataFrame({"date": dates, "total": total})}
    table = make_project(tmp_path, declared, rows, sources).features().table
    assert table["daily_total_last"].to_list() == pl.Series(total).shift(lag).to_list()
    assert all(column.count() for column in table)


def test_an_entity_that_starts_on_a_date_is_active_from_the_end_of_that_day():
    declared = merge_spec(PANEL, rows={"every": "1d", "since": "first", "until": "last"})
    entities = "unit,first,last; 1,2024-01-16,2024-01-18"
    data = load_tables(declared, entities, get_day(30), orders="unit,at; 1,2024-01-16 09:00")
    assert pl.Series(data.time).cast(pl.Datetime("us")).to_list() == [get_day(16), get_day(17)]


@pytest.mark.parametrize("seed", range(3))
def test_later_events_change_no_prediction_through_dates_or_the_entity_table(tmp_path, seed):
    entities, orders = make_panel(seed, 6)
    orders = orders.with_columns(pl.col("at").dt.date())
    declared = merge_spec(PANEL, rows={"start": "2024-01-15 06:00"}, split={"test": "2024-08-01"})
    cutoff = get_day(238, 6)
    is_later = pl.col("at") >= cutoff.date()
    other = make_panel(seed + 9, 6)[1].with_columns(pl.col("at").dt.date())

    def predict(name, events):
        summaries = events.group_by("unit").agg(last=pl.col("at").max(), lifetime=pl.len())
        table = entities.join(summaries, "unit", "left")
        final = make_project(tmp_path / name, declared, table, {"orders": events}).final()
        rows = read_predictions(final).filter(pl.col("time") <= cutoff.isoformat() + "+00:00")
        assert rows["time"].max().startswith(cutoff.isoformat())
        return rows.select("unit", "time", "prediction")

    poisoned = pl.concat([orders.remove(is_later), other.filter(is_later)])
    assert predict("poisoned", poisoned).equals(predict("clean", orders))


LOG = merge_spec(JOBS, rows={"updated_at": "updated"})


def test_a_snapshot_is_no_log(tmp_path):
    rows = make_jobs().with_columns(updated="closed")
    with pytest.raises(BadInput, match="'updated' shows that the first record was written after"):
        make_project(tmp_path, LOG, rows).run()


def test_a_first_record_that_came_late_gives_no_input_and_no_training_row(tmp_path):
    rows = make_jobs().with_columns(closed=pl.col("at") + timedelta(days=3))
    is_late = pl.int_range(pl.len()) % 4 == 0
    rows = rows.with_columns(updated=pl.col("at") + pl.duration(hours=is_late * 40, minutes=2))
    poisoned = rows.with_columns(
        noise=pl.when(is_late).then((pl.col("late") == "late") * 9.0).otherwise("noise")
    )
    expected, actual = (
        make_project(tmp_path / name, LOG, table) for name, table in (("a", rows), ("b", poisoned))
    )
    assert actual.features().table.equals(expected.features().table)
    assert actual.features().table["noise"].null_count() >= 240
    final = actual.final()
    assert (final.score, final.rows["test"]) == (expected.final().score, 180)
    assert ("written_late", "updated") in get_findings(final)


def test_a_row_is_scored_only_once_its_first_record_is_written(tmp_path):
    rows = make_jobs().with_columns(updated=pl.col("at") + timedelta(minutes=30))
    project = launch_model(make_project(tmp_path, LOG, rows), get_day(60, 1))
    assert project.score(as_of=get_day(61)).rows == 11
    assert project.score(as_of=get_day(61, 1)).rows == 1
