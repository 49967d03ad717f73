import numpy as np
import polars as pl
import pytest
from simulated import (
    JOBS,
    NO_GENERATED_FEATURES,
    get_day,
    make_jobs,
    make_project,
    read_predictions,
)
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from knownby import BadInput

IS_NORTH = pl.col("crew") == "north"
WEIGHTED = JOBS | {"rows": JOBS["rows"] | {"weight": "value"}} | NO_GENERATED_FEATURES


def join_predictions(result, rows):
    return read_predictions(result).join(rows, on="job").with_columns(y=pl.col("late") == "late")


@pytest.mark.parametrize("family", ["linear", "boosting"])
def test_weights_steer_the_fit_and_the_score_at_any_scale(tmp_path, family):
    """`size` has the opposite effect in the rows that carry nearly all the weight."""
    rows = make_jobs().with_columns(size=pl.when(IS_NORTH).then(-pl.col("size")).otherwise("size"))
    tables = {"columns": {"crew": {"use": False}}, "model": {"candidates": [family]}}
    scores = []
    for scale in (1, 1024):
        rows = rows.with_columns(value=pl.when(IS_NORTH).then(50).otherwise(2) * scale)
        result = make_project(tmp_path / str(scale), WEIGHTED, rows, **tables).final()
        table = join_predictions(result, rows).filter("mature")
        expected = roc_auc_score(table["y"], table["prediction"], sample_weight=table["value"])
        assert (result.score, result.features) == (pytest.approx(expected), ["size", "noise"])
        scores.append(result.score)
    assert scores[0] == pytest.approx(scores[1])
    assert scores[0] > 0.7


@pytest.mark.parametrize("value", [None, -1.0])
def test_invalid_weight_is_refused(tmp_path, value):
    rows = make_jobs().with_columns(value=pl.when(IS_NORTH).then(value).otherwise(1.0))
    with pytest.raises(BadInput, match=r"\[rows\] weight: 'value' is not a number of at least 0"):
        make_project(tmp_path, WEIGHTED, rows).run()


def test_costs_per_row_decide_the_queue_in_the_test_and_in_service(tmp_path):
    rows = make_jobs(2400).with_columns(loss=np.random.default_rng(1).choice([0.2, 20], 2400))
    tables = {"policy": {"false_alert_cost": 1, "miss_cost": "loss"}, **NO_GENERATED_FEATURES}
    project = make_project(tmp_path, JOBS, rows, **tables)
    result = project.final(as_of=get_day(170))
    tested = join_predictions(result, rows).filter("mature")

    def compute_cost(queued):
        return np.where(tested["y"], tested["loss"] * ~queued, 1 * queued).sum()

    assert result.policy["cost"] == pytest.approx(compute_cost(tested["queued"].to_numpy()))
    cheapest = min(
        compute_cost((tested["prediction"] >= t).to_numpy()) for t in tested["prediction"]
    )
    assert result.policy["cost"] < 0.8 * cheapest
    project.promote(as_of=get_day(170))
    served = join_predictions(project.score(as_of=get_day(199)), rows)
    fractions = served.group_by("loss").agg(pl.col("queued").mean()).sort("loss")["queued"]
    assert fractions[0] < 0.2 < 0.7 < fractions[1]


def test_capacity_goes_to_the_largest_expected_savings(tmp_path):
    rows = make_jobs().with_columns(loss=np.random.default_rng(1).lognormal(2, 1, 1200))
    tables = {"policy": {"capacity": 2, "miss_cost": "loss"}, **NO_GENERATED_FEATURES}
    table = join_predictions(make_project(tmp_path, JOBS, rows, **tables).final(), rows)
    saving = pl.col("prediction") * pl.col("loss") - (1 - pl.col("prediction"))
    ranks = table.select(saving.rank("ordinal", descending=True).over(pl.col("at").str.head(10)))
    assert ranks.to_series().to_list() == table["rank"].to_list()


def test_function_is_the_metric_of_the_test_and_of_monitor(tmp_path):
    rows, metric = make_jobs(), {"metric": "sklearn.metrics:matthews_corrcoef"}
    project = make_project(tmp_path, JOBS, rows, model=metric, **NO_GENERATED_FEATURES)
    result = project.final(as_of=get_day(85))
    table = join_predictions(result, rows).filter("mature")
    expected = matthews_corrcoef(table["y"], table["prediction"] >= 0.5)
    assert (result.metric, result.score) == ("matthews_corrcoef", pytest.approx(expected))
    project.promote(as_of=get_day(85))
    project.score(as_of=get_day(95))
    assert project.monitor(as_of=get_day(99)).labelled["scores"]["served"] > 0.2
