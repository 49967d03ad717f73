"""Every command on tables of growing size, through the command line and through Python.

`python -m benchmarks.scale SHAPE ROWS [ROWS ...]` prints seconds and peak megabytes for each size.
The shape `fleet` takes numbers of entities, each with 500 events.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import tomlkit

from benchmarks.harness import measure_command, measure_function

KNOWNBY = Path(sys.executable).with_name("knownby")
DAYS = 400
END = np.datetime64("2025-02-04", "us")
LAUNCH, BATCH_TIME = "2025-01-25", "2025-01-26T03:00"
TRAINING_COMMANDS = ("audit", "features", "run", "try", "explain", "replay", "final", "promote")
SERVING_COMMANDS = ("score", "monitor", "retrain", "verify", "drill", "report")
AS_OF_BY_COMMAND = frozendict.fromkeys(TRAINING_COMMANDS, LAUNCH) | frozendict.fromkeys(
    SERVING_COMMANDS, BATCH_TIME
)
ARGUMENTS = frozendict({"try": ("features.calendar=false",)})


def _to_timestamps(fractions, days=DAYS):
    return pl.Series(END - ((1 - fractions) * days * 86_400e6).astype("timedelta64[us]"))


def make_table(rows, numeric_count=6, cardinalities=(8,), entities=None, days=DAYS):
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.standard_normal(rows, np.float32) for n in range(numeric_count)}
    logits = columns["x0"] * columns["x1"] + columns["x2"] - 1
    counts = {f"c{n}": count for n, count in enumerate(cardinalities)}
    for name, count in (counts | ({"unit": entities} if entities else {})).items():
        codes = rng.integers(count, size=rows)
        logits = logits + rng.normal(0, 0.5, count)[codes]
        columns[name] = "w" + pl.Series(codes).cast(pl.String)
    columns |= {
        "time": _to_timestamps(np.sort(rng.random(rows)), days),
        "y": rng.logistic(size=rows) < logits,
    }
    rows = {"path": "rows.parquet", "time": "time"} | ({"entity": "unit"} if entities else {})
    return {"rows": rows, "target": {"column": "y", "delay": "1d"}}, {"rows": pl.DataFrame(columns)}


def make_fleet(units, days=DAYS, panel_days=DAYS - 274):
    rng, count = np.random.default_rng(0), units * days * 5 // 4
    risk, unit = rng.gamma(2, 0.5, units), rng.integers(units, size=count, dtype=np.int32)
    failing = np.repeat(np.arange(units), rng.poisson(days / 80 * risk))
    tables = {
        "rows": pl.DataFrame({"unit": np.arange(units), "age": rng.integers(20, size=units)}),
        "readings": pl.DataFrame(
            {"unit": unit, "time": _to_timestamps(np.sort(rng.random(count)), days)}
            | {"level": (risk[unit] + rng.standard_normal(count)).astype(np.float32)}
        ),
        "failures": pl.DataFrame(
            {"unit": failing, "time": _to_timestamps(rng.random(len(failing)), days)}
        ),
    }
    spec = {
        "rows": {
            "path": "rows.parquet",
            "entity": "unit",
            "every": "1d",
            "start": f"{END.astype('M8[D]') - np.timedelta64(panel_days, 'D')} 02:00",
        },
        "target": {"source": "failures", "within": "7d"},
        "sources": {
            name: {"path": f"{name}.parquet", "time": "time"} for name in ("readings", "failures")
        },
        "policy": {"capacity": 50},
    }
    return spec, tables


SHAPES = frozendict(
    wide=lambda rows: make_table(rows, numeric_count=100),
    categories=lambda rows: make_table(rows, cardinalities=(5, 50, 500, 50_000)),
    huge=lambda rows: make_table(rows, entities=1),
    tiny=lambda rows: make_table(rows, entities=rows // 5),
    fleet=make_fleet,
)


def write_project(directory, shape, size):
    """Write the tables and the spec of `shape` to `directory`, and return the spec."""
    spec, tables = SHAPES[shape](size)
    directory.mkdir(exist_ok=True)
    (directory / "knownby.toml").write_text(tomlkit.dumps(spec))
    while tables:
        stem, frame = tables.popitem()
        frame.write_parquet(directory / f"{stem}.parquet")
    return spec


def run_in_python(directory, command, arguments, as_of):
    from knownby import Project

    project = Project(f"{directory}/knownby.toml", f"{directory}/python")
    getattr(project, "try_" if command == "try" else command)(*arguments, as_of=as_of)


def measure_commands(shape, size, commands, python):
    with tempfile.TemporaryDirectory() as name:
        write_project(directory := Path(name), shape, size)
        for command in commands:
            arguments, as_of = ARGUMENTS.get(command, ()), AS_OF_BY_COMMAND[command]
            if python:
                yield measure_function(run_in_python, directory, command, arguments, as_of)
            else:
                yield measure_command(KNOWNBY, command, *arguments, "--as-of", as_of, cwd=directory)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale")
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("sizes", nargs="+", type=int)
    parser.add_argument(
        "--commands", nargs="+", choices=AS_OF_BY_COMMAND, default=list(AS_OF_BY_COMMAND)
    )
    parser.add_argument("--python", action="store_true", help="call Project, not the command line")
    options = parser.parse_args()
    print(f"| {options.shape} | {' | '.join(options.commands)} |")
    for size in options.sizes:
        print(f"| {size:,} |", end="")
        for measurement in measure_commands(options.shape, size, options.commands, options.python):
            print(
                f" {measurement.seconds:.1f} s, {measurement.memory_bytes / 1e6:,.0f} MB |",
                end="",
                flush=True,
            )
        print()


if __name__ == "__main__":
    main()
