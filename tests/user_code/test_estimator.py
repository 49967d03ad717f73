"""A user's estimator is fitted as by hand, and works in a process that lacks the object."""

import json
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from simulated import JOBS, launch_model, make_jobs, merge_spec, run_cli, write_project
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from xgboost import XGBClassifier

from knownby import BadInput, Project, Refused, user_code
from knownby.data.column_types import read_column_types
from knownby.models.user_estimator import FrameEncoder

SPEC = merge_spec(
    JOBS,
    model={"calibration": "none"},
    split={"folds": 2, "test": "2024-01-26"},
    features={"history": False},
)
ROWS = make_jobs(400)
FACTORY = """
import ctypes
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

class Hours(TransformerMixin, BaseEstimator):
    def fit(self, rows, y):
        print("from Python")
        ctypes.CDLL(None).puts(b"from C")
        return self

    def transform(self, rows):
        return rows[["size"]].assign(hour=rows["at"].dt.hour)

def make():
    return make_pipeline(Hours(), LogisticRegression())
"""


def make_encoder():
    strings = make_column_selector(dtype_exclude="number")
    return make_column_transformer(
        (OneHotEncoder(sparse_output=False), strings), remainder="passthrough"
    )


def make_frame():
    rng, frame = np.random.default_rng(0), ROWS.to_pandas()
    return frame.assign(
        code=rng.choice(["1", "2.0", "TRUE"], len(frame)),
        parts=rng.choice([1, 2, 3, 4, -999], len(frame)).astype("int16"),
        amount=(frame["size"] * 3 + rng.normal(size=len(frame))).round(2),
        importance=rng.uniform(0.5, 3, len(frame)),
    )


@pytest.mark.parametrize("name", ["pipeline", "weighted regression", "bare LightGBM"])
def test_predictions_equal_those_of_a_fit_by_hand(name, tmp_path):
    frame, spec, label, fit_params = make_frame(), SPEC, "late", {}
    columns = ["size", "crew", "noise", "code", "parts"]
    train, test = frame["closed"] <= "2024-01-26", frame["at"] >= "2024-01-26"
    if name == "pipeline":
        classifier = LogisticRegression(class_weight={"late": 3, "fine": 1})
        estimator = make_pipeline(make_encoder(), StandardScaler(), classifier)
    elif name == "bare LightGBM":
        estimator = LGBMClassifier(n_estimators=5, colsample_bytree=0.6, verbose=-1, n_jobs=1)
        frame = frame.astype({"crew": "category", "code": "category", "size": "float32"})
    else:
        estimator = make_pipeline(make_encoder(), RandomForestRegressor(3, random_state=7))
        label, spec = "amount", merge_spec(SPEC, rows={"weight": "importance"}, model={"seed": 1})
        spec["target"] = {"column": label, "known_at": "closed"}
        fit_params = {"randomforestregressor__sample_weight": frame["importance"][train]}
    rows = frame[["job", "at", *columns, "closed", label, *(["importance"] if fit_params else [])]]
    project = Project(spec, tmp_path, rows=rows, estimator=estimator)
    predicted = pl.read_csv(project.final().predictions)

    by_hand = clone(estimator).fit(frame[train][columns], frame[label][train], **fit_params)
    inputs = frame[test][columns]
    expected = by_hand.predict(inputs) if fit_params else by_hand.predict_proba(inputs)[:, 1]
    assert predicted["prediction"].to_numpy() == pytest.approx(expected, rel=1e-9)
    assert not hasattr(estimator, "n_features_in_")
    assert list(project.load_model().estimator.feature_names_in_) == columns
    result = project.run()
    assert list(result.candidates) == [type(estimator).__name__, "linear"]
    assert (result.chosen, result.features) == (type(estimator).__name__, columns)


def test_columns_regain_their_types():
    times = pd.to_datetime(["2024-03-01 10:00", None])
    expected = pd.DataFrame(
        {
            "small": np.array([1, 2], "int8"),
            "nullable": pd.array([1, None], "Int64"),
            "flag": [True, False],
            "text": pd.Series(["001", np.nan], dtype=object),
            "grade": pd.Categorical([3, None], [3, 1], ordered=True),
            "local": times.as_unit("s"),
            "aware": times.tz_localize("Asia/Tokyo"),
            "wait": pd.to_timedelta(["90s", None]),
        }
    )
    features = pl.from_pandas(expected.drop(columns="grade")).with_columns(
        pl.col("small", "nullable").cast(pl.Float64),
        pl.col("local").dt.replace_time_zone("Europe/Paris"),
        pl.col("aware").dt.convert_time_zone("Europe/Paris"),
        pl.col("wait").dt.total_seconds().cast(pl.Float64),
        grade=pl.Series(["3", "unseen"]),
    )
    actual = FrameEncoder(read_column_types(expected), (), is_pandas=True).transform(features)
    pd.testing.assert_frame_equal(actual, expected)


