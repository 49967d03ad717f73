"""The executor protocol and its thread pool implementation."""

import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol
lazy from concurrent.futures import ThreadPoolExecutor

from knownby.execution.progress import track

CORES = os.process_cpu_count() or 1
ROWS_PER_THREAD = 200_000

_all_cores_busy = ContextVar("all_cores_busy", default=False)
_is_serial = ContextVar("is_serial", default=False)


class Executor(Protocol):
    def map[T, R](self, function: Callable[[T], R], items: Sequence[T], title: str = "") -> list[R]:
        """Apply `function` to `items`, in order. Both must be picklable; `title` shows progress."""

    def select_for_paths(self, paths: Sequence[Path]) -> Executor:
        """Return this executor if its tasks can open `paths`, and otherwise THREADS."""


class ThreadExecutor:
    def map[T, R](self, function: Callable[[T], R], items: Sequence[T], title: str = "") -> list[R]:
        return map_threads(function, items, title) if items else []

    def select_for_paths(self, paths: Sequence[Path]) -> Executor:
        return self


THREADS: Executor = ThreadExecutor()


def map_threads[T, R](function: Callable[[T], R], items: Sequence[T], title: str = "") -> list[R]:
    """Apply `function` to `items` in threads. NumPy, Polars and LightGBM release the GIL."""
    if (len(items) == 1 and not title) or _is_serial.get():
        return list(map(function, items))
    is_busy = _all_cores_busy.get() or len(items) >= CORES
    pool = ThreadPoolExecutor(CORES, initializer=_all_cores_busy.set, initargs=(is_busy,))
    try:
        return list(track(pool.map(function, items), title, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def call_serially[T, R](function: Callable[[T], R], item: T) -> R:
    """Call `function` without further threads, as the task of a worker that has its own."""
    with _all_cores_busy.set(True), _is_serial.set(True):
        return function(item)


def choose_thread_count(row_count: int) -> int:
    """Return the thread count for one fit. Small fits are faster run concurrently instead."""
    return 1 if _all_cores_busy.get() else min(CORES, 1 + row_count // ROWS_PER_THREAD)
