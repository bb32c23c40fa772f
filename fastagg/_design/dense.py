"""Dense features, read a chunk at a time."""

import numpy as np

from fastagg._design.blocks import Blocks, Features
from fastagg._kernels.gram import add_gram
from fastagg._utils.threads import row_chunks
from fastagg._utils.types import FloatArray, IndexArray


def float_rows(X: Features, rows: slice | IndexArray) -> FloatArray:
    """Some rows of `X` as kernels take them."""
    if isinstance(X, Blocks):
        return X[rows].toarray()
    return np.require(X[rows], np.float64, ("C", "A"))


def times(X: Features, coef: FloatArray) -> FloatArray:
    """`X @ coef` in float64, without a copy of X."""
    if isinstance(X, Blocks):
        return X @ coef if coef.ndim == 1 else np.column_stack([X @ each for each in coef.T])
    result = np.empty((len(X), *coef.shape[1:]))
    for rows in row_chunks(*X.shape):
        result[rows] = float_rows(X, rows) @ coef
    return result


def sample_rows(X: Features, most: int) -> FloatArray:
    """All rows, or `most` of them at golden-ratio steps, which fall in with no period of X."""
    if len(X) <= most:
        return float_rows(X, slice(None))
    return float_rows(X, (np.arange(most) * (5**0.5 - 1) / 2 % 1 * len(X)).astype(np.int64))


def typical_row(X: Features) -> FloatArray:
    """A median of each column, from a sample. Data keeps its digits when measured from there."""
    sample = np.sort(float_rows(X, slice(None, None, len(X) // 255 + 1)), axis=0)
    return sample[len(sample) // 2].copy()


def gram_of(tile: FloatArray) -> FloatArray:
    """`tile.T @ tile` by the quickest route for the tile's width."""
    n_rows, width = tile.shape
    if not 8 <= width <= 80 or n_rows < 256:
        return tile.T @ tile
    gram = np.zeros((width, width))
    add_gram(np.ascontiguousarray(tile), gram)
    return gram
