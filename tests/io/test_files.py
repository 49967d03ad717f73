import gzip
from datetime import UTC, date, datetime
from unittest.mock import Mock

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from knownby.errors import BadInput
from knownby.io.sources import read_table, require_columns
from knownby.io.writers import write_table

CSV_TEXT = "id,city,amount\n007,Zürich,1.5\n008,Köln,\n009,Oslo,-3\n"
TABLE = {
    "id": ["007", "008", "009"],
    "city": ["Zürich", "Köln", "Oslo"],
    "amount": ["1.5", None, "-3"],
}


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="rows.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options).to_dict(as_series=False)

    return read_file


LAYOUTS = {
    "plain": CSV_TEXT,
    "gzip": gzip.compress(CSV_TEXT.encode(), mtime=0),
    "bom": CSV_TEXT.encode("utf-8-sig"),
    "utf-16": CSV_TEXT.encode("utf-16"),
    "cp1252": CSV_TEXT.encode("cp1252"),
    "crlf": CSV_TEXT.replace("\n", "\r\n"),
    "cr": CSV_TEXT.replace("\n", "\r"),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "pipes": CSV_TEXT.replace(",", "|"),
    "decimal comma": CSV_TEXT.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "padding": CSV_TEXT.replace(",", " , "),
    "quotes after spaces": CSV_TEXT.replace(",Oslo", ', "Oslo"'),
    "title": "Sales, by city\n\n" + CSV_TEXT,
    "padded title": "Sales,,\n,,\n" + CSV_TEXT,
    "empty rows": "\n" + CSV_TEXT.replace("008", "\n,,\n  \n008") + "\n\n",
    "empty columns": "".join(f",{line},\n" for line in CSV_TEXT.splitlines()),
    "trailing separator": CSV_TEXT.replace("-3", "-3,"),
    "repeated header": CSV_TEXT.replace("009", "id,city,amount\n009"),
    "joined files": CSV_TEXT.replace("009", "\ufeffid,city,amount\n009"),
    "units": CSV_TEXT.replace("007", ",,EUR\n007"),
    "code fence": f"```csv\n{CSV_TEXT}```\n",
    "NUL padding": CSV_TEXT.replace("Oslo", "Oslo\0\0"),
    "no last line break": CSV_TEXT.rstrip(),
    "totals": CSV_TEXT + "Total,,-1.5\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", [(), ("id", "amount")])
def test_every_layout_gives_the_same_text_table(read_file, layout, names):
    assert read_file(LAYOUTS[layout], names=names) == TABLE


def test_expected_names_locate_and_rename_the_header(read_file):
    table = read_file("made by,Ann\nOpened At,ID\n2024-01-01,1\n", names=["opened_at", "id"])
    assert table == {"opened_at": ["2024-01-01"], "id": ["1"]}


def test_an_unnamed_column_with_values_is_kept(read_file):
    assert read_file(",a\n0,x\n1,y\n") == {"column_1": ["0", "1"], "a": ["x", "y"]}


def test_a_data_row_labelled_total_is_kept(read_file):
    assert read_file("brand,n\nShell,1\nEsso,2\nTotal,3\n")["brand"][-1] == "Total"


def test_real_rows_that_resemble_totals_or_units_are_kept(read_file):
    sales = "brand,day,n,late\nShell,2024-01-01,1,0\nEsso,2024-01-02,2,1\nTotal,2024-01-03,7,\n"
    assert read_file(sales)["brand"][-1] == "Total"
    assert read_file("store,size\nHQ,\n1,20\n2,30\n")["store"] == ["HQ", "1", "2"]


def test_a_totals_row_is_detected_in_any_number_format(read_file):
    assert read_file("a;b;c\nx;1.200,5;p\ny;3,25;q\nTotal;1.203,75;\n")["a"] == ["x", "y"]


@pytest.mark.parametrize("last", ["late", "2024-01-31 18:30:00"])
def test_a_file_truncated_within_a_line_is_rejected(read_file, last):
    line = f"007,1.5,{last}"
    text = "id,x,last\n" + f"{line}\n" * 5
    assert len(read_file(text + line)["id"]) == 6
    # Truncated after the last comma, the line is valid, with an empty cell.
    for length in set(range(1, len(line))) - {len("007,1.5,")}:
        with pytest.raises(BadInput, match="truncated"):
            read_file(text + line[:length])


