"""Sending rows down a tree of cuts to their partitions.

A node holds a range of partitions and halves it. It is known by the first partition of its upper
half, which no other node shares.
"""

from typing import Any, NamedTuple

import numpy as np

from fastagg._kernels.compiler import inlined, kernel, signed
from fastagg._kernels.vectors import NARROW, narrow, total
from fastagg._utils.types import CodeArray, FloatArray, IndexArray, Out

_BLOCK = 256


class Cuts(NamedTuple):
    directions: FloatArray
    thresholds: FloatArray
    tied_below: FloatArray
    """The share of the rows on the threshold that go to the lower half."""


@inlined
def _along(points: FloatArray, row: int, directions: FloatArray, node: Any) -> float:
    """A dot product under which equal rows tie exactly, as they need not under BLAS."""
    value, whole = 0.0, points.shape[1] // NARROW * NARROW
    for column in range(0, whole, NARROW):
        value += total(narrow(points, row, column) * narrow(directions, node, column))
    for column in range(whole, points.shape[1]):
        value += points[row, np.uint64(column)] * directions[node, np.uint64(column)]
    return value


@kernel
def project(points: FloatArray, cuts: Cuts, node: int, values: Out[FloatArray]) -> None:
    for row in range(len(points)):
        values[row] = _along(points, row, cuts.directions, node)


@kernel
def level_keys(
    codes: CodeArray, firsts: IndexArray, ranks: IndexArray, depth: int, keys: Out[FloatArray]
) -> None:
    """Make each row's `depth` least ranks the digits of its key, the least first.

    Code c of column j has the rank `ranks[firsts[j] + c]`, and no two have the same.
    """
    for row in range(len(codes)):
        key, last = 0.0, -1
        for _ in range(depth):
            least = len(ranks)
            for column in range(codes.shape[1]):
                rank = ranks[firsts[column] + codes[row, column]]
                least = min(least, rank if rank > last else len(ranks))
            key, last = key * len(ranks) + least, least
        keys[row] = key


@kernel
def descend(
    points: FloatArray,
    cuts: Cuts,
    counts: Out[IndexArray],
    ties: Out[FloatArray],
    parts: Out[IndexArray],
) -> None:
    """Move each row on to one of the `counts` partitions that begin at its entry in `parts`.

    Its number in [0, 1) from `ties` breaks all its ties, and is stretched back after each. A block
    of rows takes a step before any takes the next, so that none waits for its own last sum.
    """
    most = 1
    for count in counts:
        most = max(most, count)
    for first in range(0, len(points), _BLOCK):
        left = most
        while left > 1:
            left = (left + 1) >> 1
            for row in range(np.uint64(first), np.uint64(min(first + _BLOCK, len(points)))):
                count = counts[row]
                if count > 1:
                    node = np.uint64(parts[row] + (count >> 1))
                    value = _along(points, row, cuts.directions, node)
                    upper = value > cuts.thresholds[node]
                    if value == cuts.thresholds[node]:
                        tie, share = ties[row], cuts.tied_below[node]
                        upper = tie >= share
                        ties[row] = (tie - share) / (1.0 - share) if upper else tie / share
                    parts[row] += -signed(upper) & (count >> 1)
                    counts[row] = (count + upper) >> 1
