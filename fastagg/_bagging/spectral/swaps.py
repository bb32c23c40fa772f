"""Greedy local search over swaps and moves of rows, for a goal on the centroids' spectrum."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fastagg._bagging.kmeans.clustering import Clustering
from fastagg._bagging.kmeans.points import aligned, padded
from fastagg._bagging.spectral.eigenvalues import Goal, Spectrum
from fastagg._bags.orders import bounds_of, ids_of_runs
from fastagg._kernels.spectrum import NOBODY, choose_trades
from fastagg._utils.threads import chunks, parallel_map
from fastagg._utils.types import FloatArray, IndexArray, SingleArray

_CANDIDATES = 10  # Rows of each bag that are tried against those of the other.
_TASK_PAIRS = 256
_PATIENCE = 100


class Trades:
    """Bags as a table of members, between which rows are traded a batch of pairs at a time.

    The kernel ranks trades to first order. A batch is kept only if the updated covariance is
    truly better, and the next batch is larger if it was and smaller if not.
    """

    def __init__(self, clustering: Clustering, to_whitened: FloatArray, spreads: FloatArray):
        self.request, self.points, bags = clustering.request, clustering.points, clustering.bags
        self.to_whitened, self.spreads = to_whitened, spreads
        slots = np.flatnonzero(bags.sizes)
        self.sizes, self.centroids = bags.sizes[slots], bags.centroids[slots]
        self.groups = np.searchsorted(self.request.groups.bounds, bags.starts[slots], "right")
        self.members = np.empty((len(slots), 2 * self.request.min_size - 1), np.uint32)
        self.members[self._seated()] = bags.order

    def ids(self) -> IndexArray:
        return ids_of_runs(self.members[self._seated()].astype(np.int64), bounds_of(self.sizes))

    def search(self, goal: Goal, best: Spectrum, start: Spectrum, budget: int, steps: int) -> None:
        """Try up to `budget` pairs of bags, in up to `steps` batches."""
        rng, batch, failures = self.request.rng, max(1, len(self.sizes) // 16), 0
        budget = max(budget, 250 * steps)
        supply = self._pairs()
        waiting = next(supply)
        for _ in range(steps):
            if not len(waiting):
                waiting = next(supply)
            pairs, waiting, budget = waiting[:batch], waiting[batch:], budget - batch
            if not len(pairs) or budget < 0 or failures == _PATIENCE:
                return
            # Among few bags first order is a poor guide, so a lone pair also tries blind trades.
            blind = batch == 1 and failures % 2 == 1
            seats = self._seats(pairs, 1 if blind else min(_CANDIDATES, self.request.min_size))
            slopes = goal.slopes(best.values, rng.uniform(0.2, 1.0))
            if goal.guards_least:  # The floor may be what failed, so mind the weak end more.
                slopes[slopes < 0] *= 3 ** (failures % 4)
            trades, whitened = self._propose(pairs, seats, best, slopes, np.inf if blind else 0.0)
            proposed = Spectrum.of(whitened, self.spreads)
            if goal.prefers(proposed, best, start):
                self._apply(pairs, seats, trades)
                best, batch, failures = proposed, min(2 * batch, len(self.sizes) // 4 + 1), 0
            else:
                batch, failures = max(1, batch // 3), failures + 1

    def _seated(self) -> np.typing.NDArray[np.bool_]:
        return np.arange(self.members.shape[1]) < self.sizes[:, None]

    def _pairs(self) -> Iterator[IndexArray]:
        """Endless random matchings of bags of one group that lie close in the bags' order."""
        rng, n_bags = self.request.rng, len(self.sizes)
        while True:
            order = np.argsort(np.arange(n_bags) + rng.uniform(0, 64, n_bags))
            order = order[np.argsort(self.groups[order], kind="stable")]
            pairs = rng.permutation(order[: n_bags // 2 * 2].reshape(-1, 2))
            yield pairs[self.groups[pairs[:, 0]] == self.groups[pairs[:, 1]]]

    def _seats(self, pairs: IndexArray, count: int) -> IndexArray:
        """`count` columns of `members` for each bag of each pair."""
        sizes = self.sizes[pairs][..., None]
        return (self.request.rng.integers(sizes) + np.arange(count)) % sizes

    def _propose(
        self,
        pairs: IndexArray,
        seats: IndexArray,
        spectrum: Spectrum,
        slopes: FloatArray,
        ceiling: float,
    ) -> tuple[IndexArray, FloatArray]:
        """The best trade in each pair, and the whitened covariance after all of them."""
        rank, width = len(slopes), self.points.shape[1]
        to_eigenbasis = self.spreads[:, None] * spectrum.vectors / np.sqrt(spectrum.values)
        weights = aligned(1, width)
        weights[0, :rank] = slopes
        rotation = padded(self.to_whitened @ to_eigenbasis, width)
        trades = np.empty_like(pairs)
        choose = partial(self._choose, pairs, seats, rotation, weights, ceiling, trades)
        changes = parallel_map(choose, chunks(len(pairs), _TASK_PAIRS), self.request.threads)
        change = np.array(changes, np.float64).sum(axis=0)[:rank, :rank] / len(self.points)
        back = spectrum.whitened @ to_eigenbasis  # Its inverse, since it makes C the identity.
        return trades, spectrum.whitened + back @ change @ back.T

    def _choose(
        self,
        pairs: IndexArray,
        seats: IndexArray,
        rotation: SingleArray,
        weights: SingleArray,
        ceiling: float,
        trades: IndexArray,
        task: slice,
    ) -> SingleArray:
        bags, width = pairs[task], len(rotation)
        rows = self.members[bags[..., None], seats[task]].reshape(len(bags), -1)
        candidates = np.concatenate([self.points.take(rows, 0), self.centroids[bags]], axis=1)
        candidates = (candidates.reshape(-1, width) @ rotation).reshape(candidates.shape)
        change, work = aligned(width, width), aligned(len(candidates[0]), width)
        sizes, k = self.sizes[bags], self.request.min_size
        choose_trades(candidates, sizes, k, weights, ceiling, trades[task], change, work)
        return change

    def _apply(self, pairs: IndexArray, seats: IndexArray, trades: IndexArray) -> None:
        made = np.flatnonzero(trades[:, 0] != NOBODY)
        (first, second), moved = pairs[made].T, trades[made, 1] == NOBODY
        seat = seats[made, 0, trades[made, 0]]
        other_seat = np.where(moved, self.sizes[second], seats[made, 1, trades[made, 1]])
        leaver = self.members[first, seat]
        # After a move the bag's last member takes the empty seat.
        heir = self.members[first, self.sizes[first] - 1]
        joiner = np.where(moved, heir, self.members[second, other_seat])
        self.members[first, seat], self.members[second, other_seat] = joiner, leaver
        self.sizes[first] -= moved
        self.sizes[second] += moved
        leaving, joining = self.points[leaver], self.points[joiner]
        for bags, sign in (first, 1), (second, -1):
            joining[moved] = self.centroids[bags[moved]]
            shares = (sign / self.sizes[bags, None]).astype(np.float32)
            self.centroids[bags] += (joining - leaving) * shares