def test_a_short_last_number_is_not_truncation(read_file):
    assert read_file("a,n\n" + "x,12.5\n" * 5 + "x,12")["n"][-1] == "12"


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.parquet", "rows.xlsx"])
def test_a_truncated_binary_file_is_rejected(read_file, tmp_path, name):
    write = pl.DataFrame.write_excel if name.endswith("xlsx") else write_table
    write(pl.DataFrame(TABLE), tmp_path / name)
    content = (tmp_path / name).read_bytes()
    for length in [*range(2, len(content), len(content) // 20), len(content) - 1]:
        with pytest.raises(BadInput, match="truncated"):
            read_file(content[:length], name)


def test_a_complete_text_row_is_not_a_units_row(read_file):
    assert read_file("id,v\nA,x\n1,2\n3,4\n")["id"] == ["A", "1", "3"]


def test_quotes_inside_cells_are_text(read_file):
    assert read_file('a,b\n5" disk,1\n3" disk,2\n')["a"] == ['5" disk', '3" disk']
    assert read_file('a,b\n"x,\n""y""",\nz,2\n') == {"a": ['x,\n"y"', "z"], "b": [None, "2"]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "NA", "None", "-", "#N/A", "NaN"], ["1", None, None, None, None, None]),
        (["2024-01-31 10:00", "None"], ["2024-01-31 10:00", None]),
        (["Mild", "None", "NA", "null"], ["Mild", "None", None, None]),
        (["ZA", "NA", "BW"], ["ZA", "NA", "BW"]),
        (["-999", "-999.0", "?", "4"], [None, None, None, "4"]),
        (["1,234.5", "2,000", "12,34,567"], ["1234.5", "2000", "1234567"]),
        (["1.234,5", "2.000", "0,125"], ["1234.5", "2000", "0.125"]),
        (["1\xa0234,5", "7"], ["1234.5", "7"]),
        (["987", "1,234"], ["987", "1234"]),
        (["1.234", "2.500"], ["1.234", "2.500"]),
        (["$5.50", "(3.25)", "4-", "\u22122", "12.5%"], ["5.50", "-3.25", "-4", "-2", "0.125"]),
        (["\uff12\uff11\uff0e\uff15", "\uff0d\uff13", "4"], ["21.5", "-3", "4"]),
        (["+4420", "1e-3", "00123"], ["+4420", "1e-3", "00123"]),
        (["10.100.200.1", "10.100.200.100"], ["10.100.200.1", "10.100.200.100"]),
    ],
)
def test_markers_and_number_formats_are_inferred_per_column(read_file, cells, expected):
    text = "n,x\n" + "".join(f'1,"{cell}"\n' for cell in cells)
    assert read_file(text, missing=["-999"])["x"] == expected


def test_another_column_determines_the_decimal_mark(read_file):
    assert read_file("a;b\n1.234;0,5\n")["a"] == ["1234"]


