"""Running a pipeline's tasks on the partitions of a Dask data frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import Batch, to_arrow
from fastagg._columns.published import marked_as_index
from fastagg._io.parquet import row_group_runs
from fastagg._io.parts import Part
from fastagg._io.read import checked_part, parquet_parts
from fastagg._io.table import Table
from fastagg._utils.errors import InputError, needs_extra
from fastagg._utils.threads import using_threads
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import IndexArray
from fastagg._workflows.executors.cluster import (
    ROW_BITS,
    Outcome,
    count_parts,
    delivered,
    digest_of,
    homes_of,
    joined,
    pieces_of,
)
from fastagg._workflows.executors.local import Routing, Runner
from fastagg._workflows.executors.memory import Memory

with needs_extra("dask", "fastagg.dask"):
    import dask
    import dask.dataframe as dd
    import pandas as pd

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class DaskPartitions:
    """Delayed Arrow tables. Dask fills the cores itself, so a task takes one thread by default."""

    tables: list[Any]
    sizes: list[int]
    threads: int | None = None

    def tasks(self, task: Callable[..., Any], items: list[Any] | None = None) -> list[Any]:
        """`task(item, index)` for each table, or else each of `items`, delayed."""
        run = dask.delayed(partial(_run, task, self.threads or 1), pure=False)
        return [run(item, index) for index, item in enumerate(items or self.tables)]

    def map(self, task: Callable[[pa.Table, int], _Result]) -> tuple[_Result, ...]:
        outcomes = dask.compute(*self.tasks(partial(Outcome.of, task, self.threads)))
        return tuple(delivered(outcomes))

    def kept(
        self, task: Callable[[pa.Table, int], tuple[Any, _Result]]
    ) -> tuple["DaskPartitions", list[_Result]]:
        results = dask.persist(*self.tasks(partial(_parted, task, self.threads)))
        reports = delivered(dask.compute(*(result[1] for result in results)))
        return replace(self, tables=[result[0] for result in results]), reports

    def prepared(self, prepare: Callable[[pa.Table], _Item]) -> Runner[_Item]:
        kept = list(dask.persist(*self.tasks(lambda rows, _: [prepare(rows)] if len(rows) else [])))

        def run(task: Callable[[_Item], Any]) -> list[Any]:
            results = dask.compute(*self.tasks(lambda items, _: [*map(task, items)], kept))
            return [result for found in results for result in found]

        return run


class DaskExecutor:
    """Runs on a frame or on Parquet parts. If it `is_shuffled` already, partitions stay."""

    def __init__(
        self, frame: Any, memory: Memory, threads: int | None, is_shuffled: bool = False
    ) -> None:
        if isinstance(frame, Table):
            self._head, tables = frame.head(), _delayed_parts(frame, memory)
            self.meta = in_pandas(frame.schema.empty_table())
        elif isinstance(frame, dd.DataFrame) and {*map(type, frame.columns)} <= {str}:
            name = frame.index.name
            index = [] if name is None or name in frame.columns else [str(name)]
            frame = frame if name is None else frame.reset_index(drop=not index)
            self._head = marked_as_index(to_arrow(frame._meta), index)
            tables, self.meta = frame.to_delayed(), frame._meta
        else:
            raise InputError(
                "pass a path or a Dask DataFrame with string column names, or use release_table."
            )
        self.memory, self.is_shuffled = memory, is_shuffled
        self._input = DaskPartitions(tables, [], threads)
        self._digests: tuple[bytes, ...] = ()

    def head(self) -> pa.Table:
        return self._head

    def map(self, task: Callable[[Batch], _Result], capacity: int = 0) -> tuple[_Result, ...]:
        if self._digests or self.is_shuffled:
            return self._input.map(partial(_on_batch, task, ()))
        both = self._input.map(
            partial(_on_batch, lambda batch: (task(batch), digest_of(batch.table)), ())
        )
        results, self._digests = zip(*both, strict=True)
        return results

    @contextmanager
    def shuffle(self, routing: Routing) -> Iterator[DaskPartitions]:
        def tasks(task: Callable[[Batch], Any]) -> list[Any]:
            return self._input.tasks(partial(_on_batch, task, self._digests))

        if self.is_shuffled:
            yield DaskPartitions(tasks(routing.rows), [], self._input.threads)
            return
        homes, sizes = homes_of(routing, dask.compute(*tasks(partial(count_parts, routing))))
        pieces = as_frame(tasks(partial(_pieces, routing, homes)), _no_pieces())
        arrived = pieces.set_index("home", divisions=[*range(len(sizes)), len(sizes) - 1])
        tables = [dask.delayed(_joined)(part) for part in arrived.to_delayed()]
        yield DaskPartitions(tables, sizes, self._input.threads)


def in_pandas(table: pa.Table) -> Any:
    """A frame with Arrow's own types, which lose nothing, and with no column made an index."""

    def mapped(kind: pa.DataType) -> Any:
        return None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind)

    return table.to_pandas(types_mapper=mapped, ignore_metadata=True)


def _delayed_parts(source: Table, memory: Memory) -> list[Any]:
    """The very rows and columns that one machine reads, in tables that fit a task."""
    read = partial(_read, source.schema, memory.cache)
    runs = [
        dask.delayed(partial(read, replace(part, groups=groups)), pure=False)()
        for part in parquet_parts(source)
        for groups in row_group_runs(part.file, min(memory.cache, thresholds().dask_part_bytes))
    ]
    return runs or [dask.delayed(partial(pa.Schema.empty_table, source.schema), pure=False)()]


def _read(schema: pa.Schema, room: float, part: Part) -> pa.Table:
    return pa.concat_tables(checked_part(part, schema, room))


def as_frame(partitions: list[Any], meta: Any) -> Any:
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(partitions, meta=meta, verify_meta=False)


def _run(task: Callable[[Any, int], _Result], threads: int, item: Any, index: int) -> _Result:
    with using_threads(threads):
        return task(item, index)


def _parted(
    task: Callable[..., Any], threads: int | None, table: pa.Table, index: int
) -> tuple[Any, Outcome]:
    """The rows that a task gives, and apart from them what the driver needs."""
    outcome = Outcome.of(task, threads, table, index)
    rows, report = outcome.result or (None, None)
    return rows, outcome._replace(result=report)


def _on_batch(
    task: Callable[[Batch], Any], digests: tuple[bytes, ...], part: Any, index: int
) -> Any:
    batch = Batch(to_arrow(part), index << ROW_BITS, _where)
    if digests and digest_of(batch.table) != digests[index]:
        raise InputError("the data frame changed between passes. Call persist() on it first.")
    return task(batch)


def _where(place: int) -> str:
    return f"in row {place & (2**ROW_BITS - 1)} of partition {place >> ROW_BITS}"


def _no_pieces() -> Any:
    return pd.DataFrame({"home": np.empty(0, np.int64), "rows": np.empty(0, object)})


def _pieces(routing: Routing, homes: IndexArray, batch: Batch) -> Any:
    pieces = list(pieces_of(routing, homes, batch))
    return pd.DataFrame(pieces, columns=["home", "rows"]) if pieces else _no_pieces()


def _joined(pieces: Any) -> pa.Table:
    return joined(pieces["rows"])
