"""`tile.T @ tile` by the quickest route for the tile's width."""

import numpy as np

from fastagg._kernels.gram import add_gram
from fastagg._types import FloatArray


def gram_of(tile: FloatArray) -> FloatArray:
    n_rows, width = tile.shape
    if not 8 <= width <= 80 or n_rows < 256:
        return tile.T @ tile
    gram = np.zeros((width, width))
    add_gram(np.ascontiguousarray(tile), gram)
    return gram
