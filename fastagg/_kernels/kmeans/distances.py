"""The squared distances from some points to a wide vector's worth of centres."""

from typing import NamedTuple

import numpy as np

from fastagg._kernels.compiler import subkernel
from fastagg._kernels.vectors import (
    NARROW,
    WIDE,
    choose,
    narrow,
    narrow_of,
    store,
    total,
    wide,
    wide_of,
)
from fastagg._utils.types import IndexArray, SingleArray

TILE = 4


class Product(NamedTuple):
    """The work space of `measure_distances`."""

    columns: SingleArray  # The centres, transposed.
    tile: SingleArray


@subkernel
def measure_distances(
    points: SingleArray,
    rows: IndexArray,
    centres: SingleArray,
    sizes: IndexArray,
    anchor: int,
    product: Product,
    distances: SingleArray,
) -> None:
    """A matrix product, about centre `anchor` to keep its digits. One of size 0 is at infinity."""
    columns, tile, width = product.columns, product.tile, points.shape[1]
    live = 0
    for centre in range(WIDE - 1):
        if sizes[centre]:
            live |= 1 << centre
            for column in range(width):
                columns[column, centre] = centres[anchor, column] - centres[centre, column]
    norms = wide_of(0.0)
    for column in range(width):
        entries = choose(live, wide(columns, column, 0), wide_of(0.0))
        norms = norms + entries * entries
        store(columns, column, 0, entries + entries)
    norms = choose(live, norms, wide_of(np.inf))

    for first in range(0, len(rows), TILE):
        for offset in range(TILE):
            row, squares = rows[min(first + offset, len(rows) - 1)], narrow_of(0.0)
            for column in range(0, width, NARROW):
                centred = narrow(points, row, column) - narrow(centres, anchor, column)
                store(tile, offset, column, centred)
                squares = squares + centred * centred
            tile[offset, width] = total(squares)
        one, two = norms + tile[0, width], norms + tile[1, width]
        three, four = norms + tile[2, width], norms + tile[3, width]
        for column in range(width):
            entries = wide(columns, column, 0)
            one, two = one + entries * tile[0, column], two + entries * tile[1, column]
            three, four = three + entries * tile[2, column], four + entries * tile[3, column]
        store(distances, first, 0, one)
        store(distances, first + 1, 0, two)
        store(distances, first + 2, 0, three)
        store(distances, first + 3, 0, four)
