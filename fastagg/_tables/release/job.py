"""The partition-wise core of a release, which every route shares.

One pass makes a `Census` of the input, and from it a `Job`. The job then marks each batch and
bags each partition. Both steps depend only on the job, the rows and an index, so a task that is
run again gives the same bytes and spends no more ε.
"""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from fastagg._bags import GIVEN, Bags
from fastagg._bags.orders import inverse, shuffled
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch, appended, take, value_bytes
from fastagg._columns.survey import Survey
from fastagg._files.manifest import Manifest, new_manifest
from fastagg._priorboost import boost
from fastagg._privacy.calibration import noise_scale
from fastagg._privacy.labels import carrying, noisy_rows
from fastagg._release import Release, release_with
from fastagg._strategies.make import make_bags
from fastagg._tables.groups import DROPPED, Grouping, add_counts, count_keys, group_keys
from fastagg._tables.labels import LabelReader, LabelTally
from fastagg._tables.options import BAG, BAG_LABEL, ReleaseOptions, Roles
from fastagg._tables.release.randomness import (
    BAGS,
    GROUP,
    KEY,
    LABEL,
    NOISE,
    OUTPUT,
    ROW,
    TRUTH,
    Randomness,
)
from fastagg._utils.choices import PRIORBOOST, STRATEGIES, sorts_labels
from fastagg._utils.errors import InputError, counted, warn
from fastagg._utils.types import FloatArray, IndexArray, Progress
from fastagg._utils.validation import as_generator, as_threads


@dataclass
class Census:
    """What one pass over the input finds. Censuses of batches add up."""

    n_rows: int
    n_bytes: int
    """Of the published columns and a number for the label, whose own size must have no say."""
    features: Survey
    labels: LabelTally
    groups: list[pa.Table]

    @classmethod
    def of(cls, batch: Batch, roles: Roles, reader: LabelReader) -> "Census":
        table = batch.table
        labels, gaps = reader.tally(batch)
        keys = [group_keys(table, roles.groups)] if roles.groups else []
        counts = [
            count_keys(each.filter(~gaps) if reader.missing == "drop" else each) for each in keys
        ]
        n_bytes = 8 * len(table) + sum(value_bytes(table[name]) for name in roles.carried)
        return cls(len(table), n_bytes, Survey.of(batch, roles.candidates), labels, counts)

    def add(self, other: Self) -> Self:
        self.n_rows += other.n_rows
        self.n_bytes += other.n_bytes
        self.features.add(other.features)
        self.labels.add(other.labels)
        self.groups += other.groups
        if len(self.groups) > 16:
            self.groups = [add_counts(self.groups)]
        return self


class Bagged(NamedTuple):
    """A partition's rows in the order to write them, and their two new columns."""

    rows: IndexArray
    ids: IndexArray
    labels: FloatArray
    n_bags: int

    @property
    def columns(self) -> dict[str, Any]:
        return {BAG: self.ids, BAG_LABEL: self.labels}


def prepare(options: ReleaseOptions, sample: pa.Table) -> tuple[Roles, LabelReader]:
    """Everything that can be checked on the first rows."""
    roles, private = Roles.of(options, sample), options.privacy is not None
    as_generator(options.rng)
    as_threads(options.threads)
    if options.privacy is not None:
        noise_scale(options.privacy, options.min_size if options.mode == "mir" else 1)
    return roles, LabelReader.checked(
        roles.label, options.positive, options.missing_labels, private
    )


