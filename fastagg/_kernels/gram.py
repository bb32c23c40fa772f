"""The Gram matrix of a tall, thin tile, at which BLAS is slower than it could be."""

from fastagg._kernels.compiler import kernel
from fastagg._kernels.vectors import NARROW, narrow, store
from fastagg._utils.types import FloatArray, Out

_ROWS = 64  # These stay in the first-level cache while every block of the result reads them.


@kernel
def add_gram(tile: FloatArray, gram: Out[FloatArray]) -> None:
    """Make the zeroed `gram` into `tile.T @ tile`, by blocks of 8 × 8 held in registers."""
    width = tile.shape[1]
    blocked = width // NARROW * NARROW
    for first in range(0, len(tile), _ROWS):
        rows = tile[first : first + _ROWS]
        for left in range(0, blocked, NARROW):
            for top in range(left, blocked, NARROW):
                a = b = c = d = e = f = g = h = narrow(rows, 0, left) * 0.0
                for row in range(len(rows)):
                    part, by = narrow(rows, row, left), rows[row, top:]
                    a, b = a + part * by[0], b + part * by[1]
                    c, d = c + part * by[2], d + part * by[3]
                    e, f = e + part * by[4], f + part * by[5]
                    g, h = g + part * by[6], h + part * by[7]
                for offset, sums in enumerate((a, b, c, d, e, f, g, h)):
                    store(gram, top + offset, left, narrow(gram, top + offset, left) + sums)
            # The columns left over go two at a time.
            for top in range(blocked, width, 2):
                last = min(top + 1, width - 1)
                a, b = narrow(gram, top, left), narrow(gram, last, left)
                for row in range(len(rows)):
                    part = narrow(rows, row, left)
                    a, b = a + part * rows[row, top], b + part * rows[row, last]
                store(gram, top, left, a)
                store(gram, last, left, b)
        for down in range(blocked, width):
            for across in range(blocked, down + 1):
                corner = 0.0
                for row in range(len(rows)):
                    corner += rows[row, down] * rows[row, across]
                gram[down, across] += corner
    for down in range(width):
        for across in range(down):
            gram[across, down] = gram[down, across]
