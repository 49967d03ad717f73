import pytest
from simulated import JOBS, NO_GENERATED_FEATURES, launch_model, make_jobs, make_project

from knownby.spec.overrides import set_values


@pytest.mark.parametrize("key", ["columns.net.size.use", 'columns."net.size".use'])
def test_key_addresses_a_column_whose_name_has_a_dot(key):
    assert set_values({}, [(key, False)]) == {"columns": {"net.size": {"use": False}}}


def test_result_lists_the_overrides_of_kept_experiments(tmp_path):
    project = make_project(tmp_path, JOBS, make_jobs(), **NO_GENERATED_FEATURES)
    assert project.try_("columns.noise.use=false").decision == "keep"
    assert project.run().overrides == {"columns.noise.use": False}


def test_features_are_those_of_the_champion_until_the_spec_changes_them(tmp_path):
    rows = make_jobs()
    launch_model(make_project(tmp_path, JOBS, rows.head(900), **NO_GENERATED_FEATURES))
    extended = rows.with_columns(added=rows["size"] * 2 + rows["noise"])
    assert (
        "added"
        not in make_project(tmp_path, JOBS, extended, **NO_GENERATED_FEATURES).features().features
    )
    assert "added" in make_project(tmp_path, JOBS, extended).features().features
