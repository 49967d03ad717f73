import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from knownby.checks.column_values import RowContext
from knownby.checks.inspection import inspect_table
from knownby.checks.profile import Profile, learn_profile
from knownby.spec.schema import ColumnSpec

TEMP, SKY, WIND, HUMIDITY, HOUR = map(pl.col, ("temp", "sky", "wind", "humidity", "hour"))
ROW = pl.int_range(pl.len())


def replace_where(condition, value, column):
    return pl.when(condition).then(pl.lit(value)).otherwise(column).alias(column.meta.output_name())


@pytest.mark.parametrize("train_count", [1500, 4000, 9000])
@pytest.mark.parametrize("has_times", [True, False])
def test_seasons_trends_and_new_categories_never_fail(
    make_scenario, simulated_table, train_count, has_times
):
    table, time = simulated_table
    healthy = make_scenario(table, time if has_times else None, train_count)
    for size in (1, 24, 168, 3000):
        windows = healthy.list_windows(size)
        for rows in windows[:: max(len(windows) // 12, 1)]:
            assert healthy.get_messages("fail", rows=rows) == {}


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        (TEMP * 1.8 + 32, "unit_change", "Fahrenheit"),
        ((TEMP * 1.8 + 32).round(1), "unit_change", "Fahrenheit"),
        ((TEMP * 1.8 + 32).cast(pl.Float32), "unit_change", "Fahrenheit"),
        (TEMP + 273.15, "unit_change", "kelvin"),
        (HUMIDITY * 100, "unit_change", "100 times as large, as in percent"),
        (HUMIDITY / 100, "unit_change", "100 times as small"),
        (WIND * 3.6, "unit_change", "km/h for m/s"),
        (pl.col("unrounded") * 1000, "unit_change", "1,000 times as large"),
        (TEMP + 5000, "out_of_range", "far outside"),
        ((HOUR + 5) % 24, "shifted_cycle", "shifted by 5 relative to the timestamps"),
        (pl.col("weekday") - 1, "shifted_cycle", "shifted by -1"),
        (SKY.str.to_titlecase(), "unknown_word", "`Clear` was `clear` in training"),
        (SKY + " ", "unknown_word", "`clear ` was `clear`"),
        (SKY.str.len_chars(), "unknown_word", "The encoding changed"),
        (WIND * 0, "stuck", "`wind` is 0 on every row"),
        (replace_where(ROW >= 100, 2.5, WIND), "stuck", "is 2.5 on its last 68 rows"),
        (TEMP.first().over(ROW // 24), "stuck", "changes only once a day"),
        (replace_where(True, "cloudy", SKY), "stuck", "`cloudy` on every row"),
        (replace_where(ROW % 3 == 0, 0, HUMIDITY), "filled_default", "exactly 0 on 56 of 168 rows"),
        (replace_where(ROW % 12 == 0, -999, TEMP), "filled_default", "exactly -999 on 14 of 168"),
        (replace_where(True, None, TEMP), "missing_rate", "missing on every row"),
        (replace_where(ROW % 2 == 0, None, SKY), "missing_rate", "84 of 168"),
        (TEMP.cast(pl.String) + " C", "not_a_number", " C`"),
        (TEMP.abs().add(1) / 0, "not_a_number", "`inf`"),
    ],
)
def test_a_fault_fails_once_with_its_cause(scenario, change, code, cause):
    failed = scenario.get_messages("fail", change)
    assert list(failed) == [(code, change.meta.output_name())]
    assert cause in failed[code, change.meta.output_name()]


def test_unrounded_fahrenheit_is_detected_from_its_step_size(scenario):
    summer = slice(4500, 4668)
    assert "Fahrenheit" in str(
        scenario.get_messages("fail", pl.col("unrounded") * 1.8 + 32, rows=summer)
    )
    assert scenario.get_messages("fail", pl.col("unrounded") + 35, rows=summer) == {}


def test_without_times_a_shift_is_detected_from_covariates(make_scenario, simulated_table):
    untimed = make_scenario(simulated_table[0], None, 9000)
    failed = untimed.get_messages("fail", (HOUR + 1) % 24, pl.col("weekday") % 7 + 1)
    assert "shifted by 1 relative to `" in failed["shifted_cycle", "hour"]
    assert "`weekend`" in failed["shifted_cycle", "weekday"]
    assert ("shifted_cycle", None) in untimed.get_messages("skip", rows=12)
    assert (
        make_scenario(simulated_table[0], None, 9000, use_covariates=False).get_messages(
            "fail", (HOUR + 5) % 24
        )
        == {}
    )


def test_an_hour_in_utc_passes_after_the_first_dst_change(make_scenario, make_hours):
    time = make_hours(4000, "Europe/Berlin")
    table = pl.DataFrame({"hour": time.dt.convert_time_zone("UTC").dt.hour()})
    assert make_scenario(table, time, 1000).get_messages("fail", rows=slice(3000, 3168)) == {}


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (replace_where(ROW == 3, None, pl.col("sales")), "missing_rate"),
        (replace_where(ROW == 3, float("nan"), TEMP), "missing_rate"),
        (replace_where(ROW == 3, float("inf"), TEMP), "not_a_number"),
        (replace_where(ROW == 3, "broken", TEMP.cast(pl.String)), "not_a_number"),
        (replace_where(ROW == 3, 900, TEMP), "out_of_range"),
        (replace_where(ROW == 3, "CLEAR", SKY), "unknown_word"),
        (SKY.replace("wet", "snow"), "unknown_word"),
        (WIND + 3, "drift"),
    ],
)
def test_isolated_errors_and_drift_only_warn(scenario, change, code):
    key = code, change.meta.output_name()
    assert key not in scenario.get_messages("warn")
    assert key in scenario.get_messages("warn", change)
    assert scenario.get_messages("fail", change) == {}


