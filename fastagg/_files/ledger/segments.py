"""Sorted digests in Parquet, one file for each release, and finding a night's among them."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._utils.threads import available_cores, parallel_map
from fastagg._utils.types import BoolArray, IndexArray, WordArray

_GROUP_ROWS = 2**18


def write_segment(digests: WordArray, path: Path) -> None:
    """Digests (2, n) are random, so neither a dictionary nor compression would pay."""
    table = pa.table({"high": digests[0], "low": digests[1]})
    plain = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    pq.write_table(table, path, _GROUP_ROWS, write_page_checksum=True, **plain)


class Finder:
    """Looks for sorted, distinct digests (2, n) in segments, a row group at a time.

    A sieve on the leading bits passes about one stored digest in twenty to the binary search.
    The second halves are read only where a first half matches.
    """

    def __init__(self, digests: WordArray) -> None:
        bits = min(digests.shape[1].bit_length() + 4, 26)
        self.digests, self.shift = digests, np.uint64(64 - bits)
        self.sieve: BoolArray = np.zeros(2**bits, np.bool_)
        self.sieve[(digests[0] >> self.shift).view(np.int64)] = True

    def places(self, path: Path, n_stored: int) -> IndexArray:
        """Those of the digests that this segment holds."""
        metadata = pq.read_metadata(path)
        if metadata.num_rows != n_stored:
            raise ValueError(f"it should hold {n_stored:,} digests")
        groups = range(metadata.num_row_groups)
        found = parallel_map(partial(self._in_group, path, metadata), groups, available_cores())
        return np.concatenate([np.empty(0, np.int64), *found])

    def _in_group(self, path: Path, metadata: pq.FileMetaData, group: int) -> IndexArray:
        with pq.ParquetFile(
            path, metadata=metadata, pre_buffer=False, page_checksum_verification=True
        ) as file:

            def read(name: str) -> WordArray:
                return file.read_row_group(group, [name], use_threads=False)[0].to_numpy()

            (ours, our_lows), high = self.digests, read("high")
            rows = np.flatnonzero(self.sieve.take((high >> self.shift).view(np.int64)))
            places, found, low = np.searchsorted(ours, high[rows]), [np.empty(0, np.int64)], None
            while True:  # Again for those of ours that share a first half.
                same = (places < len(ours)) & (ours.take(places, mode="clip") == high[rows])
                if not same.any():
                    return np.concatenate(found)
                low = read("low") if low is None else low
                rows, places = rows[same], places[same]
                found.append(places[our_lows[places] == low[rows]])
                places += 1
