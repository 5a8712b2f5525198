"""Compiled loops and the threads that run them.

Loops are compiled without the GIL and spread over a plain thread pool. Numba's own
``parallel=True`` is avoided: its default back ends abort under concurrent callers or after a fork.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numba

THREADS: int = numba.config.NUMBA_NUM_THREADS
_alone = ContextVar("alone", default=False)


def usable_threads() -> int:
    return 1 if _alone.get() else THREADS


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    """Keep the work on the calling thread, since a scheduler has given the others away."""
    token = _alone.set(wanted)
    try:
        yield
    finally:
        _alone.reset(token)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a loop when it is first called, and keep the code on disk where that is possible."""
    # Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
    options = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # no folder is writable
        return numba.njit(function, nogil=True, **options)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads the BLAS that compiled loops call)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _limit_thread_local_blas() -> None:
    """Limit MKL and OpenMP builds of OpenBLAS, whose limit is per thread, in the calling thread.

    Process-wide limits are left to `serial_blas`: a pool thread can start after that context has
    exited, and nothing would restore them.
    """
    _blas().select(internal_api="mkl").limit(limits=1)
    _blas().select(internal_api="openblas").select(threading_layer="openmp").limit(limits=1)


class _Shared:
    """The pool, and the lock of the caller that holds BLAS to one thread."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(
            max(THREADS - 1, 1), "odl_circsense", initializer=_limit_thread_local_blas
        )
        self.lock = threading.Lock()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that its spinning workers do not compete with the pool.

    The limit is process-wide, and threadpoolctl lets only the thread that set it undo it.
    """
    lock = _shared.lock
    if not lock.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        lock.release()


def blas_is_serial() -> bool:
    """Tell whether some caller is inside `serial_blas`."""
    return _shared.lock.locked()


def chunks(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into nearly equal slices of at most ``size`` entries.

    The cuts never depend on the number of threads, and so neither do results.
    """
    pieces = -(-count // max(size, 1))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def _submit[Item, Output](function: Callable[[Item], Output], item: Item) -> Future[Output]:
    """Queue a call. The pool closes when the main thread ends; the caller then takes it over."""
    try:
        return _shared.pool.submit(function, item)
    except RuntimeError:
        return Future()


def parallel_map[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item]
) -> Iterator[Output]:
    """Yield ``function(item)`` in order, computed by the pool and by the calling thread."""
    if len(items) < 2 or usable_threads() == 1:
        yield from map(function, items)
        return
    with serial_blas():
        futures = {i: _submit(function, items[i]) for i in range(1, len(items))}
        try:
            own, untried = {0: function(items[0])}, 1
            for i in range(len(items)):
                # Rather than wait, take over the next item that no worker has started.
                while i not in own and not futures[i].done() and untried < len(items):
                    if untried in futures and futures[untried].cancel():
                        own[untried] = function(items[untried])
                    untried += 1
                future = futures.pop(i, None)
                yield future.result() if future and i not in own else own.pop(i)
        finally:
            for future in futures.values():
                future.cancel()


def parallel_for(function: Callable[[slice], object], count: int, size: int) -> None:
    """Call ``function`` on slices of about ``size`` or more entries that cover ``range(count)``."""
    if count < 2 * size:
        function(slice(0, count))
    else:
        list(parallel_map(function, chunks(count, max(size, -(-count // THREADS)))))
