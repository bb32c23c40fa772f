"""Levels and sparse columns in order of how much they matter, and rows sorted by theirs."""

from typing import Any, NamedTuple

import numpy as np

from fastagg._bags.sorting import sorted_order
from fastagg._kernels.kmeans.entries import Entries, append_digits
from fastagg._strategies.request import Request
from fastagg._utils.threads import chunks, parallel_map
from fastagg._utils.types import CodeArray, FloatArray, IndexArray

_STEP_ROWS = 2**17


class Levels(NamedTuple):
    """The columns of `entries` run from the heaviest to the lightest."""

    entries: Entries
    counts: FloatArray
    """Each column's rows. Its stored values have a mean square of 1."""
    prior: float
    """The rows that a level needs before its effect is half known."""

    @classmethod
    def of(cls, codes: list[CodeArray], others: Any, request: Request) -> "Levels":
        n_rows, k = request.n_rows, request.min_size
        tallies = [np.bincount(levels) for levels in codes]
        if others is not None:
            tallies.append(np.bincount(others.indices, minlength=others.shape[1]))
        counts = np.concatenate(tallies).astype(np.float64)
        prior = 5 * k * min(1.0, len(counts) * k / n_rows) ** 2
        order = np.argsort(-counts / (counts + prior) ** 2, kind="stable")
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
            np.arange(n_rows + 1) * len(codes), columns.ravel(), np.empty(0, np.float32)
        )
        if others is not None:
            entries = _joined(entries, others, parts[len(codes)], len(ranks))
        return cls(entries, counts[order], prior)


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


def sort_into_cells(levels: Levels, request: Request) -> tuple[IndexArray, IndexArray]:
    """The rows by group and then by their lists of columns, and the edges of the cells.

    A cell is a run of rows with the same list, or else of too few rows to be worth sorting.
    """
    entries, base, n_rows = levels.entries, len(levels.counts) + 1, request.n_rows
    order, lengths = request.groups.arrange(np.arange(n_rows)), np.diff(entries.starts)
    is_edge = np.zeros(n_rows + 1, np.bool_)
    is_edge[request.groups.bounds] = True
    places: slice | IndexArray = slice(n_rows)
    depth = 0
    while len(rows := order[places]):
        # As many columns at a time as a float64 holds beside the number of the cell so far.
        keys = np.cumsum(is_edge[places], dtype=np.float64)
        count = max(1, int(np.log(2.0**52 / (keys[-1] + 1)) / np.log(base)))
        count = min(count, int(lengths.max()) - depth)
        append_digits(entries, rows, depth, count, base, keys)
        ranking, depth = sorted_order(keys, request.threads), depth + count
        order[places], keys = rows[ranking], keys[ranking]
        is_edge[places] = np.append(True, keys[1:] != keys[:-1])
        if depth == lengths.max():
            break
        edges = np.flatnonzero(is_edge)
        is_open = np.maximum.reduceat(lengths[order], edges[:-1]) > depth
        is_open &= np.diff(edges) > request.min_size // 2
        places = np.flatnonzero(np.repeat(is_open, np.diff(edges)))
    return order, np.flatnonzero(is_edge)
