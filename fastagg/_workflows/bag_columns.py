"""Reading bags, their labels and exposures from a table's columns."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from fastagg._bags import Bags
from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._columns.hashing import row_hashes
from fastagg._labels.aggregation import one_label_a_bag
from fastagg._models.target import Target
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.names import find_column, find_columns
from fastagg._utils.types import FloatArray, IndexArray


class BagSource(Protocol):
    """Where a fit finds the bags, labels and exposures of a table's rows."""

    @property
    def bag(self) -> str: ...

    @property
    def exposure(self) -> str | None: ...

    @property
    def names(self) -> list[str]:
        """All the columns that it reads."""

    def target(self, table: pa.Table) -> Target:
        """The target of rows that make whole bags."""


def bags_of(table: pa.Table, column: str) -> Bags:
    if pa.types.is_integer(table.field(column).type) and not table[column].null_count:
        return Bags.from_ids(table[column].to_numpy())
    return Bags.from_ids(cells.keys(table, column).dictionary_encode().indices.to_numpy())


def bag_labels(table: pa.Table, bag: str, columns: Sequence[str]) -> tuple[Bags, FloatArray]:
    """From one column, or from one for each class."""
    bags = bags_of(table, bag)
    found = [_one_a_bag(table, bag, bags, name) for name in columns]
    return bags, found[0] if len(found) == 1 else np.column_stack(found)


def _one_a_bag(table: pa.Table, bag: str, bags: Bags, label: str) -> FloatArray:
    labels, differing = one_label_a_bag(cells.numbers(Batch(table), label), bags)
    if len(differing):
        raise InputError(
            f"bag {quoted(table[bag][differing[0]].as_py())} has more than one value in "
            f"{quoted(label)}. Every row must carry its bag's label: check `bag=` and `label=`."
        )
    return labels


def bag_parts(column: str, n_parts: int, table: pa.Table) -> IndexArray:
    """A part for each row that is the same for all rows of its bag, in any batch."""
    return (row_hashes(table, [column], {}) % np.uint64(n_parts)).astype(np.int64)


def sorted_range(table: pa.Table, column: str) -> tuple[float, float] | None:
    """The first and last of a column of whole numbers, if they never fall."""
    field = table.field(column)
    if not len(table) or not (
        pa.types.is_integer(field.type) or cells.mark(field) == cells.INTEGERS
    ):
        return None
    ids = cells.ordinals(table[column])
    return (ids[0], ids[-1]) if (ids[:-1] <= ids[1:]).all() else None


def exposure_column(
    name: object, columns: Sequence[str], features: Any, withheld: Sequence[str]
) -> str | None:
    """The exposure's exact name, if any. It may be neither a chosen feature nor `withheld`."""
    if name is None:
        return None
    if not isinstance(name, str | int):
        raise InputError("for a table, `exposure` is the name of a column. Add it as one.")
    column = find_column(name, columns, "the exposure (`exposure=`)")
    if column in find_columns(features, columns, "`features`"):
        raise InputError(
            f"column {quoted(column)} is the exposure, so it cannot be a feature. "
            "Take it out of `features=`."
        )
    if column in withheld:
        raise InputError(
            f"column {quoted(column)} is a label or is not published, but a fit must read "
            "the exposure. Let it go out, or name another with `exposure=`."
        )
    return column


def read_exposure(batch: Batch, column: str) -> FloatArray:
    exposure = cells.numbers(batch, column)
    if not (exposure > 0).all():
        row = int(np.argmin(exposure > 0))
        value = "empty" if np.isnan(exposure[row]) else f"{exposure[row]:g}"
        raise InputError(
            f"the exposure {quoted(column)} is {value} {batch.where(row)}. Give every row an "
            "exposure above 0, or leave out the rows that had none."
        )
    return exposure
