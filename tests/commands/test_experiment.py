import polars as pl
import pytest
from simulated import JOBS, NO_GENERATED_FEATURES, get_findings, make_jobs, make_project

from knownby import BadInput


def make_project_without(directory, *columns, seed=0, **tables):
    excluded = {name: {"use": False} for name in columns}
    return make_project(
        directory, JOBS, make_jobs(seed=seed), columns=excluded, **NO_GENERATED_FEATURES, **tables
    )


def test_informative_column_is_kept_and_frozen(tmp_path):
    project = make_project_without(tmp_path, "size")
    experiment = project.try_("columns.size.use=true")
    assert (experiment.id, experiment.decision, experiment.against) == ("E02", "keep", "E01")
    assert "size" in project.freeze().features
    assert [entry["decision"] for entry in project.log().experiments] == ["baseline", "keep"]


def test_noise_column_is_rarely_kept(tmp_path):
    experiments = [
        make_project_without(tmp_path / str(n), "noise", seed=n).try_("columns.noise.use=true")
        for n in range(10)
    ]
    assert sum(experiment.decision == "keep" for experiment in experiments) <= 1


def test_tie_keeps_the_simpler_configuration(tmp_path):
    project = make_project_without(tmp_path)
    dropped = project.try_("columns.noise.use=false")
    assert (dropped.verdict, dropped.decision) == ("tie", "keep")
    assert project.try_("columns.size.use=false").decision == "reject"
    assert project.try_("family=boosting").decision == "reject"
    assert project.run().features == ["size", "crew"]


def test_spec_edit_overrides_a_kept_experiment(tmp_path):
    make_project_without(tmp_path).try_("columns.noise.use=false")
    edited = make_project(
        tmp_path, JOBS, make_jobs(), columns={"noise": {"use": True}}, **NO_GENERATED_FEATURES
    )
    assert "noise" in edited.run().features


def test_two_simultaneous_changes_are_reported(tmp_path):
    experiment = make_project_without(tmp_path).try_(
        "columns.noise.use=false", {"features.calendar": True}
    )
    assert get_findings(experiment) == {("two_changes", None)}


def test_threshold_change_is_evaluated_by_cost(tmp_path):
    project = make_project_without(
        tmp_path, policy={"threshold": 0.9, "false_alert_cost": 1, "miss_cost": 4}
    )
    experiment = project.try_("threshold=0.2")
    assert (experiment.decision, project.freeze().threshold) == ("keep", 0.2)
    assert "cost" in experiment.reason


def test_repeated_experiment_is_logged_once(tmp_path):
    project = make_project_without(tmp_path)
    assert project.try_("columns.size.use=false").id == project.try_("columns.size.use=false").id


def test_stop_reason_reports_goal_budget_or_noise(tmp_path):
    assert (
        "goal"
        in make_project_without(tmp_path / "a", model={"goal": 0.7})
        .try_("model.params.alpha=9")
        .stop
    )
    assert (
        "budget"
        in make_project_without(tmp_path / "b", model={"trials": 1}).try_("model.seed=1").stop
    )
    project = make_project_without(tmp_path / "c")
    stop_reasons = [project.try_(f"model.seed={seed}").stop for seed in (1, 2, 3)]
    assert stop_reasons[:2] == [None, None]
    assert "noise" in stop_reasons[2] == project.log().stop


def test_log_is_written_as_csv_and_html(tmp_path):
    project = make_project_without(tmp_path)
    project.try_("columns.size.use=false")
    project.log(tmp_path / "log.csv"), project.log(tmp_path / "log.html")
    assert pl.read_csv(tmp_path / "log.csv")["decision"].to_list() == ["baseline", "reject"]
    assert "over folds" in (tmp_path / "log.html").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("split.test=0.5", "not be comparable"),
        ("model.metric=brier", "not be comparable"),
        ("model={metric='brier'}", "not be comparable"),
        ("rows.ahead=1d", "not be comparable"),
        ("history", "KEY=VALUE"),
        ("features.histry=false", "'history'"),
    ],
)
def test_incomparable_change_is_rejected(tmp_path, change, cause):
    with pytest.raises(BadInput, match=cause):
        make_project_without(tmp_path).try_(change)
