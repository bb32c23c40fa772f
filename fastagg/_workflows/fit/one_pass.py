"""The census and the centroids in one reading, for plain numbers that come bag by bag.

That the table is like that is a guess, which the first batch to show otherwise ends.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._models.centroids import condensed_columns
from fastagg._models.passes import Part, Parts
from fastagg._utils.threads import available_cores
from fastagg._workflows.bag_columns import BagSource
from fastagg._workflows.census import Census
from fastagg._workflows.executors.local import Executor, LocalExecutor, Routing, regrouped


class Condensed(NamedTuple):
    census: Census
    parts: Parts


class _WrongGuess(Exception):
    pass


@contextmanager
def in_one_pass(
    executor: Executor, census_of: Callable[[Batch], Census], features: list[str], bags: BagSource
) -> Iterator[Condensed | None]:
    """The parts have just these `features`, in their own units. None if the guess was wrong."""
    totals: list[Census] = []
    half = max(1, available_cores() // 2)

    def count(batch: Batch) -> tuple[Census, pa.Table]:
        return census_of(batch), batch.table.select([*features, *bags.names])

    def checked(counted: Any) -> pa.Table:
        totals[:] = [total := Census.total([*totals, counted[0]])]
        tallies = total.features.tallies.values()
        if total.bag_range is None or any(each.n_filled < total.n_rows for each in tallies):
            raise _WrongGuess
        return counted[1]

    found = None
    with ExitStack() as stack:
        if isinstance(executor, LocalExecutor) and _are_numbers(executor.head(), features):
            routing = Routing(checked, np.zeros_like, 1, 0, sorted_by=bags.bag)
            try:
                partitions = stack.enter_context(
                    regrouped(executor.map(count), routing, executor.memory.spare)
                )
                parts = partitions.prepared(partial(_centroids, features, bags, half))
                found = Condensed(totals[0], parts)
            except _WrongGuess:
                stack.close()
        yield found


def _are_numbers(head: pa.Table, features: list[str]) -> bool:
    kinds = (head.field(name).type for name in features)
    is_plain = all(pa.types.is_floating(each) or pa.types.is_integer(each) for each in kinds)
    return bool(features) and len(head) > 0 and is_plain


def _centroids(features: list[str], bags: BagSource, threads: int, table: pa.Table) -> Part:
    columns = [[cells.floats(chunk) for chunk in table[name].chunks] for name in features]
    return condensed_columns(columns, bags.target(table), threads)
