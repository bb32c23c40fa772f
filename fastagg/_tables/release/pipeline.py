"""Releasing a file under a memory limit, through partitions on disk if it does not fit."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from fastagg._bags.orders import inverse
from fastagg._columns.frames import appended, take_in_pieces
from fastagg._columns.published import published
from fastagg._evaluation.disclosure import Audit
from fastagg._files.manifest import MANIFEST_KEY, Manifest, encoded, save_release
from fastagg._files.source import Source
from fastagg._files.spill import spilling
from fastagg._files.write import with_metadata
from fastagg._tables.memory import Budget, batch_rows
from fastagg._tables.options import BAG, BAG_LABEL, ReleaseOptions
from fastagg._tables.release.digest import audit_sample, audit_samples
from fastagg._tables.release.job import Census, Job, prepare
from fastagg._tables.release.randomness import (
    GROUP,
    KEY,
    LABEL,
    OUTPUT,
    ROUTE,
    ROW,
    TRUTH,
    KeyCounts,
    Lottery,
)
from fastagg._tables.release.routing import Router
from fastagg._utils.errors import warn
from fastagg._utils.storage import PathLike
from fastagg._utils.types import FloatArray, Progress

_EXACT_LABEL_BYTES = 64  # For each row, when `labels` runs on the whole label column.


def release_file(
    source: Source,
    path: PathLike,
    options: ReleaseOptions,
    budget: Budget,
    escape: bool,
    progress: Progress,
) -> tuple[Manifest, Audit]:
    """Write the release of `source`. Return its manifest, and an audit of a sample of its bags."""
    roles, reader = prepare(options, source.head())
    censuses = (Census.of(batch, roles, reader) for batch in source.batches())
    job = Job.of(options, roles, reader, censuses)
    run, samples, audits = _Run(job, source, budget, progress), [], []

    def manifest() -> Manifest:
        return job.manifest(run.n_bags, run.n_partitions)

    def tables() -> Iterator[pa.Table]:
        for table in run.tables():
            samples.append(audit_sample(job, table))
            # With one partition the manifest is known, so it can be in the schema too.
            known = {MANIFEST_KEY: encoded(manifest())} if run.n_partitions == 1 else {}
            yield with_metadata(published(table.select([*roles.carried, BAG, BAG_LABEL])), known)
        audits.append(audit_samples(job, samples))  # Its notices come before the release does.

    return save_release(tables(), manifest, path, escape), audits[0]


class _Run:
    def __init__(self, job: Job, source: Source, budget: Budget, progress: Progress) -> None:
        self.job, self.source, self.budget, self.progress = job, source, budget, progress
        self.capacity = budget.rows(job.row_bytes, len(job.encoder.names) * ("X" in job.reads))
        self.n_bags, self.n_partitions = 0, 1

    def tables(self) -> Iterator[pa.Table]:
        job = self.job
        if job.n_input_rows <= self.capacity:
            whole = pa.concat_tables(table for table, _ in self._marked(job.roles.carried))
            return self._bagged(whole, 0, self.progress)
        if job.strategy == "labels" and job.n_rows * _EXACT_LABEL_BYTES <= self.budget.room:
            return self._with_exact_labels()
        tables = self._by_partition()
        return self._reordered(tables, None) if job.options.keep_order else tables

    def _marked(self, columns: list[str], noised: bool = True) -> Iterator[tuple[pa.Table, int]]:
        for batch in self.source.batches(batch_rows(self.capacity)):
            yield self.job.marked(batch, columns, noised), batch.first

    def _bagged(
        self, table: pa.Table, index: int, progress: Progress | None = None
    ) -> Iterator[pa.Table]:
        bagged = self.job.bag(table, index, self.n_bags, progress)
        self.n_bags += bagged.n_bags
        return (
            appended(piece, {name: values[some] for name, values in bagged.columns.items()})
            for piece, some in take_in_pieces(table, bagged.rows)
        )

    def _by_partition(self) -> Iterator[pa.Table]:
        router = Router(self.job, self.capacity)
        if caveat := router.caveat():
            warn(f"the input is above the memory limit, so {caveat}")
        if router.needs_keys:
            router.learn_keys(KeyCounts.of(table) for table, _ in self._marked([], noised=False))
        if router.needs_sample:
            features = self._marked(list(self.job.encoder.kinds))
            router.learn(router.sample(table) for table, _ in features)
        with spilling(router.n_parts) as spill:
            for table, first in self._marked(self.job.roles.carried):
                spill.add(table, router.parts(table))
                self.progress(0.2 * first / self.job.n_input_rows)
            merged = router.merged(spill.counts)
            self.n_partitions = len(merged)
            for index, parts in enumerate(merged):
                yield from self._bagged(spill.read(parts), index)
                pa.default_memory_pool().release_unused()
                self.progress(0.2 + 0.8 * (index + 1) / len(merged))

    def _with_exact_labels(self) -> Iterator[pa.Table]:
        """Bag the whole label column at once, and then hand each row its bag."""
        job = self.job
        label = LABEL if job.noises_rows else TRUTH
        wanted = [label, *[KEY] * job.randomness.is_seeded, *[GROUP] * (job.grouping is not None)]
        found = {name: np.empty(job.n_rows, int if name == GROUP else float) for name in wanted}
        done = 0
        for table, _ in self._marked([]):
            for name, values in found.items():
                values[done : done + len(table)] = table[name].to_numpy()
            done += len(table)
        y, keys, within = found.pop(label), found.pop(KEY, None), found.pop(GROUP, None)
        rows = job.randomness.shuffle(0, job.n_rows, keys, y)
        y, within = y[rows], None if within is None else within[rows]
        lottery = Lottery.by_place(job.randomness.secret(ROUTE, 0, y))
        del keys, values
        released = job.release(None, y, within, 0, None)
        ids, labels = released.bags.ids[inverse(rows)], released.labels
        del y, within, rows, released
        self.n_bags, self.capacity = len(labels), self.capacity // 2 + 1

        def attached() -> Iterator[pa.Table]:
            done = 0
            for table, first in self._marked(job.roles.carried, noised=False):
                mine, done = ids[done : done + len(table)], done + len(table)
                self.progress(first / job.n_input_rows)
                yield appended(table, {BAG: mine, BAG_LABEL: labels[mine]})

        yield from self._reordered(attached(), None if job.options.keep_order else lottery)

    def _reordered(self, tables: Iterable[pa.Table], lottery: Lottery | None) -> Iterator[pa.Table]:
        """The same rows in the order that `lottery` draws, or else in the input's."""
        n_rows = self.job.n_input_rows
        n_parts = -(-n_rows // self.capacity)

        def places(table: pa.Table) -> FloatArray:
            return lottery.draw(table, OUTPUT) if lottery else table[ROW].to_numpy() / n_rows

        with spilling(n_parts) as spill:
            for table in tables:
                spill.add(table, (places(table) * n_parts).astype(np.int64))
                del table
            for part in np.flatnonzero(spill.counts).tolist():
                table = spill.read([part])
                pieces = take_in_pieces(table, np.argsort(places(table)))
                del table
                yield from (piece for piece, _ in pieces)
                pa.default_memory_pool().release_unused()
