"""Releases and fits of Dask data frames, on whichever scheduler is current.

The input's partitions must hold the same rows in the same order each time that they are
computed, as those read from files do. `persist` anything that comes out of a shuffle.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._bags.orders import bounds_of
from fastagg._columns.frames import Batch, to_arrow
from fastagg._columns.hashing import row_hashes
from fastagg._columns.published import published, without_riders
from fastagg._evaluation.disclosure import Audit
from fastagg._files.manifest import (
    MANIFEST_KEY,
    Manifest,
    encoded,
    publish_with_manifest,
)
from fastagg._files.stamp import Stamp
from fastagg._files.write import save_tables, with_metadata
from fastagg._models.model import Model
from fastagg._models.passes import Part
from fastagg._tables.fit.pipeline import FitOptions, Fitting, Layout
from fastagg._tables.labels import LabelReader
from fastagg._tables.memory import Budget
from fastagg._tables.options import BAG, BAG_LABEL, Roles
from fastagg._tables.release.api import release_options
from fastagg._tables.release.digest import audit_sample, audit_samples
from fastagg._tables.release.job import Census, Job, prepare
from fastagg._tables.release.randomness import GROUP, KEY, LABEL, ROW, TRUTH, KeyCounts
from fastagg._tables.release.result import opened_release, summary
from fastagg._tables.release.routing import Router
from fastagg._utils.errors import InputError, needs_extra, warn
from fastagg._utils.storage import PathLike, drafting, shown
from fastagg._utils.threads import using_threads
from fastagg._utils.types import IndexArray

with needs_extra("dask", "fastagg.dask"):
    import dask
    import dask.dataframe as dd

__all__ = ["DaskRelease", "fit", "release"]

_Result = TypeVar("_Result")
_PART = "__fastagg_part"
_ROW_BITS = 40  # A row's key is its partition's number, above its place there.


@dataclass(frozen=True, eq=False, repr=False)
class DaskRelease:
    """A released Dask data frame, `table`, and its `manifest`.

    `audit` is of a sample of the bags. It comes from true labels, and is never saved.
    """

    table: Any
    manifest: Manifest
    audit: Audit

    def save(self, path: PathLike) -> None:
        """Write a folder of Parquet files and its manifest, whole or not at all.

        Workers and client must see `path` at the same place. It may replace an earlier release.
        """
        _require_replaceable(path)
        target = Path(os.path.realpath(path))
        with drafting(path) as draft, drafting(path) as old:
            draft.mkdir()
            _gather(self.table, partial(_write_part, draft, self.manifest))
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


def release(
    frame: Any,
    *,
    label: str,
    min_size: int,
    partition_rows: int | None = None,
    memory_limit: str = "2GB",
    **options: Any,
) -> DaskRelease:
    """`fastagg.release_table` for a Dask data frame. It is computed now, and kept on the cluster.

    Parameters
    ----------
    partition_rows : about how many rows are bagged together. By default as many as fit in
        `memory_limit`, which is for each task.
    **options : those of `release_table`, but for `keep_order` and `progress`.
    """
    settings = release_options(label=label, min_size=min_size, **_on_a_worker(options))
    if settings.keep_order:
        raise InputError(
            "a cluster shuffles the rows. Leave keep_order out, and sort by an id later."
        )
    frame = _checked(frame)
    roles, reader = prepare(settings, to_arrow(frame._meta))
    censuses, digests = zip(*_gather(frame, partial(_census, roles, reader)), strict=True)
    job = Job.of(settings, roles, reader, censuses)
    capacity = partition_rows or Budget.of(memory_limit).rows(job.row_bytes, len(job.encoder.names))
    router = Router(job, capacity)
    if caveat := router.caveat():
        warn(caveat)
    if router.needs_keys:
        router.learn_keys(_gather(frame, partial(_count_keys, job)))
    if router.needs_sample:
        router.learn(_gather(frame, partial(_sample, router)))

    counts = np.sum(_gather(frame, partial(_count, router, digests)), axis=0)
    merged, homes = router.merged(counts), np.zeros(len(counts), np.int64)
    for home, parts in enumerate(merged):
        homes[parts] = home
    # A partition has at most one bag for every `min_size` rows, so these ids cannot collide.
    first_bags = bounds_of(np.array([counts[parts].sum() // min_size for parts in merged]))
    meta = _route(router, homes, (), frame._meta, 0)
    routed = _mapped(frame, partial(_route, router, homes, digests), meta)
    shuffled = routed.set_index(_PART, divisions=[*range(len(merged)), len(merged) - 1])
    meta = frame._meta[roles.carried].assign(**{TRUTH: 0.0, BAG: np.int64(0), BAG_LABEL: 0.0})
    meta = dd.utils.clear_known_categories(without_riders(meta).reset_index(drop=True))
    table = _mapped(shuffled, partial(_bag, job, first_bags), meta).persist()

    n_bags = sum(_gather(table, lambda part, _: int(part[BAG].nunique())))
    audit = audit_samples(job, _gather(table, lambda part, _: audit_sample(job, to_arrow(part))))
    return DaskRelease(
        table.drop(columns=TRUTH).persist(), job.manifest(n_bags, len(merged)), audit
    )


def fit(released: Any, **options: Any) -> Model:
    """`fastagg.fit_table`, with the same options, for a `DaskRelease`, a saved one's path, or a
    bare Dask data frame. Each pass adds up small matrices from the partitions."""
    manifest, frame = None, released
    if isinstance(released, DaskRelease):
        manifest, frame = released.manifest, released.table
    elif isinstance(released, str | os.PathLike):
        stamp = Stamp(released)
        with opened_release(released) as (_, manifest):
            model = _fit(read_parquet(released), manifest, False, options)
        stamp.check()
        return model
    return _fit(frame, manifest, isinstance(released, DaskRelease), options)


def _fit(frame: Any, manifest: Manifest | None, is_by_bag: bool, options: dict[str, Any]) -> Model:
    frame = _checked(frame)
    layout = Layout.of(FitOptions(**_on_a_worker(options)), list(frame.columns), manifest)
    fitting = Fitting.of(
        layout, _gather(frame, lambda part, index: layout.census(_batch(part, index)))
    )
    frame = frame[fitting.columns]
    if not is_by_bag:
        frame = frame.shuffle(layout.bag)
    pieces = dask.persist(*_tasks(frame, partial(_part, fitting)))

    def parts(task: Callable[[Part], _Result], /) -> Iterable[_Result]:
        results = dask.compute(*(dask.delayed(_apply)(task, piece) for piece in pieces))
        return [result for found in results for result in found]

    return fitting.model(parts)


def read_parquet(path: PathLike) -> Any:
    """A Parquet file or folder as a Dask data frame, with Arrow's types kept."""
    return dd.read_parquet(os.path.abspath(path), dtype_backend="pyarrow", index=False)


