import numpy as np
import polars as pl

from knownby.checks import profile


def test_a_cycle_is_compared_with_a_bounded_number_of_adjacent_columns(monkeypatch):
    hour = np.arange(24 * 30) % 24
    noise = np.random.default_rng(0).normal(0, 0.1, (5, len(hour)))
    signals = {f"x{index}": np.sin(hour / 24 * 2 * np.pi) + noise[index] for index in range(5)}
    table = pl.DataFrame(signals | {"hour": hour})

    def list_covariates():
        cycle = profile.learn_profile(table).columns["hour"].cycle
        return {name for classifier in cycle.classifiers for name in classifier.column_names}

    assert list_covariates() == signals.keys()
    monkeypatch.setattr(profile, "MAX_COVARIATE_COLUMNS", 3)
    assert list_covariates() == {"x3", "x4"}
