"""Strategies that put the rows in a line and cut it into runs."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fastagg._bagging.request import Request
from fastagg._bagging.ties import in_random_order
from fastagg._bags.orders import ids_of_runs, order_by, shuffled
from fastagg._bags.sorting import SortedValues, sorted_order
from fastagg._design.blocks import Blocks, require_finite_features
from fastagg._design.dense import float_rows, typical_row
from fastagg._design.whitening import Space
from fastagg._kernels import runs
from fastagg._utils.errors import InputError
from fastagg._utils.threads import chunks, parallel_map, row_chunks
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._utils.validation import as_vector


def best_runs(
    values: FloatArray, bounds: IndexArray, min_size: int, threads: int
) -> NDArray[np.bool_]:
    """Mark the first value of each run. `values` is sorted between each two of `bounds`."""
    begins = np.zeros(len(values), np.bool_)
    largest = np.abs(values[np.concatenate([bounds[:-1], bounds[1:] - 1])]).max()
    # Squares of differences, and their sums, then fit with the most room left below them.
    scale = math.ldexp(1.0, min(470 - math.frexp(largest)[1], 1000))

    sizes = np.diff(bounds)
    long = np.flatnonzero(sizes >= max(thresholds().run_step_rows, 8 * min_size))
    for group in long:
        rows = slice(bounds[group], bounds[group + 1])
        _split_from_both_ends(values[rows], scale, min_size, begins[rows], threads)

    def split_batch(batch: slice) -> None:
        work = _work_space(min_size)
        last_sizes = np.empty(sizes[batch].max() + runs.PADDING, np.uint32)
        edges = bounds[batch.start : batch.stop + 1]
        runs.split_groups(values, scale, edges, min_size, work, last_sizes, begins)

    steps = np.searchsorted(bounds, np.arange(0, len(values), thresholds().run_step_rows))
    cuts = np.unique(np.concatenate([steps, long, long + 1, [len(sizes)]]))
    batches = [slice(start, stop) for start, stop in pairwise(cuts) if start not in long]
    parallel_map(split_batch, batches, threads)
    return begins


def _work_space(k: int) -> FloatArray:
    return np.empty((runs.WORK_ROWS, 2 * k + runs.PADDING))


def _split_from_both_ends(
    values: FloatArray, scale: float, k: int, begins: NDArray[np.bool_], threads: int
) -> None:
    """Solve from each end to the middle, a thread each, and join the halves at their best cut.

    Any 2k - 1 neighbouring positions hold a cut of the optimum, so this is still exact.
    """
    n = len(values)
    cuts = np.arange(n // 2 - k, n // 2 + k - 1)

    def solve(side: tuple[FloatArray, IndexArray]) -> tuple[runs.SizeArray, FloatArray]:
        ordered, ends = side
        work = _work_space(k)
        last_sizes = np.empty(ends.max() + k + runs.PADDING, np.uint32)
        first_block = ends.min() // k
        for blocks in chunks(first_block, max(1, thresholds().run_step_rows // k)):
            first, stop = (blocks.start + 1) * k, (blocks.stop + 1) * k
            runs.solve_blocks(ordered, scale, first, stop, k, work, last_sizes)
        # The ends lie in three blocks, but `work` holds two, so follow its changing baseline.
        state = work[[runs.COST, runs.COUNT], k : 2 * k]
        for block in range((first_block + 1) * k, ends.max() + 1, k):
            zero = work[runs.COST, k : 2 * k].argmin()
            runs.solve_blocks(ordered, scale, block, block + 1, k, work, last_sizes)
            state[0] += work[runs.COST, zero]
            state = np.hstack([state, work[[runs.COST, runs.COUNT], k : 2 * k]])
        return last_sizes, state[:, ends - first_block * k]

    sides = [(values, cuts), (values[::-1], n - cuts)]
    (forward, left), (backward, right) = parallel_map(solve, sides, threads)
    cost, count = left + right
    cut = cuts[np.lexsort((-count, cost))[0]]
    runs.mark_runs(forward, cut, begins)
    # Seen from the far end, a run's first value is the one before the next run's first.
    mirrored = np.zeros(n - cut + 1, np.bool_)
    runs.mark_runs(backward, n - cut, mirrored[::-1])
    begins[cut:] = mirrored[:-1]
    begins[cut] = True


def random_bags(request: Request) -> IndexArray:
    order = request.groups.arrange(shuffled(request.n_rows, request.rng.random))
    return ids_of_runs(order, request.groups.even_bounds(request.min_size))


def label_bags(request: Request) -> IndexArray:
    return exact_bags(request.y, request)


def projection_bags(request: Request, direction: FloatArray | None = None) -> IndexArray:
    """Exact bags of `X @ direction`, by default along the direction of least variance."""
    X = request.X
    if direction is None:
        space = Space.of(X, request.threads)
        axis = space.whitener[:, -1] if space.rank else np.zeros(X.shape[1])
    else:
        axis = direction
        if not axis.any():
            raise InputError(f"direction must be {X.shape[1]} numbers, one a column, not all 0.")
        require_finite_features(X)
    if isinstance(X, Blocks):
        return exact_bags(as_vector(X @ axis, "X @ direction"), request)
    origin = typical_row(X)
    parts = parallel_map(
        lambda rows: (float_rows(X, rows) - origin) @ axis, row_chunks(*X.shape), request.threads
    )
    return exact_bags(as_vector(np.concatenate(parts), "X @ direction"), request)


def superbags(request: Request) -> IndexArray:
    """Sorted runs of 2k rows, each halved at random. A group's last bag takes its spare rows."""
    if not request.is_shuffled:
        return in_random_order(superbags, request)
    groups, k = request.groups, request.min_size
    _, group, rank = groups.bag_places(k)
    bounds = np.append(groups.bounds[group] + rank * k, request.n_rows)
    run_bounds = np.append(bounds[:-1][rank % 2 == 0], request.n_rows)
    runs = ids_of_runs(groups.arrange(sorted_order(request.y, request.threads)), run_bounds)
    order = shuffled(request.n_rows, request.rng.random)
    return ids_of_runs(order[order_by(runs[order], run_bounds)], bounds)


def exact_bags(values: FloatArray, request: Request) -> IndexArray:
    """The bags with the least sum of squares of `values` within them, numbered by value."""
    groups, threads = request.groups, request.threads
    if groups.ids is None:
        line = SortedValues(values, threads)
        ordered = line.values
    else:
        order = groups.arrange(sorted_order(values, threads))
        ordered = values[order]
    begins = best_runs(ordered, groups.bounds, request.min_size, threads)
    if not request.is_shuffled and (begins[1:] & (ordered[1:] == ordered[:-1])).any():
        return in_random_order(label_bags, replace(request, X=np.empty((0, 0)), y=values))
    request.progress(0.5)
    if groups.ids is None:
        return line.run_ids(begins)
    return ids_of_runs(order, np.append(np.flatnonzero(begins), len(order)))
