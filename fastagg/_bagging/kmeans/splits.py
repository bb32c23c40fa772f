"""Splitting points into leaves of near neighbours, on all threads.

Large sets are first cut dozens of ways at once. Where points spread in many directions or lie in
clumps, one cut into 63 cells removes more of their variance than six halvings do. Where they spread
in very few it gains nothing, and is not made.
"""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastagg._bagging.kmeans.points import aligned
from fastagg._bags.orders import merged
from fastagg._kernels.kmeans import fan, tree
from fastagg._kernels.kmeans.block import MOST_BAGS
from fastagg._kernels.vectors import WIDE
from fastagg._utils.threads import chunks, parallel_map
from fastagg._utils.types import IndexArray, SingleArray

_SAMPLES = 256
_LEAVES_A_CELL, _ROWS_A_CELL = 3, 24  # At least.
_FEWEST_CELLS, _FEWEST_DIRECTIONS = 10, 3.5
_SAMPLES_A_CELL, _FEWEST_STEPS, _MOST_STEPS = 48, 2, 8


def sort_into_leaves(
    points: SingleArray,
    rows: IndexArray,
    bounds: IndexArray,
    firsts: IndexArray,
    rng: np.random.Generator,
    threads: int,
) -> None:
    """Reorder `rows` so that each leaf `rows[bounds[j] : bounds[j + 1]]` is compact.

    Leaves `firsts[g]` up to `firsts[g + 1]` are a group, whose rows stay in it.
    """
    seed = int(rng.integers(2**62))

    def grow(nodes: IndexArray, whole: bool) -> None:
        work, stack = aligned(tree.WORK_ROWS, points.shape[1]), np.empty((64, 2), np.int64)
        tree.grow(points, bounds, nodes, whole, seed, _SAMPLES, rows, work, stack)

    def sizes(nodes: IndexArray) -> IndexArray:
        return bounds[nodes[:, 1]] - bounds[nodes[:, 0]]

    # Large nodes are halved a level at a time, until there are enough subtrees to share out.
    limit = int(np.clip(len(rows) // 6, 2**11, 2**15))
    nodes, subtrees = np.column_stack([firsts[:-1], firsts[1:]]), []
    if len(rows) <= limit:
        grow(nodes, whole=True)
        rows &= tree.ROW_MASK
        return
    while len(nodes):
        nodes = nodes[nodes[:, 1] - nodes[:, 0] > 1]
        large = sizes(nodes) > limit
        subtrees.append(nodes[~large])
        nodes = nodes[large]
        parallel_map(partial(grow, whole=False), list(nodes[:, None]), threads)
        middles = nodes.sum(axis=1) // 2
        nodes = np.column_stack([nodes[:, 0], middles, middles, nodes[:, 1]]).reshape(-1, 2)
    nodes = np.concatenate(subtrees)
    tasks = [nodes[batch] for batch in batches(sizes(nodes).cumsum(), limit // 2)]
    parallel_map(partial(grow, whole=True), tasks, threads)
    rows &= tree.ROW_MASK


def batches(ends: IndexArray, size: int) -> list[slice]:
    """Slices of neighbouring items with about `size` rows each. `ends` counts the rows so far."""
    numbers = np.concatenate([[-1], (ends - 1) // size, [-1]])
    cuts = np.flatnonzero(numbers[1:] != numbers[:-1])
    return [slice(start, stop) for start, stop in pairwise(cuts.tolist())]


class Fanned(NamedTuple):
    edges: IndexArray
    """The first leaf of each cell, and the end of the last."""
    lead: float
    """About how many of Lloyd's rounds the cells are worth, summed over their rows."""


def fan_out(
    points: SingleArray,
    rows: IndexArray,
    bounds: IndexArray,
    firsts: IndexArray,
    rng: np.random.Generator,
    threads: int,
) -> Fanned:
    """Reorder `rows` within the groups of `sort_into_leaves`, into smaller groups of neighbours."""
    seed, nodes, lead = int(rng.integers(2**62)), _pairs([firsts]), 0.0
    leaves = max(_LEAVES_A_CELL, _ROWS_A_CELL * (len(bounds) - 1) // len(rows))

    def cut(threads: int, node: list[int]) -> Fanned:
        first, end = node
        edges, n_cells = bounds[first : end + 1], min(MOST_BAGS, (end - first) // leaves)
        found = _cut(points, rows[edges[0] : edges[-1]], edges, n_cells, seed + first, threads)
        return Fanned(first + found.edges, found.lead)

    while len(nodes := nodes[nodes[:, 1] - nodes[:, 0] >= _FEWEST_CELLS * leaves]):
        cuts = parallel_map(partial(cut, max(1, threads // len(nodes))), nodes.tolist(), threads)
        firsts = merged(firsts, *(each.edges for each in cuts))
        nodes = _pairs([each.edges for each in cuts])
        lead += sum(each.lead for each in cuts)
    return Fanned(firsts, lead)


def _pairs(edges: list[IndexArray]) -> IndexArray:
    starts, ends = [each[:-1] for each in edges], [each[1:] for each in edges]
    return np.column_stack([np.concatenate(starts), np.concatenate(ends)])


def _cut(
    points: SingleArray, rows: IndexArray, bounds: IndexArray, n_cells: int, seed: int, threads: int
) -> Fanned:
    """Sort `rows` into cells of whole leaves, if that pays, and else return no cells."""
    width, edges = points.shape[1], np.zeros(WIDE + 1, np.int64)
    n_samples = min(len(rows), max(_SAMPLES_A_CELL * n_cells, min(len(rows) // 32, 2**14)))
    steps = min(max(len(rows) // (2 * n_samples), _FEWEST_STEPS), _MOST_STEPS)
    space, tile = aligned(2 * WIDE + 1, width), aligned(width + fan.LANE_ROWS, WIDE)
    cells = fan.Cells(space[-1:], space[:WIDE], n_cells)
    sums, counts = space[WIDE:-1], np.empty(WIDE, np.int64)
    left = fan.learn_cells(points, rows, n_samples, steps, seed, cells, tile, sums, counts)
    # In d directions, c cells leave about c^(-2/d) of the variance.
    directions = -2 * math.log(n_cells) / math.log(min(left, 0.99) if left > 0 else 1e-9)
    if directions <= _FEWEST_DIRECTIONS:
        return Fanned(edges[:0], 0.0)
    words = np.empty_like(rows)

    def find(some: slice) -> None:
        own = aligned(*tile.shape) if some.start else tile
        fan.find_cells(points, rows[some], cells, own, words[some])

    parallel_map(find, chunks(len(rows), 2**16), threads)
    words.sort()
    edges = edges[: 1 + fan.fill_cells(words, bounds, rows, edges)]
    if 2 * (edges[1:] - edges[:-1]).max() > edges[-1]:
        return Fanned(edges[:0], 0.0)
    lead = min(max(directions - 8, 0) / 9, 2.0) * math.log(n_cells, MOST_BAGS)
    return Fanned(edges, lead * len(rows))
