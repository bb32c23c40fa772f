"""The default bags for `Blocks`: cells for the bulk of the rows, and a local search for the rest.

Whitened, two levels with shares p and p′ of the rows are 1/p + 1/p′ apart, squared. So rows that
share all their levels belong together wherever there are enough of them.
"""

from dataclasses import replace

import numpy as np

from fastagg._bags.orders import bounds_of, ids_of_runs
from fastagg._design.blocks import Blocks
from fastagg._design.whitening import Space
from fastagg._strategies.kmeans.clustering import Snapshot
from fastagg._strategies.kmeans.points import aligned
from fastagg._strategies.kmeans.strategies import cluster, whitened_bags
from fastagg._strategies.mixed.columns import Columns
from fastagg._strategies.mixed.levels import Levels, sort_into_cells
from fastagg._strategies.mixed.search import Search, take_rows
from fastagg._strategies.request import Groups, Request
from fastagg._strategies.sorted.strategies import random_bags
from fastagg._utils.threads import parallel_map, row_chunks
from fastagg._utils.types import FloatArray, IndexArray, SingleArray

_TINY_VALUES, _TINY_WIDTH = 2**23, 256


def mixed_bags(request: Request) -> IndexArray:
    assert isinstance(request.X, Blocks)
    columns = Columns.of(request.X, request.threads)
    numbers = _Numbers(columns.numbers, request.threads)
    if columns.others is None:
        width = columns.numbers.shape[1] + sum(int(levels.max()) for levels in columns.codes)
        if not width:
            return random_bags(request)
        if not columns.codes or (width <= _TINY_WIDTH and width * request.n_rows <= _TINY_VALUES):
            return whitened_bags(replace(request, X=columns.as_blocks()))
    if request.min_size == 1:
        return np.arange(request.n_rows)
    levels = Levels.of(columns.codes, columns.others, request)
    del columns
    order, edges = sort_into_cells(levels, request)
    least = request.min_size * (8 if numbers.rank else 2)
    sizes = np.diff(edges)
    kept = np.where((sizes >= least) & (len(levels.entries.values) == 0), sizes, 0)
    rest_sizes = _leave_whole_bags(edges, kept, request)
    in_bulk = np.repeat(np.tile([True, False], len(kept)), np.c_[kept, sizes - kept].ravel())
    bulk, rest = order[in_bulk], order[~in_bulk]
    request.progress(0.1)

    parts = []
    if len(bulk):
        part = _part(request, kept, 0.1, 0.3)
        parts.append((bulk, *_bag_cells(numbers, bulk, part)))
    if len(rest):
        part = _part(request, rest_sizes, 0.3, 1.0)
        parts.append((rest, *_bag_rest(numbers, levels, rest, part)))
    order = np.concatenate([rows[order] for rows, order, _ in parts])
    return ids_of_runs(order, bounds_of(np.concatenate([np.diff(part[2]) for part in parts])))


class _Numbers:
    """A table's numeric columns, whitened on demand."""

    def __init__(self, values: FloatArray, threads: int) -> None:
        self.values, self.threads = values, threads
        self.space = Space.of(values, threads) if values.shape[1] else None
        self.rank = self.space.rank if self.space else 0

    def points(self, rows: IndexArray) -> SingleArray:
        points, space = aligned(len(rows), self.rank), self.space

        def fill(some: slice) -> None:
            if space:
                tile = self.values.take(rows[some], axis=0) - space.origin
                points[some, : self.rank] = tile @ space.whitener

        parallel_map(fill, row_chunks(len(rows), self.values.shape[1]), self.threads)
        return points


def _leave_whole_bags(edges: IndexArray, kept: IndexArray, request: Request) -> IndexArray:
    """Lower `kept`, each cell's rows in the bulk, so that no group's rest is short of a bag."""
    firsts = np.searchsorted(edges, request.groups.bounds[:-1])
    rest: IndexArray = np.diff(request.groups.bounds) - np.add.reduceat(kept, firsts)
    for group in np.flatnonzero((rest > 0) & (rest < request.min_size)):
        cells = kept[firsts[group] : firsts[group + 1] if group + 1 < len(firsts) else None]
        cells[cells.argmax()] -= request.min_size - rest[group]
        rest[group] = request.min_size
    return rest


def _part(request: Request, sizes: IndexArray, start: float, stop: float) -> Request:
    """A request for rows that lie in groups of these sizes, and for a stretch of the progress."""
    return replace(
        request,
        groups=Groups(None, bounds_of(sizes[sizes > 0])),
        progress=lambda share: request.progress(start + share * (stop - start)),
    )


def _bag_cells(numbers: _Numbers, rows: IndexArray, request: Request) -> Snapshot:
    if not numbers.rank:
        return np.arange(len(rows)), request.groups.even_bounds(request.min_size)
    if request.effort == "normal" and len(rows) > 200_000:
        request = replace(request, effort="fast")
    return cluster(numbers.points(rows), request, request.progress).snapshot()


def _bag_rest(numbers: _Numbers, levels: Levels, rows: IndexArray, request: Request) -> Snapshot:
    n_rows, width = len(numbers.values), len(levels.counts)
    points = np.ascontiguousarray(numbers.points(rows)[:, : numbers.rank])
    start = np.arange(len(rows)), request.groups.even_bounds(request.min_size)
    search = Search(points, take_rows(levels.entries, rows), width, start, request)
    totals = np.append(levels.counts, np.full(numbers.rank, n_rows))
    weights = plain = n_rows * totals / (totals + levels.prior) ** 2
    rounds = 10
    for done in range(rounds):
        request.progress(done / rounds)
        losses, order = search.survey(weights)
        kept = np.maximum(totals - losses, totals / (2 * request.min_size))
        target = plain * ((totals + levels.prior) / (kept + levels.prior))
        weights = np.sqrt(weights * target)
        search.improve(weights, order if done % 3 else np.arange(len(order)))
    return search.snapshot()
