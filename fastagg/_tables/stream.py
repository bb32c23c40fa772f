"""Releasing a file under a memory limit, through partitions on disk if it does not fit."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import appended, take_in_pieces
from fastagg._errors import warn
from fastagg._files.manifest import KEY, Manifest, encoded, save_release
from fastagg._files.source import Source
from fastagg._files.spill import spilling
from fastagg._files.write import with_metadata
from fastagg._orders import shuffled
from fastagg._storage import PathLike
from fastagg._studies.audit import Audit
from fastagg._tables.digest import audit_sample, audit_samples
from fastagg._tables.job import BAGS, GROUP, LABEL, ROUTE, ROW, TRUTH, Census, Job, prepare
from fastagg._tables.memory import Budget, batch_rows
from fastagg._tables.options import BAG, BAG_LABEL, ReleaseOptions
from fastagg._tables.routing import Router
from fastagg._types import Progress

_EXACT_LABEL_BYTES = 56  # For each row, when `labels` runs on the whole label column.


def release_file(
    source: Source,
    path: PathLike,
    options: ReleaseOptions,
    budget: Budget,
    escape: bool,
    progress: Progress,
) -> tuple[Manifest, Audit]:
    """Write the release of `source`. Return its manifest, and an audit of a sample of its bags."""
    roles, reader = prepare(options, source.schema.names)
    censuses = (Census.of(batch, roles, reader) for batch in source.batches())
    job = Job.of(options, roles, reader, censuses)
    run, samples = _Run(job, source, budget, progress), []

    def manifest() -> Manifest:
        return job.manifest(run.n_bags, run.n_partitions)

    def tables() -> Iterator[pa.Table]:
        for table in run.tables():
            samples.append(audit_sample(job, table))
            # With one partition the manifest is known, so it can be in the schema too.
            known = {KEY: encoded(manifest())} if run.n_partitions == 1 else {}
            yield with_metadata(table.select([*roles.carried, BAG, BAG_LABEL]), known)

    return save_release(tables(), manifest, path, escape), audit_samples(job, samples)


class _Run:
    def __init__(self, job: Job, source: Source, budget: Budget, progress: Progress) -> None:
        self.job, self.source, self.budget, self.progress = job, source, budget, progress
        self.capacity = budget.rows(job.row_bytes, len(job.encoder.names) * ("X" in job.reads))
        self.n_bags, self.n_partitions = 0, 1

    def tables(self) -> Iterator[pa.Table]:
        job = self.job
        if job.n_input_rows <= self.capacity:
            whole = job.marked(self.source.whole(), job.roles.carried)
            return self._bagged(whole, 0, self.progress)
        if job.strategy == "labels" and job.n_rows * _EXACT_LABEL_BYTES <= self.budget.room:
            return self._with_exact_labels()
        tables = self._by_partition()
        return self._reordered(tables) if job.options.keep_order else tables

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
        if router.needs_sample:
            features = self._marked(list(self.job.encoder.kinds))
            router.learn(router.sample(table, first) for table, first in features)
        with spilling(router.n_parts) as spill:
            for table, first in self._marked(self.job.roles.carried):
                spill.add(table, router.parts(table, first))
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
        y = np.empty(job.n_rows)
        within = None if job.grouping is None else np.empty(job.n_rows, np.int64)
        # Rows take random places, so that ties between labels are not broken by the file's order.
        rng, done = job.rng(BAGS, 0), 0
        places = shuffled(job.n_rows, rng.random)
        for table, _ in self._marked([]):
            rows, done = places[done : done + len(table)], done + len(table)
            y[rows] = table[LABEL if job.noises_rows else TRUTH].to_numpy()
            if within is not None:
                within[rows] = table[GROUP].to_numpy()
        released = job.release(None, y, within, rng, job.entropy(BAGS, 0), None)
        ids, labels = released.bags.ids[places], released.labels
        del y, within, places, released
        self.n_bags, self.capacity = len(labels), self.capacity // 2 + 1

        def attached() -> Iterator[pa.Table]:
            done = 0
            for table, first in self._marked(job.roles.carried, noised=False):
                mine, done = ids[done : done + len(table)], done + len(table)
                self.progress(first / job.n_input_rows)
                yield appended(table, {BAG: mine, BAG_LABEL: labels[mine]})

        yield from attached() if job.options.keep_order else self._reordered(attached())

    def _reordered(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The same rows in the input's order if that is kept, and otherwise shuffled."""
        job, n_parts = self.job, -(-self.job.n_input_rows // self.capacity)
        private = job.options.privacy is not None
        uniform = job.entropy(ROUTE, 0).fractions if private else job.rng(ROUTE, 0).random
        with spilling(n_parts) as spill:
            for table in tables:
                if job.options.keep_order:
                    spill.add(table, table[ROW].to_numpy() // self.capacity)
                else:
                    spill.add(table, (uniform(len(table)) * n_parts).astype(np.int64))
                del table
            for part in np.flatnonzero(spill.counts).tolist():
                table = spill.read([part])
                if job.options.keep_order:
                    pieces = take_in_pieces(table, np.argsort(table[ROW]))
                else:
                    pieces = take_in_pieces(table, shuffled(len(table), uniform))
                del table
                yield from (piece for piece, _ in pieces)
                pa.default_memory_pool().release_unused()
