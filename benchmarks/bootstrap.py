"""Block bootstrap of the AUC difference between two models, against SciPy.

Both sides draw the same blocks from the same seed, so every resampled value must agree.
"""

import numpy as np
import scipy

from benchmarks.harness import Comparison, measure_function

BLOCK_COUNT = 20


def run_knownby(path, resample_count):
    import numpy as np

    from knownby.stats.paired import draw_blocks, resample_auc_differences

    y, first, second, blocks = np.load(path).values()
    draws = draw_blocks(blocks.max() + 1, resample_count)
    return resample_auc_differences(y, first, second, blocks, draws).tolist()


def run_scipy(path, resample_count):
    import numpy as np
    from scipy.stats import bootstrap
    from sklearn.metrics import roc_auc_score

    y, first, second, blocks = np.load(path).values()
    members = [np.flatnonzero(blocks == block) for block in range(blocks.max() + 1)]

    def compute_gain(drawn):
        rows = np.concatenate([members[block] for block in drawn])
        return roc_auc_score(y[rows], first[rows]) - roc_auc_score(y[rows], second[rows])

    result = bootstrap(
        [np.arange(len(members))],
        compute_gain,
        n_resamples=resample_count,
        method="percentile",
        rng=0,
    )
    return result.bootstrap_distribution.tolist()


def run_benchmark(directory, row_count=100_000, resample_count=500):
    rng, path = np.random.default_rng(0), directory / "scores.npz"
    y = (rng.random(row_count) < 0.2).astype(float)
    first, second = (skill * y + rng.normal(size=row_count) for skill in (1, 0.9))
    np.savez(path, y, first, second, np.arange(row_count) * BLOCK_COUNT // row_count)
    knownby_result, peer_result = (
        measure_function(function, path, resample_count, repeat=2)
        for function in (run_knownby, run_scipy)
    )
    yield Comparison(
        f"Paired AUC bootstrap, {row_count:,} rows in {BLOCK_COUNT} blocks, "
        f"{resample_count:,} resamples",
        f"scipy {scipy.__version__}",
        knownby_result,
        peer_result,
        target=50,
        agree=np.allclose(knownby_result.result, peer_result.result, rtol=0, atol=1e-12),
    )
