"""Which partition each row goes to: by its features, by its label or at random, never by its place.

A group that fits goes whole to one partition. A larger one, as is the whole table without
`within`, is cut by a tree grown on a random sample of its rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._bags import GIVEN
from fastagg._columns.frames import take
from fastagg._names import sorts_labels
from fastagg._orders import bounds_of
from fastagg._space import Space
from fastagg._tables.job import GROUP, LABEL, ROUTE, SAMPLE, TRUTH, Job
from fastagg._types import FloatArray, IndexArray

_SAMPLE_A_PARTITION = 1000


@dataclass(frozen=True)
class _Cut:
    """Deals rows to `n_parts` partitions, by halves."""

    n_parts: int
    direction: FloatArray | None = None
    threshold: float = 0.0
    tied_left: float = 0.0
    """The share of rows on the threshold that go left, so that ties do not pile up."""
    halves: tuple["_Cut", ...] = ()

    @classmethod
    def grown(cls, sample: FloatArray, n_parts: int, rng: np.random.Generator) -> "_Cut":
        if n_parts == 1 or len(sample) < 2 or not sample.shape[1]:
            return cls(n_parts)
        centred = sample - sample[0]
        centred /= np.abs(centred).max() or 1.0
        direction = np.linalg.eigh(np.atleast_2d(np.cov(centred, rowvar=False)))[1][:, -1]
        values, wanted = _along(sample, direction), len(sample) * (n_parts // 2) // n_parts
        threshold = np.sort(values)[wanted]
        tied_left = (wanted - np.sum(values < threshold)) / np.sum(values == threshold)
        left = cls(n_parts, direction, threshold, tied_left)._goes_left(sample, rng)
        halves = (
            cls.grown(sample[left], n_parts // 2, rng),
            cls.grown(sample[~left], n_parts - n_parts // 2, rng),
        )
        return cls(n_parts, direction, threshold, tied_left, halves)

    def _goes_left(
        self, points: FloatArray, rng: np.random.Generator
    ) -> np.typing.NDArray[np.bool_]:
        values = _along(points, self.direction)
        left, tied = values < self.threshold, np.flatnonzero(values == self.threshold)
        left[tied] = rng.random(len(tied)) < self.tied_left
        return left

    def parts(self, points: FloatArray, rng: np.random.Generator) -> IndexArray:
        if not self.halves:
            return rng.integers(self.n_parts, size=len(points))
        left, parts = self._goes_left(points, rng), np.empty(len(points), np.int64)
        parts[left] = self.halves[0].parts(points[left], rng)
        parts[~left] = self.halves[1].parts(points[~left], rng) + self.halves[0].n_parts
        return parts


def _along(points: FloatArray, direction: Any) -> FloatArray:
    # BLAS may round equal rows differently by their place, and they must tie exactly.
    return np.einsum("ij,j->i", points, direction)


class Router:
    """Sends marked rows to partitions of about `capacity` rows at most."""

    def __init__(self, job: Job, capacity: int) -> None:
        self.job = job
        sizes = np.array([job.n_rows]) if job.grouping is None else job.grouping.sizes
        capacity = max(capacity, 4 * job.options.min_size)
        large = (sizes > capacity) & (job.strategy != GIVEN)
        counts = -(-sizes[large] // capacity)
        edges = bounds_of(counts)
        self.firsts = np.empty(len(sizes), np.int64)
        self.firsts[large] = edges[:-1]
        self.firsts[~large] = edges[-1] + _packed(sizes[~large], capacity)
        self.n_parts = int(max(edges[-1], self.firsts.max() + 1))
        groups = np.flatnonzero(large).tolist()
        self.cuts = {group: _Cut(int(count)) for group, count in zip(groups, counts, strict=True)}
        self.whitener: FloatArray | None = None

    @property
    def needs_sample(self) -> bool:
        """The other strategies want each partition to be a small copy of the whole."""
        strategy = self.job.strategy
        return bool(self.cuts) and (
            sorts_labels(strategy) or strategy in ("kmeans", "whitened", "projection")
        )

    def sample(self, table: pa.Table, index: int) -> pa.Table:
        cells = 2**22 // (1 + len(self.job.encoder.names))
        share = min(max(_SAMPLE_A_PARTITION * self.n_parts, 50_000), cells) / self.job.n_rows
        return take(table, np.flatnonzero(self.job.rng(SAMPLE, index).random(len(table)) < share))

    def learn(self, samples: Iterable[pa.Table]) -> None:
        job, sample = self.job, pa.concat_tables(samples, promote_options="permissive")
        if job.strategy in ("whitened", "projection"):
            whitener = Space.of(job.encoder.standardised(sample), 1).whitener
            self.whitener = whitener[:, -1:] if job.strategy == "projection" else whitener
        points, groups, rng = self._points(sample), self._groups(sample), job.rng(ROUTE, 2**63)
        for group, cut in self.cuts.items():
            self.cuts[group] = _Cut.grown(points[groups == group], cut.n_parts, rng)

    def parts(self, table: pa.Table, index: int) -> IndexArray:
        groups, rng = self._groups(table), self.job.rng(ROUTE, index)
        parts = self.firsts[groups]
        points = self._points(table) if self.needs_sample else np.empty((len(table), 0))
        for group, cut in self.cuts.items():
            rows = slice(None) if self.job.grouping is None else groups == group
            parts[rows] += cut.parts(points[rows], rng)
        return parts

    def merged(self, counts: IndexArray) -> list[list[int]]:
        """The partitions that have rows, any below the minimum size joined to a neighbour."""
        spans = [
            range(self.firsts[group], self.firsts[group] + cut.n_parts)
            for group, cut in self.cuts.items()
        ]
        spans += [range(part, part + 1) for part in range(sum(map(len, spans)), self.n_parts)]
        merged: list[list[int]] = []
        for span in spans:
            waiting: list[int] = []
            for part in span:
                waiting.append(part)
                if counts[waiting].sum() >= self.job.options.min_size:
                    merged, waiting = [*merged, waiting], []
            if counts[waiting].sum():  # The group as a whole is large enough, so one came before.
                merged[-1] += waiting
        return merged

    def caveat(self) -> str | None:
        """What the strategy does by partition, where that is less than it does in memory."""
        if not self.cuts:
            return None
        exact = "is exact within each of {} ranges of values, and not across their edges"
        alone = "works on each of {} random partitions alone, so its promises hold for each of them"
        ways = dict.fromkeys(("labels", "projection"), exact)
        ways |= dict.fromkeys(("condition", "variance", "joint", "priorboost"), alone)
        way = ways.get(self.job.strategy)
        return way and f'strategy "{self.job.strategy}" {way.format(self.n_parts)}.'

    def _groups(self, table: pa.Table) -> IndexArray:
        return (
            np.zeros(len(table), np.int64) if self.job.grouping is None else table[GROUP].to_numpy()
        )

    def _points(self, table: pa.Table) -> FloatArray:
        if sorts_labels(self.job.strategy):
            return table[LABEL if self.job.noises_rows else TRUTH].to_numpy()[:, None]
        X = self.job.encoder.standardised(table)
        return X if self.whitener is None else X @ self.whitener


def _packed(sizes: IndexArray, capacity: int) -> IndexArray:
    """A partition for each group, filled in turn."""
    ends, parts, start, part = sizes.cumsum(), np.empty(len(sizes), np.int64), 0, 0
    while start < len(sizes):
        stop = max(
            start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + capacity, "right"))
        )
        parts[start:stop], start, part = part, stop, part + 1
    return parts
