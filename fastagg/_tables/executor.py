"""Where a pipeline's tasks run. Memory, disk, Dask and Spark differ only in their executor."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import Batch
from fastagg._files.source import Source
from fastagg._files.spill import Spill, spilling
from fastagg._tables.memory import Budget, batch_rows
from fastagg._utils.types import IndexArray

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_UNLIMITED = Budget(2.0**60)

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
    def budget(self) -> Budget: ...

    def head(self) -> pa.Table:
        """The first rows, or none."""

    def map(self, task: Callable[[Batch], _Result], capacity: int = 0) -> Iterable[_Result]:
        """`task` for each batch. Passes with the same `capacity` see the same batches."""

    def shuffle(self, routing: Routing) -> AbstractContextManager[Partitions]: ...


@dataclass(frozen=True)
class LocalExecutor:
    """Runs tasks in turn, as their results are asked for. Partitions wait on disk."""

    source: Source
    budget: Budget

    @classmethod
    def of(cls, batch: Batch) -> "LocalExecutor":
        """For a table that is in memory already."""
        return cls(Source(batch.table.schema, [batch.table], batch.locate), _UNLIMITED)

    def head(self) -> pa.Table:
        return self.source.head()

    def map(self, task: Callable[[Batch], _Result], capacity: int = 0) -> Iterator[_Result]:
        is_cut = capacity and self.budget is not _UNLIMITED
        return map(task, self.source.batches(batch_rows(capacity) if is_cut else 1))

    def shuffle(self, routing: Routing) -> AbstractContextManager["LocalPartitions"]:
        return regrouped(self.map(routing.rows, routing.capacity), routing)


@dataclass(frozen=True)
class LocalPartitions:
    sizes: list[int]
    take: Callable[[int], pa.Table]
    spill: Spill | None = None

    def map(self, task: Callable[[pa.Table, int], _Result]) -> Iterator[_Result]:
        for index in range(len(self.sizes)):
            yield task(self.take(index), index)
            if len(self.sizes) > 1:
                pa.default_memory_pool().release_unused()

    def prepared(self, prepare: Callable[[pa.Table], _Item]) -> Runner[_Item]:
        if (spill := self.spill) is None or len(self.sizes) == 1:
            only = prepare(self.take(0))
            return lambda task: [task(only)]
        shelved = list(self.map(lambda rows, _: spill.shelve(prepare(rows))))
        return lambda task: (task(load()) for load in shelved)


@contextmanager
def regrouped(tables: Iterable[pa.Table], routing: Routing) -> Iterator[LocalPartitions]:
    """The rows of `tables` by partition. A lone one stays in memory, and can be taken once."""
    if routing.n_parts == 1:
        whole = [pa.concat_tables(tables)]
        yield LocalPartitions([len(whole[0])], whole.pop)
        return
    with spilling(routing.n_parts) as spill:
        for table in tables:
            spill.add(table, routing.parts(table))
            del table
        merged = routing.merged(spill.counts)
        sizes = [int(spill.counts[parts].sum()) for parts in merged]
        yield LocalPartitions(sizes, lambda index: spill.read(merged[index]), spill)
