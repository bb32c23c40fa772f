"""Sorted digests in Parquet, one file for each release, and finding a night's among them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._kernels.sieve import match_sorted
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import IndexArray, WordArray

_NONE = np.empty(0, np.int64)


def write_segment(digests: WordArray, path: Path) -> None:
    """Digests (2, n) are random, so neither a dictionary nor compression would pay."""
    table = pa.table({"high": digests[0], "low": digests[1]})
    plain = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    pq.write_table(table, path, thresholds().digest_group_rows, write_page_checksum=True, **plain)


class Finder:
    """Looks for sorted, distinct digests (2, n) in segments, a row group at a time.

    The second halves are read only where a first half matches.
    """

    def __init__(self, digests: WordArray) -> None:
        bits = min(digests.shape[1].bit_length() + 6, 30)
        self.digests, self.shift = digests, 64 - bits
        self.sieve = np.zeros(2**bits // 64, np.uint64)
        words, places = np.divmod(digests[0] >> np.uint64(self.shift), np.uint64(64))
        firsts = np.flatnonzero(np.diff(words.view(np.int64), prepend=-1))
        self.sieve[words[firsts]] = np.bitwise_or.reduceat(np.uint64(1) << places, firsts)

    def places(self, path: Path, n_stored: int) -> IndexArray:
        """The places of the digests that this segment holds."""
        with pq.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file:
            if file.metadata.num_rows != n_stored:
                raise ValueError(f"it should hold {n_stored:,} digests")
            groups = range(file.num_row_groups)
            return np.concatenate([_NONE, *(self._in_group(file, group) for group in groups)])

    def _in_group(self, file: pq.ParquetFile, group: int) -> IndexArray:
        def read(name: str) -> WordArray:
            return file.read_row_group(group, [name], use_threads=False)[0].to_numpy()

        (ours, our_lows), high = self.digests, read("high")
        matches = np.empty((2, len(high)), np.int64)
        rows, places = matches[:, : match_sorted(ours, self.sieve, self.shift, high, matches)]
        found, low = [_NONE], read("low") if len(rows) else high
        while len(rows):  # Again for those of ours that share a first half.
            found.append(places[our_lows[places] == low[rows]])
            same = (places + 1 < len(ours)) & (ours.take(places + 1, mode="clip") == high[rows])
            rows, places = rows[same], places[same] + 1
        return np.concatenate(found)
