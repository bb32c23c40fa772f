"""A release that a cluster makes and writes, one Parquet file for each partition."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._bags.orders import bounds_of
from fastagg._columns.frames import appended, take, to_arrow
from fastagg._columns.published import pandas_types, published
from fastagg._evaluation.disclosure import Audit
from fastagg._io.folder import save_in_store
from fastagg._io.listing import UNFINISHED
from fastagg._io.manifest import (
    MANIFEST_KEY,
    Manifest,
    encoded,
    publish_with_manifest,
    require_repeatable,
    stored_manifest,
)
from fastagg._io.write import save_tables, with_metadata
from fastagg._utils.errors import InputError
from fastagg._utils.storage import drafting, shown
from fastagg._utils.stores import PathLike, Place, Remote, place, resolved
from fastagg._utils.validation import as_count
from fastagg._workflows.release.findings import Findings
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.spec import ReleaseOptions


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(ReleaseOptions):
    """
    Parameters
    ----------
    partition_rows : int, optional
        About how many rows are bagged together. By default as many as fit in `memory_limit`.
    memory_limit : str
        For each task, such as "2GB".
    threads : int, optional
        For each task. By default one, since the cluster fills the cores itself.
    keep_order : bool
        Must be false, since a cluster shuffles the rows.
    """

    partition_rows: int | None = None
    memory_limit: str = "2GB"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_one_machine()
        if self.partition_rows is not None:
            as_count(self.partition_rows, "partition_rows")
        if self.keep_order:
            raise InputError(
                "a cluster shuffles the rows. Leave `keep_order` out, and sort by an id."
            )


def bagging(job: Job, sizes: list[int]) -> Callable[[pa.Table, int], tuple[pa.Table, Any]]:
    """The task that releases a partition, and reports to `concluded`."""
    # A partition has at most one bag for every `min_size` rows, so these ids cannot collide.
    first_bags = bounds_of(np.array(sizes) // job.options.min_size)

    def bag(table: pa.Table, index: int) -> tuple[pa.Table, Any]:
        bagged = job.bag(table, index).after(first_bags[index])
        table = appended(take(table, bagged.rows), bagged.columns)
        findings = Findings(readable=[bagged.readable])
        findings.see(job, table)
        return job.published(table), (bagged.n_bags, findings)

    return bag


def concluded(job: Job, reports: Iterable[Any]) -> tuple[Manifest, Audit]:
    n_bags, findings = zip(*reports, strict=True)
    return job.manifest(sum(n_bags), len(n_bags)), sum(findings, Findings()).checked(job)


def save_folder(
    for_each_part: Callable[[Callable[[Any, int], None]], object],
    manifest: Manifest,
    path: PathLike,
    overwrite: bool,
) -> None:
    """Write the parts, each where it lies, and the manifest: whole or not at all."""
    require_replaceable_folder(path, overwrite, manifest["release_id"])
    target = resolved(path)
    if isinstance(target, Remote):
        save_in_store(
            lambda to: for_each_part(partial(_write_part, to, manifest)), manifest, target
        )
        return
    with drafting(path) as draft, drafting(path) as old:
        draft.mkdir()
        for_each_part(partial(_write_part, draft, manifest))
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

        publish_with_manifest(put, manifest, path)


def _write_part(folder: Place, manifest: Manifest, part: Any, index: int) -> None:
    path = folder / f"part-{index:05}.parquet"
    table = published(to_arrow(part))
    # pandas narrows its codes to each part's own categories, but readers want one schema.
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in table.schema
    ]
    # pandas cannot read back its own notes on a nested Arrow type.
    flat = [field for field in fields if not pa.types.is_nested(field.type)]
    table = table.cast(pa.schema(fields, pandas_types(pa.schema(flat, table.schema.metadata))))
    save_tables([with_metadata(table, {MANIFEST_KEY: encoded(manifest)})], path)


def require_replaceable_folder(
    path: PathLike, overwrite: bool, release_id: str | None = None
) -> None:
    """An earlier release is known by its parts, since a kill can leave it with no manifest.

    No other folder is ever replaced: one wrong word would delete a whole tree.
    """

    def is_ours(part: Any) -> bool:
        if part.name == UNFINISHED or fnmatchcase(part.name, ".*.partial"):
            return True
        with suppress(OSError, ValueError), part.open("rb") as file:
            is_marked = MANIFEST_KEY in (pq.read_schema(file).metadata or {})
            return is_marked and fnmatchcase(part.name, "part-*.parquet")
        return False

    target = place(path)
    if target.exists() and not (target.is_dir() and all(map(is_ours, target.iterdir()))):
        raise InputError(
            f"{shown(path)} exists and is not a folder that fastagg released. Choose another name."
        )
    parts = {each.name: each for each in target.iterdir()} if target.exists() else {}
    if not overwrite and UNFINISHED not in parts:
        whole = (stored_manifest(part) for name, part in parts.items() if not name.startswith("."))
        if found := next(whole, None):
            require_repeatable(path, found, release_id)
