"""The result of one check on one column, and the formatting of values in its message."""

from knownby.findings import Status

type Verdict = tuple[Status, str] | None
"""A status and its message, or None if the check does not apply to the column."""

PASS: Verdict = ("pass", "")
SKIP: Verdict = ("skip", "")
MIN_ROWS = 20  # The smallest sample for a test of a distribution or of run lengths.
FAIL_FRACTION = 0.2  # Invalid or missing values on more of the rows indicate a broken feed.


def is_failure(verdict: Verdict) -> bool:
    return verdict is not None and verdict[0] == "fail"


def format_value(value: float | str) -> str:
    if isinstance(value, str):
        return f"`{value[:60]}`"
    return f"{value:z,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:z.4g}"


def format_list(strings: list[str]) -> str:
    remainder = f" and {len(strings) - 3:,} more" if len(strings) > 3 else ""
    return ", ".join(map(format_value, strings[:3])) + remainder
