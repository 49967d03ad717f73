"""Parquet files, including the timestamps that Polars does not read by default."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import Lock
from typing import Any

import polars as pl

from knownby.io.limits import check_column_count
from knownby.io.options import Since

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_UTC_OFFSET = r"[-+]\d\d:\d\d"
_CAST_OPTIONS = pl.ScanCastOptions(datetime_cast=["nanosecond-downcast", "convert-timezone"])
_FILE = "__file"
_SKIP_ZONE_VALIDATION = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_skip_lock, _skip_count = Lock(), 0  # The threads that need that variable.


@contextmanager
def open_parquet(path: Path) -> Iterator[pl.LazyFrame]:
    """Yield the scan of a local file, which must be collected inside the block."""
    with path.open("rb") as file:
        arrow_schema = base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
    with allow_utc_offsets() if re.search(_UTC_OFFSET.encode(), arrow_schema) else nullcontext():
        yield scan_parquet(path)


def scan_parquet(file: Path | str, **cloud_options: Any) -> pl.LazyFrame:
    """Return the rows of `file`, with nanoseconds read as microseconds.

    In nanoseconds, an INT96 timestamp after 2262, such as 9999-12-31, would be clamped.
    """
    schema = pl.scan_parquet(file, glob=False, **cloud_options).collect_schema()
    check_column_count(len(schema), str(file))
    return pl.scan_parquet(
        file,
        glob=False,
        schema={name: choose_dtype(dtype) for name, dtype in schema.items()},
        cast_options=_CAST_OPTIONS,
        **cloud_options,
    )


def select_recent_files(files: list[str], since: Since) -> set[str]:
    """Return the local `files` that may have rows for `since`, from one scan of all."""
    with allow_utc_offsets():
        schema = scan_parquet(files[-1]).collect_schema()
        scan = pl.scan_parquet(
            files,
            glob=False,
            schema={name: schema[name] for name in since.columns if name in schema},
            extra_columns="ignore",
            cast_options=_CAST_OPTIONS,
            include_file_paths=_FILE,
        )
        if (recent := since.filter_rows(scan)) is scan:
            return set(files)
        return set(recent.select(pl.col(_FILE).unique()).collect(engine="streaming")[_FILE])


def choose_dtype(dtype: pl.DataType) -> pl.DataType:
    """Return `dtype` with UTC for a fixed offset, and microseconds for nanoseconds."""
    if not isinstance(dtype, pl.Datetime):
        return dtype
    zone = "UTC" if re.fullmatch(_UTC_OFFSET, dtype.time_zone or "") else dtype.time_zone
    return pl.Datetime("us" if dtype.time_unit == "ns" else dtype.time_unit, zone)


@contextmanager
def allow_utc_offsets() -> Iterator[None]:
    """Polars panics on a zone such as +05:30 unless an environment variable is set."""
    global _skip_count
    with _skip_lock:
        is_counted = bool(_skip_count) or _SKIP_ZONE_VALIDATION not in os.environ
        _skip_count += is_counted
        os.environ.setdefault(_SKIP_ZONE_VALIDATION, "1")
    try:
        yield
    finally:
        with _skip_lock:
            _skip_count -= is_counted
            if is_counted and not _skip_count:
                del os.environ[_SKIP_ZONE_VALIDATION]
