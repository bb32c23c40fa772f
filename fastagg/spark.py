"""Releases of Spark data frames. fastagg must be installed on the executors too."""

from contextlib import closing
from typing import Any

from fastagg._labels.label import BAG
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.names import find_columns
from fastagg._utils.options import takes
from fastagg._workflows.release.cluster import ClusterRelease, finished, prepared
from fastagg._workflows.release.partitions import capacity_for
from fastagg._workflows.release.released import Released
from fastagg._workflows.release.spec import SparkSpec

__all__ = ["SparkRelease", "release"]


class SparkRelease(ClusterRelease):
    __doc__ = ClusterRelease.__doc__

    def unpersist(self) -> None:
        """Free the executors' disks. A later use computes the same release again, or fails."""
        self._partitions.frame.unpersist()


@takes(SparkSpec)
def release(frame: Any, spec: SparkSpec) -> SparkRelease:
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

    memory, most_rows, threads = prepared(spec), spec.partition_rows, spec.running.threads
    with closing(SparkExecutor(frame, spec.row_key, memory, threads, most_rows)) as executor:
        if (key := executor.row_key) in find_columns(spec.labels.label, frame.columns, "`label`"):
            raise InputError(f"`row_key` {quoted(key)} is the label. Give each row its own id.")
        released = Released(executor, spec)
        kept = released.on_cluster(most_rows or capacity_for(released.job, executor))
    manifest = released.manifest
    schema = _schema(frame.schema, manifest.columns, released.job.roles.carried)
    table = kept.transformed(lambda rows, _: rows.to_batches(2**16), schema)
    stored = manifest.to_dict()
    return finished(SparkRelease(table, stored, released.audit, released.withheld, kept), spec)


def _schema(source: Any, columns: list[str], carried: list[str]) -> Any:
    """Spark's types of the released columns, with none of the input's metadata."""
    schema = type(source)()
    for name in columns:
        added = "long" if name == BAG else "double"
        schema.add(name, source[name].dataType if name in carried else added)
    return schema
