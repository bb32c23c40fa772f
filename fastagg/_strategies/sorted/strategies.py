"""Strategies that put the rows in a line and cut it into runs."""

from dataclasses import replace

import numpy as np

from fastagg._bags.orders import ids_of_runs, order_by, shuffled
from fastagg._bags.sorting import SortedValues, sorted_order
from fastagg._design.blocks import Blocks, require_finite_features
from fastagg._design.dense import float_rows, typical_row
from fastagg._design.whitening import Space
from fastagg._strategies.request import Request
from fastagg._strategies.sorted.runs import best_runs
from fastagg._strategies.ties import in_random_order
from fastagg._utils.errors import InputError
from fastagg._utils.threads import parallel_map, row_chunks
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._utils.validation import as_vector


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
