"""The groups that `within` or `bags_from` columns make, and what becomes of small ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.identities import identities, joined, parted
from fastagg._utils.errors import InputError, counted, listed, quoted
from fastagg._utils.types import IndexArray

DROPPED = -1


def group_keys(table: pa.Table, columns: Sequence[str]) -> pa.Array:
    """One string for each row's group. Empty cells make a group like any other."""
    return joined([identities(table, name) for name in columns])


def count_keys(keys: pa.Array) -> pa.Table:
    counted_keys = keys.value_counts()
    return pa.table(counted_keys.flatten(), ["key", "rows"])


def add_counts(counts: Sequence[pa.Table]) -> pa.Table:
    total = pa.concat_tables(counts).group_by("key", use_threads=False).aggregate([("rows", "sum")])
    return total.select(["key", "rows_sum"]).rename_columns(["key", "rows"])


@dataclass(frozen=True)
class Grouping:
    """The number of each key's group. Pooled keys share one, and dropped keys have `DROPPED`."""

    columns: Sequence[str]
    keys: pa.Array
    numbers: IndexArray
    sizes: IndexArray
    """The sizes of the numbered groups."""
    n_dropped: int
    n_pooled: int

    @classmethod
    def of(cls, columns: Sequence[str], counts: pa.Table, min_size: int, policy: str) -> "Grouping":
        counts = counts.sort_by("key")
        keys, sizes = counts["key"].combine_chunks(), counts["rows"].to_numpy()
        small = sizes < min_size
        n_small, numbers = int(sizes[small].sum()), np.cumsum(~small) - 1
        if n_small and policy in ("error", "hold"):
            name = parted(keys[int(small.argmax())].as_py())
            raise InputError(
                f"group {quoted(name)} of {listed(columns)} has {counted(sizes[small][0], 'row')}, "
                f"fewer than the minimum size of {min_size} "
                f"({counted(int(small.sum()), 'such group')} in all). "
                "Use `small_groups=drop` or `small_groups=pool`, or lower `min_size`."
            )
        if n_small and policy == "pool":
            if n_small < min_size:
                raise InputError(
                    f"the small groups of {listed(columns)} have only {counted(n_small, 'row')} "
                    f"together, fewer than the minimum size of {min_size}. "
                    "Use `small_groups=drop`, or lower `min_size`."
                )
            numbers[small] = np.count_nonzero(~small)
            return cls(columns, keys, numbers, np.append(sizes[~small], n_small), 0, n_small)
        numbers[small] = DROPPED
        return cls(columns, keys, numbers, sizes[~small], n_small, 0)

    def numbers_of(self, table: pa.Table) -> IndexArray:
        places = pc.index_in(group_keys(table, self.columns), self.keys).fill_null(len(self.keys))
        return np.append(self.numbers, DROPPED)[places.to_numpy()]