def test_a_single_row_with_a_null_warns_and_one_far_out_of_range_fails(scenario):
    assert scenario.get_messages("fail", replace_where(True, None, TEMP), rows=1) == {}
    assert list(scenario.get_messages("fail", HUMIDITY * 100, rows=1)) == [
        ("out_of_range", "humidity")
    ]
    assert {("drift", None), ("stuck", None)} <= scenario.get_messages("skip", rows=1).keys()
    assert ("drift", None) not in scenario.get_messages("pass", rows=1)


@pytest.mark.parametrize("predicate", [SKY == "wet", SKY == "clear", HOUR == 8, pl.col("weekend")])
def test_rows_filtered_by_a_category_do_not_fail(scenario, predicate):
    rows = scenario.table.select(pl.arg_where(predicate & (ROW >= 9000))).to_series()
    assert scenario.get_messages("fail", rows=rows) == {}


def test_new_identifiers_do_not_warn(scenario):
    assert not {("unknown_word", "customer")} & scenario.get_messages("warn", rows=3000).keys()


def test_types_order_and_extras_do_not_matter(scenario):
    rows = scenario.list_windows(168)[0]
    text = scenario.table[rows].select(pl.all().cast(pl.String), extra=1)
    text = text.select(reversed(text.columns)).with_columns(pl.col("weekend").str.to_titlecase())
    assert (
        inspect_table(scenario.profile, text, RowContext(scenario.time[rows]))
        == scenario.inspect_batch()
    )


@pytest.mark.parametrize("name", ["word", "category", "count", "value", "index", "day", "entity"])
@pytest.mark.parametrize("change", [SKY + " ", TEMP * 100, (HOUR + 5) % 24], ids=str)
def test_renaming_a_column_changes_no_status(scenario, make_scenario, change, name):
    original = change.meta.output_name()
    table = scenario.table.select("sky", "temp", "hour").head(1168)
    table = pl.concat([table[:1000], table[1000:].with_columns(change)], how="vertical_relaxed")
    expected, actual = (
        [(f.code, f.status) for f in make_scenario(frame, scenario.time, 1000).inspect_batch()]
        for frame in (table, table.rename({original: name}))
    )
    assert actual == expected
    assert [status for _, status in actual].count("fail") == 1


def test_a_missing_column_is_named(scenario):
    finding = inspect_table(scenario.profile, scenario.table[:50].rename({"temp": "Temp"}))[0]
    assert (finding.code, finding.status, finding.column) == ("missing_column", "fail", "temp")
    assert "Did you mean 'Temp'?" in finding.message


def test_ids_that_lose_their_leading_zeros_fail(make_scenario):
    table = pl.DataFrame({"shop": ["00123", "00456", "07890"] * 100})
    failed = make_scenario(table, None, 200).get_messages(
        "fail", pl.col("shop").cast(pl.Int64), rows=50
    )
    assert "`123` was `00123`" in failed["unknown_word", "shop"]


def test_declared_contracts_hold_on_every_row(make_scenario, simulated_table):
    contracts = {
        "humidity": ColumnSpec(range=(0, 1), unit="fraction"),
        "sky": ColumnSpec(words=("clear", "cloudy", "wet", "snow")),
        "wind": ColumnSpec(range=(0, 5)),
        "weekday": ColumnSpec(kind="category"),
    }
    declared = make_scenario(*simulated_table, 9000, contracts=contracts)
    assert declared.get_messages("fail", replace_where(ROW == 3, "snow", SKY)) == {}
    assert ("out_of_range", "wind") in declared.get_messages("warn")  # Training violated it too.
    failed = declared.get_messages(
        "fail", replace_where(ROW == 3, 1.01, HUMIDITY), replace_where(ROW == 3, "hail", SKY)
    )
    assert list(failed) == [("out_of_range", "humidity"), ("unknown_word", "sky")]
    assert (
        "back to fraction"
        in declared.get_messages("fail", HUMIDITY * 100)["unit_change", "humidity"]
    )
    assert ("unknown_word", "weekday") in declared.get_messages("warn", pl.col("weekday") - 1)


