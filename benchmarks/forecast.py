"""One fit and a forecast of 28 days for 3,000 daily series of five years, against mlforecast."""

import numpy as np
import polars as pl

from benchmarks.harness import Comparison, Peer, measure_function

SERIES, DAYS, HORIZON = 3000, 1826, 28
MLFORECAST = Peer("mlforecast>=1.1", ("lightgbm", "pandas", "pyarrow"), python="3.13")


def make_sales():
    """Return counts of very different sizes, with two seasons, a trend and a drifting level."""
    rng, day = np.random.default_rng(0), np.arange(DAYS + HORIZON)[:, None]
    weekly = rng.normal(0, 0.15, (7, SERIES)) + rng.normal(0, 0.2, (7, 1))
    phase, amplitude = rng.normal(0, 0.7, SERIES), rng.uniform(0, 0.4, SERIES)
    log_mean = rng.normal(2, 1.5, SERIES) + weekly[day[:, 0] % 7]
    log_mean += amplitude * np.sin(2 * np.pi * day / 365.25 + phase)
    log_mean += day * rng.normal(0, 1e-4, SERIES) + rng.normal(0, 0.01, log_mean.shape).cumsum(0)
    sales = rng.poisson(np.exp(log_mean) * rng.gamma(30, 1 / 30, log_mean.shape))
    names = pl.Series([f"item{number:04}" for number in range(SERIES)])
    return pl.DataFrame(
        {
            "unique_id": names.gather(np.tile(np.arange(SERIES), len(day))),
            "ds": np.repeat(
                np.datetime64("2019-01-01", "us") + day * np.timedelta64(1, "D"), SERIES
            ),
            "y": sales.ravel().astype(np.float64),
        }
    )


def run_knownby(path, out, horizon):
    from pathlib import Path

    import knownby

    spec = {"rows": {"path": path, "time": "ds", "entity": "unique_id"}, "target": {"column": "y"}}
    spec |= {"forecast": {"horizon": horizon}, "model": {"estimator": "boosting"}}
    project = knownby.Project(spec | {"split": {"test": 0, "folds": 1}}, Path(out).parent / "store")
    project.final()
    project.promote(override="benchmark")
    project.score(out=out, as_of="2024-01-01")


def run_mlforecast(path, out, horizon):
    import lightgbm
    import pandas as pd
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean, SeasonalRollingMean
    from mlforecast.target_transforms import LocalStandardScaler

    forecaster = MLForecast(
        {"prediction": lightgbm.LGBMRegressor(verbosity=-1, random_state=0)},
        freq="D",
        lags=[1, 2, 3, 4, 5, 6, 7, 14, 28, 364],
        lag_transforms={1: [RollingMean(7), RollingMean(28)], 7: [SeasonalRollingMean(7, 4)]},
        date_features=["dayofweek", "dayofyear"],
        target_transforms=[LocalStandardScaler()],
    )
    forecaster.fit(pd.read_parquet(path), max_horizon=horizon)
    forecaster.predict(horizon).to_parquet(out)


def measure_rmsse(path, history, actual):
    scales = history.group_by("unique_id").agg(scale=(pl.col("y").diff(7) ** 2).mean())
    forecast = pl.read_parquet(path).with_columns(
        pl.col("ds").dt.replace_time_zone(None).dt.cast_time_unit("us")
    )
    joined = actual.join(forecast, on=["unique_id", "ds"]).join(scales, on="unique_id")
    assert joined.height == actual.height
    squares = (pl.col("prediction") - pl.col("y")) ** 2 / pl.col("scale")
    return joined.group_by("unique_id").agg(rmsse=squares.mean().sqrt())["rmsse"].mean()


def run_benchmark(directory):
    sales, path = make_sales(), directory / "sales.parquet"
    history, actual = sales.head(SERIES * DAYS), sales.tail(SERIES * HORIZON)
    history.write_parquet(path)
    outputs = directory / "ours.parquet", directory / "theirs.parquet"
    ours = measure_function(run_knownby, path, outputs[0], HORIZON)
    theirs = measure_function(run_mlforecast, path, outputs[1], HORIZON, peer=MLFORECAST)
    own, other = (measure_rmsse(output, history, actual) for output in outputs)
    workload = f"Fit and forecast, RMSSE {own:.4f} against {other:.4f}"
    yield Comparison(workload, MLFORECAST.get_label(), ours, theirs, 2, own <= other, 4e9)
