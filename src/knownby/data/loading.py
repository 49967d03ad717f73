"""Load the tables of a spec into a Dataset, with the time and arrival time of each record."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Mask, Times
from knownby.data import changelog
from knownby.data.archive import Archive
from knownby.data.column_types import list_string_columns, read_column_types
from knownby.data.columns import LABEL, TIME, WRITTEN, WRITTEN_LATE, get_arrival_column
from knownby.data.dataset import Dataset
from knownby.data.entity_key import add_entity_key
from knownby.data.event_loading import load_events, make_since, open_events
from knownby.data.events import Events, find_last_time
from knownby.data.identity import get_key_columns
from knownby.data.panel import MAX_SAMPLE_ENTITIES, list_row_times, make_panel
from knownby.data.raw_table import RawTable
from knownby.data.series import prepare_series
from knownby.data.table_reading import (
    VERBATIM_KINDS,
    TableInputs,
    make_read_options,
    read_raw_table,
)
from knownby.durations import HOUR
from knownby.errors import BadInput, suggest_name
from knownby.io.dtypes import cast_columns
from knownby.io.options import KeyFilter, ReadOptions
from knownby.io.sources import Frame, Source, open_source, require_columns
from knownby.io.timestamps import TimeFormat
from knownby.spec.code_references import has_user_code
from knownby.spec.schema import Spec

MAX_WRITE_LATENCY = HOUR
"""A log's first record counts as on time if it is written this soon after the cutoff."""


@dataclass(frozen=True)
class RecentPeriod:
    """What service reads. Features that need more history get it from `Dataset.archive`."""

    start: int
    """Events are read from this time on, and rows also if their label arrives from then on."""
    since: int
    """A panel has the rows from this time on, and at least those of two cutoffs."""
    may_sample: bool = False
    """Whether a large panel may be sampled, as it always is without a recent period."""
    complete_sources: frozenset[str] = frozenset()
    """The sources that are read in full, since most rows would need their archive."""
    strings: frozenset[str] = frozenset()
    """The columns that stay text, even if they hold only numbers in this period."""


type EventCache = dict[tuple[str, str, int | None], Events]
"""By the text of a spec, a source's name and the start. It is valid for one `TableInputs`."""


def load_dataset(
    spec: Spec,
    inputs: TableInputs,
    as_of: int | None = None,
    recent: RecentPeriod | None = None,
    cache: EventCache | None = None,
) -> Dataset:
    """Load everything known by `as_of`, which defaults to the newest past time or arrival."""
    for name in inputs.sources.keys() - spec.sources.keys():
        raise BadInput(f"The spec has no [sources.{name}].", suggest_name(name, spec.sources))
    _validate_late_columns(spec)
    starts, cache = _choose_starts(spec, inputs, recent), {} if cache is None else cache
    table = _read_spec_rows(spec, inputs, starts.get(None))
    if table.frame.is_empty() and starts.pop(None, None) is not None:
        table = _read_spec_rows(spec, inputs)
    if table.frame.is_empty():
        raise BadInput(f"{table.name} has no rows.", "Check path or query under [rows].")
    require_columns(table.frame, _list_row_columns(spec), table.name)
    sources, has_many_keys = {}, spec.is_panel and table.frame.height > MAX_SAMPLE_ENTITIES
    for name in spec.sources:
        if (key := (repr(spec), name, starts.get(name))) not in cache:
            cache[key] = load_events(
                spec, name, inputs, table.time_format, starts.get(name), has_many_keys=has_many_keys
            )
        sources[name] = cache[key]
    if recent and None not in starts:
        recent = replace(recent, strings=frozenset())
    data = _build_dataset(spec, inputs, table, sources, as_of, recent)
    if not (recent and starts):
        return data
    read = partial(_read_archive, data, inputs, recent)
    return replace(data, archive=Archive(recent.start, frozenset(starts), read))


def _choose_starts(
    spec: Spec, inputs: TableInputs, recent: RecentPeriod | None
) -> dict[str | None, int]:
    """Return the start of each table that is read in part. None names the rows."""
    if not recent:
        return {}
    names = [name for name in spec.sources if name not in recent.complete_sources]
    tables: list[str | None] = [n for n in names if open_events(spec, n, inputs).can_filter]
    # A log's rows take their time from their first record, and a series is smoothed from its start.
    if not (spec.is_panel or spec.forecast or spec.rows.updated_at):
        tables += [None] if _open_rows(spec, inputs).can_filter else []
    return dict.fromkeys(tables, recent.start)


