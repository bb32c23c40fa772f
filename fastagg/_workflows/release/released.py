"""A release that is written as it is made, under a memory limit."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import call

import numpy as np
import pyarrow as pa

from fastagg._bags.orders import inverse
from fastagg._columns.coding import decoded, worth_coding
from fastagg._columns.frames import appended, take_in_pieces
from fastagg._evaluation.disclosure import Audit
from fastagg._io.manifest import MANIFEST_KEY, Manifest, encoded, save_release
from fastagg._io.write import with_metadata
from fastagg._labels.label import BAG
from fastagg._utils.stores import PathLike
from fastagg._utils.threads import side_by_side
from fastagg._utils.types import FloatArray, Progress
from fastagg._workflows.executors.local import LocalExecutor, Routing, regrouped
from fastagg._workflows.release.findings import Findings
from fastagg._workflows.release.job import Bagged
from fastagg._workflows.release.partitions import (
    capacity_for,
    leaves_room_to_wait,
    partitioned,
    quickest_capacity,
    surveyed,
)
from fastagg._workflows.release.randomness import GROUP, KEY, OUTPUT, ROUTE, ROW, RowDraws
from fastagg._workflows.release.spec import ReleaseOptions

Pieces = Iterable[tuple[pa.Table, slice]]
_WHOLE_COLUMN_BYTES = 64  # For each row, when a strategy runs on the whole label column.


class FileRelease:
    def __init__(
        self,
        executor: LocalExecutor,
        options: ReleaseOptions,
        progress: Progress,
        ids: Sequence[str] = (),
    ) -> None:
        self.executor, self.progress = executor, progress
        self.job, self.findings = surveyed(executor, options, ids), Findings()
        self.capacity = capacity_for(self.job, executor)
        self.n_bags, self.n_partitions = 0, 1

    def save(self, path: PathLike, escape: bool, overwrite: bool) -> tuple[Manifest, Audit]:
        """Write the release. Return its manifest, and an audit of a sample of its bags."""
        return save_release(self.published(), self.manifest, path, escape, overwrite), self.audit

    def rehearse(self) -> Manifest:
        """Do all of `save` but the writing, for its notices and its manifest."""
        deque(self.published(), maxlen=0)
        return self.manifest()

    def manifest(self) -> Manifest:
        return self.job.manifest(self.n_bags, self.n_partitions)

    def published(self) -> Iterator[pa.Table]:
        """The release, drawn as it is read. The manifest and `audit` are known once it ends."""
        job = self.job
        for table in self._tables():
            self.findings.see(job, table)
            # With one partition the manifest is known, so it can be in the schema too.
            known = {MANIFEST_KEY: encoded(self.manifest())} if self.n_partitions == 1 else {}
            yield with_metadata(job.published(table), known)
        self.audit = self.findings.checked(job)  # A refusal comes before the release does.

    def _tables(self) -> Iterator[pa.Table]:
        job = self.job
        if job.n_rows <= self.capacity:
            return self._by_partition()
        if job.traits.is_exact and job.n_rows * _WHOLE_COLUMN_BYTES <= self.executor.memory.room:
            return self._by_whole_column()
        tables = self._by_partition()
        return self._reordered(tables, None) if job.options.keep_order else tables

    def _by_partition(self) -> Iterator[pa.Table]:
        def bag(table: pa.Table, index: int) -> tuple[Bagged, Pieces]:
            def progress(share: float) -> None:
                self.progress((index + share) / self.n_partitions)

            bagged = job.bag(table, index, progress if at_once < 2 else None)
            if self.n_partitions > 1 and not (job.options.keep_order or job.traits.sees_labels):
                bagged = bagged.by_bag(job.randomness.generator(OUTPUT, index))
            taken = take_in_pieces(table, bagged.rows)
            pieces = ((decoded(piece, codes), some) for piece, some in taken)
            return bagged, pieces if at_once < 2 else list(pieces)

        codes = worth_coding(self.job.encoder, self.executor.source.schema)
        cutting = self.capacity, quickest_capacity(self.job, self.capacity), codes
        free = self.capacity // (1 + leaves_room_to_wait(self.job, self.executor, *cutting[:2]))
        with partitioned(self.job, self.executor, self.job.roles.carried, *cutting) as (job, parts):
            self.n_partitions, at_once = len(parts.sizes), self._at_once(parts.sizes, free)
            tasks = parts.map(lambda table, index: partial(bag, table, index))
            results = side_by_side(tasks, at_once) if at_once else map(call, tasks)
            for done, (bagged, pieces) in enumerate(results, 1):
                columns = bagged.after(self.n_bags).columns
                self.n_bags += bagged.n_bags
                self.findings.readable.append(bagged.readable)
                for piece, some in pieces:
                    yield appended(piece, {name: values[some] for name, values in columns.items()})
                del bagged, pieces, columns
                if at_once > 1:
                    self.progress(done / self.n_partitions)

    def _at_once(self, sizes: list[int], capacity: int) -> int:
        """How many partitions to bag while one is written. Ctrl-C waits, so only short tasks."""
        is_short = max(sizes) <= 2**20 and self.job.options.effort != "thorough"
        return max(1, capacity // max(sizes) - 1) if is_short and len(sizes) > 1 else 0

    def _marked(self, columns: list[str], noised: bool) -> Iterator[tuple[pa.Table, slice]]:
        """Each batch, marked, and its place among the released rows."""
        done = 0
        for table in self.executor.map(
            lambda b: self.job.marked(b, columns, noised), self.capacity
        ):
            yield table, slice(done, done := done + len(table))

    def _by_whole_column(self) -> Iterator[pa.Table]:
        """Bag the whole label column at once, and then hand each row its bag."""
        job, found = self.job, {}
        for table, rows in self._marked([], noised=True):
            for name in {job.seen_label, KEY, GROUP}.intersection(table.column_names):
                if name not in found:
                    found[name] = np.empty(job.n_rows, int if name == GROUP else float)
                found[name][rows] = table[name].to_numpy()
        y, within = found.pop(job.seen_label), found.pop(GROUP, None)
        order = job.randomness.shuffle(0, job.n_rows, found.pop(KEY, None), y)
        y, within = y[order], None if within is None else within[order]
        draws = RowDraws.by_place(job.randomness.secret(ROUTE, 0, y))
        released = job.release(None, y, within, 0, None)
        ids, labels = released.bags.ids[inverse(order)], released.labels
        del y, within, order, released
        self.n_bags, self.capacity = len(labels), self.capacity // 2 + 1

        def attached() -> Iterator[pa.Table]:
            for table, rows in self._marked(job.roles.carried, noised=False):
                self.progress(rows.stop / job.n_rows)
                yield appended(table, {BAG: ids[rows], **job.by_row(labels, ids[rows])})

        yield from self._reordered(attached(), None if job.options.keep_order else draws)

    def _reordered(self, tables: Iterable[pa.Table], draws: RowDraws | None) -> Iterator[pa.Table]:
        """The same rows in the order that `draws` draws, or else in the input's."""
        n_rows = self.job.n_input_rows
        n_parts = -(-n_rows // self.capacity)

        def places(table: pa.Table) -> FloatArray:
            return draws.draw(table, OUTPUT) if draws else table[ROW].to_numpy() / n_rows

        routing = Routing(pa.table, lambda rows: (places(rows) * n_parts).astype(int), n_parts, 0)
        with regrouped(tables, routing) as parts:
            for pieces in parts.map(lambda rows, _: take_in_pieces(rows, np.argsort(places(rows)))):
                yield from (piece for piece, _ in pieces)
