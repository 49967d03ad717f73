"""Labels whose delay depends on both the outcome and the inputs, and columns that encode dates."""

import re
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from simulated import (
    JOBS,
    NO_GENERATED_FEATURES,
    get_day,
    get_findings,
    make_jobs,
    make_project,
    merge_spec,
    to_timestamps,
)
from tables import load_tables

from knownby import BadInput
from knownby.checks.date_columns import find_date_columns
from knownby.checks.leakage import detect_leaks
from knownby.data.labels import compute_labels, learn_target
from knownby.features.generation import list_column_features
from knownby.results.model_config import ModelConfig
from knownby.training.backtest import FitCache, get_selection
from knownby.training.folds import prepare_development
from knownby.training.label_arrival import compute_training_labels
from knownby.training.trainer import train_model

BOOKINGS = {
    "rows": {"time": "at", "id": "booking"},
    "target": {"column": "y", "known_at": "closed"},
    "split": {"folds": 2},
} | NO_GENERATED_FEATURES
END = get_day(200)


def make_bookings(task="binary", row_count=4000, lead_effect=0.0):
    """Return 200 days of bookings. A low `y` arrives early, and a high one after `lead` days."""
    random = np.random.default_rng(0)
    lead, size = random.integers(1, 120, row_count), random.normal(size=row_count)
    latent = size + random.logistic(size=row_count) + 1 - lead_effect * (lead - 60)
    days = np.sort(random.uniform(0, 200, row_count))
    delay = np.where(latent < 0, lead * random.uniform(0, 0.5, row_count), lead + 1)
    y = {
        "binary": latent < 0,
        "multiclass": np.array(["a", "b", "c"])[np.digitize(latent, [0, 2])],
        "regression": latent,
    }[task]
    times = {"at": to_timestamps(days * 24), "closed": to_timestamps((days + delay) * 24)}
    return pl.DataFrame({"booking": range(row_count), "lead": lead, "size": size, "y": y} | times)


@pytest.mark.parametrize(
    ("task", "tolerance"), [("binary", 0.04), ("multiclass", 0.04), ("regression", 0.15)]
)
def test_a_refit_predicts_the_true_mean_for_short_and_long_delays(task, tolerance):
    rows = make_bookings(task)
    data = load_tables(BOOKINGS, rows, END)
    selection = get_selection(prepare_development(data), FitCache())
    development = prepare_development(data, selection=selection)
    model = train_model(development, ModelConfig("linear"), FitCache())
    predicted = model.predict(rows.select(pl.col("lead", "size").cast(pl.Float64))).values
    y = model.target.encode(rows["y"])
    if task == "multiclass":
        predicted, y = predicted[:, 0], y == 0
    known, lead = development.labels.known, rows["lead"].to_numpy()
    assert abs(y[known & (lead > 90)].mean() - y[lead > 90].mean()) > 2 * tolerance
    for mask in (lead < 30, lead > 90):
        assert predicted[mask].mean() == pytest.approx(y[mask].mean(), abs=tolerance)


def test_later_labels_change_no_training_row_of_a_fold():
    rows = make_bookings()
    development = prepare_development(load_tables(BOOKINGS, rows, END))
    period = development.periods[-1]
    is_later = pl.col("closed").dt.epoch("us") > period.start
    poisoned = rows.with_columns(
        y=pl.col("y") ^ is_later,
        closed=pl.when(is_later).then(pl.col("closed") + timedelta(days=9)).otherwise("closed"),
    )
    expected = development.select_training_rows(period)
    actual = prepare_development(load_tables(BOOKINGS, poisoned, END)).select_training_rows(period)
    assert expected.labels.is_selective
    assert actual.positions.tolist() == expected.positions.tolist()


def test_a_leaking_column_does_not_select_the_rows():
    rows = make_bookings()
    clean, leaky = (
        load_tables(BOOKINGS, table, END) for table in (rows, rows.with_columns(status="y"))
    )
    expected, actual = (compute_training_labels(d, learn_target(d)) for d in (clean, leaky))
    assert actual.mature.tolist() == expected.mature.tolist()


