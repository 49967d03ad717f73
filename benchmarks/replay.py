"""The weekly replay of the public electricity table, against a scikit-learn loop on all cores.

Both retrain on all earlier rows and the rows' own columns. The peer has its default trees.
knownby's boosting runs on its defaults, and with `FAST_PARAMS`, tuned on this table. They agree if
knownby's accuracy is at most 0.005 lower. `KNOWNBY_DATA` is the data directory.
"""

import os
from pathlib import Path

import sklearn

from benchmarks.harness import Comparison, measure_function

FAST_PARAMS = frozendict(
    rounds=25, learning_rate=0.3, num_leaves=31, min_data_in_leaf=50, feature_fraction=1
)


def run_knownby(specs, store, params):
    import os
    import tomllib
    from pathlib import Path

    from knownby import Project

    os.chdir(specs)
    spec = tomllib.loads(Path("electricity-replay.toml").read_text())
    spec["model"] |= {"estimator": "boosting", "params": params}
    return Project(spec, store).replay(0.5, "every:7d").policies[0]["score"]


def run_sklearn(path):
    import numpy as np
    import pandas as pd
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.utils.parallel import Parallel, delayed

    table = pd.read_csv(path)
    x, y = (
        table.drop(columns=["timestamp", "class"]).to_numpy(),
        (table["class"] == "UP").to_numpy(),
    )

    def predict_week(x, y, start):
        model = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
        return model.fit(x[:start], y[:start]).predict(x[start : start + 336])

    starts = range(len(y) // 2, len(y), 336)
    predicted = Parallel(n_jobs=-1)(delayed(predict_week)(x, y, start) for start in starts)
    return float(np.mean(np.concatenate(predicted) == y[len(y) // 2 :]))


def run_benchmark(directory):
    data_directory = Path(os.environ["KNOWNBY_DATA"]).resolve()
    peer_result = measure_function(
        run_sklearn, data_directory / "electricity/electricity.csv.gz", repeat=2
    )
    for name, params, target in (("25 rounds", dict(FAST_PARAMS), 2), ("defaults", {}, None)):
        knownby_result = measure_function(
            run_knownby, data_directory.parent / "specs", directory, params, repeat=2
        )
        scores = f"{knownby_result.result:.4f} against {peer_result.result:.4f}"
        workload = f"Weekly replay, 68 fits, {name}: {scores}"
        agree = knownby_result.result >= peer_result.result - 0.005 if target else None
        yield Comparison(
            workload,
            f"scikit-learn {sklearn.__version__}",
            knownby_result,
            peer_result,
            target,
            agree,
        )
