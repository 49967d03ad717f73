import numpy as np
import pytest

from knownby.models.calibration import fit_calibrator


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibrator_corrects_overconfidence_and_preserves_ranking(method):
    random = np.random.default_rng(0)
    expected = np.sort(random.uniform(0.1, 0.9, 20_000))
    raw = expected**3 / (expected**3 + (1 - expected) ** 3)
    calibrated = fit_calibrator(raw, (random.random(20_000) < expected) * 1.0, method)(raw)
    assert np.abs(calibrated - expected).mean() < 0.02 < 0.1 < np.abs(raw - expected).mean()
    assert (np.diff(calibrated) > 0).all()
