"""Summaries of a column that add up over batches, in any order of the rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._design.dense import float_rows
from fastagg._kernels.columns import powers
from fastagg._kernels.vectors import NARROW
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray, WordArray

_SKETCH_SIZE = 2**12
_FEWEST_TERMS, _CHANCE = 20, 1000


@dataclass
class Moments:
    count: int = 0
    mean: float = 0.0
    deviation: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, values: FloatArray) -> "Moments":
        values = np.append(values, [np.nan] * NARROW) if len(values) < NARROW else values
        values, origin, unit = float_rows(values, slice(None)), float(values[0]), 1.0
        count, low, high, mean, square = powers(values, origin, unit)
        if not count:
            return cls()
        # Squares can leave a float's range, or lose their digits to an origin far from the mean.
        if not (1e-100 < high - low < 1e100 and mean * mean < 0.99 * square):
            unit = max(high - low, 1e-300)
            origin = low + unit * powers(values, low, 1 / unit)[3]
            mean, square = powers(values, origin, 1 / unit)[3:]
        deviation = math.sqrt(max(square - mean * mean, 0.0))
        return cls(int(count), origin + unit * mean, unit * deviation, low, high)

    @property
    def total_among(self) -> float | None:
        """The value that is exactly the sum of all the others, if those are many and small.

        A small whole number could be that by chance.
        """
        top = max(self.high, self.low, key=abs)
        if self.count < _FEWEST_TERMS or not top or (top.is_integer() and abs(top) < _CHANCE):
            return None
        mean, deviation = self.mean / top, self.deviation / top
        others = self.count * (mean**2 + deviation**2) - 1
        return top if abs(self.count * mean - 2) < 1e-9 and others < 0.2 else None

    def add(self, other: "Moments") -> None:
        if other.count:
            self.count += other.count
            share, gap = other.count / self.count, other.mean - self.mean
            ours, theirs = math.sqrt(1 - share), math.sqrt(share)
            self.deviation = math.hypot(
                ours * self.deviation, theirs * other.deviation, ours * theirs * gap
            )
            self.mean += share * gap
            self.low, self.high = min(self.low, other.low), max(self.high, other.high)


class Sketch:
    """The least hashes of a column's distinct values, which count them in any order of the rows.

    The count is exact up to `_SKETCH_SIZE`, and beyond that has an error of about 2%.
    """

    def __init__(self, hashes: WordArray) -> None:
        least = hashes[hashes <= (2**64 - 1) // (1 + len(hashes) // (2 * _SKETCH_SIZE))]
        distinct = pc.unique(least)
        if len(distinct) < _SKETCH_SIZE and len(least) < len(hashes):
            distinct = pc.unique(hashes)
        self.hashes = np.sort(distinct.to_numpy())[:_SKETCH_SIZE]

    def add(self, other: Self) -> None:
        self.hashes = np.union1d(self.hashes, other.hashes)[:_SKETCH_SIZE]

    @property
    def is_exact(self) -> bool:
        return len(self.hashes) < _SKETCH_SIZE

    @property
    def count(self) -> float:
        return len(self.hashes) if self.is_exact else _SKETCH_SIZE * 2.0**64 / self.hashes[-1]


class LevelCounts:
    """How many rows have each value, until there are more values than a column may have."""

    def __init__(self, values: pa.Array, counts: IndexArray) -> None:
        self._tables = [pa.table({"level": values, "rows": counts})]

    def add(self, other: Self) -> None:
        if self._tables and other._tables:
            self._tables += other._tables
            sizes = [len(table) for table in self._tables]
            if sum(sizes) > 2 * sizes[0] + 2**12:
                self._merge()
        else:
            self._tables = []

    def ranked(self) -> pa.Table | None:
        """The values and their counts, commonest first, or None if there are too many."""
        self._merge()
        order = [("rows", "descending"), ("level", "ascending")]
        return self._tables[0].sort_by(order) if self._tables else None

    def _merge(self) -> None:
        if self._tables:
            grouped = pa.concat_tables(self._tables).group_by("level", use_threads=False)
            total = grouped.aggregate([("rows", "sum")]).select(["level", "rows_sum"])
            fits = len(total) <= thresholds().most_levels
            self._tables = [total.rename_columns(["level", "rows"])] if fits else []
