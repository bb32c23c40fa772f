"""Whether a published column is the label in disguise.

With the rows sorted by such a column, neighbours have nearly the same label. That holds for any
function of the label that can be undone, linear or not, and fails for a merely strong predictor.
Columns that give it away only together are found if a linear fit to them is all but exact.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import numpy as np

from fastagg._kernels.hashing import absorb
from fastagg._utils.errors import listed
from fastagg._utils.types import FloatArray, IndexArray

_NEAR = 0.02  # Of the ranks, or of the interquartile range.
_MOST_FAR = 0.1  # Of the share of far neighbours that chance gives. R² = 0.9995 is about here.
_FEWEST_FAR = 15  # Chance must give this many, or their absence shows nothing.
_FINE = 0.7  # Two rows differ this often in a column of four even values.
_MOST_UNEXPLAINED = 1e-4  # 1 − R².
_FEWEST_ALONE, _FEWEST_TOGETHER, _FEWEST_UNUSUAL = 50, 20, 8  # Rows.
_MOST_TERMS, _MOST_CELLS = 1000, 2**21


def sample_step(n_rows: int, n_columns: int) -> int:
    """Every how many rows to take for `revealing_columns`."""
    return 1 + n_rows // int(np.clip(2**20 // max(n_columns, 1), 2000, 30_000))


def revealing_columns(columns: Iterable[tuple[str, FloatArray]], y: FloatArray) -> tuple[str, ...]:
    """The columns from which `y` can be read, or which cut it into four or more ranges."""
    if len(y) < _FEWEST_ALONE:
        return ()
    columns = list(columns)
    # A row's own copies would be its neighbours, whatever the column, and an id must not hide
    # them. A great many like rows are no copies. Ties must not keep the input's order either.
    hashes = np.zeros(len(y), np.uint64)
    for values in y, *(values for _, values in columns if not _could_be_ids(values)):
        absorb(np.ascontiguousarray(values, np.float64).view(np.uint64), hashes)
    _, firsts, kinds, counts = np.unique(hashes, True, True, True)
    rows = np.union1d(firsts, np.flatnonzero(counts[kinds] > len(y) / _FEWEST_ALONE))
    rows = np.random.default_rng(0).permutation(rows if len(rows) >= _FEWEST_ALONE else len(y))
    label = _Ranked(y[rows])
    ranked = ((name, _Ranked(values[rows])) for name, values in columns)
    return tuple(
        name
        for name, column in ranked
        if label.follows(column) or (column.chance > _FINE and column.follows(label))
    )


def _could_be_ids(values: FloatArray) -> bool:
    return bool((values == np.rint(values)).all()) and len(np.unique(values)) == len(values)


def revealing_together(
    numbers: Mapping[str, FloatArray], codes: Mapping[str, IndexArray], targets: FloatArray
) -> tuple[str, ...]:
    """The columns that add up to one of `targets` (n, C), if any do.

    Numbers may have gaps. `codes` number each category's levels from 0.
    """
    is_whole = np.all(
        [np.ones(len(targets), np.bool_), *map(np.isfinite, numbers.values())], axis=0
    )
    rows = np.flatnonzero(is_whole) if is_whole.mean() > 0.5 else np.arange(len(targets))
    room, owners = min(len(rows) // 2, _MOST_TERMS), list(numbers)
    for name in sorted(codes, key=lambda name: codes[name].max()):
        owners += [name] * int(codes[name].max()) * int(len(owners) + codes[name].max() <= room)
    if len(rows) < _FEWEST_TOGETHER or not owners:
        return ()
    rows = rows[:: max(1, len(rows) // max(_MOST_CELLS // len(owners), 3 * _MOST_TERMS))]
    flags = (
        codes[name][rows, None] == np.arange(1, codes[name].max() + 1)
        for name in dict.fromkeys(owners[len(numbers) :])
    )
    X = _standardised(np.column_stack([*(each[rows] for each in numbers.values()), *flags]))
    targets = targets[rows]
    # A chance flag could mark the only few rows that differ from the rest.
    n_unusual = (targets != np.sort(targets, axis=0)[len(rows) // 2]).sum(axis=0)
    Y = _standardised(targets[:, n_unusual >= _FEWEST_UNUSUAL])
    if len(owners) > room:  # Keep those that follow a target best.
        best = np.sort(np.argsort(-np.abs(X.T @ Y).max(axis=1, initial=0))[:room])
        X, owners = X[:, best], [owners[each] for each in best]
    coef = np.linalg.solve(X.T @ X + 1e-10 * np.eye(len(owners)), X.T @ Y)
    unexplained = np.square(Y - X @ coef).sum(axis=0) * (len(X) - 1) / (len(X) - len(owners) - 1)
    is_exact = (unexplained < _MOST_UNEXPLAINED) & Y.any(axis=0)
    return tuple(dict.fromkeys(compress(owners, (np.abs(coef[:, is_exact]) > 0.005).any(axis=1))))


def _standardised(X: FloatArray) -> FloatArray:
    """Columns of mean 0 and length 1, or of zeros. A gap takes the mean."""
    is_filled = np.isfinite(X)
    X = np.where(is_filled, X, 0.0)
    X /= np.maximum(np.abs(X).max(axis=0), 1e-300)
    X -= is_filled * (X.sum(axis=0) / np.maximum(is_filled.sum(axis=0), 1))
    lengths = np.linalg.norm(X, axis=0)
    return X / np.where(lengths > 1e-12, lengths, np.inf)


def disguise_notice(names: Sequence[str], are_together: bool = False) -> str:
    columns, give, it = ("columns", "give", "them") if len(names) > 1 else ("column", "gives", "it")
    how = "together" if are_together and len(names) > 1 else "all but"
    return (
        f"the published {columns} {listed(names)} {how} {give} the label away, whatever the bags "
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
