"""Where a pipeline's tasks run. Memory, disk, Dask and Spark differ only in their executor."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice
from operator import call
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from fastagg._columns.cells import ordinals
from fastagg._columns.frames import Batch, take_in_pieces, unchunked
from fastagg._io.spill import Spill, spilling, split
from fastagg._io.table import Table, last_pass
from fastagg._utils.threads import read_ahead, side_by_side
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.executors.memory import Memory, batch_rows, reuse_freed_memory

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_UNLIMITED = Memory(2.0**60)
_REUSED_BYTES = 2**26  # Arrow may keep the memory of a partition this small, for the next.

Runner: TypeAlias = Callable[[Callable[[_Item], Any]], Iterable[Any]]
"""Runs a task on each of some items, wherever they lie, and returns the results."""


def filled_parts(counts: IndexArray) -> list[list[int]]:
    return [[part] for part in np.flatnonzero(counts).tolist()]


class Routing(NamedTuple):
    """How rows get from the input's batches to partitions."""

    rows: Callable[[Batch], pa.Table]
    """What to send of a batch."""
    parts: Callable[[pa.Table], IndexArray]
    """Where to send each of those rows, from 0 to `n_parts - 1`."""
    n_parts: int
    capacity: int
    """About how many rows a part may have."""
    merged: Callable[[IndexArray], list[list[int]]] = filled_parts
    """From the parts' sizes, the parts that make up each partition."""
    fits: bool = False
    """Whether all the rows have room in memory."""
    sorted_by: str | None = None
    """A column of numbers that never fall, if all that partitions must do is keep its ties."""
    kept_bytes: float = 0.0
    """How much of the rows may wait in memory, though not all of them fit."""


class Partitions(Protocol):
    @property
    def sizes(self) -> list[int]: ...

    def map(self, task: Callable[[pa.Table, int], _Result]) -> Iterable[_Result]:
        """`task(rows, index)` for each partition."""

    def prepared(self, prepare: Callable[[pa.Table], _Item]) -> Runner[_Item]:
        """For many passes over `prepare(rows)`, which is kept between them if there is room."""


class Executor(Protocol):
    """A table, and the means to work on it. The driver reduces what tasks return."""

    @property
    def memory(self) -> Memory: ...

    def head(self) -> pa.Table:
        """The first rows, or none."""

    def map(self, task: Callable[[Batch], _Result], capacity: int = 0) -> Iterable[_Result]:
        """`task` for each batch. Passes with the same `capacity` see the same batches."""

    def shuffle(self, routing: Routing) -> AbstractContextManager[Partitions]: ...


@dataclass(frozen=True)
class LocalExecutor:
    """Runs tasks as their results are asked for, or if memory allows just ahead of that."""

    table: Table
    memory: Memory

    @classmethod
    def of(cls, table: Table, memory: Memory) -> "LocalExecutor":
        """A table that is in memory already is under no limit."""
        return cls(table, memory if table.frame is None else _UNLIMITED)

    def head(self) -> pa.Table:
        return self.table.head()

    def map(self, task: Callable[[Batch], _Result], capacity: int = 0) -> Iterator[_Result]:
        return (_in_pairs if self.memory.spare else map)(task, self._batches(capacity))

    def shuffle(self, routing: Routing) -> AbstractContextManager["LocalPartitions"]:
        return regrouped(self._batches(routing.capacity), routing, self.memory.spare)

    def _batches(self, capacity: int) -> Iterator[Batch]:
        if self.memory is _UNLIMITED:
            return self.table.batches()
        reuse_freed_memory()
        return self.table.batches(batch_rows(capacity or self.memory.rows(100, 0)))


