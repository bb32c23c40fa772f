"""Running a pipeline's tasks on a Spark data frame.

Spark keeps no order of rows. So a row's batch follows from the hash of its key, and its place there
from the order of the keys: both are the same in each pass, and when a lost task is run again.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.frames import Batch, take
from fastagg._io.spill import packed
from fastagg._utils.errors import InputError, needs_extra, printable, quoted
from fastagg._utils.names import find_column, require_distinct
from fastagg._utils.threads import using_threads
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

with needs_extra("spark", "fastagg.spark.release"):
    from pyspark import StorageLevel, TaskContext
    from pyspark.errors import PySparkException
    from pyspark.sql.pandas.types import to_arrow_type

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Batches: TypeAlias = Iterable[pa.RecordBatch]
_Tables: TypeAlias = Iterator[tuple[pa.Table, int]]

_CARGO = "number long, rows binary, outcome binary"
_CHANGED = "the data frame changed between passes, or since it was released"
_CELL_BYTES = 64  # A generous guess, for sizing the batches before any row has been seen.
_PIECE_BYTES = 2**25


@dataclass(frozen=True)
class SparkPartitions:
    """Numbered Arrow tables, which `read` finds in each of a frame's own partitions."""

    frame: Any
    read: Callable[[_Batches], _Tables]
    threads: int | None
    sizes: list[int]
    digests: dict[int, bytes] | None = None
    """The digests of the tables as they first were, where those are known."""

    def map(self, task: Callable[[pa.Table, int], _Result]) -> list[_Result]:
        threads = self.threads

        def run(table: pa.Table, number: int) -> _Batches:
            yield _cargo(number, outcome=Outcome.of(task, threads, table, number))

        return self._collected(self.transformed(run, _CARGO))

    def prepared(self, prepare: Callable[[pa.Table], _Item]) -> Runner[_Item]:
        return lambda task: self.map(lambda rows, _: task(prepare(rows)))

    def kept(
        self, task: Callable[[pa.Table, int], tuple[pa.Table, _Result]]
    ) -> tuple["SparkPartitions", list[_Result]]:
        """Keep the table that each task gives on the cluster, and fetch what it gives beside."""
        threads = self.threads

        def run(table: pa.Table, number: int) -> _Batches:
            outcome = Outcome.of(task, threads, table, number)
            if outcome.error is None:
                table, result = outcome.result
                outcome = outcome._replace(result=(result, digest_of(table)))
                step = 1 + len(table) * _PIECE_BYTES // (1 + table.nbytes)
                for start in range(0, len(table), step):
                    yield _cargo(number, packed(table.slice(start, step)).to_pybytes())
            yield _cargo(number, outcome=outcome)

        frame = _persisted(self.transformed(run, _CARGO))
        try:
            results, digests = zip(*self._collected(frame), strict=True)
        except BaseException:
            frame.unpersist()
            raise
        return replace(self, frame=frame, digests=dict(enumerate(digests))), list(results)

    def transformed(self, task: Callable[[pa.Table, int], _Batches], schema: Any) -> Any:
        """A lazy frame of the batches that `task` makes of each table."""
        read, threads, digests = self.read, self.threads, self.digests

        def run(batches: _Batches) -> _Batches:
            with using_threads(threads or 1):
                for table, number in read(batches):
                    if digests is not None and digest_of(table) != digests.get(number):
                        raise InputError(_CHANGED)
                    yield from task(table, number)

        return self.frame.mapInArrow(run, schema)

    def _collected(self, cargo: Any) -> list[Any]:
        try:
            rows = cargo.where("outcome is not null").select("number", "outcome").collect()
        except PySparkException as error:
            if _CHANGED in str(error):
                raise _changed() from None
            raise
        if (expected := len(self.digests or self.sizes)) and len(rows) != expected:
            raise _changed()
        return delivered(pickle.loads(row.outcome) for row in sorted(rows, key=itemgetter(0)))


