"""The part that each column plays in a workflow, and what one pass over the table finds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.coding import is_coded, on_values
from fastagg._columns.frames import Batch, value_bytes
from fastagg._columns.persons import Repeats
from fastagg._columns.published import telltale_index_columns
from fastagg._columns.survey import Survey
from fastagg._utils.errors import InputError, listed, quoted, warn
from fastagg._utils.names import find_columns
from fastagg._workflows.bag_columns import read_exposure
from fastagg._workflows.groups import add_counts, count_keys, group_keys
from fastagg._workflows.labels import LabelColumns, LabelTally
from fastagg._workflows.specs import Columns

NO_ROWS = "the input has no rows. Give a table with at least one bag's worth."


@dataclass(frozen=True)
class Roles:
    """Columns by their exact names in the table."""

    carried: list[str]
    candidates: dict[str, str | None]
    """The columns that may be features, each with its kind if that is settled."""
    chosen: list[str]
    """The columns that must be features."""
    groups: list[str]
    exposure: str | None = None
    unnamed: Sequence[str] = ()
    """The columns that are carried unasked, and so stay behind if they turn out to be ids."""
    ids: Sequence[str] = ()
    """The columns that stay behind because they are ids."""
    may_be_persons: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        asked: Columns,
        sample: pa.Table,
        withheld: Sequence[str] = (),
        unused: Sequence[str] = (),
        groups: Sequence[str] = (),
        shuffled: bool = True,
    ) -> "Roles":
        """Roles for a table that begins like `sample`. `unused` columns are only carried."""
        columns = sample.column_names
        chosen, ignored, dropped, categorical = (
            find_columns(getattr(asked, name), columns, f"`{name}`")
            for name in ("features", "ignore", "drop", "categorical")
        )
        removed = [*withheld, *dropped]
        removed += telltale_index_columns(sample, removed, shuffled)
        barred = {*removed, *unused, *ignored}
        for name in barred.intersection(chosen):
            raise InputError(
                f"column {quoted(name)} is the label, a bag id, ignored or dropped, so it "
                "cannot be a feature. Take it out of `features=`."
            )
        names = chosen or [name for name in columns if name not in barred]
        candidates = {name: "category" if name in categorical else None for name in names}
        return cls([name for name in columns if name not in removed], candidates, chosen, [*groups])

    def without_ids(self, found: Iterable[str]) -> "Roles":
        ids = set(found).intersection(self.unnamed)
        return replace(
            self,
            carried=[name for name in self.carried if name not in ids],
            candidates={name: kind for name, kind in self.candidates.items() if name not in ids},
            unnamed=[name for name in self.unnamed if name not in ids],
            ids=[*self.ids, *(name for name in self.carried if name in ids)],
        )


def report_ids(names: Sequence[str]) -> None:
    if names:
        warn(
            "ids-withheld",
            f"not published, as ids or an index: {listed(names)}. An id can give away a row's "
            "place in the input, and so its label. Name it in `ignore=` or `publish=` to let it go "
            "out, or in `drop=` to confirm this.",
        )


def _text_bytes(table: pa.Table, name: str) -> int:
    """A coded column counts as its text, since the reader's choice must not sway the partitions."""
    if not is_coded(table.field(name)):
        return value_bytes(table[name])
    return 8 * len(table) + (pc.sum(on_values(table[name], pc.binary_length)).as_py() or 0)


@dataclass
class Census:
    """Censuses of batches add up."""

    n_rows: int
    column_bytes: Counter[str]
    features: Survey
    unused: Survey
    """A survey of the columns that may be ids, and are no candidates for features."""
    persons: dict[str, Repeats]
    labels: list[LabelTally]
    n_unlabelled: int
    """The rows that are dropped for that."""
    groups: list[pa.Table]
    bag_range: tuple[float, float] | None = None
    """The first and the last bag id, while those are numbers that never fall."""

    @classmethod
    def of(cls, roles: Roles, labels: LabelColumns, batch: Batch) -> "Census":
        table = batch.table
        if roles.exposure is not None:
            read_exposure(batch, roles.exposure)
        tallies, gaps = labels.tally(batch)
        keys = [group_keys(table, roles.groups)] if roles.groups else []
        counts = [count_keys(each.filter(~gaps) if labels.drops else each) for each in keys]
        return cls(
            len(table),
            Counter({name: _text_bytes(table, name) for name in roles.carried}),
            Survey.of(batch, roles.candidates),
            Survey.of_unused(
                batch, [name for name in roles.unnamed if name not in roles.candidates]
            ),
            {name: Repeats(table, name) for name in roles.may_be_persons},
            tallies,
            int(gaps.sum()),
            counts,
        )

    def row_bytes(self, columns: Iterable[str]) -> float:
        """A row's bytes in these columns, plus a number: the label's own size must have no say."""
        return (8 * self.n_rows + sum(self.column_bytes[name] for name in columns)) / self.n_rows

    @classmethod
    def total(cls, censuses: Iterable["Census"]) -> "Census":
        filled = (census for census in censuses if census.n_rows)
        if (first := next(filled, None)) is None:
            raise InputError(NO_ROWS)
        return reduce(cls.add, filled, first)

    def add(self, other: Self) -> Self:
        self.n_rows += other.n_rows
        self.column_bytes += other.column_bytes
        self.features.add(other.features)
        self.unused.add(other.unused)
        for name, repeats in other.persons.items():
            self.persons[name].add(repeats)
        self.n_unlabelled += other.n_unlabelled
        for tally, more in zip(self.labels, other.labels, strict=True):
            tally.add(more)
        self.groups += other.groups
        ours, theirs = self.bag_range, other.bag_range
        self.bag_range = (ours[0], theirs[1]) if ours and theirs and ours[1] <= theirs[0] else None
        if len(self.groups) > 16:
            self.groups = [add_counts(self.groups)]
        return self
