import polars as pl
from simulated import JOBS, make_jobs, make_project


def test_feature_table_has_definitions_and_original_key_names(tmp_path):
    derived = {"derived": {"big_north": "size > 1 AND crew = 'north'"}}
    result = make_project(tmp_path, JOBS, make_jobs(), features=derived).features(
        tmp_path / "table.parquet"
    )
    table = pl.read_parquet(tmp_path / "table.parquet")
    assert table.columns == ["job", "at", *result.features]
    assert (table["big_north"] == ((table["size"] > 1) & (table["crew"] == "north"))).all()
    assert {definition["available"] for definition in result.definitions} >= {
        "with the row",
        "labels from their closed",
    }
