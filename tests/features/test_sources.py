"""Column kinds in sources, declared windows, and history that has gone stale."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from tables import load_tables

from knownby import Project
from knownby.data.labels import learn_target
from knownby.errors import BadInput
from knownby.features.builder import build_features
from knownby.features.generation import generate_features, list_column_features
from knownby.features.integer_keys import is_integer_key
from knownby.features.lags import LagGenerator
from knownby.features.staleness import check_stale_history, learn_history_profiles
from knownby.features.windows import generate_declared_windows

START = datetime(2010, 1, 1)
SPEC = {"rows": {"time": "at", "entity": "unit"}, "target": {"column": "y", "delay": "1d"}}


def to_times(days):
    return [START + timedelta(days=float(day), hours=1) for day in days]


def load_events(rows, events, source=None, **tables):
    spec = SPEC | {"sources": {"orders": {"time": "at", **(source or {})}}} | tables
    return load_tables(spec, rows, orders=events)


def generate_table(data):
    generator = LagGenerator(data, learn_target(data), list_column_features(data))
    generated = generate_features(generator, ())
    return generated, build_features(data, generated.features)


def make_tables():
    random, count = np.random.default_rng(0), 2000
    rows = {"at": to_times(np.arange(600) // 5), "unit": list("abcde") * 120}
    rows |= {"y": random.random(600), "shop_id": random.integers(0, 30, 600)}
    events = {
        "at": to_times(random.random(count) * 120),
        "unit": random.choice(list("abcde"), count),
        "product_id": random.integers(0, 90, count),
        "zone": random.integers(0, 90, count),
        "city": np.where(random.random(count) < 0.5, "Oslo", [f"c{n % 40}" for n in range(count)]),
        "amount": random.random(count),
        "secret": random.random(count),
        "version": [1] * count,
    }
    return pl.DataFrame(rows), pl.DataFrame(events)


def test_each_source_column_is_used_by_its_kind_or_named():
    columns = {"zone": {"kind": "key"}, "secret": {"use": False}}
    generated, table = generate_table(load_events(*make_tables(), {"columns": columns}))
    statistics = {}
    for feature in generated.features:
        if getattr(feature, "column", None) and feature.stream.source:
            statistics.setdefault(feature.column, set()).add(feature.statistic)
    assert statistics.pop("amount") >= {"mean", "sum"}
    assert statistics == {name: {"distinct"} for name in ("zone", "product_id", "city")}
    assert any(name.startswith("orders_Oslo_count") for name in table.columns)
    assert {"y_count_by_shop_id", "y_shrunk_by_shop_id", "y_shrunk_by_unit"} <= set(table.columns)
    assert [(f.code, f.column) for f in generated.findings] == [("unused_column", "orders.version")]


def test_a_misspelled_source_column_is_rejected():
    with pytest.raises(BadInput, match="zome"):
        load_events(*make_tables(), {"columns": {"zome": {"kind": "key"}}})


def test_no_feature_is_empty_because_of_a_delay():
    windows = [{"source": "orders", "over": "40d"}]
    tables = {"target": {"column": "y", "delay": "45d"}, "features": {"windows": windows}}
    generated, table = generate_table(load_events(*make_tables(), {"delay": "40d"}, **tables))
    assert [column.name for column in table if not column.fill_null(0).abs().sum()] == []
    assert (generated.findings[-1].code, generated.findings[-1].column) == (
        "empty_window",
        "orders_count_40d",
    )


def test_integer_keys_are_told_from_measurements():
    random, count = np.random.default_rng(0), 20_000
    popularity = random.lognormal(size=500)
    columns = {
        "customer": 1000 + random.choice(500, count, p=popularity / popularity.sum()),
        "userId": random.integers(0, 9, count),
        "paid": random.integers(0, 500, count),
        "quantity": random.geometric(0.02, count) * random.choice([1, 6, 12], count),
        "cents": random.choice(500, count, p=popularity / popularity.sum()) * 100 + 99,
    }
    keys = [name for name, values in columns.items() if is_integer_key(pl.Series(name, values))]
    assert keys == ["customer", "userId"]


def test_declared_windows_take_distinct_all_half_life_and_last():
    rows = pl.DataFrame({"at": to_times([2000]), "unit": "a", "y": 1})
    events = {"at": to_times([0, 1998, 1999, 1999.5]), "unit": "a", "amount": [8, 4, 2, 2]}
    amount = {"source": "orders", "column": "amount"}
    windows = [
        amount | {"aggregates": ["sum", "distinct"], "over": "all"},
        amount | {"aggregates": "sum", "last": 3},
        amount | {"aggregates": "sum", "half_life": "12h"},
        {"source": "orders", "aggregates": "distinct", "over": "7d"},
    ]
    data = load_events(rows, pl.DataFrame(events), features={"windows": windows})
    assert build_features(data, list(generate_declared_windows(data))).row(0, named=True) == {
        "orders_amount_sum_all": 16,
        "orders_amount_distinct_all": 3,
        "orders_amount_sum_last_3": 8,
        "orders_amount_sum_half_life_12h": pytest.approx(4 / 16 + 2 / 4 + 2 / 2),
        "orders_distinct_7d": 2,
    }


def test_a_model_ranks_rows_whose_events_ended_years_ago(tmp_path):
    random, unit_count = np.random.default_rng(0), 120
    activity = random.lognormal(size=unit_count)
    units = np.repeat(np.arange(unit_count), random.poisson(10 * activity) + 1)
    events = pl.DataFrame({"at": to_times(random.random(len(units)) * 700), "unit": units})
    days = np.repeat([*range(400, 701, 50), 1800, 1850], unit_count)
    units = np.arange(len(days)) % unit_count
    labels = random.random(len(days)) < (activity**2 / (1 + activity**2))[units]
    rows = pl.DataFrame({"at": to_times(days), "unit": units, "y": labels})
    data = load_events(rows, events)
    generated, table = generate_table(data)
    profiles = learn_history_profiles(generated.features, table.filter(days <= 700))
    assert not list(check_stale_history(profiles, table.filter(days == 700)))
    (finding,) = check_stale_history(profiles, table.filter(days > 700))
    assert (finding.code, finding.status, finding.column) == ("stale_history", "warn", "orders")

    spec = SPEC | {
        "sources": {"orders": {"time": "at"}},
        "split": {"test": "2013-01-01", "folds": 1},
        "model": {"candidates": ["boosting"]},
    }
    project = Project(spec, tmp_path, rows=rows, sources={"orders": events})
    project.run()
    assert project.final().score > 0.75
