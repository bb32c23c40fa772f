"""Rows sorted by their levels, heaviest first, and the runs that this makes."""

from typing import NamedTuple

import numpy as np

from fastagg._bagging.mixed.levels import Levels
from fastagg._bagging.request import Groups, Request
from fastagg._bags.orders import bounds_of, merged
from fastagg._bags.sorting import sorted_order
from fastagg._kernels.kmeans.entries import append_digits
from fastagg._utils.types import IndexArray

_FILLER_SHARE = 1 / 16


class Cells(NamedTuple):
    order: IndexArray
    edges: IndexArray
    """The cells' edges. A cell's rows have the same levels, or are too few to sort."""
    runs: IndexArray
    """Those `edges` at which the group or the heaviest level changes."""
    scarce: IndexArray
    """The rows of the runs that were filled up to a bag."""


def sort_into_cells(levels: Levels, request: Request) -> Cells:
    return _fill_up(sort_by_levels(levels, request), levels, request)


def sort_by_levels(levels: Levels, request: Request) -> Cells:
    order, edges = _sort(levels, request)
    changes = np.flatnonzero(np.diff(levels.heaviest(order[edges[:-1]]))) + 1
    runs = merged(edges[changes], request.groups.bounds)
    return Cells(order, edges, runs, np.empty(0, np.int64))


def bag_bounds(runs: IndexArray, request: Request) -> IndexArray:
    """Where to cut sorted rows into bags: at the edges of `runs` wherever both sides fill one."""
    long = np.diff(runs) >= request.min_size
    cuts = merged(runs[1:-1][long[1:] & long[:-1]], request.groups.bounds)
    return Groups(None, cuts).even_bounds(request.min_size)


def _sort(levels: Levels, request: Request) -> tuple[IndexArray, IndexArray]:
    """The rows by group and then by their lists of columns, and the edges of the cells."""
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


def _fill_up(cells: Cells, levels: Levels, request: Request) -> Cells:
    """Give each level that is short of a bag its own, filled with rows from its group's light end.

    A fit could never tell apart two levels that lie wholly in the same bag.
    """
    (order, edges, runs, _), k, bounds = cells, request.min_size, request.groups.bounds
    heaviest, firsts = levels.heaviest(order[runs[:-1]]), np.searchsorted(runs, bounds)
    group = np.repeat(np.arange(len(bounds) - 1), np.diff(firsts))
    spare = (np.diff(bounds) * _FILLER_SHARE).astype(np.int64)
    needs = np.maximum(k - np.diff(runs), 0)
    needs *= (heaviest >= 0) & (levels.counts[heaviest] < 2 * k)
    needs *= runs[1:] <= (bounds[1:] - spare)[group]
    so_far = bounds_of(needs)
    needs *= so_far[1:] - so_far[firsts[group]] <= spare[group]
    if not needs.any():
        return cells
    taken = np.add.reduceat(needs, firsts[:-1])
    fillers = np.repeat(bounds[1:] - taken.cumsum(), taken) + np.arange(taken.sum())
    places = np.repeat(runs[1:], needs)

    def moved(cuts: IndexArray) -> IndexArray:
        added = np.searchsorted(places, cuts, "right")
        return merged(cuts + added - np.searchsorted(fillers, cuts))

    targets = places - np.searchsorted(fillers, places)
    filled = np.insert(np.delete(order, fillers), targets, order[fillers])
    return Cells(filled, moved(edges), moved(runs), order[np.repeat(needs > 0, np.diff(runs))])