@dataclass(frozen=True)
class Job:
    options: ReleaseOptions
    roles: Roles
    reader: LabelReader
    encoder: Encoder
    grouping: Grouping | None
    n_input_rows: int
    left_out: dict[str, int]
    row_bytes: float
    randomness: Randomness
    release_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(
        cls, options: ReleaseOptions, roles: Roles, reader: LabelReader, censuses: Iterable[Census]
    ) -> "Job":
        census = None
        for each in censuses:
            census = each if census is None else census.add(each)
        if census is None or not census.n_rows:
            raise InputError("the input has no rows. Give a table with at least one bag's worth.")
        reader, grouping = reader.settled(census.labels), None
        left_out = {"missing label": census.labels.n_missing * (reader.missing == "drop")}
        if roles.groups and census.n_rows >= options.min_size:
            counts = add_counts(census.groups)
            grouping = Grouping.of(roles.groups, counts, options.min_size, options.small_groups)
            left_out["small group"] = grouping.n_dropped
        left_out = {reason: count for reason, count in left_out.items() if count}
        n_rows = census.n_rows - sum(left_out.values())
        if n_rows < options.min_size:
            raise InputError(
                f"{counted(n_rows, 'row')}{' left' * bool(left_out)} cannot fill a bag of "
                f"{options.min_size}. Lower `min_size`, or add rows."
            )
        encoder = census.features.encoder(roles.chosen, options.dates, roles.groups)
        randomness = Randomness.of(options.rng, options.privacy is not None)
        row_bytes = census.n_bytes / census.n_rows
        job = cls(
            options,
            roles,
            reader,
            encoder,
            grouping,
            census.n_rows,
            left_out,
            row_bytes,
            randomness,
        )
        job._advise()
        return job

    def _advise(self) -> None:
        options = self.options
        if "X" in self.reads and not self.encoder.columns:
            raise InputError(
                f'strategy "{self.strategy}" needs features, and no column is usable as one. '
                "Name some with `features=`, or use `strategy=random`."
            )
        if "y" in self.reads and options.privacy is None:
            how = (
                "sorts on the labels"
                if sorts_labels(self.strategy)
                else "puts like labels together"
            )
            warn(
                f'strategy "{self.strategy}" {how}, so the release all but reveals them. '
                "To protect them, add `epsilon=` or choose a strategy that reads only features."
            )
        if options.privacy is not None and options.keep_order:
            warn(
                "`keep_order=True` publishes the rows' order, which the guarantee does not cover. "
                "If the input is sorted by its label, that gives the labels away."
            )

    @property
    def strategy(self) -> str:
        return self.options.strategy if self.options.bags_from is None else GIVEN

    @property
    def reads(self) -> str:
        """Which of X and y the strategy is handed. PriorBoost releases before it reads."""
        if self.strategy in STRATEGIES:
            return STRATEGIES[self.strategy].reads
        return "X" if self.strategy == PRIORBOOST else ""

    @property
    def n_rows(self) -> int:
        return self.n_input_rows - sum(self.left_out.values())

    @property
    def noises_rows(self) -> bool:
        return self.options.privacy is not None and "y" in self.reads

    def marked(self, batch: Batch, columns: list[str], noised: bool = True) -> pa.Table:
        """These columns of a batch's released rows, and the working ones: LABEL if `noised`."""
        truth = self.reader.read(batch)
        groups = None if self.grouping is None else self.grouping.numbers_of(batch.table)
        kept = np.flatnonzero(~np.isnan(truth) & (True if groups is None else groups != DROPPED))
        marks = {ROW: batch.first + kept, TRUTH: truth[kept]}
        if self.randomness.is_seeded:
            marks[KEY] = self.randomness.keys(batch.table, self.roles.carried, self.encoder.kinds)[
                kept
            ]
        if groups is not None:
            marks[GROUP] = groups[kept]
        if self.options.privacy is not None and self.noises_rows and noised:
            entropy = self.randomness.secret(NOISE, batch.first).bound_to(marks[TRUTH])
            marks[LABEL] = np.asarray(noisy_rows(truth[kept], self.options.privacy, entropy))
        if not columns:
            return pa.table(marks)
        table = batch.table.select(columns)
        return appended(table if len(kept) == len(table) else take(table, kept), marks)

    def bag(
        self, table: pa.Table, index: int, first_bag: int = 0, progress: Progress | None = None
    ) -> Bagged:
        """Bag and label one partition of marked rows, in whatever order they arrived."""
        options, places = self.options, table[ROW].to_numpy()
        arrival = np.argsort(places) if (places[1:] < places[:-1]).any() else slice(None)
        keys = table[KEY].to_numpy()[arrival] if self.randomness.is_seeded else None
        rows = self.randomness.shuffle(index, len(table), keys, table[TRUTH].to_numpy()[arrival])
        rows = rows if isinstance(arrival, slice) else arrival[rows]
        X, y = None, table[LABEL if self.noises_rows else TRUTH].to_numpy()[rows]
        within = None if self.grouping is None else table[GROUP].to_numpy()[rows]
        if "X" in self.reads:
            X = self.encoder.standardised(table, inverse(rows))
        released = self.release(X, y, within, index, progress)
        ids = released.bags.ids
        if options.keep_order or options.privacy is not None:
            secret = self.randomness.secret(OUTPUT, index).fractions
            written = (
                np.argsort(places[rows]) if options.keep_order else shuffled(len(rows), secret)
            )
            rows, ids = rows[written], ids[written]
        return Bagged(rows, ids + first_bag, released.labels[ids], len(released.labels))

    def release(
        self,
        X: FloatArray | None,
        y: FloatArray,
        within: IndexArray | None,
        index: int,
        progress: Progress | None,
    ) -> Release:
        """Bags and labels for shuffled rows. If `noises_rows`, y has its noise already."""
        options, rng = self.options, self.randomness.generator(BAGS, index)
        entropy = self.randomness.secret(BAGS, index)
        y = carrying(y, options.privacy, self.release_id) if self.noises_rows else y
        shared: dict[str, Any] = {"min_size": options.min_size, "within": within, "rng": rng}
        shared["threads"] = as_threads(options.threads)
        if X is not None and self.strategy == PRIORBOOST:
            family = "binomial" if self.reader.values == (0, 1) else "gaussian"
            return boost(
                X,
                y,
                mode=options.mode,
                family=family,
                privacy=options.privacy,
                entropy=entropy,
                **shared,
            )
        if within is not None and self.strategy == GIVEN:
            bags = Bags.from_ids(within)
        else:
            bags = make_bags(
                X, y, strategy=self.strategy, effort=options.effort, progress=progress, **shared
            )
        return release_with(y, bags, options.mode, options.privacy, rng, entropy)

    def manifest(self, n_bags: int, n_partitions: int = 1) -> Manifest:
        """Under privacy, nothing in it comes from true labels. It never holds a seed or a key."""
        options, privacy, given = self.options, self.options.privacy, self.strategy == GIVEN
        noised = (
            "row" if self.noises_rows else "bag sum" if options.mode == "llp" else "secret draw"
        )
        return new_manifest(
            release_id=self.release_id,
            mode=options.mode,
            strategy=self.strategy,
            saw_labels=privacy is None and ("y" in self.reads or self.strategy == PRIORBOOST),
            min_size=int(options.min_size),
            n_rows=self.n_rows,
            n_bags=n_bags,
            left_out=self.left_out,
            columns=[*self.roles.carried, BAG, BAG_LABEL],
            kinds=self.encoder.kinds,
            label=self.reader.to_json(),
            within=[] if given else self.roles.groups,
            bags_from=self.roles.groups[0] if given else None,
            pooled_rows=0 if self.grouping is None else self.grouping.n_pooled,
            n_partitions=n_partitions,
            privacy=privacy,
            noised=noised,
        )
