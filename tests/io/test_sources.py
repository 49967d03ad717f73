from datetime import date
from pathlib import Path

import polars as pl
import pytest
from tables import to_microseconds

from knownby.errors import BadInput
from knownby.io import sources
from knownby.io.outputs import list_input_paths
from knownby.io.sources import Since, open_source, read_table
from knownby.spec.schema import LocationSpec


@pytest.mark.parametrize(
    ("location", "name", "paths"),
    [
        (LocationSpec(path="parts/*.csv"), "*.csv", ["data/parts/*.csv"]),
        ("a.csv", "a.csv", ["data/a.csv"]),
        (pl.DataFrame({"x": [1]}), "the frame for [rows]", []),
        (LocationSpec(url="sqlite:///a.db", query="q"), "the query of [rows]", ["data/a.db"]),
        (LocationSpec(url="postgresql://", query="q"), "the query of [rows]", []),
    ],
)
def test_a_source_has_a_name_and_paths_before_it_is_read(location, name, paths):
    source = open_source(location, Path("data"), "[rows]")
    assert (source.name, source.list_paths()) == (name, list(map(Path, paths)))


@pytest.mark.parametrize(
    ("location", "message"),
    [
        (LocationSpec(), r"\[rows\] has no path"),
        (LocationSpec(url="unknown", query="q"), "unsupported scheme"),
        ([1], "A list is not a table"),
    ],
)
def test_an_unsupported_location_is_rejected(location, message):
    with pytest.raises(BadInput, match=message):
        open_source(location, Path(), "[rows]")


def test_locations_without_local_files_have_no_input_paths(monkeypatch):
    monkeypatch.delenv("DB", raising=False)
    locations = [LocationSpec(), LocationSpec(url="${DB}", query="q"), LocationSpec(path="a.csv")]
    assert list(list_input_paths(locations, Path("data"))) == [Path("data/a.csv")]


def test_a_registered_opener_adds_a_kind_of_source(monkeypatch):
    class RangeSource:
        name = "a range"

        def scan(self, options):
            return pl.LazyFrame({name: [0, 1] for name in options.names})

        def list_paths(self):
            return []

    def open_range(location, directory, table_name):
        return RangeSource() if isinstance(location, range) else None

    monkeypatch.setattr(sources, "SOURCE_OPENERS", (*sources.SOURCE_OPENERS, open_range))
    assert read_table(range(2), names=["x"])["x"].to_list() == [0, 1]


@pytest.mark.parametrize("odd_type", [pl.Date, pl.Datetime("ms"), pl.String])
def test_old_files_of_a_glob_are_skipped(tmp_path, monkeypatch, odd_type):
    monkeypatch.chdir(tmp_path)
    for day in range(1, 31):
        part = pl.DataFrame({"day": [date(2024, 3, day)], "n": day})
        part.cast({"day": odd_type if day == 25 else pl.Date}).write_parquet(f"{day:02}.parquet")
    since = Since("day", to_microseconds("2024-03-20"))
    assert read_table("*.parquet", since=since)["n"].to_list() == list(range(18, 31))
