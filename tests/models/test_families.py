import optuna
import pytest

from knownby.errors import BadInput
from knownby.models.families import list_family_names, make_candidates, suggest_config
from knownby.results.model_config import ModelConfig
from knownby.spec.schema import ModelSpec


def make_spec(**values):
    """Skip validation, so that `make_candidates` receives any value."""
    return ModelSpec.model_construct(**{"candidates": None, **values})


def test_default_candidates_include_the_blend():
    assert list_family_names(make_spec()) == ("linear", "forest", "boosting", "blend")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"candidates": ("blend",)}, ["linear", "forest", "boosting"]),
        ({"candidates": ("boosting", "blend", "svm")}, ["svm", "boosting"]),
        ({"estimator": "svm"}, ["svm"]),
        ({"estimator": "sklearn.svm.SVC", "params": {"kernel": "poly"}}, ["sklearn.svm.SVC"]),
    ],
)
def test_candidates_are_ordered_simplest_first(values, expected):
    assert [config.name for config in make_candidates(make_spec(**values))] == expected


def test_each_family_receives_only_its_parameters():
    candidates = make_candidates(make_spec(params={"alpha": 1, "rounds": 5}))
    assert [c.settings for c in candidates] == [{"alpha": 1}, {"rounds": 5}, {"rounds": 5}]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"candidates": ("forrest",)}, "Did you mean 'forest'"),
        ({"params": {"alfha": 1}}, "Did you mean 'alpha'"),
        ({"params": {"C": 1}}, "no candidate has 'C'"),
        ({"params": {"rounds": 0}}, "int from 1 to 100000"),
        ({"params": {"rounds": 2.5}}, r"rounds is 2\.5"),
        ({"params": {"alpha": "high"}}, "alpha is 'high'"),
    ],
)
def test_invalid_name_or_value_is_rejected(values, message):
    with pytest.raises(BadInput, match=message):
        make_candidates(make_spec(**values))


def test_search_keeps_declared_settings_fixed():
    trial = optuna.trial.FixedTrial({"svm.C": 3.0, "svm.gamma": 2.0})
    assert suggest_config(trial, ModelConfig("svm", {"C": 1})).settings == {"C": 1, "gamma": 2.0}
