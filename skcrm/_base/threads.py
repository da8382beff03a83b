"""Spending the BLAS library's threads on blocks of rows instead.

That uses every core on sparse input too. It respects the limits that joblib sets in
its workers, and makes results independent of the number of threads.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_blas_limit = ExitStack()
_n_fits = 0
_n_threads = 1


@contextmanager
def block_threads() -> Iterator[None]:
    """Hold BLAS to one thread, and let `thread_map` use as many as it had.

    The limit is global, so the first fit to begin sets it and the last to end lifts it.
    """
    global _n_fits, _n_threads
    with _lock:
        if _n_fits == 0:
            _n_threads = min((lib["num_threads"] for lib in _blas().info()), default=1)
            _blas_limit.enter_context(_blas().limit(limits=1))
        _n_fits += 1
    try:
        yield
    finally:
        with _lock:
            _n_fits -= 1
            if _n_fits == 0:
                _n_threads = 1
                _blas_limit.close()


def thread_map(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Yield ``function(item)`` in order, sharing the threads among running fits."""
    n_threads = min(len(items), _n_threads // max(_n_fits, 1))
    if n_threads <= 1:
        yield from map(function, items)
    else:
        with ThreadPoolExecutor(n_threads) as pool:
            yield from pool.map(function, items)


def one_openmp_thread() -> Any:
    """Return a context in which the calling thread starts no OpenMP threads."""
    return _libraries("openmp").limit(limits=1)


def _blas() -> Any:
    return _libraries("blas")


@cache
def _libraries(user_api: str) -> Any:
    return ThreadpoolController().select(user_api=user_api)
