"""`run` and `final` on the public specs without sources, against FLAML and AutoGluon Tabular.

Each peer gets twice knownby's time as its budget, the same training and test rows, the columns
that knownby found free of leaks, and the calendar features. It builds no history, and validates on
the latest fifth of the training rows. They agree if knownby's test score is better.
"""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Comparison, Peer, add_measurements, measure_command, measure_function
from benchmarks.scale import KNOWNBY
from knownby import Project
from knownby.data.columns import LABEL
from knownby.data.labels import learn_target
from knownby.data.loading import load_dataset
from knownby.data.table_reading import TableInputs
from knownby.spec.parsing import parse_spec, read_spec_document
from knownby.stats import metric_named

NAMES = ("electricity", "bikes", "seoul", "tickets", "posts", "hotel")
# FLAML 2.8 passes `n_jobs` to `LogisticRegression`, which scikit-learn 1.10 removed.
FLAML = Peer("flaml[automl]", ("pyarrow", "scikit-learn<1.10"), python="3.13")
AUTOGLUON = Peer("autogluon.tabular[lightgbm,catboost,xgboost]", ("pyarrow",), python="3.12")


def run_flaml(directory, metric, budget):
    import pandas as pd
    from flaml import AutoML

    train, test = (pd.read_parquet(f"{directory}/{name}.parquet") for name in ("train", "test"))
    task, model = "regression" if metric == "mae" else "classification", AutoML()
    options = {"eval_method": "holdout", "split_type": "time", "split_ratio": 0.2, "verbose": 0}
    model.fit(dataframe=train, label="y", task=task, metric=metric, time_budget=budget, **options)
    return (model.predict(test) if metric == "mae" else model.predict_proba(test)[:, 1]).tolist()


def run_autogluon(directory, metric, budget):
    import pandas as pd
    from autogluon.tabular import TabularPredictor

    train, test = (pd.read_parquet(f"{directory}/{name}.parquet") for name in ("train", "test"))
    task, count = "regression" if metric == "mae" else "binary", len(train) * 4 // 5
    model = TabularPredictor("y", task, metric, path=f"{directory}/models", verbosity=0)
    model.fit(
        train[:count],
        train[count:],
        time_limit=budget,
        refit_full="best",
        set_best_to_refit_full=True,
    )
    return (model.predict(test) if metric == "mae" else model.predict_proba(test)[1]).tolist()


def write_tables(spec, directory):
    """Write the peers' training and test rows, and return the test labels."""
    project = Project(spec, directory / "store")
    features, tested = project.features(), project.final().table
    names = [feature["name"] for feature in features.definitions if not feature["missing"]]
    data = load_dataset(parse_spec(read_spec_document(spec)), TableInputs(spec.parent))
    known = data.filter_before(int(data.time[-tested.height]))
    target, inputs = learn_target(known), features.table.select(names)
    inputs.columns = [f"x{number}" for number in range(inputs.width)]
    y = pl.Series(target.encode(known.rows[LABEL]), nan_to_null=True)
    train = inputs.head(len(y)).with_columns(y=y.cast(int) if target.classes else y)
    train.drop_nulls("y").write_parquet(directory / "train.parquet")
    inputs.tail(tested.height).filter(tested["mature"]).write_parquet(directory / "test.parquet")
    return target.encode(data.rows[LABEL].tail(tested.height).filter(tested["mature"]))


def run_benchmark(directory):
    for name in NAMES:
        spec = Path(os.environ["KNOWNBY_DATA"]).resolve().parent / f"specs/{name}.toml"
        options = "--spec", spec, "--store", directory / name / "store", "--json"
        ours = add_measurements(*(measure_command(KNOWNBY, c, *options) for c in ("run", "final")))
        result, y = json.loads(ours.result), write_tables(spec, directory / name)
        metric = metric_named(result["metric"])
        for peer, run_peer in ((FLAML, run_flaml), (AUTOGLUON, run_autogluon)):
            theirs = measure_function(
                run_peer, directory / name, metric.name, 2 * ours.seconds, peer=peer
            )
            score = metric.score(y, np.array(theirs.result))
            workload = f"`{name}`: {metric.name} {result['score']:.4g} against {score:.4g}"
            is_better = metric.compute_gain(result["score"], score) > 0
            yield Comparison(workload, peer.get_label(), ours, theirs, None, is_better)
