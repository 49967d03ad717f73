from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest

from knownby.io.dtypes import cast_columns, infer_kind, to_floats, to_strings


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 2], "number"),
        (["0.5", "0", None], "number"),
        (["1"] * 99 + ["about 3"], "number"),
        (["TRUE", "false"], "number"),
        ([None], "number"),
        ([timedelta(1)], "number"),
        (["1"] * 9 + ["many"], "category"),
        (["00123", "45678"], "category"),
        (["1.2.10", "1.3.11"], "category"),
        (["May", "room 12", "2 - Medium"], "category"),
        ([date(2024, 1, 31)], "time"),
        (["1/2/2024 6:00 AM", "2024-01-31"], "time"),
    ],
)
def test_kind_is_inferred_from_the_values(values, kind):
    assert infer_kind(pl.Series(values)) == kind


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        ([" 1.5", "True", "FALSE", "x", "inf", None], [1.5, 1, 0, None, None, None]),
        ([float("nan"), float("-inf"), 2.0], [None, None, 2]),
        ([True, None], [1, None]),
        ([timedelta(minutes=1.5)], [90]),
        ([None], [None]),
    ],
)
def test_numbers_are_finite_or_null(values, numbers):
    column = to_floats(pl.Series("x", values))
    assert (column.name, column.dtype, column.to_list()) == ("x", pl.Float64, numbers)


@pytest.mark.parametrize(
    ("expected", "values"),
    [
        ("3", [3, 3.0, "3", "3.0", Decimal("3.00")]),
        ("2.5", [2.5, "2.5"]),
        ("100000000000000000", [10**17, 1e17]),
        ("true", [True, "True", "TRUE"]),
        ("00123", ["00123"]),
        ("1.10", ["1.10"]),
        (None, [None, float("nan")]),
    ],
)
def test_equal_values_of_any_type_have_one_string(expected, values):
    for value in values:
        column = to_strings(pl.Series("x", [value, None]))
        assert (column.name, column.dtype, column.to_list()) == ("x", pl.String, [expected, None])


@pytest.mark.parametrize(
    ("first", "last", "dtype"),
    [
        ("1", None, pl.Int64),
        ("1", "9007199254740993", pl.Int64),
        ("1", "0.5", pl.Float64),
        ("1", "1e30", pl.Float64),
        ("true", "FALSE", pl.Boolean),
        ("1", "007", pl.String),
        ("1", "12345678901234567890123", pl.String),
        ("1", "x", pl.String),
    ],
)
def test_text_is_cast_only_if_lossless(first, last, dtype):
    frame = pl.DataFrame({"x": [first] * 1001 + [last], "id": "1"})
    assert cast_columns(frame, keep=["id"]).dtypes == [dtype, pl.String]


def test_unicode_variants_are_normalized():
    text = pl.Series(["Ko\u0308ln", "New\u00a0York", "\uff21\uff17", "5\u00b2 \u2103", None])
    assert to_strings(text).to_list() == ["K\u00f6ln", "New York", "A7", "5\u00b2 \u2103", None]
