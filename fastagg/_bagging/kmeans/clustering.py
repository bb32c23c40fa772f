"""Size-constrained k-means with n / k clusters: a balanced tree, then rounds over blocks.

A round sorts the centroids into blocks of near neighbours, by a fresh random tree, and improves
each block alone. So a round takes O(n d) and no n × (n / k) table exists.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from fastagg._bagging.kmeans.points import aligned, product_space
from fastagg._bagging.kmeans.splits import batches, fan_out, sort_into_leaves
from fastagg._bagging.request import Request
from fastagg._bags.orders import bounds_of, ids_of_runs
from fastagg._kernels.kmeans import anneal, lloyd
from fastagg._kernels.kmeans.block import MOST_BAGS, Block, Partition, measure_bags
from fastagg._kernels.kmeans.distances import TILE, Product
from fastagg._kernels.vectors import WIDE
from fastagg._utils.threads import parallel_map
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray, SingleArray

_TASK_WORK = 2**20  # Rows times columns in a task: some tens of milliseconds.

Snapshot = tuple[IndexArray, IndexArray]
"""Rows in order of their bags, and the bags' edges in that order."""


class Clustering:
    """Bags of `points`, their centroids, and their `cost`: the sum of squares within them.

    `lead` is about how many rounds ahead of a plain tree's they start.
    """

    def __init__(self, points: SingleArray, request: Request) -> None:
        self.points, self.request = points, request
        k, groups = request.min_size, request.groups
        order = groups.arrange(np.arange(len(points), dtype=np.int64))  # Kernels use all 64 bits.
        bounds = groups.even_bounds(k)
        firsts = np.searchsorted(bounds, groups.bounds)
        self.lead = 0.0
        if len(points) >= thresholds().fewest_rows_to_fan:
            firsts, lead = fan_out(points, order, bounds, firsts, request.rng, request.threads)
            self.lead = lead / len(points) * min(k / 10, 1) ** 1.5  # Small bags need their rounds.
        sort_into_leaves(points, order, bounds, firsts, request.rng, request.threads)

        starts, sizes = np.zeros((2, len(points) // k), np.int64)
        centroids = aligned(len(sizes), points.shape[1])
        self.bags = Partition(order, starts, sizes, centroids)
        self._next = Partition(np.empty_like(order), starts.copy(), sizes.copy(), centroids)
        self._work_spaces: dict[Any, list[Any]] = defaultdict(list)
        self.restore((order, bounds))

    def snapshot(self) -> Snapshot:
        return self.bags.order.copy(), self._bounds()

    def restore(self, snapshot: Snapshot) -> None:
        order, bounds = snapshot
        slots = bounds[:-1] // self.request.min_size
        self.bags.order[:], self.bags.sizes[:] = order, 0
        self.bags.starts[slots], self.bags.sizes[slots] = bounds[:-1], np.diff(bounds)
        self.measure()

    def measure(self) -> None:
        """Bring the centroids and the cost up to date, as after a change to `points`."""
        slots = np.flatnonzero(self.bags.sizes)
        tasks = batches(self.bags.starts[slots] + 1, self._task_rows())
        self.cost: float = sum(
            parallel_map(
                lambda task: measure_bags(self.points, slots[task], self.bags),
                tasks,
                self.request.threads,
            )
        )

    def ids(self) -> IndexArray:
        return ids_of_runs(self.bags.order, self._bounds())

    def lloyd_round(self, boldness: float, dissolve: bool = False, slack: float = 0.0) -> float:
        """Assign, update and search locally in every block, and return the gain, never below 0.

        At `boldness` 0 the assignment is Lloyd's. At 1 each row is as far from its own centroid
        as it would be from the mean of its bag's other rows. With `slack` it passes over
        cycles of moves that gain less than that share of a row's mean cost.
        """
        k, width = self.request.min_size, self.points.shape[1]

        def graph(n_rows: int) -> tuple[lloyd.Graph, Product]:
            members = min(n_rows, 2 * WIDE * lloyd.SLICE) + TILE
            return lloyd.Graph(
                distances=aligned(members, WIDE),
                heads=np.empty(WIDE, np.int64),
                links=np.empty(members, np.int64),
                edges=aligned(WIDE, WIDE),
                movers=aligned(WIDE, WIDE),
                lanes=aligned(lloyd.LANE_ROWS, WIDE),
                path=np.empty(2 * WIDE, np.int64),
            ), product_space(width)

        push = ((k + 1) / (k - 1)) ** boldness
        return self._round(
            lloyd.improve_blocks, (push, slack, dissolve), graph, MOST_BAGS, self._task_rows()
        )

    def annealing_round(self, heats: FloatArray, block_bags: int, trial: bool) -> float:
        """Anneal every block, and return the gain. The cost can rise unless this is a `trial`."""

        def roster(n_rows: int) -> tuple[anneal.Roster]:
            return (
                anneal.Roster(
                    members=np.empty((block_bags + 1, 2 * self.request.min_size), np.int64),
                    seats=np.empty(n_rows, np.int64),
                    near=np.empty((n_rows, anneal.NEIGHBOURS + 1), np.int64),
                    gaps=np.empty(anneal.NEIGHBOURS + 1),
                    scales=np.empty(WIDE),
                ),
            )

        task_rows = 1 + self._task_rows() * 20 // max(20, len(heats))
        return self._round(anneal.anneal_blocks, (heats, trial), roster, block_bags, task_rows)

    def _round(
        self,
        improve: Callable[..., None],
        settings: tuple[Any, ...],
        work_space: Callable[[int], Any],
        block_bags: int,
        task_rows: int,
    ) -> float:
        """Return the blocks' mean relative gain, which unlike the total no outlier can drown."""
        request, source, target = self.request, self.bags, self._next
        slots, cuts = self._blocks(block_bags)
        places = bounds_of(np.add.reduceat(source.sizes[slots], cuts[:-1]))
        costs, idle = np.empty((len(cuts) - 1, 2)), self._work_spaces[improve, block_bags]
        settings = (request.min_size, int(request.rng.integers(2**62)), *settings, target)

        def new_work_space() -> tuple[Any, ...]:
            most_rows = min(len(self.points), block_bags * (2 * request.min_size - 1))
            rows, bags = np.empty((2, most_rows), np.int64)
            sizes, cursors = np.empty((2, WIDE), np.int64)
            centres = aligned(WIDE, self.points.shape[1])
            return Block(rows, bags, sizes, centres, cursors), *work_space(most_rows)

        def run(task: slice) -> None:
            try:
                work = idle.pop()
            except IndexError:
                work = new_work_space()
            edges = slice(task.start, task.stop + 1)
            blocks = slots, cuts[edges], places[edges]
            improve(self.points, source, *blocks, *settings, *work, costs[task])
            idle.append(work)

        parallel_map(run, batches(places[1:], task_rows), request.threads)
        before, after = costs.T
        self.bags, self._next, self.cost = target, source, float(after.sum())
        gains, weights = 1 - after[before > 0] / before[before > 0], np.diff(places)[before > 0]
        return float(gains @ weights / max(1, weights.sum()))

    def _blocks(self, block_bags: int) -> tuple[IndexArray, IndexArray]:
        """The slots of all bags, and where to cut them into blocks of neighbours of one group."""
        request = self.request
        slots = np.flatnonzero(self.bags.sizes)
        firsts = np.searchsorted(self.bags.starts[slots], request.groups.bounds)
        # A random first cut moves all the others, even where the tree has only one way to grow.
        grid = np.arange(request.rng.integers(block_bags), len(slots), block_bags)
        splits = np.diff(firsts)[np.searchsorted(firsts, grid, "right") - 1] > block_bags
        is_cut = np.zeros(len(slots) + 1, np.bool_)
        is_cut[firsts] = is_cut[grid[splits]] = True
        cuts = np.flatnonzero(is_cut)
        groups = np.searchsorted(cuts, firsts)
        tree = self.bags.centroids, slots, cuts
        if len(self.points) >= thresholds().fewest_rows_to_fan:
            groups = fan_out(*tree, groups, request.rng, request.threads).edges
        sort_into_leaves(*tree, groups, request.rng, request.threads)
        return slots, cuts

    def _bounds(self) -> IndexArray:
        return bounds_of(self.bags.sizes[self.bags.sizes > 0])

    def _task_rows(self) -> int:
        return 1 + min(_TASK_WORK // max(32, self.points.shape[1]), len(self.points) // 8)
