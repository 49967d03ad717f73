"""How often `nightly` keeps a harmful refit from serving.

`python -m benchmarks.refits DATA [NAME ...]` trains a champion on the first 60% of a public table,
breaks the table in each known way, and runs `nightly` at 80%. A refit is harmful if, on the intact
last fifth, it gives up over 3% of the intact refit's gain over a constant.
"""

import shutil
import sys
import tempfile
import tomllib
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from knownby import Project
from knownby.checks.column_values import RowContext
from knownby.checks.fault_injection import list_faults
from knownby.models.model import predict_rows
from knownby.store.registry import get_model

NAMES = ("bikes", "electricity-replay", "hotel")
MAX_ROWS = 8000
MAX_FAULTS = 12


def load_table(data_directory, name):
    path = data_directory.parent / "specs" / f"{name}.toml"
    spec = tomllib.loads(path.read_text())
    rows = pl.read_csv(path.parent / spec["rows"].pop("path"), infer_schema_length=None)
    time = spec["rows"]["time"]
    rows = rows.with_columns(pl.col(time).str.to_datetime()).sort(time, maintain_order=True)
    rows = (
        rows.gather_every(rows.height // MAX_ROWS) if "id" in spec["rows"] else rows.tail(MAX_ROWS)
    )
    model = {"estimator": "boosting", "calibration": "none", "params": {"rounds": 60}}
    spec |= {"split": {"test": 0, "folds": 1}, "retrain": {"every": "7d"}, "policy": {}}
    return spec | {"model": model | {"metric": spec.get("model", {}).get("metric")}}, rows


def score_newest_model(project):
    """Return the gain of the newest model over a constant, on the last fifth of the rows."""

    def measure(context):
        loaded = context.load_model(get_model(context.store))
        data = context.load_model_data(loaded, None)
        evaluation = loaded.select_latest(data, data.rows.height // 5, unseen=False)
        predicted = predict_rows([loaded.model], data, evaluation.rows)[0].values
        constant = np.full(len(predicted), np.median(evaluation.y))
        return evaluation.metric.compute_gain(*map(evaluation.score, (predicted, constant)))

    return project._runner.run(measure, None)


def list_broken_tables(project, spec, rows, launch):
    """Yield each fault in all of the history, and in the rows that the champion has not seen."""
    time, label = spec["rows"]["time"], spec["target"]["column"]
    profile = project._runner.run(
        lambda context: context.load_model(get_model(context.store)).artifact.contract.columns, None
    )
    old, new = rows.filter(pl.col(time) <= launch), rows.filter(pl.col(time) > launch)
    for scope, kept, part in (("all", old.clear(), rows), ("new", old, new)):
        faults = list_faults(
            profile, part, RowContext(part[time].dt.replace_time_zone("UTC"), None)
        )
        for fault in faults[:: 1 + len(faults) // MAX_FAULTS]:
            broken = pl.concat([kept, fault.inject(part)], how="vertical_relaxed")
            yield f"{fault.name} {fault.column} in {scope}", broken
        collapsed = part.with_columns(
            pl.lit(part[label].mode().min(), part[label].dtype).alias(label)
        )
        yield f"one class in {scope}", pl.concat([kept, collapsed])
    yield "history lost", pl.concat([old.tail(old.height // 50), new])
    yield "history thinned", rows.gather_every(20)


def measure_table(data_directory, name, directory):
    spec, rows = load_table(data_directory, name)
    times = rows[spec["rows"]["time"]]
    launch, night = (times[int(fraction * rows.height)] for fraction in (0.6, 0.8))
    launched = Project(spec, directory / "launched", rows)
    launched.final(as_of=launch)
    launched.promote(override="benchmark", as_of=launch)

    def run_night(table):
        store = shutil.copytree(directory / "launched", directory / "store")
        result = Project(spec, store, table).nightly(as_of=night + timedelta(minutes=1))
        is_fitted = any(action["action"] == "retrain" for action in result.actions)
        gain = score_newest_model(Project(spec, store, rows)) if is_fitted else -np.inf
        shutil.rmtree(store)
        return result.champion != "M01", gain

    is_served, reference = run_night(rows)
    outcomes = {n: run_night(t) for n, t in list_broken_tables(launched, spec, rows, launch)}
    harmful = {n: served for n, (served, gain) in outcomes.items() if gain < 0.97 * reference}
    missed = [case for case, served in harmful.items() if served]
    cells = name, is_served, len(outcomes), len(harmful), len(harmful) - len(missed), missed
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    print("| Table | Intact refit serves | Cases | Harmful | Kept from serving | Missed |")
    for name in sys.argv[2:] or NAMES:
        with tempfile.TemporaryDirectory() as directory:
            measure_table(Path(sys.argv[1]), name, Path(directory))


if __name__ == "__main__":
    main()
