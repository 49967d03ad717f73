"""A seeded simulation of `nightly` with faults, which checks delivery and capacity.

`python -m benchmarks.delivery [table|panel] [NIGHTS]` also prints the CPU time of late batches
against early ones. The faults are kills, failed deliveries, missed runs, late and duplicate rows, a
dead feed and edits of the spec.
"""

import math
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

from knownby import Project

START = datetime.fromisoformat("2024-01-01")
LAUNCH_DAY = 60
ENTITY_COUNT = ROWS_PER_DAY = 24
FAULTS = ("kill", "kill", "failed_delivery", "missed", "edit", None, None, None)
CAPACITIES = (0.25, 4, 0.1, 2)
COOLDOWN_DAYS = 3


class Killed(BaseException):
    """Ends a command at a write, without the handlers that an `Exception` would reach."""


@dataclass
class Outcome:
    """A row is an (id, day) pair."""

    due: set = field(default_factory=set)
    received: dict = field(default_factory=dict)
    """Each row's last delivery in `--out`: whether it was queued, and by which model."""
    repeated: list = field(default_factory=list)
    """The rows that `--out` held again, with no repair or interruption to explain it."""
    queue_table: list = field(default_factory=list)
    slot_limits: Counter = field(default_factory=Counter)
    """For each day, the most slots that any capacity in force while it was scored allows."""
    counts: Counter = field(default_factory=Counter)
    cpu_seconds: dict = field(default_factory=dict)


def get_time(day, hours=0):
    return START + timedelta(days=day, hours=hours)


def to_timestamps(days):
    return np.datetime64(START, "us") + (np.asarray(days) * 86400).astype("timedelta64[s]")


def make_tables(day_count, is_panel, rng):
    """Return the spec, the rows with their `arrival` day, and the sources."""
    alarm_days = np.sort(rng.uniform(0, day_count, day_count * 40))
    units = np.array([f"u{index:02}" for index in range(ENTITY_COUNT)])
    alarms = pl.DataFrame(
        {"unit": rng.choice(units, len(alarm_days)), "at": to_timestamps(alarm_days)}
    )
    spec = {
        "sources": {"alarms": {"time": "at", "max_age": "1d"}},
        "model": {"candidates": ["linear"]},
        "features": {
            "history": False,
            "calendar": False,
            "windows": [{"source": "alarms", "over": "2d"}],
        },
        "split": {"folds": 2},
        "retrain": {"every": "30d"},
    }
    if is_panel:
        causes = alarms.filter(rng.random(alarms.height) < 0.15)
        spec["sources"]["failures"] = {"time": "at"}
        spec["rows"] = {"entity": "unit", "every": "1d", "start": "2024-01-05 02:00"}
        spec["target"] = {"source": "failures", "within": "2d"}
        failures = causes.with_columns(pl.col("at") + timedelta(days=2))
        rows = pl.DataFrame({"unit": units, "arrival": 0})
        return spec, rows, {"alarms": alarms, "failures": failures}
    days = (np.arange(day_count * ROWS_PER_DAY) + 0.5) / ROWS_PER_DAY
    size = rng.normal(size=len(days)).round(3)
    is_late = (rng.random(len(days)) < 0.03) & (days > LAUNCH_DAY + 1)
    rows = pl.DataFrame(
        {
            "job": [f"j{index}" for index in range(len(days))],
            "unit": rng.choice(units, len(days)),
            "at": to_timestamps(days),
            "size": size,
            "failed": size + rng.normal(size=len(days)) > 0.5,
            "arrival": days + is_late * rng.uniform(0, (day_count - LAUNCH_DAY) / 2, len(days)),
        }
    )
    copies = rows.filter((rng.random(len(days)) < 0.03) & (days > LAUNCH_DAY + 1))
    copies = copies.with_columns(pl.col("arrival") + rng.integers(3, size=copies.height))
    spec["rows"] = {"time": "at", "id": "job", "entity": "unit"}
    spec["target"] = {"column": "failed", "delay": "1d"}
    return spec, pl.concat([rows, copies]), {"alarms": alarms}


def run_until_killed(project, out, as_of, sync_count):
    """Run `nightly`, and kill it after `sync_count` syncs. Return its result, or None if killed."""
    remaining, sync = iter(range(sync_count)), os.fsync

    def sync_or_kill(descriptor):
        if next(remaining, None) is None:
            raise Killed
        sync(descriptor)

    with suppress(Killed), mock.patch.object(os, "fsync", sync_or_kill):
        return project.nightly(out=out, as_of=as_of)
    return None


def receive_rows(outcome, delivered, capacities, *, was_interrupted):
    """Add the rows of one `--out` file, which were scored under one of `capacities`."""
    for name, at, queued, model in delivered.rows():
        earlier = outcome.received.get(row := (name, _to_day(at)))
        is_repair = earlier and " " in earlier[1] and " " not in model
        outcome.counts["repaired"] += bool(is_repair)
        if earlier and not is_repair and not (was_interrupted and earlier[0] == queued):
            outcome.repeated.append(row)
        outcome.received[row] = queued, model
    row_counts = Counter(day for _, day in outcome.received)
    for day in set(map(_to_day, delivered[:, 1])):
        limits = (c if isinstance(c, int) else math.floor(c * row_counts[day]) for c in capacities)
        outcome.slot_limits[day] = max(1, outcome.slot_limits[day], *limits)


