"""Which rows of an input go into a release, when a ledger or a cap on each person's has a say.

The choice is made before the pipeline starts, which then sees only the chosen rows. It goes by
keys, persons, groups and published cells, and where those tie by a secret draw: never by a label's
value or by a row's place.
"""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.frames import Batch, take
from fastagg._columns.identities import (
    Distinct,
    digests_of,
    filled_identities,
    former_identities,
    joined,
)
from fastagg._columns.survey import Survey
from fastagg._io.table import Table
from fastagg._utils.errors import InputError, counted, steered_by_labels, warn
from fastagg._utils.names import find_columns, plain_name
from fastagg._utils.options import as_names
from fastagg._utils.types import BoolArray, FloatArray, IndexArray, WordArray
from fastagg._workflows.executors.local import LocalExecutor
from fastagg._workflows.groups import group_keys
from fastagg._workflows.release.advice import too_few_rows
from fastagg._workflows.release.columns import labels_in, roles_in
from fastagg._workflows.release.held import with_held
from fastagg._workflows.release.randomness import SAMPLE, Randomness
from fastagg._workflows.release.spec import ReleaseSpec

_ROW_BYTES = 100  # Digests, their order and a copy, at the peak of sorting them.


class Former(NamedTuple):
    """Digests under which a ledger of version 1 may know some rows' keys or persons."""

    rows: IndexArray
    digests: WordArray
    is_as_typed: bool


