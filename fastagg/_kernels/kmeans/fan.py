"""Plain k-means with a few dozen centres and no limit on sizes, for the top of a tree.

Here a lane is a row, so the nearest centre is found with no step across lanes.
"""

from typing import NamedTuple

import numpy as np

from fastagg._kernels.compiler import kernel, signed, subkernel
from fastagg._kernels.kmeans.tree import ROW_MASK
from fastagg._kernels.points import AHEAD, add_difference, copy_point, draw, fetch, scramble
from fastagg._kernels.vectors import WIDE, below, choose, store, wide, wide_of
from fastagg._utils.types import IndexArray, Out, SingleArray

_CELL_SHIFT = 56
# The rows of a tile that follow its columns.
LANE_ROWS = 4
_HALF_NORMS, _SQUARES, _GAPS, _NEAREST = range(-LANE_ROWS, 0)


class Cells(NamedTuple):
    origin: SingleArray  # One row, amid the points, from which they keep their digits.
    centres: SingleArray  # From the origin. There is room for `WIDE`.
    n_cells: int


@subkernel
def _measure_norms(cells: Cells, tile: SingleArray) -> None:
    store(tile, len(tile) + _HALF_NORMS, 0, wide_of(np.inf))
    for cell in range(cells.n_cells):
        squares = 0.0
        for value in cells.centres[cell]:
            squares += value * value
        tile[_HALF_NORMS, cell] = squares / 2


@subkernel
def _find(points: SingleArray, rows: IndexArray, cells: Cells, tile: SingleArray) -> None:
    """For the first `WIDE` of `rows`: squared distances from the origin and the nearest centre."""
    width, centres, origin = points.shape[1], cells.centres, cells.origin
    for lane in range(min(WIDE, len(rows))):
        if lane + WIDE < len(rows):
            fetch(points, rows[lane + WIDE])
        point = points[rows[lane]]
        for column in range(width):
            tile[column, lane] = point[column]
    squares, best, nearest = wide_of(0.0), wide_of(np.inf), wide_of(0.0)
    for column in range(width):
        entries = wide(tile, column, 0) - origin[0, column]
        squares = squares + entries * entries
        store(tile, column, 0, entries)
    for cell in range(0, cells.n_cells, 4):
        norms = tile[_HALF_NORMS, cell:]
        one, two = wide_of(norms[0]), wide_of(norms[1])
        three, four = wide_of(norms[2]), wide_of(norms[3])
        for column in range(width):
            entries = wide(tile, column, 0)
            one = one - entries * centres[cell, column]
            two = two - entries * centres[cell + 1, column]
            three = three - entries * centres[cell + 2, column]
            four = four - entries * centres[cell + 3, column]
        for offset, scores in enumerate((one, two, three, four)):
            better = below(scores, best)
            best, nearest = choose(better, scores, best), choose(better, cell + offset, nearest)
    store(tile, len(tile) + _SQUARES, 0, squares)
    store(tile, len(tile) + _GAPS, 0, squares + best + best)
    store(tile, len(tile) + _NEAREST, 0, nearest)


@kernel
def learn_cells(
    points: SingleArray,
    rows: Out[IndexArray],
    n_samples: int,
    steps: int,
    seed: int,
    cells: Out[Cells],
    tile: Out[SingleArray],
    sums: Out[SingleArray],
    counts: Out[IndexArray],
) -> float:
    """Take Lloyd's steps on a sample of `rows`, which is moved to their front.

    Return the share of its variance that was left within the cells at the last step.
    """
    origin, centres, state, zero = cells.origin, cells.centres, scramble(seed), signed(0)
    for sample in range(n_samples):
        state = scramble(state)
        other = sample + draw(state, len(rows) - sample)
        rows[sample], rows[other] = rows[other], rows[sample]
    copy_point(origin, zero, points, rows[0])
    for sample in range(1, min(n_samples, 256)):
        fetch(points, rows[min(sample + AHEAD, n_samples - 1)])
        add_difference(origin, zero, 1.0 / (sample + 1), points, rows[sample], origin, zero)
    centres[:] = 0.0
    for cell in range(cells.n_cells):
        add_difference(centres, cell, 0.5, points, rows[cell], origin, zero)
    cost = variance = 0.0
    for _ in range(steps):
        _measure_norms(cells, tile)
        sums[:], counts[:], cost, variance = 0.0, 0, 0.0, 0.0
        for start in range(0, n_samples, WIDE):
            some = rows[start:n_samples]
            _find(points, some, cells, tile)
            for lane in range(min(WIDE, len(some))):
                cell = signed(tile[_NEAREST, lane])
                add_difference(sums, cell, 1.0, points, some[lane], origin, zero)
                counts[cell] += 1
                cost, variance = cost + tile[_GAPS, lane], variance + tile[_SQUARES, lane]
        for cell in range(cells.n_cells):
            for column in range(points.shape[1] if counts[cell] else 0):
                centres[cell, column] = sums[cell, column] / counts[cell]
    return cost / variance


@kernel
def find_cells(
    points: SingleArray,
    rows: IndexArray,
    cells: Cells,
    tile: Out[SingleArray],
    words: Out[IndexArray],
) -> None:
    """Give each row a word that sorts by its nearest centre and then by its distance from that."""
    _measure_norms(cells, tile)
    for start in range(0, len(rows), WIDE):
        some, found = rows[start:], words[start:]
        _find(points, some, cells, tile)
        for lane in range(min(WIDE, len(some))):
            bits = signed(np.float32(abs(tile[_GAPS, lane])).view(np.int32))
            found[lane] = signed(tile[_NEAREST, lane]) << _CELL_SHIFT | bits >> 7 << 32 | some[lane]


@kernel
def fill_cells(
    words: IndexArray, bounds: IndexArray, rows: Out[IndexArray], edges: Out[IndexArray]
) -> int:
    """Put the rows of the sorted `words` in cells of whole leaves, and return how many there are.

    Cell c has the leaves from `edges[c]` to `edges[c + 1]`. Each cell's farthest rows, which would
    not fill a leaf, make one more cell together.
    """
    n_cells, leaf, start, spare, edges[0] = 0, 0, 0, len(rows), 0
    while start < len(words):
        stop, place = start + 1, bounds[leaf] - bounds[0]
        while stop < len(words) and words[stop] >> _CELL_SHIFT == words[start] >> _CELL_SHIFT:
            stop += 1
        end = bounds[leaf] + stop - start
        while leaf + 1 < len(bounds) and bounds[leaf + 1] <= end:
            leaf += 1
        n_left = end - bounds[leaf]
        for word in words[start : stop - n_left]:
            rows[place], place = word & ROW_MASK, place + 1
        for word in words[stop - n_left : stop]:
            rows[spare - 1], spare = word & ROW_MASK, spare - 1
        n_cells += leaf > edges[n_cells]
        edges[n_cells], start = leaf, stop
    n_cells += leaf + 1 < len(bounds)
    edges[n_cells] = len(bounds) - 1
    return n_cells
