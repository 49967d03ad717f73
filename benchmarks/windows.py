"""Count, mean and max over two windows, Parquet to Parquet, against Polars `rolling` and DuckDB."""

from collections.abc import Iterator
from datetime import datetime
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Comparison, Peer, measure_function

ROW_COUNT, EVENT_COUNT = 500_000, 5_000_000
YEAR_MICROSECONDS = 365 * 86_400 * 10**6


def write_input(directory: Path, entities: int, *, by_pandas: bool = False) -> None:
    """Write one year of rows and events, each table sorted by time.

    `by_pandas` writes unrounded amounts, and naive times to the second in nanoseconds.
    """
    rng = np.random.default_rng(0)

    def make_table(size: int) -> pl.DataFrame:
        since_start = pl.Series(np.sort(rng.integers(0, YEAR_MICROSECONDS, size))).cast(
            pl.Duration("us")
        )
        frame = pl.DataFrame({"entity": rng.integers(0, entities, size), "time": since_start})
        return frame.with_columns(pl.col("time") + datetime.fromisoformat("2024-01-01T00:00Z"))

    rows = make_table(ROW_COUNT).with_columns(
        id=np.arange(ROW_COUNT), label=rng.integers(0, 2, ROW_COUNT)
    )
    amounts = rng.lognormal(3, 1, EVENT_COUNT)
    events = make_table(EVENT_COUNT).with_columns(amount=amounts if by_pandas else amounts.round(2))
    for name, table in (("rows", rows), ("events", events)):
        if by_pandas:
            time = (
                pl.col("time").dt.truncate("1s").dt.replace_time_zone(None).dt.cast_time_unit("ns")
            )
            table.with_columns(time).to_pandas().to_parquet(directory / f"{name}.parquet")
        else:
            table.write_parquet(directory / f"{name}.parquet")


def run_knownby(directory: str, aggregates: list[str], days: list[int]) -> None:
    import knownby

    window = {"source": "events", "column": "amount", "aggregates": aggregates}
    spec = {
        "rows": {
            "path": f"{directory}/rows.parquet",
            "time": "time",
            "id": "id",
            "entity": "entity",
        },
        "target": {"column": "label", "delay": "1d"},
        "sources": {"events": {"path": f"{directory}/events.parquet", "time": "time"}},
        "features": {
            "history": False,
            "calendar": False,
            "windows": [window | {"over": [f"{n}d" for n in days]}],
        },
        "split": {"test": 0},
    }
    knownby.Project(spec, store=f"{directory}/store").features(out=f"{directory}/ours.parquet")


def run_polars(directory: str, days: list[int]) -> None:
    import polars as pl

    rows = pl.read_parquet(f"{directory}/rows.parquet").drop("label")
    combined = pl.concat([pl.read_parquet(f"{directory}/events.parquet"), rows], how="diagonal")
    combined = combined.rechunk().sort("entity", "time")
    amount, is_row = pl.col("amount"), combined["id"].is_not_null()
    result = combined.filter(is_row).drop("amount")
    for n in days:
        windows = combined.rolling("time", period=f"{n}d", group_by="entity").agg(
            getattr(amount, name)().alias(f"events_amount_{name}_{n}d")
            for name in ("count", "mean", "max")
        )
        result = result.hstack(windows.drop("entity", "time").filter(is_row))
    result.write_parquet(f"{directory}/polars.parquet", compression="snappy")


def run_duckdb(directory: str, days: list[int]) -> None:
    import duckdb

    columns = ", ".join(
        f"""{name}(amount) OVER (PARTITION BY entity ORDER BY time RANGE BETWEEN
            INTERVAL {n * 86_400 * 10**6 - 1} MICROSECONDS PRECEDING AND CURRENT ROW
        ) AS events_amount_{name}_{n}d"""
        for n in days
        for name in ("count", "mean", "max")
    )
    # DuckDB adds an interval to a time with a zone by the calendar, which is far slower.
    duckdb.sql(f"""COPY (
        SELECT id, entity, time, {columns} FROM (
            SELECT * REPLACE (make_timestamp(epoch_us(time)) AS time)
            FROM read_parquet(['{directory}/events.parquet', '{directory}/rows.parquet'],
                union_by_name = true)
        ) QUALIFY id IS NOT NULL
    ) TO '{directory}/duckdb.parquet'""")


def compare_outputs(directory: Path, peer: str) -> bool:
    actual, expected = (
        pl.read_parquet(directory / f"{name}.parquet").sort("id").select("^events_.*$")
        for name in ("ours", peer)
    )
    shapes_match = actual.shape == expected.shape and actual.height == ROW_COUNT
    return shapes_match and np.allclose(
        actual, expected.select(actual.columns), rtol=1e-9, atol=0, equal_nan=True
    )


def run_benchmark(directory: Path) -> Iterator[Comparison]:
    for by_pandas, days in product((False, True), ([7, 30], [90, 365])):
        write_input(directory, entities=10_000, by_pandas=by_pandas)
        workload = f"Count, mean, max over {days[0]} and {days[1]} days"
        workload += ", files of pandas" if by_pandas else ""
        knownby_result = measure_function(
            run_knownby, directory, ["count", "mean", "max"], days, repeat=3
        )
        peers = (Peer("polars"), run_polars), (Peer("duckdb"), run_duckdb)
        for peer, run_peer in peers[:1] if by_pandas else peers:
            peer_result = measure_function(run_peer, directory, days, peer=peer, repeat=3)
            yield Comparison(
                workload,
                peer.get_label(),
                knownby_result,
                peer_result,
                3,
                compare_outputs(directory, peer.package),
                2e9,
            )
