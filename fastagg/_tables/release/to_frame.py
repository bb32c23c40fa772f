"""`release_table`: a table in memory is one partition, and any other is streamed."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from fastagg._columns.frames import Batch, every, to_arrow
from fastagg._columns.published import rebuilt, with_only_levels, without_levels
from fastagg._evaluation.disguise import sample_step
from fastagg._files.inputs import is_lazy, is_path, opened_lazy, read_options
from fastagg._files.options import ReadOptions
from fastagg._files.write import require_separate
from fastagg._tables.executor import LocalExecutor
from fastagg._tables.labels import with_text_labels
from fastagg._tables.memory import Budget
from fastagg._tables.options import as_names
from fastagg._tables.release.digest import warn_of_disguises
from fastagg._tables.release.nightly_frame import like, released_night, spooled
from fastagg._tables.release.options import ReleaseOptions
from fastagg._tables.release.persons import (
    capped,
    file_release,
    restated,
    row_options,
    warn_of_few_persons,
)
from fastagg._tables.release.pipeline import partitioned, surveyed
from fastagg._tables.release.randomness import ROW, truths_in
from fastagg._tables.release.result import Spooled, TableRelease
from fastagg._utils.errors import listed, warn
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
    readable = table if options.privacy is None else with_text_labels(table, options.labels)
    executor = LocalExecutor.of(Batch(to_arrow(readable)))
    options = replace(options, drop=dropped, publish=allowed)
    if options.ledger is not None:
        if nw.dependencies.is_pandas_dataframe(table) and any(table.index.names):
            warn(
                f"under a ledger the index {listed(table.index.names)} does not go out. "
                "To publish it, call reset_index() first."
            )
        return released_night(executor, options, options.progress or _silent, partial(like, table))
    selection = None if options.person is None else capped(executor, options)
    executor = executor if selection is None else selection.chosen()
    job = surveyed(executor, options if selection is None else row_options(selection))
    with partitioned(job, executor, list(job.encoder.kinds), job.n_input_rows) as (job, partitions):
        (marked,) = partitions.map(lambda rows, _: rows)
    bagged, carried = job.bag(marked, 0, progress=options.progress), job.roles.carried
    rows, manifest = marked[ROW].to_numpy()[bagged.rows], job.manifest(bagged.n_bags)
    if selection is not None:
        warn_of_few_persons(selection, job, rows, bagged.ids)
        rows, manifest = np.flatnonzero(selection.kept)[rows], restated(manifest, selection)
    result = rebuilt(table, rows, carried, bagged.columns, not options.keep_order)
    step = sample_step(len(rows), len(carried))
    truths = [each[bagged.rows[::step]] for each in truths_in(marked)]
    warn_of_disguises(every(step, result), truths, job.reader.added)
    return TableRelease(result, manifest)


def _streamed(
    table: Any, options: FrameOptions, reading: ReadOptions, budget: Budget
) -> TableRelease:
    if options.privacy is not None:
        reading = replace(reading, private_labels=options.labels, withheld=as_names(options.drop))
    with opened_lazy(table, reading, budget.cache) as source:
        executor, progress = LocalExecutor(source, budget), options.progress or _silent
        as_polars = nw.dependencies.is_polars_lazyframe(table)
        if options.ledger is not None:
            require_separate([options.ledger], [table] if is_path(table) else [])
            return released_night(executor, options, progress, partial(spooled, as_polars))
        release = file_release(executor, options, progress)
        waiting = Spooled(release.published(), as_polars)
    return waiting.released(release.manifest())


def _silent(_: float) -> None:
    """Progress that nobody watches."""
