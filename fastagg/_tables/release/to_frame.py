"""`release_table`: a table in memory is one partition, and any other is streamed."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw

from fastagg._columns.frames import Batch, every, to_arrow
from fastagg._columns.published import rebuilt, with_only_levels, without_levels
from fastagg._evaluation.disguise import sample_step
from fastagg._files.inputs import is_lazy, opened_lazy, read_options
from fastagg._files.options import ReadOptions
from fastagg._tables.executor import LocalExecutor
from fastagg._tables.labels import with_text_label
from fastagg._tables.memory import Budget
from fastagg._tables.options import as_names
from fastagg._tables.release.digest import warn_of_disguises
from fastagg._tables.release.options import ReleaseOptions
from fastagg._tables.release.pipeline import partitioned, surveyed
from fastagg._tables.release.randomness import ROW, TRUTH
from fastagg._tables.release.result import Spooled, TableRelease
from fastagg._tables.release.to_file import FileRelease
from fastagg._utils.options import StreamOptions, takes
from fastagg._utils.types import Progress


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
    reading, budget = read_options(options, table), Budget.of(options.memory_limit)
    if is_lazy(table):
        return _streamed(table, options, reading, budget)
    table, dropped = without_levels(table, options.drop)
    table, allowed = with_only_levels(table, options.publish)
    readable = table if options.privacy is None else with_text_label(table, options.label)
    executor = LocalExecutor.of(Batch(to_arrow(readable)))
    job = surveyed(executor, replace(options, drop=dropped, publish=allowed))
    with partitioned(job, executor, list(job.encoder.kinds), job.n_input_rows) as partitions:
        (marked,) = partitions.map(lambda rows, _: rows)
    bagged, carried = job.bag(marked, 0, progress=options.progress), job.roles.carried
    rows = marked[ROW].to_numpy()[bagged.rows]
    result = rebuilt(table, rows, carried, bagged.columns, not options.keep_order)
    step = sample_step(len(rows), len(carried))
    warn_of_disguises(every(step, result), marked[TRUTH].to_numpy()[bagged.rows[::step]])
    return TableRelease(result, job.manifest(bagged.n_bags))


def _streamed(
    table: Any, options: FrameOptions, reading: ReadOptions, budget: Budget
) -> TableRelease:
    if options.privacy is not None:
        reading = replace(reading, private_label=options.label, withheld=as_names(options.drop))
    with opened_lazy(table, reading, budget.cache) as source:
        progress = options.progress or (lambda _: None)
        release = FileRelease(LocalExecutor(source, budget), options, progress)
        spooled = Spooled(release.published(), nw.dependencies.is_polars_lazyframe(table))
    return spooled.released(release.manifest())
