"""A local search on bags of numbers and stored values, in rounds over blocks of like bags."""

import numpy as np

from fastagg._bagging.kmeans.clustering import Snapshot
from fastagg._bagging.kmeans.points import aligned
from fastagg._bagging.kmeans.splits import batches
from fastagg._bagging.request import Request
from fastagg._bags.orders import bounds_of, merged
from fastagg._kernels.kmeans import exchange
from fastagg._kernels.kmeans.block import MOST_BAGS
from fastagg._kernels.kmeans.entries import KEYS, Entries, Seating, survey_bags
from fastagg._kernels.vectors import WIDE
from fastagg._utils.threads import chunks, parallel_map
from fastagg._utils.types import BoolArray, FloatArray, IndexArray, SingleArray

_ROUNDS = {"fast": (3, 3), "normal": (10, 30), "thorough": (60, 150)}
_VISITS = 20_000_000  # Of values. Small inputs get more rounds, because theirs cost little.
_BLOCK_VALUES = 2**18  # Stored values in a block, short of which it takes all the bags it can.
_TASK_VALUES = 2**17
_SURVEYS = 4


def schedule(effort: str, n_values: int) -> FloatArray:
    """Each round's heat. Only a long search has time to cool, and every search ends cold."""
    rounds = int(np.clip(_VISITS // max(1, n_values), *_ROUNDS[effort]))
    return np.interp(rounds, [10, 30], [0.0, 0.3]) * np.linspace(1, -0.25, rounds).clip(0)


class Search:
    """Bags of the rows of `points` (n, q) beside `entries` (n, width), sorted by group.

    Rows that are `pinned` stay in their bags.
    """

    def __init__(
        self,
        points: SingleArray,
        entries: Entries,
        width: int,
        start: Snapshot,
        pinned: BoolArray,
        request: Request,
    ) -> None:
        self.points, self.entries, self.width, self.request = points, entries, width, request
        self.pinned = pinned
        order, bounds = start
        sizes = np.diff(bounds)
        self.bags = Seating(np.zeros((len(sizes), 2 * request.min_size - 1), np.int64), sizes)
        self.bags.members[self._seated()] = order
        self._firsts = np.searchsorted(bounds, request.groups.bounds)
        self._lengths = np.diff(entries.starts) + points.shape[1]
        self._bag_values = max(1, int(self._lengths.sum()) // len(sizes))
        self._block_bags = int(np.clip(_BLOCK_VALUES // self._bag_values, 4, MOST_BAGS))
        rows = min(len(points), self._block_bags * self.bags.members.shape[1])
        self._desk_size = rows, int(np.partition(self._lengths, -rows)[-rows:].sum())
        self._desks: list[exchange.Desk] = []

    def snapshot(self) -> Snapshot:
        return self.bags.members[self._seated()], bounds_of(self.bags.sizes)

    def survey(self, weights: FloatArray) -> tuple[FloatArray, IndexArray]:
        """Each column's squares within bags, and an order in which like bags tend to meet."""
        request, n_bags = self.request, len(self.bags.sizes)
        odds = weights[: self.width] / (request.rng.standard_exponential(self.width) + 1e-12)
        keys = np.empty((n_bags, KEYS + 1), np.int64)

        def measure(task: slice) -> FloatArray:
            sums, losses = np.zeros(self.width), np.zeros(len(weights))
            table = self.points, self.entries, self.bags
            survey_bags(*table, task.start, odds, sums, losses, keys[task], np.empty(KEYS + 1))
            return losses

        losses = parallel_map(measure, chunks(n_bags, -(-n_bags // _SURVEYS)), request.threads)
        groups = np.repeat(np.arange(len(self._firsts) - 1), np.diff(self._firsts))
        base = self.width + 1
        order = np.lexsort((keys[:, 1] * base + keys[:, 2], groups * base + keys[:, 0]))
        return np.sum(losses, axis=0), order

    def improve(self, weights: FloatArray, order: IndexArray | None, heat: float) -> None:
        """Lower the weighted squares in blocks of neighbours, by `order` or as the bags began."""
        order = np.arange(len(self.bags.sizes)) if order is None else order
        request, size, firsts = self.request, self._block_bags, self._firsts
        grid = np.arange(request.rng.integers(size), len(order), size)
        splits = np.diff(firsts)[np.searchsorted(firsts, grid, "right") - 1] > size
        cuts, scales = merged(firsts, grid[splits]), np.sqrt(weights)

        def run(task: slice) -> None:
            try:
                desk = self._desks.pop()
            except IndexError:
                desk = self._new_desk()
            blocks = order, cuts[task.start : task.stop + 1]
            exchange.exchange_rows(
                self.points,
                self.entries,
                self.pinned,
                scales,
                *blocks,
                request.min_size,
                heat,
                self.bags,
                desk,
            )
            self._desks.append(desk)

        tasks = batches(cuts[1:], 1 + _TASK_VALUES // self._bag_values)
        parallel_map(run, tasks, request.threads)

    def _seated(self) -> BoolArray:
        return np.arange(self.bags.members.shape[1]) < self.bags.sizes[:, None]

    def _new_desk(self) -> exchange.Desk:
        n_rows, n_values = self._desk_size
        return exchange.Desk(
            rows=np.empty(n_rows, np.int64),
            starts=np.zeros(n_rows + 1, np.int64),
            columns=np.empty(n_values, np.int32),
            values=np.empty(n_values, np.float32),
            squares=np.empty(n_rows),
            costs=np.zeros(n_rows),
            pinned=np.empty(n_rows, np.bool_),
            local=np.full(self.width, -1, np.int32),
            seats=np.empty((self._block_bags, self.bags.members.shape[1]), np.int64),
            sizes=np.empty(WIDE, np.int64),
            sums=aligned(min(n_values, self.width + self.points.shape[1]), WIDE),
            norms=np.empty(WIDE),
            changes=aligned(n_rows, WIDE),
            edges=aligned(WIDE, WIDE),
            movers=aligned(WIDE, WIDE),
            lanes=aligned(exchange.LANE_ROWS, WIDE),
        )


def take_rows(entries: Entries, rows: IndexArray) -> Entries:
    lengths = entries.starts[rows + 1] - entries.starts[rows]
    starts = bounds_of(lengths)
    places = np.repeat(entries.starts[rows] - starts[:-1], lengths)
    places += np.arange(len(places))
    values = entries.values[places] if len(entries.values) else entries.values
    return Entries(starts, entries.columns[places], values)
