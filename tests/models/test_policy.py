import numpy as np
import polars as pl
import pytest
from simulated import JOBS

from knownby.data.columns import TIME
from knownby.models.policy import choose_decision, rank_rows
from knownby.spec.parsing import parse_spec
from knownby.spec.schema import PolicySpec


@pytest.mark.parametrize(("options", "expected"), [({}, 0.8), ({"min_recall": 0.6}, None)])
def test_threshold_matches_worked_example(options, expected):
    y, scores = np.array([0, 1, 0, 1, 1, 0.0]), np.array([0.1, 0.35, 0.45, 0.6, 0.8, 0.9])
    policy = PolicySpec(capacity=0.4, false_alert_cost=1, miss_cost=4, **options)
    costs = np.where(y == 1, 4, 1)
    assert choose_decision(policy, y, scores, np.zeros(6, int), costs).threshold == expected


def test_the_first_row_of_a_small_sample_is_within_the_capacity():
    spec = parse_spec(JOBS | {"policy": {"capacity": 50}})
    rows = pl.DataFrame({TIME: [0, 0], "job": ["a", "b"]})
    assert rank_rows(np.array([0.2, 0.9]), rows, spec, fraction=0.002).tolist() == [750, 50]
