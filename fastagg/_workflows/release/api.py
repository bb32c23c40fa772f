"""`release_table`: a table in memory is one partition, and any other is streamed."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from fastagg._bags.orders import inverse
from fastagg._columns.frames import Batch, appended, to_arrow
from fastagg._columns.published import (
    index_as_columns,
    marked_as_index,
    rebuilt,
)
from fastagg._io.inputs import is_lazy, is_path, opened_lazy, read_options
from fastagg._io.reading import ReadOptions
from fastagg._io.write import require_separate
from fastagg._utils.options import StreamOptions, takes
from fastagg._utils.types import Progress
from fastagg._workflows.executors.local import LocalExecutor
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.labels import with_text_labels
from fastagg._workflows.release.findings import Findings
from fastagg._workflows.release.nightly_frame import like, released_night, spooled
from fastagg._workflows.release.partitions import partitioned, surveyed
from fastagg._workflows.release.persons import (
    capped,
    file_release,
    restated,
    row_options,
    warn_of_few_persons,
)
from fastagg._workflows.release.randomness import ROW
from fastagg._workflows.release.result import Spooled, TableRelease
from fastagg._workflows.release.spec import ReleaseOptions


@dataclass(frozen=True, kw_only=True)
class FrameOptions(StreamOptions, ReleaseOptions):
    progress: Progress | None = None


@takes(FrameOptions)
def release_table(table: Any, options: FrameOptions) -> TableRelease:
    """Replace a table's label column by `bag` and `bag_label`, as `fastagg release` does.

    Returns
    -------
    TableRelease
        The same kind of table as came in, and its manifest. That of a path, a query or a stream
        waits on disk, and is loaded when asked for: as Polars for a LazyFrame, else as Arrow.

    Examples
    --------
    >>> import pyarrow as pa
    >>> table = pa.table({"age": [20, 61, 22, 60], "spend": [1.0, 7.0, 3.0, 9.0]})
    >>> released = release_table(table, label="spend", min_size=2, keep_order=True)
    >>> released.table["bag_label"].to_pylist()
    [2.0, 8.0, 2.0, 8.0]
    """
    reading, memory = read_options(options, table), Memory.of(options.memory_limit)
    if is_lazy(table):
        return _streamed(table, options, reading, memory)._from(table)
    table, levels = index_as_columns(table, not options.keep_order)
    names = [*map(str, levels)]
    readable = table if options.privacy is None else with_text_labels(table, options.labels)
    executor = LocalExecutor.of(Batch(marked_as_index(to_arrow(readable), names)))
    if options.ledger is not None:
        progress = options.progress or _silent
        released = released_night(executor, options, progress, partial(like, table), names)
    else:
        released = _in_one_partition(table, executor, options)
    manifest = released.manifest
    if back := [n for n in levels if str(n) in {*manifest["columns"]} - {*manifest["features"]}]:
        columns = [name for name in manifest["columns"] if name not in map(str, back)]
        indexed = released.table.rename(columns={str(n): n for n in back}).set_index(back)
        released.__dict__.update(table=indexed, manifest=manifest | {"columns": columns})
    return released


def _in_one_partition(table: Any, executor: LocalExecutor, options: FrameOptions) -> TableRelease:
    selection = None if options.person is None else capped(executor, options)
    if selection is None:
        job = surveyed(executor, options)
    else:
        job = surveyed(executor := selection.chosen(), row_options(selection), selection.ids)
    carried = job.roles.carried
    with partitioned(job, executor, carried, job.n_input_rows) as (job, partitions):
        (marked,) = partitions.map(lambda rows, _: rows)
    bagged = job.bag(marked, 0, progress=options.progress)
    rows, manifest = marked[ROW].to_numpy()[bagged.rows], job.manifest(bagged.n_bags)
    if selection is not None:
        warn_of_few_persons(selection, job, rows, bagged.ids)
        rows, manifest = np.flatnonzero(selection.kept)[rows], restated(manifest, selection)
    findings, places = Findings(readable=[bagged.readable]), inverse(bagged.rows)
    findings.see(job, appended(marked, {n: each[places] for n, each in bagged.columns.items()}))
    findings.checked(job)
    result = rebuilt(table, rows, carried, bagged.columns, not options.keep_order)
    return TableRelease(result, manifest)


def _streamed(
    table: Any, options: FrameOptions, reading: ReadOptions, memory: Memory
) -> TableRelease:
    with opened_lazy(table, reading, memory.cache) as source:
        executor, progress = LocalExecutor(source, memory), options.progress or _silent
        as_polars = nw.dependencies.is_polars_lazyframe(table)
        if options.ledger is not None:
            require_separate([options.ledger], [table] if is_path(table) else [])
            return released_night(executor, options, progress, partial(spooled, as_polars))
        release = file_release(executor, options, progress)
        waiting = Spooled(release.published(), as_polars)
    return waiting.released(release.manifest())


def _silent(_: float) -> None:
    """Progress that nobody watches."""