def test_command_line_continues_without_the_object(tmp_path, monkeypatch):
    spec = write_project(tmp_path, SPEC, make_jobs(600), retrain={"every": "7d"})
    encoder = make_column_transformer((TargetEncoder(), ["crew"]), remainder="passthrough")
    estimator = make_pipeline(encoder, XGBClassifier(n_estimators=3, n_jobs=1))
    Project(spec, estimator=estimator).run(as_of="2024-02-05")
    monkeypatch.setattr(user_code, "_registry", {})

    def run_json(*arguments):
        result = run_cli(*arguments, "--spec", spec, "--json")
        assert result.exit_code == 0, result.stdout
        return json.loads(result.stdout)

    assert run_json("final", "--as-of", "2024-02-05")["chosen"] == "Pipeline"
    run_json("promote", "--as-of", "2024-02-05", "--override", "a test")
    assert run_json("nightly", "--as-of", "2024-02-15")["champion"] == "M02"
    assert {finding["status"] for finding in run_json("verify")["findings"]} == {"pass"}
    assert [model["name"] for model in run_json("models")["models"]] == ["Pipeline"] * 2
    assert "Pipeline" not in run_json("run", "--as-of", "2024-02-05")["candidates"]
    assert run_json("verify")["ok"]


def test_factory_beside_the_spec_needs_trust_and_prints_to_stderr(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    spec = write_project(tmp_path, SPEC, ROWS, model={"estimator": "hourly:make"})
    (tmp_path / "hourly.py").write_text(FACTORY)
    with pytest.raises(BadInput, match=r'hourly\.Hours.* "hourly" to the list trusted'):
        Project(spec).run()

    write_project(tmp_path, SPEC, ROWS, model={"estimator": "hourly:make", "trusted": "hourly"})
    result = run_cli("final", "--spec", spec, "--json")
    assert json.loads(result.stdout)["features"] == ["size", "crew", "noise", "at"]
    assert "from Python" in result.stderr
    printed = capfd.readouterr()
    assert (printed.out, printed.err.splitlines()[0]) == ("", "from C")

    write_project(tmp_path, SPEC, ROWS)
    with pytest.raises(Refused, match=r"hourly\.Hours"):
        Project(spec).verify("M01")


def select_columns(*transformers):
    return make_pipeline(make_column_transformer(*transformers), LogisticRegression())


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (select_columns(("passthrough", ["size", "hours"])), "'hours'. It is not known at"),
        (select_columns(("passthrough", ["size", "copy"])), "'copy'. It is a leak"),
        (select_columns((FunctionTransformer(lambda x: x), ["size"])), "<lambda>.* trusted"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "columns size, crew, noise\\."),
        (Ridge(), "Ridge cannot learn a binary target"),
        (3, "has no fit method"),
    ],
)
def test_unusable_estimator_is_refused(estimator, message, tmp_path):
    rows = ROWS.with_columns(hours="noise", copy=pl.col("late") == "late")
    spec = merge_spec(SPEC, columns={"hours": {"known_at": "closed"}})
    with pytest.raises(BadInput, match=message):
        Project(spec, tmp_path, rows=rows, estimator=estimator).run()


def test_named_features_are_added_and_a_baseline_serves_rejected_rows(tmp_path):
    estimator = select_columns(("passthrough", ["size", "hour_of_day"]), ("drop", ["closed"]))
    project = launch_model(Project(SPEC, tmp_path, rows=ROWS, estimator=estimator))
    assert project.run().features == ["size", "crew", "noise", "hour_of_day"]
    result = project.score(ROWS.tail(5).with_columns(size=pl.Series([1.0, 1, None, 1, 1])))
    failures = [finding["message"] for finding in result.findings if finding["status"] == "fail"]
    assert "predicting with Pipeline raised ValueError" in failures[0]
    assert "The baseline M01" in failures[0]
