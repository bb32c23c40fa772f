"""Features as the clustering kernels take them: float32 rows, padded and aligned."""

from collections.abc import Callable

import numpy as np

from fastagg._design.blocks import Features
from fastagg._design.dense import float_rows
from fastagg._design.whitening import Space
from fastagg._kernels import columns
from fastagg._kernels.kmeans.distances import TILE, Product
from fastagg._kernels.vectors import NARROW, WIDE
from fastagg._utils.aligned import aligned_zeros
from fastagg._utils.threads import parallel_map, row_chunks
from fastagg._utils.types import FloatArray, SingleArray

_MOST_WITHOUT_BLAS = 32  # Columns.


def aligned(n_rows: int, n_columns: int) -> SingleArray:
    """Zeroed float32 rows, padded to whole narrow vectors, that start on a cache line."""
    return aligned_zeros(n_rows, max(1, -(-n_columns // NARROW)) * NARROW, np.float32)


def product_space(width: int) -> Product:
    return Product(aligned(width, WIDE), aligned(TILE, width + 1))


def as_points(
    X: Features,
    origin: FloatArray,
    transform: Callable[[FloatArray], FloatArray],
    n_columns: int,
    threads: int,
) -> SingleArray:
    """`transform(X - origin)`, worked out in float64 a chunk at a time."""
    points = aligned(len(X), n_columns)

    def fill(rows: slice) -> None:
        mapped = transform(float_rows(X, rows) - origin)
        points[rows, : mapped.shape[1]] = mapped

    parallel_map(fill, row_chunks(*X.shape), threads)
    return points


def whitened_points(X: Features, space: Space, threads: int, extra: int = 0) -> SingleArray:
    """Whitened X, followed by `extra` columns of zeros."""
    origin, width = space.origin, space.rank + extra
    # The kernel would cost a small job more to compile than it could save.
    if X.shape[1] > _MOST_WITHOUT_BLAS or len(X) * X.shape[1] <= 2**20:
        return as_points(X, origin, lambda rows: rows @ space.whitener, width, threads)
    points = aligned(len(X), width)
    whitener = aligned_zeros(X.shape[1], points.shape[1], np.float64)
    whitener[:, : space.rank] = space.whitener
    parallel_map(
        lambda rows: columns.transform(float_rows(X, rows), origin, whitener, points[rows]),
        row_chunks(*X.shape),
        threads,
    )
    return points


def padded(matrix: FloatArray, width: int) -> SingleArray:
    """A square matrix as one that multiplies points of this width."""
    result = np.zeros((width, width), np.float32)
    result[: len(matrix), : len(matrix)] = matrix
    return result