def simulate_nights(directory, night_count, *, is_panel, seed=0):
    rng, outcome = np.random.default_rng(seed), Outcome()
    last_day = LAUNCH_DAY + night_count
    spec, rows, sources = make_tables(last_day + 1, is_panel, rng)
    database, out = directory / "queue.db", directory / "queue.csv"
    key, time_column = ("unit", "time") if is_panel else ("job", "at")
    dead_days = [day for day in range(LAUNCH_DAY, last_day - 4) if 8 <= day % 60 < 12]

    def make_project(day, capacity, *, is_reachable=True):
        path = database if is_reachable else directory / "absent" / "queue.db"
        policy = {"capacity": capacity} | ({"cooldown": f"{COOLDOWN_DAYS}d"} if is_panel else {})
        until = get_time(day - day % 60 + 6 if day in dead_days else last_day + 1)
        return Project(
            spec | {"policy": policy, "queue": {"url": f"sqlite:///{path}"}},
            store=directory / "store",
            rows=rows.filter(pl.col("arrival") <= day + 3 / 24).drop("arrival"),
            sources=sources | {"alarms": sources["alarms"].filter(pl.col("at") < until)},
        )

    capacity, was_interrupted = CAPACITIES[0], False
    project = make_project(LAUNCH_DAY, capacity)
    project.final(as_of=get_time(LAUNCH_DAY))
    project.promote(override="The simulation needs a champion.", as_of=get_time(LAUNCH_DAY))
    capacities = set()
    faults = [FAULTS[i] for _ in range(night_count) for i in rng.permutation(len(FAULTS))]
    for day in range(LAUNCH_DAY + 1, last_day + 1):
        fault = faults[day] if day < last_day else None
        outcome.counts[fault] += 1
        if fault == "edit":
            capacity = CAPACITIES[outcome.counts[fault] % len(CAPACITIES)]
        if fault == "missed":
            continue
        project = make_project(day, capacity, is_reachable=fault != "failed_delivery")
        sync_count = int(rng.integers(24)) if fault == "kill" else sys.maxsize
        started = time.process_time()
        result = run_until_killed(project, out, get_time(day, 3), sync_count)
        if result and not was_interrupted and len(result.nights) == 1 and not result.actions:
            outcome.cpu_seconds[day - LAUNCH_DAY] = time.process_time() - started
        capacities.add(capacity)
        outcome.counts["killed"] += result is None
        outcome.counts["fallback"] += bool(result and result.fallback)
        if out.exists():
            delivered = pl.read_csv(out).select(key, time_column, "queued", "model")
            receive_rows(outcome, delivered, capacities, was_interrupted=was_interrupted)
            out.unlink()
            was_interrupted = False
            capacities = capacities if result is None else set()
        was_interrupted |= result is None

    if is_panel:
        outcome.due = {(u, d) for u in rows["unit"] for d in range(LAUNCH_DAY, last_day + 1)}
    else:
        due = rows.filter(
            pl.col("at") > get_time(LAUNCH_DAY), pl.col("arrival") <= last_day + 1 / 8
        )
        outcome.due = {(job, (at - START).days) for job, at in due.select("job", "at").rows()}
    with closing(sqlite3.connect(database)) as connection:
        queued_rows = connection.execute(f"SELECT {key}, {time_column} FROM knownby_queue")
        outcome.queue_table = [(name, _to_day(at)) for name, at in queued_rows]
    return outcome


def list_violations(outcome):
    """Return each way in which `outcome` breaks exactly-once delivery or the capacity."""
    violations = [f"{row} was delivered again" for row in outcome.repeated]
    violations += [f"{row} was lost or not due" for row in outcome.due ^ outcome.received.keys()]
    violations += [
        f"{row} was not repaired" for row, (_, m) in outcome.received.items() if " " in m
    ]
    queued = sorted(row for row, (is_queued, _) in outcome.received.items() if is_queued)
    if sorted(outcome.queue_table) != queued:
        violations.append("The queue table differs from the queued rows of --out")
    for day, count in Counter(day for _, day in queued).items():
        if count > outcome.slot_limits[day]:
            violations.append(f"Day {day} has {count} queued rows")
    return violations


def _to_day(text):
    return (datetime.fromisoformat(text[:10]) - START).days


if __name__ == "__main__":
    count = int(sys.argv[2]) if sys.argv[2:] else 365
    with tempfile.TemporaryDirectory() as name:
        outcome = simulate_nights(Path(name), count, is_panel=sys.argv[1:2] == ["panel"])
    early, late = (
        statistics.median(s for n, s in outcome.cpu_seconds.items() if abs(n - center) <= 15)
        for center in (30, count - 15)
    )
    print(f"{len(outcome.due):,} due rows, {len(outcome.queue_table):,} queued", outcome.counts)
    print(f"Median CPU seconds: {early:.2f} around batch 30, {late:.2f} in the last 30")
    print(f"Ratio: {late / early:.2f}", *(violations := list_violations(outcome)), sep="\n")
    sys.exit(bool(violations))
