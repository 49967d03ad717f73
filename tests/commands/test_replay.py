from pathlib import Path

import polars as pl
import pytest
from simulated import (
    JOBS,
    get_day,
    make_jobs,
    make_project,
)

from knownby import BadInput

NO_HOLDOUT = {"split": {"test": 0}}


@pytest.fixture(scope="module")
def drifting_project(tmp_path_factory):
    """A project in which `noise` replaces `size` as the predictor from day 100 on."""
    after = pl.col("at") >= get_day(100)
    rows = make_jobs(4800, every=1).with_columns(
        size=pl.when(after).then("noise").otherwise("size"),
        noise=pl.when(after).then("size").otherwise("noise"),
    )
    return make_project(
        tmp_path_factory.mktemp("drifting"), JOBS, rows, **NO_HOLDOUT, features={"history": False}
    )


def test_cheapest_policy_that_ties_with_the_best_is_recommended(drifting_project):
    result = drifting_project.replay(
        0.4, ["never", "every:14d", "every:13d", "floor:0.5"], window="30d"
    )
    assert [policy["retrains"] for policy in result.policies[:3]] == [0, 8, 9]
    assert result.policies[1]["against_first"]["verdict"] == "better"
    assert result.recommended != "never"
    assert result.delays[0]["lines"][0::2] == ["[retrain]", 'window = "30d"']
    assert Path(result.report).read_text().count("<svg") >= 4


def test_each_label_delay_has_its_own_initial_model_and_longer_delays_score_lower(drifting_project):
    result = drifting_project.replay(0.5, "every:14d", label_delay=["1h", "40d"], window="60d")
    short_delay, long_delay = result.policies
    assert (short_delay["delay"], long_delay["delay"]) == ("1h", "40d")
    assert short_delay["score"] > long_delay["score"] + 0.03
    assert result.delays[0]["first_model"] != result.delays[1]["first_model"]


def test_gate_keeps_the_gain_of_retraining(drifting_project):
    gated, ungated = (
        drifting_project.replay(0.2, "every:40d", window="30d", gate=gate).policies[0]
        for gate in (True, False)
    )
    assert (gated["retrains"], gated["promotions"]) == (3, 3)
    assert gated["score"] == pytest.approx(ungated["score"], abs=0.005)


@pytest.mark.parametrize("policy", ["weekly", "every:often", "floor:", "drop:-1", "every:1s"])
def test_invalid_policy_is_rejected(drifting_project, policy):
    with pytest.raises(BadInput, match=r"policy|limit"):
        drifting_project.replay(0.5, policy)
