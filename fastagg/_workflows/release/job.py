"""What a release does to each batch and to each partition.

A `Job` is made from a census of the input. It marks each batch and bags each partition, and draws
all noise in those two steps. Both depend only on the job, the rows and an index, so a task that is
run again gives the same bytes and spends no more ε.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._bagging.guided.stager import Guided
from fastagg._bagging.make import bags_for, with_features
from fastagg._bagging.request import Groups, Request
from fastagg._bagging.stages import Stager, in_stages
from fastagg._bags import Bags
from fastagg._bags.orders import bounds_of, order_by, shuffled
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch, appended, take
from fastagg._columns.published import published
from fastagg._columns.sizes import Excesses, row_excess
from fastagg._design.embedded import Embedded
from fastagg._design.whitening import WholeTable
from fastagg._evaluation.readable import Readable
from fastagg._io.gaps import blanked
from fastagg._labels.aggregation import aggregated
from fastagg._labels.label import BAG
from fastagg._labels.mechanisms import noisy_rows
from fastagg._labels.noise import Noise
from fastagg._models.priorboost import PriorBoost
from fastagg._utils.choices import EXACT_LABELS, GIVEN, GUIDED, PRIORBOOST, Strategy
from fastagg._utils.errors import InputError, steered_by_labels
from fastagg._utils.names import require_free
from fastagg._utils.threads import available_cores
from fastagg._utils.types import FloatArray, IndexArray, Progress
from fastagg._workflows.census import Census, Roles, report_ids
from fastagg._workflows.executors.local import Executor
from fastagg._workflows.groups import DROPPED, Grouping, add_counts
from fastagg._workflows.labels import LabelColumns
from fastagg._workflows.release.advice import (
    advise,
    advise_on_classes,
    require_no_total_row,
    require_rows_of_their_own,
    too_few_rows,
)
from fastagg._workflows.release.columns import labels_in, roles_in
from fastagg._workflows.release.randomness import (
    BAGS,
    EXCESS,
    GROUP,
    KEY,
    LABEL,
    NOISE,
    OUTPUT,
    ROW,
    TRUTH,
    Randomness,
    truth_columns,
    truths_in,
)
from fastagg._workflows.release.spec import ReleaseSpec

_STAGERS: dict[str, Callable[..., Stager]] = {GUIDED: Guided, PRIORBOOST: PriorBoost}


class Bagged(NamedTuple):
    """A partition's rows in the order to write them, and their new columns."""

    rows: IndexArray
    ids: IndexArray
    labels: dict[str, FloatArray]
    n_bags: int
    readable: list[Readable]
    """For each label, unless there is noise or the owner's consent."""
    pilot: Guided | None
    """For guided bags, what they have learnt."""

    @property
    def columns(self) -> dict[str, Any]:
        return {BAG: self.ids, **self.labels}

    def by_bag(self, rng: np.random.Generator) -> "Bagged":
        """Renumber the bags at random and sort by them, so that a fit needs no shuffle."""
        ids = rng.permutation(np.arange(self.n_bags, dtype=np.int64))[self.ids]
        order = order_by(ids, bounds_of(np.bincount(ids)))
        labels = {name: each[order] for name, each in self.labels.items()}
        return self._replace(rows=self.rows[order], ids=ids[order], labels=labels)

    def after(self, n_bags: int) -> "Bagged":
        """Number the bags on from those of other partitions."""
        return self._replace(ids=self.ids + n_bags)


