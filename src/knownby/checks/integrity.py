"""Checks of a dataset before a fit: duplicates, chronology, invalid numbers and label coverage."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from knownby import clock
from knownby.data.columns import KNOWN, LABEL, TIME
from knownby.data.dataset import Dataset
from knownby.data.frequency import infer_frequency
from knownby.data.identity import get_key_columns
from knownby.data.labels import Labels
from knownby.durations import describe_duration, format_timestamp
from knownby.findings import Finding
from knownby.io.dtypes import infer_kind, to_floats

MAX_RECORDS_COMPARED = 5_000_000  # Duplicates are searched among a table's last records.


def check_integrity(data: Dataset, labels: Labels) -> list[Finding]:
    """Check the chronology and the pending labels, then the data quality."""
    pending = _check_pending(labels), *_report_selective_labels(data, labels)
    return [*_check_chronology(data), *pending, *check_data_quality(data)]


def check_data_quality(data: Dataset) -> list[Finding]:
    """Run the checks that precede every fit and test."""
    checks = _check_ids, _check_duplicates, _check_numbers, _check_future_times
    findings = [finding for check in checks for finding in check(data)]
    return [*findings, *check_label_coverage(data), *_report_placeholders(data)]


def check_label_coverage(data: Dataset) -> Iterator[Finding]:
    """Report rows that are excluded because of a gap in the label source, or a late record."""
    if len(time := data.time[data.incomplete]):
        message = (
            f"{len(time):,} of {data.rows.height:,} rows, between {format_timestamp(time[0])} and"
            f" {format_timestamp(time[-1])}, have no label and are excluded from fits and scores:"
            " their horizon is before the source's first record, or in an unusually long gap."
            " Restore the events, or set the source's max_age if the gap is real."
        )
        yield Finding("label_coverage", "warn", data.spec.target.source, message)
    if count := int(data.written_late.sum()):
        message = (
            f"{count:,} of {data.rows.height:,} rows are excluded from fits and scores: their first"
            " record was written after their time, or already held the label."
        )
        yield Finding("written_late", "warn", data.spec.rows.updated_at, message)


def _check_ids(data: Dataset) -> Iterator[Finding]:
    if (name := data.spec.rows.id) is None:
        return
    ids = data.rows[name].drop_nulls()
    if len(duplicates := ids.filter(~ids.is_first_distinct())):
        message = (
            f"{len(duplicates):,} rows repeat an earlier id, such as {duplicates[0]}. Remove the"
            " duplicates, or set updated_at under [rows] if the table is a change log."
        )
        yield Finding("duplicate_id", "fail", name, message)
    else:
        yield Finding("duplicate_id", "pass", name, "Each id occurs once.")


def _check_chronology(data: Dataset) -> Iterator[Finding]:
    column = data.spec.target.known_at
    if column and (count := np.sum(data.rows[KNOWN].to_numpy() == data.time + clock.INSTANT)):
        message = (
            f"{count:,} labels are dated no later than their own row, and count as known just"
            " after it. If that is many, check the time zone."
        )
        yield Finding("chronology", "warn", column, message)
    times = data.rows[TIME].unique(maintain_order=True).to_numpy()
    if len(gaps := np.diff(times)) < 2:
        return
    if gaps.max() > max(20 * np.quantile(gaps, 0.99), (times[-1] - times[0]) / 20):
        duration, start = describe_duration(gaps.max()), format_timestamp(times[gaps.argmax()])
        message = f"No rows for {duration} after {start}. Check for lost rows or placeholder dates."
        yield Finding("chronology", "warn", None, message)
    else:
        yield Finding("chronology", "pass", None, "The rows have no long gap.")


def _check_pending(labels: Labels) -> Finding:
    pending, immature = int((~labels.known).sum()), int((labels.known & ~labels.mature).sum())
    message = f"{pending:,} of {len(labels.y):,} labels are pending, and in no fit or score."
    if immature:
        message += f" {immature:,} more are known but not mature, and would bias a score."
    is_high = pending + immature > len(labels.y) / 10
    return Finding("pending", "warn" if is_high else "pass", None, message)


def _report_selective_labels(data: Dataset, labels: Labels) -> Iterator[Finding]:
    if labels.is_selective:
        immature_count = (labels.known & ~labels.mature).sum()
        message = (
            f"The inputs predict the label delay, so {immature_count:,} known"
            " labels are excluded from fits and fold scores: another outcome of those rows could"
            " still have been pending."
        )
        yield Finding("selective_labels", "warn", data.spec.target.known_at, message)


def _check_duplicates(data: Dataset) -> Iterator[Finding]:
    """Report identical records, and repeated timestamps in a regular series."""
    spec, rows = data.spec, data.rows
    tables: dict[str | None, pl.DataFrame] = {} if spec.is_panel else {None: rows}
    tables |= {name: events.sample for name, events in data.sources.items()}
    for source, table in tables.items():
        if count := _count_duplicates(table):
            message = (
                f"{count:,} {'events' if source else 'rows'} are exact duplicates, and each one"
                " counts. Remove them if an export or a join repeated them"
                f"{f', or set id under [sources.{source}]' if source else ''}."
            )
            yield Finding("duplicate_row", "warn", source, message)
    keys = rows.select(TIME, *spec.entity_columns)
    # In a series, few timestamps repeat. In a table of dated cases, many do.
    if spec.is_panel or not 0 < (count := _count_duplicates(keys)) < rows.height / 4:
        return
    if infer_frequency(keys.unique(), spec.entity_columns).is_regular:
        time, *entity = keys.filter(keys.is_duplicated()).row(0)
        message = (
            f"{count:,} rows of a regular series repeat the time of another, such as"
            f" {' of '.join([format_timestamp(time), *map(str, entity)])}. Keep one row for each,"
            " or set id and updated_at under [rows] if they are corrections."
        )
        yield Finding("duplicate_time", "warn", spec.rows.time[0], message)


def _count_duplicates(table: pl.DataFrame) -> int:
    hashes = np.sort(table.tail(MAX_RECORDS_COMPARED).hash_rows().to_numpy())
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def _check_numbers(data: Dataset) -> Iterator[Finding]:
    """Report infinite values, and text in numeric columns."""
    spec = data.spec
    names = (n for n in (*data.inputs, *spec.late_columns) if spec.get_column(n).use is not False)
    columns = {name: data.rows[name] for name in names if name not in get_key_columns(spec)}
    columns |= {spec.target.column: data.rows[LABEL]} if spec.target.column else {}
    for source, events in data.sources.items():
        keys = {*spec.get_join_keys(source), spec.sources[source].id}
        columns |= {f"{source}.{c.name}": c for c in events.sample if c.name not in keys}
    for name, column in columns.items():
        is_text = column.dtype == pl.String
        if column.dtype.is_float():
            invalid = column.filter(column.is_infinite())
        elif is_text and (spec.get_column(name).kind or infer_kind(column)) == "number":
            invalid = column.filter(to_floats(column).is_null()).drop_nulls()
        else:
            continue
        if count := len(invalid):
            message = (
                f"{count:,} values, such as '{invalid[0]}', are not finite numbers, and are"
                " treated as missing."
            )
            yield Finding("not_a_number", "warn", name, message)


def _check_future_times(data: Dataset) -> Iterator[Finding]:
    for source, count in data.future_counts.items():
        if count:
            message = (
                f"{count:,} {'events' if source else 'rows'} are dated in the future, and are"
                " excluded until then. Correct their time if it is mistyped."
            )
            yield Finding("future_time", "warn", source, message)


def _report_placeholders(data: Dataset) -> Iterator[Finding]:
    for placeholder in data.placeholders:
        name = ".".join(filter(None, (placeholder.source, placeholder.column)))
        message = f"{placeholder.text} looks like a placeholder, and is treated as missing."
        if not (placeholder.source or placeholder.is_date):
            message += " If it is valid, set a range that includes it under [columns]."
        yield Finding("placeholder", "warn", name, message)
