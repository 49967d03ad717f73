import polars as pl
import pytest
from simulated import get_day, make_project

from knownby import BadInput
from knownby.data.entity_key import add_entity_key, fill_entity_parts
from knownby.data.loading import load_dataset
from knownby.data.table_reading import TableInputs
from knownby.spec.parsing import parse_spec

KEYS = ["store", "item"]
SPEC = {
    "rows": {"time": "day", "entity": KEYS},
    "target": {"column": "units", "delay": "1d", "task": "regression"},
}


def make_sales(day_count=60):
    """Return sales whose mean identifies the store and the item."""
    rows = [
        (get_day(day), store, item, 100.0 * store + 10 * index + day % 3)
        for day in range(day_count)
        for store in (1, 2)
        for index, item in enumerate(("007", "7"))
    ]
    return pl.DataFrame(rows, ["day", *KEYS, "units"], orient="row")


def test_distinct_values_have_distinct_keys_that_restore_them():
    values = pl.Series(["a", "a/", "/a", "a/a", '"a"', '"', '"/"', '""', "/", "a\nb"])
    table = values.to_frame("store").join(values.to_frame("item"), how="cross")
    rows = parse_spec(SPEC).rows
    keyed = add_entity_key(table, rows, "sales")
    assert keyed["store/item"].n_unique() == table.height
    emptied = keyed.with_columns(pl.lit(None, pl.String).alias(name) for name in KEYS)
    assert fill_entity_parts(emptied, rows).equals(keyed)


def test_a_list_of_one_equals_the_name():
    specs = [SPEC | {"rows": {"time": "day", "entity": entity}} for entity in ("item", ["item"])]
    assert parse_spec(specs[0]) == parse_spec(specs[1])


def test_keys_are_equal_across_formats(tmp_path):
    table = make_sales(1)
    table.write_csv(tmp_path / "sales.csv")
    table.cast({"store": pl.Float64}).write_parquet(tmp_path / "sales.parquet")
    for path, frame in (("sales.csv", None), ("sales.parquet", None), (None, table)):
        spec = parse_spec(SPEC | {"rows": SPEC["rows"] | {"path": path}})
        data = load_dataset(spec, TableInputs(tmp_path, frame))
        assert data.rows["store/item"].to_list() == ["1/007", "1/7", "2/007", "2/7"]


def test_an_error_names_the_missing_part(tmp_path):
    with pytest.raises(BadInput, match="has no column 'item'"):
        load_dataset(parse_spec(SPEC), TableInputs(tmp_path, make_sales(1).drop("item")))


def test_history_is_by_combination_and_the_parts_are_inputs(tmp_path):
    result = make_project(tmp_path, SPEC, make_sales()).features(labels=True)
    table = result.table.drop_nulls("units_last").drop_nulls("label")
    assert table.columns[:3] == [*KEYS, "day"]
    assert "store/item" not in table.columns
    assert set(KEYS) <= set(result.features)
    assert (table["units_last"] // 10).equals(table["label"] // 10)


def test_a_panel_joins_its_source_on_all_parts(tmp_path):
    spec = {
        "rows": {"entity": KEYS, "every": "1d", "start": "2024-01-02", "end": "2024-01-02"},
        "target": {"source": "sales", "within": "2d", "aggregate": "sum(units)"},
        "sources": {"sales": {"time": "day", "delay": "0d"}},
    }
    sales = make_sales(10).with_columns(pl.col("units") // 10)
    inputs = TableInputs(tmp_path, sales.select(KEYS).unique(), {"sales": sales})
    rows = load_dataset(parse_spec(spec), inputs).rows
    expected = [(1, "007", 20), (1, "7", 22), (2, "007", 40), (2, "7", 42)]
    assert rows.select(*KEYS, "__label").rows() == expected


def test_a_forecast_names_a_series_without_history(tmp_path):
    future = [(get_day(60), 1, "7", None), (get_day(60), 3, "new/2", None)]
    sales = make_sales().filter((pl.col("item") == "7") | (pl.col("day") < get_day(50)))
    future += [(get_day(60), 2, "7", None)]
    table = pl.concat([sales, pl.DataFrame(future, sales.schema, orient="row")])
    spec = SPEC | {
        "forecast": {"horizon": 1},
        "columns": {"price": {"planned": True}},
        "model": {"candidates": ["linear"]},
        "split": {"folds": 1},
    }
    project = make_project(tmp_path, spec, table.with_columns(price=pl.int_range(pl.len()) % 5))
    project.final()
    project.promote(override="test")
    result = project.score()
    expected = [(1, "7"), (2, "7"), (3, "new/2")]
    assert pl.read_csv(result.predictions).select(KEYS).rows() == expected
    scope = "Forecast 3 series from the origin 2024-02-29 through 2024-03-01."
    assert result.document.lead == [scope]
