"""Estimate how planned columns, such as a price, multiply each series' label."""

import numpy as np

from knownby.arrays import Floats

MEMORY = 50
"""The estimates decay over this many periods, or this many short seasons."""
PRIOR_PERIODS = 10
"""Each series starts from the pooled estimate, with the weight of this many periods."""
MAX_LOG_EFFECT = 3


def to_logarithms(labels: Floats) -> Floats:
    """Take a label of 0 for a twentieth of its series' mean so far, or if that is 0 for missing."""
    sizes = np.nancumsum(labels, axis=0) / np.isfinite(labels).cumsum(axis=0).clip(1)
    return np.log(np.where(sizes > 0, np.maximum(labels, 0.05 * sizes), np.nan))


def estimate_slopes(labels: Floats, columns: Floats, season: int) -> tuple[Floats, Floats]:
    """Return the slopes of the log label on `columns`, and their means, as of each season.

    `columns` has the axes period, series and column. Each series is centred on its own means at
    each phase of the `season`. The results have one row for each season.
    """
    decay = 1 - 1 / (MEMORY * season)
    count, width = columns.shape[1:]
    products, weight = np.zeros((count, width + 1, width + 1)), np.zeros(count)
    means, phase_weights = np.zeros((season, count, width + 1)), np.zeros((season, count))
    slopes, centres = np.zeros((2, -(-len(labels) // season), count, width))
    for period, target in enumerate(to_logarithms(labels)):
        values, phase = np.column_stack([columns[period], target]), period % season
        is_known = np.isfinite(values).all(axis=1)
        deviations = np.where(is_known[:, None], values - means[phase], 0)
        phase_weights[phase] = phase_weights[phase] * decay**season + is_known
        rate = 1 / phase_weights[phase].clip(1)
        means[phase] += deviations * rate[:, None]
        products *= decay
        products += (deviations * (1 - rate)[:, None])[:, :, None] * deviations[:, None, :]
        weight = weight * decay + is_known
        if period % season == 0:
            total = products + products.sum(axis=0) * PRIOR_PERIODS * season / max(weight.sum(), 1)
            gram = total[:, :width, :width]
            ridge = 1e-3 * gram.diagonal(axis1=1, axis2=2) + 1e-12
            solution = np.linalg.solve(
                gram + ridge[:, None] * np.eye(width), total[:, :width, width:]
            )
            slopes[period // season] = solution[:, :, 0]
            centres[period // season] = np.average(
                means[:, :, :width], 0, np.repeat(phase_weights[:, :, None] + 1e-12, width, 2)
            )
    return slopes, centres


def compute_multipliers(columns: Floats, slopes: Floats, centres: Floats) -> Floats:
    """Return the factor by which `columns` raise the label. A missing value has no effect."""
    effects = np.nansum(slopes * (columns - centres), axis=-1)
    return np.asarray(np.exp(effects.clip(-MAX_LOG_EFFECT, MAX_LOG_EFFECT)))
