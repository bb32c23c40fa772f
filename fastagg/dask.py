"""Releases and fits of Dask data frames, on whichever scheduler is current.

The input's partitions must hold the same rows in the same order each time that they are
computed, as those read from files do. `persist` anything that comes out of a shuffle.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._bags.orders import bounds_of
from fastagg._columns.frames import appended, take, to_arrow
from fastagg._columns.published import published
from fastagg._evaluation.disclosure import Audit
from fastagg._files.manifest import (
    MANIFEST_KEY,
    Manifest,
    encoded,
    publish_with_manifest,
)
from fastagg._files.stamp import Stamp
from fastagg._files.write import save_tables, with_metadata
from fastagg._labels import BAG, BAG_LABEL
from fastagg._models.model import Model
from fastagg._tables.dask_executor import DaskExecutor, DaskPartitions, as_frame
from fastagg._tables.fit.pipeline import FitOptions, fit_release
from fastagg._tables.memory import Budget
from fastagg._tables.release.digest import audit_sample, audit_samples
from fastagg._tables.release.job import Job
from fastagg._tables.release.options import ReleaseOptions
from fastagg._tables.release.pipeline import partitioned, surveyed
from fastagg._tables.release.result import opened_release, summary
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, needs_extra, steered_by_labels
from fastagg._utils.html import Displayed
from fastagg._utils.options import takes
from fastagg._utils.storage import PathLike, drafting, shown
from fastagg._utils.types import IndexArray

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
    """

    table: Any
    manifest: Manifest
    audit: Audit

    @documented
    def save(self, path: PathLike) -> None:
        """Write a folder of Parquet files and its manifest, whole or not at all.

        Workers and client must see `path` at the same place. It may replace an earlier release.
        """
        _require_replaceable(path)
        target = Path(os.path.realpath(path))
        with drafting(path) as draft, drafting(path) as old:
            draft.mkdir()
            DaskPartitions(self.table.to_delayed(), []).map(
                partial(_write_part, draft, self.manifest)
            )
            for leftover in draft.glob(".*"):  # From a worker that was killed as it wrote.
                leftover.unlink()

            def put() -> None:
                if target.exists():
                    target.replace(old)
                try:
                    draft.replace(target)
                except OSError:
                    old.replace(target)
                    raise

            publish_with_manifest(put, self.manifest, path)

    def __repr__(self) -> str:
        return f"DaskRelease({summary(self.manifest)})"


@dataclass(frozen=True, kw_only=True)
class _ReleaseOptions(ReleaseOptions):
    """
    Parameters
    ----------
    partition_rows : int, optional
        About how many rows are bagged together. By default as many as fit in `memory_limit`.
    memory_limit : str
        For each task, such as "2GB".
    threads : int, optional
        For each task. By default one, since Dask fills the cores itself.
    """

    partition_rows: int | None = None
    memory_limit: str = "2GB"


@takes(_ReleaseOptions)
def release(frame: Any, options: _ReleaseOptions) -> DaskRelease:
    """Run `fastagg.release_table` on a Dask data frame. It is computed now.

    Parameters
    ----------
    frame : dask.dataframe.DataFrame
        The labelled rows.
    keep_order : bool
        Must be false, since a cluster shuffles the rows.

    Returns
    -------
    DaskRelease
        The release, kept on the cluster.
    """
    if options.keep_order:
        raise InputError("a cluster shuffles the rows. Leave `keep_order` out, and sort by an id.")
    executor = DaskExecutor(frame, Budget.of(options.memory_limit), options.threads)
    job = surveyed(executor, options)
    meta = executor.frame._meta[job.roles.carried].assign(**{BAG: np.int64(0), BAG_LABEL: 0.0})
    capacity = options.partition_rows or executor.budget.rows(job.row_bytes, job.encoder.row_width)
    with partitioned(job, executor, job.roles.carried, capacity) as partitions:
        # A partition has at most one bag for every `min_size` rows, so these ids cannot collide.
        first_bags = bounds_of(np.array(partitions.sizes) // options.min_size)
        tasks = cast(DaskPartitions, partitions).tasks(partial(_bag, job, first_bags, meta))
    results = dask.persist(*tasks)
    n_bags, samples = zip(*dask.compute(*(result[1:] for result in results)), strict=True)
    meta = dd.utils.clear_known_categories(meta.reset_index(drop=True))
    meta.attrs = {}
    table = as_frame([result[0] for result in results], meta).persist()
    with steered_by_labels():
        audit = audit_samples(job, samples)
    return DaskRelease(table, job.manifest(sum(n_bags), len(results)), audit)


@takes(FitOptions)
def fit(released: Any, options: FitOptions) -> Model:
    """Run `fastagg.fit_table` on a cluster. Each pass adds up small matrices from the partitions.

    Parameters
    ----------
    released : DaskRelease, path-like or dask.dataframe.DataFrame
        A release, a saved one, or a bare frame.

    Returns
    -------
    Model
        The same as on one machine, to rounding.
    """
    on_cluster = partial(DaskExecutor, budget=Budget.of("1GB"), threads=options.threads)
    if isinstance(released, DaskRelease):
        return fit_release(on_cluster(released.table, is_shuffled=True), released.manifest, options)
    if not isinstance(released, str | os.PathLike):
        return fit_release(on_cluster(released), None, options)
    stamp = Stamp(released)
    with opened_release(released) as (_, manifest):
        model = fit_release(on_cluster(read_parquet(released)), manifest, options)
    stamp.check()
    return model


def read_parquet(path: PathLike) -> Any:
    """A Parquet file or folder as a Dask data frame, with Arrow's types kept."""
    return dd.read_parquet(os.path.abspath(path), dtype_backend="pyarrow", index=False)


def _bag(
    job: Job, first_bags: IndexArray, meta: Any, table: pa.Table, index: int
) -> tuple[Any, ...]:
    """A partition's release in the types of `meta`, its number of bags, and its audit's sample."""
    bagged = job.bag(table, index, first_bags[index])
    table = appended(take(table, bagged.rows), bagged.columns)
    types = {name: kind for name, kind in meta.dtypes.items() if kind.name != "category"}
    return job.published(table).to_pandas().astype(types), bagged.n_bags, audit_sample(job, table)


def _write_part(folder: Path, manifest: Manifest, part: Any, index: int) -> None:
    path = folder / f"part-{index:05}.parquet"
    table = published(to_arrow(part))
    # pandas narrows its codes to each part's own categories, but readers want one schema.
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in table.schema
    ]
    table = table.cast(pa.schema(fields, table.schema.metadata))
    save_tables([with_metadata(table, {MANIFEST_KEY: encoded(manifest)})], path)


def _require_replaceable(path: PathLike) -> None:
    """An earlier release is known by its parts, since a kill can leave it with no manifest."""

    def is_ours(part: Path) -> bool:
        if part.match(".part-*.partial"):
            return True
        with suppress(OSError, ValueError):
            return part.match("part-*.parquet") and MANIFEST_KEY in (
                pq.read_schema(part).metadata or {}
            )
        return False

    target = Path(path)
    if target.exists() and not (target.is_dir() and all(map(is_ours, target.iterdir()))):
        raise InputError(
            f"{shown(path)} exists and is not a folder that fastagg released. Choose another name."
        )
