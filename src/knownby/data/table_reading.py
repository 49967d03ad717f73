"""Read the tables of a spec as they are stored, under the column names that the spec uses."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from knownby import clock
from knownby.data.identity import get_key_columns
from knownby.data.raw_table import RawTable
from knownby.execution.executor import THREADS, Executor
from knownby.io.options import ReadOptions
from knownby.io.sources import Frame, Source, read_table
from knownby.io.timestamps import TimeFormat, infer_table_format
from knownby.spec.schema import Spec

VERBATIM_KINDS = ("category", "text", "key")


@dataclass(frozen=True)
class TableInputs:
    """Frames that replace tables of the spec, and the `directory` of its relative paths."""

    directory: Path
    rows: Frame | None = None
    sources: Mapping[str, Frame] = field(default_factory=dict)
    now: int = field(default_factory=clock.get_wall_clock)
    """The wall clock, an upper bound for the default `as_of`."""
    executor: Executor = THREADS
    """It reads the sources that are too large for memory."""


def list_all_keys(spec: Spec) -> list[str]:
    """Return the key columns of the rows and the id columns of the sources."""
    return [*get_key_columns(spec), *(source.id for source in spec.sources.values() if source.id)]


def expand_entity(spec: Spec, names: list[str]) -> list[str]:
    """Return `names` as a table has them: with the parts of a composite entity in its place."""
    parts = {spec.rows.entity: spec.rows.entity_names}
    return list(dict.fromkeys(part for name in names for part in parts.get(name) or [name]))


def make_read_options(spec: Spec, names: list[str], verbatim: Collection[str] = ()) -> ReadOptions:
    # Keys and declared categories stay verbatim, even if they look like numbers.
    declared = (name for name, column in spec.columns.items() if column.kind in VERBATIM_KINDS)
    keys = [*list_all_keys(spec), *declared, *verbatim]
    return ReadOptions(spec.rows.missing, expand_entity(spec, names), keys)


def read_raw_table(
    source: Source, options: ReadOptions, time_columns: list[str | None], time_format: TimeFormat
) -> RawTable:
    frame = read_table(source, **vars(options), empty=True)
    columns = [frame[name] for name in time_columns if name and name in frame.columns]
    return RawTable(frame, source.name, infer_table_format(columns, time_format))
