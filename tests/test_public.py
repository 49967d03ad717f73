"""The published figures, on public data."""

import tomllib

import polars as pl
import pytest
from simulated import get_findings, launch_model, read_predictions

from knownby import Project


@pytest.fixture
def make_public_project(public_data, tmp_path, monkeypatch):
    """A factory of projects on a public spec, with optional replacement spec tables."""
    monkeypatch.chdir(public_data.parent / "specs")

    def create_project(name, store="store", rows=None, **tables):
        document = tomllib.loads((public_data.parent / f"specs/{name}.toml").read_text())
        return Project(document | tables, store=tmp_path / store, rows=rows)

    return create_project


def test_reference_trees_lose_to_persistence_by_a_seed_dependent_margin(make_public_project):
    reference = make_public_project("electricity-reference")
    final = reference.final()
    assert (final.rows["train"], final.rows["test"], final.verdict) == (36_249, 9_063, "worse")
    assert (round(final.score, 4), round(final.baselines["persistence"], 4)) == (0.7527, 0.8484)
    repeated = reference.repeat(seeds=4)
    assert 0.7179 <= round(repeated.lowest, 4) < round(repeated.highest, 4) <= 0.7906
    assert "Early stopping" in repeated.cause


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("electricity", 0.870, 0.9),
        ("seoul", 50, 85),
        ("tickets", 0.775, 0.8),
        ("machines", 0.72, 0.76),
        ("retail", 0.735, 0.77),
    ],
)
def test_each_spec_reaches_its_target_score_and_is_promoted(make_public_project, name, low, high):
    project = make_public_project(name)
    assert low <= project.final().score <= high
    assert not [code for code, _ in get_findings(project.run()) if code == "leak"]
    assert project.promote().promoted
    assert name != "machines" or project.drill().findings == []


def test_audit_reports_the_leaks_in_public_tables(make_public_project):
    assert {("leak", "sys_mod_count"), ("leak", "resolved_at")} <= get_findings(
        make_public_project("tickets", columns={}).audit()
    )
    hourly = {
        "rows": {"path": "../data/bikes/hour.csv", "time": ["dteday", "hr"]},
        "target": {"column": "cnt", "delay": "1h"},
    }
    audited = Project(hourly, store=make_public_project("bikes").store).audit()
    assert get_findings(audited) == {
        ("leak", "casual"),
        ("leak", "registered"),
        ("only_says_when", "instant"),
    }


def test_seoul_predictions_do_not_depend_on_later_labels(make_public_project, public_data):
    rows = pl.read_csv(
        public_data / "seoul/SeoulBikeData.csv", encoding="latin1", infer_schema=False
    )
    model, count = (
        {"metric": "mae", "candidates": "boosting", "params": {"rounds": 30}},
        "Rented Bike Count",
    )
    poisoned = rows.with_columns(
        pl.when(pl.int_range(pl.len()) < 8000).then(count).otherwise(pl.lit("9999"))
    )
    clean, poisoned_result = (
        read_predictions(make_public_project("seoul", n, r, model=model).final())["prediction"]
        for n, r in (("a", rows), ("b", poisoned))
    )
    assert (clean == poisoned_result).arg_min() == 8000 - 7008 + 1


def test_replay_reproduces_the_published_scores(make_public_project):
    result = make_public_project("electricity-replay").replay(
        0.5, ["never", "every:28d", "drop:0.05"]
    )
    never, monthly, drop = (
        (round(policy["score"], 4), policy["retrains"]) for policy in result.policies
    )
    assert (never, monthly) == ((0.6610, 0), (0.7516, 16))
    assert drop == (pytest.approx(0.6812, abs=0.005), 8)
    assert round(result.delays[0]["baseline_score"], 4) == 0.8622
    assert ("anchored_bar", None) in get_findings(result)


def test_day_ahead_bike_predictions_equal_holdout_predictions(make_public_project, public_data):
    rows = pl.read_csv(public_data / "bikes/bikes.csv")
    tables = {"model": {"metric": "mae", "candidates": "forest"}}
    document = {"path": "../data/bikes/bikes.csv", "time": "timestamp", "ahead": "24h"}
    project = Project(
        tomllib.loads((public_data.parent / "specs/bikes.toml").read_text())
        | tables
        | {"rows": document},
        store=make_public_project("bikes").store,
    )
    tested = read_predictions(launch_model(project).final())["prediction"].tail(24)
    served = project.score(rows.tail(24).drop("count"), as_of="2012-12-30 23:00")
    assert not served.fallback
    assert read_predictions(served)["prediction"].equals(tested)
