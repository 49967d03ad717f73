import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knownby.stats.thresholds import select_cheapest, sweep_thresholds

Y, SCORE = np.array([0, 1, 0, 1, 1, 0.0]), np.array([0.10, 0.35, 0.45, 0.60, 0.80, 0.90])
EXAMPLE = sweep_thresholds(Y, SCORE)
COSTS = 4 * Y.sum() + EXAMPLE.sum_over_alerts(SCORE, np.where(Y == 1, -4.0, 1.0))


@pytest.mark.parametrize(
    ("threshold", "alerts", "cost", "allowed"),
    [(0.4, 4, 6, False), (0.5, 3, 5, False), (0.7, 2, 9, True), (0.8, 2, 9, True)],
)
def test_alerts_and_costs_match_worked_example(threshold, alerts, cost, allowed):
    index = np.flatnonzero(EXAMPLE.thresholds >= threshold)[-1]
    assert EXAMPLE.alerts[index] == alerts
    assert COSTS[index] == cost
    assert EXAMPLE.is_allowed(0.4)[index] == allowed


def test_cheapest_threshold_within_capacity_is_chosen():
    assert EXAMPLE.thresholds[select_cheapest(COSTS, EXAMPLE.is_allowed(0.4))] == 0.8


def test_none_is_chosen_where_capacity_and_recall_cannot_both_be_met():
    assert select_cheapest(COSTS, EXAMPLE.is_allowed(0.4, min_recall=0.5)) is None


def test_capacity_tolerates_rounding_error():
    assert sweep_thresholds(np.ones(100), np.arange(100.0)).is_allowed(0.29).sum() == 29


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 8), st.booleans()), max_size=25),
    st.tuples(st.integers(0, 3), st.integers(0, 3)),
    st.sampled_from([0.25, 0.5, 1]),
    st.sampled_from([0, 0.5, 1]),
)
def test_cheapest_threshold_equals_brute_force_search(rows, costs, fraction, recall):
    candidates = []
    for threshold in {score for _, score, eligible in rows if eligible}:
        flagged = [y for y, score, eligible in rows if eligible and score >= threshold]
        positives, true_positives = sum(y for y, _, _ in rows), sum(flagged)
        if len(flagged) <= fraction * len(rows) and true_positives >= recall * positives:
            cost = costs[0] * (len(flagged) - true_positives) + costs[1] * (
                positives - true_positives
            )
            candidates.append((cost, -threshold))

    y, score, eligible = np.array(rows, float).reshape(-1, 3).T
    sweep = sweep_thresholds(y, score, eligible == 1)
    # Tenths are inexact in binary, and equal costs must still tie.
    changes = sweep.sum_over_alerts(score, np.where(y == 1, -costs[1], costs[0]) * eligible / 10)
    best, actual = select_cheapest(changes, sweep.is_allowed(fraction, recall)), None
    if best is not None:
        actual = round(10 * changes[best]) + costs[1] * y.sum(), -sweep.thresholds[best]
    assert actual == min(candidates, default=None)
