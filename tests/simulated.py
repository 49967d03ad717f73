"""Small simulated data sets with known structure, and helpers that run knownby on them."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import tomlkit

from knownby import Project
from knownby.cli import main

START = datetime(2024, 1, 1)
LINEAR_ONLY = {"candidates": ["linear"]}
NO_GENERATED_FEATURES = {"features": {"history": False, "calendar": False}}


def get_day(number, hours=0):
    return START + timedelta(days=number, hours=hours)


def to_timestamps(offsets):
    return pl.Series(
        np.datetime64(START, "us") + (np.asarray(offsets) * 3.6e9).astype("timedelta64[us]")
    )


def make_jobs(rows=1200, seed=0, every=2):
    """Return rows whose binary label depends on `size` and `crew`, and not on `noise`."""
    rng = np.random.default_rng(seed)
    size, crew = rng.normal(size=rows).round(3), rng.integers(3, size=rows)
    late = rng.random(rows) < 1 / (1 + np.exp(1 - 1.5 * size - (crew == 0)))
    at = np.arange(rows) * every
    return pl.DataFrame(
        {
            "job": [f"{number:05}" for number in range(rows)],
            "at": to_timestamps(at),
            "size": size,
            "crew": np.array(["north", "south", "west"])[crew],
            "noise": rng.normal(size=rows).round(3),
            "closed": to_timestamps(at + rng.integers(1, 48, rows)),
            "late": np.where(late, "late", "fine"),
        }
    )


JOBS = {
    "rows": {"time": "at", "id": "job"},
    "target": {"column": "late", "positive": "late", "known_at": "closed"},
    "model": LINEAR_ONLY,
}


def make_demand(days=70, seed=0):
    """Return an hourly count with a daily cycle, a drifting level and a weather covariate."""
    rng = np.random.default_rng(seed)
    hour = np.arange(days * 24)
    level = 100 * np.exp(np.convolve(rng.normal(0, 0.08, len(hour) + 11), np.ones(12), "valid"))
    warmth = (15 + 5 * np.sin(hour / 24 * 2 * np.pi) + rng.normal(0, 2, len(hour))).round(1)
    count = rng.poisson(level * (1.2 + np.sin(hour / 24 * 2 * np.pi)) + warmth)
    return pl.DataFrame({"at": to_timestamps(hour), "warmth": warmth, "count": count})


DEMAND = {
    "rows": {"time": "at"},
    "target": {"column": "count", "delay": "1h"},
    "model": LINEAR_ONLY,
}


def make_fleet(units=20, days=150, seed=0):
    """Return the entities and event sources of a panel in which alarms precede failures."""
    rng = np.random.default_rng(seed)
    names = np.array([f"u{number:02}" for number in range(units)])
    unit, at = (
        rng.integers(units, size=units * days // 25),
        rng.uniform(0, days * 24, units * days // 25),
    )
    background = rng.integers(units, size=days * 8), rng.uniform(0, days * 24, days * 8)
    precursors = np.repeat(unit, 4), np.repeat(at, 4) - rng.uniform(0, 24 * 6, len(at) * 4)
    alarms = np.r_[background[0], precursors[0]], np.r_[background[1], precursors[1]].round()
    return {
        "rows": pl.DataFrame({"unit": names, "make": np.array(["a", "b"])[np.arange(units) % 2]}),
        "sources": {
            "failures": pl.DataFrame({"unit": names[unit], "at": to_timestamps(at.round())}),
            "alarms": pl.DataFrame({"unit": names[alarms[0]], "at": to_timestamps(alarms[1])}),
        },
    }


FLEET = {
    "rows": {"entity": "unit", "every": "1d", "start": "2024-01-05 02:00"},
    "target": {"source": "failures", "within": "3d"},
    "sources": {
        "failures": {"time": "at", "delay": "1d"},
        "alarms": {"time": "at", "max_age": "2d"},
    },
    "model": LINEAR_ONLY,
    "policy": {"capacity": 3},
}


def merge_spec(base, **tables):
    """Return the spec `base` with the keys of `tables` merged into its tables."""
    return {name: base.get(name, {}) | tables.get(name, {}) for name in base | tables}


def make_project(directory, base, rows, sources=None, **tables):
    return Project(
        merge_spec(base, **tables), store=directory / "store", rows=rows, sources=sources
    )


def write_project(directory, base, rows, sources=None, **tables):
    """Write a spec and its CSV files to `directory`, and return the spec's path."""
    directory.mkdir(parents=True, exist_ok=True)
    document = merge_spec(base, **tables)
    rows.write_csv(directory / "rows.csv")
    document["rows"] = document["rows"] | {"path": "rows.csv"}
    for name, events in (sources or {}).items():
        events.write_csv(directory / f"{name}.csv")
        document["sources"][name] = document["sources"][name] | {"path": f"{name}.csv"}
    (directory / "knownby.toml").write_text(tomlkit.dumps(document))
    return directory / "knownby.toml"


def launch_model(project, as_of=None):
    project.final(as_of=as_of)
    assert project.promote(as_of=as_of).promoted
    return project


def run_cli(*arguments):
    """Run the CLI in this process, and return its exit code and output."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = main(list(map(str, arguments)))
    return SimpleNamespace(exit_code=status, stdout=stdout.getvalue(), stderr=stderr.getvalue())


def build_command(*arguments):
    return [sys.executable, "-m", "knownby", *map(str, arguments)]


def run_process(*arguments, status=0):
    """Run a command in a subprocess, and return its parsed JSON output."""
    process = subprocess.run(build_command(*arguments, "--json"), capture_output=True, text=True)
    assert status is None or process.returncode == status, process.stderr
    return json.loads(process.stdout)


def get_findings(result, *statuses):
    """Return (code, column) of the findings with `statuses`, by default warn and fail."""
    selected_statuses = statuses or ("warn", "fail")
    return {
        (f["code"], f["column"]) for f in result["findings"] if f["status"] in selected_statuses
    }


def read_predictions(result):
    return pl.read_csv(result["predictions"], schema_overrides={"job": pl.String})


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
