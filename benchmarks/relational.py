"""Automatic features from invoice lines, against getML's FastProp and Featuretools.

Each side reads the Parquet files and builds features for all rows with its defaults. A peer's test
score is that of LightGBM's defaults on its features. The tables are read from `KNOWNBY_DATA`.
"""

import os
import tomllib
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import lightgbm
import polars as pl
from sklearn.metrics import mean_absolute_error, roc_auc_score

from benchmarks.harness import Comparison, Peer, measure_function
from knownby import Project

GETML = Peer("getml>=1.5", ("lightgbm", "scikit-learn"), python="3.12", is_offline=True)
FEATURETOOLS = Peer(
    "featuretools>=1.31", ("lightgbm", "pyarrow", "setuptools<81", "pandas<3"), python="3.12"
)


def run_knownby(spec, out):
    import tempfile
    import time

    import knownby

    project = knownby.Project(spec | {"split": {"test": 0}}, tempfile.mkdtemp(dir="."))
    start = time.perf_counter()
    project.features(out)
    return time.perf_counter() - start


def run_getml(rows_path, lines_path, entity, last_training_time, out):
    import time

    import getml
    import pandas as pd

    getml.engine.launch(
        allow_push_notifications=False, launch_browser=False, home_directory=".", quiet=True
    )
    getml.engine.set_project("benchmark")
    start = time.perf_counter()
    rows, lines = pd.read_parquet(rows_path), pd.read_parquet(lines_path)
    keys = [name for name in ("invoice", "product", "customer", "country") if name != entity]
    rows, lines = rows.astype({entity: str}), lines.astype(dict.fromkeys([entity, *keys], str))
    roles = {"join_key": [entity], "time_stamp": ["date"], "target": ["label"]}
    roles["categorical"] = [name for name in rows if name == "country"]
    training = rows[rows["date"] <= last_training_time]
    every, training = (
        getml.DataFrame.from_pandas(table, name, roles=roles)
        for name, table in (("every", rows), ("training", training))
    )
    roles = {"join_key": [entity], "time_stamp": ["time"], "categorical": keys}
    events = getml.DataFrame.from_pandas(
        lines, "lines", roles=roles | {"numerical": ["quantity", "price"]}
    )
    model = getml.data.DataModel(every.to_placeholder("population"))
    model.add(events.to_placeholder("lines"))
    model.population.join(model.lines, on=entity, time_stamps=("date", "time"))
    loss = "CrossEntropyLoss" if rows["label"].nunique() == 2 else "SquareLoss"
    pipeline = getml.Pipeline(
        data_model=model, feature_learners=[getml.feature_learning.FastProp()], loss_function=loss
    )
    pipeline.fit(training, {"lines": events}, check=False)
    pd.DataFrame(pipeline.transform(every, {"lines": events})).rename(columns=str).to_parquet(out)
    seconds = time.perf_counter() - start
    getml.engine.shutdown()
    return seconds


def run_featuretools(rows_path, lines_path, entity, last_training_time, out):
    import time

    import featuretools as ft
    import pandas as pd

    start = time.perf_counter()
    rows, lines = pd.read_parquet(rows_path), pd.read_parquet(lines_path).dropna(subset=entity)
    lines = lines.astype({entity: rows[entity].dtype})
    keys = [name for name in ("invoice", "product", "customer", "country") if name != entity]
    tables = ft.EntitySet().add_dataframe(
        lines, "lines", "line", make_index=True, time_index="time",
        logical_types=dict.fromkeys(keys, "Categorical"),
    )  # fmt: skip
    tables.normalize_dataframe("lines", "entities", entity)
    cutoffs = rows[[entity, "date"]].rename(columns={"date": "time"})
    matrix, _ = ft.dfs(entityset=tables, target_dataframe_name="entities", cutoff_time=cutoffs)
    matrix.select_dtypes("number").astype(float).reset_index(drop=True).to_parquet(out)
    return time.perf_counter() - start


def score_features(path, rows, last_training_time, test_start):
    matrix, y = pl.read_parquet(path).to_numpy(), rows["label"].to_numpy()
    is_training = (rows["date"] <= last_training_time).to_numpy()
    is_test, is_binary = (rows["date"] >= test_start).to_numpy(), len(set(y)) == 2
    parameters = {"objective": "binary" if is_binary else "l1", "verbosity": -1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(matrix[is_training], y[is_training]))
    metric = roc_auc_score if is_binary else mean_absolute_error
    return metric(y[is_test], booster.predict(matrix[is_test]))


def run_benchmark(directory):
    specs = Path(os.environ["KNOWNBY_DATA"]).resolve().parent / "specs"
    for name in ("repurchase", "demand"):
        path, out = specs / f"invoices-{name}.toml", directory / "features.parquet"
        spec, final = tomllib.loads(path.read_text()), Project(path, directory / name).final()
        tables = spec["rows"], spec["sources"]["lines"]
        for table in tables:
            table["path"] = str(specs / table["path"])
        ours = measure_function(run_knownby, spec, out, repeat=2)
        test_start = datetime.fromisoformat(spec["split"]["test"])
        last = test_start - timedelta(int(spec["target"]["delay"].removesuffix("d")))
        arguments = *(table["path"] for table in tables), spec["rows"]["entity"], last, out
        for peer, function, target in ((GETML, run_getml, 3), (FEATURETOOLS, run_featuretools, 20)):
            theirs = measure_function(function, *arguments, peer=peer)
            score = score_features(out, pl.read_parquet(tables[0]["path"]), last, test_start)
            is_better = final.score < score if final.metric == "mae" else final.score > score
            timed = (replace(side, seconds=side.result) for side in (ours, theirs))
            workload = f"{name}: {final.metric} {final.score:.4g} against {score:.4g}"
            yield Comparison(workload, peer.get_label(), *timed, target, is_better)
