"""glibc's allocator in a Dask worker."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAX_MMAP_THRESHOLD = 2**25  # bytes; glibc's own limit


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Let the allocator reuse freed arrays, and return them to the system on exit.

    Dask sets ``MALLOC_TRIM_THRESHOLD_`` in its workers. That disables glibc's adaptive thresholds,
    so each temporary array is mapped anew, and a slice takes several times as long.
    """
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD)
    try:
        yield
    finally:
        libc.malloc_trim(0)