@dataclass(frozen=True)
class Job:
    spec: ReleaseSpec
    roles: Roles
    labels: LabelColumns
    encoder: Encoder
    grouping: Grouping | None
    left_out: dict[str, int]
    n_rows: int
    row_bytes: float
    excess: dict[str, int]
    """The excess bytes of each carried column that has long cells."""
    longest_excess: int
    """A bound on that of one row."""
    n_values: list[int]
    """How many different values each label has, up to a few hundred. It is never published."""
    randomness: Randomness
    release_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    whole_table: WholeTable | None = None
    """Known once the table has been sampled, to cut it into partitions."""
    is_light: bool = False
    """Whether rows are bagged without their long cells."""
    pilot: Guided | None = None
    """What the first partition's guide learnt, once that partition has been bagged."""

    @classmethod
    def of(cls, executor: Executor, spec: ReleaseSpec, ids: Sequence[str] = ()) -> "Job":
        """From a census. `ids` are columns that are known to be so from more rows than these."""
        labels = labels_in((head := executor.head()).schema, spec)
        roles = roles_in(head, spec, labels.names).without_ids(ids)
        census, excesses = _counted(executor, partial(_count, roles, labels, spec.reading.missing))
        with steered_by_labels():
            labels = labels.settled(census.labels)
        require_rows_of_their_own(census)
        roles = roles.without_ids([*census.features.ids(roles.groups), *census.unused.ids()])
        report_ids(roles.ids)
        require_free(roles.carried, labels.added)
        if len(labels.each) == 1 and labels.each[0].classes:
            advise_on_classes(spec, labels.names[0])
        k, grouping, left_out = spec.bagging.min_size, None, {"missing label": census.n_unlabelled}
        if roles.groups and census.n_rows >= k:
            grouping = Grouping.of(
                roles.groups, add_counts(census.groups), k, spec.bagging.small_groups
            )
            left_out["small group"] = grouping.n_dropped
        if (n_rows := census.n_rows - sum(left_out.values())) < k:
            raise too_few_rows(n_rows, n_rows < census.n_rows, spec)
        features = census.features.without(roles.ids)
        encoder = features.encoder(roles.chosen, spec.columns.dates, roles.groups)
        require_no_total_row(census, encoder)
        advise(spec, encoder)
        return cls(
            spec,
            roles,
            labels,
            encoder,
            grouping,
            left_out,
            n_rows,
            row_bytes=census.row_bytes(roles.carried) + 16 * (len(labels.added) - 1),
            excess={name: size for name in roles.carried if (size := excesses.total[name])},
            longest_excess=sum(excesses.longest[name] for name in roles.carried),
            n_values=[len(each.values) for each in census.labels],
            randomness=Randomness.of(spec.running.any_seed, spec.protection.is_private),
        )

    @property
    def traits(self) -> Strategy:
        return self.spec.traits

    @property
    def min_size(self) -> int:
        return int(self.spec.bagging.min_size)

    @property
    def n_input_rows(self) -> int:
        return self.n_rows + sum(self.left_out.values())

    @property
    def row_noise(self) -> Noise | None:
        """That which each label gets before a strategy reads it."""
        noise = self.labels.each[0].noise
        return noise if noise and noise.is_on_rows else None

    @property
    def seen_label(self) -> str:
        """The working column that the strategy is handed as y."""
        return LABEL if self.row_noise else TRUTH

    @property
    def moved(self) -> list[str]:
        """The columns that go through the partitions."""
        if not self.is_light:
            return self.roles.carried
        return list(self.encoder.kinds) if "X" in self.traits.reads else []

    def shortened(self, table: pa.Table) -> pa.Table:
        """Replace the long text of features by the levels that it counts as."""
        for each in self.encoder.categories:
            if (name := each.column) in self.excess and name in table.column_names:
                codes = each.codes(Batch(table), name, None)
                levels = pa.array(each.levels, pa.large_string()).take(codes)
                table = table.set_column(table.schema.get_field_index(name), name, levels)
        return table

    def marked(self, batch: Batch, columns: list[str], noised: bool = True) -> pa.Table:
        """These columns of a batch's released rows, and the working ones: LABEL if `noised`."""
        batch = batch._replace(table=blanked(batch.table, self.spec.reading.missing))
        truths = self.labels.read(batch)
        truth, names = truths[0], truth_columns(len(truths))
        groups = None if self.grouping is None else self.grouping.numbers_of(batch.table)
        kept = np.flatnonzero(~np.isnan(truth) & (True if groups is None else groups != DROPPED))
        marks: dict[str, Any] = {ROW: batch.first + kept}
        marks |= {name: each[kept] for name, each in zip(names, truths, strict=True)}
        if self.randomness.is_seeded:
            keys = self.randomness.keys(batch.table, self.roles.carried, self.encoder.kinds)
            marks[KEY] = keys[kept]
        if groups is not None:
            marks[GROUP] = groups[kept]
        if self.row_noise and noised:
            entropy = self.randomness.secret(NOISE, batch.first).bound_to(marks[TRUTH])
            marks[LABEL] = np.asarray(noisy_rows(truth[kept], self.row_noise.privacy, entropy))
        if self.is_light:
            sizes = row_excess(batch.table.select(list(self.excess)))
            marks[EXCESS] = np.zeros(len(kept), np.int64) if sizes is None else sizes[kept]
        if not columns:
            return pa.table(marks)
        table = batch.table.select(columns)
        table = table if len(kept) == len(table) else take(table, kept)
        return appended(self.shortened(table) if self.is_light else table, marks)

    def bag(self, table: pa.Table, index: int, progress: Progress | None = None) -> Bagged:
        """Bag and label one partition of marked rows, in whatever order they arrived."""
        places = table[ROW].to_numpy()
        arrival = np.argsort(places) if (places[1:] < places[:-1]).any() else slice(None)
        keys = table[KEY].to_numpy()[arrival] if self.randomness.is_seeded else None
        truths = truths_in(table)
        rows = self.randomness.shuffle(index, len(table), keys, *(y[arrival] for y in truths))
        rows = rows if isinstance(arrival, slice) else arrival[rows]

        values = [y[rows] for y in (table[self.seen_label].to_numpy(), *truths[1:])]
        within = None if self.grouping is None else table[GROUP].to_numpy()[rows]
        X = self.encoder.for_bags(table, rows) if "X" in self.traits.reads else None
        stager = self._stager()
        with steered_by_labels(self.traits.sees_labels):
            bags, labels = self.release(X, values, within, index, progress, stager)
        ids, readable = bags.ids, []
        if not self.spec.protection.is_private and EXACT_LABELS not in self.spec.allowed:
            each = zip(self.labels.each, labels, values, strict=True)
            readable = [Readable.of(label, bags, its, y) for label, its, y in each]
        if self.spec.keep_order or self.spec.protection.is_private:
            secret = self.randomness.secret(OUTPUT, index).fractions
            written = (
                np.argsort(places[rows]) if self.spec.keep_order else shuffled(len(rows), secret)
            )
            rows, ids = rows[written], ids[written]
        pilot = stager if isinstance(stager, Guided) else None
        return Bagged(rows, ids, self.by_row(labels, ids), bags.n_bags, readable, pilot)

    def by_row(self, labels: list[FloatArray], ids: IndexArray) -> dict[str, FloatArray]:
        """The columns of bag labels, for rows in these bags."""
        columns = (column[ids] for each in labels for column in each.T)
        return dict(zip(self.labels.added, columns, strict=True))

    def release(
        self,
        X: Embedded | None,
        values: list[FloatArray],
        within: IndexArray | None,
        index: int,
        progress: Progress | None = None,
        stager: Stager | None = None,
    ) -> tuple[Bags, list[FloatArray]]:
        """Bags, and their labels as `aggregated` gives them, for shuffled rows.

        `values` are each label's, with any `row_noise` on them already.
        """
        bagging, mode, y = self.spec.bagging, self.spec.mode, values[0]
        rng, entropy = self.randomness.generator(BAGS, index), self.randomness.secret(BAGS, index)
        if within is not None and bagging.name == GIVEN:
            bags = Bags.from_ids(within)
            return bags, aggregated(self.labels.each, values, bags, mode, rng, entropy)
        request = Request(
            np.empty((0, 0)),
            y if "y" in self.traits.reads else np.empty(0),
            self.min_size,
            Groups.checked(within, len(y), self.min_size),
            bagging.effort,
            rng,
            available_cores(),
            progress or (lambda _: None),
            self.whole_table,
            is_shuffled=True,
        )
        request = with_features(request, X, self.traits)
        if stager is not None:
            ids, labels = in_stages(stager, request, y, self.labels.each[0], mode, entropy)
            return Bags(ids, bagging.name, False), [labels[:, None]]
        extra = {} if bagging.label_weight is None else {"label_weight": bagging.label_weight}
        noise = self.release_id if self.row_noise else None
        bags = bags_for(request, bagging.strategy, noise, **extra)
        if bags.saw_labels and not self.traits.sees_labels:
            raise InputError(
                "the strategy made its bags from labels that fastagg did not give it. Make it take "
                "`y`, so that it gets the noise of any guarantee."
            )
        return bags, aggregated(self.labels.each, values, bags, mode, rng, entropy)

    def _stager(self) -> Stager | None:
        if self.pilot is not None:
            return self.pilot.settled()
        stager = _STAGERS.get(self.spec.bagging.name)
        return None if stager is None else stager(self.labels.each[0], self.spec.mode)

    def published(self, bagged: pa.Table) -> pa.Table:
        return published(bagged.select([*self.roles.carried, BAG, *self.labels.added]))


def _counted(executor: Executor, count: Callable[[Batch], Any]) -> tuple[Census, Excesses]:
    """Both in one pass."""
    excesses = Excesses()

    def censuses() -> Iterator[Census]:
        for census, more in executor.map(count):
            excesses.add(more)
            yield census

    return Census.total(censuses()), excesses


def _count(
    roles: Roles, labels: LabelColumns, gaps: Sequence[str], batch: Batch
) -> tuple[Census, Excesses]:
    batch = batch._replace(table=blanked(batch.table, gaps))  # A cluster's are still there.
    return Census.of(roles, labels, batch), Excesses.of(batch.table.select(roles.carried))
