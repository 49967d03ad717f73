"""Routine operations against MLflow: batch scoring, recording runs, and CLI startup.

Both sides score the same 100,000 rows with the same trees, from Parquet to Parquet: LightGBM's, and
then scikit-learn's. `predict` also checks the rows. `score` also scores its baseline and records
the batch.
"""

import compileall
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import tomlkit

from benchmarks.harness import Comparison, Peer, measure_command, measure_function
from knownby import Project

# No extras: LightGBM and skops import pandas and Dask if the test dependencies are installed.
MINIMAL_INSTALL = Peer("knownby", checkout=Path(__file__).parents[1])
SPEC = frozendict(
    rows={"path": "rows.parquet", "time": "time"},
    target={"column": "late", "delay": "1h"},
    features={"history": False, "calendar": False},
)
MODELS = frozendict(
    LightGBM={"estimator": "boosting"},
    HistGradientBoosting={
        "estimator": "sklearn.ensemble.HistGradientBoostingClassifier",
        "params": {"early_stopping": False},
    },
)
MLFLOW_SCORE_SCRIPT = """
import mlflow, pandas as pd
mlflow.set_tracking_uri("sqlite:///mlflow.db")
model = mlflow.pyfunc.load_model("models:/late@champion")
rows = pd.read_parquet("new.parquet")
predicted = model.predict(rows.drop(columns="time").to_numpy()).reshape(len(rows), -1)[:, -1]
rows[["time"]].assign(prediction=predicted).to_parquet("theirs.parquet")
"""


def register_mlflow_model(directory, train_count, trees):
    import os

    import lightgbm
    import mlflow
    import pandas as pd
    from sklearn.ensemble import HistGradientBoostingClassifier

    os.chdir(directory)
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    registration = {"name": "late", "registered_model_name": "late", "pip_requirements": []}
    if trees:
        mlflow.lightgbm.log_model(lightgbm.Booster(model_file=trees), **registration)
    else:
        rows = pd.read_parquet("rows.parquet")[:train_count]
        model = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
        model.fit(rows.drop(columns=["time", "late"]).to_numpy(dtype=float), rows["late"])
        serialization = {
            "pyfunc_predict_fn": "predict_proba",
            "serialization_format": "cloudpickle",
        }
        mlflow.sklearn.log_model(model, **registration, **serialization)
    mlflow.MlflowClient().set_registered_model_alias("late", "champion", 1)


def record_knownby_runs(directory, run_count):
    from pathlib import Path

    from knownby.results.model_config import ModelConfig
    from knownby.store.events import RunEvent
    from knownby.store.transaction import run_transaction

    for run in range(run_count):
        config = ModelConfig(
            "boosting", {f"p{n}": run for n in range(5)} | {"auc": run / run_count}
        )
        event = RunEvent(str(run), 1, config, ModelConfig("majority"), 1, "", "", as_of=0)
        run_transaction(
            Path(directory, "runs"), run, lambda store, event=event: store.append(event)
        )


def record_mlflow_runs(directory, run_count):
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{directory}/runs.db")
    for run in range(run_count):
        with mlflow.start_run():
            mlflow.log_params({f"p{n}": run for n in range(5)})
            mlflow.log_metrics({"auc": run / run_count})


def measure_fastest(*command, cwd, before=lambda: None):
    measurements = []
    for _ in range(3):
        before()
        measurements.append(measure_command(*command, cwd=cwd))
    return min(measurements, key=lambda measurement: measurement.seconds)


def compare_scoring(directory, name, mlflow):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((150_000, 10), np.float32)
    table = pl.DataFrame(x, orient="row").with_columns(
        time=pl.datetime(2020, 1, 1) + pl.duration(minutes=pl.int_range(pl.len())),
        late=x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(size=len(x)) > 1,
    )
    directory.mkdir()
    table.head(50_000).write_parquet(directory / "rows.parquet")
    table.tail(100_000).drop("late").write_parquet(directory / "new.parquet")
    model = MODELS[name] | {"calibration": "none"}
    (directory / "knownby.toml").write_text(tomlkit.dumps({**SPEC, "model": model}))
    project, trees = Project(directory / "knownby.toml", store=directory / "fresh"), None
    train_count = project.final().rows["train"]
    project.promote()
    if name == "LightGBM":
        saved = (json.loads(path.read_bytes()) for path in project.store.glob("files/*.json"))
        predictor = next(document for document in saved if "recipe" in document)["model"]["learner"]
        (trees := directory / "trees.txt").write_text(predictor["members"][0]["text"])
    measure_function(register_mlflow_model, directory, train_count, trees, peer=mlflow)

    def reset_store():
        shutil.rmtree(directory / ".knownby", ignore_errors=True)
        shutil.copytree(project.store, directory / ".knownby")

    peer_result = measure_fastest(
        mlflow.install() / "python", "-c", MLFLOW_SCORE_SCRIPT, cwd=directory
    )
    # pip compiles the peer, but not an editable install.
    compileall.compile_dir(MINIMAL_INSTALL.checkout / "src", quiet=1)
    for command in ("predict", "score"):
        arguments = (
            MINIMAL_INSTALL.install() / "knownby",
            command,
            "new.parquet",
            "--out",
            "ours.parquet",
        )
        knownby_result = measure_fastest(*arguments, cwd=directory, before=reset_store)
        ours, theirs = (
            pl.read_parquet(directory / f"{side}.parquet") for side in ("ours", "theirs")
        )
        agree = np.allclose(ours["prediction"], theirs["prediction"])
        workload = f"New process: load the champion ({name}), {command} 100,000 rows"
        yield Comparison(workload, mlflow.get_label(), knownby_result, peer_result, 2, agree)


def run_benchmark(directory):
    mlflow = Peer("mlflow", extra_packages=("lightgbm",))
    for name in MODELS:
        yield from compare_scoring(directory / name, name, mlflow)
    knownby_result, peer_result = (
        measure_function(record_knownby_runs, directory, 200, repeat=2),
        measure_function(record_mlflow_runs, directory, 200, peer=mlflow, repeat=2),
    )
    yield Comparison("Record 200 runs", mlflow.get_label(), knownby_result, peer_result, 20)
    peer_result = measure_fastest(mlflow.install() / "mlflow", "--help", cwd=directory)
    for argument in ("--help", "log", "models"):
        knownby_result = measure_fastest(
            MINIMAL_INSTALL.install() / "knownby", argument, cwd=directory / "LightGBM"
        )
        yield Comparison(
            f"knownby {argument}, against mlflow --help",
            mlflow.get_label(),
            knownby_result,
            peer_result,
            10,
        )
