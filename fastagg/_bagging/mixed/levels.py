"""Levels and sparse columns, in order of how much they matter."""

from typing import Any, NamedTuple

import numpy as np

from fastagg._bagging.request import Request
from fastagg._kernels.kmeans.entries import Entries
from fastagg._utils.threads import chunks, parallel_map
from fastagg._utils.types import CodeArray, FloatArray, IndexArray

_STEP_ROWS = 2**17
_TELLING_ROWS = 40  # Beyond a bag's worth, about what a level needs for its effect to show.


class Levels(NamedTuple):
    """The columns of `entries` run from the heaviest to the lightest."""

    entries: Entries
    counts: FloatArray
    """Each column's rows. Its stored values have a mean square of 1."""
    prior: float
    """A level of c rows weighs n c / (c + prior)², which without a prior is 1 / its share.

    The prior grows as levels crowd the bags, which then cannot afford to keep the rarest apart.
    """

    @classmethod
    def of(cls, codes: list[CodeArray], others: Any, request: Request) -> "Levels":
        n_rows = request.n_rows
        tallies = [np.bincount(levels) for levels in codes]
        if others is not None:
            tallies.append(np.bincount(others.indices, minlength=others.shape[1]))
        counts = np.concatenate(tallies).astype(np.float64)
        order, prior = heaviest_first(counts, n_rows, request.min_size)
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        parts = np.split(ranks, np.cumsum([len(tally) for tally in tallies]))

        columns = np.empty((n_rows, len(codes)), np.int32)

        def fill(rows: slice) -> None:
            for category, levels in enumerate(codes):
                columns[rows, category] = parts[category][levels[rows]]
            columns[rows].sort(axis=1)

        parallel_map(fill, chunks(n_rows, _STEP_ROWS), request.threads)
        entries = Entries(
            np.arange(n_rows + 1, dtype=np.int64) * len(codes),
            columns.ravel(),
            np.empty(0, np.float32),
        )
        if others is not None:
            entries = _joined(entries, others, parts[len(codes)], len(ranks))
        return cls(entries, counts[order], prior)

    def heaviest(self, rows: IndexArray) -> IndexArray:
        """Each row's first column, or -1 if it has none."""
        starts, columns, _ = self.entries
        found, filled = np.full(len(rows), -1), starts[rows] < starts[rows + 1]
        found[filled] = columns[starts[rows[filled]]]
        return found


def heaviest_first(counts: FloatArray, n_rows: int, min_size: int) -> tuple[IndexArray, float]:
    """The order of levels with these numbers of rows, and the `Levels.prior` that it rests on."""
    prior = (min_size + _TELLING_ROWS) * min(1.0, 2 * len(counts) * min_size / n_rows) ** 2
    return np.argsort(-counts / (counts + prior) ** 2, kind="stable"), prior


def _joined(entries: Entries, others: Any, ranks: CodeArray, width: int) -> Entries:
    """`entries` and the columns of `others`, each scaled and put at its rank."""
    largest = np.zeros(len(ranks))
    np.maximum.at(largest, others.indices, np.abs(others.data))
    values = others.data / largest[others.indices]
    squares = np.bincount(others.indices, values**2) / np.bincount(others.indices)
    values /= np.sqrt(squares)[others.indices]
    csr, shape = type(others), (others.shape[0], width)
    both = csr((values, ranks[others.indices], others.indptr), shape)
    both += csr((np.ones(len(entries.columns)), entries.columns, entries.starts), shape)
    return entries_of(both)


def entries_of(sparse: Any) -> Entries:
    sparse.sort_indices()
    values = sparse.data[: 0 if (sparse.data == 1).all() else None].astype(np.float32)
    return Entries(sparse.indptr.astype(np.int64), sparse.indices.astype(np.int32), values)
