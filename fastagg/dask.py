"""Releases and fits of Dask data frames, on whichever scheduler is current.

The input's partitions must hold the same rows in the same order each time that they are
computed, as those read from files do. `persist` anything that comes out of a shuffle.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._io.inputs import opened, paths_among
from fastagg._io.listing import Stamp
from fastagg._io.manifest import Manifest
from fastagg._io.read import parquet_parts
from fastagg._labels.label import BAG, is_bag_label
from fastagg._utils.errors import InputError, needs_extra, quoted, steered_by_labels
from fastagg._utils.options import takes
from fastagg._workflows.executors.dask import DaskExecutor, DaskPartitions, as_frame, in_pandas
from fastagg._workflows.executors.local import Executor
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.fit.api import fitted
from fastagg._workflows.fit.releases import Stated, opened_releases
from fastagg._workflows.model import Model
from fastagg._workflows.release.cluster import ClusterRelease, finished, prepared
from fastagg._workflows.release.released import Released
from fastagg._workflows.release.spec import DaskSpec
from fastagg._workflows.specs import DaskFitSpec

with needs_extra("dask", "fastagg.dask"):
    import dask.dataframe as dd

__all__ = ["DaskRelease", "fit", "release"]


class DaskRelease(ClusterRelease):
    __doc__ = ClusterRelease.__doc__


@takes(DaskSpec)
def release(frame: Any, spec: DaskSpec) -> DaskRelease:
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
    inputs = paths_among(frame)
    memory, stamps = prepared(spec, inputs), [*map(Stamp, inputs)]
    with ExitStack() as stack:
        if isinstance(frame, str | os.PathLike):
            with steered_by_labels():  # The parts' types of the label may differ.
                parquet_parts(frame := stack.enter_context(opened(frame)))
        stack.enter_context(_connected(spec.scheduler))
        executor = DaskExecutor(frame, memory, spec.running.threads)
        released = Released(executor, spec)
        job = released.job
        added = {BAG: np.int64(0), **dict.fromkeys(job.labels.added, 0.0)}
        meta = executor.meta[job.roles.carried]
        if spec.reading.missing:  # NumPy's integers have no room for a gap.
            whole = meta.select_dtypes("integer").convert_dtypes()
            meta = meta.astype(whole.dtypes.to_dict())
        meta = meta.assign(**added)
        capacity = spec.partition_rows or memory.rows(job.row_bytes, job.encoder.row_width)
        kept = released.on_cluster(capacity, partial(_in_types_of, meta))
        for stamp in stamps:
            stamp.check()
        meta = dd.utils.clear_known_categories(meta.reset_index(drop=True))
        meta.attrs = {}
        table = as_frame(kept.tables, meta).persist()
        partitions = DaskPartitions(table.to_delayed(), [])
        stored = released.manifest.to_dict()
        result = DaskRelease(table, stored, released.audit, released.withheld, partitions, inputs)
        return finished(result, spec)


@takes(DaskFitSpec)
def fit(released: Any, spec: DaskFitSpec) -> Model:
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
    return fitted(released, spec, _opened(released, spec))


@contextmanager
def _opened(released: Any, spec: DaskFitSpec) -> Iterator[tuple[Executor, Stated | None]]:
    on_cluster = partial(DaskExecutor, memory=Memory.of("1GB"), threads=spec.running.threads)
    given = released if isinstance(released, list | tuple) else [released]
    with ExitStack() as stack:
        if len(paths := paths_among(*given)) == len(given):
            stamps = [*map(Stamp, paths)]
            table, stated = stack.enter_context(opened_releases(released, spec, 0))
            parquet_parts(table)
            stack.enter_context(_connected(spec.scheduler))
            yield on_cluster(table), stated
            for stamp in stamps:
                stamp.check()
        elif given is released:
            raise InputError("a cluster fits several releases from their files. Save them first.")
        elif isinstance(released, DaskRelease):
            yield (
                on_cluster(released.table, is_shuffled=True),
                Stated.of(Manifest.of(released.manifest)),
            )
        else:
            stack.enter_context(_connected(spec.scheduler))
            yield on_cluster(released), None


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    with needs_extra("dask", "a scheduler"):
        from distributed import Client, KilledWorker
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {quoted(address)}. Start one with: dask scheduler"
        ) from error
    with client:
        try:
            yield
        except KilledWorker as error:
            raise InputError(
                "a task kept killing its workers, and nothing was written. Give them more memory, "
                "or set a lower `memory_limit`."
            ) from error


def _in_types_of(meta: Any, table: pa.Table) -> Any:
    types = {name: kind for name, kind in meta.dtypes.items() if kind.name != "category"}
    is_arrow = all(
        hasattr(types[name], "pyarrow_dtype")
        for name in types
        if name != BAG and not is_bag_label(name)
    )
    return (in_pandas(table) if is_arrow else table.to_pandas(integer_object_nulls=True)).astype(
        types
    )