def _build_dataset(
    spec: Spec,
    inputs: TableInputs,
    table: RawTable,
    sources: Mapping[str, Events],
    as_of: int | None,
    recent: RecentPeriod | None,
) -> Dataset:
    panel = schedule = None
    types = read_column_types(inputs.rows) if has_user_code(spec) else {}
    if spec.is_panel:
        as_of = _find_newest_time([], sources, inputs.now) if as_of is None else as_of
        times = list_row_times(spec, as_of)
        if recent:  # A frequency needs two times.
            times = times[times >= min(recent.since, times[-2:][0])]
        panel = make_panel(spec, _parse_entities(spec, table), times, table.name)
        panel = panel.draw_sample(spec.rows.sample) if not recent or recent.may_sample else panel
        records = panel.build_rows()
    else:
        strings = {*list_string_columns(types), *(recent.strings if recent else ())}
        records = _parse_records(spec, table, strings)
        if spec.forecast:
            if not records[LABEL].count():
                cause = f"{table.name}: '{spec.target.column}' is empty in every row."
                raise BadInput(cause, "A forecast needs a history of labels.")
            records, schedule = prepare_series(records, spec)
        arrivals = map(get_arrival_column, Dataset.get_arrival_specs(spec))
        timestamps = [records[c] for c in (TIME, WRITTEN, *arrivals) if c in records.columns]
        as_of = _find_newest_time(timestamps, sources, inputs.now) if as_of is None else as_of
    present = max(inputs.now, as_of)
    due_until = clock.compute_due_until(present, spec.rows.ahead, spec.rows.timezone)
    future_counts: dict[str | None, int] = {
        None: int((records[TIME] > due_until).sum()),
        **{name: events.count_after(present) for name, events in sources.items()},
    }
    data = Dataset.from_records(spec, records, sources, as_of, table.time_format)
    return replace(
        data, future_counts=future_counts, schedule=schedule, column_types=types, panel=panel
    )


def _read_archive(
    data: Dataset,
    inputs: TableInputs,
    recent: RecentPeriod,
    table: str | None,
    keys: KeyFilter | None,
) -> Dataset:
    """Return the `recent` dataset with all history of `table`, at least for `keys`."""
    spec = data.spec
    if table:
        events = load_events(spec, table, inputs, data.time_format, None, keys)
        return replace(data, sources={table: events.filter_as_of(data.as_of)})
    rows = _read_spec_rows(spec, inputs, None, keys)
    if rows.frame.is_empty():
        return replace(data, records=data.records.clear(), sources={})
    # The rows of a few keys are too few to infer the format from.
    rows = replace(rows, time_format=data.time_format) if keys else rows
    return _build_dataset(spec, inputs, rows, {}, data.as_of, recent)


def load_rows(data: Dataset, origin: Path | Frame, required: list[str]) -> pl.DataFrame:
    """Read rows from another file or frame, in its order and with the formats of `data`.

    The `needed` columns are required. Absent labels and late columns are pending.
    """
    spec = data.spec
    if spec.is_panel:
        cause = "A panel's rows come from its entities and cutoffs, not from a file."
        raise BadInput(cause, "Omit the file, and select the batch with --as-of.")
    options = make_read_options(spec, [*_list_row_columns(spec), *required])
    table = _read_rows(spec, open_source(origin), options, data.time_format)
    keys = filter(None, (spec.rows.id, spec.rows.entity))
    require_columns(table.frame, [*spec.rows.time, *keys, *required], table.name)
    absent = [name for name in _list_row_columns(spec) if name not in table.frame.columns]
    frame = table.frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    strings = [name for name, dtype in data.records.schema.items() if dtype == pl.String]
    return Dataset.collapse_records(
        spec, _parse_records(spec, replace(table, frame=frame), strings)
    )


def _list_row_columns(spec: Spec) -> list[str]:
    """Return the columns of the rows table that the spec names."""
    rows, target = spec.rows, spec.target
    names = [*rows.time, *get_key_columns(spec), rows.updated_at, rows.since, rows.until]
    names += [target.column, target.known_at, *spec.columns, *spec.policy.groups]
    names += [column.known_at for column in spec.columns.values()]
    return list(dict.fromkeys(filter(None, names)))


def _validate_late_columns(spec: Spec) -> None:
    """Reject a late column as a key, because a join on it would leak its value."""
    late = [*spec.late_columns, *filter(None, [spec.target.column])]
    for name in late:
        if name in {*spec.rows.time, *get_key_columns(spec)}:
            cause = f"'{name}' arrives after its row, so it cannot be the row's time, id or key."
            raise BadInput(cause, "Name another column under [rows] or in on.")
        if spec.is_panel:
            cause = f"[columns.{name}] arrives late, but a panel's table holds only static columns."
            raise BadInput(cause, "Move it to a source.")
        if late.count(name) > 1:
            raise BadInput(f"[columns.{name}] is the label.", "Set its arrival under [target].")


