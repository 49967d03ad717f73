import shutil

import numpy as np
import polars as pl
from simulated import (
    FLEET,
    JOBS,
    get_day,
    launch_model,
    make_fleet,
    make_jobs,
    make_project,
    read_predictions,
    to_timestamps,
)


def read_queues(result):
    batches = (pl.read_csv(batch["predictions"]).filter("queued") for batch in result.nights)
    return [batch["unit"].to_list() for batch in batches]


def test_entity_in_cooldown_yields_its_slot(tmp_path):
    project = launch_model(
        make_project(tmp_path, FLEET, **make_fleet(), policy={"cooldown": "4d"}), as_of=get_day(120)
    )
    out = tmp_path / "queue.csv"
    batches = read_queues(project.score(out=out, as_of=get_day(131, 3), catch_up=True))
    assert {len(queue) for queue in batches} == {3}
    assert all(
        len({unit for queue in batches[n : n + 4] for unit in queue}) == 12 for n in range(9)
    )
    assert pl.read_csv(out).filter("queued")["unit"].to_list() == [u for q in batches for u in q]
    assert read_queues(project.score(as_of=get_day(131, 3))) == batches

    unreceived = project.score(as_of=get_day(150, 3), catch_up=True)
    assert not read_predictions(unreceived)["resting"].any()
    following = read_predictions(project.score(as_of=get_day(151, 3)))
    assert set(following.filter("resting")["unit"]) == set(read_queues(unreceived)[-1])


def test_only_recorded_actions_start_the_cooldown(tmp_path):
    fleet = make_fleet()
    launch_model(make_project(tmp_path, FLEET, **fleet), as_of=get_day(120))
    shutil.copytree(tmp_path / "store", tmp_path / "copy/store")
    unconstrained = make_project(tmp_path / "copy", FLEET, **fleet)
    first, *others = read_queues(unconstrained.score(as_of=get_day(125, 3)))[0]
    visits = {"visits": pl.DataFrame({"unit": [first], "at": to_timestamps([124 * 24 + 1])})}
    tables = {"policy": {"cooldown": "4d", "actions": "visits"}}
    base = FLEET | {"sources": FLEET["sources"] | {"visits": {"time": "at"}}}
    acting = make_project(tmp_path, base, fleet["rows"], fleet["sources"] | visits, **tables)
    batch = acting.score(as_of=get_day(125, 3), catch_up=True)
    assert first not in read_queues(batch)[-1]
    assert set(others) < set(read_queues(batch)[-1])
    action_groups = acting.monitor(as_of=get_day(140)).labelled["acted"]
    assert {part["part"]: part["rows"] for part in action_groups} == {
        "acted on": 3,
        "not acted on": 117,
    }


def test_queue_ties_are_independent_of_row_order(tmp_path):
    rows = make_jobs().with_columns(size=np.sign(pl.col("size"))).drop("noise", "crew")
    tables = {"features": {"history": False, "calendar": False}, "policy": {"capacity": 3}}
    project = launch_model(make_project(tmp_path, JOBS, rows, **tables))
    one_day = rows.tail(12)
    forward, backward = (
        read_predictions(project.score(r)).filter("queued")["job"].sort()
        for r in (one_day, one_day.reverse())
    )
    assert forward.to_list() == backward.to_list() == one_day.filter(size=1)["job"][:3].to_list()
