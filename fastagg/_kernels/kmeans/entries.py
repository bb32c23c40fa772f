"""Rows as numbers beside lists of stored values, and the keys that sort such rows and bags."""

from typing import NamedTuple

import numpy as np

from fastagg._kernels.compiler import inlined, kernel
from fastagg._utils.types import CodeArray, FloatArray, IndexArray, Out, SingleArray

KEYS = 3


class Entries(NamedTuple):
    """A CSR matrix, with each row's columns in rising order. No `values` means that all are 1."""

    starts: IndexArray
    columns: CodeArray
    values: SingleArray


class Seating(NamedTuple):
    """Bag b is the rows `members[b, : sizes[b]]`, and has room for 2k - 1."""

    members: IndexArray
    sizes: IndexArray


@inlined
def value_of(entries: Entries, entry: int) -> float:
    return float(entries.values[entry]) if len(entries.values) else 1.0


@kernel
def append_digits(
    entries: Entries, rows: IndexArray, first: int, count: int, base: int, keys: Out[FloatArray]
) -> None:
    """Append to `keys[i]` `count` columns of `rows[i]` from its `first`, padded by `base - 1`."""
    for index in range(len(rows)):
        start, stop = entries.starts[rows[index]] + first, entries.starts[rows[index] + 1]
        for entry in range(start, start + count):
            digit = entries.columns[entry] if entry < stop else base - 1
            keys[index] = keys[index] * base + digit


@kernel
def survey_bags(
    points: SingleArray,
    entries: Entries,
    bags: Seating,
    first: int,
    odds: FloatArray,
    sums: Out[FloatArray],
    losses: Out[FloatArray],
    keys: Out[IndexArray],
    scores: Out[FloatArray],
) -> None:
    """Add to `losses` (width + q) each column's squares within the bags from `first` on.

    `keys[b]` gets the bag's `KEYS` columns of greatest odds × |sum|. With odds that are weights
    over exponential draws, this is a weighted MinHash. `sums` (width) must be zeros, and is left
    so. `scores` (KEYS + 1) is working space, as is the last of each bag's KEYS + 1 keys.
    """
    width = len(sums)
    for index in range(len(keys)):
        rows = bags.members[first + index, : bags.sizes[first + index]]
        for column in range(points.shape[1]):
            total = squares = 0.0
            for row in rows:
                gap = np.float64(points[row, column] - points[rows[0], column])
                total, squares = total + gap, squares + gap * gap
            losses[width + column] += squares - total * total / len(rows)
        for row in rows:
            for entry in range(entries.starts[row], entries.starts[row + 1]):
                sums[entries.columns[entry]] += value_of(entries, entry)
                losses[entries.columns[entry]] += value_of(entries, entry) ** 2
        for place in range(KEYS):
            keys[index, place], scores[place] = width, 0.0
        for row in rows:
            for entry in range(entries.starts[row], entries.starts[row + 1]):
                column = entries.columns[entry]
                total, sums[column] = sums[column], 0.0
                losses[column] -= total * total / len(rows)
                place, score = KEYS, odds[column] * abs(total)
                while place and scores[place - 1] < score:
                    keys[index, place], scores[place] = keys[index, place - 1], scores[place - 1]
                    place -= 1
                keys[index, place], scores[place] = column, score
