import json
from pathlib import Path

import pytest
from simulated import JOBS, NO_GENERATED_FEATURES, get_day, launch_model, make_project
from texts import make_noted_jobs


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    spec = JOBS | NO_GENERATED_FEATURES | {"policy": {"capacity": 3}, "split": {"folds": 2}}
    project = make_project(tmp_path_factory.mktemp("text"), spec, make_noted_jobs())
    return launch_model(project, as_of=get_day(36))


def test_cards_name_the_terms_of_new_text(project):
    batch = project.score(as_of=get_day(40))
    assert not [f for f in batch.findings if f["status"] in {"warn", "fail"}]
    cards = json.loads(Path(batch.cards_file).read_text())
    assert len(cards) >= 3
    for card in cards[:3]:
        assert card["facts"][0]["text"].startswith('Note has terms that raise the score: "failure"')
        assert card["comparable"]["positive"] > card["comparable"]["rows"] / 2


def test_explain_shows_the_effect_of_terms(project):
    effect = project.explain(seeds=2, as_of=get_day(36)).effects[0]
    means = dict(effect["shape"])
    assert effect["feature"] == "note"
    assert (max(means, key=means.get), min(means, key=means.get)) == ("failure", "routine")


def test_drill_catches_emptied_and_constant_text(project):
    faults = {f["name"]: f for f in project.drill().faults if f["column"] == "note"}
    assert (faults["emptied"]["by"], faults["stuck"]["by"]) == ("missing_rate", "stuck")


@pytest.mark.parametrize("kind", ["text", "category"])
def test_declared_kind_decides_whether_terms_are_encoded(tmp_path, kind):
    jobs = make_noted_jobs()
    notes = jobs["note"]
    jobs = jobs.with_columns(notes.str.replace_all(" ", "_") if kind == "text" else notes)
    spec = (
        JOBS | NO_GENERATED_FEATURES | {"columns": {"note": {"kind": kind}}, "split": {"folds": 2}}
    )
    assert (make_project(tmp_path, spec, jobs).run().candidates["linear"] > 0.85) == (
        kind == "text"
    )
