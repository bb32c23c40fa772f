"""The bag loss as a function of one raw score a row, for learners that are not ours.

Three passes: rows add their means to their bags, each bag works out its loss and factors, and
rows read their derivatives back. Rows reach their bags in no order, so cache misses take the time,
and each family keeps only the columns that it needs. `_models/losses.py` holds the definition.
"""

from typing import Any

import numpy as np

from fastagg._kernels.compiler import inlined, kernel
from fastagg._kernels.losses import BINOMIAL, GAUSSIAN
from fastagg._utils.types import CodeArray, FloatArray, IndexArray, Out, SingleArray

_TINY = 1e-280


@inlined
def _mean(value: float, family: int) -> tuple[float, float]:
    """The mean and its complement, from a Gaussian score or else from exp(score)."""
    if family != BINOMIAL:
        return value, 1.0
    complement = 1.0 / (1.0 + value)
    return value * complement, complement


@kernel
def add_means(values: FloatArray, ids: CodeArray, family: int, sums: Out[FloatArray]) -> None:
    """Add each row's mean to its bag's `sums` (m, 1); if binomial, its complement and slope too."""
    for row in range(len(ids)):
        bag, (mean, complement) = np.uint64(ids[row]), _mean(values[row], family)
        sums[bag, 0] += mean
        if family == BINOMIAL:
            sums[bag, 1] += complement
            sums[bag, 2] += mean * complement


@kernel
def settle_bags(
    sizes: IndexArray,
    labels: FloatArray,
    shifts: FloatArray,
    family: int,
    sums: Out[FloatArray],
    factors: Out[FloatArray],
) -> None:
    """Replace each bag's sums by its shifted mean and, if binomial, complement. Set `factors` to
    what a row's slope is multiplied by for the gradient and, unless Gaussian, for the curvature.

    The variance function is taken at means that are moved away from their limits by `shifts`.
    """
    for bag in range(len(sizes)):
        share, shift, label = 1.0 / sizes[bag], shifts[bag] + _TINY, labels[bag]
        mean = sums[bag, 0] * share
        sums[bag, 0] = mean + shift
        if family == GAUSSIAN:
            factors[bag, 0] = mean - label
            continue
        residual, slope, variance = mean - label, mean, mean + shift
        if family == BINOMIAL:
            complement, slope = sums[bag, 1] * share, sums[bag, 2] * share
            sums[bag, 1] = complement + shift
            residual = mean * (1.0 - label) - complement * label
            variance *= complement + shift
        factors[bag, 0], factors[bag, 1] = residual / variance, slope / variance


@inlined
def _spread(
    values: FloatArray, ids: CodeArray, family: int, factors: FloatArray, out: Out[Any]
) -> None:
    for row in range(len(ids)):
        bag = np.uint64(ids[row])
        if family == GAUSSIAN:
            out[0, row] = factors[bag, 0]
        else:
            mean, complement = _mean(values[row], family)
            slope = mean * complement
            out[0, row], out[1, row] = slope * factors[bag, 0], slope * factors[bag, 1]


@kernel
def row_derivatives(
    values: FloatArray, ids: CodeArray, family: int, factors: FloatArray, out: Out[FloatArray]
) -> None:
    """Each row's slope times each of its bag's `factors`, as the rows of `out`."""
    _spread(values, ids, family, factors, out)


@kernel
def single_derivatives(
    values: FloatArray, ids: CodeArray, family: int, factors: FloatArray, out: Out[SingleArray]
) -> None:
    """`row_derivatives` in single precision, which boosters would otherwise copy them into."""
    _spread(values, ids, family, factors, out)
