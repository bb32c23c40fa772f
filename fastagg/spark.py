"""Releases of Spark data frames. fastagg must be installed on the executors too."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

from fastagg._columns.frames import find_columns
from fastagg._evaluation.disclosure import Audit
from fastagg._io.manifest import Manifest
from fastagg._labels.label import BAG
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.html import Displayed
from fastagg._utils.options import takes
from fastagg._utils.stores import PathLike
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.release.cluster import ClusterOptions, bagging, concluded, save_folder
from fastagg._workflows.release.partitions import capacity_for, partitioned, surveyed
from fastagg._workflows.release.result import summary

__all__ = ["SparkRelease", "release"]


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
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder of Parquet files and its manifest, whole or not at all.

        Executors and driver must see `path` at the same place. It may replace a release that has
        no noise.
        Every call writes the same labels.
        """
        save_folder(self._partitions.map, self.manifest, path, overwrite)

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
        A column that is different in every row, since Spark keeps no order of rows. Like any id
        it stays behind, unless `publish`, `ignore` or `features` names it.
    """

    row_key: str

    @property
    def key_columns(self) -> tuple[str, ...]:
        return (self.row_key,)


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
    from fastagg._workflows.executors.spark import SparkExecutor

    memory, most_rows = Memory.of(options.memory_limit), options.partition_rows
    with closing(SparkExecutor(frame, options.row_key, memory, options.threads, most_rows)) as on:
        if on.row_key in find_columns(options.label, frame.columns, "`label`"):
            raise InputError(
                f"`row_key` {quoted(on.row_key)} is the label. Give each row its own id."
            )
        job = surveyed(on, options)
        capacity = most_rows or capacity_for(job, on)
        partitions: Any
        with partitioned(job, on, job.roles.carried, capacity) as (job, partitions):
            released, reports = partitions.kept(bagging(job, partitions.sizes))
    manifest, audit = concluded(job, reports)
    schema = _schema(frame.schema, manifest["columns"], job.roles.carried)
    table = released.transformed(lambda rows, _: rows.to_batches(2**16), schema)
    return SparkRelease(table, manifest, audit, released)


def _schema(source: Any, columns: list[str], carried: list[str]) -> Any:
    """Spark's types of the released columns, with none of the input's metadata."""
    schema = type(source)()
    for name in columns:
        added = "long" if name == BAG else "double"
        schema.add(name, source[name].dataType if name in carried else added)
    return schema
