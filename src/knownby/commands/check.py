"""`check`: find skew and drift between any two tables, without a project."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knownby.checks.column_values import RowContext
from knownby.checks.inspection import inspect_table
from knownby.checks.mismatch import find_mismatches
from knownby.checks.profile import learn_profile
from knownby.durations import format_timestamp, parse_duration
from knownby.errors import BadInput
from knownby.execution.executor import map_threads
from knownby.findings import Finding, Status
from knownby.io.dtypes import cast_columns, infer_kind, to_strings
from knownby.io.periods import combine_time_columns
from knownby.io.sources import read_table, require_columns
from knownby.io.timestamps import TimeFormat, infer_day_first, infer_table_format, read_times
from knownby.io.zones import attach_zone, get_column_zone
from knownby.results.standalone import CheckResult, TableSizes, WindowCheck

STATUS_ORDER = ("fail", "warn", "pass", "skip")


@dataclass(frozen=True)
class InputTable:
    """One of the two tables, in time order, and how an error names it."""

    table: pl.DataFrame
    where: str
    time: pl.Series | None = None

    def take(self, rows: slice | pl.Series) -> InputTable:
        return InputTable(
            self.table[rows], self.where, None if self.time is None else self.time[rows]
        )


def check_tables(
    reference: Any,
    current: Any,
    *,
    time: str | Sequence[str] | None = None,
    window: str | int | timedelta | None = None,
    on: str | Sequence[str] | None = None,
) -> CheckResult:
    """Check `current` against `reference`, each a path or a frame.

    `time` names a column, or a date and an hour. `window` is a duration or a number of rows.
    With `on`, the rows that share that key are compared value by value.
    """
    times, keys = _to_names(time), _to_names(on)
    old, new = _read_tables((reference, current), times, keys)
    sizes = TableSizes(len(old.table), len(new.table))
    findings: list[Finding] = []
    if keys:
        old, new, findings = _match_keys(old, new, keys)
        check_rows = _make_value_check(old, new, keys)
    else:
        check_rows = _make_profile_check(old, new, times)

    parts = [] if window is None else _split_windows(new, window)
    checked = map_threads(check_rows, parts, "Checking windows" if parts else "")
    findings += _merge_findings(checked) if checked else check_rows(slice(None))
    windows = [
        WindowCheck(
            *_get_bounds(new, part), part.stop - part.start, _get_worst_status(found), found
        )
        for part, found in zip(parts, checked, strict=True)
    ]
    status = _get_worst_status(findings)
    return CheckResult(status != "fail", status, sizes, keys, findings, windows)


def _make_profile_check(
    old: InputTable, new: InputTable, times: list[str]
) -> Callable[[slice], list[Finding]]:
    profile = learn_profile(old.table.drop(times[:1]), RowContext(old.time))
    strings = [name for name, column in profile.columns.items() if column.kind != "number"]
    new = replace(new, table=cast_columns(new.table, keep=strings))

    def check_rows(rows: slice) -> list[Finding]:
        part = new.take(rows)
        return inspect_table(profile, part.table, RowContext(part.time))

    return check_rows


def _make_value_check(
    old: InputTable, new: InputTable, keys: list[str]
) -> Callable[[slice], list[Finding]]:
    names = _format_keys(new.table, keys)
    return lambda rows: find_mismatches(
        old.table[rows].drop(keys), new.table[rows], keys=names[rows]
    )


def _read_tables(origins: tuple[Any, Any], times: list[str], keys: list[str]) -> list[InputTable]:
    if len(times) > 2:
        raise BadInput("time takes one column, or a date and an hour.")
    sides = []
    for origin, role in zip(origins, ("The reference", "The current table"), strict=True):
        where = str(origin) if isinstance(origin, str | Path) else role
        sides.append(InputTable(read_table(origin, names=[*times, *keys]), where))
        require_columns(sides[-1].table, [*times, *keys], where)
    if not times:
        return sides
    time_format = infer_table_format([side.table[times[0]] for side in sides], TimeFormat())
    return [_sort_by_time(side, times, time_format) for side in sides]


def _sort_by_time(side: InputTable, times: list[str], time_format: TimeFormat) -> InputTable:
    column, hours = combine_time_columns([side.table[name] for name in times], side.where)
    timestamps = read_times(column, time_format, source_name=side.where, hours=hours)
    if timestamps.has_nulls():
        raise BadInput(
            f"{side.where} has no '{column.name}' in row {timestamps.is_null().arg_true()[0] + 1}.",
            "Fill in the missing times, or remove those rows.",
        )
    side = replace(side, time=attach_zone(timestamps, get_column_zone(column) or "UTC"))
    if timestamps.is_sorted():
        return side
    return side.take(pl.Series(np.argsort(timestamps.to_numpy(), kind="stable")))


def _match_keys(
    old: InputTable, new: InputTable, keys: list[str]
) -> tuple[InputTable, InputTable, list[Finding]]:
    """Return the rows whose key is on both sides, aligned, and a finding for those that are not."""
    time_format = TimeFormat(
        day_first=infer_day_first(s.table[key] for s in (old, new) for key in keys)
    )
    timed = [key for key in keys if {infer_kind(s.table[key]) for s in (old, new)} == {"time"}]

    def index_keys(side: InputTable, index: str) -> pl.DataFrame:
        frame = pl.DataFrame(
            [
                read_times(column, time_format, source_name=side.where)
                if column.name in timed
                else to_strings(column)
                for column in side.table.select(keys)
            ]
        )
        if (repeats := frame.is_duplicated()).any():
            raise BadInput(
                f"{side.where} has more than one row for "
                f"{_format_keys(side.table.filter(repeats), keys)[0]}.",
                "Give --on the columns that together tell rows apart.",
            )
        return frame.rename(lambda key: f"key {key}").with_row_index(index)

    left, right = index_keys(old, "old"), index_keys(new, "new")
    pairs = right.join(left, on=left.columns[1:], how="full", nulls_equal=True).sort("new", "old")
    findings = []
    for side, own, other, lacks in (
        (old, "old", "new", "current"),
        (new, "new", "old", "reference"),
    ):
        if len(alone := pairs.filter(pl.col(other).is_null())[own]):
            message = (
                f"The {lacks} table lacks {len(alone):,} of the other's {len(side.table):,} keys, "
                f"such as {_format_keys(side.table[alone[:1]], keys)[0]}. Look for a join "
                "that drops rows, or keys that are spelled differently."
            )
            findings.append(Finding("mismatch", "fail", keys[0], message))
    both = pairs.drop_nulls(["old", "new"])
    return old.take(both["old"]), new.take(both["new"]), findings


def _format_keys(table: pl.DataFrame, keys: list[str]) -> pl.Series:
    parts = (pl.lit(f"{key} ") + pl.lit(to_strings(table[key])).fill_null("empty") for key in keys)
    return pl.select(pl.concat_str(parts, separator=", ")).to_series()


def _split_windows(side: InputTable, window: str | int | timedelta) -> list[slice]:
    """Return windows counted from the first row, without the empty ones."""
    rows, counted = len(side.table), str(window).strip().lstrip("-").isdecimal()
    length = int(str(window)) if counted else parse_duration(window)
    if length <= 0:
        raise BadInput(f"A window of {window} is empty.", "Give one such as 7d, or 1000 rows.")
    if counted:
        starts = list(range(0, rows, length))
    elif side.time is None:
        fix = "Name the time column with --time, or give the window as a number of rows."
        raise BadInput(f"A window of {window} needs the rows' times.", fix)
    else:
        timestamps = side.time.dt.epoch("us").to_numpy()
        starts = np.flatnonzero(
            np.diff((timestamps - timestamps[:1]) // length, prepend=-1)
        ).tolist()
    return [slice(start, end) for start, end in pairwise([*starts, rows])]


def _get_bounds(side: InputTable, rows: slice) -> tuple[str | int, str | int]:
    """Return a window's first and last time, or else its first and last row number."""
    if side.time is None:
        return rows.start + 1, rows.stop
    first, last = side.time[[rows.start, rows.stop - 1]].dt.epoch("us")
    return format_timestamp(first), format_timestamp(last)


def _merge_findings(windows: list[list[Finding]]) -> list[Finding]:
    """Return, for each check and column, the latest of its worst findings."""
    by_check: dict[tuple[str, str | None], dict[int, Finding]] = {}
    for number, findings in enumerate(windows, 1):
        for finding in findings:
            by_check.setdefault((finding.code, finding.column), {})[number] = finding
    merged = []
    for found in by_check.values():
        status = _get_worst_status(list(found.values()))
        numbers = [number for number, finding in found.items() if finding.status == status]
        finding = found[numbers[-1]]
        if status in ("fail", "warn") and len(windows) > 1:
            where = f"In window {numbers[-1]} of {len(windows)}"
            if numbers[1:]:
                where += f", and {len(numbers) - 1} before it from window {numbers[0]} on"
            finding = replace(finding, message=f"{finding.message} ({where}.)")
        merged.append(finding)
    return merged


def _get_worst_status(findings: list[Finding]) -> Status:
    return min((finding.status for finding in findings), key=STATUS_ORDER.index, default="skip")


def _to_names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given or ()))