class SparkExecutor:
    """Spark keeps the rows by batch until `close`, so that the input is computed only once."""

    def __init__(
        self, frame: Any, row_key: str, memory: Memory, threads: int | None, most_rows: int | None
    ) -> None:
        self.schema, self.memory = _arrow_schema(frame), memory
        self.row_key = find_column(row_key, self.schema.names, "`row_key`")
        if pa.types.is_nested(self.schema.field(self.row_key).type):
            raise InputError(f"`row_key` {quoted(row_key)} is nested. Name a number or a text.")
        width = len(self.schema)
        batch_rows = min(memory.rows(_CELL_BYTES * width, width), most_rows or 2**20)
        plain = frame.toDF(*(f"c{place}" for place in range(width)))  # Spark parses other names.
        key = f"c{self.schema.names.index(self.row_key)}"
        batched = plain.repartition(max(1, -(-frame.count() // batch_rows)), key)
        read = partial(_in_key_order, self.schema, self.row_key)
        self._input = SparkPartitions(_persisted(batched), read, threads, [])

    def close(self) -> None:
        self._input.frame.unpersist()

    def head(self) -> pa.Table:
        return self.schema.empty_table()

    def map(self, task: Callable[[Batch], _Result], capacity: int = 0) -> list[_Result]:
        key = self.row_key
        if self._input.digests is not None:
            return self._input.map(lambda table, number: task(_batch(key, table, number)))

        def first_pass(table: pa.Table, number: int) -> tuple[Any, ...]:
            _require_unique(table, key)
            return task(_batch(key, table, number)), number, digest_of(table)

        found = self._input.map(first_pass)
        self._input = replace(self._input, digests={number: digest for _, number, digest in found})
        return [result for result, *_ in found]

    @contextmanager
    def shuffle(self, routing: Routing) -> Iterator[SparkPartitions]:
        homes, sizes = homes_of(routing, self.map(partial(count_parts, routing)))
        pieces = self._input.transformed(partial(_send, routing, homes, self.row_key), _CARGO)
        # Before Spark 4.1 there is only hashing, which gives some tasks several partitions in turn.
        # The class is asked, since a frame of Spark Connect may take any name for a column's.
        spread = getattr(type(pieces), "repartitionById", type(pieces).repartition)
        arrived = spread(pieces, len(sizes), pieces["number"].cast("int"))
        arrived = arrived.sortWithinPartitions("number")
        yield SparkPartitions(arrived, partial(_unloaded, sizes), self._input.threads, sizes)


def _arrow_schema(frame: Any) -> pa.Schema:
    if not hasattr(frame, "mapInArrow"):
        raise InputError("pass a PySpark DataFrame, or use release_table.")
    if frame.isStreaming:
        raise InputError("a stream has no whole table. Release each batch in foreachBatch.")
    require_distinct(frame.columns)
    zone = {"timezone": "UTC"} if "timezone" in signature(to_arrow_type).parameters else {}
    fields = []
    for field in frame.schema:
        try:
            kind = to_arrow_type(field.dataType, **zone)
        except (PySparkException, TypeError) as error:
            raise InputError(
                f"Spark cannot hand over column {quoted(field.name)}, of type "
                f"{field.dataType.simpleString()}. Cast it, or drop it from the frame."
            ) from error
        fields.append((field.name, kind))
    return pa.schema(fields)


def _persisted(frame: Any) -> Any:
    try:
        return frame.persist(StorageLevel.DISK_ONLY)
    except Exception as error:  # Spark, Spark Connect and Py4J have no one base.
        raise InputError(
            "a release is kept on the executors' disks between its passes, but this Spark does "
            f"not allow persist() ({printable(str(error))[:200]}). Run it on a cluster that does, "
            "which serverless ones do not, or write the frame to Parquet and release those files "
            "with release_table."
        ) from error


def _changed() -> InputError:
    return InputError(f"{_CHANGED}. Write it to files, and release those.")


def _in_key_order(schema: pa.Schema, key: str, batches: _Batches) -> _Tables:
    if filled := [batch for batch in batches if len(batch)]:
        table = pa.Table.from_batches(filled).rename_columns(schema.names).cast(schema)
        del filled
        table = take(table, pc.sort_indices(table[key]).to_numpy())
        yield table, TaskContext.get().partitionId()


def _require_unique(table: pa.Table, key: str) -> None:
    """Equal keys have one batch, so this holds for the whole frame."""
    if len(counts := pc.value_counts(table[key])) < len(table):
        value = counts[int(counts.field("counts").to_numpy().argmax())]["values"]
        raise InputError(
            f"`row_key` {quoted(key)} repeats the value {quoted(value)}. Give each row its own id."
        )


def _batch(key: str, table: pa.Table, number: int) -> Batch:
    return Batch(table, number << ROW_BITS, partial(_where, key, table[key]))


def _where(key: str, keys: pa.ChunkedArray, place: int) -> str:
    return f"where {quoted(key)} is {quoted(keys[place % 2**ROW_BITS])}"


def _cargo(number: int, rows: bytes | None = None, outcome: Any = None) -> pa.RecordBatch:
    payloads = rows, None if outcome is None else pickle.dumps(outcome)
    columns = [pa.array([number]), *(pa.array([each], pa.binary()) for each in payloads)]
    return pa.record_batch(columns, ["number", "rows", "outcome"])


def _send(routing: Routing, homes: IndexArray, key: str, table: pa.Table, number: int) -> _Batches:
    return (_cargo(*piece) for piece in pieces_of(routing, homes, _batch(key, table, number)))


def _unloaded(sizes: list[int], batches: _Batches) -> _Tables:
    """The tables in some cargo, in which the pieces of each lie together."""
    cargo = (row for batch in batches for row in zip(batch["number"], batch["rows"], strict=True))
    for number, rows in groupby(cargo, lambda row: row[0].as_py()):
        pieces = [piece.as_py() for _, piece in rows if piece.is_valid]
        if not pieces or len(table := joined(pieces)) != sizes[number]:
            raise InputError(_CHANGED)
        yield table, number
