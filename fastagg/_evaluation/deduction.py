"""Which labels follow for certain from sums over bags.

Rows that share all their bags form a *cell*, whose sum is one unknown with an interval. Bound
propagation narrows the intervals, and is complete where bags and cells form no cycle. Each
connected component with a cycle is then searched, or solved as a linear system. Two releases of
0s and 1s are a flow in a network, which is solved exactly at any size.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack
from scipy.sparse.csgraph import connected_components, maximum_flow

from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray

_MOST_SEARCHED, _MOST_CANDIDATES = 40, 2**13  # Cells in a component, and its partial solutions.
_MOST_ROUNDS, _MOST_SWEEPS = 20_000, 300
_ROUNDING, _SAME = 1e-13, 1e-7


class Sums(NamedTuple):
    """What one release says: each of its bags' sums lies from `least` to `most`."""

    rows: IndexArray
    """The numbers of this release's rows among those of all releases."""
    ids: IndexArray
    least: FloatArray
    most: FloatArray


class Deduced(NamedTuple):
    is_fixed: np.typing.NDArray[np.bool_]
    hit_limit: bool
    is_consistent: bool


def deduce(n_rows: int, told: list[Sums], low: float, high: float, is_binary: bool) -> Deduced:
    """For labels from `low` to `high`, in a unit that makes them about 1; or else for 0s and 1s."""
    cells = np.zeros(n_rows, np.int64)
    for sums in told:
        cells *= len(sums.least) + 1
        cells[sums.rows] += sums.ids + 1
        cells = np.unique(cells, return_inverse=True)[1]
    sizes = np.bincount(cells).astype(np.float64)
    is_flow = is_binary and len(told) == 2 and all((each.least == each.most).all() for each in told)
    if is_flow and (is_forced := _forced_flows(told, cells)) is not None:
        return Deduced(is_forced[cells], hit_limit=False, is_consistent=True)
    system = _System(told, cells, sizes * low, sizes * high, is_binary)
    system.solve()
    at_an_end = (system.high <= sizes * low + _SAME) | (system.low >= sizes * high - _SAME)
    is_fixed = at_an_end | ((sizes == 1) & ~system.is_open)
    return Deduced(is_fixed[cells], system.hit_limit, system.is_consistent)


def _forced_flows(told: list[Sums], cells: IndexArray) -> np.typing.NDArray[np.bool_] | None:
    """The cells that are all 0s or all 1s in every solution; None if there is no solution.

    A cell carries its 1s from its bag in the first release to its bag in the second, and one more
    node stands for no bag. A full or empty cell can change only on a cycle of the residual graph.
    """
    (first, second), sizes = told, np.bincount(cells)
    supplies = np.concatenate([first.least, -second.least])
    supplies = np.append(supplies, -supplies.sum()).astype(np.int64)
    nodes, source, sink = np.arange(len(supplies)), len(supplies), len(supplies) + 1
    tails, heads = np.full((2, len(sizes)), nodes[-1])
    tails[cells[first.rows]], heads[cells[second.rows]] = first.ids, len(first.least) + second.ids

    def graph(starts: IndexArray, ends: IndexArray, values: Any) -> Any:
        return sparse.csr_matrix((values.astype(np.int32), (starts, ends)), (sink + 1, sink + 1))

    ends = np.where(supplies > 0, source, nodes), np.where(supplies > 0, nodes, sink)
    network = graph(tails, heads, sizes * (tails != heads)) + graph(*ends, np.abs(supplies))
    found = maximum_flow(network, source, sink)
    if found.flow_value < supplies[supplies > 0].sum():
        return None
    flows = np.asarray(found.flow[tails, heads]).ravel()
    residual = graph(tails, heads, flows < sizes) + graph(heads, tails, flows > 0)
    residual.eliminate_zeros()
    names = connected_components(residual, connection="strong")[1]
    return np.asarray(names[tails] != names[heads])


