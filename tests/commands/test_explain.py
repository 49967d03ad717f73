from simulated import JOBS, NO_GENERATED_FEATURES, make_jobs, make_project


def make_project_without(directory, *columns, seed=0, **tables):
    excluded = {name: {"use": False} for name in columns}
    return make_project(
        directory, JOBS, make_jobs(seed=seed), columns=excluded, **NO_GENERATED_FEATURES, **tables
    )


def test_explain_reports_the_top_feature_and_its_direction(tmp_path):
    explained = make_project_without(tmp_path).explain()
    assert explained.reliance[0]["feature"] == "size"
    means = [mean for _, mean in explained.effects[0]["shape"]]
    assert means == sorted(means)
    assert explained.on == "last fold"


def test_repeat_reports_the_cause_of_seed_variance(tmp_path):
    model = {"estimator": "sklearn.ensemble.RandomForestClassifier", "params": {"n_estimators": 5}}
    repeated = make_project_without(tmp_path, model=model).repeat(seeds=3)
    assert repeated.identical
    assert repeated.lowest < repeated.highest
    assert "random" in repeated.cause
