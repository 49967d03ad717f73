"""Ambiguous inputs and their expected values."""

import os
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import knownby
from knownby.data.asof.keys import KeyIndex, build_key
from knownby.errors import BadInput
from knownby.io.dtypes import cast_columns, infer_kind, to_floats, to_strings
from knownby.io.sources import read_table


@pytest.fixture
def read_parts(tmp_path):
    def read_parts(*contents, **options):
        for index, content in enumerate(contents):
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / f"{index}.csv").write_bytes(data)
        return read_table(tmp_path / "*.csv", **options)

    return read_parts


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(**sheets):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for index, row in enumerate(rows):
                    sheet.write_row(index, 0, row)
                sheet.hide() if name == "hidden" else sheet.activate()
        return path

    return write_workbook


@pytest.mark.parametrize(
    "keys",
    [
        ["1.1", "1.10"],
        ["+15550001", "+15550002"],
        ["1E2", "100"],
        ["-0", "0"],
        ["1234567890123456789.0", "1234567890123456788.0"],
        ["NA", "null", "-", "1"],
        ["$5", "(5)", "5-", "5%", "1,234"],
        ["TRUE", "false"],
    ],
)
def test_keys_stay_as_written_and_distinct(read_parts, keys):
    text = "id,x\n" + "".join(f'"{key}",1\n' for key in keys)
    frame = cast_columns(read_parts(text, keys=["id"]), keys=["id"])
    assert frame["id"].to_list() == keys
    assert build_key(frame, ["id"]).n_unique() == len(keys)


@pytest.mark.parametrize("key", [7, 7.0, "7", "7.0", Decimal("7.00")], ids=repr)
def test_an_integer_key_joins_in_any_type(key):
    frame = cast_columns(read_table(pl.DataFrame({"id": [key]}), keys=["id"]), keys=["id"])
    assert KeyIndex(pl.Series([7])).lookup(build_key(frame, ["id"])).tolist() == [1]


def test_decimal_keys_keep_all_digits():
    keys = [9999999999999999998, 9999999999999999999]
    frame = read_table(pl.DataFrame({"id": map(Decimal, keys)}), keys=["id"])
    assert cast_columns(frame, keys=["id"])["id"].to_list() == list(map(str, keys))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1.1", "1.9", "1.10"], "category"),
        (["+15550000001", "+15550000002"], "category"),
        (["1E2", "100"], "category"),
        (["1.1", "1.10", "1.05"], "number"),
        (["1.10", "2.25"], "number"),
        (["+1", "1E+02", "1.0E10"], "number"),
    ],
)
def test_codes_that_resemble_numbers_are_categories(cells, kind):
    column = cast_columns(pl.DataFrame({"x": cells}))["x"]
    assert (infer_kind(column), column.dtype == pl.String) == (kind, kind == "category")


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (['n,x\n1,1.250\n2,"12,5"\n', "n,x\n3,1.250\n"], ["1250", "12.5", "1250"]),
        (["n;x\n1;12,5\n", "n\tx\n2\t1.250\n".encode("utf-16")], ["12.5", "1250"]),
        (["n;x\n1;1,250\n2;2,5\n", "n,x\n3,1.250\n4,2.5\n"], ["1.250", "2.5", "1.250", "2.5"]),
        (["n,x\n1,ZA\n", "n,x\n2,NA\n"], ["ZA", "NA"]),
        (["n,x\n1,5\n", "n,x\n2,-\n"], ["5", None]),
    ],
)
def test_the_parts_of_a_glob_share_one_format(read_parts, parts, expected):
    assert read_parts(*parts)["x"].to_list() == expected


def test_an_ambiguous_part_among_conflicting_parts_is_rejected(read_parts):
    with pytest.raises(BadInput, match="decimals or thousands"):
        read_parts("n;x\n1;2,5\n", "n,x\n2,2.5\n", "n,x\n3,1.250\n")


