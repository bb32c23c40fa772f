"""A release in the making, whatever it is made from and wherever it goes.

A census gives the job. Rows are then shuffled into partitions, and each is bagged and labelled.
The checks come last, and a sink keeps nothing until they have passed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from operator import call
from typing import Any, cast

import numpy as np
import pyarrow as pa

from fastagg._bagging.guided.stager import Guided
from fastagg._bags.orders import bounds_of, inverse
from fastagg._columns.frames import appended, take, take_in_pieces
from fastagg._evaluation.disclosure import Audit
from fastagg._io.manifest import Manifest, Person
from fastagg._io.releases import MANIFEST_KEY, encoded
from fastagg._io.write import with_metadata
from fastagg._labels.label import BAG
from fastagg._utils.choices import GIVEN
from fastagg._utils.threads import side_by_side
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.census import Roles
from fastagg._workflows.executors.cluster import ClusterPartitions
from fastagg._workflows.executors.local import Executor, sorted_tables
from fastagg._workflows.labels import LabelColumns
from fastagg._workflows.release.findings import Findings
from fastagg._workflows.release.job import Bagged, Job
from fastagg._workflows.release.long_cells import lightened, rejoined
from fastagg._workflows.release.partitions import (
    capacity_for,
    leaves_room_to_wait,
    partitioned,
    quickest_capacity,
    worth_coding,
)
from fastagg._workflows.release.randomness import GROUP, KEY, OUTPUT, ROUTE, ROW, RowDraws
from fastagg._workflows.release.selection import Selection
from fastagg._workflows.release.spec import ReleaseSpec

Pieces = Iterable[tuple[pa.Table, slice]]
_WHOLE_COLUMN_BYTES = 64  # For each row, when a strategy runs on the whole label column.


class Released:
    """Take its rows once: as `tables`, `in_one_partition` or `on_cluster`.

    After that its `manifest` and `audit` are known.
    """

    audit: Audit
    pilot: Guided | None = None

    def __init__(
        self, executor: Executor, spec: ReleaseSpec, selection: Selection | None = None
    ) -> None:
        """If a `selection` of the executor's rows is given, only those go out."""
        self.executor = executor if selection is None else selection.chosen()
        self.job = Job.of(self.executor, spec, () if selection is None else selection.ids)
        self.selection, self.progress = selection, spec.running.progress or (lambda _: None)
        self.findings, self.n_bags, self.n_partitions = Findings(), 0, 1
        self.bags = np.full(0 if selection is None else selection.n_kept, -1)
        """The bag of each selected row, or -1 while it has none."""

    @property
    def manifest(self) -> Manifest:
        job = self.job
        return described(
            job.spec,
            job.roles,
            job.labels,
            self.selection,
            job.left_out,
            release_id=job.release_id,
            n_rows=job.n_rows,
            n_bags=self.n_bags,
            n_partitions=self.n_partitions,
            kinds=job.encoder.kinds,
            spellings=job.encoder.spellings,
            favoured={} if self.pilot is None else self.pilot.favoured(job.encoder.sources),
            pooled_rows=0 if job.grouping is None else job.grouping.n_pooled,
        )

    @property
    def withheld(self) -> tuple[str, ...]:
        carried = self.job.roles.carried
        return tuple(name for name in self.executor.head().column_names if name not in carried)

    def tables(self) -> Iterator[pa.Table]:
        """The published rows, which are drawn as they are read, under the memory limit."""
        for table in self._with_all_cells():
            self._see(table)
            # With one partition the manifest is known, so it can be in the schema too.
            known = (
                {MANIFEST_KEY: encoded(self.manifest.to_dict())} if self.n_partitions == 1 else {}
            )
            yield with_metadata(self.job.published(table), known)
        self._check()

    def in_one_partition(self) -> tuple[IndexArray, dict[str, Any]]:
        """For a table in memory: the places of its released rows, and their new columns."""
        job = self.job
        with partitioned(job, self.executor, job.roles.carried, job.n_input_rows) as (job, parts):
            (marked,) = parts.map(lambda rows, _: rows)
        bagged = job.bag(marked, 0, self.progress)
        self.n_bags, self.pilot, places = bagged.n_bags, bagged.pilot, inverse(bagged.rows)
        self.findings.readable.append(bagged.readable)
        self._see(appended(marked, {name: each[places] for name, each in bagged.columns.items()}))
        self._check()
        rows = marked[ROW].to_numpy()[bagged.rows]
        return rows if self.selection is None else np.flatnonzero(self.selection.kept)[
            rows
        ], bagged.columns

    def on_cluster(
        self, capacity: int, convert: Callable[[pa.Table], Any] = lambda rows: rows
    ) -> Any:
        """Partitions of about `capacity` published rows, kept there as `convert` gives them."""
        with partitioned(self.job, self.executor, self.job.roles.carried, capacity) as (job, parts):
            # A partition has at most one bag for every `min_size` rows, so ids cannot collide.
            first_bags = bounds_of(np.array(parts.sizes) // job.min_size)
            task = partial(_release_partition, job, first_bags, convert)
            kept, reports = cast(ClusterPartitions, parts).kept(task)
        n_bags, findings, pilots = zip(*reports, strict=True)
        self.n_bags, self.n_partitions, self.pilot = sum(n_bags), len(n_bags), pilots[0]
        self.findings = sum(findings, Findings())
        self._check()
        return kept

    def _see(self, table: pa.Table) -> None:
        self.findings.see(self.job, table)
        if self.selection is not None:
            self.bags[table[ROW].to_numpy()] = table[BAG].to_numpy()

    def _check(self) -> None:
        if self.selection is not None:
            self.selection.report_few_persons(self.bags)
        self.audit = self.findings.checked(self.job)

    def _with_all_cells(self) -> Iterator[pa.Table]:
        job, executor = self.job, self.executor
        if job.n_rows > capacity_for(job, executor) and (light := lightened(job, executor.memory)):
            return rejoined(job, executor, self._bagged(light))
        return self._bagged(job)

    def _bagged(self, job: Job) -> Iterator[pa.Table]:
        self.capacity = capacity_for(job, self.executor)
        if job.n_rows <= self.capacity:
            return self._by_partition(job)
        if job.traits.is_exact and job.n_rows * _WHOLE_COLUMN_BYTES <= self.executor.memory.room:
            return self._by_whole_column(job)
        tables = self._by_partition(job)
        return self._reordered(tables, None) if job.spec.keep_order else tables

    def _by_partition(self, job: Job) -> Iterator[pa.Table]:
        def bag(table: pa.Table, index: int) -> tuple[Bagged, Pieces]:
            def progress(share: float) -> None:
                self.progress((index + share) / self.n_partitions)

            its_job = replace(job, pilot=self.pilot)
            bagged = its_job.bag(table, index, progress if at_once < 2 else None)
            if self.n_partitions > 1 and not (job.spec.keep_order or job.traits.sees_labels):
                bagged = bagged.by_bag(job.randomness.generator(OUTPUT, index))
            pieces = take_in_pieces(table, bagged.rows)
            return bagged, pieces if at_once < 2 else list(pieces)

        codes = worth_coding(job, self.executor.head().schema)
        cutting = self.capacity, quickest_capacity(job, self.capacity), codes
        free = self.capacity // (1 + leaves_room_to_wait(job, self.executor, *cutting[:2]))
        with partitioned(job, self.executor, job.moved, *cutting) as (job, parts):
            self.n_partitions, at_once = len(parts.sizes), self._at_once(parts.sizes, free)
            tasks = parts.map(lambda table, index: partial(bag, table, index))
            results = chain(  # The others wait for a pilot.
                map(call, islice(tasks, int(job.traits.has_pilot))),
                side_by_side(tasks, at_once) if at_once else map(call, tasks),
            )
            for done, (bagged, pieces) in enumerate(results, 1):
                columns = bagged.after(self.n_bags).columns
                self.n_bags, self.pilot = self.n_bags + bagged.n_bags, self.pilot or bagged.pilot
                self.findings.readable.append(bagged.readable)
                for piece, some in pieces:
                    yield appended(piece, {name: values[some] for name, values in columns.items()})
                del bagged, pieces, columns
                if at_once > 1:
                    self.progress(done / self.n_partitions)

    def _at_once(self, sizes: list[int], capacity: int) -> int:
        """How many partitions to bag while one is written. Ctrl-C waits, so only short tasks."""
        is_short = max(sizes) <= 2**20 and self.job.spec.bagging.effort != "thorough"
        return max(1, capacity // max(sizes) - 1) if is_short and len(sizes) > 1 else 0

    def _marked(
        self, job: Job, columns: list[str], noised: bool
    ) -> Iterator[tuple[pa.Table, slice]]:
        """Each batch, marked, and its place among the released rows."""
        done = 0
        for table in self.executor.map(lambda b: job.marked(b, columns, noised), self.capacity):
            yield table, slice(done, done := done + len(table))

    def _by_whole_column(self, job: Job) -> Iterator[pa.Table]:
        """Bag the whole label column at once, and then hand each row its bag."""
        found = {}
        for table, rows in self._marked(job, [], noised=True):
            for name in {job.seen_label, KEY, GROUP}.intersection(table.column_names):
                if name not in found:
                    found[name] = np.empty(job.n_rows, int if name == GROUP else float)
                found[name][rows] = table[name].to_numpy()
        y, within = found.pop(job.seen_label), found.pop(GROUP, None)
        order = job.randomness.shuffle(0, job.n_rows, found.pop(KEY, None), y)
        y, within = y[order], None if within is None else within[order]
        draws = RowDraws.by_place(job.randomness.secret(ROUTE, 0, y))
        bags, labels = job.release(None, [y], within, 0)
        ids, self.n_bags, self.capacity = (
            bags.ids[inverse(order)],
            bags.n_bags,
            self.capacity // 2 + 1,
        )
        del y, within, order, bags

        def attached() -> Iterator[pa.Table]:
            for table, rows in self._marked(job, job.moved, noised=False):
                self.progress(rows.stop / job.n_rows)
                yield appended(table, {BAG: ids[rows], **job.by_row(labels, ids[rows])})

        yield from self._reordered(attached(), None if job.spec.keep_order else draws)

    def _reordered(self, tables: Iterable[pa.Table], draws: RowDraws | None) -> Iterator[pa.Table]:
        """The same rows in the order that `draws` draws, or else in the input's."""
        n_rows = self.job.n_input_rows

        def places(table: pa.Table) -> FloatArray:
            return draws.draw(table, OUTPUT) if draws else table[ROW].to_numpy() / n_rows

        return sorted_tables(tables, places, n_rows, self.capacity)


def _release_partition(
    job: Job,
    first_bags: IndexArray,
    convert: Callable[[pa.Table], Any],
    table: pa.Table,
    index: int,
) -> tuple[Any, tuple[int, Findings, Guided | None]]:
    bagged = job.bag(table, index).after(first_bags[index])
    table = appended(take(table, bagged.rows), bagged.columns)
    findings = Findings(readable=[bagged.readable])
    findings.see(job, table)
    return convert(job.published(table)), (bagged.n_bags, findings, bagged.pilot)


def described(
    spec: ReleaseSpec,
    roles: Roles,
    labels: LabelColumns,
    selection: Selection | None,
    left_out: Mapping[str, int],
    **facts: Any,
) -> Manifest:
    """A manifest. Under privacy nothing in it comes from true labels, and it never holds a seed."""
    asked, is_given, person = spec.protection, spec.bagging.name == GIVEN, None
    if selection is not None and asked.is_private and asked.max_rows is not None:
        stated = spec.guarantees()[0]
        person = Person(
            stated.epsilon, stated.delta, selection.names["person"][0], int(asked.max_rows)
        )
    return Manifest.made(
        labels.each,
        left_out=Counter({} if selection is None else selection.left_out) + Counter(left_out),
        person=person,
        mode=spec.mode,
        strategy=spec.bagging.name,
        saw_labels=not asked.is_private and spec.traits.sees_labels,
        min_size=int(spec.bagging.min_size),
        columns=[*roles.carried, BAG, *labels.added],
        exposure=roles.exposure,
        within=[] if is_given else roles.groups,
        bags_from=roles.groups[0] if is_given else None,
        allowed=spec.allowed,
        has_ledger=spec.recurring.ledger is not None,
        **facts,
    )
