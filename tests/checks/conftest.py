from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from knownby.checks.column_values import RowContext
from knownby.checks.inspection import inspect_table
from knownby.checks.profile import learn_profile


class Scenario:
    """A table whose first `train_count` rows are profiled, and whose later rows are inspected."""

    def __init__(self, table, time, train_count, *, entity=None, **options):
        self.table, self.time, self.train_count, self.entity = table, time, train_count, entity
        self.profile = learn_profile(
            table[:train_count], self.get_context(slice(train_count)), **options
        )

    def get_context(self, rows):
        return RowContext(*(None if s is None else s[rows] for s in (self.time, self.entity)))

    def list_windows(self, size):
        starts = range(self.train_count, len(self.table) - size + 1, size)
        return [slice(start, start + size) for start in starts]

    def inspect_batch(self, *changes, rows=168):
        rows = self.list_windows(rows)[0] if isinstance(rows, int) else rows
        return inspect_table(
            self.profile, self.table[rows].with_columns(changes), self.get_context(rows)
        )

    def get_messages(self, status, *changes, rows=168):
        """Return the messages of the findings with `status`, by code and column."""
        findings = self.inspect_batch(*changes, rows=rows)
        return {(f.code, f.column): f.message for f in findings if f.status == status}


@pytest.fixture(scope="session")
def make_scenario():
    return Scenario


@pytest.fixture(scope="session")
def make_hours():
    def make_hours(count, zone="UTC"):
        start = datetime(2023, 1, 1, tzinfo=UTC)
        end = start + timedelta(hours=count - 1)
        return pl.datetime_range(start, end, "1h", eager=True).dt.convert_time_zone(zone)

    return make_hours


@pytest.fixture(scope="session")
def simulated_table(make_hours):
    """500 fault-free days with seasonality, trends, counters, runs of 0 and new categories."""
    count, random = 24 * 500, np.random.default_rng(7)
    time, row = make_hours(count, "Europe/Berlin"), np.arange(count)
    annual, daily = -np.cos(2 * np.pi * row / 8760), np.sin(2 * np.pi * row / 24)

    def simulate_ar1(phi):
        shocks = random.normal(size=count + 299) * np.sqrt(1 - phi**2)
        return np.convolve(shocks, phi ** np.arange(300), "valid")

    temp = 12 + 10 * annual + 4 * daily + 3 * simulate_ar1(0.98)
    table = {
        "temp": temp.round(1),
        "unrounded": temp + random.normal(size=count) / 10,
        "humidity": (0.6 - daily / 10 + simulate_ar1(0.9) / 10).clip(0, 1).round(2),
        "wind": np.abs(3 + 2 * simulate_ar1(0.7)).round(1),
        "rain": np.maximum(simulate_ar1(0.9) - annual - 1, 0).round(1),
        "sales": random.poisson(20 * np.exp(annual + daily / 2)),
        "amount": (np.exp(row / 4000) * random.lognormal(size=count)).round(2),
        "walk": random.normal(size=count).cumsum(),
        "total": random.poisson(3, count).cumsum(),
        "hour": time.dt.hour(),
        "weekday": time.dt.weekday(),
        "weekend": time.dt.weekday() > 5,
        "day_of_year": time.dt.ordinal_day(),
        "year": time.dt.year(),
        "sky": np.array(["clear", "cloudy", "wet"])[np.digitize(simulate_ar1(0.8), [0, 1])],
        "version": np.char.add("v", (row // 1500).astype(str)),
        "customer": np.char.add("c", (random.zipf(1.3, count) % 5000 + row // 10).astype(str)),
    }
    return pl.DataFrame(table), time


@pytest.fixture(scope="session")
def scenario(simulated_table):
    """The simulated table, profiled on its first 375 days."""
    return Scenario(*simulated_table, 9000)
