"""Threads made for one call, so that fastagg survives `fork` and callers' own threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def chunks(length: int, size: int) -> list[slice]:
    """Fixed slices of `range(length)`. They ignore the thread count, so results do too."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def row_chunks(n_rows: int, n_columns: int) -> list[slice]:
    """Slices of rows that fit in a core's own cache as float64."""
    return chunks(n_rows, max(256, 2**16 // max(n_columns, 1)))


def parallel_map(
    task: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> list[_Result]:
    """`[task(item) for item in items]` on up to `threads` threads, the caller's among them.

    The caller returns to Python between items, which is where Ctrl-C takes effect.
    """
    results: list[Any] = [None] * len(items)
    positions = iter(range(len(items)))
    failures: list[BaseException] = []

    def work() -> None:
        try:
            for position in positions:
                if failures:
                    return
                results[position] = task(items[position])
        except BaseException as failure:
            failures.append(failure)

    helpers = [
        threading.Thread(target=work, daemon=True) for _ in range(min(threads, len(items)) - 1)
    ]
    for helper in helpers:
        helper.start()
    work()
    # An interrupt does not wait for helpers, one of which may be compiling.
    if not any(isinstance(failure, KeyboardInterrupt) for failure in failures):
        for helper in helpers:
            helper.join()
    if failures:
        raise failures[0]
    return results


def parallel_sum(task: Callable[[_Item], Any], items: Sequence[_Item], threads: int) -> Any:
    """The sum of `task(item)`, added in a fixed order, with few terms alive at once."""
    batches = chunks(len(items), max(1, len(items) // 32))
    return sum(parallel_map(lambda batch: sum(map(task, items[batch])), batches, threads))


class _BlasLimit:
    """BLAS's thread count is global, so overlapping calls share one limit and the last lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None


_blas_limit = _BlasLimit()
_controller = cache(ThreadpoolController)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_blas_limit, "lock", threading.Lock()))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: ours fill the cores, and its sums then have one order."""
    with _blas_limit.lock:
        if _blas_limit.holders == 0:
            _blas_limit.limiter = _controller().limit(limits=1, user_api="blas")
        _blas_limit.holders += 1
    try:
        yield
    finally:
        with _blas_limit.lock:
            _blas_limit.holders -= 1
            if _blas_limit.holders == 0:
                _blas_limit.limiter.restore_original_limits()
