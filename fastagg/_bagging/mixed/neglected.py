"""Bags for the levels that the first sort passes over, because all their rows have rarer ones.

A level of c rows, of whose squares the bags keep s, adds about c / (s + prior) to a penalised fit's
variance. So one more square of it is worth c / (s + prior)².
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastagg._bagging.kmeans.clustering import Snapshot
from fastagg._bagging.mixed.cells import bag_bounds, sort_by_levels
from fastagg._bagging.mixed.levels import Levels, entries_of
from fastagg._bagging.request import Groups, Request
from fastagg._bags.orders import bounds_of, merged
from fastagg._kernels.kmeans.entries import Entries
from fastagg._utils.types import BoolArray, FloatArray, IndexArray

_ROUNDS, _SHARE = 2, 1 / 4  # Of the bags, the most that a round makes anew.
# The search that follows would improve the old bags too. So a bag goes only for this many times
# its worth, and a round stands only if it takes this share off the variance.
_MARGIN, _LEAST_GAIN = 3, 0.05


class _Appraisal(NamedTuple):
    variance: float
    prices: FloatArray
    """The price of a square of each level."""
    worths: FloatArray
    """The worth of the squares that each bag keeps."""


def serve_neglected(
    levels: Levels, entries: Entries, bags: Snapshot, pinned: BoolArray, request: Request
) -> Snapshot:
    """Break up bags whose rows would be worth far more in others, and sort those rows again.

    `entries` are some rows of `levels`, by group. The rest are taken to lose nothing.
    """
    from scipy.sparse import csr_array

    (starts, columns, values), counts = entries, levels.counts
    values = values if len(values) else np.ones(len(columns), np.float32)
    starts = starts.astype(np.int32) if len(columns) < 2**31 else starts  # Or `columns` is copied.
    X = csr_array((values, columns, starts), (request.n_rows, len(counts)))
    assured = counts - X.power(2).sum(axis=0).clip(max=counts) + levels.prior

    def appraise(order: IndexArray, bounds: IndexArray) -> _Appraisal:
        scales = np.repeat(np.diff(bounds).astype(np.float32) ** -0.5, np.diff(bounds))
        squares = csr_array((scales, order.astype(starts.dtype), bounds.astype(starts.dtype))) @ X
        squares.data **= 2
        kept = assured + squares.sum(axis=0)
        prices = counts / kept**2
        return _Appraisal(prices @ kept, prices, squares @ prices.astype(np.float32))

    now = appraise(*bags)
    for _ in range(_ROUNDS):
        # A level is worth its price only if enough of its rows come free to fill a bag.
        offers = now.prices * np.minimum(1, counts * _SHARE / request.min_size)
        best = csr_array((offers.astype(np.float32)[columns], columns, starts), X.shape).max(axis=1)
        order, bounds = bags
        hopes = np.add.reduceat(best.toarray().ravel()[order], bounds[:-1])
        gains = (hopes - _MARGIN * now.worths) / np.diff(bounds)
        gains[np.logical_or.reduceat(pinned[order], bounds[:-1])] = 0
        is_freed = gains > max(0.0, np.quantile(gains, 1 - _SHARE))
        if not is_freed.any():
            break
        tried = _remade(X, offers, bags, is_freed, request)
        if (then := appraise(*tried)).variance > (1 - _LEAST_GAIN) * now.variance:
            break
        bags, now = tried, then
    return bags


def _remade(
    X: Any, offers: FloatArray, bags: Snapshot, is_freed: BoolArray, request: Request
) -> Snapshot:
    """New bags for the freed rows, sorted by their dearest levels and cut at a group's end."""
    (order, bounds), groups = bags, request.groups.bounds
    in_freed, ranking = np.repeat(is_freed, np.diff(bounds)), np.argsort(-offers, kind="stable")
    rows = order[in_freed]
    edges = merged(np.flatnonzero(in_freed).searchsorted(groups))
    part = replace(request, groups=Groups(None, edges))
    cells = sort_by_levels(Levels(entries_of(X[rows][:, ranking]), offers[ranking], 0.0), part)
    order = np.append(order[~in_freed], rows[cells.order])
    sizes = np.append(np.diff(bounds)[~is_freed], np.diff(bag_bounds(cells.runs, part)))
    group = np.searchsorted(groups, order, "right")
    by_group = np.argsort(group[bounds_of(sizes)[:-1]], kind="stable")
    return order[np.argsort(group, kind="stable")], bounds_of(sizes[by_group])
