"""The part that each column plays in a workflow, and what one pass over the table finds."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import pyarrow as pa

from fastagg._columns.frames import Batch, value_bytes
from fastagg._columns.survey import Survey
from fastagg._tables.exposure import read_exposure
from fastagg._tables.groups import add_counts, count_keys, group_keys
from fastagg._tables.labels import LabelReader, LabelTally
from fastagg._utils.errors import InputError

NO_ROWS = "the input has no rows. Give a table with at least one bag's worth."


@dataclass(frozen=True)
class Roles:
    """Columns by their exact names in the table."""

    carried: list[str]
    candidates: dict[str, str | None]
    """Those that may be features, each with its kind if that is settled."""
    chosen: list[str]
    """Those that must be."""
    groups: list[str]
    exposure: str | None = None


@dataclass
class Census:
    """Censuses of batches add up."""

    n_rows: int
    n_bytes: int
    """Of the carried columns and a number for the label, whose own size must have no say."""
    features: Survey
    labels: LabelTally
    groups: list[pa.Table]
    bag_range: tuple[float, float] | None = None
    """The first and the last bag id, while those are numbers that never fall."""

    @classmethod
    def of(cls, roles: Roles, reader: LabelReader, batch: Batch) -> "Census":
        table = batch.table
        if roles.exposure is not None:
            read_exposure(batch, roles.exposure)
        labels, gaps = reader.tally(batch)
        keys = [group_keys(table, roles.groups)] if roles.groups else []
        counts = [count_keys(each.filter(~gaps) if reader.drops else each) for each in keys]
        n_bytes = 8 * len(table) + sum(value_bytes(table[name]) for name in roles.carried)
        return cls(len(table), n_bytes, Survey.of(batch, roles.candidates), labels, counts)

    @classmethod
    def total(cls, censuses: Iterable["Census"]) -> "Census":
        filled = (census for census in censuses if census.n_rows)
        if (first := next(filled, None)) is None:
            raise InputError(NO_ROWS)
        return reduce(cls.add, filled, first)

    def add(self, other: Self) -> Self:
        self.n_rows += other.n_rows
        self.n_bytes += other.n_bytes
        self.features.add(other.features)
        self.labels.add(other.labels)
        self.groups += other.groups
        ours, theirs = self.bag_range, other.bag_range
        self.bag_range = (ours[0], theirs[1]) if ours and theirs and ours[1] <= theirs[0] else None
        if len(self.groups) > 16:
            self.groups = [add_counts(self.groups)]
        return self