class _System:
    """least ≤ A x ≤ most and low ≤ x ≤ high, where A (bags, cells) is 0 or 1."""

    def __init__(
        self, told: list[Sums], cells: IndexArray, low: FloatArray, high: FloatArray, whole: bool
    ) -> None:
        blocks = [
            sparse.csr_array(
                (np.ones(len(each.ids)), (each.ids, cells[each.rows])), (len(each.least), len(low))
            )
            for each in told
        ]
        self.matrix = sparse.csr_array(sparse.vstack(blocks))
        self.matrix.data[:] = 1.0
        self.bags_of = sparse.csr_array(self.matrix.T)
        self.least = np.concatenate([each.least for each in told])
        self.most = np.concatenate([each.most for each in told])
        self.low, self.high, self.is_whole = low, high, whole
        self.hit_limit, self.is_consistent = False, True

    @property
    def is_open(self) -> np.typing.NDArray[np.bool_]:
        return self.high - self.low > _SAME

    def solve(self) -> None:
        changed = np.arange(len(self.low))
        while len(changed):
            self.hit_limit = False
            self._propagate(changed)
            is_changed = np.zeros(len(self.low), np.bool_)
            for component in self._components():
                is_changed[self._settle(*component)] = True
            changed = np.flatnonzero(is_changed)

    def _propagate(self, changed: IndexArray) -> None:
        """A cell is at most its bag's sum less the least that the others hold, and so at least."""
        work = _MOST_SWEEPS * self.matrix.nnz + 10**7
        for _ in range(_MOST_ROUNDS):
            if not len(bags := np.unique(_entries(self.bags_of, changed)[1])):
                return
            places, cells = _entries(self.matrix, bags)
            low = self.least[bags][places] - _others(self.high[cells], places, np.inf)
            high = self.most[bags][places] - _others(self.low[cells], places, -np.inf)
            changed = self._narrow(cells, low, high)
            if (work := work - len(cells)) < 0:
                break
        self.hit_limit = True

    def _narrow(self, cells: IndexArray, low: FloatArray, high: FloatArray) -> IndexArray:
        """Take these bounds where they are tighter, and return the cells that gained."""
        if not self.is_whole:
            low, high = low - _ROUNDING * np.abs(low), high + _ROUNDING * np.abs(high)
        old_low, old_high = self.low[cells], self.high[cells]
        gains = (low > old_low + _SAME / 10) | (high < old_high - _SAME / 10)
        np.maximum.at(self.low, cells[gains], np.minimum(low, old_high)[gains])
        np.minimum.at(self.high, cells[gains], np.maximum(high, self.low[cells])[gains])
        if (low > self.high[cells] + 100 * _SAME).any() or (
            high < self.low[cells] - 100 * _SAME
        ).any():
            self.is_consistent = False
        return cells[gains & (old_high - old_low > _SAME)]

    def _components(self) -> Iterator[tuple[Any, IndexArray, FloatArray, FloatArray]]:
        """Each with a cycle: its matrix, its open cells, and what its bags leave for those."""
        is_open = self.is_open
        cells, matrix = np.flatnonzero(is_open), self.matrix[:, is_open]
        if not len(cells):
            return
        known = self.matrix[:, ~is_open] @ ((self.low[~is_open] + self.high[~is_open]) / 2)
        graph = sparse.bmat([[None, matrix], [matrix.T, None]])
        _, names = connected_components(graph, directed=False)
        of_bags, of_cells = np.split(names, [matrix.shape[0]])
        n_nodes = np.bincount(names)
        has_cycle = np.bincount(of_bags, np.diff(matrix.indptr), len(n_nodes)) >= n_nodes
        bags, columns = (np.argsort(each, kind="stable") for each in (of_bags, of_cells))
        matrix, of_bags, of_cells = matrix[bags][:, columns], of_bags[bags], of_cells[columns]
        least, most = (self.least - known)[bags], (self.most - known)[bags]
        for name in np.flatnonzero(has_cycle).astype(names.dtype):
            down, across = (
                slice(each.searchsorted(name), each.searchsorted(name, "right"))
                for each in (of_bags, of_cells)
            )
            yield matrix[down, across], cells[columns[across]], least[down], most[down]

    def _settle(
        self, matrix: Any, cells: IndexArray, least: FloatArray, most: FloatArray
    ) -> IndexArray:
        if self.is_whole and len(cells) <= _MOST_SEARCHED:
            found = _solutions(matrix.toarray(), least, most, self.low[cells], self.high[cells])
            if found is not None and len(found):
                return self._narrow(cells, found.min(axis=0), found.max(axis=0))
            self.is_consistent &= found is None
        exact = np.flatnonzero(least == most)
        self.hit_limit |= len(exact) > thresholds().most_solved_bags
        if not 0 < len(exact) <= thresholds().most_solved_bags:
            return cells[:0]
        values, is_determined = _determined(matrix[exact], least[exact])
        if np.abs(matrix[exact] @ values - least[exact]).max() > 100 * _SAME:
            self.is_consistent = False
            return cells[:0]
        values = (np.rint(values) if self.is_whole else values)[is_determined]
        return self._narrow(cells[is_determined], values, values)


