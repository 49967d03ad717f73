"""Simulated daily retail demand by store and item, with planned prices and promotions."""

import numpy as np
import polars as pl

DESCRIPTION = (
    "Two simulated stores sell four items, in very different quantities. Prices and promotions"
    " are planned a week ahead. One item sells rarely, and one is new."
)
TRAIN_AS_OF = "2025-03-03"
SCORE_AS_OF = "2025-03-05"
NIGHTLY_AS_OF = ("2025-03-04", SCORE_AS_OF)
SPEC = """\
# How many units of each item will each store sell on each of the next seven days?
[rows]
path = "sales.csv"
time = "day"
entity = ["store", "item"]

[target]
column = "units"

[forecast]
horizon = 7

[columns]
price.planned = true
promotion.planned = true

[split]
test = "2025-01-06"
folds = 2
"""

_FIRST_DAY = np.datetime64("2023-07-03")  # A Monday.
_LABELLED_DAY_COUNT = 616
_FUTURE_DAY_COUNT = 7
_WEEKDAY_FACTORS = np.array([0.8, 0.8, 0.85, 0.95, 1.2, 1.5, 0.9])
_STORE_SIZES = frozendict(airport=0.4, mall=5.0)
# Mean daily units, list price, yearly amplitude, and the indices of the peak and the first day.
_ITEMS = frozendict(
    milk=(200, 1.2, 0.05, 0, 0),
    ice_cream=(40, 3.5, 0.6, 18, 0),
    kettle=(0.2, 30.0, 0.2, 168, 0),
    oat_drink=(30, 2.4, 0.05, 0, 519),
)


def simulate_tables() -> dict[str, pl.DataFrame]:
    rng = np.random.default_rng(0)
    series = [_simulate_series(rng, store, item) for store in _STORE_SIZES for item in _ITEMS]
    return {"sales": pl.concat(series).sort("day", "store", "item")}


def _simulate_series(rng: np.random.Generator, store: str, item: str) -> pl.DataFrame:
    mean_units, list_price, amplitude, peak_day, first_day = _ITEMS[item]
    day = np.arange(first_day, _LABELLED_DAY_COUNT + _FUTURE_DAY_COUNT)
    week, week_count = day // 7, day[-1] // 7 + 1
    promotion = (rng.random(day[-1] // 2 + 1) < 0.2)[day // 2]  # Each lasts two days.
    price_ratio = rng.choice([1, 0.9, 0.8], week_count, p=[0.7, 0.2, 0.1])[week]
    angle = 2 * np.pi * (day - peak_day) / 365
    season = _WEEKDAY_FACTORS[day % 7] * np.exp(amplitude * np.cos(angle))
    trend = np.exp(rng.normal(0.08, 0.08) * day / 365)
    mean = mean_units * _STORE_SIZES[store] * season * trend * (1 + 0.5 * promotion)
    units = rng.poisson(mean * price_ratio**-1.5 * rng.lognormal(0, 0.08, len(day)))
    return pl.DataFrame({"day": _FIRST_DAY + day}).with_columns(
        store=pl.lit(store),
        item=pl.lit(item),
        price=np.round(list_price * price_ratio, 2),
        promotion=promotion.astype(np.int8),
        units=pl.when(pl.Series(day < _LABELLED_DAY_COUNT)).then(pl.Series(units)),
    )
