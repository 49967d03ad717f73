from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from knownby.durations import (
    DAY,
    HOUR,
    MAX_DURATION,
    MINUTE,
    describe_duration,
    format_duration,
    parse_duration,
)
from knownby.errors import BadInput


@pytest.mark.parametrize(
    ("value", "duration"),
    [("30m", 30 * MINUTE), ("1.5 h", 90 * MINUTE), ("2w", 14 * DAY), (0, 0), (timedelta(1), DAY)],
)
def test_durations_are_parsed(value, duration):
    assert parse_duration(value) == duration


@pytest.mark.parametrize("value", ["1M", "7", 8, "-1d", "", "1.5mo", "9999w", timedelta(-1), False])
def test_invalid_durations_are_rejected(value):
    with pytest.raises(BadInput):
        parse_duration(value)


@given(st.integers(0, MAX_DURATION))
@example(1)
@example(MAX_DURATION - 1)
def test_a_formatted_duration_round_trips(duration):
    assert parse_duration(format_duration(duration)) == duration


def test_durations_are_formatted_for_names_and_messages():
    assert [format_duration(n) for n in (14 * DAY, 36 * HOUR, 1_500_000)] == ["14d", "36h", "1.5s"]
    assert [describe_duration(n) for n in (84 * HOUR, HOUR, 5e6)] == [
        "3.5 days",
        "1 hour",
        "5 seconds",
    ]


@given(st.text("0123456789.-e wdhmsM\u0663\u00b2\n") | st.text() | st.floats() | st.integers())
@settings(max_examples=300)
def test_any_value_is_a_duration_or_bad_input(value):
    with suppress(BadInput):
        assert 0 <= parse_duration(value) <= MAX_DURATION
