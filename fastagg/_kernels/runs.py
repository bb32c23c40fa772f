"""Exact 1-D k-means with a minimum size k, by dynamic programming over sorted values.

Some optimum consists of runs of k to 2k - 1 values, so the least cost of the first j values is
f(j) = min f(i) + cost(i, j) over i in j - 2k + 1 .. j - k. End points are solved in blocks
b .. b + k - 1. A block needs only the two before it, and all its candidate runs contain value
b - 1, so sums are taken outward from that value and lose no digits to an offset.

Within a block, `end` counts from b and `start` from b - 2k.
"""

import numpy as np
from numpy.typing import NDArray

from fastagg._kernels.compiler import kernel, signed, subkernel
from fastagg._types import FloatArray, IndexArray, Out, Strided

SizeArray = NDArray[np.uint32]

# The rows of the work space, each 2k long. COST and COUNT are the state: the least cost and its
# number of runs, for the last 2k end points solved.
COST, COUNT, _BASE, _LEFT, _RIGHT, _NEW, _INVERSE = range(7)
WORK_ROWS = 7

_at = np.uint64  # An unsigned index spares Numba's test for a negative one.


@subkernel
def _reset(work: FloatArray, k: int) -> None:
    for start in range(2 * k):
        work[COST, start] = np.inf
        work[COUNT, start] = 0.0
        work[_INVERSE, start] = 1.0 / max(start, 1)
    work[COST, k] = 0.0


@subkernel
def _solve_block(
    values: FloatArray, scale: float, block: int, k: int, work: FloatArray, last_sizes: SizeArray
) -> None:
    cost, count, base = work[COST], work[COUNT], work[_BASE]
    left, right, new, inverse = work[_LEFT], work[_RIGHT], work[_NEW], work[_INVERSE]
    n_ends = min(k, len(values) + 1 - block)
    pivot = values[_at(block - 1)] * scale
    sizes = last_sizes[block:]

    # No run is longer than one past the run that ends just before it.
    lowest = k if block == k else max(1, 2 * k - 1 - signed(last_sizes[_at(block - 1)]))
    total = squares = 0.0
    for start in range(2 * k - 1, lowest - 1, -1):
        offset = values[_at(block - 2 * k + start)] * scale - pivot
        total += offset
        squares += offset * offset
        left[_at(start)] = total
        base[_at(start)] = cost[_at(start)] + squares
    total = squares = right[0] = new[0] = 0.0
    for end in range(1, n_ends):
        offset = values[_at(block + end - 1)] * scale - pivot
        total += offset
        squares += offset * offset
        right[_at(end)] = total
        new[_at(end)] = squares

    # The best start never falls as the end grows, so ends are solved at halving strides, each
    # between the starts of its two solved neighbours: O(k log k) a block.
    stride = 1
    while 2 * stride <= n_ends:
        stride *= 2
    least = np.inf
    while stride:
        end = stride - 1
        while end < n_ends:
            low, high = lowest, end + k
            if end >= stride:
                low = end - stride + 2 * k - signed(sizes[_at(end - stride)])
            if end + stride < n_ends:
                high = min(high, end + stride + 2 * k - signed(sizes[_at(end + stride)]))
            best, chosen = np.inf, high
            for start in range(max(low, end + 1), high + 1):
                total = left[_at(start)] + right[_at(end)]
                value = base[_at(start)] - total * total * inverse[_at(end + 2 * k - start)]
                if value <= best:  # Of equal costs the shortest run wins, which gives most bags.
                    best, chosen = value, start
            sizes[_at(end)] = end + 2 * k - chosen
            new[_at(end)] += best
            new[_at(k + end)] = count[_at(chosen)] + 1.0
            least = min(least, new[_at(end)])
            end += 2 * stride
        stride //= 2

    # Costs are kept relative to the block's least, so an outlier cannot drown later choices.
    for end in range(k):
        cost[end], count[end] = cost[_at(k + end)] - least, count[_at(k + end)]
        cost[_at(k + end)], count[_at(k + end)] = new[end] - least, new[_at(k + end)]


@subkernel
def _mark_runs(last_sizes: SizeArray, end: int, begins: NDArray[np.bool_]) -> None:
    while end > 0:
        end -= signed(last_sizes[_at(end)])
        begins[_at(end)] = True


@kernel
def solve_blocks(
    values: Strided[FloatArray],
    scale: float,
    first: int,
    stop: int,
    k: int,
    work: Out[FloatArray],
    last_sizes: Out[SizeArray],
) -> None:
    """Solve the blocks at `first`, `first` + k, ... below `stop`, going on from `work`.

    `last_sizes[j]` becomes the size of the last run in the best split of the first j values.
    The first block is at k. `scale` is a power of two that keeps squares in range.
    """
    if first == k:
        _reset(work, k)
    for block in range(first, stop, k):
        _solve_block(values, scale, block, k, work, last_sizes)


@kernel
def mark_runs(last_sizes: SizeArray, end: int, begins: Out[Strided[NDArray[np.bool_]]]) -> None:
    """Mark the first value of each run in the best split of the first `end` values."""
    _mark_runs(last_sizes, end, begins)


@kernel
def split_groups(
    values: Strided[FloatArray],
    scale: float,
    bounds: IndexArray,
    k: int,
    work: Out[FloatArray],
    last_sizes: Out[SizeArray],
    begins: Out[Strided[NDArray[np.bool_]]],
) -> None:
    """Solve and mark each `values[bounds[g] : bounds[g + 1]]`, all at least k long."""
    for group in range(len(bounds) - 1):
        start, stop = bounds[group], bounds[group + 1]
        _reset(work, k)
        for block in range(k, stop - start + 1, k):
            _solve_block(values[start:stop], scale, block, k, work, last_sizes)
        _mark_runs(last_sizes, stop - start, begins[start:stop])
