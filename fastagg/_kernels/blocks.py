"""Products with a matrix Z of dense, category and sparse blocks, at a cost for each stored value.

Z is X with its dense block measured from `centre`, and a last column of ones for the intercept.
"""

from typing import NamedTuple

from fastagg._kernels.compiler import inlined, kernel
from fastagg._utils.types import CodeArray, FloatArray, IndexArray, Out


class Rows(NamedTuple):
    """n rows of Z. All its arrays are read-only."""

    numbers: FloatArray
    """(n, q), for the columns `places` (q,)."""
    places: IndexArray
    centre: FloatArray
    codes: CodeArray
    """(n, c). Level l ≥ 1 of category j is a 1 in column `firsts[j] + l - 1`."""
    firsts: IndexArray
    starts: IndexArray
    """With `columns` and `values`, a CSR matrix. It is empty if there is no sparse block."""
    columns: CodeArray
    values: FloatArray
    intercept: int
    """The last column."""


@kernel
def product(rows: Rows, first: int, theta: FloatArray, scores: Out[FloatArray]) -> None:
    """scores[i] = Σⱼ Z[first + i, j] θ[j]."""
    for index in range(len(scores)):
        row, score = first + index, theta[rows.intercept]
        for j in range(len(rows.places)):
            score += (rows.numbers[row, j] - rows.centre[j]) * theta[rows.places[j]]
        for j in range(len(rows.firsts)):
            if rows.codes[row, j] > 0:
                score += theta[rows.firsts[j] + rows.codes[row, j] - 1]
        if len(rows.starts):
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                score += rows.values[entry] * theta[rows.columns[entry]]
        scores[index] = score


@inlined
def _add_row(rows: Rows, row: int, weight: float, sums: FloatArray) -> None:
    sums[rows.intercept] += weight
    for j in range(len(rows.places)):
        sums[rows.places[j]] += weight * (rows.numbers[row, j] - rows.centre[j])
    for j in range(len(rows.firsts)):
        if rows.codes[row, j] > 0:
            sums[rows.firsts[j] + rows.codes[row, j] - 1] += weight
    if len(rows.starts):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            sums[rows.columns[entry]] += weight * rows.values[entry]


@kernel
def add_rows(rows: Rows, first: int, weights: FloatArray, sums: Out[FloatArray]) -> None:
    """sums[j] += Σᵢ weights[i] Z[first + i, j]."""
    for index in range(len(weights)):
        _add_row(rows, first + index, weights[index], sums)


@inlined
def _collect(column: int, sums: FloatArray, found: IndexArray, values: FloatArray, n: int) -> int:
    """Move `sums[column]`, unless it is 0, to the end of the first `n` of `found` and `values`."""
    found[n], values[n] = column, sums[column]
    sums[column] = 0.0
    return n + (values[n] != 0.0)


@kernel
def add_squares(
    rows: Rows,
    bounds: IndexArray,
    weights: FloatArray,
    factors: FloatArray,
    extras: FloatArray,
    sums: Out[FloatArray],
    found: Out[IndexArray],
    values: Out[FloatArray],
    gram: Out[FloatArray],
) -> None:
    """Add Σₜ factors[t] zₜzₜᵀ to `gram`, or only its diagonal if `gram` has one row.

    zₜ is Σᵢ weights[i − bounds[0]] Z[i] over the rows from `bounds[t]` to `bounds[t + 1]`, followed
    by `extras[t]`. `sums` must be zeros, and is left so. It, `found` and `values` are working space
    of one more than zₜ's length.
    """
    for term in range(len(factors)):
        start, stop = bounds[term], bounds[term + 1]
        for row in range(start, stop):
            _add_row(rows, row, weights[row - bounds[0]], sums)
        sums[rows.intercept + 1] = extras[term]
        count = _collect(rows.intercept, sums, found, values, 0)
        count = _collect(rows.intercept + 1, sums, found, values, count)
        for j in range(len(rows.places)):
            count = _collect(rows.places[j], sums, found, values, count)
        for row in range(start, stop):
            for j in range(len(rows.firsts)):
                if rows.codes[row, j] > 0:
                    column = rows.firsts[j] + rows.codes[row, j] - 1
                    count = _collect(column, sums, found, values, count)
        if len(rows.starts):
            for entry in range(rows.starts[start], rows.starts[stop]):
                count = _collect(rows.columns[entry], sums, found, values, count)
        for a in range(count):
            scaled = factors[term] * values[a]
            if len(gram) == 1:
                gram[0, found[a]] += scaled * values[a]
            else:
                for b in range(count):
                    gram[found[a], found[b]] += scaled * values[b]
