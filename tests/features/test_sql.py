from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_series_equal

from knownby.data import sql
from knownby.errors import BadInput
from knownby.io.dtypes import to_floats

FRAME = pl.DataFrame(
    {
        "a": [3.0, None, -1.0],
        "n": [1, 0, 2],
        "b": ["select", "x", None],
        "t": [datetime(2024, 3, day) for day in (1, 2, 3)],
        'now "$" --': [1, 2, 3],
    }
)


def evaluate_sql(text, frame=FRAME):
    return sql.evaluate_sql(text, frame, "[baselines] rule")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("CASE WHEN a > 0 THEN a * 2 ELSE n END", [6, 0, 2]),
        ("b IN ('select', '/* $ --')", [True, False, None]),
        ("EXTRACT(DAY FROM t)", [1, 2, 3]),
        (sql.quote_identifier('now "$" --'), [1, 2, 3]),
        ("1", [1, 1, 1]),
    ],
)
def test_sql_computes_from_its_own_row(text, values):
    assert evaluate_sql(text).to_list() == values


@pytest.mark.parametrize(
    "text",
    [
        "a - AVG(a)",
        "LEAD(a) OVER (ORDER BY t)",
        "ROW_NUMBER() OVER ()",
        "COUNT(*)",
        "a = ANY(a)",
        "RANDOM()",
        "t < NOW()",
        "t < current_date",
        't < "now"()',
        "t < `current_date` ()",
        "t < now.x()",
        't < "now".x()',
        "COLUMNS('a')",
        "a IN (SELECT a FROM read_csv('{file}'))",
        "a IN (FROM read_csv('{file}'))",
        "a /* ' */ IN (SELECT a FROM read_csv('{file}')) /* ' */",
        "b = $$'$$ OR a IN (SELECT a FROM read_csv('{file}')) OR b = $$'$$",
        "b = E'\\'' OR a IN (SELECT a FROM read_csv('{file}')) OR b = E'\\''",
    ],
)
def test_sql_cannot_see_other_rows_files_or_the_wall_clock(text, tmp_path):
    (tmp_path / "a.csv").write_text("a\n3.0\n")
    with pytest.raises(BadInput, match=r"is not allowed|reads other rows"):
        evaluate_sql(text.format(file=tmp_path / "a.csv"))


@pytest.mark.parametrize(
    "text", ["", "a +", "CAST(b AS INT)", "[1, 2]", "(" * 999 + "a" + ")" * 999, "a+" * 9999 + "a"]
)
def test_invalid_sql_names_its_spec_key(text):
    with pytest.raises(BadInput, match=r"^\[baselines\] rule: "):
        evaluate_sql(text)


@pytest.mark.parametrize("text", ["a" + "+a" * 500, "NULLIF(" * 25 + "a" + ", 1)" * 25])
def test_sql_that_would_take_minutes_to_parse_is_refused(text):
    with pytest.raises(BadInput, match="Split it"):
        evaluate_sql(text)


def test_a_long_case_is_allowed():
    cases = " ".join(f"WHEN n = {n} THEN {n} + 1" for n in range(200))
    assert evaluate_sql(f"CASE {cases} END").to_list() == [2, 1, 3]


def test_a_long_chain_is_allowed():
    assert evaluate_sql("a" + " + a" * 99).to_list() == [300, None, -100]


def test_equivalent_unicode_strings_are_equal():
    frame = pl.DataFrame({"b": ["K\u00f6ln Hbf", "Ko\u0308ln\u00a0Hbf", "Koln Hbf"]})
    for string in frame["b"][:2]:
        assert evaluate_sql(f"b = '{string}'", frame).to_list() == [True, True, False]


def test_a_misspelled_column_gets_a_suggestion():
    with pytest.raises(BadInput, match="Did you mean 'amount'"):
        sql.list_column_names("amout > 1", "where", among=["amount"])


ATOMS = st.sampled_from(["a", "n", "b", "t", "0", "-1", "1e400", "'x'", "NULL", "INTERVAL '1 day'"])
FORMS = st.sampled_from(
    [
        *(
            f"({{}} {operator} {{}})"
            for operator in ("+", "/", "%", "||", "<", "AND", "LIKE", "&", "//")
        ),
        *(f"{name}({{}}, {{}})" for name in ("COALESCE", "ROUND", "LEFT", "POW", "NULLIF", "CORR")),
        *(f"{name}({{}})" for name in ("SUM", "LAST", "LN", "UPPER", "UNNEST", "-", "NOT ")),
        *(f"CAST({{}} AS {name})" for name in ("INT", "TEXT", "DATE", "TIME", "DECIMAL", "BYTEA")),
        "({} IN ({}))",
        "(MAX({}) OVER (PARTITION BY {}))",
        "[{}, {}]",
        "{}'{}",
    ]
)
EXPRESSIONS = st.recursive(
    ATOMS, lambda inner: st.builds(str.format, FORMS, inner, inner), max_leaves=5
)


@given(EXPRESSIONS | st.text("an1 '\"`\\()[].,:*-\0é", max_size=8))
@example("-1 // NULL")
@settings(max_examples=600)
def test_any_sql_is_bad_input_or_is_independent_of_other_rows(text):
    try:
        together = evaluate_sql(text)
        alone = pl.concat([evaluate_sql(text, FRAME[row]) for row in range(FRAME.height)])
    except BadInput:
        return
    assert_series_equal(to_floats(together), to_floats(alone))


@pytest.mark.parametrize(
    "text",
    [
        "x / y > 0.5",
        "n / m > 0.5",
        "x % y < 9",
        "n % m < 9",
        "LN(x - 1) < 9",
        "SQRT(x - 1.5) > 0",
        "CASE WHEN y >= 0 THEN 1.0 / m END > 0",
        "NOT (x / y > 9)",
        "raw > 0",
    ],
)
def test_a_non_finite_intermediate_is_null(text):
    frame = pl.DataFrame(
        {"x": [0.0, 1, 2], "y": [0.0, 0, 1], "n": [0, 1, 2], "m": [0, 0, 1]}
        | {"raw": [float("nan"), float("inf"), 1]}
    )
    assert evaluate_sql(text, frame).to_list() == [None, None, True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("EXTRACT(hour FROM t)", 22),
        ("EXTRACT(day FROM CAST(t AS date))", 9),
        ("t >= DATE '2024-03-10'", False),
        ("t = TIMESTAMP '2024-03-09 22:00:00'", True),
        ("t BETWEEN DATE '2024-03-09' AND DATE '2024-03-10'", True),
        ("t = TIMESTAMPTZ '2024-03-09 22:00:00'", True),
        ("t = TIMESTAMPTZ '2024-03-10 08:30:00+05:30'", True),
        ("CAST(t AS date) = DATE '2024-03-09'", True),
        ("EXTRACT(EPOCH FROM t)", 1710039600),
        ("(EXTRACT(EPOCH FROM due) - EXTRACT(EPOCH FROM t)) / 3600", 23),
        ("due - t", timedelta(hours=23)),
        ("t + INTERVAL '1 day' = due", True),
        ("t + INTERVAL '23 hours' = due", True),
        ("CAST(t AS timestamptz) = t", True),
        ("COALESCE(t, due) < due", True),
    ],
)
def test_dates_are_local_and_differences_are_elapsed_time(text, expected):
    time, due = (datetime(2024, 3, day, 22, tzinfo=ZoneInfo("America/New_York")) for day in (9, 10))
    assert evaluate_sql(text, pl.DataFrame({"t": [time], "due": [due]})).item() == expected
