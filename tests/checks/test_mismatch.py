from datetime import datetime

import numpy as np
import polars as pl
import pytest

from knownby.checks.mismatch import find_mismatches

X = pl.col("x")
NUMBERS = pl.Series(np.random.default_rng(0).normal(20, 5, 50))
STRINGS = pl.Series(["clear", "rain"] * 25)
TIMES = pl.Series([datetime(2024, 1, day) for day in range(1, 11)])


def compare_columns(old, new):
    [finding] = find_mismatches(pl.Series(old).to_frame("x"), pl.Series(new).to_frame("x"))
    return finding


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (NUMBERS, NUMBERS * (1 + 1e-10)),
        (NUMBERS, NUMBERS.cast(pl.String)),
        ([0.0, 5.0], [1e-16, 5.0]),
        ([1, None], [1.0, float("nan")]),
        ([float("inf"), 1.0], [float("inf"), 1.0]),
        ([True, False], ["TRUE", "False"]),
        (TIMES, TIMES.dt.to_string("%Y-%m-%dT%H:%M")),
        ([[1, 2]], [[1, 2]]),
    ],
)
def test_equal_values_agree_across_dtypes(old, new):
    assert compare_columns(old, new).status == "pass"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (NUMBERS, NUMBERS * (1 + 1e-8)),
        ([10**17], [10**17 + 1]),
        ([float("inf")], [float("-inf")]),
        ([float("inf")], [None]),
        ([1e300, 2e300, 3e300, 5e300, 0], [-1e300, 1e300, 0, 1, 2]),
        (["00123"], [123]),
        ([[1, 2]], [[1, 3]]),
    ],
)
def test_small_differences_fail(old, new):
    assert compare_columns(old, pl.Series(new, strict=False)).status == "fail"


@pytest.mark.parametrize(
    ("old", "change", "cause"),
    [
        (NUMBERS, X * 1.8 + 32, "times 1.8 plus 32"),
        (NUMBERS, X.round(2), "rounded to 2 decimals"),
        (NUMBERS, X.cast(pl.Float32), "32-bit"),
        (NUMBERS, X.shift(), "the previous row"),
        (NUMBERS, X.first().over(pl.int_range(50) // 10), "carried forward"),
        (NUMBERS, X * 0, "A constant replaces"),
        (NUMBERS, pl.when(X < 20).then(X), "values are null"),
        (NUMBERS.set(NUMBERS > 20, None), X.fill_null(0), "imputed on one side"),
        (STRINGS, X.str.to_titlecase(), "Only the format"),
        (TIMES, X + pl.duration(hours=5), "5 hours later"),
    ],
)
def test_the_likely_cause_is_named(old, change, cause):
    assert cause in compare_columns(old, old.to_frame("x").select(change)["x"]).message


def test_examples_show_both_values():
    assert "1 of 3 rows: `9` for `2` at row 2." in compare_columns([1, 2, 3], [1, 9, 3]).message


def test_an_empty_column_is_skipped():
    assert compare_columns([], []).status == "skip"
