"""The default bags for `Blocks`: cells for the bulk of the rows, and a local search for the rest.

Whitened, two levels with shares p and p′ of the rows are 1/p + 1/p′ apart, squared. So rows that
share all their levels belong together wherever there are enough of them.
"""

from dataclasses import replace

import numpy as np

from fastagg._bagging.kmeans.clustering import Snapshot
from fastagg._bagging.kmeans.strategies import cluster, whitened_bags
from fastagg._bagging.mixed.cells import bag_bounds, sort_into_cells
from fastagg._bagging.mixed.columns import Columns
from fastagg._bagging.mixed.levels import Levels
from fastagg._bagging.mixed.neglected import serve_neglected
from fastagg._bagging.mixed.numbers import Numbers
from fastagg._bagging.mixed.search import Search, schedule, take_rows
from fastagg._bagging.mixed.small import better_of_two, is_small
from fastagg._bagging.request import Groups, Request
from fastagg._bagging.sorted import random_bags
from fastagg._bags.orders import bounds_of, ids_of_runs, merged
from fastagg._design.blocks import Blocks, require_finite_features
from fastagg._utils.types import BoolArray, IndexArray

_BULK_BAGS = 8  # A cell of fewer bags would blur its numbers.
_LARGE_BULK = 200_000


def mixed_bags(request: Request) -> IndexArray:
    assert isinstance(request.X, Blocks)
    require_finite_features(request.X)
    if request.min_size == 1:
        return np.arange(request.n_rows)
    columns = Columns.of(request.X, request.threads)
    if columns.others is None and not columns.codes:
        plain = whitened_bags if columns.numbers.size else random_bags
        return plain(replace(request, X=columns.numbers))
    if not is_small(columns, request):
        return _by_levels(columns, request)
    ids = _by_levels(columns, _stretch(request, 0.0, 0.5))
    return better_of_two(ids, columns, _stretch(request, 0.5, 1.0))


def _by_levels(columns: Columns, request: Request) -> IndexArray:
    levels = Levels.of(columns.codes, columns.others, request)
    numbers = Numbers.of(columns, levels.prior, request)
    cells = sort_into_cells(levels, request)
    sizes = np.diff(cells.edges)
    # Equal lists of columns make equal rows only if all the stored values are equal too.
    is_bulk = sizes >= request.min_size * (_BULK_BAGS if numbers.rank else 2)
    kept = np.where(is_bulk & (len(levels.entries.values) == 0), sizes, 0)
    rest_sizes = _leave_whole_bags(cells.edges, kept, request)
    in_bulk = np.repeat(np.tile([True, False], len(kept)), np.c_[kept, sizes - kept].ravel())
    bulk, rest = cells.order[in_bulk], cells.order[~in_bulk]
    runs = merged(cells.runs - bounds_of(kept)[np.searchsorted(cells.edges, cells.runs)])
    pinned, middle = np.isin(rest, cells.scarce), 0.1 + 0.9 * len(rest) / request.n_rows
    del cells
    request.progress(0.1)

    ids, n_bags = np.empty(request.n_rows, np.int64), 0
    if len(rest):
        part = _part(request, rest_sizes, 0.1, middle)
        ids[rest] = ids_of_runs(*_bag_rest(numbers, levels, rest, runs, pinned, part))
        n_bags = ids[rest].max() + 1
    del levels
    if len(bulk):
        ids[bulk] = n_bags + _bag_bulk(numbers, bulk, _part(request, kept, middle, 1.0))
    return ids


def _leave_whole_bags(edges: IndexArray, kept: IndexArray, request: Request) -> IndexArray:
    """Lower `kept`, each cell's rows in the bulk, until each group's rest is none or a bag or more.

    Returns the sizes of those rests.
    """
    firsts = np.searchsorted(edges, request.groups.bounds)
    rest: IndexArray = np.diff(request.groups.bounds) - np.add.reduceat(kept, firsts[:-1])
    for group in np.flatnonzero((rest > 0) & (rest < request.min_size)):
        cells = kept[firsts[group] : firsts[group + 1]]
        cells[cells.argmax()] -= request.min_size - rest[group]
        rest[group] = request.min_size
    return rest


def _part(request: Request, sizes: IndexArray, start: float, stop: float) -> Request:
    """A request for rows that lie in groups of these sizes, and for a stretch of the progress."""
    return replace(_stretch(request, start, stop), groups=Groups(None, bounds_of(sizes[sizes > 0])))


def _stretch(request: Request, start: float, stop: float) -> Request:
    return replace(request, progress=lambda share: request.progress(start + share * (stop - start)))


def _bag_bulk(numbers: Numbers, rows: IndexArray, request: Request) -> IndexArray:
    """k-means on the numbers, in which each cell is a group."""
    if not numbers.rank:
        return ids_of_runs(np.arange(len(rows)), request.groups.even_bounds(request.min_size))
    if request.effort == "normal" and len(rows) * request.scale > _LARGE_BULK:
        request = replace(request, effort="fast")
    points = numbers.points(rows, request.threads, in_cells=True)
    return cluster(points, request, request.progress).ids()


def _bag_rest(
    numbers: Numbers,
    levels: Levels,
    rows: IndexArray,
    runs: IndexArray,
    pinned: BoolArray,
    request: Request,
) -> Snapshot:
    """Cut the sorted rows into bags, and then search.

    A fit's variance goes as Σ 1 / (the squares that each column keeps), so a column weighs more in
    the next round the more it has lost.
    """
    entries, width = take_rows(levels.entries, rows), len(levels.counts)
    start = np.arange(len(rows)), bag_bounds(runs, request)
    start = serve_neglected(levels, entries, start, pinned, request)
    points = numbers.points(rows, request.threads, in_cells=False)[:, : numbers.rank].copy()
    search = Search(points, entries, width, start, pinned, request)

    n_rows, prior = len(numbers.values), levels.prior
    totals = np.append(levels.counts, np.full(numbers.rank, n_rows))
    weights = plain = n_rows * totals / (totals + prior) ** 2
    heats = schedule(request.effort, int(totals.sum() * request.scale))
    for done, heat in enumerate(heats):
        request.progress(done / len(heats))
        losses, order = search.survey(weights)
        kept = np.maximum(totals - losses, totals / (2 * request.min_size))
        weights = np.sqrt(weights * plain * (totals + prior) / (kept + prior))
        search.improve(weights, order if done % 3 else None, heat)
    return search.snapshot()
