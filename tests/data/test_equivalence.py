"""One table gives the same features and labels from every kind of input, and in any row order."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from postgres import postgres, postgres_server  # noqa: F401
from servers import mariadb, mariadb_server, s3, s3_server  # noqa: F401
from simulated import (
    LINEAR_ONLY,
    get_day,
    get_findings,
    launch_model,
    make_jobs,
    make_project,
    read_predictions,
    to_timestamps,
)

from knownby import Project

KEY_SETS = [
    ["1.1", "1.10", "2.1"],
    ["007", "7", "70"],
    ["+1555", "1555", "1E2"],
    [3, 14, 15],
    ["NA", "é", "a b"],
]
SQL_TYPES = {
    pl.String: "text",
    pl.Int64: "bigint",
    pl.Float64: "double precision",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "timestamp",
}
few_examples = settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
fewer_examples = settings(few_examples, max_examples=3, phases=[Phase.generate])


@st.composite
def generate_tables(draw):
    """Draw rows and events, with each time column as timestamps or as bare dates."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    keys = draw(st.sampled_from(KEY_SETS))

    def draw_times(offsets):
        times = to_timestamps(offsets * 24 + random.integers(1, 24, len(offsets)))
        return times.cast(pl.Date) if draw(st.booleans()) else times

    def draw_numbers(count):
        values = (random.normal(size=count) * draw(st.sampled_from([1, 1e4]))).round(3)
        return pl.Series(values).scatter(random.integers(count, size=5), None)

    days = np.sort(random.integers(90, size=120))
    labels = draw(st.sampled_from([[True, False], ["late", "fine"], [0, 1], np.arange(40) / 4]))
    rows = {
        "at": draw_times(days),
        "site": random.choice(keys, 120),
        "size": draw_numbers(120),
        "weight": random.permutation(120) + 0.5,
        "team": random.choice(["north", "Süd", "=west"], 120),
        "signed": draw_times(days - random.integers(2, 400, 120)),
        "closed": draw_times(days + random.integers(1, 4, 120)).scatter([100, 119], None),
        "y": random.choice(labels, 120),
    }
    events = {
        "at": draw_times(random.integers(90, size=200)),
        "site": random.choice(keys, 200),
        "amount": draw_numbers(200),
    }
    zone = draw(st.sampled_from(["UTC", "America/New_York", "Asia/Kolkata"]))
    return {"rows": pl.DataFrame(rows), "events": pl.DataFrame(events)}, zone


def build_features(directory, zone, locations=None, frames=None):
    locations, frames = locations or {"rows": {}, "events": {}}, frames or {}
    declared = {
        "rows": {"time": "at", "entity": "site", "timezone": zone, **locations["rows"]},
        "target": {"column": "y", "known_at": "closed"},
        "sources": {"events": {"time": "at", **locations["events"]}},
        "split": {"test": 0},
    }
    sources = {"events": frames["events"]} if frames else None
    project = Project(declared, directory / "store", frames.get("rows"), sources)
    table = project.features(labels=True).table
    # SQLite has no booleans, so a label is compared by its value.
    label = pl.col("label").cast(pl.String).replace({"true": "1", "false": "0"})
    return table.with_columns(label).sort("weight")


def insert_rows(connection, name, table, marker, types=SQL_TYPES):
    columns = ", ".join(f'"{c.name}" {types[c.dtype.base_type()]}' for c in table)
    cursor = connection.cursor()
    cursor.execute(f"DROP TABLE IF EXISTS {name}")
    cursor.execute(f"CREATE TABLE {name} ({columns})")
    markers = ", ".join([marker] * table.width)
    cursor.executemany(f"INSERT INTO {name} VALUES ({markers})", table.rows())
    connection.commit()


def save_table(kind, name, table, directory):
    path = directory / f"{name}.{kind}"
    if kind == "sqlite":
        with closing(sqlite3.connect(path)) as connection:
            insert_rows(connection, name, table.cast({pl.selectors.temporal(): pl.String}), "?")
        return {"url": f"sqlite:///{path}", "query": f"SELECT * FROM {name}"}
    if kind == "duckdb":
        with duckdb.connect(path, config={"autoinstall_known_extensions": False}) as connection:
            connection.register("source", table.to_arrow())
            connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM source")
        return {"url": f"duckdb:///{path}", "query": f"FROM {name}"}
    if kind == "delta":
        shutil.rmtree(path, ignore_errors=True)
    getattr(table, f"write_{'excel' if kind == 'xlsx' else kind}")(path)
    return {"path": str(path)}


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "sqlite", "pandas"])
@given(generated=generate_tables())
@few_examples
def test_every_format_gives_the_features_of_a_polars_frame(tmp_path, kind, generated):
    tables, zone = generated
    if kind == "pandas":
        actual = build_features(
            tmp_path, zone, frames={n: t.to_pandas() for n, t in tables.items()}
        )
    else:
        locations = {name: save_table(kind, name, t, tmp_path) for name, t in tables.items()}
        actual = build_features(tmp_path, zone, locations)
    assert_frame_equal(actual, build_features(tmp_path, zone, frames=tables), rel_tol=1e-9)