def _entries(matrix: Any, rows: IndexArray) -> tuple[IndexArray, IndexArray]:
    """For each entry of these rows: its row's place among them, and its column."""
    starts = matrix.indptr[rows]
    counts = matrix.indptr[rows + 1] - starts
    places = np.repeat(np.arange(len(rows)), counts)
    offsets = (starts - (np.cumsum(counts) - counts))[places]
    return places, matrix.indices[np.arange(len(places)) + offsets]


def _others(values: FloatArray, places: IndexArray, endless: float) -> FloatArray:
    """For each value, the sum of the others at its place. Some may be `endless`."""
    is_endless = values == endless
    finite = np.where(is_endless, 0.0, values)
    sums = np.bincount(places, finite)[places] - finite
    return np.where(np.bincount(places, is_endless)[places] > is_endless, endless, sums)


def _solutions(
    matrix: FloatArray, least: FloatArray, most: FloatArray, low: FloatArray, high: FloatArray
) -> FloatArray | None:
    """All solutions in whole numbers, one cell at a time; None if there are too many."""
    found = np.zeros((1, 0))
    for cell in range(len(low)):
        values, done, rest = np.arange(low[cell], high[cell] + 1), *np.hsplit(matrix, [cell + 1])
        if len(found) * len(values) > _MOST_CANDIDATES:
            return None
        found = np.column_stack([np.repeat(found, len(values), 0), np.tile(values, len(found))])
        sums = found @ done.T
        fits = (sums + rest @ low[cell + 1 :] <= most) & (sums + rest @ high[cell + 1 :] >= least)
        found = found[fits.all(axis=1)]
    return found


def _determined(matrix: Any, sums: FloatArray) -> tuple[FloatArray, np.typing.NDArray[np.bool_]]:
    """A solution of A x = sums, and where all solutions agree with it.

    Three random vectors are each moved to the nearest solution of A x = 0. An unknown is determined
    if all end at 0 there.
    """
    factor, pivots, rank, _ = lapack.dpstrf((matrix @ matrix.T).toarray().T, 1e-9, overwrite_a=True)
    kept = pivots[:rank] - 1
    matrix, factor = matrix[kept], np.asfortranarray(factor[:rank, :rank])
    points = np.random.default_rng(0).normal(size=(matrix.shape[1], 4)) * [0, 1, 1, 1]
    wanted = np.outer(sums[kept], [1, 0, 0, 0])
    for _ in range(3):  # Repeats win back the digits that A Aᵀ loses.
        points += matrix.T @ cho_solve((factor, False), wanted - matrix @ points)
    return points[:, 0], np.abs(points[:, 1:]).max(axis=1) < 1e-10
