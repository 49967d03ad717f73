"""Divide Parquet files into ranges of rows, which threads or workers read independently."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from knownby.io.options import ReadOptions

_INDEX = "__row_index"


@dataclass(frozen=True)
class FileRange:
    """`count` rows of `file` from the index `start`. Without a count, it is the entire file."""

    file: str
    partitions: Mapping[str, str | None]
    start: int = 0
    count: int | None = None
    width: int = 0
    """The number of columns, once it is measured."""

    def read_rows(self, scan: pl.LazyFrame, options: ReadOptions) -> pl.DataFrame:
        scan = scan if self.count is None else scan.slice(self.start, self.count)
        return options.filter_rows(scan).collect()

    def measure(self, scan: pl.LazyFrame, options: ReadOptions) -> FileRange:
        """Return the range that holds the rows of `scan` which `options` keep."""
        indexed, width = scan.with_row_index(_INDEX), len(scan.collect_schema())
        if (kept := options.filter_rows(indexed)) is indexed:
            return replace(self, count=scan.select(pl.len()).collect().item(), width=width)
        bounds = kept.select(first=pl.col(_INDEX).min(), last=pl.col(_INDEX).max())
        first, last = bounds.collect(engine="streaming").row(0)
        count = 0 if first is None else last + 1 - first
        return replace(self, start=first or 0, count=count, width=width)


def group_ranges(ranges: Sequence[FileRange], row_count: int) -> Iterator[list[FileRange]]:
    """Yield the rows of `ranges` in order, in groups of `row_count`."""
    group: list[FileRange] = []
    free = row_count
    for file_range in ranges:
        start, end = file_range.start, file_range.start + (file_range.count or 0)
        while count := min(end - start, free):
            group.append(replace(file_range, start=start, count=count))
            start, free = start + count, free - count
            if not free:
                yield group
                group, free = [], row_count
    if group:
        yield group
