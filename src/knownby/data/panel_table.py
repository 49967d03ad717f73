"""Build a table with every row of a large panel: by groups of entities, then in time order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby import clock
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.execution.progress import track
from knownby.execution.scratch import MAX_PARTITIONS, PartitionFile, ScratchDirectory

CHUNK_ROWS = 400_000
OUTPUT_CHUNKS = 6
"""For each chunk that is built. A writer holds several at a time."""
_POSITION = "__position"


@dataclass(frozen=True)
class SpilledTable:
    """Each of `files` has some entities, and each of their partitions a range of positions."""

    directory: ScratchDirectory
    files: list[PartitionFile]
    row_count: int
    partition_count: int

    def read_chunks(self) -> Iterator[pl.DataFrame]:
        for number in range(self.partition_count):
            parts = [
                part for file in self.files for part in file.list_parts(range(number, number + 1))
            ]
            if parts:
                chunk = pl.concat((part.read_rows() for part in parts), how="vertical_relaxed")
                yield chunk.sort(_POSITION).drop(_POSITION)


def build_panel_table(data: Dataset, build: Callable[[Dataset], pl.DataFrame]) -> SpilledTable:
    """Apply `build`, which returns a row for each of its dataset's, to all that `data` samples."""
    assert data.panel
    assert data.panel.population
    panel, directory, files, row_count = data.panel.population, ScratchDirectory(), [], 0
    end, entity = int(data.time[-1]) + clock.INSTANT, data.spec.entity_columns[0]
    count = math.ceil(panel.row_count / CHUNK_ROWS)
    output_count = min(count * OUTPUT_CHUNKS, MAX_PARTITIONS)
    entities = panel.entities.select(entity).with_row_index(_POSITION)
    for number in track(range(count), "Building features", count):
        part = panel.select_entities(number / count, (number + 1) / count)
        part_data = replace(data, records=part.build_rows(), panel=part).filter_as_of(
            data.as_of, end
        )
        records = part_data.records.select(entity, TIME)
        if records.height:
            indices = records.join(entities, entity, maintain_order="left")[_POSITION].to_numpy()
            positions = (
                panel.times.searchsorted(records[TIME].to_numpy()) * entities.height + indices
            )
            partitions = positions / (len(panel.times) * entities.height) * output_count
            table = build(part_data).with_columns(pl.Series(_POSITION, positions))
            files.append(
                directory.write_partitions(table, partitions.astype(np.uint16), output_count)
            )
            row_count += table.height
    return SpilledTable(directory, files, row_count, output_count)
