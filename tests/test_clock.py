from datetime import datetime
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knownby import clock
from knownby.durations import DAY, HOUR, format_timestamp, to_microseconds
from knownby.errors import BadInput


def parse_time(text):
    return to_microseconds(datetime.fromisoformat(text))


def test_an_event_is_known_from_its_arrival_inclusive():
    known = clock.is_known_by(np.array([4, 5, 6, clock.NEVER]), 5)
    assert known.tolist() == [True, True, False, False]


def test_a_label_never_arrives_by_its_own_rows_time():
    assert clock.compute_arrival(np.array([5, 5, 5]), np.array([0, 5, 9])).tolist() == [6, 6, 9]


def test_a_row_that_is_not_due_is_refused_with_the_ahead_it_needs():
    clock.refuse_early_rows(np.array([2 * HOUR]), 2 * HOUR, as_of=0)
    with pytest.raises(BadInput, match='ahead = "3h"'):
        clock.refuse_early_rows(np.array([0, 2 * HOUR + 1]), 2 * HOUR, as_of=0)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2024-03-30T02:30+01:00", ["03-30T01:30", "03-31T01:30", "04-01T00:30"]),
        ("2024-10-26T02:30+02:00", ["10-26T00:30", "10-27T00:30", "10-28T01:30"]),
    ],
)
def test_daily_cutoffs_keep_their_local_time_across_dst(start, expected):
    times = clock.generate_cutoffs(
        parse_time(start), parse_time(start) + 2 * DAY + HOUR, DAY, "Europe/Paris"
    )
    assert [format_timestamp(time)[5:16] for time in times] == expected


def test_hourly_cutoffs_are_evenly_spaced_and_include_the_end():
    start = parse_time("2024-10-27T00:00Z")
    times = clock.generate_cutoffs(start, start + 3 * HOUR, HOUR, "Europe/Paris")
    assert np.diff(times).tolist() == [HOUR] * 3


def test_a_source_is_complete_up_to_its_delay_unless_it_is_stale():
    assert clock.compute_complete_until(100, 10, newest=20, max_age=None) == 90
    assert clock.compute_complete_until(100, 10, newest=70, max_age=30) == 90
    assert clock.compute_complete_until(100, 10, newest=69, max_age=30) == 69
    assert clock.compute_complete_until(100, 10, newest=None, max_age=30) == -clock.NEVER


def simulate_skewed_delays(unlabelled=0.0):
    """Simulate 60 days of rows. 10% are positive and arrive after 1 day, the rest after 14."""
    random = np.random.default_rng(0)
    time = np.sort(random.integers(0, 60 * DAY, 40_000))
    outcome = (random.random(len(time)) < 0.1).astype(int)
    delay = np.where(outcome, DAY, 14 * DAY)
    known = (time + delay <= 60 * DAY) & (random.random(len(time)) >= unlabelled)
    return time, outcome, delay, known


@pytest.mark.parametrize("unlabelled", [0, 0.3])
def test_mature_labels_show_the_true_rate_where_known_ones_do_not(unlabelled):
    time, outcome, _, known = simulate_skewed_delays(unlabelled)
    mature = clock.find_mature_rows(time, known, outcome)
    assert outcome[known].mean() > 0.12
    assert outcome[mature].mean() == pytest.approx(0.1, abs=0.005)
    assert 45 * DAY < time[mature].max() < 47 * DAY
    assert not (mature & ~known).any()


def test_maturity_never_divides_rows_of_one_time():
    time, outcome, _, known = simulate_skewed_delays()
    day = time // (5 * DAY)
    mature = clock.find_mature_rows(day, known, outcome)
    assert day[mature].max() < day[known & ~mature].min()


@pytest.mark.parametrize("jitter", [0, 1])
def test_arrival_weights_restore_the_true_rate(jitter):
    time, outcome, delay, _ = simulate_skewed_delays()
    delay = delay * np.random.default_rng(1).uniform(1 - jitter, 1 + jitter, len(time))
    age = 60 * DAY - time
    known = delay <= age
    mature = clock.find_mature_rows(time, known, outcome)
    weights = clock.compute_arrival_weights(age[known], delay[known], outcome[known], mature[known])
    assert outcome[known].mean() > 0.12
    assert np.average(outcome[known], weights=weights) == pytest.approx(0.1, abs=0.005)
    assert (weights[mature[known]] == 1).all()


TIMES = st.lists(st.integers(0, 12), min_size=1, max_size=60).map(np.sort)


@given(TIMES, st.integers(1, 6))
def test_folds_follow_each_other_to_the_end_and_never_cut_inside_a_time(time, count):
    folds = clock.make_forward_folds(time, count)
    assert len(folds) <= count
    assert all(a.end == b.start for a, b in pairwise(folds))
    for fold in folds:
        scored, trained = fold.is_scored(time), fold.is_trainable(time, time)
        assert time[trained].max() < time[scored].min()
        assert not set(time[scored]) & set(time[~scored])
    assert not folds or folds[-1].is_scored(time)[-1]


def test_folds_divide_the_later_half_evenly():
    time = np.arange(80)
    assert [fold.is_scored(time).sum() for fold in clock.make_forward_folds(time, 4)] == [10] * 4


def test_a_fold_trains_only_on_labels_known_when_its_first_row_is_predicted():
    time, known_at = np.array([1, 2, 3, 9, 10]), np.array([8, 10, 11, 10, 10])
    fold = clock.Fold(10, 20)
    assert time[fold.is_trainable(time, known_at)].tolist() == [1, 2, 9]
    assert time[fold.is_trainable(time, known_at, ahead=2)].tolist() == [1]
    assert time[fold.is_trainable(time, known_at, gap=1)].tolist() == [1, 2]


@pytest.mark.parametrize(("fraction", "row"), [(0.2, 8), (0.9, 1), (0.25, 7), (0, 9)])
def test_a_fraction_begins_at_the_row_that_exact_arithmetic_gives(fraction, row):
    assert clock.find_split_time(np.arange(10), fraction) == row
