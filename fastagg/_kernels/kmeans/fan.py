"""Plain k-means with a few dozen centres and no limit on sizes, for the top of a tree."""

import numpy as np

from fastagg._kernels.compiler import kernel, signed
from fastagg._kernels.kmeans.distances import TILE, Product, measure_distances
from fastagg._kernels.points import add_difference, fetch
from fastagg._kernels.vectors import at_most, first_lane, smallest, wide
from fastagg._utils.types import IndexArray, Out, SingleArray

CELL_SHIFT = 56


@kernel
def find_cells(
    points: SingleArray,
    rows: IndexArray,
    centres: SingleArray,
    sizes: IndexArray,
    product: Out[Product],
    distances: Out[SingleArray],
    pulls: Out[SingleArray],
    words: Out[IndexArray],
) -> float:
    """Give each row a word that sorts by its nearest centre and then by its distance from that.

    Return the squared distances' sum, and add to `pulls`, if it has rows, each cell's offsets.
    """
    cost, step = 0.0, len(distances) - TILE
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        measure_distances(points, some, centres, sizes, signed(0), product, distances)
        for place in range(len(some)):
            if start + step + place < len(rows):
                fetch(points, rows[start + step + place])
            row, there = some[place], wide(distances, place, 0)
            gap = smallest(there)
            cell = first_lane(at_most(there, gap))
            bits = signed(np.float32(abs(gap)).view(np.int32))
            words[start + place] = cell << CELL_SHIFT | bits >> 7 << 32 | row
            cost += gap
            if len(pulls):
                add_difference(pulls, cell, 1.0, points, row, centres, cell)
    return cost
