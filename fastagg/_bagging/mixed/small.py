"""A second opinion for small tables: k-means on a flag for each level, whitened all together.

That sees how categories go with each other, and may mix two levels where the numbers gain more.
It loses where levels are rare, so the bags that predict better are kept.
"""

from dataclasses import replace

import numpy as np

from fastagg._bagging.kmeans.points import whitened_points
from fastagg._bagging.kmeans.strategies import cluster
from fastagg._bagging.mixed.columns import Columns
from fastagg._bagging.request import Request
from fastagg._design.whitening import Space
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import IndexArray, SingleArray

_MOST_FEATURES = 200


def is_small(columns: Columns, request: Request) -> bool:
    width = columns.numbers.shape[1] + sum(int(levels.max()) for levels in columns.codes)
    if columns.others is not None or request.effort == "fast" or request.n_embedded:
        return False
    can_span = 2 * width * request.min_size <= request.n_rows
    fits = (
        width <= _MOST_FEATURES
        and width * request.n_rows * request.scale <= thresholds().second_search_values
    )
    return can_span and fits


def better_of_two(ids: IndexArray, columns: Columns, request: Request) -> IndexArray:
    flags = (levels[:, None] == np.arange(1, levels.max() + 1) for levels in columns.codes)
    X = np.hstack([columns.numbers, *flags], dtype=np.float64)
    space = Space.of(X, request.threads)
    points = whitened_points(X, space, request.threads)
    others = cluster(points, replace(request, X=X), request.progress).ids()
    return min(ids, others, key=lambda each: _variance(points[:, : space.rank], each))


def _variance(points: SingleArray, ids: IndexArray) -> float:
    """tr H⁻¹, where H is the size-weighted Gram matrix of the centroids of whitened `points`."""
    sums = np.array([np.bincount(ids, column - column.mean()) for column in points.T])
    kept = np.linalg.eigvalsh((sums / np.bincount(ids)) @ sums.T / len(ids))
    return float(np.sum(1 / np.maximum(kept, 1e-6)))
