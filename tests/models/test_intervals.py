import numpy as np
import pytest

from knownby.models.intervals import COVERAGE, fit_intervals


def test_intervals_cover_heteroscedastic_labels_and_stay_non_negative():
    random = np.random.default_rng(0)
    predicted = random.uniform(1, 100, 8000)
    y = predicted * random.uniform(0.5, 1.5, 8000)
    intervals = fit_intervals(predicted, y)
    low, high = intervals(predicted)
    is_covered = (low <= y) & (y <= high)
    for mask in (predicted < 50, predicted >= 50):
        assert is_covered[mask].mean() == pytest.approx(COVERAGE, abs=0.03)
    assert intervals(np.array([0.5, -1]))[0].tolist() == [0, -1]
