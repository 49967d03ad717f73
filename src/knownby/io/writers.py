"""Write tables as CSV or Parquet."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source

from knownby.atomic import replace_atomically
from knownby.errors import BadInput
from knownby.io.parquet import PARQUET_SUFFIXES
from knownby.io.zones import format_with_offset

TABLE_SUFFIXES = (".csv", ".csv.gz", *PARQUET_SUFFIXES)


def require_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    if not path.name.lower().endswith(suffixes):
        raise BadInput(
            f"The suffix of {path} does not say which format to write.",
            f"Use one of {', '.join(suffixes)}.",
        )


def write_table(frame: pl.DataFrame, path: Path) -> None:
    write_chunks(iter([frame]), path)


def write_chunks(chunks: Iterator[pl.DataFrame], path: Path) -> None:
    """Atomically write one or more `chunks` of a table, in the format of the suffix of `path`."""
    require_suffix(path, TABLE_SUFFIXES)
    name, first = path.name.lower(), next(chunks)
    try:
        with replace_atomically(path) as temporary:
            if name.endswith(PARQUET_SUFFIXES):
                scan = register_io_source(lambda *_: chain([first], chunks), schema=first.schema)
                scan.sink_parquet(temporary, compression="snappy")  # A third of the time of zstd.
                return
            with temporary.open("wb") as file:
                for chunk in chain([first], chunks):
                    escape_formulas(chunk).write_csv(
                        file,
                        include_header=chunk is first,
                        compression="gzip" if name.endswith(".gz") else "uncompressed",
                        check_extension=False,
                    )
    except OSError as error:
        raise BadInput(
            f"{path} cannot be written: {error.strerror or error}.", "Choose another path."
        ) from error


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Format times as ISO 8601, and escape text that a spreadsheet would run as a formula."""

    def escape_text(text: pl.Expr) -> pl.Expr:
        is_number = text.cast(pl.Float64, strict=False).is_finite().fill_null(False)
        return pl.when(is_number).then(text).otherwise(text.str.replace(r"^(\s*[=+@-])", "'$1"))

    header = pl.select(escape_text(pl.lit(pl.Series(frame.columns, dtype=pl.String)))).to_series()
    frame = frame.with_columns(
        escape_text(cs.string(include_categorical=True).cast(pl.String)),
        escape_text(cs.enum().cast(pl.String)),
    )
    return format_times(frame).rename(dict(zip(frame.columns, header, strict=True)))


def format_times(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        *map(format_with_offset, frame.select(cs.datetime(time_zone="*"))),
        cs.datetime(time_zone=None).dt.to_string("%Y-%m-%dT%H:%M:%S%.f"),
        cs.duration().dt.to_string("iso"),
    )
