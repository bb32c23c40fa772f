"""Exact 1-D k-means with a minimum size k, by dynamic programming over sorted values.

Some optimum consists of runs of k to 2k - 1 values, so the least cost of the first j values is
f(j) = min f(i) + cost(i, j) over i in j - 2k + 1 .. j - k. End points are solved in blocks
b .. b + k - 1. A block needs only the two before it, and all its candidate runs contain value
b - 1, so sums are taken outward from that value and lose no digits to an offset.

Within a block, `end` counts from b and `start` from b - 2k. Ends are solved a vector at a time,
with no branch on the values.
"""

import numpy as np
from numpy.typing import NDArray

from fastagg._kernels.compiler import inlined, kernel, signed, subkernel
from fastagg._kernels.vectors import NARROW, at_most, choose, less_product, narrow, smallest, store
from fastagg._utils.types import FloatArray, IndexArray, Out, Strided

SizeArray = NDArray[np.uint32]

# The rows of the work space. COST and COUNT are the state: the least cost and its number of runs,
# for the last 2k end points solved.
WORK_ROWS = 10
COST, COUNT, _BASE, _LEFT, _RIGHT, _SQUARES, _BEST, _RUNS, _INVERSE, _SIZE = range(WORK_ROWS)
PADDING = 2 * NARROW
"""The room that whole vectors need at the end of `last_sizes`, and of each row of `work`."""

_at = np.uint64  # An unsigned index spares Numba's test for a negative one.


@subkernel
def _reset(work: FloatArray, k: int) -> None:
    for place in range(work.shape[1]):
        work[COST, place] = 0.0 if place == k else np.inf
        work[COUNT, place] = work[_RIGHT, place] = 0.0
        work[_SQUARES, place] = np.inf if place else 0.0  # Lanes past the last end stay infinite.
        work[_SIZE, place] = place
        # A run of a forbidden size costs NaN, which loses every comparison.
        work[_INVERSE, place] = 1.0 / place if k <= place < 2 * k else np.nan


@inlined
def _sum_outward(
    values: FloatArray, scale: float, block: int, k: int, n_ends: int, lowest: int, work: FloatArray
) -> None:
    """Sums and sums of squares, from value `block` - 1 up to each end and down to each start."""
    pivot = values[_at(block - 1)] * scale
    total = squares = 0.0
    for end in range(1, n_ends):
        offset = values[_at(block + end - 1)] * scale - pivot
        total += offset
        squares += offset * offset
        work[_RIGHT, _at(end)] = total
        work[_SQUARES, _at(end)] = squares
    total = squares = 0.0
    for start in range(2 * k - 1, lowest - 1, -1):
        offset = values[_at(block - 2 * k + start)] * scale - pivot
        total += offset
        squares += offset * offset
        work[_LEFT, _at(start)] = total
        work[_BASE, _at(start)] = work[COST, _at(start)] + squares


@inlined
def _scan(work: FloatArray, k: int, end: int, low: int, high: int, sizes: SizeArray) -> float:
    """Solve the vector of ends from `end` on, by starts `low` to `high`. Return its least cost."""
    right = chosen = runs = narrow(work, _RIGHT, end)
    best = right + np.inf
    for start in range(max(low, end + 1), min(high, end + NARROW - 1 + k) + 1):
        total, size = right + work[_LEFT, _at(start)], end + 2 * k - start
        value = less_product(work[_BASE, _at(start)], total * total, narrow(work, _INVERSE, size))
        better = at_most(value, best)  # Of equal costs the shortest run wins, for the most bags.
        best = choose(better, value, best)
        chosen = choose(better, narrow(work, _SIZE, size), chosen)
        runs = choose(better, work[COUNT, _at(start)], runs)
    best = best + narrow(work, _SQUARES, end)
    store(work, _BEST, end, best)
    store(work, _RUNS, end, runs + 1.0)
    store(sizes, end, 0, chosen)
    return smallest(best)


@subkernel
def _solve_blocks(
    values: FloatArray,
    scale: float,
    first: int,
    stop: int,
    k: int,
    work: FloatArray,
    last_sizes: SizeArray,
) -> None:
    if first == k:
        _reset(work, k)
    for block in range(first, stop, k):
        n_ends, sizes = min(k, len(values) + 1 - block), last_sizes[block:]
        # No run is longer than one past the run that ends just before it. For a small k that
        # saves less than loops of a fixed length do.
        lowest = k if block == k else 1
        if k > NARROW and block > k:
            lowest = max(1, 2 * k - 1 - signed(last_sizes[_at(block - 1)]))
        _sum_outward(values, scale, block, k, n_ends, lowest, work)

        # The best start never falls as the end grows, so vectors of ends are solved at halving
        # strides, each between the starts of its two solved neighbours: O(k log k) a block.
        stride, least = NARROW, np.inf
        while 2 * stride < n_ends + NARROW:
            stride *= 2
        while stride >= NARROW:
            end = stride - NARROW
            while end < n_ends:
                before, after = end - stride + NARROW - 1, end + stride
                low = before + 2 * k - signed(sizes[_at(before)]) if before >= 0 else lowest
                high = after + 2 * k - signed(sizes[_at(after)]) if after < n_ends else 2 * k - 1
                least = min(least, _scan(work, k, end, low, high, sizes))
                end += 2 * stride
            stride //= 2

        # Costs are kept relative to the block's least, so an outlier cannot drown later choices.
        for end in range(0, k, NARROW):
            store(work, COST, end, narrow(work, COST, k + end) - least)
            store(work, COUNT, end, narrow(work, COUNT, k + end))
        for end in range(0, k, NARROW):
            store(work, COST, k + end, narrow(work, _BEST, end) - least)
            store(work, COUNT, k + end, narrow(work, _RUNS, end))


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
    _solve_blocks(values, scale, first, stop, k, work, last_sizes)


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
        _solve_blocks(values[start:stop], scale, k, stop - start + 1, k, work, last_sizes)
        _mark_runs(last_sizes, stop - start, begins[start:stop])
