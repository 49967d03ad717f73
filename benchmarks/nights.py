"""`nightly` on ten years of history against one year, from Parquet and from PostgreSQL.

Each model is trained on its own history. The fastest of its second and third night is reported. In
PostgreSQL, the time and key columns have an index.
"""

import os

import numpy as np
import polars as pl
import tomlkit

from benchmarks.harness import Comparison, measure_command
from benchmarks.scale import END, KNOWNBY, make_fleet, make_table
from tests.postgres import PASSWORD, start_postgres

MAX_SLOWDOWN = 1.5
ROWS_PER_DAY, ENTITIES = 500, 1000
SQL_TYPES = frozendict(f="float8", i="bigint", b="bool", M="timestamp", O="text")


def make_shape(shape, days):
    if shape == "panel":
        return make_fleet(ENTITIES, days, panel_days=days - 60)
    spec, tables = make_table(ROWS_PER_DAY * days, cardinalities=(8, 50), days=days)
    if shape == "table with customers":
        rng, count = np.random.default_rng(1), ROWS_PER_DAY * days
        rows = tables["rows"].with_columns(unit=rng.integers(100_000, size=count))
        visits = rows.select(
            "time", unit=rng.permutation(rows["unit"]), amount=rng.gamma(2, 9, count)
        )
        spec["rows"]["entity"], tables = "unit", {"rows": rows, "visits": visits}
        spec["sources"] = {"visits": {"path": "visits.parquet", "time": "time"}}
    return spec, tables


def copy_table(database, name, table):
    columns = (f"{c.name} {SQL_TYPES[c[:1].to_numpy().dtype.kind]}" for c in table)
    database.run(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({', '.join(columns)})")
    with database.connect() as c, c.cursor().copy(f"COPY {name} FROM STDIN CSV") as copy:
        for chunk in table.iter_slices(100_000):
            copy.write(chunk.write_csv(include_header=False))
    for column in {"time", "unit"}.intersection(table.columns):
        database.run(f"CREATE INDEX ON {name} ({column})")
    database.run(f"VACUUM ANALYZE {name}")


def measure_nights(directory, database, shape, days):
    """Return the measurements from Parquet and from PostgreSQL."""
    spec, tables = make_shape(shape, days)
    directory.mkdir()

    def run_command(command, day, *options):
        (directory / "knownby.toml").write_text(tomlkit.dumps(spec))
        as_of = f"{END.astype('M8[D]') - np.timedelta64(10 - day, 'D')}T03:00"
        return measure_command(KNOWNBY, command, "--as-of", as_of, *options, cwd=directory)

    for name, table in tables.items():
        table = table.cast({pl.Float32: pl.Float64})
        table.write_parquet(directory / f"{name}.parquet")
        copy_table(database, name, table)
    results = []
    for origin in ("parquet", "postgres"):
        for name, location in {"rows": spec["rows"], **spec.get("sources", {})}.items():
            if origin == "postgres":
                del location["path"]
                location |= {"url": database.url, "query": f"SELECT * FROM {name}"}
        store = "--store", origin
        run_command("final", 0, *store)
        run_command("promote", 0, "--override", "benchmark", *store)
        nights = [run_command("nightly", day, *store) for day in (1, 2, 3)]
        results.append(min(nights[1:], key=lambda night: night.seconds))
    return results


def run_benchmark(directory):
    os.environ["DB_PASSWORD"] = PASSWORD
    with start_postgres() as database:
        for shape in ("table", "panel", "table with customers"):
            old, young = (
                measure_nights(directory / f"{shape}{n}", database, shape, n) for n in (3650, 365)
            )
            for origin, *pair in zip(("Parquet", "PostgreSQL"), old, young, strict=True):
                yield Comparison(
                    f"Ten years of a {shape}, {origin}", "One year", *pair, 1 / MAX_SLOWDOWN
                )
