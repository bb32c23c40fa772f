"""What a release does to each batch and to each partition.

A `Job` is made from a census of the input. It marks each batch and bags each partition, and draws
all noise in those two steps. Both depend only on the job, the rows and an index, so a task that is
run again gives the same bytes and spends no more ε.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._bagging.make import bags_for
from fastagg._bagging.request import Groups, Request
from fastagg._bags import GIVEN, Bags
from fastagg._bags.orders import bounds_of, inverse, order_by, shuffled
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch, appended, take
from fastagg._columns.published import published
from fastagg._design.blocks import Features
from fastagg._design.whitening import WholeTable
from fastagg._evaluation.readable import Readable
from fastagg._io.manifest import Manifest, new_manifest
from fastagg._labels.label import BAG
from fastagg._labels.mechanisms import carrying, noise_id, noisy_rows
from fastagg._models.priorboost import boost
from fastagg._utils.choices import EXACT_LABELS, Strategy, traits
from fastagg._utils.errors import InputError, counted, quoted, steered_by_labels, warn
from fastagg._utils.threads import available_cores
from fastagg._utils.types import FloatArray, IndexArray, Progress
from fastagg._workflows.census import Census, Roles, report_ids
from fastagg._workflows.groups import DROPPED, Grouping, add_counts
from fastagg._workflows.labels import LabelReader
from fastagg._workflows.release.labelling import Labelled, labelled
from fastagg._workflows.release.randomness import (
    BAGS,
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
from fastagg._workflows.release.spec import ReleaseOptions
from fastagg._workflows.specs import require_free


class Bagged(NamedTuple):
    """A partition's rows in the order to write them, and their new columns."""

    rows: IndexArray
    ids: IndexArray
    labels: dict[str, FloatArray]
    n_bags: int
    readable: list[Readable]
    """For each label, unless there is noise or the owner's consent."""

    @property
    def columns(self) -> dict[str, Any]:
        return {BAG: self.ids, **self.labels}

    def by_bag(self, rng: np.random.Generator) -> "Bagged":
        """With the bags renumbered at random and in that order, so that a fit needs no shuffle."""
        ids = rng.permutation(self.n_bags)[self.ids]
        order = order_by(ids, bounds_of(np.bincount(ids)))
        labels = {name: each[order] for name, each in self.labels.items()}
        return self._replace(rows=self.rows[order], ids=ids[order], labels=labels)

    def after(self, n_bags: int) -> "Bagged":
        """With its bags numbered on from those of other partitions."""
        return self._replace(ids=self.ids + n_bags)


