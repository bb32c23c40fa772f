"""Passes over the columns of a chunk of features."""

import numpy as np

from fastagg._kernels.compiler import kernel
from fastagg._kernels.vectors import (
    NARROW,
    at_most,
    below,
    choose,
    narrow,
    prefetch,
    smallest,
    store,
    total,
)
from fastagg._utils.types import FloatArray, IndexArray, Out, SingleArray

_AHEAD = 16


@kernel
def powers(
    values: FloatArray, origin: float, factor: float
) -> tuple[float, float, float, float, float]:
    """Of the values that are not NaN, among `NARROW` or more: their count, least and greatest, and
    the means of `(values - origin) * factor` and of its square.
    """
    counts = sums = squares = zeros = choose(-1, 0.0, narrow(values, 0, 0))
    lows, highs = zeros + np.inf, zeros - np.inf
    for start in range(0, len(values), NARROW):
        first = min(start, len(values) - NARROW)  # The last vector may overlap the one before.
        some = narrow(values, first, 0)
        filled = at_most(some, some) & -1 << start - first
        shares = choose(filled, (some - origin) * factor, zeros)
        counts = counts + choose(filled, 1.0, zeros)
        sums, squares = sums + shares, squares + shares * shares
        lows, highs = choose(below(some, lows), some, lows), choose(below(highs, some), some, highs)
    count = total(counts)
    return (
        count,
        smallest(lows),
        -smallest(highs * -1.0),
        total(sums) / count,
        total(squares) / count,
    )


@kernel
def farthest(rows: FloatArray, origin: FloatArray, reach: Out[FloatArray]) -> None:
    """Raise each `reach` to half its column's greatest distance from `origin`, or make it NaN."""
    for row in range(len(rows)):
        for column in range(len(origin)):
            gap = abs(0.5 * rows[row, column] - 0.5 * origin[column])
            reach[column] = (gap if gap > reach[column] else reach[column]) + 0.0 * gap


@kernel
def standardise(
    rows: FloatArray, origin: FloatArray, factors: FloatArray, result: Out[FloatArray]
) -> None:
    """Write `(rows - origin) * factors` to the first columns of `result`, and 1 to the next."""
    for row in range(len(rows)):
        for column in range(len(origin)):
            result[row, column] = (rows[row, column] - origin[column]) * factors[column]
        result[row, len(origin)] = 1.0


@kernel
def transform(
    rows: FloatArray, origin: FloatArray, matrix: FloatArray, points: Out[SingleArray]
) -> None:
    """Write `(rows - origin) @ matrix` to `points`, whose width is whole narrow vectors."""
    for first in range(0, len(rows), 4):
        last = len(rows) - 1
        one, two, three = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for left in range(0, points.shape[1], NARROW):
            a = b = c = d = narrow(matrix, 0, left) * 0.0
            for column in range(len(origin)):
                part, centre = narrow(matrix, column, left), origin[column]
                a = a + part * (rows[first, column] - centre)
                b = b + part * (rows[one, column] - centre)
                c = c + part * (rows[two, column] - centre)
                d = d + part * (rows[three, column] - centre)
            for row, result in (first, a), (one, b), (two, c), (three, d):
                store(points, row, left, result)


@kernel
def scatter(
    columns: FloatArray, units: FloatArray, places: IndexArray, first: int, X: Out[FloatArray]
) -> None:
    """Write `columns[:, i] / units`, of w values, to `X[places[i], first : first + w]`."""
    for row in range(len(places)):
        if row + _AHEAD < len(places):
            for column in range(0, len(units) + 7, 8):
                prefetch(X, places[row + _AHEAD], first + column)
        target = X[places[row], first:]
        for column in range(len(units)):
            target[column] = columns[column, row] / units[column]
