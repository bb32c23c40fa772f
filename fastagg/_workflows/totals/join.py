"""The rows of a table that have a total, each with the number of its group."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._bags import Bags
from fastagg._columns.frames import Batch, appended, take
from fastagg._models.target import Target
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.bag_columns import read_exposure
from fastagg._workflows.executors.local import Executor, Partitions, Routing
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.groups import group_keys

_Result = TypeVar("_Result")
GROUP = "\0group"


@dataclass(frozen=True)
class Join:
    on: Sequence[str]
    keys: pa.Array
    """The `group_keys` of the groups, in the order of their numbers."""

    def __call__(self, task: Callable[[Batch], _Result], batch: Batch) -> _Result:
        numbers = pc.index_in(group_keys(batch.table, self.on), self.keys).fill_null(-1).to_numpy()
        kept = np.flatnonzero(numbers >= 0)
        table = batch.table if len(kept) == len(numbers) else take(batch.table, kept)
        table = appended(table, {GROUP: numbers[kept].astype(np.int64)})
        return task(Batch(table, 0, partial(_where, batch, kept)))


def _where(batch: Batch, kept: IndexArray, row: int) -> str:
    return batch.where(kept[row])


@dataclass(frozen=True)
class JoinedExecutor:
    """Another executor, whose tasks see each batch after the join."""

    rows: Executor
    join: Join

    @property
    def memory(self) -> Memory:
        return self.rows.memory

    def head(self) -> pa.Table:
        return self.join(lambda batch: batch.table, Batch(self.rows.head()))

    def map(self, task: Callable[[Batch], _Result], capacity: int = 0) -> Iterable[_Result]:
        return self.rows.map(partial(self.join, task), capacity)

    def shuffle(self, routing: Routing) -> AbstractContextManager[Partitions]:
        return self.rows.shuffle(routing._replace(rows=partial(self.join, routing.rows)))


@dataclass(frozen=True)
class GroupLabels:
    """The `BagSource` of joined rows, which looks their labels up by group."""

    labels: FloatArray
    exposure: str | None
    bag: str = GROUP

    @property
    def names(self) -> list[str]:
        return [self.bag] if self.exposure is None else [self.bag, self.exposure]

    def target(self, table: pa.Table) -> Target:
        exposure = None if self.exposure is None else read_exposure(Batch(table), self.exposure)
        bags = Bags.from_ids(table[self.bag].to_numpy())
        return Target(bags, self.labels[bags.keys], exposure=exposure)
