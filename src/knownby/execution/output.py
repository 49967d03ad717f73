"""Keep what libraries and user code print away from a command's own output."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
lazy import ctypes

_STDOUT, _STDERR = 1, 2


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect `sys.stdout`, and the file descriptor that C code and subprocesses write to."""
    stdout = sys.stdout
    stdout.flush()
    saved = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, _STDOUT)
        os.close(saved)
