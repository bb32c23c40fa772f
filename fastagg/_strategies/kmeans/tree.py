"""Sorting points into leaves of near neighbours, on all threads."""

from functools import partial
from itertools import pairwise

import numpy as np

from fastagg._kernels.kmeans import tree
from fastagg._strategies.kmeans.points import aligned
from fastagg._utils.threads import parallel_map
from fastagg._utils.types import IndexArray, SingleArray

_SAMPLES = 256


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
