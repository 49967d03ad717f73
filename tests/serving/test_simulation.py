from datetime import timedelta

import polars as pl
import pytest
from simulated import (
    DEMAND,
    FLEET,
    get_day,
    launch_model,
    make_demand,
    make_fleet,
    read_predictions,
    run_process,
    write_project,
)
from sklearn.metrics import roc_auc_score

from knownby import Project

NO_HOLDOUT = {"split": {"test": 0}}
SECOND = timedelta(seconds=1)


def run_commands(spec, *commands, as_of):
    return [
        run_process(*command.split(), "--spec", spec, "--as-of", as_of) for command in commands
    ][-1]


def test_table_replay_equals_retrain_and_promote(tmp_path):
    rows = make_demand(46)
    spec = write_project(
        tmp_path,
        DEMAND,
        rows,
        **NO_HOLDOUT,
        model={"candidates": "boosting"},
        retrain={"every": "2d"},
    )
    replayed = Project(spec, store=tmp_path / "other").replay("2024-02-10", "every:2d").policies[0]
    project, served = launch_model(Project(spec), get_day(40)), []
    for day in (42, 44, 46):
        served.append(read_predictions(project.score(as_of=get_day(day) - SECOND)))
        if day < 46:
            project.retrain(as_of=get_day(day))
            project.promote(override="schedule", as_of=get_day(day))
    errors = pl.concat(served)["prediction"] - rows["count"].tail(6 * 24)
    assert (replayed["retrains"], replayed["score"]) == (
        2,
        pytest.approx(errors.abs().mean(), rel=1e-12),
    )


def test_panel_replay_equals_batches_run_in_separate_processes(tmp_path):
    fleet = make_fleet(units=40)
    base = FLEET | {"rows": FLEET["rows"] | {"end": get_day(103, 2)}}
    spec = write_project(tmp_path, base, **fleet, **NO_HOLDOUT, retrain={"every": "2d"})
    replay_project = Project(spec, store=tmp_path / "other")
    replayed = replay_project.replay(get_day(100, 2), "every:2d").policies[0]
    launch_model(Project(spec), get_day(100, 2))
    served = []
    for day in range(100, 104):
        commands = ("retrain", "promote --override schedule") if day == 102 else ()
        served.append(
            read_predictions(run_commands(spec, *commands, "score", as_of=get_day(day, 2)))
        )
    labels = replay_project.features(labels=True).table["label"].tail(160)
    assert replayed["retrains"] == 1
    assert replayed["score"] == pytest.approx(
        roc_auc_score(labels, pl.concat(served)["prediction"]), rel=1e-12
    )


def test_gated_replay_equals_nightly_in_separate_processes(tmp_path):
    rows = make_demand(46)
    tables = {"model": {"candidates": "boosting"}, "retrain": {"every": "2d"}}
    spec = write_project(tmp_path, DEMAND, rows, **NO_HOLDOUT, **tables)
    replay_project = Project(spec, store=tmp_path / "other")
    replayed = replay_project.replay("2024-02-10", "every:2d", gate=True).policies[0]
    launch_model(Project(spec), get_day(40))
    nights = [run_commands(spec, "nightly", as_of=get_day(day)) for day in (42, 44, 46)]
    errors = pl.concat(map(read_predictions, nights))["prediction"] - rows["count"].tail(6 * 24)
    assert [night["model"] for night in nights] == ["M01", "M02", "M03"]
    assert replayed["promotions"] == 2
    assert replayed["score"] == pytest.approx(errors.abs().mean(), rel=1e-12)