@dataclass(frozen=True)
class Job:
    options: ReleaseOptions
    roles: Roles
    reader: LabelReader
    encoder: Encoder
    grouping: Grouping | None
    left_out: dict[str, int]
    n_rows: int
    row_bytes: float
    n_values: list[int]
    """How many different values each label has, up to a few hundred. It is never published."""
    randomness: Randomness
    release_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    whole_table: WholeTable | None = None
    """Known once the table has been sampled, to cut it into partitions."""

    @classmethod
    def of(
        cls, options: ReleaseOptions, roles: Roles, reader: LabelReader, census: Census
    ) -> "Job":
        with steered_by_labels():
            reader, grouping = reader.settled(census.labels), None
        _require_rows_of_their_own(census)
        roles = roles.without_ids([*census.features.ids(roles.groups), *census.unused.ids()])
        report_ids(roles.ids)
        require_free(roles.carried, reader.added)
        if roles.exposure is not None and reader.classes and reader.added == reader.columns:
            raise InputError(
                "the label holds classes, and an exposure is for counts. Leave `exposure=` out."
            )
        if reader.classes:
            _advise_on_classes(options, reader.name)
        left_out = {"missing label": census.labels.n_missing if reader.drops else 0}
        if roles.groups and census.n_rows >= options.min_size:
            counts = add_counts(census.groups)
            grouping = Grouping.of(roles.groups, counts, options.min_size, options.small_groups)
            left_out["small group"] = grouping.n_dropped
        n_rows = census.n_rows - sum(left_out.values())
        if n_rows < options.min_size:
            left = " left" if n_rows < census.n_rows else ""
            raise InputError(
                f"{counted(n_rows, 'row')}{left} cannot fill a bag of {options.min_size}. "
                "Lower the minimum size (`min_size`), or add rows."
            )
        encoder = census.features.without(roles.ids).encoder(
            roles.chosen, options.dates, roles.groups
        )
        _advise(options, encoder)
        row_bytes = census.row_bytes(roles.carried) + 16 * (len(reader.added) - 1)
        n_values = [len(each.values) for each in census.labels.each or [census.labels]]
        sizes = left_out, n_rows, row_bytes, n_values
        randomness = Randomness.of(options.rng, options.privacy is not None)
        return cls(options, roles, reader, encoder, grouping, *sizes, randomness)

    @property
    def traits(self) -> Strategy:
        return traits(self.options.bagging)

    @property
    def n_input_rows(self) -> int:
        return self.n_rows + sum(self.left_out.values())

    @property
    def noises_rows(self) -> bool:
        return self.options.privacy is not None and "y" in self.traits.reads

    @property
    def seen_label(self) -> str:
        """The working column that the strategy is handed as y."""
        return LABEL if self.noises_rows else TRUTH

    def marked(self, batch: Batch, columns: list[str], noised: bool = True) -> pa.Table:
        """These columns of a batch's released rows, and the working ones: LABEL if `noised`."""
        truths = self.reader.read_each(batch)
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
        if self.options.privacy is not None and self.noises_rows and noised:
            entropy = self.randomness.secret(NOISE, batch.first).bound_to(marks[TRUTH])
            marks[LABEL] = np.asarray(noisy_rows(truth[kept], self.options.privacy, entropy))
        if not columns:
            return pa.table(marks)
        table = batch.table.select(columns)
        return appended(table if len(kept) == len(table) else take(table, kept), marks)

    def bag(self, table: pa.Table, index: int, progress: Progress | None = None) -> Bagged:
        """Bag and label one partition of marked rows, in whatever order they arrived."""
        options, places = self.options, table[ROW].to_numpy()
        arrival = np.argsort(places) if (places[1:] < places[:-1]).any() else slice(None)
        keys = table[KEY].to_numpy()[arrival] if self.randomness.is_seeded else None
        truths = truths_in(table)
        rows = self.randomness.shuffle(index, len(table), keys, *(y[arrival] for y in truths))
        rows = rows if isinstance(arrival, slice) else arrival[rows]
        X, y = None, table[self.seen_label].to_numpy()[rows]
        within = None if self.grouping is None else table[GROUP].to_numpy()[rows]
        if "X" in self.traits.reads:
            X = self.encoder.standardised(table, inverse(rows))
        with steered_by_labels(self.traits.sees_labels):
            others = [each[rows] for each in truths[1:]]
            released = self.release(X, y, within, index, progress, others)
        ids, readable = released.bags.ids, self._readable(released, [y, *others])
        if options.keep_order or options.privacy is not None:
            secret = self.randomness.secret(OUTPUT, index).fractions
            written = (
                np.argsort(places[rows]) if options.keep_order else shuffled(len(rows), secret)
            )
            rows, ids = rows[written], ids[written]
        return Bagged(rows, ids, self.by_row(released.labels, ids), len(released.labels), readable)

    def _readable(self, released: Labelled, truths: list[FloatArray]) -> list[Readable]:
        if self.options.privacy is not None or EXACT_LABELS in self.options.allowed:
            return []
        edges = np.cumsum([len(label.columns) for label in self.reader.each])[:-1]
        each = zip(self.reader.each, np.hsplit(released.labels, edges), truths, strict=True)
        return [Readable.of(label, released.bags, values, y) for label, values, y in each]

    def by_row(self, labels: FloatArray, ids: IndexArray) -> dict[str, FloatArray]:
        """The columns of bag labels, for rows in these bags."""
        return {name: each[ids] for name, each in zip(self.reader.added, labels.T, strict=True)}

    def release(
        self,
        X: Features | None,
        y: FloatArray,
        within: IndexArray | None,
        index: int,
        progress: Progress | None,
        others: Sequence[FloatArray] = (),
    ) -> Labelled:
        """Bags and labels for shuffled rows. If `noises_rows`, y has its noise already."""
        options, rng = self.options, self.randomness.generator(BAGS, index)
        entropy = self.randomness.secret(BAGS, index)
        y = carrying(y, options.privacy, self.release_id) if self.noises_rows else y
        if X is not None and self.traits.is_adaptive:
            shared: dict[str, Any] = {"min_size": options.min_size, "within": within, "rng": rng}
            shared["family"] = "binomial" if self.reader.values == (0, 1) else "gaussian"
            boosted = boost(
                X, y, mode=options.mode, privacy=options.privacy, entropy=entropy, **shared
            )
            return Labelled(boosted.bags, boosted.labels[:, None])
        if within is not None and options.bagging == GIVEN:
            bags = Bags.from_ids(within)
        else:
            request = Request(
                np.empty((0, 0)) if X is None else X,
                np.asarray(y) if "y" in self.traits.reads else np.empty(0),
                int(options.min_size),
                Groups.checked(within, len(y), options.min_size),
                options.effort,
                rng,
                available_cores(),
                progress or (lambda _: None),
                self.whole_table,
                is_shuffled=True,
            )
            extra = {} if options.label_weight is None else {"label_weight": options.label_weight}
            bags = bags_for(request, options.strategy, noise_id(y), **extra)
        given = self.reader.each, [y, *others], options.guarantees
        return labelled(*given, bags, options.mode, rng, entropy)

    def published(self, bagged: pa.Table) -> pa.Table:
        return published(bagged.select([*self.roles.carried, BAG, *self.reader.added]))

    def manifest(self, n_bags: int, n_partitions: int = 1) -> Manifest:
        """Under privacy, nothing in it comes from true labels. It never holds a seed or a key."""
        options, is_given = self.options, self.options.bagging == GIVEN
        noised = "bag sum" if options.mode == "llp" else "secret draw"
        return new_manifest(
            release_id=self.release_id,
            mode=options.mode,
            strategy=options.bagging,
            saw_labels=options.privacy is None and self.traits.sees_labels,
            min_size=int(options.min_size),
            n_rows=self.n_rows,
            n_bags=n_bags,
            left_out=self.left_out,
            columns=[*self.roles.carried, BAG, *self.reader.added],
            kinds=self.encoder.kinds,
            spellings=self.encoder.spellings,
            label=self.reader,
            several=list(zip(self.reader.each, options.guarantees, strict=True)),
            exposure=self.roles.exposure,
            within=[] if is_given else self.roles.groups,
            bags_from=self.roles.groups[0] if is_given else None,
            pooled_rows=0 if self.grouping is None else self.grouping.n_pooled,
            n_partitions=n_partitions,
            privacy=options.privacy,
            allowed=options.allowed,
            has_ledger=options.ledger is not None,
            noised="row" if self.noises_rows else noised,
        )


