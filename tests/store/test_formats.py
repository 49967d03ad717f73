"""Stores written by earlier releases. They are never regenerated: a new format adds a directory.

Each zip holds a simulated project: its spec, tables and store. `all-events` has every kind of event
and every built-in family. The others cover one kind of model each, and hold the test score and the
predictions that the release computed.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulated import get_day, get_findings, read_predictions

from knownby import Project

FIXTURES = Path(__file__).with_name("format-1")
MODEL_KINDS = sorted({path.stem for path in FIXTURES.iterdir()} - {"all-events"})


def open_fixture(name, directory):
    shutil.unpack_archive(FIXTURES / f"{name}.zip", directory)
    return Project(directory / "knownby.toml")


@pytest.fixture
def all_events(tmp_path):
    return open_fixture("all-events", tmp_path)


def test_every_kind_of_event_is_read(all_events):
    models = all_events.models()
    assert (models.champion, [model["id"] for model in models.models]) == ("M01", ["M01", "M02"])
    assert [entry["id"] for entry in all_events.log().experiments] == ["E01", "E02"]
    report = all_events.report(dossier=True)
    assert len(report.documents) == 6
    assert all(entry["evidence"] for entry in report.checklist)


def test_every_family_gives_the_recorded_predictions(all_events):
    expected = json.loads((all_events.store.parent / "answers.json").read_text())
    actual = read_predictions(all_events.score(as_of=get_day(80)))["prediction"].to_list()
    assert actual == pytest.approx(expected)
    assert all_events.promote("M02", override="It loads.", as_of=get_day(81)).promoted


def test_scoring_monitoring_and_retraining_continue(all_events):
    assert all_events.score(as_of=get_day(90)).rows == 60
    assert all_events.monitor(as_of=get_day(90)).labelled["rows"] > 100
    assert all_events.retrain(force=True, as_of=get_day(90)).model == "M03"


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_model_verifies_predicts_retrains_and_rolls_back(kind, tmp_path):
    project = open_fixture(kind, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    launch, as_of = get_day(expected["final_day"]), get_day(expected["score_day"])

    final = project.final(as_of=launch)
    assert (final.plan, final.stored) == ("P01", kind != "frozen")
    assert final.score == pytest.approx(expected["test_score"], rel=1e-9)
    assert project.promote("M01", override="It loads.", as_of=launch).champion == "M01"
    assert get_findings(project.verify()) <= {("wrong_version", None)}

    # Only `isotonic` has a fractional capacity, which release 0.1.0 did not enforce by rank.
    ignored = ["queued"] if kind == "isotonic" else []
    assert_frame_equal(
        pl.read_csv(project.score(as_of=as_of).predictions).drop(ignored),
        pl.read_csv(tmp_path / "expected-predictions.csv").drop(ignored),
        check_row_order=False,
        rel_tol=1e-9,
    )
    assert project.monitor(as_of=as_of).ok

    retrained = project.retrain(force=True, as_of=as_of)
    assert retrained.as_served > 0
    assert project.promote(retrained.model, override="It fits.", as_of=as_of).promoted
    assert project.verify().ok
    assert project.rollback(as_of=as_of).champion == "M01"
