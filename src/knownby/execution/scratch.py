"""Temporary files that hold partitions of a table which is too large for memory."""

import io
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knownby.arrays import Ints
from knownby.errors import Refused

PREFIX = "knownby-scratch-"
MAX_PARTITIONS = 2**16
_LOCK_NAME = "lock"
_MIN_ABANDONED_SECONDS = 60
"""The age of a directory from which its owner must have taken the lock."""


class ScratchDirectory:
    """A private directory under TMPDIR, which is deleted with this object.

    A pickled copy only refers to it. The directory of a killed process is deleted by the next one.
    """

    def __init__(self) -> None:
        with _translate_errors():
            _delete_abandoned_directories()
            self.path = Path(tempfile.mkdtemp(prefix=PREFIX))
            lock = os.open(self.path / _LOCK_NAME, os.O_CREAT | os.O_WRONLY)
        _try_lock(lock)
        weakref.finalize(self, _delete_directory, self.path, lock)

    def write_partitions(
        self, table: pl.DataFrame, partitions: NDArray[np.uint16], count: int
    ) -> PartitionFile:
        """Write the rows of `table` by their index in `partitions`, which is below `count`."""
        table = table[np.argsort(partitions, kind="stable")]
        sizes, offsets, start = np.bincount(partitions, minlength=count), [0], 0
        # A task that is retried must not share a file with its first attempt.
        path = self.path / f"{os.urandom(12).hex()}.arrows"
        with _translate_errors(), path.open("wb") as file:
            for size in sizes.tolist():
                if size:
                    # The oldest level writes only the text of the slice.
                    table.slice(start, size).write_ipc_stream(
                        buffer := io.BytesIO(), compat_level=pl.CompatLevel.oldest()
                    )
                    file.write(buffer.getbuffer())
                offsets.append(file.tell())
                start += size
        return PartitionFile(str(path), np.array(offsets))


@dataclass(frozen=True)
class FilePart:
    """The rows of one partition in one file: an Arrow stream of `size` bytes at `offset`."""

    path: str
    offset: int
    size: int

    def read_rows(self) -> pl.DataFrame:
        with _translate_errors(), Path(self.path).open("rb") as file:
            file.seek(self.offset)
            return pl.read_ipc_stream(file.read(self.size))


@dataclass(frozen=True, eq=False)
class PartitionFile:
    """A file with one Arrow stream for each partition, between consecutive `offsets`."""

    path: str
    offsets: Ints

    def list_parts(self, partitions: range | None = None) -> list[FilePart]:
        """Return the parts of `partitions`, by default of all, that have rows."""
        offsets = (
            self.offsets[partitions.start : partitions.stop + 1] if partitions else self.offsets
        )
        pairs = pairwise(offsets.tolist())
        return [FilePart(self.path, start, end - start) for start, end in pairs if end > start]


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(
            f"The temporary files of a large table, under {tempfile.gettempdir()}, cannot be used:"
            f" {error.strerror or error}.",
            "Free disk space there, or set TMPDIR to another directory.",
        ) from error


def _try_lock(descriptor: int) -> bool:
    """Lock the file until the descriptor is closed. Return False if that is not possible."""
    with suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _delete_directory(path: Path, lock: int) -> None:
    os.close(lock)
    shutil.rmtree(path, ignore_errors=True)


def _delete_abandoned_directories() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{_LOCK_NAME}"):
        with suppress(OSError), path.open("r+b") as file:
            is_old = time.time() - path.stat().st_mtime > _MIN_ABANDONED_SECONDS
            if is_old and _try_lock(file.fileno()):
                shutil.rmtree(path.parent)
