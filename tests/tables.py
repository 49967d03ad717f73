"""Load small inline tables through the same path as a user's."""

from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from knownby.data.loading import load_dataset
from knownby.data.table_reading import TableInputs
from knownby.io.timestamps import parse_timestamp
from knownby.spec.parsing import parse_spec

START = datetime(2024, 3, 1)


def get_hour(count):
    return None if count is None else START + timedelta(hours=count)


def to_microseconds(time):
    """Convert a UTC time, or a number of hours after `START`, to microseconds."""
    return parse_timestamp(
        get_hour(time) if isinstance(time, int) else time, "UTC", argument_name="the time"
    )


def parse_table(text):
    """Parse CSV whose lines are separated by semicolons into String columns."""
    return pl.read_csv("\n".join(map(str.strip, text.split(";"))).encode(), infer_schema=False)


def load_tables(document, rows, as_of=None, **sources):
    def to_frame(table):
        return parse_table(table) if isinstance(table, str) else table

    inputs = TableInputs(
        Path(), to_frame(rows), {name: to_frame(table) for name, table in sources.items()}
    )
    return load_dataset(
        parse_spec(document), inputs, None if as_of is None else to_microseconds(as_of)
    )
