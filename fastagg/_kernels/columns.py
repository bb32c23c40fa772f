"""Passes over the columns of a chunk of features."""

from fastagg._kernels.compiler import kernel
from fastagg._kernels.vectors import prefetch
from fastagg._utils.types import FloatArray, IndexArray, Out

_AHEAD = 16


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
