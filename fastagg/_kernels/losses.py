"""One pass over rows for a loss, its gradient and its curvature.

A *tile* has a row for each term of the loss: the term's gradient direction times the root of its
curvature, and last its residual on the matching scale. So the tile's Gram matrix holds both the
Hessian and the gradient, and least squares on the tile is a Newton step.

Features are measured from `origin`. If `theta` is longer than `origin`, it ends in the intercept.
"""

import numpy as np

from fastagg._kernels.compiler import kernel, subkernel
from fastagg._kernels.vectors import prefetch
from fastagg._types import FloatArray, IndexArray, Out

GAUSSIAN, BINOMIAL, POISSON = range(3)
CENTROID, SLOPE, SCORE = range(3)
"""What `bag_sums` weighs each row by: 1 / size, the mean's slope / size, or the residual."""

_AHEAD = 8
_TINY = 1e-280


@subkernel
def _predictor(row: FloatArray, origin: FloatArray, theta: FloatArray) -> float:
    # Four running sums, since the compiler may not reorder one.
    one = two = three = four = 0.0
    for start in range(len(origin) // 4):
        at = 4 * start
        one += (row[at] - origin[at]) * theta[at]
        two += (row[at + 1] - origin[at + 1]) * theta[at + 1]
        three += (row[at + 2] - origin[at + 2]) * theta[at + 2]
        four += (row[at + 3] - origin[at + 3]) * theta[at + 3]
    for at in range(len(origin) // 4 * 4, len(origin)):
        one += (row[at] - origin[at]) * theta[at]
    return one + two + three + four + (theta[-1] if len(theta) > len(origin) else 0.0)


@subkernel
def _response(predictor: float, family: int) -> tuple[float, float]:
    """The mean, and what multiplies it to give its variance: 1 − mean, kept exact, or 1."""
    if family == POISSON:
        return np.exp(predictor), 1.0
    odds = np.exp(-abs(predictor))
    likelier = 1.0 / (1.0 + odds)
    return (likelier, odds * likelier) if predictor >= 0 else (odds * likelier, likelier)


@kernel
def row_terms(
    rows: FloatArray,
    origin: FloatArray,
    labels: FloatArray,
    weights: FloatArray,
    theta: FloatArray,
    family: int,
    tile: Out[FloatArray],
) -> float:
    """Fill the tile for one term a row, and return the deviance less a constant."""
    deviance, flat = 0.0, True
    for column in range(len(origin)):
        flat &= theta[column] == 0.0
    for index in range(len(rows)):
        row, label, term = rows[index], labels[index], tile[index]
        if flat:
            predictor = theta[-1] if len(theta) > len(origin) else 0.0
        else:
            predictor = _predictor(row, origin, theta)
        residual, variance = label - predictor, 1.0
        if family == GAUSSIAN:
            deviance += weights[index] * residual * residual
        else:
            mean, rest = _response(predictor, family)
            residual, variance = label - mean, max(mean * rest, _TINY)
            if family == BINOMIAL:
                residual = label * rest - (1.0 - label) * mean
                mean = max(predictor, 0.0) - np.log(max(mean, rest))
            deviance += 2.0 * weights[index] * (mean - label * predictor)
        root = np.sqrt(weights[index] * variance)
        for column in range(len(origin)):
            term[column] = root * (row[column] - origin[column])
        term[len(origin)] = root
        term[len(theta)] = weights[index] * residual / root
    return deviance


@kernel
def bag_sums(
    X: FloatArray,
    order: IndexArray,
    sizes: IndexArray,
    origin: FloatArray,
    labels: FloatArray,
    theta: FloatArray,
    family: int,
    kind: int,
    sums: Out[FloatArray],
    means: Out[FloatArray],
) -> None:
    """Add up each bag's rows, and a column of ones if `sums` has room, weighted as `kind` says.

    The bags are consecutive runs of `order`. For SLOPE, `means` gets each bag's mean `_response`.
    """
    place, width = 0, len(origin)
    for bag in range(len(sizes)):
        total, share = sums[bag], 1.0 / sizes[bag]
        for column in range(len(total)):
            total[column] = 0.0
        all_weights = all_means = all_rests = 0.0
        for _ in range(sizes[bag]):
            if place + _AHEAD < len(order):
                for column in range(0, min(width, 64) + 7, 8):
                    prefetch(X, order[place + _AHEAD], column)
            row, weight = X[order[place]], share
            place += 1
            if kind != CENTROID:
                mean, rest = _predictor(row, origin, theta), 1.0
                if family != GAUSSIAN:
                    mean, rest = _response(mean, family)
                weight = labels[bag] - mean if kind == SCORE else share * mean * rest
                all_means, all_rests = all_means + mean, all_rests + rest
            all_weights += weight
            for column in range(width):
                total[column] += weight * (row[column] - origin[column])
        if len(total) > width:
            total[width] = all_weights
        if kind == SLOPE:
            means[bag, 0], means[bag, 1] = all_means * share + _TINY, all_rests * share + _TINY
