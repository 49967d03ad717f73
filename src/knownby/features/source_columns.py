"""Decide how automatic features use each column of a source, and report those left out."""

from dataclasses import dataclass, field

import polars as pl

from knownby.data.dataset import Dataset
from knownby.data.frequency import is_time_proxy
from knownby.features.integer_keys import is_integer_key
from knownby.findings import Finding
from knownby.io.dtypes import infer_kind, to_strings
from knownby.spec.schema import Spec

MAX_CATEGORIES = 8
MAX_FREQUENT_CATEGORIES, MIN_CATEGORY_FRACTION = 3, 0.05  # Of a column with more categories.
MAX_COLUMNS = 12
SAMPLE_SIZE = 500_000
_KIND_SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class SourceColumns:
    numbers: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    """The identifiers and the categories with many values. Their distinct values are counted."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    """For each column, the values whose events are counted separately."""
    findings: list[Finding] = field(default_factory=list)


def classify_source_columns(data: Dataset, source: str) -> SourceColumns:
    """Classify the columns of `source`. Declared ones come first, and have no MAX_COLUMNS."""
    spec, events, result = data.spec.sources[source], data.sources[source].sample, SourceColumns()
    skipped = {*data.spec.get_join_keys(source), spec.id}
    skipped |= {name for name, column in spec.columns.items() if column.use is False}
    windows = (window for window in data.spec.features.windows if window.source == source)
    declared = {window.column for window in windows}
    names = [name for name in events.columns if name not in skipped and not name.startswith("__")]
    used_count = 0
    for name in sorted(names, key=lambda name: name not in spec.columns):
        if used_count >= MAX_COLUMNS and name not in spec.columns:
            reason: str | None = f"Only {MAX_COLUMNS} columns are used. Set use = true"
        else:
            reason = _add_column(result, data, source, name)
        used_count += reason is None
        if reason and name not in declared:
            table = f"[sources.{source}.columns.{name}]"
            message = f"No feature reads it. {reason}, or use = false, under {table}."
            result.findings.append(Finding("unused_column", "warn", f"{source}.{name}", message))
    return result


def _add_column(result: SourceColumns, data: Dataset, source: str, name: str) -> str | None:
    """Add the column `name` to `result`, or return why not, and the key that settles it."""
    events, declared = data.sources[source].sample, data.spec.sources[source].get_column(name)
    column = events[name].gather_every(1 + events.height // SAMPLE_SIZE).drop_nulls()
    distinct_count = column.n_unique()
    if distinct_count < 2 and not (declared.use and distinct_count):
        return f"It has {'one' if distinct_count else 'no'} value in training. Fill it"
    kind = declared.kind or infer_kind(column.gather_every(1 + len(column) // _KIND_SAMPLE_SIZE))
    if kind in {"time", "text"}:
        return f"It holds {'times' if kind == 'time' else 'free text'}. Set another kind"
    if kind == "number" and not declared.kind:
        if name in _list_declared_keys(data.spec) or is_integer_key(column):
            kind = "key"
        elif not declared.use and is_time_proxy(events, name):
            if column.dtype.is_float():
                return "It rises or falls with time, like a counter. Set use = true"
            kind = "key"  # A serial number, such as that of an order.
    if kind == "number":
        result.numbers.append(name)
        return None
    if distinct_count == len(column) > MAX_CATEGORIES and not (declared.use or declared.kind):
        return "Each event has its own value, so it adds nothing to the counts. Set kind"
    if kind == "category":
        counts = column.rename("value").value_counts()
        counts = (
            counts.group_by(to_strings(counts["value"])).agg(pl.col("count").sum()).drop_nulls()
        )
        if counts.height <= MAX_CATEGORIES:
            result.categories[name] = sorted(counts["value"])
            return None
        frequent = counts.filter(pl.col("count") >= MIN_CATEGORY_FRACTION * len(column))
        top = frequent.sort("count", "value", descending=True).head(MAX_FREQUENT_CATEGORIES)
        result.categories[name] = sorted(top["value"])
    result.keys.append(name)
    return None


def _list_declared_keys(spec: Spec) -> set[str | None]:
    """Return the names that the spec uses as a key of any table."""
    joined = (key for source in spec.sources for key in spec.get_join_keys(source))
    declared = (name for name, column in spec.columns.items() if column.kind == "key")
    return {spec.rows.id, *(spec.rows.entity_names or ()), *joined, *declared}
