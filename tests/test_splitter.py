import numpy as np
import pandas as pd
import polars as pl
import pytest
from simulated import make_jobs
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score

from knownby import BadInput, ForwardSplit


def test_folds_cut_between_times_and_train_on_labels_known_by_then():
    rows = (
        make_jobs()
        .with_columns(pl.col("at").dt.truncate("1d"))
        .sample(fraction=1, shuffle=True, seed=0)
    )
    rows = rows.with_columns(closed=pl.when(pl.col("noise") < 2).then("closed"))
    folds = list(ForwardSplit(3, time="at", known_at="closed").split(rows.to_pandas()))
    assert len(folds) == 3
    for train, scored in folds:
        start = rows[scored]["at"].min()
        assert set(train) == set(
            np.flatnonzero((rows["closed"] <= start).fill_null(False) & (rows["at"] < start))
        )
        assert (
            rows[scored].height
            == rows.filter(
                pl.col("at").is_in(rows[scored]["at"].implode()), pl.col("noise") < 2
            ).height
        )


def test_it_works_as_cv_in_scikit_learn():
    rows = make_jobs()
    x, y = rows.select("size").to_numpy(), rows["size"] * 2
    assert cross_val_score(Ridge(), x, y, cv=ForwardSplit(time=rows["at"], delay="1d")).min() > 0.99
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 1000]}, cv=ForwardSplit(2)).fit(
        x, y, groups=rows["at"]
    )
    assert search.best_params_ == {"alpha": 0.1}


def test_groups_are_routed_as_metadata():
    rows = make_jobs(200).reverse()
    x, y = rows.select("size").to_numpy(), rows["noise"]
    expected = cross_val_score(Ridge(), x, y, cv=ForwardSplit(time=rows["at"]))
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(Ridge(), x, y, cv=ForwardSplit(), params={"groups": rows["at"]})
        search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=ForwardSplit())
        search.fit(x, y, groups=rows["at"])
    assert scores.tolist() == expected.tolist()
    assert search.best_score_ == pytest.approx(expected.mean())


@pytest.mark.parametrize("unit", ["h", "s", "ns"])
@pytest.mark.parametrize("container", [np.array, list, pd.Series, pd.Index])
def test_every_unit_of_datetime64_gives_the_same_folds(unit, container):
    rows = make_jobs(100).with_columns(closed=pl.when(pl.col("noise") < 1).then("closed"))
    time, known_at = (container(rows[n].to_numpy().astype(f"M8[{unit}]")) for n in ("at", "closed"))
    expected = list(ForwardSplit(time="at", known_at="closed").split(rows))
    np.testing.assert_equal(list(ForwardSplit(time=time, known_at=known_at).split(rows)), expected)


def test_too_few_times_are_refused():
    with pytest.raises(BadInput, match="do not make 4 folds"):
        ForwardSplit(time=make_jobs(50)["at"].dt.truncate("1mo")).split(np.zeros(50))
