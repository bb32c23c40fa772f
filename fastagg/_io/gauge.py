"""How many rows of a Parquet file can be decoded at once, which its footer does not say.

A value in a dictionary is stored once, however many rows repeat it. And the footer has only the
total size of other values, though the long ones may all lie together.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._columns.sizes import longest_text
from fastagg._utils.threads import chunks
from fastagg._utils.thresholds import thresholds

_DICTIONARIES = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}
_HUGE_DICTIONARY = 2**26
_SKEW = 128  # Rows that are this many times as long as the mean of their group still fit.


class Gauge:
    """`reader` opens the same `file` with other arguments. One step may take `room` bytes."""

    def __init__(
        self, file: pq.ParquetFile, reader: Callable[..., pq.ParquetFile], room: float
    ) -> None:
        self._file, self._reader = file, reader
        self._most = max(2 * thresholds().parquet_batch_bytes, min(room, thresholds().chunk_bytes))
        # Arrow reads these as codes, so they take no more room than in the file.
        coded = {each.name for each in file.schema_arrow if pa.types.is_dictionary(each.type)}
        self._varying = [
            place
            for place, leaf in enumerate(map(file.schema.column, range(len(file.schema))))
            if leaf.max_repetition_level
            or (leaf.physical_type == "BYTE_ARRAY" and leaf.path not in coded)
        ]

    def safe_rows(self, group: int) -> int:
        """How many rows of this row group to read at a time."""
        n_rows = self._file.metadata.row_group(group).num_rows
        stored = sum(
            max(each.total_uncompressed_size, 8 * each.num_values) for each in self._chunks(group)
        )
        most = self._repeated_bytes(group) + stored * (_SKEW if stored > self._most else 0)
        return max(1, int(n_rows * self._most / max(most, self._most)))

    def most_bytes(self, group: int) -> float:
        """About the most that this row group can take once it is read."""
        return self._file.metadata.row_group(group).total_byte_size + self._repeated_bytes(group)

    def _chunks(self, group: int) -> list[pq.ColumnChunkMetaData]:
        return list(map(self._file.metadata.row_group(group).column, self._varying))

    @cached_property
    def _as_codes(self) -> pq.ParquetFile:
        return self._reader(metadata=self._file.metadata, read_dictionary=self._varying)

    def _repeated_bytes(self, group: int) -> float:
        """What its text would take if every value were the longest that can be repeated."""
        texts = [each for each in self._chunks(group) if each.physical_type == "BYTE_ARRAY"]
        if sum(each.total_uncompressed_size * each.num_values for each in texts) < self._most:
            return 0.0
        coded = [each for each in texts if _has_small_dictionary(each)]
        # This encoding repeats the start of the value before. Its first rows are all that we see.
        prefixed = [e for e in texts if "DELTA_BYTE_ARRAY" in e.encodings and e not in coded]
        return _at_longest(self._as_codes, group, coded) + _at_longest(self._file, group, prefixed)


def _has_small_dictionary(texts: pq.ColumnChunkMetaData) -> bool:
    """Looking into a huge one would copy it, and its size keeps the steps short in any case."""
    size = texts.data_page_offset - (texts.dictionary_page_offset or texts.data_page_offset)
    return size < _HUGE_DICTIONARY and not _DICTIONARIES.isdisjoint(texts.encodings)


def _at_longest(file: pq.ParquetFile, group: int, texts: list[pq.ColumnChunkMetaData]) -> float:
    """The first rows bring their whole dictionary. A few columns are read at a time."""
    total = 0
    for band in (texts[some] for some in chunks(len(texts), 16)):
        paths = [each.path_in_schema for each in band]
        for head in islice(file.iter_batches(16, [group], paths, use_threads=False), 1):
            for name, cells in zip(head.schema.names, head.columns, strict=True):
                inside = (e for e in band if f"{e.path_in_schema}.".startswith(f"{name}."))
                total += longest_text(cells) * sum(each.num_values for each in inside)
    return total
