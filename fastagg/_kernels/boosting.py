"""The bag loss as a function of one raw score a row, for learners that are not ours.

Three passes: rows add their means to their bags, each bag works out its loss and two factors, and
rows read their derivatives back. `_models/losses.py` holds the definition.
"""

import numpy as np

from fastagg._kernels.compiler import inlined, kernel
from fastagg._kernels.losses import BINOMIAL, GAUSSIAN
from fastagg._utils.types import FloatArray, IndexArray, Out

_TINY = 1e-280


@inlined
def _mean(value: float, family: int) -> tuple[float, float]:
    """The mean and its complement, from a Gaussian score or else from exp(score)."""
    if family != BINOMIAL:
        return value, 1.0
    complement = 1.0 / (1.0 + value)
    return value * complement, complement


@kernel
def add_means(values: FloatArray, ids: IndexArray, family: int, sums: Out[FloatArray]) -> None:
    """Add each row's mean, complement and slope to the first three of its bag's `sums` (m, 4)."""
    for row in range(len(ids)):
        bag, (mean, complement) = np.uint64(ids[row]), _mean(values[row], family)
        sums[bag, 0] += mean
        sums[bag, 1] += complement
        sums[bag, 2] += 1.0 if family == GAUSSIAN else mean * complement


@kernel
def settle_bags(
    sizes: IndexArray, labels: FloatArray, shifts: FloatArray, family: int, sums: Out[FloatArray]
) -> None:
    """Replace each bag's sums by what a row's slope is multiplied by for the gradient and for the
    curvature, and then its shifted mean and complement.

    The variance function is taken at means that are moved away from their limits by `shifts`.
    """
    for bag in range(len(sizes)):
        share, shift = 1.0 / sizes[bag], shifts[bag] + _TINY
        mean, complement, slope = sums[bag, 0] * share, sums[bag, 1] * share, sums[bag, 2] * share
        residual, variance = mean - labels[bag], 1.0
        if family == BINOMIAL:
            residual = mean * (1.0 - labels[bag]) - complement * labels[bag]
            variance = (mean + shift) * (complement + shift)
        elif family != GAUSSIAN:
            variance = mean + shift
        sums[bag, 0], sums[bag, 1] = residual / variance, slope / variance
        sums[bag, 2], sums[bag, 3] = mean + shift, complement + shift


@kernel
def row_derivatives(
    values: FloatArray,
    ids: IndexArray,
    family: int,
    factors: FloatArray,
    gradient: Out[FloatArray],
    curvature: Out[FloatArray],
) -> None:
    """Each row's slope times the first two of its bag's `factors` (m, 4)."""
    for row in range(len(ids)):
        bag, (mean, complement) = np.uint64(ids[row]), _mean(values[row], family)
        slope = 1.0 if family == GAUSSIAN else mean * complement
        gradient[row], curvature[row] = slope * factors[bag, 0], slope * factors[bag, 1]