@given(generated=generate_tables())
@few_examples
def test_postgresql_gives_the_features_of_a_polars_frame(tmp_path, postgres, generated):  # noqa: F811
    tables, zone = generated
    with postgres.connect() as connection:
        for name, table in tables.items():
            insert_rows(connection, f"generated_{name}", table, "%s")
    locations = {n: {"url": postgres.url, "query": f"SELECT * FROM generated_{n}"} for n in tables}
    expected = build_features(tmp_path, zone, frames=tables)
    assert_frame_equal(build_features(tmp_path, zone, locations), expected, rel_tol=1e-9)


@given(generated=generate_tables())
@fewer_examples
def test_every_source_gives_the_features_of_csv(tmp_path, generated):
    tables, zone = generated

    def build_from(kind):
        locations = {name: save_table(kind, name, t, tmp_path) for name, t in tables.items()}
        return build_features(tmp_path, zone, locations)

    expected = build_from("csv")
    for kind in ("ndjson", "duckdb", "delta"):
        assert_frame_equal(build_from(kind), expected, rel_tol=1e-9)
    streams = {name: pa.table(table).to_reader() for name, table in tables.items()}
    for _ in range(2):
        assert_frame_equal(build_features(tmp_path, zone, frames=streams), expected, rel_tol=1e-9)


@given(generated=generate_tables())
@fewer_examples
def test_mariadb_gives_the_features_of_csv(tmp_path, mariadb, generated):  # noqa: F811
    tables, zone = generated
    files = {name: save_table("csv", name, table, tmp_path) for name, table in tables.items()}
    with mariadb.connect() as connection:
        for name, table in tables.items():
            insert_rows(connection, f"t_{name}", table, "%s", SQL_TYPES | {pl.Datetime: "datetime"})
    locations = {name: {"url": mariadb.url, "query": f"SELECT * FROM t_{name}"} for name in tables}
    expected = build_features(tmp_path, zone, files)
    assert_frame_equal(build_features(tmp_path, zone, locations), expected, rel_tol=1e-9)


@given(generated=generate_tables())
@fewer_examples
def test_object_storage_gives_the_features_of_csv(tmp_path, s3, generated):  # noqa: F811
    tables, zone = generated
    files = {name: save_table("csv", name, table, tmp_path) for name, table in tables.items()}
    directory = Path(tempfile.mkdtemp(dir=tmp_path))
    tables["rows"].write_delta(directory / "rows")
    tables["events"].write_parquet(directory / "events", partition_by="site")
    s3.upload(directory)
    locations = {
        "rows": {"path": f"{s3.url}/rows"},
        "events": {"path": f"{s3.url}/events/**/*.parquet"},
    }
    expected = build_features(tmp_path, zone, files)
    assert_frame_equal(build_features(tmp_path, zone, locations), expected, rel_tol=1e-9)


@given(generated=generate_tables(), seed=st.integers(0, 99))
@few_examples
def test_any_row_order_gives_the_same_features(tmp_path, generated, seed):
    tables, zone = generated
    shuffled = {n: t.sample(fraction=1, shuffle=True, seed=seed) for n, t in tables.items()}
    expected = build_features(tmp_path, zone, frames=tables)
    assert build_features(tmp_path, zone, frames=shuffled).equals(expected)


DAILY = {"rows": {"time": "at"}, "target": {"column": "late", "delay": "1d"}, "model": LINEAR_ONLY}


def make_daily_rows():
    return make_jobs().drop("job", "closed").with_columns(pl.col("at").dt.date())


def test_any_row_order_gives_the_same_model(tmp_path):
    rows, model = make_daily_rows(), {"candidates": ["forest"]}
    expected = make_project(tmp_path / "a", DAILY, rows, model=model).final()
    actual = make_project(tmp_path / "b", DAILY, rows.reverse(), model=model).final()
    assert read_predictions(actual).equals(read_predictions(expected))


@pytest.mark.parametrize(
    "export", [pl.DataFrame.reverse, lambda rows: rows.reverse().with_columns(added=pl.lit("x"))]
)
def test_served_rows_without_id_keep_their_labels_in_another_export(tmp_path, export):
    rows = make_daily_rows()
    first = launch_model(make_project(tmp_path, DAILY, rows), get_day(40))
    served = first.score(as_of=get_day(90))
    expected = first.monitor(as_of=get_day(90)).labelled["scores"]
    second = make_project(tmp_path, DAILY, export(rows))
    monitored = second.monitor(as_of=get_day(90))
    assert monitored.labelled["scores"] == pytest.approx(expected)
    assert not get_findings(monitored, "fail")
    assert second.retrain(as_of=get_day(90)).as_served == served.rows
    assert second.score(as_of=get_day(90) + timedelta(days=1)).rows == 12


def test_a_late_row_of_a_scored_date_is_the_only_new_one(tmp_path):
    rows = make_daily_rows()
    launch_model(
        make_project(tmp_path, DAILY, rows.with_row_index().remove(index=600).drop("index")),
        get_day(40),
    ).score(as_of=get_day(55))
    assert make_project(tmp_path, DAILY, rows).score(as_of=get_day(55)).rows == 1


def test_try_pairs_rows_without_id(tmp_path):
    tried = make_project(tmp_path, DAILY, make_daily_rows()).try_("columns.size.use=false")
    assert tried.verdict == "worse"
