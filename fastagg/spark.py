"""Releases of Spark data frames. fastagg must be installed on the executors too."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.frames import Batch, appended, find_column, find_columns, take
from fastagg._columns.hashing import row_hashes
from fastagg._evaluation.disclosure import Audit
from fastagg._files.manifest import Manifest
from fastagg._labels import BAG
from fastagg._tables.census import Census
from fastagg._tables.memory import Budget
from fastagg._tables.release.digest import warn_of_disguises
from fastagg._tables.release.job import Job
from fastagg._tables.release.options import ReleaseOptions
from fastagg._tables.release.pipeline import capacity_for, partitioned, surveyed
from fastagg._tables.release.randomness import ROUTE, Randomness, truths_in
from fastagg._tables.release.result import summary
from fastagg._tables.release.to_folder import ClusterOptions, bagging, concluded, save_folder
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.html import Displayed
from fastagg._utils.options import takes
from fastagg._utils.storage import PathLike
from fastagg._utils.threads import using_threads

__all__ = ["SparkRelease", "release", "release_batches"]

_ID_BITS = 62  # A partition numbers its bags from a random point below this power of 2.


@dataclass(frozen=True, eq=False, repr=False)
class SparkRelease(Displayed):
    """A release that is kept on the cluster.

    Parameters
    ----------
    table : pyspark.sql.DataFrame
        The input's columns without the label, plus `bag` and `bag_label`.
    manifest : dict
        How the release was made.
    audit : Audit
        Of a sample of the bags. It comes from true labels, and is never saved.
    _partitions : object
        For fastagg's own use.
    """

    table: Any
    manifest: Manifest
    audit: Audit
    _partitions: Any

    @documented
    def save(self, path: PathLike) -> None:
        """Write a folder of Parquet files and its manifest, whole or not at all.

        Executors and driver must see `path` at the same place. It may replace an earlier release.
        Every call writes the same labels.
        """
        save_folder(self._partitions.map, self.manifest, path)

    def unpersist(self) -> None:
        """Free the executors' disks. A later use computes the same release again, or fails."""
        self._partitions.frame.unpersist()

    def __repr__(self) -> str:
        return f"SparkRelease({summary(self.manifest)})"


@dataclass(frozen=True, kw_only=True)
class _FrameOptions(ClusterOptions):
    """
    Parameters
    ----------
    row_key : str
        A column that is different in every row, since Spark keeps no order of rows. It is no
        feature unless `features` names it, and `drop` may keep it from going out.
    """

    row_key: str


@takes(_FrameOptions)
def release(frame: Any, options: _FrameOptions) -> SparkRelease:
    """Run `fastagg.release_table` on a Spark data frame. It is computed now.

    The encoder, the label's values and the groups are settled for the whole table on the driver,
    where errors and notices arrive too. The cluster sees the true labels and the noise's key.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame
        The labelled rows, partitioned in any way.

    Returns
    -------
    SparkRelease
        The release, kept on the cluster.
    """
    from fastagg._tables.spark_executor import SparkExecutor

    budget, most_rows = Budget.of(options.memory_limit), options.partition_rows
    with closing(SparkExecutor(frame, options.row_key, budget, options.threads, most_rows)) as on:
        job = surveyed(on, _with_key_unused(options, on.row_key, frame.columns))
        capacity = most_rows or capacity_for(job, on)
        partitions: Any
        with partitioned(job, on, job.roles.carried, capacity) as (job, partitions):
            released, reports = partitions.kept(bagging(job, partitions.sizes))
    manifest, audit = concluded(job, reports)
    schema = _schema(frame.schema, manifest["columns"], job.roles.carried)
    table = released.transformed(lambda rows, _: rows.to_batches(2**16), schema)
    return SparkRelease(table, manifest, audit, released)


def _with_key_unused(options: _FrameOptions, key: str, columns: list[str]) -> _FrameOptions:
    if key in find_columns(options.label, columns, "`label`"):
        raise InputError(f"`row_key` {quoted(key)} is the label. Give each row its own id.")
    ignored = find_columns(options.ignore, columns, "`ignore`")
    return options if options.features else replace(options, ignore=[*ignored, key])


def _schema(source: Any, columns: list[str], carried: list[str]) -> Any:
    """Spark's types of the released columns, with none of the input's metadata."""
    schema = type(source)()
    for name in columns:
        added = "long" if name == BAG else "double"
        schema.add(name, source[name].dataType if name in carried else added)
    return schema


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

    Prefer `release`: here nothing is known of the whole table, so a mistyped `positive` gives
    zeros, a group is as small as its share of one partition, and there is no manifest.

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
    options.require_one_machine()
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
    if name in reader.names or len(table[name].unique()) < len(table):
        raise InputError(f"`row_key` {quoted(name)} repeats, or is the label. Give each row an id.")
    for label in reader.each:
        is_text = cells.is_text(cells.value_type(table.field(label.name)))
        is_open = label.positive is None and not label.classes and options.privacy is None
        if label.finds_classes or (is_text and is_open):
            raise InputError(
                "partitions must agree on which label counts as 1, or on the classes. Pass "
                "`positive=`, or list the `classes=`."
            )
    if len(table) < options.min_size:
        raise InputError(f"partition {number} has too few rows for a bag. Use fewer partitions.")

    batch = Batch(table.sort_by(name), 0, lambda _: f"in partition {number}")
    roles.candidates.pop(name, None)
    census = Census.of(roles, reader, batch)
    for tally in census.labels.each or [census.labels]:
        tally.n_positive += 1  # Another partition may hold all the positives.
    # Spark gives several partitions one number, after `coalesce` and in each streaming batch.
    rows = np.sort(row_hashes(batch.table, sorted({name, *roles.carried}), {}))
    job = Job.of(options.for_types(table.schema), roles, reader, census)
    job = replace(job, randomness=randomness.of_partition(rows))
    marked = job.marked(batch, roles.carried)
    bagged = job.bag(marked, 0).after(job.randomness.secret(ROUTE, 0).word() % 2**_ID_BITS)
    result = job.published(appended(take(marked, bagged.rows), bagged.columns))
    warn_of_disguises(result, [y[bagged.rows] for y in truths_in(marked)], job.reader.added)
    return result


def _partition() -> int:
    from pyspark import TaskContext

    return int(TaskContext.get().partitionId())
