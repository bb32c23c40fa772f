"""Orders of rows, made in steps short enough for Ctrl-C."""

from collections.abc import Callable

import numpy as np

from fastagg._kernels import sorting
from fastagg._utils.threads import chunks
from fastagg._utils.types import FloatArray, IndexArray

_STEP_ROWS = 2**18


def shuffled(n_rows: int, uniform: Callable[[int], FloatArray]) -> IndexArray:
    """A uniformly random order. `uniform(n)` gives n numbers in [0, 1)."""
    order = np.empty(n_rows, np.int64)
    for rows in chunks(n_rows, _STEP_ROWS):
        sorting.shuffle(uniform(rows.stop - rows.start), rows.start, order)
    return order


def inverse(order: IndexArray) -> IndexArray:
    """Each row's place in `order`."""
    places = np.empty_like(order)
    for some in chunks(len(order), _STEP_ROWS):
        places[order[some]] = np.arange(some.start, some.stop)
    return places


def bounds_of(sizes: IndexArray) -> IndexArray:
    """The edges of consecutive runs of these sizes, from 0 to their sum."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def merged(*bounds: IndexArray) -> IndexArray:
    """The distinct values of some sorted arrays. `np.unique` hashes, which is far slower here."""
    edges = np.sort(np.concatenate(bounds), kind="stable")
    return edges[np.append(True, edges[1:] != edges[:-1])]


def order_by(ids: IndexArray, bounds: IndexArray) -> IndexArray:
    """The rows sorted by id, stably, where id j is to fill `bounds[j] : bounds[j + 1]`."""
    order, cursors = np.empty(len(ids), np.int64), bounds[:-1].copy()
    for rows in chunks(len(ids), _STEP_ROWS):
        sorting.counting_order(ids[rows], rows.start, cursors, order)
    return order


def ids_of_runs(order: IndexArray, bounds: IndexArray) -> IndexArray:
    """The reverse of `order_by`: give the rows `order[bounds[j] : bounds[j + 1]]` the id j."""
    ids = np.empty(len(order), np.int64)
    for runs in chunks(len(bounds) - 1, max(1, _STEP_ROWS * len(bounds) // len(order))):
        edges = bounds[runs.start : runs.stop + 1]
        numbers = np.arange(runs.start, runs.stop)
        ids[order[edges[0] : edges[-1]]] = np.repeat(numbers, np.diff(edges))
    return ids