def test_a_date_part_stays_a_date_beside_a_datetime_part(tmp_path):
    for index, value in enumerate([date(2024, 1, 1), datetime(2024, 1, 2, 8), None]):
        pl.DataFrame({"t": [value], "d": [value and date(2024, 1, 1)]}).write_parquet(
            tmp_path / f"{index}.parquet"
        )
    frame = read_table(tmp_path / "*.parquet")
    assert frame["t"].to_list() == ["2024-01-01", "2024-01-02 08:00:00.000000", None]
    assert frame["d"].dtype == pl.Date


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_hive_partitions_become_columns(tmp_path, suffix):
    for value in ("007", "__HIVE_DEFAULT_PARTITION__", "a%2Fb"):
        (directory := tmp_path / "run=1" / f"Site={value}").mkdir(parents=True)
        getattr(pl.DataFrame({"x": ["a"]}), f"write_{suffix}")(directory / f"part.{suffix}")
    frame = read_table(tmp_path / f"run=1/**/*.{suffix}", names=["site"])
    assert frame.to_dict(as_series=False) == {"x": ["a"] * 3, "site": ["007", None, "a/b"]}


def test_a_hidden_sheet_is_not_read(write_workbook):
    path = write_workbook(hidden=[["x"], [1]], current=[["x"], [2]])
    assert read_table(path, names=["x"]).item() == 2
    with pytest.raises(BadInput, match=r"'hidden' .* is hidden"):
        read_table(f"{path}#hidden")


@pytest.mark.parametrize("names", [(), ["x"]])
def test_equally_matching_sheets_need_a_sheet_name(write_workbook, names):
    path = write_workbook(first=[["x"], [1]], second=[["x"], [2]])
    with pytest.raises(BadInput, match=r"'first', 'second' .*book\.xlsx#first"):
        read_table(path, names=names)
    assert read_table(f"{path}#second", names=names).item() == 2
    with pytest.raises(BadInput, match="Did you mean 'second'"):
        read_table(f"{path}#secnod", names=names)


def test_workbook_times_and_numbers_survive_a_text_cell(write_workbook):
    rows = [
        ["clock", "clock_text", "day", "x"],
        [time(13), time(0), date(2024, 1, 1), 1.5e-12],
        [time(0), "-", "open", "n.d."],
    ]
    frame = read_table(write_workbook(data=rows), missing=["open"])
    assert frame.rows() == [
        (time(13), "00:00:00", "2024-01-01", "1.5e-12"),
        (time(0), None, None, "n.d."),
    ]
    text = pl.Series("clock", ["13:00:00", "00:00:00"])
    assert infer_kind(frame["clock"]) == infer_kind(text) == "category"
    assert to_strings(frame["clock"]).equals(text)


@pytest.mark.parametrize("date_1904", [False, True])
def test_workbook_times_of_day_in_both_date_systems(tmp_path, date_1904):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"date_1904": date_1904}) as book:
        sheet, time_format = book.add_worksheet(), book.add_format({"num_format": "hh:mm"})
        sheet.write_column("A1", ["start", 0.25, 0.5], time_format)
        sheet.write_column("B1", ["end", 0.5, 1], time_format)
    assert read_table(path).rows() == [(time(6), "12:00:00"), (time(12), "24:00:00")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["_id", "#", "€"])
def test_the_first_character_does_not_change_the_encoding(read_parts, encoding, name):
    frame = read_parts((f"{name},city\n" + "1,Bern\n" * 30_000 + "2,Zürich\n").encode(encoding))
    assert (frame.columns, frame["city"][-1]) == ([name, "city"], "Zürich")


@pytest.mark.parametrize("marker", ["n.d.", "Not Available", "<LOD", "unknown"])
@pytest.mark.parametrize("marker_count", [5, 60])
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", ",")])
def test_a_text_marker_among_numbers_is_missing(read_parts, marker, marker_count, separator, mark):
    cells = [marker if index < marker_count else f"{index}{mark}5" for index in range(100)]
    column = read_parts(f"n{separator}x\n" + "".join(f"1{separator}{c}\n" for c in cells))["x"]
    assert (infer_kind(column), column[0]) == ("number", marker)
    expected = [None if index < marker_count else index + 0.5 for index in range(100)]
    assert to_floats(column).to_list() == expected


