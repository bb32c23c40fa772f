"""Threads made for one call, so that fastagg survives `fork` and callers' own threads."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import islice, repeat
from operator import call
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from fastagg._utils.container import core_limit

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_ceiling: ContextVar[int | None] = ContextVar("fastagg threads", default=None)
_core_limit = cache(core_limit)


def available_cores() -> int:
    """How many threads to use where no argument says."""
    if ceiling := _ceiling.get():
        return ceiling
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _core_limit()))


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Make a user's `threads` hold for the reading, encoding and writing of tables too."""
    token = _ceiling.set(threads)
    try:
        yield
    finally:
        _ceiling.reset(token)


def chunks(length: int, size: int) -> list[slice]:
    """Fixed slices of `range(length)`. They ignore the thread count, so results do too."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def even_chunks(length: int, size: int) -> list[slice]:
    """`chunks` of up to one and a half times `size`, with no short last one."""
    return chunks(length, max(1, -(-length // max(1, round(length / size)))))


def row_chunks(n_rows: int, n_columns: int) -> list[slice]:
    """Slices of rows that fit in a core's own cache as float64."""
    return chunks(n_rows, max(256, 2**16 // max(n_columns, 1)))


def parallel_map(
    task: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> list[_Result]:
    """`[task(item) for item in items]` on up to `threads` threads, the caller's among them.

    The caller returns to Python between items, which is where Ctrl-C takes effect. If several
    items fail, the first one's error is raised.
    """
    results: list[Any] = [None] * len(items)
    positions = iter(range(len(items)))
    failures: dict[int, BaseException] = {}

    def work() -> None:
        position = 0
        try:
            while not failures and (position := next(positions, len(items))) < len(items):
                results[position] = task(items[position])
        except BaseException as failure:
            failures[position if isinstance(failure, Exception) else -1] = failure

    helpers = [
        threading.Thread(target=copy_context().run, args=[work], name="fastagg (work)", daemon=True)
        for _ in range(min(threads, len(items)) - 1)
    ]
    for helper in helpers:
        helper.start()
    work()
    # An interrupt does not wait for helpers, one of which may be compiling.
    if -1 not in failures:
        for helper in helpers:
            helper.join()
    if failures:
        raise failures[min(list(failures))]
    return results


def map_columns(
    task: Callable[[_Item], _Result], columns: Sequence[_Item], n_rows: int
) -> list[_Result]:
    """`parallel_map` over a table's columns, on one thread if they are short."""
    return parallel_map(task, columns, available_cores() if n_rows > 10_000 else 1)


@contextmanager
def in_background(task: Callable[[_Item], object]) -> Iterator[Callable[[_Item], None]]:
    """A stand-in for `task` that waits only for the call before. The block waits for the last."""
    calls: list[Future[object]] = []

    def finish() -> None:
        if calls:
            calls.pop().result()

    def start(item: _Item) -> None:
        finish()
        calls.append(helper.submit(copy_context().run, task, item))
        if available_cores() == 1:
            finish()

    with ThreadPoolExecutor(1) as helper:
        yield start
        finish()


def read_ahead(items: Iterable[_Item]) -> Iterator[_Item]:
    """The same items, each made on another thread while the caller works on the one before."""
    iterator = iter(items)
    if available_cores() == 1:
        yield from iterator
        return
    with ThreadPoolExecutor(1) as helper:
        end = object()
        following: Callable[[], Any] = partial(copy_context().run, partial(next, iterator, end))
        coming = helper.submit(following)
        while (item := coming.result()) is not end:
            coming = helper.submit(following)
            yield item
            del item


def side_by_side(tasks: Iterable[Callable[[], _Result]], most: int) -> Iterator[_Result]:
    """Each task's result in order, while up to `most` later ones wait or share the cores."""
    cores = available_cores()
    if cores == 1:
        yield from map(call, tasks)
        return

    def run(task: Callable[[], _Result]) -> _Result:
        return context.copy().run(task)

    with using_threads(max(1, cores // most)):
        context = copy_context()
    helpers = ThreadPoolExecutor(min(most, cores))
    started = map(helpers.submit, repeat(run), tasks)
    try:
        running = deque(islice(started, min(most, cores + 1)))
        while running:
            result = running.popleft().result()
            running.extend(islice(started, 1))
            yield result
            del result
    finally:
        helpers.shutdown(cancel_futures=True)


def parallel_sum(task: Callable[[_Item], Any], items: Sequence[_Item], threads: int) -> Any:
    """The sum of `task(item)`, added in a fixed order, with few terms alive at once."""
    batches = chunks(len(items), max(1, len(items) // 32))
    lock, waiting, total, n_added = threading.Lock(), dict[int, Any](), 0, 0

    def add(place: int) -> None:
        nonlocal total, n_added
        part = sum(map(task, items[batches[place]]))
        with lock:
            waiting[place] = part
            while n_added in waiting:
                total, n_added = total + waiting.pop(n_added), n_added + 1

    parallel_map(add, range(len(batches)), threads)
    return total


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
