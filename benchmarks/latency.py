"""The latency of one row with its history, against a scikit-learn `Pipeline` without any.

The model is trained on the first 20,000 rows, and then loaded with the entire table as its history.
Each figure is the median of calls that alternate between both sides, each with another pandas row.
"""

import resource
import time

import numpy as np
import polars as pl
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import Comparison, Measurement
from knownby import Project

TRAINING_ROWS, CALL_COUNT, MAX_SLOWDOWN = 20_000, 200, 5
NUMBERS, CATEGORIES = ["size", "distance", "price"], ["crew", "channel"]
LABEL_HISTORY = frozendict(
    rows={"time": "time", "id": "job", "entity": "customer"},
    target={"column": "late", "known_at": "closed"},
    model={"estimator": "boosting"},
    split={"folds": 2},
)
SPECS = frozendict(
    {
        "label history by key": LABEL_HISTORY,
        "a source": LABEL_HISTORY | {"sources": {"visits": {"time": "time"}}},
    }
)


def make_tables(row_count):
    """Return one job and one visit per 5 minutes, for 2,000 customers."""
    rng, customer_count = np.random.default_rng(0), 2000
    customers = pl.Series([f"c{number}" for number in range(customer_count)])
    keys, x = rng.integers(customer_count, size=(2, row_count)), rng.normal(size=(3, row_count))
    risk = x[0] * x[1] + x[2] + rng.normal(size=customer_count)[keys[0]]
    times = np.datetime64("2015-01-01", "us") + np.arange(row_count) * np.timedelta64(5, "m")
    rows = pl.DataFrame(
        {"job": np.arange(row_count), "time": times, "customer": customers.gather(keys[0])}
        | dict(zip(NUMBERS, x, strict=True))
        | {name: rng.choice(list("abcde"), row_count) for name in CATEGORIES}
        | {"closed": times + rng.integers(1, 48, row_count) * np.timedelta64(1, "h")}
        | {"late": risk + rng.normal(size=row_count) > 1}
    )
    visits = pl.DataFrame(
        {"time": times, "customer": customers.gather(keys[1]), "amount": rng.gamma(2, 9, row_count)}
        | {"page": rng.choice(["cart", "help", "home"], row_count)}
    )
    return rows, visits


def fit_pipeline(rows):
    encoders = [("one_hot", OneHotEncoder(), CATEGORIES), ("scale", StandardScaler(), NUMBERS)]
    classifier = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
    pipeline = make_pipeline(ColumnTransformer(encoders, sparse_threshold=0), classifier)
    return pipeline.fit(rows.select(*NUMBERS, *CATEGORIES).to_pandas(), rows["late"].to_numpy())


def measure_calls(functions, rows):
    """Return the median times of each of `functions` on one row, with its results."""
    frame, calls = rows.to_pandas(), [[] for _ in functions]
    for index in range(len(frame)):
        row = frame.iloc[[index]]
        for function, timings in zip(functions, calls, strict=True):
            start, cpu_start = time.perf_counter(), time.process_time()
            result = function(row)
            timings.append((time.perf_counter() - start, time.process_time() - cpu_start, result))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    columns = (zip(*timings, strict=True) for timings in calls)
    return [Measurement(np.median(w), np.median(c), memory, results) for w, c, results in columns]


def open_project(store, spec, rows, visits):
    sources = {"visits": visits} if "sources" in spec else None
    return Project(spec, store=store, rows=rows, sources=sources)


def run_benchmark(directory):
    tables = make_tables(1_000_000)
    pipeline = fit_pipeline(tables[0].head(TRAINING_ROWS))
    for name, spec in SPECS.items():
        open_project(directory / name, spec, *(t.head(TRAINING_ROWS) for t in tables)).final()
        for row_count in (TRAINING_ROWS, tables[0].height):
            rows, visits = (table.head(row_count) for table in tables)
            project = open_project(directory / name, spec, rows, visits)
            new = rows.tail(CALL_COUNT).drop("late", "closed")
            ours, theirs = measure_calls(
                [project.load_model().predict, pipeline.predict_proba], new
            )
            agree = pl.concat(ours.result)["prediction"].equals(
                project.predict(new).table["prediction"]
            )
            workload = f"One row with {name}, {row_count:,} rows"
            yield Comparison(workload, "scikit-learn", ours, theirs, 1 / MAX_SLOWDOWN, agree)
