"""One pass over rows for a loss, its gradient and its curvature: `_models/losses.py`, fused.

A *tile* has a row for each term of the loss: the term's gradient direction times the root of its
curvature, and last its residual on the matching scale. So the tile's Gram matrix holds both the
Hessian and the gradient, and least squares on the tile is a Newton step.

Features are measured from `origin`. If `theta` is longer than `origin`, it ends in the intercept.
"""

import numpy as np

from fastagg._kernels.compiler import inlined, kernel
from fastagg._kernels.vectors import NARROW, narrow, prefetch, store, total
from fastagg._utils.types import FloatArray, IndexArray, Out

GAUSSIAN, BINOMIAL, POISSON = range(3)

_AHEAD = 12
_TINY = 1e-280


@inlined
def _predictor(row: FloatArray, origin: FloatArray, theta: FloatArray) -> float:
    blocked, predictor = len(origin) // NARROW * NARROW, 0.0
    if blocked:
        terms = (narrow(row, 0, 0) - narrow(origin, 0, 0)) * narrow(theta, 0, 0)
        for column in range(NARROW, blocked, NARROW):
            centred = narrow(row, column, 0) - narrow(origin, column, 0)
            terms = terms + centred * narrow(theta, column, 0)
        predictor = total(terms)
    for column in range(blocked, len(origin)):
        predictor += (row[column] - origin[column]) * theta[column]
    return predictor + (theta[-1] if len(theta) > len(origin) else 0.0)


@inlined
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
    gradients: bool,
    tile: Out[FloatArray],
) -> float:
    """Fill the tile for one term a row, and return the deviance less a constant.

    For `gradients`, the tile's rows are the terms' gradients instead, with a spare last column.
    """
    deviance, blocked = 0.0, len(origin) // NARROW * NARROW
    chances = 1.0  # A product of many takes one logarithm.
    for index in range(len(rows)):
        _fetch(rows, index + _AHEAD)  # A prefetch past the end is harmless.
        row, label, weight, term = rows[index], labels[index], weights[index], tile[index]
        predictor = _predictor(row, origin, theta)
        residual, variance = label - predictor, 1.0
        if family == GAUSSIAN:
            deviance += weight * residual * residual
        else:
            mean, complement = _response(predictor, family)
            residual, variance = label - mean, max(mean * complement, _TINY)
            if family == BINOMIAL:
                residual = label * complement - (1.0 - label) * mean
                chance, mean = max(mean, complement), max(predictor, 0.0)
                if weight == 1.0 and chances > _TINY:
                    chances *= chance
                else:
                    deviance -= 2.0 * (weight * np.log(chance) + np.log(chances))
                    chances = 1.0
            deviance += 2.0 * weight * (mean - label * predictor)
        factor = weight * residual if gradients else np.sqrt(weight * variance)
        for column in range(0, blocked, NARROW):
            store(term, column, 0, (narrow(row, column, 0) - narrow(origin, column, 0)) * factor)
        for column in range(blocked, len(origin)):
            term[column] = factor * (row[column] - origin[column])
        term[len(origin)] = factor
        term[len(theta)] = 1.0 if gradients else weight * residual / factor
    return deviance - 2.0 * np.log(chances)


@inlined
def _fetch(X: FloatArray, row: int) -> None:
    for column in range(0, min(X.shape[1], 64), 8):
        prefetch(X, row, column)
    prefetch(X, row, X.shape[1] - 1)


@inlined
def _add_row(sums: FloatArray, weight: float, row: FloatArray, origin: FloatArray) -> None:
    """Add a weighted row, and the weight itself if `sums` has room for an intercept."""
    blocked = len(origin) // NARROW * NARROW
    for column in range(0, blocked, NARROW):
        centred = narrow(row, column, 0) - narrow(origin, column, 0)
        store(sums, column, 0, narrow(sums, column, 0) + centred * weight)
    for column in range(blocked, len(origin)):
        sums[column] += weight * (row[column] - origin[column])
    if len(sums) > len(origin):
        sums[len(origin)] += weight


@kernel
def add_to_bags(
    rows: FloatArray,
    ids: IndexArray,
    first: int,
    shift: int,
    origin: FloatArray,
    by_bag: FloatArray,
    theta: FloatArray,
    family: int,
    sums: Out[FloatArray],
    mine: Out[IndexArray],
) -> None:
    """Add each row to its bag's sum, times `by_bag` less its prediction, if there is a `theta`.

    `sums` is for every bag whose id is a multiple of 2**`shift`, from the `first` such on.
    Threads that take different bags add each bag's rows in the same order, however many they are.
    """
    count = 0
    for row in range(len(rows)):
        mine[count] = row
        in_range = np.uint64((ids[row] >> shift) - first) < np.uint64(len(sums))
        count += in_range & (ids[row] & ((1 << shift) - 1) == 0)
    for place in range(count):
        if place + _AHEAD < count:
            prefetch(by_bag, ids[mine[place + _AHEAD]], 0)
            _fetch(rows, mine[place + _AHEAD])
            _fetch(sums, (ids[mine[place + _AHEAD]] >> shift) - first)
        row, bag = rows[mine[place]], ids[mine[place]]
        weight = by_bag[bag]
        if len(theta):
            mean = _predictor(row, origin, theta)
            weight -= mean if family == GAUSSIAN else _response(mean, family)[0]
        _add_row(sums[(bag >> shift) - first], weight, row, origin)


@kernel
def mean_predictions(
    X: FloatArray,
    order: IndexArray,
    sizes: IndexArray,
    origin: FloatArray,
    theta: FloatArray,
    family: int,
    slopes: Out[FloatArray],
    means: Out[FloatArray],
) -> None:
    """Each bag's mean `_response`, and the gradient of its mean prediction, added to `slopes`.

    The bags are consecutive runs of `order`.
    """
    place = 0
    for bag in range(len(sizes)):
        share, mean_sum, complement_sum = 1.0 / sizes[bag], 0.0, 0.0
        for _ in range(sizes[bag]):
            if place + _AHEAD < len(order):
                _fetch(X, order[place + _AHEAD])
            row, place = X[order[place]], place + 1
            mean, complement = _response(_predictor(row, origin, theta), family)
            mean_sum, complement_sum = mean_sum + mean, complement_sum + complement
            _add_row(slopes[bag], share * mean * complement, row, origin)
        means[bag, 0] = mean_sum * share + _TINY
        means[bag, 1] = complement_sum * share + _TINY
