"""Swaps and moves that steer the eigenvalues of the centroids' scatter matrix.

Taking a row x from bag A to bag B, or trading it for a row of B, changes that matrix by rank 2.
In the matrix's eigenbasis the diagonal of the change is, to first order, the change in the
eigenvalues, so ranking a candidate takes O(d) and applying it O(d²).
"""

from fastagg._kernels.compiler import kernel, signed, subkernel
from fastagg._kernels.vectors import NARROW, narrow, narrow_of, store, total
from fastagg._utils.types import IndexArray, Out, SingleArray

NOBODY = -1


@subkernel
def _weighted_square(rows: SingleArray, row: int, other: int, slopes: SingleArray) -> float:
    terms = narrow_of(0.0)
    for column in range(0, rows.shape[1], NARROW):
        gap = narrow(rows, row, column) - narrow(rows, other, column)
        terms = terms + gap * gap * narrow(slopes, 0, column)
    return total(terms)


@subkernel
def _add_square(
    change: SingleArray, weight: float, rows: SingleArray, row: int, other: int
) -> None:
    """Add `weight` times the outer square of `rows[row] - rows[other]` to `change`."""
    for axis in range(len(change)):
        factor = weight * (rows[row, axis] - rows[other, axis])
        for column in range(0, rows.shape[1], NARROW):
            gap = narrow(rows, row, column) - narrow(rows, other, column)
            store(change, axis, column, narrow(change, axis, column) + gap * factor)


@kernel
def choose_trades(
    pairs: SingleArray,
    sizes: IndexArray,
    k: int,
    slopes: SingleArray,
    ceiling: float,
    trades: Out[IndexArray],
    change: Out[SingleArray],
    work: Out[SingleArray],
) -> None:
    """Pick for each pair of bags the trade that most lowers `slopes @ eigenvalues`, if any.

    `pairs[p]` holds, in the eigenbasis, c rows of bag A, c rows of bag B, and the two centroids.
    `trades[p]` becomes which of each bag's rows leaves it, or NOBODY, and the trade's effect on
    the scatter is added to `change`. A trade must score below `ceiling`. `work` has a pair's shape.
    """
    count = (pairs.shape[1] - 2) // 2
    first, second = 2 * count, 2 * count + 1
    for pair in range(len(pairs)):
        rows, size, other_size = pairs[pair], sizes[pair, 0], sizes[pair, 1]
        shift = 1.0 / size + 1.0 / other_size
        for row in range(2 * count):
            work[row, 0] = _weighted_square(rows, row, first, slopes)
            work[row, 1] = _weighted_square(rows, row, second, slopes)
        best, leaver, joiner = ceiling, NOBODY, NOBODY
        for row in range(count):
            leaving = work[row, 0] - work[row, 1]
            for other in range(count, 2 * count):
                score = leaving + work[other, 1] - work[other, 0]
                score += shift * _weighted_square(rows, row, other, slopes)
                if score < best:
                    best, leaver, joiner = score, row, other
        if size > k and other_size < 2 * k - 1:
            for row in range(count):
                score = work[row, 0] * size / (size - 1)
                score -= work[row, 1] * other_size / (other_size + 1)
                if score < best:
                    best, leaver, joiner = score, row, NOBODY
        trades[pair, 0], trades[pair, 1] = leaver, max(joiner - count, NOBODY)
        if leaver == NOBODY:
            continue
        if joiner == NOBODY:
            _add_square(change, size / (size - 1), rows, leaver, first)
            _add_square(change, -other_size / (other_size + 1), rows, leaver, second)
            continue
        # With δ = joiner − leaver and u = μA − μB + shift·δ/2, the change is uδᵀ + δuᵀ, which
        # is half the difference between the outer squares of u + δ and u − δ.
        for column in range(0, rows.shape[1], NARROW):
            step = narrow(rows, joiner, column) - narrow(rows, leaver, column)
            apart = narrow(rows, first, column) - narrow(rows, second, column)
            store(work, 0, column, apart + step * (shift / 2))
            store(work, 1, column, step * -1.0)
            store(work, 2, column, step)
        for sign in range(2):
            _add_square(change, 0.5 - sign, work, signed(0), 1 + sign)
