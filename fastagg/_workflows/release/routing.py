"""Which partition each row goes to: by its features, by its label or at random, never by its place.

A group that fits goes whole to one partition. A larger one, as is the whole table without
`within`, is cut by a tree grown on a random sample of its rows. If the table has long tails, the
group's farthest rows go to one more partition: cuts would deal a rare flag's rows out to all
partitions, and none might have a bag's worth.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._bagging.guided.stager import pilot_rows
from fastagg._bagging.mixed.levels import heaviest_first
from fastagg._bags.orders import bounds_of, inverse
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import take
from fastagg._columns.kinds import Category, Column, Quantity
from fastagg._design.blocks import Blocks, Features, require_narrow
from fastagg._design.dense import float_rows
from fastagg._design.whitening import Space, WholeTable
from fastagg._kernels import routes
from fastagg._utils.choices import GIVEN
from fastagg._utils.threads import available_cores, parallel_map, row_chunks, serial_blas
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.randomness import (
    GROUP,
    PILOT,
    ROUTE,
    SAMPLE,
    KeyCounts,
    RowDraws,
)

_FAR = 8.1  # Standard deviations. No Gaussian column gets there, and no flag just to there.
_SAMPLE_A_PARTITION = 1000
_MOST_WHITENED = 100  # Features. A sample would blur more of them, and cuts touch few of so many.
_MOST_IN_TAILS = 1 / 16


class Tails(NamedTuple):
    """Measures how far out each row lies."""

    encoder: Encoder
    """The columns in which some rows are far out."""
    centres: FloatArray
    deviations: FloatArray

    @classmethod
    def of(cls, encoder: Encoder) -> "Tails | None":
        columns = [each for each in encoder.columns if _features(each)[2].max() > _FAR]
        if not columns:
            return None
        centres, deviations, _ = np.hstack(list(map(_features, columns)))
        return cls(Encoder((*columns,)), centres, deviations)

    def distances(self, table: pa.Table, uniform: FloatArray) -> FloatArray:
        """Each row's greatest, in standard deviations, and its number in [0, 1) to break ties."""
        X = float_rows(self.encoder.standardised(table), slice(None))
        return (np.abs(X - self.centres) / self.deviations).max(axis=1) + uniform


def _features(column: Column) -> FloatArray:
    """The means and deviations of its standardised features, and how many of those they reach."""
    shares = column.shares[1:] if isinstance(column, Category) else [column.missing_share]
    found = [(0.0, share**0.5, share**-0.5) for share in shares if share > 0]
    if isinstance(column, Quantity) and column.scale > 0:
        reach = max(column.high - column.mean, column.mean - column.low)
        found.insert(0, (column.mean / column.scale, 1.0, reach / column.scale))
    return np.array(found).T


def whitens_whole(job: Job) -> bool:
    """Whether partitions are whitened as the whole table would be."""
    is_plain = job.encoder.width <= _MOST_WHITENED and not job.encoder.uses_codes
    return is_plain and not job.encoder.vectors and job.traits.cut_by == "whitened"