def _in_pairs(task: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """A batch is too small to keep the cores busy, so each gets half. A lone one gets all."""
    items = iter(items)
    if len(firsts := list(islice(items, 2))) < 2:
        yield from map(task, firsts)
        return
    items = chain(map(firsts.pop, [0, 0]), items)
    yield from side_by_side(map(partial(partial, task), items), 2)


@dataclass(frozen=True)
class LocalPartitions:
    sizes: list[int]
    """The partitions' sizes. Those of runs are known once they have been read."""
    tables: Iterator[pa.Table]
    """They can be taken once."""
    shelf: Spill | None = None
    are_small: bool = False
    """Whether memory has room to work on two at once."""

    def map(self, task: Callable[[pa.Table, int], _Result]) -> Iterator[_Result]:
        def sized(table: pa.Table, index: int) -> tuple[int, _Result]:
            return table.nbytes, task(table, index)

        for n_bytes, result in map(sized, self.tables, count()):
            yield result
            del result
            if self.shelf is not None and n_bytes > _REUSED_BYTES:
                pa.default_memory_pool().release_unused()

    def prepared(self, prepare: Callable[[pa.Table], _Item]) -> Runner[_Item]:
        if (shelf := self.shelf) is None:
            items = list(map(prepare, self.tables))
            return lambda task: map(task, items)
        shelved = list(self.map(lambda rows, _: shelf.shelve(prepare(rows))))
        if self.are_small:
            return lambda task: _in_pairs(task, map(call, shelved))
        return lambda task: (task(load()) for load in shelved)


@contextmanager
def regrouped(
    batches: Iterable[Any], routing: Routing, spare: float = 0.0
) -> Iterator[LocalPartitions]:
    """The rows of `batches` by partition. They wait on disk unless they have room in memory."""

    def routed(batch: Any) -> list[tuple[int, pa.Table]]:
        table = routing.rows(batch)
        return list(split(table, routing.parts(table)))

    if routing.n_parts == 1 and routing.sorted_by is None:
        whole = [pa.concat_tables(map(routing.rows, batches))]
        yield LocalPartitions([len(whole[0])], map(whole.pop, [0]))
        return
    room = routing.kept_bytes if routing.sorted_by is None else spare  # A run is about a batch.
    with (
        last_pass() if routing.fits else nullcontext(),
        spilling(routing.n_parts, np.inf if routing.fits else room) as store,
    ):
        shelf = None if routing.fits else store
        if routing.sorted_by is not None:
            sizes: list[int] = []
            runs = _runs(read_ahead(map(routing.rows, batches)), routing.sorted_by, sizes)
            yield LocalPartitions(sizes, runs, shelf, spare > 0)
            return
        pieces = _in_pairs(routed, batches) if spare else read_ahead(map(routed, batches))
        deque(map(store.add, pieces), maxlen=0)
        merged = routing.merged(store.counts)
        sizes = [int(store.counts[parts].sum()) for parts in merged]
        yield LocalPartitions(sizes, map(unchunked, map(store.read, merged)), shelf)


def sorted_tables(
    tables: Iterable[pa.Table], places: Callable[[pa.Table], FloatArray], n_rows: int, capacity: int
) -> Iterator[pa.Table]:
    """Up to `n_rows` rows in the order of their `places`, which lie evenly in [0, 1)."""
    n_parts = -(-n_rows // capacity)
    routing = Routing(pa.table, lambda rows: (places(rows) * n_parts).astype(int), n_parts, 0)
    with regrouped(tables, routing) as parts:
        for pieces in parts.map(lambda rows, _: take_in_pieces(rows, np.argsort(places(rows)))):
            yield from (piece for piece, _ in pieces)


def _runs(tables: Iterable[pa.Table], column: str, sizes: list[int]) -> Iterator[pa.Table]:
    """The same rows, cut only where a sorted column of numbers changes."""
    waiting: list[pa.Table] = []
    last = -np.inf
    for table in filter(len, tables):
        values = ordinals(table[column])
        cut = int(values.searchsorted(last, "right")) if waiting else len(table)
        waiting.append(table[:cut])
        if cut < len(table):
            sizes.append(sum(map(len, waiting)))
            yield pa.concat_tables(waiting)
            waiting = [table[cut:]]
        last = values[-1]
    sizes.append(sum(map(len, waiting)))
    yield pa.concat_tables(waiting)
