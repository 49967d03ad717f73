"""Check a batch on windows of fixed sizes, so that its verdict does not depend on its own size.

Each window ends with the batch's newest row. Short ones show a fault at the end of a large batch
undiluted, and long ones extend a small batch with the rows that precede it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.checks.column_values import RowContext
from knownby.checks.inspection import inspect_table
from knownby.checks.profile import Profile
from knownby.data.columns import TIME
from knownby.findings import Finding

MIN_WINDOW_ROWS = 24
CONTEXT_ROWS = 384
"""A smaller batch is extended to this many rows."""
MIN_FRACTION = 0.05
"""Of a window's rows. A large batch always has a few unusual values."""
VALUE_CODES = frozenset({"missing_rate", "not_a_number", "unknown_word", "out_of_range"})
"""Checks that a single row can trigger."""


@dataclass(frozen=True)
class WindowFindings:
    findings: list[Finding]
    failed_rows: dict[Finding, int]
    """For each failure, the size of the smallest window that shows it."""


def inspect_batch(
    profile: Profile,
    rows: pl.DataFrame,
    history: pl.DataFrame,
    get_context: Callable[[pl.DataFrame], RowContext],
) -> WindowFindings:
    """Check `rows`, which follow `history`. Both are in time order."""
    own = inspect_table(profile, rows, get_context(rows), MIN_FRACTION)
    table = pl.concat([history, rows[history.columns]], how="vertical_relaxed")
    reported = {(f.code, f.column) for f in own if f.status in {"warn", "fail"}}
    failures: dict[str | None, Finding] = {f.column: f for f in own if f.status == "fail"}
    sizes, longest = dict[str | None, int](), own
    for size in _list_window_sizes(table, rows.height):
        window, is_extended = table.tail(size), size > rows.height
        found = own
        if size != rows.height:
            found = inspect_table(profile, window, get_context(window), MIN_FRACTION)
        longest = found if is_extended else longest
        for finding in (f for f in found if f.status == "fail" and f.column not in sizes):
            if not is_extended or _is_ongoing(finding, rows, reported):
                if is_extended or size < rows.height:
                    message = f"In the newest {size:,} rows, {finding.message}"
                    failures.setdefault(finding.column, replace(finding, message=message))
                sizes[finding.column] = size
    # A warning must hold for the batch and for the longest window, which averages out noise.
    confirmed = {(f.code, f.column) for f in longest if f.status in {"warn", "fail"}}
    others = [
        f
        for f in own
        if f.column is None
        or f.status == "fail"
        or (f.column not in failures and (f.status != "warn" or (f.code, f.column) in confirmed))
    ]
    findings = list(dict.fromkeys([*failures.values(), *others]))
    return WindowFindings(findings, {f: sizes.get(c, rows.height) for c, f in failures.items()})


def _list_window_sizes(table: pl.DataFrame, row_count: int) -> Iterator[int]:
    """Yield ascending sizes. No window splits a timestamp, whose rows may be sorted by a column."""
    time, limit = table[TIME].to_numpy(), max(row_count, CONTEXT_ROWS)
    targets = [size for power in range(12) if (size := MIN_WINDOW_ROWS * 4**power) <= limit]
    starts = time.searchsorted(time[np.maximum(len(time) - np.array(targets), 0)])
    sizes = {*(len(time) - starts).tolist(), row_count}
    yield from sorted(size for size in sizes if size <= row_count or row_count < CONTEXT_ROWS)


def _is_ongoing(
    failure: Finding, rows: pl.DataFrame, reported: set[tuple[str, str | None]]
) -> bool:
    """Return whether `rows` share the `failure` of a longer window. They may be repaired."""
    if failure.code == "stuck":
        changes = rows[str(failure.column)].rle_id().max()
        return isinstance(changes, int) and changes <= rows.height / 10
    if failure.code in VALUE_CODES and (failure.code, failure.column) not in reported:
        return False
    return rows.height < MIN_WINDOW_ROWS