def test_a_shift_of_a_hundredth_of_a_standard_deviation_passes_on_a_million_rows():
    random = np.random.default_rng(0)
    profile = learn_profile(pl.DataFrame({"x": random.normal(size=1_000_000)}))
    shifted = pl.DataFrame({"x": random.normal(0.01, size=1_000_000)})
    assert {finding.status for finding in inspect_table(profile, shifted)} == {"pass"}
    warned = [f.code for f in inspect_table(profile, shifted + 0.5) if f.status != "pass"]
    assert warned == ["drift"]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.String, pl.Null])
def test_a_column_that_was_empty_is_skipped(dtype):
    profile = learn_profile(pl.DataFrame({"x": pl.Series([None] * 100, dtype=dtype)}))
    findings = inspect_table(profile, pl.DataFrame({"x": range(100)}))
    assert [(finding.status, finding.column) for finding in findings] == [("skip", "x")]


class TestPanel:
    @pytest.fixture(scope="class")
    @staticmethod
    def panel(make_scenario, make_hours):
        """A hundred machines a day for 100 days, then 300 a day."""
        random = np.random.default_rng(1)
        machine = np.concat([np.tile(np.arange(100), 100), np.tile(np.arange(300), 10)])
        day = np.concat([np.arange(100).repeat(100), np.arange(100, 110).repeat(300)])
        time = make_hours(110 * 24).gather(day * 24)
        table = {
            "machine": machine,
            "size": random.uniform(10, 500, 300).round(1)[machine],
            "model": np.char.add("m", (machine % 4).astype(str)),
            "weekday": time.dt.weekday(),
            "outside": random.normal(10, 5, 110).round(1)[day],
            "errors": random.poisson(0.1, len(day)),
            "volts": random.normal(170, 15, len(day)),
        }
        return make_scenario(
            pl.DataFrame(table), time, 10_000, entity=pl.Series("machine", machine)
        )

    def test_new_entities_and_columns_shared_by_a_cutoff_are_healthy(self, panel):
        assert [panel.get_messages("fail", rows=rows) for rows in panel.list_windows(300)] == [
            {}
        ] * 10

    def test_one_entity_keeps_its_static_columns(self, panel):
        assert panel.get_messages("fail", rows=(panel.entity == 7).arg_true()) == {}

    def test_a_zero_fill_fails_within_one_cutoff(self, panel):
        assert list(panel.get_messages("fail", pl.col("size") * 0, rows=300)) == [("stuck", "size")]

    def test_values_cached_by_entity_are_stuck(self, panel):
        cached = pl.col("volts").first().over("machine")
        assert list(panel.get_messages("fail", cached, rows=600)) == [("stuck", "volts")]


NUMBERS = st.floats() | st.sampled_from([0.0, 1.0, 2.0, None])
COLUMNS = st.one_of(
    st.lists(NUMBERS, max_size=30).map(lambda v: pl.Series(v * 9, dtype=pl.Float64)),
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=30).map(lambda v: pl.Series(v * 9)),
    st.lists(st.text("aA1. ", max_size=3) | st.none(), max_size=30).map(lambda v: pl.Series(v * 9)),
    st.lists(st.booleans() | st.none(), max_size=30).map(pl.Series),
    st.lists(st.lists(st.integers(0, 3), min_size=1), max_size=30).map(pl.Series),
)


@given(COLUMNS, COLUMNS)
def test_any_column_gives_a_profile_that_round_trips_through_json(old, new):
    profile, adapter = learn_profile(old.to_frame("x")), TypeAdapter(Profile)
    assert adapter.validate_json(adapter.dump_json(profile)) == profile
    assert inspect_table(profile, new.to_frame("x"))
    assert "fail" not in {
        f.status for f in inspect_table(profile, old.to_frame("x")) if f.code != "not_a_number"
    }


def test_a_stored_profile_is_small_and_needs_no_heavy_library(scenario, tmp_path):
    stored = TypeAdapter(Profile).dump_json(scenario.profile)
    assert len(stored) < 50_000
    (tmp_path / "profile.json").write_bytes(stored)
    scenario.table[9000:9168].with_columns(SKY + " ").write_parquet(tmp_path / "rows.parquet")
    script = """
import json, sys, pathlib, polars, pydantic
from knownby.checks.inspection import inspect_table
from knownby.checks.profile import Profile
profile = pydantic.TypeAdapter(Profile).validate_json(pathlib.Path("profile.json").read_text())
findings = inspect_table(profile, polars.read_parquet("rows.parquet"))
print(json.dumps([f.column for f in findings if f.status == "fail"]))
assert not {"sklearn", "scipy", "lightgbm"} & sys.modules.keys()
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert json.loads(printed) == ["sky"]
