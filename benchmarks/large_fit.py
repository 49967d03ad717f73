"""`run` and `final` on a million rows, against one default LightGBM fit on the same features.

Ours is both commands from start to exit. The peer's time is the fit alone, on a matrix that is in
memory, with categories as integer codes, which is its faster form. They agree if knownby's test
score is at least as high.
"""

import json
from dataclasses import replace

import lightgbm

from benchmarks.harness import Comparison, add_measurements, measure_command, measure_function
from benchmarks.scale import KNOWNBY, write_project
from knownby import Project

ROW_COUNT, MAX_FITS = 1_000_000, 4


def run_lightgbm(path, names, train_count, test_count):
    import time

    import lightgbm
    import polars as pl
    from sklearn.metrics import roc_auc_score

    table = pl.read_parquet(path).drop_nulls("label")
    x = table.select(names).with_columns(pl.col(pl.String).rank("dense")).to_numpy()
    y, start, cpu = table["label"].to_numpy(), time.perf_counter(), time.process_time()
    model = lightgbm.LGBMClassifier(verbosity=-1).fit(x[:train_count], y[:train_count])
    times = time.perf_counter() - start, time.process_time() - cpu
    return *times, roc_auc_score(y[-test_count:], model.predict_proba(x[-test_count:])[:, 1])


def run_benchmark(directory):
    for shape in ("categories", "wide", "tiny", "huge"):
        write_project(root := directory / shape, shape, ROW_COUNT)
        run, final = (measure_command(KNOWNBY, c, "--json", cwd=root) for c in ("run", "final"))
        result, path = json.loads(final.result), root / "features.parquet"
        names = Project(root / "knownby.toml").features(path, labels=True).features
        counts = result["rows"]["train"], result["rows"]["test"]
        theirs = measure_function(run_lightgbm, path, names, *counts)
        seconds, cpu_seconds, score = theirs.result
        yield Comparison(
            f"`run` and `final`, {shape}: ROC AUC {result['score']:.4f} against {score:.4f}",
            f"One fit of LightGBM {lightgbm.__version__}",
            add_measurements(run, final),
            replace(theirs, seconds=seconds, cpu_seconds=cpu_seconds),
            1 / MAX_FITS,
            result["score"] >= score,
        )
