"""Bagging rows without their long cells, which join them again on the way out.

Partitions are cut by counting rows, and like rows go together. So one partition could get all the
long cells, and partitions that are sure to fit would have too few rows for good bags.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import appended, take_in_pieces
from fastagg._labels.label import BAG
from fastagg._workflows.executors.local import Executor, Routing, regrouped, sorted_tables
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.randomness import EXCESS, ROW

_PLACE, _PART = "__fastagg_place", "__fastagg_part"
_LONG_ROW, _SKEW = 1000, 4


def lightened(job: Job, memory: Memory) -> Job | None:
    """The job that leaves long cells behind, if those weigh enough and are very long or uneven."""
    total, longest = sum(job.excess.values()), job.longest_excess
    is_awkward = total > _LONG_ROW * job.n_rows or longest > _SKEW * (job.row_bytes + 50)
    if total < memory.cache or not is_awkward:
        return None
    levels = (each.levels for each in job.encoder.categories if each.column in job.excess)
    level_bytes = sum(max(map(len, each)) for each in levels)
    return replace(job, is_light=True, row_bytes=_short_bytes(job) + level_bytes)


def rejoined(job: Job, executor: Executor, light: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The rows that a `lightened` job has bagged, in the same order, with all their cells."""
    # The rest of the memory is for a partition of the bags, which is read meanwhile.
    capacity = executor.memory.rows(_short_bytes(job), 0) // 2 + 1
    row_share, byte_share = 1 / capacity, 1 / executor.memory.bytes

    def placed() -> Iterator[pa.Table]:
        n_done, filled = 0, 0.0
        for table in filter(len, light):
            ends = filled + np.cumsum(row_share + byte_share * table[EXCESS].to_numpy())
            marks = {_PLACE: n_done + np.arange(len(table)), _PART: ends.astype(np.int64)}
            yield appended(table.select([ROW, BAG, *job.labels.added]), marks)
            n_done, filled = n_done + len(table), ends[-1]

    n_rows = job.n_input_rows
    bags = sorted_tables(placed(), lambda rows: rows[ROW].to_numpy() / n_rows, n_rows, capacity)
    rows = executor.map(lambda batch: job.marked(batch, job.roles.carried, False), capacity)
    tables = _side_by_side(bags, rows)
    if job.spec.keep_order:
        yield from tables
        return
    n_parts = 2 + int(job.n_rows * row_share + sum(job.excess.values()) * byte_share)
    routing = Routing(pa.table, lambda rows: rows[_PART].to_numpy(), n_parts, 0)
    with regrouped(tables, routing) as parts:
        for pieces in parts.map(lambda rows, _: take_in_pieces(rows, np.argsort(rows[_PLACE]))):
            yield from (piece for piece, _ in pieces)


def _short_bytes(job: Job) -> float:
    return job.row_bytes - sum(job.excess.values()) / job.n_input_rows


def _side_by_side(bags: Iterator[pa.Table], rows: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each table of `rows` with the columns of `bags`, which has the same rows cut elsewhere."""
    waiting = next(bags)
    for table in filter(len, rows):
        while len(waiting) < len(table):
            waiting = pa.concat_tables([waiting, next(bags)])
        added, waiting = waiting[: len(table)].drop_columns(ROW), waiting[len(table) :]
        yield appended(table, dict(zip(added.column_names, added.columns, strict=True)))
    next(bags, None)  # It then gives up its files.