def _require_rows_of_their_own(census: Census) -> None:
    for name in (name for name, repeats in census.persons.items() if repeats.are_persons):
        raise InputError(
            f"column {quoted(name)} names persons, some of whom have several rows. Those would "
            "share bags, which undoes the noise. Nothing was written. Protect each person with "
            "`person=` and `max_rows=`, or only each row with `allow=repeated-persons`."
        )


def _advise_on_classes(options: ReleaseOptions, label: str) -> None:
    name, strategy = options.bagging, traits(options.bagging)
    if options.exposure is not None and len(options.labels) == 1:
        raise InputError(
            f"an exposure is for counts, and {quoted(label)} holds classes. Leave `exposure=` out."
        )
    if strategy.sees_labels and not strategy.sorts_labels:
        raise InputError(
            f'strategy "{name}" measures how far apart labels are, and the classes of '
            f"{quoted(label)} have no distances. Choose a `strategy` that reads only features."
        )
    if strategy.sorts_labels and options.privacy is not None:
        raise InputError(
            f'under privacy strategy "{name}" sorts noisy numbers, and {quoted(label)} holds '
            "classes. Choose a `strategy` that reads only features."
        )
    if strategy.sorts_labels:
        warn(
            "classes-unordered",
            f'classes have no order, so strategy "{name}" takes them as they are listed: a bag '
            "holds one class, except where two meet.",
        )


def _advise(options: ReleaseOptions, encoder: Encoder) -> None:
    name, strategy = options.bagging, traits(options.bagging)
    if "X" in strategy.reads and not encoder.columns:
        raise InputError(
            f'strategy "{name}" needs features, and no column is usable as one. '
            "Name some with `features=`, or use `strategy=random`."
        )
    if "y" in strategy.reads and options.privacy is None:
        how = "sorts on the labels" if strategy.sorts_labels else "puts like labels together"
        warn(
            "labels-in-bags",
            f'strategy "{name}" {how}, so the release all but reveals them. '
            "To protect them, add `epsilon=` or choose a strategy that reads only features.",
        )
    if options.privacy is not None and options.keep_order:
        warn(
            "order-published",
            "`keep_order=True` publishes the rows' order, which the guarantee does not cover. "
            "If the input is sorted by its label, that gives the labels away.",
        )