class Router:
    """Sends marked rows to partitions of about `capacity` rows at most.

    Group g has the `counts[g]` partitions from `firsts[g]` on. Small groups share theirs.
    """

    def __init__(self, job: Job, capacity: int) -> None:
        self.job = job
        sizes = np.array([job.n_rows]) if job.grouping is None else job.grouping.sizes
        capacity = max(capacity, 4 * job.min_size)
        large = (sizes > capacity) & (job.spec.bagging.name != GIVEN)
        self.tails = Tails.of(job.encoder) if whitens_whole(job) and large.any() else None
        self.counts = np.where(large, -(-sizes // capacity) + (self.tails is not None), 1)
        self.fences = np.full(len(sizes), np.inf)
        edges = bounds_of(self.counts[large])
        self.firsts = np.empty(len(sizes), np.int64)
        self.firsts[large] = edges[:-1]
        self.firsts[~large] = edges[-1] + _packed(sizes[~large], capacity)
        self.n_parts = self._n_own_parts = int(max(edges[-1], self.firsts.max() + 1))
        self.spans = {
            group: range(first, end)
            for group, (first, end) in zip(np.flatnonzero(large), pairwise(edges), strict=True)
        }
        self.encoder = _cutting_columns(job, self.n_parts)
        self.sampled = job.encoder if whitens_whole(job) else self.encoder
        self.cuts: routes.Cuts | None = None
        self.draws = RowDraws.by_place(job.randomness.secret(ROUTE, 0))

    def learn_keys(self, tallies: Iterable[KeyCounts]) -> None:
        self.draws = RowDraws.by_key(self.job.randomness, tallies)

    def sample(self, table: pa.Table) -> pa.Table:
        encoder = self.sampled
        cells = 2**22 // (
            1 + (encoder.width if self.job.traits.cut_by == "least axis" else encoder.row_width)
        )
        share = min(max(_SAMPLE_A_PARTITION * self.n_parts, 50_000), cells) / self.job.n_rows
        return take(table, np.flatnonzero(self.draws.draw(table, SAMPLE) < share))

    @serial_blas()
    def learn(self, samples: Iterable[pa.Table]) -> None:
        job, sample = self.job, pa.concat_tables(samples, promote_options="permissive")
        sample = take(sample, np.argsort(self.draws.draw(sample, SAMPLE)))
        if whitens_whole(job) and len(sample) > job.encoder.width:
            X = float_rows(job.encoder.standardised(sample), slice(None))
            self.job = replace(job, whole_table=WholeTable.of(X, job.n_rows))
        elif job.traits.cut_by == "whitened":
            self.job = replace(job, whole_table=WholeTable(job.n_rows))
        features, groups = self._points(sample), self._groups(sample)
        require_narrow(features, 'strategy "projection"', "Use `strategy=whitened`.")
        points = float_rows(features, slice(None))
        rng = job.randomness.generator(ROUTE, 0)
        metric = np.eye(points.shape[1])
        keeps_distances = self.encoder.vectors and job.traits.cut_by == "whitened"
        if job.traits.cut_by in ("whitened", "least axis") and len(points) and not keeps_distances:
            metric = Space.of(points, 1).whitener
            metric = metric[:, -1:] if job.traits.cut_by == "least axis" else metric
        n_nodes = sum(map(len, self.spans.values()))
        self.cuts = routes.Cuts(np.zeros((n_nodes, len(metric))), *np.zeros((2, n_nodes)))
        distances = self.tails and self.tails.distances(sample, self.draws.draw(sample, ROUTE))
        for group, span in self.spans.items():
            rows = np.flatnonzero(groups == group)
            if distances is not None and len(rows):
                share = min(1 / len(span), _MOST_IN_TAILS)
                self.fences[group] = np.quantile(distances[rows], 1 - share)
                rows = rows[distances[rows] <= self.fences[group]]
            _grow(self.cuts, span if distances is None else span[:-1], points[rows], metric, rng)

    def parts(self, table: pa.Table) -> IndexArray:
        groups, uniform = self._groups(table), self.draws.draw(table, ROUTE)
        cuts, parts, counts = self.cuts, self.firsts[groups], self.counts[groups]
        if cuts is None:
            return parts + (uniform * counts).astype(np.int64)
        points = self._points(table)
        if self.tails is not None:
            counts -= counts > 1
            is_far = self.tails.distances(table, uniform) > self.fences[groups]
            parts, counts = parts + is_far * counts, np.where(is_far, 1, counts)

        def descend(rows: slice) -> None:
            routes.descend(float_rows(points, rows), cuts, counts[rows], uniform[rows], parts[rows])

        parallel_map(descend, row_chunks(*points.shape), available_cores())
        return parts

    def merged(self, counts: IndexArray) -> list[list[int]]:
        """The partitions that have rows, any below the minimum size joined to a neighbour."""
        merged: list[list[int]] = []
        for span in self._neighbours():
            waiting: list[int] = []
            for part in span:
                waiting.append(part)
                if counts[waiting].sum() >= self.job.min_size:
                    merged, waiting = [*merged, waiting], []
            if counts[waiting].sum():  # The group as a whole is large enough, so one came before.
                merged[-1] += waiting
        return merged

    def _neighbours(self) -> list[range]:
        """The parts of each large group, and then each other part."""
        spans = list(self.spans.values())
        n_spanned = sum(map(len, spans))
        return spans + [range(part, part + 1) for part in range(n_spanned, self._n_own_parts)]

    def _groups(self, table: pa.Table) -> IndexArray:
        if self.job.grouping is None:
            return np.zeros(len(table), np.int64)
        return table[GROUP].to_numpy()

    def _points(self, table: pa.Table) -> Features:
        if self.job.traits.cut_by == "y":
            return table[self.job.seen_label].to_numpy()[:, None]
        X = self.encoder.standardised(table)
        if isinstance(X, Blocks) and self.job.traits.cut_by != "least axis":
            return _level_keys(X, self.job)[:, None]
        return X


class PilotRouter(Router):
    """Puts one more partition first: a random sample of the first large group, if there is one."""

    def __init__(self, job: Job, capacity: int) -> None:
        super().__init__(job, capacity)
        self.piloted = next(iter(self.spans), -1)
        self.n_parts += bool(self.spans)
        size = job.n_rows if job.grouping is None else job.grouping.sizes[self.piloted]
        self.share = min(pilot_rows(job.min_size), capacity, size / 2) / size

    def parts(self, table: pa.Table) -> IndexArray:
        if not self.spans:
            return super().parts(table)
        is_drawn = self.draws.draw(table, PILOT) < self.share
        return np.where(
            is_drawn & (self._groups(table) == self.piloted), 0, super().parts(table) + 1
        )

    def _neighbours(self) -> list[range]:
        if not self.spans:
            return super()._neighbours()
        first, *others = (range(each.start + 1, each.stop + 1) for each in super()._neighbours())
        return [range(first.stop), *others]


def _cutting_columns(job: Job, n_parts: int) -> Encoder:
    """The columns that are worth reading to route a row.

    Whitened, every direction has the same variance. So a few columns cut as well as all do, and
    best those with the shortest tails.
    """
    encoder, wanted = job.encoder, 2 + (n_parts - 1).bit_length()
    if encoder.uses_codes and job.traits.cut_by != "least axis":
        return Encoder((*encoder.categories,))
    numbers = [each for each in encoder.columns if isinstance(each, Quantity) and each.scale > 0]
    if job.traits.cut_by != "whitened" or len(numbers) < 1.5 * wanted:
        return encoder
    # Rounded, since a scale's last digits depend on the order of the rows.
    numbers.sort(key=lambda each: round(np.log2((each.high - each.low) / each.scale)))
    return Encoder((*numbers[:wanted],))


def _level_keys(X: Blocks, job: Job) -> FloatArray:
    """Numbers that sort rows by their levels, in the order that the bags will keep them together.

    The first few levels fill a float's digits.
    """
    shares = np.concatenate([category.shares for category in job.encoder.categories])
    order, _ = heaviest_first(shares * job.n_rows, job.n_rows, job.min_size)
    keys, depth = np.empty(len(X)), min(X.codes.shape[1], max(1, int(52 / np.log2(len(shares)))))
    routes.level_keys(X.codes, bounds_of(X.n_levels), inverse(order), depth, keys)
    return keys


def _grow(
    cuts: routes.Cuts, span: range, points: FloatArray, metric: FloatArray, rng: np.random.Generator
) -> None:
    """Set the cuts that share points like these evenly among the partitions of `span`.

    Each lies across the leading direction of `points @ metric`. Ties are split, so that they do not
    pile up. Where there are no points to go by, all rows tie.
    """
    if len(span) == 1:
        return
    lower, upper = span[: len(span) // 2], span[len(span) // 2 :]
    node, below = upper[0], np.zeros(len(points), np.bool_)
    cuts.tied_below[node] = len(lower) / len(span)
    if len(points) > 1 and metric.size:
        centred = (points - points[0]) @ metric
        centred /= np.abs(centred).max() or 1.0
        axes = np.linalg.eigh(np.atleast_2d(np.cov(centred, rowvar=False)))[1]
        cuts.directions[node], values = metric @ axes[:, -1], np.empty(len(points))
        routes.project(points, cuts, node, values)
        wanted = len(points) * len(lower) // len(span)
        cuts.thresholds[node] = threshold = np.sort(values)[wanted]
        below, tied = values < threshold, np.flatnonzero(values == threshold)
        cuts.tied_below[node] = (wanted - below.sum()) / len(tied)
        below[tied] = rng.random(len(tied)) < cuts.tied_below[node]
    _grow(cuts, lower, points[below], metric, rng)
    _grow(cuts, upper, points[~below], metric, rng)


def _packed(sizes: IndexArray, capacity: int) -> IndexArray:
    """A partition for each group, filled in turn."""
    ends, parts, start, part = sizes.cumsum(), np.empty(len(sizes), np.int64), 0, 0
    while start < len(sizes):
        stop = max(
            start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + capacity, "right"))
        )
        parts[start:stop], start, part = part, stop, part + 1
    return parts
