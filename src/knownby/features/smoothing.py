"""Exponential smoothing of all series at once, from every origin, in one pass over the periods.

The forecasting libraries fit one series at one origin per call, and a backtest needs millions. So
a fixed bank of models runs over each series, and is weighted by its one-step errors so far.
"""

from itertools import product

import numpy as np

from knownby.arrays import Floats, Ints

LEVEL_RATES = (0.03, 0.1, 0.3, 0.7)
TREND_RATES = (0.0, 0.1)
"""Relative to the level's rate."""
SEASON_PRIORS = (np.inf, 2.0, 0.0)
"""How many cycles without seasonality a model assumes to have seen."""
MIN_SEASON_RATE, DAMPING = 0.08, 0.97
ERROR_MEMORY = 100
"""The errors that weight the models decay over this many periods, or 8 seasons."""
INTERMITTENT_RATE, MIN_INTERMITTENT_FRACTION = 0.1, 0.3


def forecast_smoothed(
    labels: Floats, season: int, series: Ints, origins: Ints, steps: Ints
) -> Floats:
    """Return the forecasts of additive Holt-Winters models with a damped trend, for each row."""
    priors = SEASON_PRIORS if season > 1 else SEASON_PRIORS[:1]
    settings = np.array(list(product(LEVEL_RATES, TREND_RATES, priors))).T[:, :, None]
    level_rate, trend_rate, prior = settings
    shape = len(level_rate), labels.shape[1]
    level, trend, loss = np.zeros((3, *shape))
    seasonal, cycles = np.zeros((season, *shape)), np.zeros((season, shape[1]))
    count, zero_count, lowest = np.zeros((3, shape[1]))
    memory = max(ERROR_MEMORY, 8 * season)
    # A few spikes decide the errors of an intermittent series, so it needs more evidence.
    penalty = 1.0 * (trend_rate > 0)
    intermittent_penalty = 5 * (penalty + (level_rate != INTERMITTENT_RATE) + (prior < np.inf))
    damped = np.cumsum(DAMPING ** np.arange(steps.max(initial=0) + 1)) - 1
    result, order = np.full(len(series), np.nan), np.argsort(origins, kind="stable")
    edges = origins[order].searchsorted(np.arange(len(labels) + 1))
    for period, y in enumerate(labels[: origins.max(initial=-1) + 1]):
        is_known, phase = ~np.isnan(y), period % season
        count += is_known
        zero_count += y == 0
        lowest = np.fmin(lowest, y)
        cycles[phase] += is_known
        trend *= DAMPING
        level += trend
        error = np.where(is_known, y - level - seasonal[phase], 0)
        loss += (error * error - loss / memory) * (is_known & (count > 1))
        # Until a seasonal model has seen a cycle, its level is the mean of the labels.
        rate = np.where((count <= season) & (prior < np.inf), 0, level_rate)
        rate = np.maximum(rate, 1 / count.clip(1))
        change = rate * error
        level += change
        trend += change * trend_rate * (count > 3)
        if season > 1:
            season_rate = np.maximum(1 / (cycles[phase].clip(1) + prior), MIN_SEASON_RATE)
            seasonal[phase] += (error - change) * np.where(prior < np.inf, season_rate, 0)
            # The first cycle's errors precede the seasonal estimates, and would not rank them.
            loss *= count != season
        if len(rows := order[edges[period] : edges[period + 1]]):
            own, step = series[rows], steps[rows]
            sample_size = np.minimum(count[own] - season * (count[own] > season), memory)
            log_loss = np.log(loss[:, own] + 1e-12 * loss[:, own].max(axis=0) + 1e-300)
            is_intermittent = zero_count[own] > MIN_INTERMITTENT_FRACTION * count[own]
            log_weights = -sample_size / 4 * log_loss
            log_weights -= np.where(is_intermittent, intermittent_penalty, penalty)
            weights = np.exp(log_weights - log_weights.max(axis=0))
            paths = level[:, own] + trend[:, own] * damped[step]
            paths += seasonal[(period + step) % season, :, own].T
            mean = (weights * paths).sum(axis=0) / weights.sum(axis=0)
            mean = np.where(lowest[own] < 0, mean, mean.clip(0))
            result[rows] = np.where(count[own], mean, np.nan)
    return result


def smooth_intermittent(labels: Floats) -> Floats:
    """Return the Teunter-Syntetos-Babai forecast from each period: probability times size."""
    probability, size, count, demand_count = np.zeros((4, labels.shape[1]))
    result = np.empty_like(labels)
    for period, y in enumerate(labels):
        is_known = ~np.isnan(y)
        has_demand = is_known & (y != 0)
        count += is_known
        demand_count += has_demand
        rate, size_rate = (
            np.maximum(INTERMITTENT_RATE, 1 / n.clip(1)) for n in (count, demand_count)
        )
        probability += is_known * rate * (has_demand - probability)
        size += size_rate * np.where(has_demand, y - size, 0)
        result[period] = np.where(count, probability * size, np.nan)
    return result