class Selection:
    """Starts with every row, and counts those that each step leaves out."""

    def __init__(
        self,
        executor: LocalExecutor,
        spec: ReleaseSpec,
        subkey: Callable[[str], bytes],
        has_former: bool = False,
        held: pa.Table | None = None,
    ) -> None:
        """`subkey` gives the secret under which to digest each kind of column.

        If the ledger `has_former` spellings, the digests of those are kept too. `held` rows join
        the input as its last.
        """
        self.spec, self.subkey, head = spec, subkey, executor.head()
        self.labels = labels_in(head.schema, spec)
        self.roles = roles_in(head, spec, self.labels.names)
        self.left_out: dict[str, int] = {}
        self.names = {
            role: sorted(find_columns(names, head.column_names, f"`{role}`"), key=plain_name)
            for role, names in (("key", spec.keys), ("person", as_names(spec.protection.person)))
            if names
        }
        for role in (role for role, names in self.names.items() if {*names} & {*self.labels.names}):
            raise InputError(
                f"`{role}` is the label, which must choose no rows. Name another column."
            )
        self.ids = self._ids(executor)
        self.roles = self.roles.without_ids(self.ids)
        if held is not None:
            table = with_held(executor.table, held, self.roles.carried, spec.publish is not None)
            executor = replace(executor, table=table)
        self.executor = executor
        self.former: dict[str, list[Former]] = {role: [] for role in self.names if has_former}
        self._read()

    @classmethod
    def of_persons(cls, executor: LocalExecutor, spec: ReleaseSpec) -> "Selection":
        """Without a ledger."""
        secret = secrets.token_bytes(16)
        selection = cls(executor, spec, lambda _: secret)
        selection.cap()
        return selection

    def _ids(self, executor: LocalExecutor) -> list[str]:
        """Among the chosen rows alone, a counter would have too many gaps to be seen as one."""
        unnamed, found = self.roles.unnamed, None
        for survey in executor.map(partial(Survey.of_unused, names=unnamed)) if unnamed else ():
            found = survey if found is None else found.add(survey)
        return [] if found is None else found.ids()

    def _read(self) -> None:
        found: dict[str, list[WordArray]] = {role: [] for role in self.names}
        if self.roles.groups and self.spec.recurring.ledger is not None:
            found["group"] = []
        gaps, labels = [np.zeros(0, np.bool_)], self.labels
        for batch in self.executor.table.batches():
            n_rows, former = batch.first + len(batch.table), chain(*self.former.values())
            _require_room(
                n_rows + sum(len(each.rows) for each in former), self.executor.memory.room
            )
            for role, pieces in found.items():
                if role == "group":
                    texts = group_keys(batch.table, self.roles.groups)
                else:
                    texts = joined([filled_identities(batch, n, role) for n in self.names[role]])
                pieces.append(digests_of(texts, self.subkey(role)))
                if role in self.former:
                    self.former[role] += self._former(batch, role, texts)
            gaps.append(labels.tally(batch)[1] if labels.drops else np.zeros(len(texts), np.bool_))
        self.distinct = {
            role: Distinct.of(np.hstack([np.empty((2, 0), np.uint64), *found.pop(role)]))
            for role in list(found)
        }
        self.kept: BoolArray = np.ones(sum(map(len, gaps)), np.bool_)
        self.leave_out("missing label", np.concatenate(gaps))

    def _former(self, batch: Batch, role: str, texts: pa.Array) -> Iterator["Former"]:
        for place, old in enumerate(former_identities(batch.table, self.names[role][0], texts)):
            if len(rows := np.flatnonzero(cells.flags(pc.not_equal(old, texts)))):
                digests = digests_of(old.take(rows), self.subkey(role))
                yield Former(batch.first + rows, digests, is_as_typed=place == 0)

    @property
    def n_kept(self) -> int:
        return int(self.kept.sum())

    def leave_out(self, reason: str, rows: BoolArray) -> BoolArray:
        """Return those of the rows that had been kept so far."""
        rows = rows & self.kept
        if count := int(rows.sum()):
            self.left_out[reason] = self.left_out.get(reason, 0) + count
        self.kept &= ~rows
        return rows

    def above(self, role: str, most: int) -> BoolArray:
        """The kept rows beyond `most` for each key or person."""
        ids, above = self.distinct[role].ids, np.zeros(len(self.kept), np.bool_)
        if len(self.distinct[role]) == len(ids):
            return above
        if len(rows := np.flatnonzero(self.kept & (self._sizes(role) > most))):
            ranks = [self._randomness.secret(SAMPLE, 1).fractions(len(rows))]
            if "key" in self.distinct:
                ranks.append(self.distinct["key"].ids[rows].astype(np.float64))
            if role == "key" or self._randomness.is_seeded:
                ranks.append(self._published_ranks[rows])
            rows = rows[np.lexsort((*ranks, ids[rows]))]
            above[rows[most:]] = ids[rows[most:]] == ids[rows[:-most]]
        return above

    def in_small_groups(self) -> BoolArray:
        """Without groups, all rows are one."""
        sizes = self._sizes("group") if "group" in self.distinct else self.n_kept
        return self.kept & (sizes < self.spec.bagging.min_size)

    def cap(self) -> BoolArray:
        """Leave out each person's rows above the most that the options allow."""
        if (most := self.spec.protection.max_rows) is None:
            return np.zeros(len(self.kept), np.bool_)
        return self.leave_out("above max rows", self.above("person", most))

    def chosen(self) -> LocalExecutor:
        """The rows that are kept, as a table of their own."""
        if len(self.kept) and self.n_kept < self.spec.bagging.min_size:
            raise too_few_rows(self.n_kept, True, self.spec)
        return replace(self.executor, table=only(self.executor.table, self.kept))

    def report_few_persons(self, bags: IndexArray) -> None:
        """`bags` has that of each kept row, or -1."""
        if (persons := self.distinct.get("person")) is None:
            return
        pairs = np.sort((bags.astype(np.int64) * len(persons) + persons.ids[self.kept])[bags >= 0])
        counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // len(persons))
        counts, k = counts[counts > 0], self.spec.bagging.min_size
        if n_few := int((counts < k).sum()):
            with steered_by_labels(self.spec.traits.sees_labels):
                warn(
                    "few-persons",
                    f"{n_few:,} of {counted(len(counts), 'bag')} of {k} rows or more hold fewer "
                    f"than {k} persons, and one only {counts.min()}. `max_rows=1` "
                    f"gives every bag {k}.",
                )

    def _sizes(self, role: str) -> IndexArray:
        """For each row, how many kept rows share its key, person or group."""
        found = self.distinct[role]
        return np.bincount(found.ids[self.kept], minlength=len(found))[found.ids]

    @cached_property
    def _randomness(self) -> Randomness:
        drawn = Randomness.of(self.spec.running.any_seed, self.spec.protection.is_private)
        return drawn if drawn.is_seeded else replace(drawn, seed=0)

    @cached_property
    def _published_ranks(self) -> FloatArray:
        keys, batches = self._randomness.keys, self.executor.table.batches()
        return np.concatenate([keys(each.table, self.roles.carried, {}) for each in batches])


def only(source: Table, kept: BoolArray) -> Table:
    """Some rows of a source. Messages still give their places in the whole."""
    if kept.all():
        return source

    def locate(row: int) -> str:
        return source.locate(int(np.flatnonzero(kept)[row]))

    return Table(source.schema, _Filtered(source, kept), locate)


@dataclass(frozen=True)
class _Filtered:
    source: Table
    kept: BoolArray

    def __iter__(self) -> Iterator[pa.Table]:
        for table, first, _ in self.source.batches():
            kept = self.kept[first : first + len(table)]
            if kept.all():
                yield table
            elif kept.any():
                try:
                    table = table.filter(kept)
                except pa.ArrowNotImplementedError:  # It has views.
                    table = take(table, np.flatnonzero(kept))
                yield table


def _require_room(n_rows: int, room: float) -> None:
    if n_rows > (most := max(int(room / _ROW_BYTES), 10**6)):
        raise InputError(
            f"keys and persons are sorted in memory, which has room for {counted(most, 'row')}. "
            "Raise `memory_limit`, or release the input in parts under one `ledger`."
        )
