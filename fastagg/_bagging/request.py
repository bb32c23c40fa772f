"""What a strategy is given."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bags.orders import bounds_of, order_by
from fastagg._design.blocks import Features
from fastagg._design.whitening import WholeTable
from fastagg._utils.errors import InputError, counted, quoted
from fastagg._utils.types import FloatArray, IndexArray, Progress
from fastagg._utils.validation import as_codes, require_rows


@dataclass(frozen=True)
class Groups:
    """Sets of rows that no bag may mix. Without `within`, all rows are one group."""

    ids: IndexArray | None
    bounds: IndexArray
    """Where each group lies once the rows are sorted by group."""

    @classmethod
    def checked(cls, within: ArrayLike | None, n_rows: int, min_size: int) -> "Groups":
        if within is None:
            return cls(None, np.array([0, n_rows]))
        keys, ids = as_codes(within, "within")
        require_rows("within", len(ids), "the data", n_rows)
        sizes = np.bincount(ids)
        small = np.flatnonzero(sizes < min_size)
        if len(small):
            raise InputError(
                f"group {quoted(keys[small[0]])} of `within` has "
                f"{counted(sizes[small[0]], 'row')}, fewer than {min_size} "
                f"({counted(len(small), 'such group')} in all). "
                "Lower `min_size`, or merge or drop the small groups."
            )
        return cls(ids, bounds_of(sizes))

    def arrange(self, order: IndexArray) -> IndexArray:
        """`order` with each group's rows brought together, and otherwise as it was."""
        return order if self.ids is None else order[order_by(self.ids[order], self.bounds)]

    def bag_places(self, min_size: int) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Place all the bags that fit: each group's first bag, each bag's group and rank."""
        counts = np.diff(self.bounds) // min_size
        firsts, group = bounds_of(counts), np.repeat(np.arange(len(counts)), counts)
        return firsts, group, np.arange(len(group)) - firsts[group]

    def even_bounds(self, min_size: int) -> IndexArray:
        """The edges of all the bags that fit, with each group's spare rows spread evenly."""
        firsts, group, rank = self.bag_places(min_size)
        offsets = np.diff(self.bounds)[group] * rank // np.diff(firsts)[group]
        return np.append(self.bounds[group] + offsets, self.bounds[-1])


@dataclass(frozen=True)
class Request:
    """Checked arguments of `make_bags`. X and y are empty unless the strategy reads them."""

    X: Features
    y: FloatArray
    min_size: int
    groups: Groups
    effort: str
    rng: np.random.Generator
    threads: int
    progress: Progress
    whole_table: WholeTable | None = None
    is_shuffled: bool = False
    """Whether the rows are in random order, so that a tie may be broken by place."""
    n_embedded: int = 0
    """How many of the last numbers in X come from embeddings, which keep their own distances."""

    def of_rows(self, rows: IndexArray) -> "Request":
        """For some of the rows, which are given in random order."""
        X, y = (each[rows] if len(each) else each for each in (self.X, self.y))
        within = None if self.groups.ids is None else self.groups.ids[rows]
        groups = Groups.checked(within, len(rows), self.min_size)
        return replace(self, X=X, y=np.asarray(y), groups=groups, is_shuffled=True)

    @property
    def n_rows(self) -> int:
        return int(self.groups.bounds[-1])

    @property
    def scale(self) -> float:
        """How many times as many rows the table has that these are a partition of."""
        return 1.0 if self.whole_table is None else self.whole_table.n_rows / len(self.X)
