"""Releases and fits of Dask data frames, on whichever scheduler is current.

The input's partitions must hold the same rows in the same order each time that they are
computed, as those read from files do. `persist` anything that comes out of a shuffle.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa

from fastagg._evaluation.disclosure import Audit
from fastagg._io.inputs import is_path, paths_among
from fastagg._io.listing import Stamp
from fastagg._io.manifest import (
    Manifest,
    manifest_path,
)
from fastagg._io.many import each_release
from fastagg._io.read import opened, parquet_parts
from fastagg._io.reading import ReadOptions
from fastagg._io.table import Table
from fastagg._io.write import require_separate
from fastagg._labels.label import BAG, is_bag_label
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, needs_extra
from fastagg._utils.html import Displayed
from fastagg._utils.options import takes
from fastagg._utils.stores import PathLike
from fastagg._workflows.executors.cluster import Outcome, delivered
from fastagg._workflows.executors.dask import DaskExecutor, DaskPartitions, as_frame, in_pandas
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.fit.api import fit_on
from fastagg._workflows.fit.pipeline import FitOptions
from fastagg._workflows.fit.releases import opened_releases
from fastagg._workflows.model import Model
from fastagg._workflows.release.cluster import ClusterOptions, bagging, concluded, save_folder
from fastagg._workflows.release.partitions import partitioned, surveyed
from fastagg._workflows.release.result import summary

with needs_extra("dask", "fastagg.dask"):
    import dask
    import dask.dataframe as dd

__all__ = ["DaskRelease", "fit", "release"]


@dataclass(frozen=True, eq=False, repr=False)
class DaskRelease(Displayed):
    """A release that is kept on the cluster.

    Parameters
    ----------
    table : dask.dataframe.DataFrame
        The input's columns without the label, plus `bag` and `bag_label`.
    manifest : dict
        How the release was made.
    audit : Audit
        Of a sample of the bags. It comes from true labels, and is never saved.
    _inputs : tuple, optional
        Private: the files that it was made from.
    """

    table: Any
    manifest: Manifest
    audit: Audit
    _inputs: tuple[PathLike, ...] = ()

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder of Parquet files and its manifest, whole or not at all.

        Workers and client must see `path` at the same place. It may replace a release that has
        no noise.
        """
        require_separate([path], self._inputs)
        save_folder(DaskPartitions(self.table.to_delayed(), []).map, self.manifest, path, overwrite)

    def __repr__(self) -> str:
        return f"DaskRelease({summary(self.manifest)})"


@takes(ClusterOptions)
def release(frame: Any, options: ClusterOptions) -> DaskRelease:
    """Run `fastagg.release_table` on a Dask data frame. It is computed now.

    Parameters
    ----------
    frame : dask.dataframe.DataFrame or path-like
        The labelled rows, or a file, folder, glob or Delta table of Parquet that holds them.

    Returns
    -------
    DaskRelease
        The release, kept on the cluster.
    """
    if not is_path(frame):
        return _release(frame, options)
    stamp = Stamp(frame)
    released = _release(read_parquet(frame), options)
    stamp.check()
    return replace(released, _inputs=paths_among(frame))


def _release(frame: Any, options: ClusterOptions) -> DaskRelease:
    executor = DaskExecutor(frame, Memory.of(options.memory_limit), options.threads)
    job = surveyed(executor, options)
    added = {BAG: np.int64(0), **dict.fromkeys(job.reader.added, 0.0)}
    meta = executor.meta[job.roles.carried].assign(**added)
    capacity = options.partition_rows or executor.memory.rows(job.row_bytes, job.encoder.row_width)
    with partitioned(job, executor, job.roles.carried, capacity) as (job, partitions):
        task = partial(_in_pandas, bagging(job, partitions.sizes), meta, options.threads)
        results = dask.persist(*cast(DaskPartitions, partitions).tasks(task))
    reports = delivered(dask.compute(*(result[1] for result in results)))
    meta = dd.utils.clear_known_categories(meta.reset_index(drop=True))
    meta.attrs = {}
    table = as_frame([result[0] for result in results], meta).persist()
    return DaskRelease(table, *concluded(job, reports))


@takes(FitOptions)
def fit(released: Any, options: FitOptions) -> Model:
    """Run `fastagg.fit_table` on a cluster. Each pass adds up small matrices from the partitions.

    Parameters
    ----------
    released : DaskRelease, path-like or dask.dataframe.DataFrame
        A release, a saved one, a list or glob of saved ones, or a bare frame.

    Returns
    -------
    Model
        The same as on one machine, to rounding.
    """
    on_cluster = partial(DaskExecutor, memory=Memory.of("1GB"), threads=options.threads)
    if isinstance(released, DaskRelease):
        return fit_on(on_cluster(released.table, is_shuffled=True), released.manifest, options)
    paths = released if isinstance(released, list | tuple) else [released]
    if paths is released and not all(map(is_path, paths)):
        raise InputError("a cluster fits several releases from their files. Save them first.")
    if not all(map(is_path, paths)):
        return fit_on(on_cluster(released), None, options)
    stamps = [*map(Stamp, paths)]
    with opened_releases(released, ReadOptions(), 0, options) as (source, manifest):
        model = fit_on(on_cluster(source), manifest, options)
    for stamp in stamps:
        stamp.check()
    inputs = paths_among(*paths, *each_release(paths))
    return replace(model, _inputs=(*inputs, *map(manifest_path, inputs)))


def read_parquet(path: PathLike) -> Table:
    """The parts and the schema that one machine would read, for `release`."""
    with opened(path, room=0) as source:
        parquet_parts(source)
        return source


def _in_pandas(
    bag: Callable[..., Any], meta: Any, threads: int | None, table: pa.Table, index: int
) -> tuple[Any, Outcome]:
    """A partition's release in the types of `meta`, and apart from it what the driver needs."""
    outcome = Outcome.of(bag, threads, table, index)
    if outcome.error is not None:
        raise outcome.error
    table, report = outcome.result
    types = {name: kind for name, kind in meta.dtypes.items() if kind.name != "category"}
    is_arrow = all(
        hasattr(types[name], "pyarrow_dtype")
        for name in types
        if name != BAG and not is_bag_label(name)
    )
    frame = in_pandas(table) if is_arrow else table.to_pandas()
    return frame.astype(types), outcome._replace(result=report)
