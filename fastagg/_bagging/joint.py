"""Bags for MIR under the bag loss: close labels and well-spread centroids at once."""

import numpy as np

from fastagg._bagging.kmeans.points import whitened_points
from fastagg._bagging.kmeans.strategies import cluster
from fastagg._bagging.request import Request
from fastagg._bagging.sorted import label_bags
from fastagg._bagging.spectral.strategies import spans
from fastagg._design.whitening import Space
from fastagg._utils.threads import parallel_map, parallel_sum, row_chunks
from fastagg._utils.types import IndexArray
from fastagg._utils.validation import as_real


def joint_bags(request: Request, label_weight: float = 8.0) -> IndexArray:
    """Cluster whitened X beside the fitted values and the residuals of a linear fit to y.

    With two columns the metric is symmetric in the residual's sign, so the bag-level fit stays
    unbiased. With y as one column, bags would trade fitted value against residual.
    """
    weight = as_real(label_weight, "label_weight", least=0.0)
    space, threads = Space.of(request.X, request.threads), request.threads
    rank = space.rank
    if rank == 0 or request.min_size == 1:
        return label_bags(request)
    spans(request.n_rows // request.min_size, rank, "joint")
    points = whitened_points(request.X, space, threads, extra=2)

    y = request.y / (np.abs(request.y).max() or 1.0)
    y -= y.mean()
    y *= weight / (y.std() or 1.0)
    tiles = row_chunks(*points.shape)
    # Whitened columns are orthonormal, so least squares is a product.
    coef = parallel_sum(lambda rows: y[rows] @ points[rows, :rank], tiles, threads) / len(y)
    fitted = np.concatenate(parallel_map(lambda rows: points[rows, :rank] @ coef, tiles, threads))
    points[:, rank], points[:, rank + 1] = fitted, y - fitted
    return cluster(points, request, request.progress).ids()
