"""Which line of the totals each group of rows belongs to, however the two tables spell keys."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.dates import spelt_days
from fastagg._columns.frames import Batch
from fastagg._columns.identities import identities
from fastagg._utils.errors import InputError
from fastagg._utils.types import IndexArray
from fastagg._workflows.groups import group_keys

Key = tuple[str, ...]


class RowGroups(NamedTuple):
    """The groups that the rows fall in."""

    joined: pa.Array
    """Their `group_keys`."""
    keys: list[Key]
    sizes: IndexArray

    @staticmethod
    def tally(on: Sequence[str], batch: Batch) -> pa.Table:
        columns = [group_keys(batch.table, on), *(identities(batch.table, name) for name in on)]
        columns.append(pa.array(np.ones(len(batch.table), np.int64)))
        return _summed(pa.table(columns, list(map(str, range(len(columns))))))

    @classmethod
    def of(cls, tallies: Iterable[pa.Table]) -> "RowGroups":
        found: list[pa.Table] = []
        for tally in filter(len, tallies):
            found = [*found, tally] if len(found) < 16 else [_summed(*found, tally)]
        if not found:
            raise InputError("the input has no rows. Give the rows that the totals are of.")
        joined, *parts, sizes = _summed(*found).sort_by("0").columns
        return cls(joined.combine_chunks(), _tuples(parts), sizes.to_numpy())


def _summed(*tallies: pa.Table) -> pa.Table:
    *keys, size = names = tallies[0].column_names
    sums = pa.concat_tables(tallies).group_by(keys, use_threads=False).aggregate([(size, "sum")])
    return sums.select([*keys, f"{size}_sum"]).rename_columns(names)


def _tuples(columns: Iterable[pa.Array]) -> list[Key]:
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def keys_of(table: pa.Table, on: Sequence[str]) -> list[Key]:
    return _tuples(identities(table, name) for name in on)


def respelt(theirs: list[Key], ours: list[Key], dates: str | None) -> list[Key]:
    """The totals' keys as the rows spell them. None takes a key that another line has exactly."""
    columns = []
    for their, our in zip(zip(*theirs, strict=True), zip(*ours, strict=True), strict=True):
        known, used, by_form, sure = set(our), set(their), defaultdict(set), {}
        forms = _loose_forms(used - known, used, dates)
        for value, form in _loose_forms(known if forms else set(), known, dates).items():
            by_form[form].add(value)
        for value, form in forms.items():
            if len(candidates := by_form[form] - used or by_form[form]) == 1:
                (sure[value],) = candidates
        columns.append([sure.get(value, value) for value in their])
    exact, found = set(theirs), zip(*columns, strict=True)
    return [old if new in exact else new for old, new in zip(theirs, found, strict=True)]


def _loose_forms(wanted: set[str], column: set[str], dates: str | None) -> dict[str, object]:
    """A date counts as its day if its column reads in one way."""
    if not wanted:
        return {}
    values = sorted(column)
    readings = spelt_days(pa.array(values, pa.large_string()))
    filled = {kind: int(np.isfinite(days).sum()) for kind, days in readings.items()}
    best = [kind for kind in readings if filled[kind] == max(filled.values())]
    best = [dates] if dates in best else best
    days = readings[best[0]]
    is_sure = all(np.array_equal(days, readings[kind], equal_nan=True) for kind in best)
    return {
        value: ("day", day) if is_sure and np.isfinite(day) else _loose(value)
        for value, day in zip(values, days.tolist(), strict=True)
        if value in wanted
    }


def _loose(value: str) -> object:
    """A loose key: equal for 007, 7.00 and 7, for true and 1, for all gaps, and in any case."""
    value = " ".join(value.casefold().split())
    value = "" if value in cells.MISSING else {"true": "1", "false": "0"}.get(value, value)
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", value):
        value = value.replace(",", "")
    if re.fullmatch(r"[+-]?\d+([.,]\d+)?", value):
        return Decimal(value.replace(",", "."))
    return value