def test_a_small_batch_reads_decimal_commas_beside_a_marker(read_parts):
    assert read_parts("n;x\n1;2,5\n2;n.d.\n")["x"].to_list() == ["2.5", "n.d."]


@pytest.mark.parametrize("number_count", [3, 12])
def test_mixed_codes_are_categories(number_count):
    assert infer_kind(pl.Series([*map(str, range(number_count)), "A", "B"] * 20)) == "category"


TABLE = "day,x,y\n2024-01-01,1,n.d.\n2024-01-02,2,5\n2024-01-03,3,6\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace("y\n", "y\n,(GWh),(GWh)\n"),
        TABLE.replace("y\n", "y\nunit,[t],[t]\n"),
        TABLE + "\nSource: Statistics Office",
        TABLE + ",,\nSource: Statistics Office,,\n",
        TABLE + "Source: Office, 2024\n",
        TABLE + "\nNotes\nValues are provisional, see page 3\n\n* estimated\n",
        TABLE + "\nAll values are provisional\n",
        TABLE + "Total,6,\n\nSource: Office\n",
    ],
)
def test_units_and_notes_are_skipped(read_parts, text):
    assert read_parts(text).equals(read_parts(TABLE))


def test_units_and_notes_do_not_change_a_workbooks_types(write_workbook):
    rows = [(date(2024, 1, day), day + 0.5) for day in (1, 2, 3)]
    path = write_workbook(data=[["day", "x"], [None, "kg"], *rows, [], ["Source: Office"]])
    assert read_table(path).rows() == rows


@pytest.mark.parametrize(
    ("text", "row_count"),
    [
        ("city,size\nParis,1\nRome,2\n\nNew York,\n", 3),
        ("text,size\ncall back,1\nNote: call back,\n", 2),
        ("text,size\nx,1\n\nNote: call back,2\n", 2),
        ('n,text\n1,a\n2,"b\n\nNote: call back"\n', 2),
        ("a,b,c\n,n.d.,n.d.\n1,2,3\n1,n.d.,n.d.\n1,4,5\n", 4),
    ],
)
def test_data_rows_that_resemble_notes_or_units_are_kept(read_parts, text, row_count):
    assert read_parts(text).height == row_count


@pytest.mark.parametrize(
    "text", [TABLE + "\n2024-01-0", "name,x,y\nAcme Ltd,1,2\nBolt Inc,3,4\n\nCore Ltd,5"]
)
def test_a_truncated_last_line_is_not_a_footer(read_parts, text):
    with pytest.raises(BadInput, match="truncated"):
        read_parts(text)


def test_int96_timestamps_keep_the_year_9999(tmp_path):
    times = [datetime(2024, 1, 1), datetime(9999, 12, 31)]
    path = tmp_path / "rows.parquet"
    pq.write_table(
        pa.table({"t": times}), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read_table(path)["t"].to_list() == times


def test_fixed_offsets_are_read(tmp_path):
    frame = pd.DataFrame({"t": pd.to_datetime(["2024-01-01T10:00+05:30"])})
    frame.to_parquet(tmp_path / "rows.parquet")
    environment = dict(os.environ)
    for origin in (frame, frame.set_index("t"), tmp_path / "rows.parquet"):
        assert read_table(origin).item() == datetime(2024, 1, 1, 4, 30, tzinfo=UTC)
    assert dict(os.environ) == environment


def test_float32_values_equal_their_decimal_text():
    generator = np.random.default_rng(0)
    values = generator.normal(size=50_000) * 10.0 ** generator.integers(-20, 20, 50_000)
    special = [0.1, 0.0, None, float("inf"), 0.001, 9.999999, *(2.0**n for n in range(-60, 60))]
    column = pl.Series("x", [*values, *values.round(2), *special], dtype=pl.Float32)
    expected = column.cast(pl.String).cast(pl.Float64)
    assert read_table(column.to_frame())["x"].to_list() == expected.to_list()


def test_float32_causes_no_drift():
    reference = pl.DataFrame({"x": np.random.default_rng(0).choice([0.1, 0.2, 0.3], 3000)})
    assert knownby.check(reference, reference.tail(1000).cast(pl.Float32)).status == "pass"
