"""How far out each row lies, so that the farthest can share a partition.

Cuts would deal a rare flag's rows out to all partitions, and none might have a bag's worth.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._columns.encoder import Category, Encoder, Quantity
from fastagg._design.dense import float_rows
from fastagg._utils.types import FloatArray

_FAR = 8.1  # Standard deviations. No Gaussian column gets there, and no flag just to there.


class Tails(NamedTuple):
    encoder: Encoder
    """The columns in which some rows are far out."""
    centres: FloatArray
    deviations: FloatArray

    @classmethod
    def of(cls, encoder: Encoder) -> "Tails | None":
        columns = [each for each in encoder.columns if _features(each)[2].max() > _FAR]
        if not columns:
            return None
        centres, deviations, _ = np.hstack(list(map(_features, columns)))
        return cls(Encoder((*columns,)), centres, deviations)

    def distances(self, table: pa.Table, uniform: FloatArray) -> FloatArray:
        """Each row's greatest, in standard deviations, and its number in [0, 1) to break ties."""
        X = float_rows(self.encoder.standardised(table), slice(None))
        return (np.abs(X - self.centres) / self.deviations).max(axis=1) + uniform


def _features(column: Quantity | Category) -> FloatArray:
    """The means and deviations of its standardised features, and how many of those they reach."""
    shares = column.shares[1:] if isinstance(column, Category) else [column.missing_share]
    found = [(0.0, share**0.5, share**-0.5) for share in shares if share > 0]
    if isinstance(column, Quantity) and column.scale > 0:
        reach = max(column.high - column.mean, column.mean - column.low)
        found.insert(0, (column.mean / column.scale, 1.0, reach / column.scale))
    return np.array(found).T
