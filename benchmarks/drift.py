"""Drift detection on 1 million rows by 25 columns in 30 windows, against a reference of 200,000.

In the last ten windows, three numeric columns shift by one standard deviation and one categorical
column changes its distribution. Both libraries must report those, and knownby no others. Each gets
its native frame type, which is loaded in a first call that is not the reported one.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Comparison, Peer, measure_function

WINDOW_COUNT, WINDOW_ROWS, REFERENCE_ROWS = 30, 33_334, 200_000
DRIFTED_COLUMNS = ("number_0", "number_1", "number_2", "category_0")


def run_knownby(reference, current, window_size):
    import polars

    from knownby import check

    if not hasattr(run_knownby, "frames"):
        run_knownby.frames = polars.read_parquet(reference), polars.read_parquet(current)
    return sorted(
        [finding["column"], index]
        for index, window in enumerate(check(*run_knownby.frames, window=window_size)["windows"])
        for finding in window["findings"]
        if finding["status"] in ("warn", "fail")
    )


def run_nannyml(reference, current, window_size):
    import nannyml
    import pandas

    if not hasattr(run_nannyml, "frames"):
        run_nannyml.frames = pandas.read_parquet(reference), pandas.read_parquet(current)
    reference_frame, current_frame = run_nannyml.frames
    calculator = nannyml.UnivariateDriftCalculator(
        column_names=list(reference_frame), chunk_size=window_size
    )
    result = (
        calculator.fit(reference_frame).calculate(current_frame).filter(period="analysis").to_df()
    )
    return sorted(
        [column[0], index]
        for column in result
        if column[-1] == "alert"
        for index, alert in enumerate(result[column])
        if alert
    )


def make_table(row_count: int, drifted_row_count: int, seed: int) -> pl.DataFrame:
    rng, is_drifted = (
        np.random.default_rng(seed),
        np.arange(row_count) >= row_count - drifted_row_count,
    )
    categories = pl.Series([f"kind {letter}" for letter in "abcdefgh"])
    columns = {}
    for name in (f"number_{i}" for i in range(20)):
        columns[name] = rng.normal(size=row_count) + is_drifted * (name in DRIFTED_COLUMNS)
    for name in (f"category_{i}" for i in range(5)):
        columns[name] = categories.gather(
            rng.integers(np.where(is_drifted & (name in DRIFTED_COLUMNS), 4, 8))
        )
    return pl.DataFrame(columns)


def run_benchmark(directory: Path) -> Iterator[Comparison]:
    paths = directory / "reference.parquet", directory / "current.parquet"
    make_table(REFERENCE_ROWS, 0, seed=0).write_parquet(paths[0])
    make_table(WINDOW_COUNT * WINDOW_ROWS, 10 * WINDOW_ROWS, seed=1).write_parquet(paths[1])
    nannyml = Peer("nannyml>=0.13", extra_packages=("statsmodels",), python="3.12")
    knownby_result = measure_function(run_knownby, *paths, WINDOW_ROWS, repeat=3)
    peer_result = measure_function(run_nannyml, *paths, WINDOW_ROWS, peer=nannyml, repeat=3)
    expected = [
        [name, index]
        for name in DRIFTED_COLUMNS
        for index in range(WINDOW_COUNT - 10, WINDOW_COUNT)
    ]
    agree = knownby_result.result == expected and all(
        alarm in peer_result.result for alarm in expected
    )
    yield Comparison(
        "Drift, 1M rows by 25 columns in 30 windows",
        nannyml.get_label(),
        knownby_result,
        peer_result,
        10,
        agree,
        max_memory_bytes=1e9,
    )
