"""A release for Spark's `mapInArrow`. Each Spark partition is bagged alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.frames import Batch, appended, find_column, take
from fastagg._columns.hashing import row_hashes
from fastagg._tables.census import Census
from fastagg._tables.release.digest import warn_of_disguises
from fastagg._tables.release.job import Job
from fastagg._tables.release.options import ReleaseOptions
from fastagg._tables.release.randomness import ROUTE, TRUTH, Randomness
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.options import takes
from fastagg._utils.threads import using_threads

__all__ = ["release_batches"]

_ID_BITS = 62  # A partition numbers its bags from a random point below this power of 2.


@dataclass(frozen=True, kw_only=True)
class _BatchOptions(ReleaseOptions):
    """
    Parameters
    ----------
    row_key : str
        A column that is different in every row. Rows are sorted by it first, because Spark does
        not keep their order. Repartition by it, or by the `within` columns.
    partition_id : callable, optional
        Gives the current partition's number, for messages. By default Spark's own.
    """

    row_key: str
    partition_id: Callable[[], int] | None = None


@takes(_BatchOptions)
def release_batches(
    options: _BatchOptions,
) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """Make a function for `mapInArrow` that releases each partition alone.

    One secret key is drawn here and travels with the function, so a task that is run again gives
    the same bytes, while other rows or labels get other noise. The cluster sees that key and the
    true labels. Make a new function for each release. A text label needs `positive`.

    Returns
    -------
    callable
        From a partition's batches to its columns less the label and those dropped, then `bag`
        (long) and `bag_label` (double).

    Examples
    --------
    >>> batch = pa.record_batch({"id": [1, 2, 3, 4], "x": [0.1, 0.9, 0.2, 0.8], "y": [1, 5, 3, 7]})
    >>> function = release_batches(
    ...     label="y", min_size=2, row_key="id", keep_order=True, partition_id=lambda: 0
    ... )
    >>> next(function([batch]))["bag_label"].to_pylist()
    [2.0, 6.0, 2.0, 6.0]
    """
    randomness = Randomness.of(options.rng, options.privacy is not None)

    def release(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if filled := [each for each in batches if len(each)]:
            with using_threads(options.threads or 1):
                table = _released(pa.Table.from_batches(filled), options, randomness)
            yield from table.to_batches(2**16)

    return release


def _released(table: pa.Table, options: _BatchOptions, randomness: Randomness) -> pa.Table:
    number = (options.partition_id or _partition)()
    name, (roles, reader) = (
        find_column(options.row_key, table.column_names, "`row_key`"),
        options.on(table),
    )
    if name == reader.name or len(table[name].unique()) < len(table):
        raise InputError(f"`row_key` {quoted(name)} repeats, or is the label. Give each row an id.")
    is_text = cells.is_text(cells.value_type(table.field(reader.name)))
    if is_text and options.positive is None and options.privacy is None:
        raise InputError("partitions must agree on which label counts as 1. Pass `positive=`.")
    if len(table) < options.min_size:
        raise InputError(f"partition {number} has too few rows for a bag. Use fewer partitions.")

    batch = Batch(table.sort_by(name), 0, lambda _: f"in partition {number}")
    roles.candidates.pop(name, None)
    census = Census.of(roles, reader, batch)
    census.labels.n_positive += 1  # Another partition may hold all the positives.
    # Spark gives several partitions one number, after `coalesce` and in each streaming batch.
    rows = np.sort(row_hashes(batch.table, sorted({name, *roles.carried}), {}))
    job = replace(Job.of(options, roles, reader, census), randomness=randomness.of_partition(rows))
    marked = job.marked(batch, roles.carried)
    bagged = job.bag(marked, 0, job.randomness.secret(ROUTE, 0).word() % 2**_ID_BITS)
    result = job.published(appended(take(marked, bagged.rows), bagged.columns))
    warn_of_disguises(result, marked[TRUTH].to_numpy()[bagged.rows])
    return result


def _partition() -> int:
    from pyspark import TaskContext

    return int(TaskContext.get().partitionId())
