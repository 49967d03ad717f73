"""Predictions do not depend on the names of the target or of any other column."""

import numpy as np
import polars as pl
import pytest
from simulated import (
    get_day,
    launch_model,
    make_demand,
    make_fleet,
    make_jobs,
    make_project,
)

# Names that resemble generated features, output columns, format strings or quoted identifiers.
NAMES = (
    "exchange",
    "sales {eur}",
    "time",
    "label",
    "prediction",
    "count",
    "value",
    "index",
    'a"b',
)
BOOSTING = {"estimator": "boosting", "params": {"rounds": 10}}
LINEAR = {"estimator": "linear"}


def rename_columns(table, names):
    return table.rename(names, strict=False)


def make_series(names):
    spec = {
        "rows": {"time": names["at"]},
        "target": {"column": names["count"], "delay": "1h"},
        "model": BOOSTING,
    }
    # A strong daily profile makes the seasonal mean the best offset for the trees.
    rows = make_demand(40).with_columns(
        pl.col("count") + pl.col("at").dt.hour().cast(int) % 5 * 200
    )
    return spec, rename_columns(rows, names), None


def make_table(names):
    spec = {
        "rows": {"time": names["at"], "id": names["job"]},
        "target": {"column": names["late"], "positive": "late", "known_at": names["closed"]},
        "model": LINEAR,
    }
    return spec, rename_columns(make_jobs(480), names), None


def make_panel(names):
    rows, sources = make_fleet(days=40).values()
    alarms = sources["alarms"]
    severity = np.random.default_rng(0).normal(size=alarms.height).round(2)
    sources["alarms"] = alarms.with_columns(severity=severity)
    spec = {
        "rows": {"entity": names["unit"], "every": "1d", "start": "2024-01-05 02:00"},
        "target": {"source": "failures", "within": "3d"},
        "sources": {source: {"time": names["at"]} for source in sources},
        "model": LINEAR,
    }
    sources = {source: rename_columns(events, names) for source, events in sources.items()}
    return spec, rename_columns(rows, names), sources


# Each problem's factory, its columns, and the number of key columns in its prediction files.
PROBLEMS = {
    "series": (make_series, ("count", "at", "warmth"), 1),
    "table": (make_table, ("late", "at", "job", "size", "crew", "noise", "closed"), 2),
    "panel": (make_panel, ("unit", "at", "make", "severity"), 2),
}


def compute_predictions(directory, problem, new_names):
    """Return the predictions of `final` and `score` with the columns renamed to `new_names`."""
    make_problem, columns, key_count = PROBLEMS[problem]
    spec, rows, sources = make_problem(dict(zip(columns, new_names, strict=False)))
    project = make_project(directory, spec, rows, sources, split={"folds": 2})
    launch_model(project, as_of=get_day(36))
    final, scored = project.final(as_of=get_day(36)), project.score(as_of=get_day(38, 3))
    # Selected by position, because a key column may itself be named `prediction`.
    return [pl.read_csv(result.predictions).to_series(key_count) for result in (final, scored)]


@pytest.fixture(scope="module", params=PROBLEMS)
def problem(request):
    return request.param


@pytest.fixture(scope="module")
def expected(problem, tmp_path_factory):
    neutral_names = [f"column_{letter}" for letter in "abcdefg"]
    return compute_predictions(tmp_path_factory.mktemp(problem), problem, neutral_names)


@pytest.mark.parametrize("offset", range(len(NAMES)), ids=NAMES)
def test_renaming_columns_changes_no_prediction(tmp_path, problem, expected, offset):
    # Over all rotations, every column takes every name.
    actual = compute_predictions(tmp_path, problem, NAMES[offset:] + NAMES[:offset])
    for predictions, reference in zip(actual, expected, strict=True):
        assert reference.name == "prediction"
        assert reference.n_unique() > 1
        assert predictions.to_list() == pytest.approx(reference.to_list(), rel=1e-6)