def test_a_rare_thousands_separator_is_not_missed(read_file):
    text = "n,x\n" + "1,5\n" * 5002 + '1,"1,200"\n'
    assert read_file(text)["x"][-1] == "1200"


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "rows.csv", "is empty"),
        ("a,b\n", "rows.csv", "header but no rows"),
        ("a,b", "rows.csv", "header but no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "rows.csv", "Line 3 .* 3 cells, but the header has 2"),
        ("a,b,c\n1,2,3\n4,5", "rows.csv", "Line 3 .* 2 cells, but the header has 3"),
        ("a,b\n1,2,3\n4,5,6\n", "rows.csv", "Line 2 .* 3 cells"),
        ('a,b\n1,"x\n2,y\n', "rows.csv", "quoted cell after line 1"),
        ("a,a\n1,2\n", "rows.csv", "Two columns .* named 'a'"),
        ("a;b\n1.234;5\n", "rows.csv", "'1.234' in row 1.* decimals or thousands"),
        ('a,b\n"1,234",5\n', "rows.csv", "decimals or thousands"),
        (LAYOUTS["gzip"][:-12], "rows.csv.gz", "truncated"),
        (b"PAR1\0\0", "rows.parquet", "truncated"),
        (b"PK\3\4\0\0", "rows.xlsx", "truncated"),
        (b"PK\3\4\0\0", "rows.csv", "is binary or corrupt"),
        (b"a,b\n" + b"1,2\n" * 40_000 + b"1," + bytes(512), "rows.csv", "line 40002 has NUL"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_errors_name_the_file_and_the_cause(read_file, content, name, message):
    with pytest.raises(BadInput, match=message) as raised:
        read_file(content, name)
    assert name in raised.value.cause
    assert raised.value.fix


def test_a_missing_file_suggests_the_closest_name(tmp_path):
    (tmp_path / "rows.csv").write_text(CSV_TEXT)
    with pytest.raises(BadInput, match=r"no file .* Did you mean 'rows\.csv'"):
        read_table(tmp_path / "row.csv")
    with pytest.raises(BadInput, match="is a directory"):
        read_table(tmp_path)


def test_a_glob_concatenates_parts_in_order_by_column_name(tmp_path):
    directory = tmp_path / "feed [new]"
    directory.mkdir()
    for name, text in {"2": "b,a\n4,3\n", "1": "a,b\n1,2\n", "3": "a,b\n"}.items():
        (directory / f"{name}.csv").write_text(text)
    assert read_table(directory / "*.csv").rows() == [("1", "2"), ("3", "4")]


def test_a_workbook_keeps_its_types_under_a_title(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "rows.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        book.add_worksheet().write("A1", "Notes")
        sheet = book.add_worksheet()
        sheet.write("B2", "Sales")
        sheet.write_row("B4", ["id", "Day", "at", "n", "x"])
        sheet.write_row("B5", ["007", date(2024, 1, 31), datetime(2024, 1, 31, 8), 1, 0.5])
        sheet.write_row("B7", ["008", date(2024, 2, 1), datetime(2024, 2, 1), 2, "n/a"])
    frame = read_table(tmp_path / "rows.xlsx", names=["day"])
    assert frame.columns == ["id", "day", "at", "n", "x"]
    assert frame.row(0)[:4] == ("007", date(2024, 1, 31), datetime(2024, 1, 31, 8), 1)
    assert frame["x"].cast(pl.Float64).to_list() == [0.5, None]
    assert frame["n"].dtype == pl.Int64


def test_frames_keep_their_dtypes_and_mask_missing_codes():
    frame = pl.DataFrame(
        {
            "n": [1, -999],
            "x": [float("nan"), -999.0],
            "word": pl.Series(["a", "?"], dtype=pl.Categorical),
            "day": [date(2024, 1, 1), date(1900, 1, 1)],
        }
    )
    table = read_table(frame.lazy(), missing=["-999", "?", "1900-01-01"])
    assert table.dtypes == [pl.Int64, pl.Float64, pl.String, pl.Date]
    assert table.rows() == [(1, None, "a", date(2024, 1, 1)), (None,) * 4]


def test_nested_columns_are_rejected():
    with pytest.raises(BadInput, match="'tags' of the frame holds List"):
        read_table(pl.DataFrame({"tags": [[1]]}))


@pytest.mark.parametrize("pyarrow", [True, False])
def test_a_pandas_time_index_becomes_a_column(pyarrow, monkeypatch):
    frame = pd.DataFrame(
        {
            "mixed": [1, "a"],
            "word": ["a", None],
            "band": pd.cut([1, 5], [0, 2]),
            0: pd.array([1, None], dtype="Int64"),
        },
        index=pd.date_range("2024-01-01", periods=2, tz="UTC", name="at"),
    )
    if not pyarrow:
        monkeypatch.setattr(pl, "from_pandas", Mock(side_effect=ImportError))
    assert read_table(frame).to_dict(as_series=False) == {
        "at": [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 2, tzinfo=UTC)],
        "mixed": ["1", "a"],
        "word": ["a", None],
        "band": ["(0, 2]", None],
        "0": [1, None],
    }


def test_a_missing_column_suggests_the_nearest():
    with pytest.raises(BadInput, match=r"a\.csv has no column 'amonut'\. Did you mean 'amount'"):
        require_columns(pl.DataFrame(TABLE), ["id", "amonut"], "a.csv")


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_a_written_table_round_trips_without_temporary_files(tmp_path, name):
    path = tmp_path / "new" / name
    write_table(pl.DataFrame(TABLE), path)
    assert read_table(path).to_dict(as_series=False) == TABLE
    assert list(path.parent.iterdir()) == [path]


def test_csv_output_escapes_formulas_and_has_utc_offsets(tmp_path):
    at = datetime(2024, 1, 31, 8, tzinfo=UTC)
    write_table(pl.DataFrame({"=a": ["=SUM(A1)", "-3"], "n": -1, "at": at}), tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text().splitlines() == [
        "'=a,n,at",
        "'=SUM(A1),-1,2024-01-31T08:00:00+00:00",
        "-3,-1,2024-01-31T08:00:00+00:00",
    ]


def test_a_path_that_cannot_be_written_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    for name, message in {"o.json": "which format", "file/o.csv": "cannot be written"}.items():
        with pytest.raises(BadInput, match=message):
            write_table(pl.DataFrame(TABLE), tmp_path / name)


def test_public_tables_keep_their_shape(public_data):
    for path in public_data.glob("*/*.csv*"):
        plain = pl.read_csv(path, infer_schema=False, encoding="utf8-lossy")
        plain = plain.remove(pl.all_horizontal(pl.all().is_null()))
        assert read_table(path).shape == plain.shape