def _open_rows(spec: Spec, inputs: TableInputs) -> Source:
    return open_source(
        spec.rows if inputs.rows is None else inputs.rows, inputs.directory, "[rows]"
    )


def _read_spec_rows(
    spec: Spec, inputs: TableInputs, start: int | None = None, keys: KeyFilter | None = None
) -> RawTable:
    arrivals = list(Dataset.get_arrival_specs(spec).values())
    since = None if start is None else make_since(spec.rows.time[0], start, arrivals)
    options = replace(
        make_read_options(spec, _list_row_columns(spec)), since=since, key_filter=keys
    )
    time_format = TimeFormat(spec.rows.timezone, spec.rows.time_format)
    return _read_rows(spec, _open_rows(spec, inputs), options, time_format)


def _read_rows(
    spec: Spec, source: Source, options: ReadOptions, time_format: TimeFormat
) -> RawTable:
    rows = spec.rows
    times = [*rows.time[:1], rows.updated_at, rows.since, rows.until, spec.target.known_at]
    table = read_raw_table(source, options, times, time_format)
    return replace(table, frame=add_entity_key(table.frame, rows, table.name))


def _cast_inputs(spec: Spec, frame: pl.DataFrame, strings: Collection[str] = ()) -> pl.DataFrame:
    declared = (n for n, column in spec.columns.items() if column.kind in {*VERBATIM_KINDS, "time"})
    return cast_columns(frame, keep={*declared, *strings}, keys=get_key_columns(spec))


def _parse_entities(spec: Spec, table: RawTable) -> pl.DataFrame:
    # A start or end date is known at the end of that day.
    bounds = [
        pl.Series(get_arrival_column(name), table.read_timestamps(name, arrival=True, empty=empty))
        for name, empty in ((spec.rows.since, -clock.NEVER), (spec.rows.until, clock.NEVER))
        if name
    ]
    if since := spec.rows.since:
        bounds.append(pl.Series(since, table.read_timestamps(since, empty=-clock.NEVER)))
    return _cast_inputs(spec, table.frame.with_columns(bounds))


def _parse_records(spec: Spec, table: RawTable, strings: Collection[str] = ()) -> pl.DataFrame:
    """Add each record's time and the arrival times of its label and late columns."""
    rows, late = spec.rows, Dataset.get_arrival_specs(spec)
    log_id = rows.updated_at and rows.id
    time = written = table.read_times(rows.time)
    columns: dict[str, Times | Mask] = {}
    if log_id:
        table.require_non_null(table.frame[log_id], "id")
        written = table.read_timestamps(str(rows.updated_at), arrival=True, empty=-clock.NEVER)
        time = time[changelog.find_first_records(table.frame[log_id], written)]
        columns = {WRITTEN: written, WRITTEN_LATE: _is_written_late(spec, table, written)}
    columns[TIME] = time
    arrivals: dict[tuple[str | None, int | None], Times] = {}
    for name, arrival in late.items():
        if (key := (arrival.known_at, arrival.delay)) not in arrivals:
            stated = np.maximum(table.read_arrivals(arrival, time), written)
            arrivals[key] = clock.compute_arrival(time, stated)
        columns[get_arrival_column(name)] = arrivals[key]
    # The columns that times were parsed from are not model inputs.
    parsed = {rows.time[0], rows.updated_at, *(known_at for known_at, _ in arrivals)}
    frame = table.frame.rename({spec.target.column: LABEL} if spec.target.column else {})
    dropped = parsed.intersection(frame.columns) - {*late, *get_key_columns(spec)}
    frame = _cast_inputs(spec, frame.drop(filter(None, dropped)), strings)
    frame = frame.with_columns(pl.Series(name, values) for name, values in columns.items())
    return changelog.compact_log(frame, log_id, written, late) if log_id else frame


def _is_written_late(spec: Spec, table: RawTable, written: Times) -> Mask:
    """Return whether each record of a log was written after its cutoff, or with its label."""
    rows, target = spec.rows, spec.target
    time, period_end = table.read_times_and_arrivals(rows.time)
    latency = min(MAX_WRITE_LATENCY, (target.delay or clock.NEVER) // 10)
    late = written > clock.compute_cutoff(
        np.maximum(time + latency, period_end), rows.ahead, rows.timezone
    )
    if target.column:
        has_arrived = clock.compute_arrival(time, table.read_arrivals(target, time)) <= written
        late |= has_arrived & table.frame[target.column].is_not_null().to_numpy()
    return late


def _find_newest_time(columns: list[pl.Series], sources: Mapping[str, Events], now: int) -> int:
    changes = (events.find_last_change(now) for events in sources.values())
    newest = max([find_last_time(columns, now), *changes])
    if newest == -clock.NEVER:
        raise BadInput("No table has a past time, so as_of has no default.", "Give --as-of.")
    return newest
