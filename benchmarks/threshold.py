"""Minimum-cost threshold search, with a false negative costing four false positives.

scikit-learn tries 100 evenly spaced thresholds, and knownby every distinct score. They agree if
both give those 100 the same costs, and knownby's choice is at least as cheap.

Most of scikit-learn's time goes to its own `confusion_matrix`, so a second comparison omits it.
"""

import numpy as np
import sklearn

from benchmarks.harness import Comparison, measure_function
from knownby.stats.thresholds import sweep_thresholds

FALSE_ALERT_COST, MISS_COST = 1, 4


def run_knownby(path, false_alert_cost, miss_cost):
    import numpy as np

    from knownby.stats.thresholds import select_cheapest, sweep_thresholds

    y, score = np.load(path).values()
    sweep = sweep_thresholds(y, score)
    changes = sweep.sum_over_alerts(score, np.where(y == 1, -miss_cost, false_alert_cost))
    return (changes[select_cheapest(changes, sweep.is_allowed())] + miss_cost * y.sum()).item()


def run_sklearn(path, false_alert_cost, miss_cost, use_numpy):
    import numpy as np
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.metrics import confusion_matrix, make_scorer
    from sklearn.model_selection import TunedThresholdClassifierCV

    class PassthroughClassifier(ClassifierMixin, BaseEstimator):
        """Returns its input as the probability, so that only the search is timed."""

        def fit(self, x, y):
            self.classes_ = np.array([0, 1])
            return self

        def predict_proba(self, x):
            return np.c_[1 - x, x]

    def compute_cost(y, flagged):
        if use_numpy:
            return false_alert_cost * np.sum(flagged > y) + miss_cost * np.sum(flagged < y)
        return np.sum(confusion_matrix(y, flagged) * [[0, false_alert_cost], [miss_cost, 0]])

    y, score = np.load(path).values()
    search = TunedThresholdClassifierCV(
        PassthroughClassifier().fit(score, y),
        scoring=make_scorer(compute_cost, greater_is_better=False),
        cv="prefit",
        refit=False,
        store_cv_results=True,
    ).fit(score[:, None], y)
    return search.cv_results_["thresholds"].tolist(), (-search.cv_results_["scores"]).tolist()


def run_benchmark(directory, row_count=1_000_000):
    rng, path = np.random.default_rng(0), directory / "scores.npz"
    score = rng.beta(1, 4, row_count)
    y = (rng.random(row_count) < score).astype(int)
    np.savez(path, y, score)
    knownby_result, sweep = (
        measure_function(run_knownby, path, FALSE_ALERT_COST, MISS_COST, repeat=2),
        sweep_thresholds(y, score),
    )
    for use_numpy, scorer, target in ((False, "confusion_matrix", 20), (True, "NumPy sums", None)):
        peer_result = measure_function(
            run_sklearn, path, FALSE_ALERT_COST, MISS_COST, use_numpy, repeat=2
        )
        thresholds, costs = peer_result.result
        nearest = np.searchsorted(-sweep.thresholds, np.negative(thresholds), side="right") - 1
        own = FALSE_ALERT_COST * (sweep.alerts - sweep.hits) + MISS_COST * (y.sum() - sweep.hits)
        costs_match = np.array_equal(own[nearest], costs)
        yield Comparison(
            f"Cheapest threshold, {row_count:,} rows",
            f"scikit-learn {sklearn.__version__}, scored by {scorer}",
            knownby_result,
            peer_result,
            target=target,
            agree=costs_match and knownby_result.result <= min(costs),
        )
