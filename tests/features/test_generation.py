"""Generated features and their roles do not depend on column names."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from tables import get_hour, load_tables

from knownby.data.frequency import infer_step
from knownby.data.labels import learn_target
from knownby.features.builder import build_features
from knownby.features.generation import generate_features, list_column_features
from knownby.features.lags import LagGenerator

COLUMNS = ("sales", "price", "stock", "shop", "team", "signed", "amount")
NAMES = [
    *("exchange", "sales {eur}", 'it\'s "a"', "a_usual_change_", "sales_last", "sales_expected"),
    *("_a", "a\\'b", "a`b"),
    *("time", "label", "count", "value", "word", "index", "hour_of_day"),
]


@cache
def generate_table(names=COLUMNS, history=True):
    sales, price, stock, shop, team, signed, amount = names
    random, count = np.random.default_rng(0), 300
    times = [get_hour(1 + 6 * (n // 2)) for n in range(count)]
    keys = {"at": times, shop: ["a", "b"] * (count // 2)}
    rows = keys | {name: random.random(count) for name in (sales, price, stock)}
    rows |= {team: random.choice(["x", "y"], count), signed: [get_hour(-5)] * count}
    document = {
        "rows": {"time": "at", "entity": shop},
        "target": {"column": sales, "delay": "1h"},
        "columns": {stock: {"delay": "1h"}},
        "sources": {"orders": {"time": "at"}},
        "features": {"history": history},
    }
    orders = pl.DataFrame(keys | {amount: random.random(count)})
    data = load_tables(document, pl.DataFrame(rows), orders=orders)
    generator = LagGenerator(data, learn_target(data), list_column_features(data))
    generated = generate_features(generator, ())
    return generated, build_features(data, generated.features)


def list_offset_indices(generated, table):
    return [[table.columns.index(name) for name in group] for group in generated.offset_candidates]


@pytest.mark.parametrize("shift", range(len(NAMES)))
def test_renaming_columns_changes_no_value_order_or_role(shift):
    """Over all shifts, every column takes every name."""
    actual = generate_table(tuple((NAMES * 2)[shift : shift + len(COLUMNS)]))
    expected = generate_table()
    assert actual[1].rows() == expected[1].rows()
    assert list_offset_indices(*actual) == list_offset_indices(*expected)


def test_offset_candidates_are_the_last_label_its_forecasts_and_the_seasonal_means():
    assert generate_table()[0].offset_candidates == (
        ("sales_last",),
        ("sales_last", "sales_expected_1d", "sales_expected_7d"),
        ("sales_usual_1d", "sales_usual_7d"),
    )
    assert generate_table(history=False)[0].offset_candidates == ()


def test_offset_candidates_use_the_final_name_after_a_collision():
    generated, _ = generate_table(("sales", "sales_last", *COLUMNS[2:]))
    assert generated.offset_candidates[0] == ("sales_last_2",)


@pytest.mark.parametrize(
    ("times", "expected"), [([0, 5, 5, 10, 20, 25], 5), ([0, 1, 3, 7], 0), ([4, 4], 0), ([], 0)]
)
def test_infer_step_ignores_repeats_and_is_zero_for_irregular_times(times, expected):
    assert infer_step(np.array(times, np.int64)) == expected
