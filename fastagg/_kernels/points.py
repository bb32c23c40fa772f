"""What the clustering kernels all do to points: float32 rows, padded to whole narrow vectors."""

import numpy as np

from fastagg._kernels.compiler import signed, subkernel
from fastagg._kernels.vectors import NARROW, narrow, narrow_of, prefetch, store, total
from fastagg._utils.types import SingleArray

AHEAD = 12
"""How many rows ahead of its work a loop over scattered rows fetches."""


@subkernel
def fetch(points: SingleArray, row: int) -> None:
    for column in range(0, min(points.shape[1], 128), 16):
        prefetch(points, row, column)


@subkernel
def squared_distance(points: SingleArray, row: int, others: SingleArray, other: int) -> float:
    squares = narrow_of(0.0)
    for column in range(0, points.shape[1], NARROW):
        gap = narrow(points, row, column) - narrow(others, other, column)
        squares = squares + gap * gap
    return total(squares)


@subkernel
def add_difference(
    targets: SingleArray,
    target: int,
    weight: float,
    points: SingleArray,
    row: int,
    others: SingleArray,
    other: int,
) -> None:
    """`targets[target] += weight * (points[row] - others[other])`."""
    for column in range(0, points.shape[1], NARROW):
        gap = narrow(points, row, column) - narrow(others, other, column)
        store(targets, target, column, narrow(targets, target, column) + gap * weight)


@subkernel
def copy_point(targets: SingleArray, target: int, points: SingleArray, row: int) -> None:
    for column in range(0, points.shape[1], NARROW):
        store(targets, target, column, narrow(points, row, column))


@subkernel
def scramble(state: int) -> int:
    """The next state of a linear congruential generator, of which `draw` reads the high bits."""
    return signed(state) * 6364136223846793005 + 1442695040888963407


@subkernel
def draw(state: int, count: int) -> int:
    """A number in `range(count)`, for `count` up to 2³²."""
    high = np.uint64(state) >> np.uint64(32)
    return signed((high * np.uint64(count)) >> np.uint64(32))
