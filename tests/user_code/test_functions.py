"""A user's feature functions give point-in-time values, and a change to them is noticed."""

import sys

import numpy as np
import polars as pl
import pytest
from simulated import JOBS, get_findings, launch_model, make_jobs, merge_spec, write_project

from knownby import BadInput, Project, Refused
from knownby.code_hash import hash_code

SPEC = merge_spec(JOBS, split={"folds": 2}, features={"history": False})
ROWS = make_jobs(400).with_columns(
    parts=pl.int_range(pl.len()) % 3, noise=pl.when(pl.col("noise") < 2).then("noise")
)
SOURCE = 'def scale(rows):\n    return rows["size"] * {factor}  # {comment}\n'


def build_features(directory, **functions):
    spec = merge_spec(SPEC, features={"functions": functions})
    return Project(spec, directory, rows=ROWS).features().table


def test_functions_read_columns_in_their_types_and_other_features(tmp_path):
    table = build_features(
        tmp_path,
        label=lambda rows: rows["crew"] + rows["parts"].cast(pl.String),
        shifted=lambda rows: pl.col("hour_of_day") + pl.col("at").dt.hour(),
        doubled=lambda rows: 2 * rows["shifted"].to_numpy(),
    )
    rows = ROWS.head(table.height)
    assert table["label"].to_list() == [f"{a}{b}" for a, b in rows["crew", "parts"].rows()]
    assert table["doubled"].to_list() == [4 * time.hour for time in rows["at"]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rows: rows["size"] - rows["size"].mean(), "depends on other rows"),
        (lambda rows: rows["size"].shift(-1), "depends on other"),
        (lambda rows: pl.col("size").max().over("crew"), "on other rows"),
        (lambda rows: rows["noise"].fill_null(strategy="max"), "in a batch of"),
        (lambda rows: np.random.default_rng().random(rows.height), "or is random"),
        (lambda rows: rows["late"], "reads 'late', which it does not get. It is the label"),
        (lambda rows: rows["closed"], "not known at the row's cutoff"),
        (lambda rows: rows["sise"], "Did you mean 'size'"),
        (lambda rows: 1 / 0, "raised ZeroDivisionError: division by zero"),
        (lambda rows: rows["size"].head(2), "returned 2 values for"),
        (lambda rows: rows, "returned a DataFrame, not one column"),
    ],
)
def test_invalid_function_is_refused_by_name(function, message, tmp_path):
    with pytest.raises(BadInput, match=rf"\[features.functions\] mine .*{message}"):
        build_features(tmp_path, mine=function)


def test_source_hash_covers_the_values_that_a_function_refers_to():
    def make_function(factor):
        return lambda rows: rows["size"] * factor

    assert hash_code(make_function(2)) == hash_code(make_function(2)) != hash_code(make_function(3))


def test_redefined_lambda_is_noticed_in_the_same_process(tmp_path):
    def make_project(function):
        spec = merge_spec(SPEC, features={"functions": {"scaled": function}})
        return Project(spec, tmp_path, rows=ROWS)

    make_project(lambda rows: rows["size"] * 2).final()
    assert make_project(lambda rows: rows["size"] + rows["size"]).verify("M01").ok
    assert not make_project(lambda rows: rows["size"] * 3).verify("M01").ok


def test_changed_function_stops_service_until_a_refit(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec = write_project(tmp_path, SPEC, ROWS, features={"functions": {"scaled": "mine:scale"}})

    def write_function(factor, comment=""):
        (tmp_path / "mine.py").write_text(SOURCE.format(factor=factor, comment=comment))
        sys.modules.pop("mine", None)

    write_function("2")
    project, batch = launch_model(Project(spec)), ROWS.tail(5)
    hashes = project.models().models[0]["functions"]
    assert hashes == {"features.functions.scaled": hash_code(sys.modules["mine"].scale)}

    write_function("2", "A comment.")
    assert not get_findings(project.verify())
    write_function("4 / 2")
    assert get_findings(project.score(batch), "warn") >= {("code_changed", *hashes)}

    write_function("3")
    assert ("code_changed", None) in get_findings(project.verify(), "fail")
    with pytest.raises(Refused, match=r"scaled \(mine:scale\) has changed"):
        project.score(batch)
    project.retrain(force=True)
    project.promote(override="the function changed")
    assert project.score(batch).model == "M02"

    # The store alone cannot cause an import.
    write_project(tmp_path, SPEC, ROWS)
    del sys.modules["mine"]
    with pytest.raises(Refused, match="neither names nor trusts"):
        project.score(batch)
    assert "mine" not in sys.modules
    write_project(tmp_path, SPEC, ROWS, model={"trusted": ["mine"]})
    assert project.verify().ok
