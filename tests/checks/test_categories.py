import numpy as np
import polars as pl
import pytest

from knownby.checks.inspection import inspect_table
from knownby.checks.profile import learn_profile

RNG = np.random.default_rng(0)
MONTHS = [f"2023-M{month:02}" for month in range(1, 13)]


def list_failures(training, batch):
    profile = learn_profile(pl.DataFrame({"x": training}))
    findings = inspect_table(profile, pl.DataFrame({"x": batch}))
    return [finding.code for finding in findings if finding.status == "fail"]


@pytest.mark.parametrize("prefix", ["x", "eu_", "v2:"])
@pytest.mark.parametrize("cardinality", [1, 3, 100, 100_000])
def test_prefix_on_every_category_fails(cardinality, prefix):
    values = [f"c{number}" for number in RNG.integers(cardinality, size=2100)]
    assert list_failures(values[:2000], values[2000:]) == []
    assert list_failures(values[:2000], [prefix + v for v in values[2000:]]) == ["unknown_word"]


@pytest.mark.parametrize(
    ("training", "batch"),
    [
        (np.repeat(MONTHS, 100), ["2024-M01"] * 50),
        (np.repeat(["March", "April", "May"], 400), ["June"] * 50),
        (RNG.choice(["FY2023 north", "FY2023 south"], 500), ["FY2024 north", "FY2024 south"] * 25),
        ([f"order-{n}" for n in range(2000)], [f"order-{n}" for n in range(2000, 2100)]),
    ],
)
def test_next_period_or_identifier_does_not_fail(training, batch):
    assert list_failures(training, batch) == []
