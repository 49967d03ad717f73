"""Report the progress of long-running loops to the caller's reporter."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class ProgressReporter(Protocol):
    def __call__[T](self, steps: Iterable[T], title: str, total: int) -> Iterable[T]: ...


_reporter: ContextVar[ProgressReporter | None] = ContextVar("reporter", default=None)


@contextmanager
def report_progress(reporter: ProgressReporter) -> Iterator[None]:
    with _reporter.set(reporter):
        yield


def track[T](steps: Iterable[T], title: str, total: int) -> Iterable[T]:
    """Pass `steps` through the active reporter, unless `title` is empty."""
    reporter = _reporter.get()
    return reporter(steps, title, total) if reporter and title else steps
