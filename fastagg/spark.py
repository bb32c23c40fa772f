"""A release for Spark's `mapInArrow`. Each Spark partition is bagged alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.frames import Batch, appended, find_column, take
from fastagg._columns.hashing import row_hashes
from fastagg._columns.published import published
from fastagg._tables.release.api import release_options
from fastagg._tables.release.digest import warn_of_disguises
from fastagg._tables.release.job import Census, Job, prepare
from fastagg._tables.release.randomness import ROUTE, TRUTH, Randomness
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.threads import using_threads

__all__ = ["release_batches"]

_ID_BITS = 62  # A partition numbers its bags from a random point below this power of 2.


def release_batches(
    *,
    label: str,
    min_size: int,
    row_key: str,
    partition_id: Callable[[], int] | None = None,
    **options: Any,
) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """A function from one partition's batches to its release: its columns less the label and
    those dropped, then `bag` (long) and `bag_label` (double).

    One secret key is drawn here and travels with the function, so a task that is run again gives
    the same bytes, while other rows or labels get other noise and bag ids. The cluster sees that
    key and the true labels. Make a new function for each release.

    Parameters
    ----------
    row_key : a column that is different in every row. Rows are sorted by it first, because Spark
        does not keep their order. Repartition by it, or by the `within` columns.
    partition_id : gives the current partition's number, for messages; by default Spark's own.
    **options : those of `fastagg.release_table`. A text label needs `positive`.

    Examples
    --------
    >>> batch = pa.record_batch({"id": [1, 2, 3, 4], "x": [0.1, 0.9, 0.2, 0.8], "y": [1, 5, 3, 7]})
    >>> function = release_batches(
    ...     label="y", min_size=2, row_key="id", keep_order=True, partition_id=lambda: 0
    ... )
    >>> next(function([batch]))["bag_label"].to_pylist()
    [2.0, 6.0, 2.0, 6.0]
    """
    settings = release_options(label=label, min_size=min_size, **{"threads": 1, **options})
    randomness = Randomness.of(settings.rng, settings.privacy is not None)

    def release(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if filled := [each for each in batches if len(each)]:
            with using_threads(settings.threads):
                table = released(pa.Table.from_batches(filled), (partition_id or _partition)())
            yield from table.to_batches(2**16)

    def released(table: pa.Table, number: int) -> pa.Table:
        name = find_column(row_key, table.column_names, "row_key")
        roles, reader = prepare(settings, table)
        if name == roles.label or len(table[name].unique()) < len(table):
            raise InputError(
                f"row_key {quoted(name)} repeats, or is the label. Give each row an id."
            )
        is_text = cells.is_text(cells.value_type(table.field(roles.label)))
        if is_text and settings.positive is None and settings.privacy is None:
            raise InputError("partitions must agree on which label counts as 1. Pass positive=.")
        if len(table) < min_size:
            raise InputError(
                f"partition {number} has too few rows for a bag. Use fewer partitions."
            )

        batch = Batch(table.sort_by(name), 0, lambda _: f"in partition {number}")
        roles.candidates.pop(name, None)
        census = Census.of(batch, roles, reader)
        census.labels.n_positive += 1  # Another partition may hold all the positives.
        job = Job.of(settings, roles, reader, [census])
        # Spark gives several partitions one number, after `coalesce` and in each streaming batch.
        rows = np.sort(row_hashes(batch.table, sorted({name, *roles.carried}), {}))
        job = replace(job, randomness=randomness.of_partition(rows))
        marked = job.marked(batch, roles.carried)
        bagged = job.bag(marked, 0, job.randomness.secret(ROUTE, 0).word() % 2**_ID_BITS)
        kept = published(take(marked.select(roles.carried), bagged.rows))
        warn_of_disguises(kept, marked[TRUTH].to_numpy()[bagged.rows])
        return appended(kept, bagged.columns)

    return release


def _partition() -> int:
    from pyspark import TaskContext

    return int(TaskContext.get().partitionId())
