import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from knownby.checks.column_values import RowContext
from knownby.checks.fault_injection import list_faults
from knownby.checks.profile import learn_profile


def test_each_fault_changes_its_own_column_and_no_other(scenario):
    rows = scenario.list_windows(168)[0]
    table = scenario.table[rows]
    faults = list_faults(scenario.profile, table, scenario.get_context(rows))
    assert {fault.name for fault in faults} == {
        *("fahrenheit", "times_100", "shifted_cycle", "respelled"),
        *("zero_fill", "stuck", "day_old", "stale_preprocessor"),
    }
    for fault in faults[:-1]:
        faulty = fault.inject(table)
        assert [c.name for c in faulty if not c.equals(table[c.name])] == [fault.column]


def test_day_old_values_are_each_entitys_first_of_the_local_day(make_hours):
    time = make_hours(48, "Europe/Berlin").gather(np.arange(48).repeat(2))
    table, entity = pl.DataFrame({"x": range(96)}), pl.Series(["a", "b"] * 48)
    faults = list_faults(learn_profile(table), table, RowContext(time, entity))
    [day_old] = [fault for fault in faults if fault.name == "day_old"]
    assert day_old.inject(table)["x"].to_list() == [0, 1] * 23 + [46, 47] * 24 + [94, 95]


def test_a_stale_preprocessor_equals_a_scaler_from_the_early_rows():
    table = pl.DataFrame({"x": np.random.default_rng(0).normal(size=500).cumsum()})
    stale = list_faults(learn_profile(table), table, RowContext(), early=table[:50])[-1]

    def standardize(rows, fitted):
        return (rows - fitted["x"].mean()) / fitted["x"].std(ddof=0)

    assert stale.column is None
    assert_frame_equal(standardize(stale.inject(table), table), standardize(table, table[:50]))
