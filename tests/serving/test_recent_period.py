"""A night that reads only the recent period, against one that reads all history."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from postgres import postgres, postgres_server  # noqa: F401
from simulated import LINEAR_ONLY, get_day, to_timestamps
from tables import to_microseconds

from knownby import Project
from knownby.data import table_reading
from knownby.data.columns import LABEL, TIME
from knownby.data.loading import RecentPeriod, load_dataset
from knownby.durations import DAY
from knownby.features.builder import build_features
from knownby.features.definitions import EventStream, WindowFeature
from knownby.spec.parsing import parse_spec

DAYS, COUNT = 1000, 2000


def make_tables(to_key):
    """Return 1,000 days of jobs and visits. Some customers are rare, and some records very late."""
    rng = np.random.default_rng(0)

    def make_table():
        hours, customers = np.sort(rng.uniform(0, DAYS * 24, COUNT)), rng.zipf(1.3, COUNT) % 200
        return pl.DataFrame(
            {"id": np.arange(COUNT), "customer": list(map(to_key, customers.tolist()))}
            | {"at": to_timestamps(hours), "size": rng.normal(size=COUNT)}
            | {
                "seen": to_timestamps(
                    hours + rng.choice([5, 30, 15000], COUNT, p=[0.5, 0.498, 0.002])
                )
            }
        )

    jobs, visits = make_table(), make_table()
    jobs = jobs.with_columns(late=pl.col("size") + rng.normal(size=COUNT) > 0)
    corrections = visits[:50].with_columns(pl.col("customer").reverse(), seen=get_day(DAYS - 20))
    return {"jobs": jobs, "visits": pl.concat([visits, corrections])}


def make_spec(locate, **source):
    return {
        "rows": locate("jobs") | {"time": "at", "id": "id", "entity": "customer"},
        "target": {"column": "late", "known_at": "seen"},
        "sources": {"visits": locate("visits") | {"time": "at", "known_at": "seen"} | source},
        "model": LINEAR_ONLY,
    }


@pytest.fixture(params=["parquet", "postgres"])
def store_tables(request, tmp_path):
    """Return a function that stores tables, and returns one that gives each one's location."""

    def write_files(tables):
        for name, table in tables.items():
            table.write_parquet(tmp_path / f"{name}.parquet")
        return lambda name: {"path": str(tmp_path / f"{name}.parquet")}

    def write_database(tables):
        database = request.getfixturevalue("postgres")
        for name, table in tables.items():
            key_type = "text" if table["customer"].dtype == pl.String else "bigint"
            columns = f"id int, customer {key_type}, at timestamp, size float8, seen timestamp"
            database.run(f"CREATE TABLE {name} ({columns}{', late bool' * (name == 'jobs')})")
            with database.connect() as c, c.cursor().copy(f"COPY {name} FROM STDIN CSV") as copy:
                copy.write(table.write_csv(include_header=False))
        return lambda name: {"url": database.url, "query": f"SELECT * FROM {name}"}

    return write_files if request.param == "parquet" else write_database


@pytest.fixture
def row_counts(monkeypatch):
    """The number of rows of each table that is read."""
    counts, read_table = [], table_reading.read_table

    def read_and_count(*arguments, **options):
        counts.append(len(frame := read_table(*arguments, **options)))
        return frame

    monkeypatch.setattr(table_reading, "read_table", read_and_count)
    return counts


@pytest.mark.parametrize(
    ("to_key", "source"), [(int, {}), (int, {"id": "id"}), ("o'{} 100%".format, {})]
)
def test_features_equal_those_from_all_history(store_tables, tmp_path, row_counts, to_key, source):
    tables = make_tables(to_key)
    if to_key is not int:  # The older spelling of each key is equal only once normalized.
        spelled = pl.when(pl.col("at") < get_day(400)).then(
            pl.col("customer").str.replace(" ", "\xa0")
        )
        tables = {n: t.with_columns(spelled.otherwise("customer")) for n, t in tables.items()}
    spec, inputs = (
        parse_spec(make_spec(store_tables(tables), **source)),
        table_reading.TableInputs(tmp_path),
    )
    full = load_dataset(spec, inputs, as_of := to_microseconds(get_day(DAYS)))
    recent = load_dataset(spec, inputs, as_of, RecentPeriod(as_of - 200 * DAY, 0))
    assert max(row_counts[2:]) < COUNT / 4
    rows = full.rows.filter(pl.col(TIME) > as_of - 10 * DAY)
    variants = [{"recent": 3}, {"newest": 2}, {"over": 30 * DAY}, {"over": 700 * DAY}, {}]
    for stream in (
        EventStream("visits", by=("customer",)),
        EventStream(None, "__label", ("customer",)),
    ):
        for statistic in ("mean", "last", "age"):
            for variant in variants:
                features = [WindowFeature("value", stream, statistic, "size", **variant)]
                expected = build_features(full, features, rows)
                assert_frame_equal(
                    build_features(recent, features, rows), expected, check_exact=True
                )
    if not source:
        assert max(row_counts[2:]) < 0.8 * COUNT


def test_a_night_sees_a_correction_of_an_old_record(tmp_path, row_counts):
    tables = make_tables(int)
    paths = {name: tmp_path / f"{name}.parquet" for name in tables}
    for name, table in tables.items():
        table.write_parquet(paths[name])
    project = Project(make_spec(lambda name: {"path": str(paths[name])}), tmp_path / "store")
    project.final(as_of=get_day(DAYS - 10))
    project.promote(override="test", as_of=get_day(DAYS - 10))
    due = tables["jobs"].filter(pl.col("at") > get_day(DAYS - 10)).drop("late", "seen")
    before = project.predict(due, as_of=get_day(DAYS)).table["prediction"]
    old = pl.col("at") < get_day(300)
    tables["jobs"].with_columns(pl.col("late") | old).write_parquet(paths["jobs"])
    tables["visits"].remove(old).write_parquet(paths["visits"])
    expected = project.predict(due, as_of=get_day(DAYS)).table["prediction"]
    assert not expected.equals(before)
    row_counts.clear()
    assert project.nightly(as_of=get_day(DAYS)).table["prediction"].equals(expected)
    assert row_counts[0] < COUNT


def test_rows_before_the_recent_events_are_no_gap_in_the_label_source(tmp_path):
    tables = make_tables(int)
    tables["visits"].write_parquet(tmp_path / "visits.parquet")
    document = make_spec(lambda name: {"path": f"{name}.parquet"})
    spec = parse_spec(document | {"target": {"source": "visits", "within": "7d", "delay": "2d"}})
    inputs, as_of = (
        table_reading.TableInputs(tmp_path, tables["jobs"]),
        to_microseconds(get_day(DAYS)),
    )
    recent = load_dataset(spec, inputs, as_of, RecentPeriod(as_of - 200 * DAY, 0))
    labels, expected = recent.rows[LABEL], load_dataset(spec, inputs, as_of).rows[LABEL]
    assert COUNT / 7 < labels.count() < COUNT / 4
    assert (labels == expected).all()
    assert not recent.incomplete.any()
