import threading
from concurrent.futures import ThreadPoolExecutor

import numba.core.caching
import pytest
import threadpoolctl

from odl_circsense.core import threads


def test_loops_compile_without_a_folder_for_their_code(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    def double(x):
        return 2 * x

    assert threads.compiled(double)(4) == 8


def test_the_caller_does_the_work_once_the_pool_has_closed(monkeypatch):
    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    monkeypatch.setattr(threads, "THREADS", 2)
    monkeypatch.setattr(threads._shared, "pool", closed)
    assert list(threads.parallel_map(abs, range(-5, 0))) == [5, 4, 3, 2, 1]


def test_one_thread_keeps_the_work_at_home_until_it_ends(monkeypatch):
    monkeypatch.setattr(threads, "THREADS", 2)
    with threads.one_thread():
        users = set(threads.parallel_map(lambda _: threading.get_ident(), range(500)))
        assert users == {threading.get_ident()} and threads.usable_threads() == 1
    assert threads.usable_threads() == 2


class FakeBlas:
    """A threadpoolctl library controller with a per-thread or a process-wide limit."""

    user_api, prefix, filepath = "blas", "libfake", "libfake.so"

    def __init__(self, internal_api, threading_layer, get_scope):
        self.internal_api, self.threading_layer = internal_api, threading_layer
        self._get_scope, self._limits = get_scope, {}

    @property
    def num_threads(self):
        return self._limits.get(self._get_scope(), 8)

    def get_num_threads(self):
        return self.num_threads

    def set_num_threads(self, count):
        self._limits[self._get_scope()] = count

    def info(self, debugging_info=False):
        return {"user_api": "blas", "prefix": self.prefix, "num_threads": self.num_threads}


@pytest.mark.parametrize(
    ("internal_api", "threading_layer", "get_scope", "expected"),
    [
        ("mkl", "intel", threading.get_ident, 1),
        ("openblas", "openmp", threading.get_ident, 1),
        ("openblas", "pthreads", lambda: "process", 8),
    ],
)
def test_pool_threads_set_only_per_thread_blas_limits(
    internal_api, threading_layer, get_scope, expected, monkeypatch
):
    library = FakeBlas(internal_api, threading_layer, get_scope)
    controller = threadpoolctl.ThreadpoolController()
    controller.lib_controllers = [library]
    monkeypatch.setattr(threads, "_blas", lambda: controller)
    with threads._Shared().pool as pool:
        assert pool.submit(lambda: library.num_threads).result() == expected
    assert library.num_threads == 8
