"""Simulated refrigeration units, which wear until they need service."""

import numpy as np
import polars as pl

DESCRIPTION = (
    "Simulated refrigeration units in stores send telemetry with gaps and raise alarms."
    " Technicians' notes arrive hours late, and service calls are reported days late. A daily batch"
    " at 02:00 queues five units for a visit."
)
TRAIN_AS_OF = "2026-02-01"
SCORE_AS_OF = "2026-02-04T03:00"
SPEC = """\
# Each night at 02:00: which units will need service within 14 days?
[rows]
path = "units.csv"
entity = "unit"
every = "1d"
start = "2025-01-15 02:00"
since = "installed"
timezone = "Europe/Amsterdam"

[target]
source = "service"
within = "14d"

[sources.service]
path = "service.csv"
time = "time"
known_at = "reported_at"

[sources.telemetry]
path = "telemetry.csv"
time = "time"
delay = "1h"
max_age = "1d"

[sources.alarms]
path = "alarms.csv"
time = "time"

[sources.notes]
path = "notes.csv"
time = "time"
known_at = "entered_at"

[[features.windows]]
source = "alarms"
over = ["7d"]

[baselines]
recent_alarms = "alarms_count_7d"

[split]
test = 0.3

[policy]
capacity = 5
cooldown = "7d"
groups = ["make"]

[retrain]
every = "28d"
"""
_READINGS_PER_DAY = 4


def simulate_tables(unit_count: int = 80, day_count: int = 440) -> dict[str, pl.DataFrame]:
    rng = np.random.default_rng(0)
    names = np.array([f"U{number:03}" for number in range(unit_count)])
    make = rng.integers(3, size=unit_count)
    installed = np.where(
        rng.random(unit_count) < 0.1,
        rng.integers(day_count // 2, size=unit_count),
        -rng.integers(30, 3000, unit_count),
    )
    wear_rate = (0.005 + 0.002 * make) * rng.lognormal(0, 0.6, unit_count)
    wear, serviced = _simulate_wear(rng, wear_rate, day_count)
    is_installed = np.arange(day_count)[:, None] >= installed
    season = np.sin((np.arange(day_count)[:, None] - 110) / 365 * 2 * np.pi)

    def make_events(occurred: np.ndarray, arrival: tuple[str, float] | None = None) -> pl.DataFrame:
        day, unit = np.nonzero(occurred & is_installed)
        event_day = day + rng.random(len(day))
        columns = {"unit": names[unit], "time": _to_timestamps(event_day), "wear": wear[day, unit]}
        if arrival:
            name, mean_delay = arrival
            columns[name] = _to_timestamps(event_day + rng.gamma(3, mean_delay / 3, len(day)))
        return pl.DataFrame(columns | {"season": season[day, 0]}).sort("time")

    def draw_noise(table: pl.DataFrame, scale: float) -> pl.Series:
        return pl.Series(rng.normal(0, scale, table.height))

    # A store's connection is down for some days at a time.
    online = rng.random((day_count // 2 + 1, unit_count // 4 + 1)) > 0.03
    online = online.repeat(2, axis=0).repeat(4, axis=1)[:day_count, :unit_count]
    readings = pl.concat(make_events(online) for _ in range(_READINGS_PER_DAY)).sort("time")
    alarms = make_events(rng.random(wear.shape) < 0.03 + 0.15 * wear**3)
    notes = make_events(rng.random(wear.shape) < 0.03, ("entered_at", 0.4))
    worn = pl.col("wear") ** 3
    temperature = 3 + 1.2 * worn + 0.4 * pl.col("season") + draw_noise(readings, 1)
    current = 6 + 1.5 * worn + 0.5 * pl.col("season") + draw_noise(readings, 1.2)
    alarm_kind = _choose_category(worn + draw_noise(alarms, 0.4), "warm", "door")
    finding = _choose_category(worn + draw_noise(notes, 0.2), "noisy", "fine")
    units = {
        "unit": names,
        "store": [f"S{index // 4:02}" for index in range(unit_count)],
        "make": np.array(["compact", "island", "walk-in"])[make],
        "installed": _to_timestamps(installed),
    }
    return {
        "units": pl.DataFrame(units),
        "telemetry": readings.select(
            "unit", "time", temperature=temperature.round(1), current=current.round(1)
        ),
        "alarms": alarms.select("unit", "time", kind=alarm_kind),
        "notes": notes.select("unit", "time", "entered_at", finding=finding),
        "service": make_events(serviced, ("reported_at", 1)).select("unit", "time", "reported_at"),
    }


def _simulate_wear(
    rng: np.random.Generator, wear_rate: np.ndarray, day_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the wear by (day, unit), and a mask of the service calls that reset it."""
    wear = np.empty((day_count, len(wear_rate)))
    serviced = np.empty(wear.shape, np.bool_)
    current_wear = rng.random(len(wear_rate))
    # The first pass is a burn-in that reaches the steady state, and is overwritten.
    for day in [*range(day_count)] * 2:
        wear[day] = current_wear = current_wear + rng.gamma(0.2, wear_rate / 0.2)
        serviced[day] = rng.random(len(wear_rate)) < 0.002 + 0.03 * current_wear**6
        current_wear = np.where(serviced[day], 0, current_wear)
    return wear, serviced


def _to_timestamps(offset_days: np.ndarray) -> pl.Series:
    times = np.datetime64("2025-01-01", "ms") + (offset_days * 1440).astype("timedelta64[m]")
    return pl.Series(times).dt.replace_time_zone("UTC")


def _choose_category(signal: pl.Expr, above: str, below: str) -> pl.Expr:
    return pl.when(signal > 0.4).then(pl.lit(above)).otherwise(pl.lit(below))
