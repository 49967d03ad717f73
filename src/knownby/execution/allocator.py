"""Balance speed and resident memory in glibc's allocator. With another libc, these do nothing."""

import platform
from functools import cache
lazy import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.


def release_memory() -> None:
    """Return freed memory to the system. Each thread's arena would keep its own peak."""
    if libc := _load_glibc():
        libc.malloc_trim(0)


@cache
def enable_array_reuse() -> None:
    """Undo the effect of Dask's trim threshold, under which each array is mapped anew."""
    if libc := _load_glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**27)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
