import gzip
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter

from knownby.errors import BadInput
from knownby.io.dtypes import cast_columns
from knownby.io.limits import MAX_COLUMNS
from knownby.io.sources import read_table

# RLIMIT_DATA counts allocated memory; RLIMIT_AS would also count mapped libraries.
READ_UNDER_LIMITS = """
import os, resource, sys
os.environ["POLARS_MAX_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "2"
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from knownby.io.sources import read_table
from knownby.errors import BadInput
try:
    print(read_table(sys.argv[1]).shape)
except BadInput as error:
    print(error)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux resource limits")


def read_under_limits(path):
    command = [sys.executable, "-c", READ_UNDER_LIMITS, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("line", [b"\0\0\0\0", b"1,2\n"])
def test_a_gzip_of_2_gb_is_rejected(tmp_path, line):
    (path := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(line * 2**20) * 512)
    assert "decompresses to more than" in read_under_limits(path)


def test_a_workbook_zip_bomb_is_rejected(tmp_path):
    path = tmp_path / "rows.xlsx"
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("xl/sharedStrings.xml", "w") as member,
    ):
        member.writelines([b" " * 2**20] * 130)
    assert "decompresses to more than 134,217,728 bytes" in read_under_limits(path)


def test_a_workbook_with_a_distant_cell_is_rejected(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "rows.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["x", 1])
        sheet.write("XFD1048576", 1)
    assert "3 filled cells in the range A1:XFD1048576" in read_under_limits(path)


def test_a_distant_cell_that_is_only_formatted_is_ignored(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "rows.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["x", 1])
        sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))
    assert read_under_limits(path) == "(1, 1)\n"


def test_a_header_longer_than_the_sample_is_read(tmp_path):
    frame = pl.DataFrame({f"{index:0>500}x": [1, 2] for index in range(300)})
    frame.write_csv(tmp_path / "rows.csv")
    assert cast_columns(read_table(tmp_path / "rows.csv")).equals(frame)


def test_too_many_columns_are_rejected_in_every_input(tmp_path):
    frame = pl.DataFrame({f"x{index}": [1] for index in range(MAX_COLUMNS + 1)})
    frame.write_csv(tmp_path / "rows.csv")
    frame.write_parquet(tmp_path / "rows.parquet")
    for origin in (frame, tmp_path / "rows.csv", tmp_path / "rows.parquet"):
        with pytest.raises(BadInput, match="10,001 columns; the limit is 10,000"):
            read_table(origin)
