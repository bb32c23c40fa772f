"""What the executors of all clusters share. A task there may run twice, and far from its user."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import Batch
from fastagg._columns.hashing import row_hashes
from fastagg._io.spill import packed, split, unpacked
from fastagg._utils.errors import FastaggWarning, InputError, collecting_notices, reissue
from fastagg._utils.threads import using_threads
from fastagg._utils.types import IndexArray
from fastagg._workflows.executors.local import Partitions, Routing

_Result = TypeVar("_Result")
ROW_BITS = 40
"""A row's place is its batch's number, above this many bits for its place there."""


class ClusterPartitions(Partitions, Protocol):
    def kept(
        self, task: Callable[[pa.Table, int], tuple[Any, _Result]]
    ) -> tuple[Any, list[_Result]]:
        """Keep the rows that each task gives on the cluster, and fetch what it gives beside."""


class Outcome(NamedTuple):
    """How a task ended, on its way to the driver."""

    result: Any
    notices: list[FastaggWarning]
    error: InputError | None = None

    @classmethod
    def of(cls, task: Callable[..., Any], threads: int | None, *arguments: Any) -> "Outcome":
        """A cluster fills the cores itself, so a task takes one thread by default."""
        with using_threads(threads or 1), collecting_notices() as notices:
            try:
                return cls(task(*arguments), notices)
            except InputError as error:
                return cls(None, notices, error)


def delivered(outcomes: Iterable[Outcome]) -> list[Any]:
    """The results, once each distinct notice has been given and the first error raised."""
    results, given = [], set()
    for result, notices, error in outcomes:
        for notice in notices:
            if str(notice) not in given:
                given.add(str(notice))
                reissue(notice)
        if error is not None:
            raise error
        results.append(result)
    return results


def digest_of(table: pa.Table) -> bytes:
    """Tells whether a table that is computed again has the same rows in the same order."""
    return hashlib.sha256(row_hashes(table, table.column_names, {}).data).digest()


def count_parts(routing: Routing, batch: Batch) -> IndexArray:
    return np.bincount(routing.parts(routing.rows(batch)), minlength=routing.n_parts)


def homes_of(routing: Routing, counted: Iterable[IndexArray]) -> tuple[IndexArray, list[int]]:
    """From each batch's `count_parts`, the partition of each part, and each partition's size."""
    counts = sum(counted, np.zeros(routing.n_parts, np.int64))
    merged, homes = routing.merged(counts), np.zeros(len(counts), np.int64)
    for home, parts in enumerate(merged):
        homes[parts] = home
    return homes, [int(counts[parts].sum()) for parts in merged]


def pieces_of(routing: Routing, homes: IndexArray, batch: Batch) -> Iterator[tuple[int, bytes]]:
    """Rows travel as packed Arrow tables, one from each batch to each partition."""
    table = routing.rows(batch)
    return (
        (home, packed(rows).to_pybytes())
        for home, rows in split(table, homes[routing.parts(table)])
    )


def joined(pieces: Iterable[bytes | pa.Buffer]) -> pa.Table:
    return pa.concat_tables(map(unpacked, pieces), promote_options="permissive")
