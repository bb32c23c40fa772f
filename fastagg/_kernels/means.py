"""Passes over a column that add up each bag's values."""

import numpy as np

from fastagg._kernels.compiler import kernel
from fastagg._kernels.vectors import prefetch
from fastagg._utils.types import FloatArray, IndexArray, Out

_AHEAD = 32


@kernel
def add_labels(values: FloatArray, ids: IndexArray, tallies: Out[FloatArray]) -> None:
    """Add values to their bags' tallies, which start as (0, ∞).

    A tally is the bag's sum, and its one value: NaN once it has two.
    """
    for row in range(len(values)):
        if row + _AHEAD < len(values):
            prefetch(tallies, ids[row + _AHEAD], 0)
        bag, value = np.uint64(ids[row]), values[row]
        tallies[bag, 0] += value
        is_alike = (tallies[bag, 1] == value) | (tallies[bag, 1] == np.inf)
        tallies[bag, 1] = value if is_alike else np.nan


@kernel
def add_offsets(values: FloatArray, origin: float, ids: IndexArray, sums: Out[FloatArray]) -> None:
    """Add each value less `origin` to its bag's sum, which stays in a register along a run."""
    row, end = np.uint64(0), np.uint64(len(values))
    while row < end:
        bag, run = ids[row], 0.0
        while row < end and ids[row] == bag:
            run, row = run + (values[row] - origin), row + np.uint64(1)
        sums[bag] += run
