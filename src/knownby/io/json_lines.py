"""JSON Lines: one object on each line."""

import codecs
import io
import json
from pathlib import Path

import polars as pl

from knownby.io.limits import read_decompressed

JSON_LINES_SUFFIXES = tuple(
    suffix + compression for suffix in (".jsonl", ".ndjson") for compression in ("", ".gz", ".zst")
)


def read_json_lines(path: Path) -> pl.DataFrame:
    """Return the keys of the first object as columns, then all other keys in order of name."""
    data = read_decompressed(path).removeprefix(codecs.BOM_UTF8).lstrip()
    if not data:
        return pl.DataFrame()
    frame = pl.read_ndjson(data, infer_schema_length=None)
    # Where objects differ, Polars orders the columns by a hash.
    names = dict.fromkeys([*json.loads(io.BytesIO(data).readline()), *sorted(frame.columns)])
    return pl.DataFrame([frame[name] for name in names])
