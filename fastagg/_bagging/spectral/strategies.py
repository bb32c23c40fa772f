"""Bags for the bag and aggregate losses, which are judged by their centroids' covariance."""

from typing import NamedTuple

import numpy as np

from fastagg._bagging.kmeans.clustering import Clustering
from fastagg._bagging.kmeans.points import padded, whitened_points
from fastagg._bagging.kmeans.strategies import cluster
from fastagg._bagging.request import Request
from fastagg._bagging.sorted import projection_bags
from fastagg._bagging.spectral.eigenvalues import CONDITION, VARIANCE, Goal, Spectrum, symmetric
from fastagg._bagging.spectral.swaps import Trades
from fastagg._design.whitening import Space
from fastagg._utils.errors import counted, warn
from fastagg._utils.threads import parallel_map, parallel_sum, row_chunks
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray


class _Budget(NamedTuple):
    fewest_rounds: int
    most_rounds: int
    patience: int
    """How many rounds may bring no gain."""
    trades_a_row: float
    trade_steps: int


_BUDGETS = {
    "fast": _Budget(1, 4, 2, 0.05, 20),
    "normal": _Budget(2, 24, 7, 0.35, 200),
    "thorough": _Budget(40, 80, 40, 4.0, 2000),
}
_FEW_ROUNDS = 12
_METRIC_RANGE = np.log(1e4)  # Wider metrics gain nothing, and would cost float32 its digits.


def condition_bags(request: Request) -> IndexArray:
    return _minimise(CONDITION, request)


def variance_bags(request: Request) -> IndexArray:
    return _minimise(VARIANCE, request)


def spans(n_bags: int, rank: int, strategy: str) -> bool:
    """Whether the centroids can span X. Warns if they cannot."""
    if n_bags <= rank:
        warn(
            "bags-unspanned",
            f"{counted(n_bags, 'bag')} cannot span the {rank} dimensions of X, so strategy "
            f'"{strategy}" cannot make the bag loss well posed and gives k-means bags. '
            "Lower min_size, add rows or use fewer features.",
        )
    return n_bags > rank


def _minimise(goal: Goal, request: Request) -> IndexArray:
    """Whitened k-means, then Lloyd rounds under a steered metric, then a search over trades."""
    space = Space.of(request.X, request.threads)
    if space.rank <= 1 or request.min_size == 1:
        return projection_bags(request)
    points = whitened_points(request.X, space, request.threads)
    clustering = cluster(points, request, lambda share: request.progress(0.3 * share))
    if not spans(int(np.count_nonzero(clustering.bags.sizes)), space.rank, goal.name):
        return clustering.ids()

    budget = _BUDGETS[request.effort]
    metric = _Metric(clustering, np.maximum(space.spreads / space.spreads[0], 1e-30))
    start = best = current = metric.spectrum()
    kept, logarithm, idle = clustering.snapshot(), None, 0
    fewest = budget.fewest_rounds * (1 if goal.gains_by_trades else 2)
    rounds = min(max(1_000_000 // request.n_rows, fewest), budget.most_rounds)
    # With few rounds, new bags in the first metric are a better start, and small gains can wait.
    is_short = rounds < _FEW_ROUNDS and request.n_rows >= thresholds().fewest_rows_to_fan
    for done in range(rounds):
        request.progress(0.3 + 0.5 * done / rounds)
        logarithm = _clamped(goal.steer(logarithm, current, metric.spreads, rounds))
        metric.set(logarithm)
        if is_short and not done:
            clustering = metric.clustering = Clustering(points, request)
        clustering.lloyd_round(boldness=0.75, slack=is_short * space.rank**-0.5)
        current, idle = metric.spectrum(), idle + 1
        if goal.prefers(current, best, start):
            best, kept, idle = current, clustering.snapshot(), 0
        if idle > budget.patience:
            break

    request.progress(0.8)
    clustering.restore(kept)
    trades = Trades(clustering, metric.to_whitened, metric.spreads)
    n_trades = budget.trades_a_row * request.n_rows * (1 if goal.gains_by_trades else 0.1)
    trades.search(goal, best, start, int(n_trades), budget.trade_steps)
    return trades.ids()


def _clamped(logarithm: FloatArray) -> FloatArray:
    return symmetric(logarithm, lambda values: np.maximum(values - values[-1], -_METRIC_RANGE))


class _Metric:
    """Holds a clustering's points in coordinates where distance is the metric exp(L)."""

    def __init__(self, clustering: Clustering, spreads: FloatArray) -> None:
        self.clustering, self.spreads = clustering, spreads
        self.to_whitened: FloatArray = np.eye(len(spreads))

    def set(self, logarithm: FloatArray) -> None:
        clustering = self.clustering
        root = symmetric(logarithm, lambda values: np.exp(values / 2))
        change = padded(self.to_whitened @ root, clustering.points.shape[1])
        self.to_whitened = symmetric(logarithm, lambda values: np.exp(-values / 2))
        for rows in clustering.points, clustering.bags.centroids:
            tiles = [rows[tile] for tile in row_chunks(*rows.shape)]
            parallel_map(
                lambda tile: np.copyto(tile, tile @ change), tiles, clustering.request.threads
            )

    def spectrum(self) -> Spectrum:
        bags, rank = self.clustering.bags, len(self.spreads)
        shares = bags.sizes / len(bags.order)

        def moments(slots: slice) -> FloatArray:
            tile = np.ones((slots.stop - slots.start, rank + 1))
            tile[:, :rank] = bags.centroids[slots, :rank]
            tile *= np.sqrt(shares[slots, None])
            return tile.T @ tile

        tiles = row_chunks(len(shares), rank)
        gram = parallel_sum(moments, tiles, self.clustering.request.threads)
        covariance = gram[:rank, :rank] - np.outer(gram[rank, :rank], gram[rank, :rank])
        return Spectrum.of(self.to_whitened.T @ covariance @ self.to_whitened, self.spreads)