def _on_a_worker(options: dict[str, Any]) -> dict[str, Any]:
    """Dask fills the cores itself, so a task takes one thread unless told otherwise."""
    return options | {"threads": 1} if options.get("threads") is None else options


def _checked(frame: Any) -> Any:
    if not isinstance(frame, dd.DataFrame) or not all(
        isinstance(name, str) for name in frame.columns
    ):
        raise InputError("pass a Dask DataFrame with string column names, or use release_table.")
    name = frame.index.name
    return frame if name is None else frame.reset_index(drop=name in frame.columns)


def _tasks(frame: Any, task: Callable[[Any, int], Any]) -> list[Any]:
    """`task(partition, index)` for each partition, delayed."""
    run = dask.delayed(partial(_run, task), pure=False)
    return [run(part, index) for index, part in enumerate(frame.to_delayed())]


def _run(task: Callable[[Any, int], _Result], part: Any, index: int) -> _Result:
    with using_threads(1):
        return task(part, index)


def _gather(frame: Any, task: Callable[[Any, int], _Result]) -> list[_Result]:
    return list(dask.compute(*_tasks(frame, task)))


def _mapped(frame: Any, task: Callable[[Any, int], Any], meta: Any) -> Any:
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(_tasks(frame, task), meta=meta, verify_meta=False)


def _where(key: int) -> str:
    return f"in row {key & (2**_ROW_BITS - 1)} of partition {key >> _ROW_BITS}"


def _batch(part: Any, index: int) -> Batch:
    return Batch(to_arrow(part), index << _ROW_BITS, _where)


def _digest(batch: Batch) -> bytes:
    return hashlib.sha256(row_hashes(batch.table, batch.table.column_names, {}).data).digest()


def _census(roles: Roles, reader: LabelReader, part: Any, index: int) -> tuple[Census, bytes]:
    batch = _batch(part, index)
    return Census.of(batch, roles, reader), _digest(batch)


def _unchanged(digests: Sequence[bytes], part: Any, index: int) -> Batch:
    batch = _batch(part, index)
    if digests and _digest(batch) != digests[index]:
        raise InputError("the data frame changed between passes. Call persist() on it first.")
    return batch


def _count_keys(job: Job, part: Any, index: int) -> KeyCounts:
    return KeyCounts.of(job.marked(_batch(part, index), [], noised=False))


def _sample(router: Router, part: Any, index: int) -> pa.Table:
    return router.sample(router.job.marked(_batch(part, index), list(router.job.encoder.kinds)))


def _count(router: Router, digests: Sequence[bytes], part: Any, index: int) -> IndexArray:
    table = router.job.marked(_unchanged(digests, part, index), list(router.job.encoder.kinds))
    return np.bincount(router.parts(table), minlength=router.n_parts)


def _route(
    router: Router, homes: IndexArray, digests: Sequence[bytes], part: Any, index: int
) -> Any:
    job, batch = router.job, _unchanged(digests, part, index)
    table = job.marked(batch, list(job.encoder.kinds))
    marks = {
        name: table[name].to_numpy()
        for name in (ROW, KEY, TRUTH, LABEL, GROUP)
        if name in table.column_names
    }
    kept = part[job.roles.carried].iloc[marks[ROW] - batch.first].reset_index(drop=True)
    return kept.assign(**marks, **{_PART: homes[router.parts(table)]})


def _bag(job: Job, first_bags: IndexArray, part: Any, index: int) -> Any:
    bagged = job.bag(to_arrow(part), index, first_bags[index])
    rows = part[[*job.roles.carried, TRUTH]].iloc[bagged.rows]
    return without_riders(rows).reset_index(drop=True).assign(**bagged.columns)


def _part(fitting: Fitting, part: Any, _: int) -> list[Part]:
    return [fitting.part(to_arrow(part))] if len(part) else []


def _apply(task: Callable[[Part], _Result], pieces: list[Part]) -> list[_Result]:
    return [task(piece) for piece in pieces]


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
