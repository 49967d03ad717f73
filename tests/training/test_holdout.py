from pathlib import Path

import polars as pl
import pytest
from simulated import (
    FLEET,
    JOBS,
    get_findings,
    make_fleet,
    make_jobs,
    make_project,
    read_predictions,
)

from knownby import Refused


def test_holdout_opens_once_and_then_returns_the_stored_result(tmp_path):
    rows = make_jobs()
    first = make_project(tmp_path, JOBS, rows).final()
    changed = make_project(tmp_path, JOBS, rows, columns={"size": {"use": False}})
    again = changed.final()
    assert (again.stored, again.score, again.model) == (True, first.score, "M01")
    assert ("already_opened", None) in get_findings(again)
    assert make_project(tmp_path, JOBS, rows).run(resplit=True)
    assert make_project(tmp_path, JOBS, rows).final().stored


def test_reopen_reason_appears_in_every_later_report(tmp_path):
    make_project(tmp_path, JOBS, make_jobs()).final()
    changed = make_project(tmp_path, JOBS, make_jobs(), columns={"size": {"use": False}})
    second = changed.final(reopen="size is not known in time")
    assert (second.stored, second.model) == (False, "M02")
    assert changed.final(reopen="size is not known in time").stored
    report = changed.report(dossier=True)
    for page in (second.report, changed.run().report, report.report, *report.documents):
        assert "second look: size is not known in time" in Path(page).read_text()


def test_commands_read_holdout_rows_only_after_final(tmp_path):
    sealed = make_project(tmp_path, JOBS, make_jobs())
    assert sealed.features().rows == sealed.audit().rows == 960
    assert sealed.replay(policy="never").delays[0]["rows"] <= 480
    sealed.final()
    assert sealed.features().rows == sealed.audit().rows == 1200


def test_repeated_resplit_starts_one_round(tmp_path):
    make_project(tmp_path, JOBS, make_jobs()).run()
    wider = make_project(tmp_path, JOBS, make_jobs(), split={"test": 0.4})
    assert wider.run(resplit=True).to_dict() == wider.run(resplit=True).to_dict()


def test_holdout_that_overlaps_an_earlier_round_is_reported(tmp_path):
    make_project(tmp_path, JOBS, make_jobs(), split={"test": 0}).run()
    sealed = make_project(tmp_path, JOBS, make_jobs())
    sealed.run(resplit=True)
    assert ("already_opened", None) in get_findings(sealed.final())


RESULT_KEYS = (
    "score",
    "baselines",
    "candidates",
    "verdict",
    "interval",
    "features",
    "findings",
    "groups",
)


def select_results(result):
    return {key: result[key] for key in RESULT_KEYS}


def test_appended_rows_do_not_move_the_split(tmp_path):
    rows = make_jobs(1500)
    first = make_project(tmp_path, JOBS, rows.head(1200)).run()
    grown = make_project(tmp_path, JOBS, rows)
    assert select_results(grown.run()) == select_results(first)
    assert grown.run(resplit=True).rows["development"] == 1200
    with pytest.raises(Refused, match="--resplit"):
        make_project(tmp_path, JOBS, rows, split={"test": 0.3}).run()


@pytest.mark.parametrize(("test", "row_count"), [(0.25, 300), ("10d", 120), ("2024-04-01", 108)])
def test_split_test_accepts_a_fraction_duration_or_date(tmp_path, test, row_count):
    assert (
        make_project(tmp_path, JOBS, make_jobs(), split={"test": test}).final().rows["test"]
        == row_count
    )


def test_held_out_entities_are_excluded_from_training(tmp_path):
    fleet = make_fleet()
    project = make_project(tmp_path, FLEET, **fleet, split={"hold_out": "entity"})
    tested = set(read_predictions(project.final())["unit"])
    snapshots = [pl.read_parquet(path) for path in (project.store / "files").glob("*.parquet")]
    trained = {key.split("|")[1] for table in snapshots for key in table["__key"]}
    assert (len(tested), len(trained), tested & trained) == (4, 16, set())


def test_validation_period_is_evaluated_once_per_spec(tmp_path):
    project = make_project(tmp_path, JOBS, make_jobs(), split={"valid": 0.1})
    project.run()
    result = project.run()
    assert result.validation > 0.7
    assert result.search["validation_looks"] == 1
    assert result.search["gap"] == pytest.approx(result.score - result.validation)
