"""Whether a published column is the label in disguise.

With the rows sorted by such a column, neighbours have nearly the same label. That holds for any
function of the label that can be undone, linear or not, and fails for a merely strong predictor.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from fastagg._utils.errors import listed
from fastagg._utils.types import FloatArray, IndexArray

_NEAR = 0.02  # Of the ranks, or of the interquartile range.
_MOST_FAR = 0.1  # Of the share of far neighbours that chance gives. R² = 0.9995 is about here.
_FEWEST_FAR = 15  # Chance must give this many, or their absence shows nothing.
_FINE = 0.7  # Two rows differ this often in a column of four even values.


def sample_step(n_rows: int, n_columns: int) -> int:
    """Every how many rows to take for `revealing_columns`."""
    return 1 + n_rows // int(np.clip(2**20 // max(n_columns, 1), 2000, 30_000))


def revealing_columns(columns: Iterable[tuple[str, FloatArray]], y: FloatArray) -> tuple[str, ...]:
    """Those from which `y` can be read, or which cut it into four or more ranges."""
    if len(y) < 50:
        return ()
    shuffle = np.random.default_rng(0).permutation(len(y))  # Ties must not keep the input's order.
    label = _Ranked(y[shuffle])
    ranked = ((name, _Ranked(values[shuffle])) for name, values in columns)
    return tuple(
        name
        for name, column in ranked
        if label.follows(column) or (column.chance > _FINE and column.follows(label))
    )


def disguise_notice(names: Sequence[str]) -> str:
    columns, give, it = ("columns", "give", "them") if len(names) > 1 else ("column", "gives", "it")
    return (
        f"the published {columns} {listed(names)} all but {give} the label away, whatever the bags "
        f"and the noise. Remove {it} with `drop=`."
    )


class _Ranked:
    """A column in random order. `chance` is how often two of its values are far apart."""

    def __init__(self, values: FloatArray) -> None:
        self.values = np.clip(np.nan_to_num(values, nan=np.inf), -1e300, 1e300)
        _, codes, counts = np.unique(self.values, return_inverse=True, return_counts=True)
        self.order = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")
        self.ranks = (counts.cumsum() - counts / 2)[codes] / len(values)
        low, high = self.values[self.order[[len(values) // 4, 3 * len(values) // 4]]]
        self.near_rank = max(_NEAR, 3 / len(values))
        self.near_value = _NEAR * (high - low if high < 1e300 else 0.0)
        self.chance = self._far_share(np.arange(len(values)))

    def follows(self, other: "_Ranked") -> bool:
        enough = self.chance * len(self.values) >= _FEWEST_FAR
        return enough and self._far_share(other.order) < _MOST_FAR * self.chance

    def _far_share(self, order: IndexArray) -> float:
        by_rank = np.abs(np.diff(self.ranks[order])) > self.near_rank
        return float(np.mean(by_rank & (np.abs(np.diff(self.values[order])) > self.near_value)))
