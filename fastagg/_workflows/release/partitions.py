"""How large a release's partitions are, and the shuffle that fills them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from fastagg._columns.coding import LONGEST_LEVEL, MOST_LEVELS, can_code, coded
from fastagg._columns.frames import Batch
from fastagg._utils.errors import warn
from fastagg._utils.thresholds import thresholds
from fastagg._workflows.executors.local import Executor, Partitions, Routing
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.randomness import KeyCounts
from fastagg._workflows.release.routing import PilotRouter, Router, whitens_whole

_CACHED_ROWS, _MOST_PARTITIONS = 2**17, 64
_NARROW = 20  # Features. With more, a row has too few near neighbours in a small partition.


def capacity_for(job: Job, executor: Executor) -> int:
    """How many rows a partition may have."""
    n_features = job.encoder.row_width * ("X" in job.traits.reads)
    stage_bytes = (3 * n_features + 100) * job.traits.is_staged  # A copy, and a guide's points.
    return executor.memory.rows(job.row_bytes + stage_bytes, n_features)


def quickest_capacity(job: Job, capacity: int) -> int:
    """Within `capacity`. Partitions take less memory, run side by side, and may fit a cache."""
    rows = (
        thresholds().quickest_partition_rows // 2
        if job.encoder.uses_codes
        else thresholds().quickest_partition_rows
    )
    if whitens_whole(job) and job.encoder.width <= _NARROW:
        rows = min(rows, max(_CACHED_ROWS, job.n_rows // _MOST_PARTITIONS + 1))
    rows = max(rows, thresholds().fewest_partition_bags * job.min_size)
    loses_little = job.traits.cut_by in ("X", "whitened") and not job.spec.keep_order
    return (
        min(capacity, rows)
        if loses_little and job.n_rows > 2 * max(rows, thresholds().quickest_partition_rows)
        else capacity
    )


def leaves_room_to_wait(job: Job, executor: Executor, capacity: int, rows: int) -> bool:
    """Whether partitions of `rows` need only half the memory, so that rows can wait in the rest."""
    return executor.memory.spare > 0 and 0 < 6 * rows <= capacity < job.n_rows


def worth_coding(job: Job, schema: pa.Schema) -> list[str]:
    """The categories that would move faster as codes, if the reader has left them as text."""
    return [
        each.column
        for each in job.encoder.categories
        if each.column in job.moved
        and can_code(schema.field(each.column))
        and len(each.levels) <= MOST_LEVELS
        and max(map(len, each.levels)) <= LONGEST_LEVEL
    ]


@contextmanager
def partitioned(
    job: Job,
    executor: Executor,
    columns: list[str],
    capacity: int,
    rows: int = 0,
    codes: Sequence[str] = (),
) -> Iterator[tuple[Job, Partitions]]:
    """These columns of the released rows, marked, in partitions; and the job that bags those.

    `capacity` rows have room in memory, and a partition has about that many, or `rows`. The
    columns named in `codes` come `coded`.
    """
    router = (PilotRouter if job.traits.has_pilot else Router)(job, rows or capacity)
    fits = job.n_rows <= capacity
    if router.spans and job.traits.by_partition:
        name, caveat = job.spec.bagging.name, job.traits.by_partition.format(router.n_parts)
        warn(
            "by-partition",
            f'the input is above the memory limit, so strategy "{name}" {caveat}.',
        )
    if router.spans and job.randomness.is_seeded:
        router.learn_keys(executor.map(partial(_count_keys, job), capacity))
    if router.spans and job.traits.cut_by:
        router.learn(executor.map(partial(_sample, router), capacity))
    marked = partial(_marked, job, columns, codes)
    routing = Routing(marked, router.parts, router.n_parts, capacity, router.merged, fits)
    if leaves_room_to_wait(job, executor, capacity, rows):
        routing = routing._replace(kept_bytes=executor.memory.room / 2)
    with executor.shuffle(routing) as partitions:
        yield router.job, partitions


def _marked(job: Job, columns: list[str], codes: Sequence[str], batch: Batch) -> pa.Table:
    return coded(job.marked(batch, columns), codes)


def _count_keys(job: Job, batch: Batch) -> KeyCounts:
    return KeyCounts.of(job.marked(batch, [], noised=False))


def _sample(router: Router, batch: Batch) -> pa.Table:
    job = router.job
    return job.shortened(router.sample(job.marked(batch, list(router.sampled.kinds))))
