import numpy as np
import polars as pl
import pytest
from texts import make_sentences

from knownby.checks.inspection import inspect_table
from knownby.checks.profile import learn_profile
from knownby.spec.schema import ColumnSpec

NOTES = make_sentences(np.arange(600) % 3)


def list_problems(profile, values):
    findings = inspect_table(profile, pl.Series("note", values, pl.String).to_frame())
    return [(f.code, f.status) for f in findings if f.status in {"warn", "fail"}]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([f"Entirely new sentence {index}!" for index in range(100)], []),
        (NOTES.head(100).str.to_uppercase(), []),
        ([None] * 100, [("missing_rate", "fail")]),
        (["", "  "] * 50, [("missing_rate", "fail")]),
        (["see attachment"] * 100, [("stuck", "fail")]),
    ],
)
def test_new_text_passes_and_lost_text_fails(values, expected):
    assert list_problems(learn_profile(NOTES.to_frame()), values) == expected


@pytest.mark.parametrize(("kind", "expected"), [("text", "text"), ("key", "category")])
def test_declared_kind_overrides_detection(kind, expected):
    table = pl.DataFrame({"note": ["a", "b"] * 50})
    profile = learn_profile(table, contracts={"note": ColumnSpec(kind=kind)})
    assert profile.columns["note"].kind == expected
