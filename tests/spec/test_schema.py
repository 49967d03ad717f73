import json
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import JOBS, make_jobs, make_project, merge_spec, run_cli, write_project

from knownby.durations import DAY
from knownby.errors import BadInput
from knownby.spec import schema
from knownby.spec.parsing import parse_spec, read_spec_document

FULL_SPEC = merge_spec(
    JOBS,
    columns={"size": {}},
    sources={"orders": {"time": "at"}},
    features={"windows": [{"source": "orders", "over": "1d"}]},
    **{name: {} for name in ("split", "policy", "gate", "retrain")},
    queue={"url": "sqlite:///queue.db"},
)
TABLES = {
    "": schema.Spec,
    "columns.size.": schema.ColumnSpec,
    "sources.orders.": schema.SourceSpec,
    "features.windows.0.": schema.WindowSpec,
    **{
        f"{n}.": getattr(schema, f"{n.title()}Spec")
        for n in FULL_SPEC
        if n not in {"columns", "sources"}
    },
}
KEYS = [prefix + key for prefix, table in TABLES.items() for key in table.list_keys()]


def replace_key(key, value):
    document = deepcopy(FULL_SPEC)
    *parents, last = key.split(".")
    reduce(lambda at, step: at[int(step) if step.isdigit() else step], parents, document)[last] = (
        value
    )
    return document


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rows", []),
        ("rows", {}),
        ("rows.id", ""),
        ("rows.id", 7),
        ("rows.path", "a\0b"),
        ("rows.time", {"a": 1}),
        ("rows.time", [["at"]]),
        ("rows.timezone", "Paris"),
        ("rows.ahead", date(2024, 1, 1)),
        ("rows.ahead", "99999w"),
        ("target.positive", ["late"]),
        ("columns.size", {"range": [2, 1]}),
        ("sources.orders", {}),
        ("features.windows.0", {}),
        ("model.trials", True),
        ("model.goal", float("nan")),
        ("model", {"params": {"depth": 2**63}}),
        ("model.params", reduce(lambda inner, _: {"a": inner}, range(5000), {})),
        ("split.test", 5),
        ("policy.capacity", True),
        ("policy.capacity", 2**40),
        ("gate.rows", 10**5000),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_invalid_value_is_rejected_with_its_key(key, value):
    document = (
        merge_spec(FULL_SPEC, features={"windows": [value]})
        if key.endswith("0")
        else replace_key(key, value)
    )
    with pytest.raises(BadInput, match=f"^The spec, at {key}"):
        parse_spec(document)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "rows.*missing"),
        (b"[rows]\n[rows]\n", r"twice .* reads '\[rows\]'"),
        ("[rows]\nid =\u00a0'a'".encode(), r"line 2.*\\xa0"),
        ("[rows]".encode("utf-16"), "UTF-8"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, "not TOML"),
        (b"a = " + b"9" * 5000, "not TOML"),
    ],
    ids=range(6),
)
def test_malformed_file_is_rejected_with_its_cause(tmp_path, content, message):
    (path := tmp_path / "knownby.toml").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        parse_spec(read_spec_document(path))


def test_equivalent_representations_parse_equally():
    assert parse_spec(replace_key("split.test", "0.25")).split.test == 0.25
    assert parse_spec(replace_key("split.test", date(2024, 3, 1))).split.test == "2024-03-01"
    assert parse_spec(replace_key("policy.capacity", "1")).policy.top == 1
    assert parse_spec(replace_key("policy.capacity", np.int64(3))).policy.top == 3
    assert parse_spec(replace_key("policy.groups", ["crew", "crew"])).policy.groups == ("crew",)
    assert (
        parse_spec(read_spec_document(replace_key("rows.ahead", timedelta(days=2)))).rows.ahead
        == 2 * DAY
    )


EDGE_CASES = ["", "0", "1d", "at", "orders", "\0", "\ud800", time(1), datetime.max, timedelta.min]
VALUES = st.recursive(
    st.sampled_from(EDGE_CASES)
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(st.sampled_from(KEYS), VALUES)
@settings(max_examples=1500)
def test_any_value_is_rejected_or_round_trips_through_json(key, value):
    try:
        parsed = parse_spec(document := read_spec_document(replace_key(key, value)))
    except BadInput as error:
        assert error.cause.startswith("The spec")  # noqa: PT017
    else:
        assert repr(parse_spec(json.loads(json.dumps(document)))) == repr(parsed)


CALLS = st.builds(
    str.format,
    st.sampled_from(["{}({})", '"{}"({})', "`{}` ({})", "{}.x({})", "{}({}) OVER ()"]),
    st.sampled_from(
        [
            *("now", "current_date", "localtime", "random", "uuid", "read_csv", "columns", "avg"),
            *("lead", "last_value", "rank", "count", "array_agg", "median", "unnest"),
        ]
    ),
    st.sampled_from(["", "size", "*", "'rows.csv'"]),
)


@given(call=CALLS)
def test_sql_cannot_read_outside_its_row(tmp_path_factory, call):
    derived = {"derived": {"peek": call}}
    with pytest.raises(BadInput, match="peek"):
        make_project(
            tmp_path_factory.mktemp("sql"), JOBS, make_jobs(60), features=derived
        ).features()


def test_header_is_matched_to_the_column_name_in_a_filter(tmp_path):
    window = {"source": "past", "over": "2d", "where": "crew = 'north'", "name": "north"}
    sources = {"past": make_jobs(60).select("at", CREW="crew")}
    base = merge_spec(JOBS, sources={"past": {"time": "at"}}, features={"windows": [window]})
    process = run_cli("features", "--spec", write_project(tmp_path, base, make_jobs(60), sources))
    assert "north_count_2d" in process.stdout
