from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from simulated import JOBS, get_day, get_findings, launch_model, make_jobs, make_project

from knownby import Refused
from knownby.models.linear import LinearPredictor
from knownby.training import artifact

FOREST = {"estimator": "sklearn.ensemble.RandomForestClassifier", "params": {"n_estimators": 9}}


def test_appended_rows_change_neither_fingerprint(tmp_path):
    launch_model(make_project(tmp_path, JOBS, make_jobs(1500).head(1200), model=FOREST))
    verified = make_project(tmp_path, JOBS, make_jobs(1500), model=FOREST).verify()
    assert (verified.ok, get_findings(verified)) == (True, set())


def test_corrected_labels_change_the_data_fingerprint_only(tmp_path):
    rows = make_jobs()
    launch_model(make_project(tmp_path, JOBS, rows))
    flipped = pl.col("late").replace({"late": "fine", "fine": "late"})
    edited = rows.with_columns(
        late=pl.when(pl.col("job") < "00017").then(flipped).otherwise("late")
    )
    verified = make_project(tmp_path, JOBS, edited).verify()
    assert get_findings(verified) == {("data_changed", "late")}
    assert "17 labels differ" in repr(verified)


def test_changed_seed_changes_the_prediction_fingerprint(tmp_path, monkeypatch):
    project = launch_model(make_project(tmp_path, JOBS, make_jobs(), model=FOREST | {"seed": 7}))
    default_seed = make_project(tmp_path, JOBS, make_jobs(), model=FOREST).verify()
    assert get_findings(default_seed) == {("answers_changed", None)}
    monkeypatch.setattr(
        "knownby.commands.verify.read_training_set",
        lambda *arguments: replace(artifact.read_training_set(*arguments), seed=8),
    )
    assert get_findings(project.verify(), "fail") == {("answers_changed", None)}


def test_model_serves_under_another_library_version_only_with_identical_predictions(
    tmp_path, monkeypatch
):
    project = launch_model(make_project(tmp_path, JOBS, make_jobs()), as_of=get_day(90))
    monkeypatch.setitem(artifact.get_versions(), "scikit-learn", "9.9")
    assert project.score(as_of=get_day(99)).ok
    assert ("wrong_version", None) in get_findings(project.verify(), "warn")
    predict = LinearPredictor.predict
    monkeypatch.setattr(
        LinearPredictor, "predict", lambda self, table: np.sqrt(predict(self, table))
    )
    with pytest.raises(Refused, match=r"is now 9\.9.*retrain --force"):
        project.score()
    assert project.promote(project.retrain(force=True).model, override="rebuilt").promoted
    assert project.score().model == "M02"


def test_truncated_model_file_is_reported(tmp_path):
    project = launch_model(make_project(tmp_path, JOBS, make_jobs()), as_of=get_day(90))
    saved = next(
        path
        for path in (project.store / "files").glob("*.json")
        if b'"learner"' in path.read_bytes()
    )
    saved.write_bytes(saved.read_bytes()[:500])
    with pytest.raises(Refused, match=saved.name):
        project.score()
