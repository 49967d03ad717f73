"""False alarms on healthy daily batches, and the served score under each fault of `drill`.

`python -m benchmarks.fallback DATA [NAME ...]` prints both for each public data set.
"""

import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np

from knownby import Project
from knownby.data.columns import TIME
from knownby.data.identity import compute_row_keys
from knownby.durations import DAY
from knownby.features.builder import FeatureCache, build_features
from knownby.serving.batch_checks import check_batch
from knownby.serving.batches import Batch
from knownby.serving.fallback import choose_serving
from knownby.serving.fallback_evidence import Evidence
from knownby.store.registry import get_model_or_champion

MAX_DAYS = 183
TEST_STARTS = frozendict(
    hotel="2016-10-01", posts="2016-03-20", tickets="2016-04-15", machines="2015-06-10"
)


def measure_healthy(context):
    """Score each day after training as one batch, on features that are built once."""
    loaded = context.load_model(get_model_or_champion(context.store))
    data, evidence = context.load_model_data(loaded, None), Evidence(context.store, loaded)
    rows = data.rows.filter(loaded.is_unseen(data, data.rows))
    days = rows[TIME].to_numpy() // DAY
    rows, days = rows.filter(days < days[0] + MAX_DAYS), days[days < days[0] + MAX_DAYS]
    artifact, cache = loaded.artifact, FeatureCache()
    for model in (artifact.model, artifact.fallback, *artifact.other_baselines):
        build_features(data, model.features, rows, cache=cache)
    counts, causes, own, served = Counter(), Counter(), [], []
    for day in np.unique(days):
        mask = days == day
        batch = Batch("", data, rows.filter(mask), rows[TIME].filter(mask))
        columns = FeatureCache({f: column.filter(mask) for f, column in cache.columns.items()})
        checked = check_batch(loaded, batch, columns)
        serving = choose_serving(evidence, batch, checked, columns)
        found = {(f.status, f.code, f.column) for f in serving.findings}
        found = {key for key in found if key[0] in {"warn", "fail"}}
        counts.update(batches=1, fallbacks=serving.is_fallback, with_findings=bool(found))
        causes.update(found)
        own.append(checked.predicted)
        served.append(serving.predicted)
    evaluation = loaded.select_latest(data, data.rows.height)
    evaluation = evaluation.select(evaluation.time <= rows[TIME][-1])
    keys = [compute_row_keys(table, data.spec) for table in (rows, evaluation.rows)]
    is_mature = keys[0].is_in(keys[1].implode()).to_numpy()
    scores = [round(evaluation.score(np.concat(p)[is_mature]), 4) for p in (own, served)]
    return dict(counts), f"champion {scores[0]}, served {scores[1]}", causes.most_common(12)


def describe_drill(result):
    faults = result.faults
    worse = [f for f in faults if f["served_score"] < f["baseline_score"]]
    lines = [f"{len(faults)} faults, {sum(f['caught'] for f in faults)} caught, {len(worse)} worse"]
    keys = "name", "column", "score", "served_score", "baseline_score", "served_by"
    return "\n".join(lines + [str([fault[key] for key in keys]) for fault in worse])


def open_project(data_directory, name, store):
    specs = data_directory.parent / "specs"
    spec = tomllib.loads((specs / f"{name}.toml").read_text())
    for table in (spec["rows"], *spec.get("sources", {}).values()):
        table["path"] = str(specs / table["path"])
    spec["split"] = {"test": TEST_STARTS[name]}
    spec["model"] = spec.get("model", {}) | {"candidates": ["boosting"]}
    return Project(spec, store=store)


if __name__ == "__main__":
    for name in sys.argv[2:] or TEST_STARTS:
        with tempfile.TemporaryDirectory() as directory:
            project = open_project(Path(sys.argv[1]).resolve(), name, directory)
            project.final()
            print(name, *project._runner.run(measure_healthy, None), sep="\n")
            print(describe_drill(project.drill()), flush=True)
