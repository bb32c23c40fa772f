"""The k-means strategies, and how long each level of effort searches."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastagg._bagging.kmeans.clustering import Clustering
from fastagg._bagging.kmeans.points import aligned, as_points, whitened_points
from fastagg._bagging.request import Request
from fastagg._bagging.sorted import exact_bags, projection_bags
from fastagg._design.blocks import Blocks
from fastagg._design.dense import float_rows, sample_rows
from fastagg._design.directions import SAMPLE_ROWS, Directions
from fastagg._design.whitening import Space, extent
from fastagg._utils.types import IndexArray, Progress, SingleArray


class _Schedule(NamedTuple):
    """Small inputs get more rounds, because theirs cost little."""

    fewest_rounds: int
    most_rounds: int
    row_visits: int
    least_gain: float

    def rounds(self, n_rows: int, lead: float, floor: int) -> int:
        fewest = max(self.fewest_rounds - int(lead), min(floor, self.fewest_rounds))
        return int(np.clip(self.row_visits // n_rows, fewest, self.most_rounds))


_SCHEDULES = {
    "fast": _Schedule(1, 2, 100_000, 0.02),
    "normal": _Schedule(5, 40, 550_000, 0.004),
    "thorough": _Schedule(40, 200, 5_000_000, 0.0003),
}
_PARTITION_LEAD = 3.5  # In rounds. A block finds its true neighbours sooner among fewer bags.
_NARROW = 24  # Columns. A partition with more always gains enough from a second round.
_WIDE, _WEAK = 64, 1.5
_MEDIAN_SQUARE = 0.455  # Of a standard normal. A median ignores bags that span two clumps.
_ANNEALING_OFFERS = 50_000_000
_TRIAL_HEATS = np.append(np.geomspace(0.25, 0.02, 55), np.zeros(5))


def kmeans_bags(request: Request) -> IndexArray:
    X = request.X
    if (ids := _in_leading_directions(request)) is not None:
        return ids
    origin, reach = extent(X, request.threads)
    varying = np.flatnonzero(reach)
    if len(varying) <= 1 or request.min_size == 1:
        if isinstance(X, Blocks):
            return exact_bags(X @ np.eye(1, X.width, int(reach.argmax()))[0], request)
        return exact_bags(float_rows(X[:, reach.argmax()], slice(None)), request)
    # The farthest point goes to 2³⁰, which leaves float32 room for squares above and below.
    factor = 2.0**30 / max(reach.max(), 1e-290)
    points = as_points(X, origin, lambda rows: rows * factor, X.shape[1], request.threads)
    return cluster(points, request, request.progress, dissolve=True).ids()


def _in_leading_directions(request: Request) -> IndexArray | None:
    """k-means on wide rows in the directions that matter. None if it needs most of them."""
    X, threads = request.X, request.threads
    if isinstance(X, Blocks) or not _is_wide(X.shape, request):
        return None
    if not np.isfinite(sample := sample_rows(X, SAMPLE_ROWS)).all():
        return None
    found = Directions.of(sample)
    if 3 * (count := found.needed(len(X) // request.min_size)) > X.shape[1]:
        return None
    points = aligned(len(X), count)
    found.project(X.__getitem__, points, threads)
    if not -1e9 < points.min() <= points.max() < 1e9:
        return None
    clustering = cluster(points, request, request.progress, dissolve=True)
    # Rows in tight clumps are parted sooner than the sample suggests. Weak directions then count.
    order, starts, sizes, centroids = clustering.bags
    some = np.flatnonzero(sizes)[:: len(sizes) // SAMPLE_ROWS + 1]
    gaps = points[order[starts[some]]] - centroids[some]
    within = np.sum((np.median(gaps**2, axis=0) / _MEDIAN_SQUARE) ** 2)
    return clustering.ids() if np.sum(found.variances[count:] ** 2) <= _WEAK * within else None


def _is_wide(shape: tuple[int, ...], request: Request) -> bool:
    """Whether finding the leading directions takes far less time than it can save."""
    has_rows = shape[0] >= max(SAMPLE_ROWS, 20 * shape[1]) and request.min_size > 1
    return has_rows and shape[1] >= _WIDE and request.effort != "thorough"


def whitened_bags(request: Request) -> IndexArray:
    X, n_embedded = request.X, request.n_embedded
    others = X[:, : X.shape[1] - n_embedded] if n_embedded else X  # type: ignore[index]
    space = Space.of(others, request.threads).beside(n_embedded)
    if space.rank <= 1 or request.min_size == 1:
        return projection_bags(request)
    if request.whole_table is not None:
        space = replace(space, whitener=request.whole_table.whitener(space, request.n_rows))
    points = whitened_points(request.X, space, request.threads)
    return cluster(points, request, request.progress).ids()


def cluster(
    points: SingleArray, request: Request, progress: Progress, dissolve: bool = False
) -> Clustering:
    """Size-constrained k-means at the request's effort. Needs a minimum size above 1.

    Letting bags `dissolve` lowers the cost, but leaves fewer and less even bags, which fit models
    worse. So short of "thorough" it is only for the strategy whose aim is the cost itself.
    """
    clustering = Clustering(points, request)
    if request.effort != "thorough":
        _descend(clustering, progress, dissolve)
        return clustering
    _descend(clustering, lambda share: progress(share / 3), dissolve=True)
    if clustering.cost > 0:
        _anneal(clustering, lambda share: progress((1 + share) / 3))
        _try_reshaping(clustering, lambda share: progress((2 + share) / 3))
    return clustering


def _descend(clustering: Clustering, progress: Progress, dissolve: bool) -> None:
    """Lloyd rounds, less bold each time that one gains little, until a plain one gains little."""
    schedule, whole = _SCHEDULES[clustering.request.effort], clustering.request.whole_table
    (n_rows, width), lead, floor = clustering.points.shape, clustering.lead, 2
    if whole is not None:
        n_rows, lead, floor = whole.n_rows, lead + _PARTITION_LEAD, 1 if width <= _NARROW else 2
    rounds = schedule.rounds(n_rows, lead, floor)
    boldness = [0.0, 0.5, 1.0] if rounds > 8 else [0.0, 0.75]
    # Distances differ less in more directions. In few rounds the large gains are all that count.
    slack = width**-0.5 if rounds <= 2 else 0.0
    for done in range(rounds):
        progress((done + 1) / (rounds + 1))
        if clustering.cost == 0 or not boldness:
            return
        gain = clustering.lloyd_round(boldness[-1], dissolve and done % 2 == 1, slack)
        if gain < schedule.least_gain:
            boldness.pop()


def _sweeps(clustering: Clustering) -> int:
    """How many offers each row may get in one stage of annealing."""
    n_rows, width = clustering.points.shape
    return int(np.clip(_ANNEALING_OFFERS * 24 // (n_rows * (width + 8)), 120, 30 * n_rows + 120))


def _anneal(clustering: Clustering, progress: Progress) -> None:
    """Cool all bags together, across changing blocks. Keep the result only if it is better."""
    start, start_cost = clustering.snapshot(), clustering.cost
    heats = np.geomspace(0.2, 0.01, _sweeps(clustering))
    stages = np.array_split(heats, max(4, len(heats) // 200))
    for done, stage in enumerate(stages):
        progress(done / len(stages))
        clustering.annealing_round(stage, block_bags=40, trial=False)
    clustering.lloyd_round(0.0, dissolve=True)
    if clustering.cost >= start_cost:
        clustering.restore(start)


def _try_reshaping(clustering: Clustering, progress: Progress) -> None:
    """Shake small blocks, changing their number of bags, until that has long stopped paying."""
    if clustering.request.min_size > 100:  # Reshaping a block takes time in k².
        return
    rounds, idle = _sweeps(clustering) // len(_TRIAL_HEATS), 0
    for done in range(rounds):
        progress(done / rounds)
        gain = clustering.annealing_round(_TRIAL_HEATS, block_bags=4 + done % 8, trial=True)
        idle = idle + 1 if gain < 1e-6 else 0
        if idle == 100:
            return
