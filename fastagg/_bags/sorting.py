"""A stable sort whose every pass streams through memory or stays in cache.

Values are dealt into buckets by range, and each bucket is sorted alone. Results for the sorted
values go back to their rows by the same road, so nothing is read or written at random across
the whole array, as it would be through `argsort`.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastagg._bags.orders import inverse
from fastagg._kernels import sorting
from fastagg._utils.threads import chunks, parallel_map
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray

_MOST_BUCKETS = 2**10
_CHUNK_ROWS = 2**19


class SortedValues:
    """`values` in ascending order, ties in row order, with the way back to their rows."""

    def __init__(self, values: FloatArray, threads: int) -> None:
        self._threads = threads
        self._chunks = chunks(len(values), _CHUNK_ROWS)
        self._buckets = np.empty(len(values), np.uint16)
        self._places = np.empty(len(values), np.uint32)
        self.values = np.empty(len(values))

        splitters = _splitters(values)
        index = _index(splitters)
        counts = np.zeros((len(self._chunks), len(splitters)), np.int64)
        self._each_chunk(
            lambda chunk, rows: sorting.classify(
                values[rows], splitters, *index, self._buckets[rows], counts[chunk]
            )
        )
        ends = counts.T.cumsum().reshape(counts.T.shape).T
        self._cursors = np.ascontiguousarray(ends - counts, np.uint64)
        self._spans = [
            slice(int(start), int(stop))
            for start, stop in zip(self._cursors[0], ends[-1], strict=True)
            if stop > start
        ]
        self._each_chunk(
            lambda chunk, rows: sorting.deal(
                values[rows], self._buckets[rows], self._cursors[chunk].copy(), self.values
            )
        )
        parallel_map(self._sort_bucket, self._spans, threads)

    def run_ids(self, begins: NDArray[np.bool_]) -> IndexArray:
        """Each row's run, where `begins` marks the first sorted value of each. Uses up `values`."""
        dealt = self.values.view(np.int64)
        del self.values
        before = np.cumsum([-1] + [np.count_nonzero(begins[span]) for span in self._spans])

        def number(bucket: int) -> None:
            span = self._spans[bucket]
            sorting.number_runs(begins[span], before[bucket], self._places[span], dealt[span])

        parallel_map(number, range(len(self._spans)), self._threads)
        ids = np.empty(len(dealt), np.int64)
        self._each_chunk(
            lambda chunk, rows: sorting.collect(
                dealt, self._buckets[rows], self._cursors[chunk].copy(), ids[rows]
            )
        )
        return ids

    def _each_chunk(self, task: Callable[[int, slice], None]) -> None:
        parallel_map(lambda pair: task(*pair), list(enumerate(self._chunks)), self._threads)

    def _sort_bucket(self, span: slice) -> None:
        values, places = self.values[span], self._places[span]
        if _is_sorted(values):
            for rows in chunks(len(values), _CHUNK_ROWS):
                places[rows] = np.arange(rows.start, rows.stop, dtype=np.uint32)
            return
        words, place_bits = np.empty(len(values), np.uint64), len(values).bit_length()
        sorting.pack(values.view(np.int64), place_bits, words)
        words.sort()
        sorting.unpack(words, place_bits, values.copy(), places, values)
        if not _is_sorted(values):  # Some values differ only in digits that the words left out.
            order = np.argsort(values, kind="stable")
            values[:], places[:] = values[order], places[order]


def sorted_order(values: FloatArray, threads: int) -> IndexArray:
    """`np.argsort(values, kind="stable")`, faster."""
    return inverse(SortedValues(values, threads).run_ids(np.ones(len(values), np.bool_)))


def _is_sorted(values: FloatArray) -> bool:
    return bool((values[:-1] <= values[1:]).all())


def _splitters(values: FloatArray) -> FloatArray:
    """Quantiles of a sample, and then infinity. They affect the speed alone."""
    n_buckets = min(len(values) // thresholds().sort_bucket_rows, _MOST_BUCKETS)
    sample = np.sort(values[np.random.default_rng(0).integers(len(values), size=32 * n_buckets)])
    splitters = sample[32::32]
    # A value that fills several quantiles gets a bucket to itself, which needs no sorting.
    with np.errstate(over="ignore"):
        above = np.nextafter(splitters[1:][splitters[1:] == splitters[:-1]], np.inf)
    return np.unique(np.concatenate([splitters, above, [np.inf]]))


def _index(splitters: FloatArray) -> tuple[float, float, sorting.BucketArray]:
    """The `centre`, `unit` and `firsts` that lead `sorting.classify` straight to most buckets."""
    firsts, count = np.zeros(sorting.N_CELLS + 1, np.uint16), len(splitters) - 1
    if not count:
        return 0.0, 1.0, firsts
    low, centre, high = splitters[count * np.arange(1, 4) // 4].tolist()
    unit = abs(min(centre - low, high - centre))
    sorting.index_splitters(splitters, centre, unit, firsts)
    return centre, unit, firsts
