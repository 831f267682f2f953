"""Share work that releases the GIL between the processor's cores."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from ulam.core.errors import InputError

_blas_lock = Lock()
_blas_limits: list[Any] = []


def thread_count() -> int:
    """`ULAM_THREADS` if it is set, else the number of cores that this process may use."""
    setting = os.environ.get("ULAM_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"ULAM_THREADS must be a whole number of at least 1, but is {setting!r}. Correct or unset it.")
    return int(setting)


def shares(count: int) -> list[range]:
    """Cut `range(count)` into one run of nearly equal length for each thread."""
    threads = min(thread_count(), count)
    return [range(count * k // threads, count * (k + 1) // threads) for k in range(threads)]


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[work(item) for item in items]`, with a thread for each item. The calling thread takes the first."""
    others = [_pool().submit(work, item) for item in items[1:]]
    return [work(item) for item in items[:1]] + [future.result() for future in others]


def for_each[Result](work: Callable[[Any], Result], items: Any) -> list[Result]:
    """The same for any number of items, of which each thread takes a share."""
    parts = in_parallel(lambda share: [work(items[k]) for k in share], shares(len(items)))
    return [result for part in parts for result in part]


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products. BLAS's threads would spin after each, on the cores that the lanes need.

    The limit holds for the whole process, so of calls that overlap the first sets it and the last lifts it.
    """
    with _blas_lock:
        _blas_limits.append(_libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


@cache
def _libraries(has_scipy: bool) -> Any:
    """Finding them takes milliseconds. SciPy brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="ulam")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