def test_a_delay_that_depends_on_the_outcome_alone_keeps_its_weights():
    rows = make_bookings().with_columns(pl.col("lead").shuffle(0))
    data = load_tables(BOOKINGS, rows, END)
    expected, actual = (
        f(data, learn_target(data)) for f in (compute_labels, compute_training_labels)
    )
    assert actual.weights.tolist() == expected.weights.tolist()


def test_a_planned_duration_is_no_leak_and_a_running_count_is_one():
    def find_leaks(rows):
        data = load_tables(BOOKINGS, rows, get_day(400))
        target = learn_target(data)
        findings = detect_leaks(
            data, list_column_features(data), target, compute_labels(data, target)
        )
        return [finding.column for finding in findings]

    rows, random = make_bookings(lead_effect=0.05), np.random.default_rng(1)
    lead = rows["lead"].to_numpy()
    delay = lead * np.where(rows["y"], random.uniform(0.5, 1, rows.height), 1)
    rows = rows.with_columns(closed=pl.col("at") + pl.duration(hours=pl.Series(delay * 24)))
    assert find_leaks(rows) == []
    is_slow = delay + random.normal(0, 15, rows.height) > 50
    assert find_leaks(rows.with_columns(lead=random.poisson(delay), y=is_slow)) == ["lead"]


@pytest.mark.parametrize(
    ("scale", "expected"), [(1, [["day"], ["month", "week"]]), (4, [["year"]])]
)
def test_date_parts_are_detected_until_they_recur(scale, expected):
    rows = make_bookings().with_columns(at=get_day(0) + (pl.col("at") - get_day(0)) * scale)
    arrival = (pl.col("at") + pl.duration(days="lead")).dt
    rows = rows.with_columns(
        closed="at",
        year=pl.col("at").dt.year(),
        month=arrival.strftime("%B"),
        week=arrival.strftime("%U").cast(pl.Int64),
        day=pl.col("at").dt.day(),
        weekday=arrival.weekday(),
        crew=pl.col("booking") % 12,
    )
    data = load_tables(BOOKINGS, rows, get_day(900))
    assert find_date_columns(data, list_column_features(data)) == expected


@pytest.mark.parametrize(
    ("columns", "expected"), [({}, {"month"}), ({"month": {"use": True}}, set())]
)
def test_a_date_part_stays_only_if_it_helps_or_the_spec_keeps_it(columns, expected):
    day = pl.col("at").dt.day()
    rows = make_jobs(every=4).with_columns(
        month=pl.col("at").dt.month(),
        day=day,
        late=pl.when(day > 24).then(pl.lit("late")).otherwise("late"),
    )
    declared = merge_spec(JOBS, columns=columns, **NO_GENERATED_FEATURES)
    selection = get_selection(prepare_development(load_tables(declared, rows)), FitCache())
    assert {f.column for f in selection.findings if f.code == "date_part"} == expected
    assert {"month", "day"} - {feature.name for feature in selection.features} == expected


@pytest.mark.parametrize("timezone", ["UTC", "Asia/Tokyo"])
def test_final_names_a_test_start_that_works(tmp_path, timezone):
    declared = JOBS | {"target": {"column": "late", "delay": "25d"}, "split": {"folds": 2}}
    declared, rows = (
        merge_spec(declared, rows={"timezone": timezone}),
        make_jobs(1400).drop("closed"),
    )
    with pytest.raises(BadInput, match="has a mature label") as error:
        make_project(tmp_path, declared, rows).final(as_of=get_day(116))
    (start,) = re.findall(r'test = "(.+?)"', error.value.fix)
    project = make_project(tmp_path, declared, rows, split={"test": start})
    project.run(resplit=True, as_of=get_day(116))
    final = project.final(as_of=get_day(116))
    assert 200 < final.rows["test"] < 240
    assert ("already_opened", None) in get_findings(final)
