"""Cutting large sets of points dozens of ways at once.

Where points spread in many directions, one cut into 63 cells removes more of their variance than
six halvings do, and is quicker. Where they spread in few it gains nothing, and is not made.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastagg._bags.orders import merged
from fastagg._kernels.kmeans.block import MOST_BAGS
from fastagg._kernels.kmeans.fan import CELL_SHIFT, find_cells
from fastagg._kernels.kmeans.tree import ROW_MASK
from fastagg._kernels.vectors import WIDE
from fastagg._strategies.kmeans.points import aligned, product_space
from fastagg._utils.threads import chunks, parallel_map
from fastagg._utils.types import IndexArray, SingleArray

_FEWEST_CELLS, _FEWEST_DIRECTIONS = 12, 10.0
_SAMPLES_A_CELL, _STEPS = 48, 3


class Fanned(NamedTuple):
    edges: IndexArray
    """The first leaf of each cell, and the end of the last."""
    lead: float
    """About how many of Lloyd's rounds the cells are worth, summed over their rows."""


def fan_out(
    points: SingleArray,
    rows: IndexArray,
    bounds: IndexArray,
    firsts: IndexArray,
    leaves_a_cell: int,
    rng: np.random.Generator,
    threads: int,
) -> Fanned:
    """Reorder `rows` within the groups of `sort_into_leaves`, into smaller groups of neighbours."""
    seed, nodes, lead = int(rng.integers(2**62)), _pairs(firsts), 0.0

    def cut(threads: int, node: IndexArray) -> Fanned:
        edges, own = bounds[node[0] : node[1] + 1], np.random.default_rng([seed, *node])
        n_cells, some = (
            min(MOST_BAGS, (len(edges) - 1) // leaves_a_cell),
            rows[edges[0] : edges[-1]],
        )
        found = _Cells(points, some, n_cells, own).sort(some, edges - edges[0], threads)
        return Fanned(node[0] + found.edges, found.lead)

    while len(nodes := nodes[nodes[:, 1] - nodes[:, 0] >= _FEWEST_CELLS * leaves_a_cell]):
        cuts = parallel_map(partial(cut, max(1, threads // len(nodes))), list(nodes), threads)
        firsts = merged(firsts, *(each.edges for each in cuts))
        nodes = np.concatenate([_pairs(each.edges) for each in cuts])
        lead += sum(each.lead for each in cuts)
    return Fanned(firsts, lead)


def _pairs(edges: IndexArray) -> IndexArray:
    return np.column_stack([edges[:-1], edges[1:]])


class _Cells:
    """Centres that are learnt from a sample of some rows."""

    def __init__(
        self, points: SingleArray, rows: IndexArray, n_cells: int, rng: np.random.Generator
    ) -> None:
        n_samples = max(_SAMPLES_A_CELL * n_cells, min(len(rows) // 32, 2**14))
        sample = rng.choice(rows, min(n_samples, len(rows)), replace=False)
        self.points, self.centres = points, aligned(WIDE, points.shape[1])
        self.sizes, words = (np.arange(WIDE) < n_cells).astype(np.int64), np.empty_like(sample)
        some = points[sample[:512]]
        mean, variance = some.mean(axis=0), some.var(axis=0, dtype=np.float64).sum()
        self.centres[:n_cells] = (mean + some[:n_cells]) / 2
        for _ in range(_STEPS):
            pulls = aligned(WIDE, points.shape[1])
            cost = self._find(sample, words, pulls) / len(sample)
            counts = np.bincount(words >> CELL_SHIFT, minlength=WIDE)
            self.centres += pulls / np.maximum(counts, 1)[:, None]
        # In d directions, c cells leave about c^(-2/d) of the variance.
        left = min(cost / variance, 0.99) if cost > 0 and variance > 0 else 1e-9
        directions = -2 * math.log(n_cells) / math.log(left)
        self.lead = min((directions - _FEWEST_DIRECTIONS) / 8, 2.0) * math.log(n_cells, MOST_BAGS)

    def sort(self, rows: IndexArray, bounds: IndexArray, threads: int) -> Fanned:
        """Sort `rows` into cells of whole leaves, if that pays, and else return no cells.

        Each cell's farthest rows, which would not fill a leaf, make one more cell together.
        """
        n_leaves, words, edges = len(bounds) - 1, np.empty_like(rows), np.zeros(WIDE, np.int64)
        if self.lead <= 0:
            return Fanned(edges[:1], 0.0)
        parts = chunks(len(rows), 2**16)
        parallel_map(
            lambda some: self._find(rows[some], words[some], self.centres[:0]), parts, threads
        )
        words.sort()
        starts = words.searchsorted(np.arange(WIDE) << CELL_SHIFT)
        for cell, size in enumerate(np.diff(starts)):
            edges[cell + 1] = bounds.searchsorted(bounds[edges[cell]] + size, "right") - 1
        if 2 * np.diff(edges, append=n_leaves).max() > n_leaves:
            return Fanned(edges[:1], 0.0)
        ends = starts[:-1] + np.diff(bounds[edges])
        runs = [*zip(starts[:-1], ends, strict=True), *zip(ends, starts[1:], strict=True)]
        np.concatenate([words[start:stop] for start, stop in runs], out=rows)
        rows &= ROW_MASK
        return Fanned(merged(edges, np.array([n_leaves])), self.lead * len(rows))

    def _find(self, rows: IndexArray, words: IndexArray, pulls: SingleArray) -> float:
        work = product_space(self.points.shape[1]), aligned(132, WIDE)
        return find_cells(self.points, rows, self.centres, self.sizes, *work, pulls, words)
