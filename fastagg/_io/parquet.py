"""Parquet files: reading them in bounded memory, and choosing how to pack their columns."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fastagg._columns.coding import can_code, coded_field
from fastagg._columns.frames import with_children
from fastagg._columns.sizes import pruned
from fastagg._io.gauge import Gauge
from fastagg._io.spill import may_have_dictionary, spilling
from fastagg._utils.names import columns_among
from fastagg._utils.stores import Place, Remote
from fastagg._utils.threads import chunks, even_chunks
from fastagg._utils.thresholds import thresholds

_COLUMN_BYTES = 3e6  # Arrow's reader holds a packed page, a plain one and a dictionary for each.
_CAN_BUFFER = int(pa.__version__.split(".")[0]) >= 22
"""An older buffered reader can fail on sound files. Unbuffered, it holds whole column chunks."""
_THREADED_BYTES = 2**20  # Fewer are read before Arrow's threads have woken.
_SAMPLE_ROWS = 20_000
_DICTIONARY_BYTES = 2**14


def parquet_file(
    path: Place,
    room: float,
    chosen: Sequence[int] | None = None,
    uncoded: Sequence[str] | None = None,
) -> Iterator[pa.Table]:
    """The `chosen` row groups, or all. One too wide for twice `room` goes through the disk.

    For `uncoded`, see `ReadPlan`.
    """
    with _opened(path, room, uncoded) as (file, gauge, schema):
        yield schema.empty_table()
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        sizes = [group.total_byte_size / group.num_rows for group in groups if group.num_rows]
        row_bytes = max(1, 8 * file.metadata.num_columns, *sizes)
        rows = max(16, int(thresholds().parquet_batch_bytes / row_bytes))
        largest = max((group.total_byte_size for group in groups), default=0)
        held = min(_COLUMN_BYTES * file.metadata.num_columns, 2 * largest)
        n_bands = math.ceil(held / max(2 * room, thresholds().parquet_reader_bytes))

        def steps() -> Iterator[pa.Table]:
            for group in range(len(groups)) if chosen is None else chosen:
                even = even_chunks(max(1, groups[group].num_rows), rows)[0].stop
                step = min(even, gauge.safe_rows(group))
                if n_bands > 1:
                    yield from _by_bands(file, schema, group, step, n_bands)
                else:
                    is_large = min(step, groups[group].num_rows) * row_bytes > _THREADED_BYTES
                    for batch in file.iter_batches(step, [group], use_threads=is_large):
                        yield pa.Table.from_arrays(batch.columns, schema=schema)

        yield from _gathered(map(pruned, steps()))


def row_group_runs(path: Place, size: float) -> list[tuple[int, ...]]:
    """The file's row groups, in runs that take about `size` bytes once read."""
    with _opened(path, 0) as (file, gauge, _):
        sizes = list(map(gauge.most_bytes, range(file.num_row_groups)))
    runs: dict[int, list[int]] = {}
    for group, end in enumerate(accumulate(sizes)):
        runs.setdefault(int(end // size), []).append(group)
    return [tuple(run) for run in runs.values()]


@contextmanager
def _opened(
    path: Place, room: float, uncoded: Sequence[str] | None = None
) -> Iterator[tuple[pq.ParquetFile, Gauge, pa.Schema]]:
    is_remote = isinstance(path, Remote)
    with path.open("rb") if is_remote else pa.OSFile(str(path)) as source:
        reader = partial(
            pq.ParquetFile,
            source,
            pre_buffer=False,
            buffer_size=(2**20 if is_remote else 2**16) if _CAN_BUFFER else 0,
            coerce_int96_timestamp_unit="us",  # Nanoseconds would wrap round after the year 2262.
            page_checksum_verification=True,
        )
        schema = _schema(file := reader())
        if uncoded is not None and (names := _few_valued(file, uncoded)):
            file = reader(metadata=file.metadata, read_dictionary=names)
            for place, read in enumerate(file.schema_arrow):
                if read.name in names:
                    schema = schema.set(place, coded_field(schema.field(place), read.type))
        yield file, Gauge(file, reader, room), schema


def _few_valued(file: pq.ParquetFile, uncoded: Sequence[str]) -> list[str]:
    """The columns of text that the file holds as codes into small dictionaries."""
    schema, footer = file.schema_arrow, file.metadata
    texts = {each.name for each in schema if can_code(each)} - columns_among(uncoded, schema.names)
    paths = [footer.schema.column(leaf).path for leaf in range(footer.num_columns)]

    def is_small(chunk: pq.ColumnChunkMetaData) -> bool:
        start, most = chunk.dictionary_page_offset, _DICTIONARY_BYTES
        has_only_codes = chunk.total_uncompressed_size < most + 2 * chunk.num_values
        return start is not None and chunk.data_page_offset - start < most and has_only_codes

    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    return [
        path
        for leaf, path in enumerate(paths if len(set(paths)) == len(paths) else ())
        if path in texts and all(is_small(group.column(leaf)) for group in groups)
    ]


def _schema(file: pq.ParquetFile) -> pa.Schema:
    """The schema with all the file's metadata. Spark's INT96 has no zone, but means UTC."""
    metadata = {**(file.metadata.metadata or {}), **(file.schema_arrow.metadata or {})}
    if not any(key.startswith(b"org.apache.spark.") for key in metadata):
        return file.schema_arrow.with_metadata(metadata)
    are_instants = (
        leaf.physical_type == "INT96"
        for leaf in map(file.schema.column, range(len(file.schema)))
        if leaf.physical_type == "INT96" or leaf.logical_type.type == "TIMESTAMP"
    )

    def zoned(field: pa.Field) -> pa.Field:
        if pa.types.is_timestamp(field.type) and next(are_instants):
            return field.with_type(pa.timestamp(field.type.unit, "UTC"))
        return field.with_type(with_children(field.type, zoned))

    return pa.schema(map(zoned, file.schema_arrow), metadata)


def _gathered(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same rows, with small tables joined, since every table and chunk costs some time."""
    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        if (size := size + table.get_total_buffer_size()) >= thresholds().parquet_batch_bytes / 4:
            yield _joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(tables: list[pa.Table]) -> pa.Table:
    """Dictionaries stay apart, since together they may have more values than their codes allow."""
    whole = pa.concat_tables(tables)
    if len(tables) == 1:
        return whole
    columns = [
        each if may_have_dictionary(each.type) else each.combine_chunks() for each in whole.columns
    ]
    return pa.Table.from_arrays(columns, schema=whole.schema)


def _by_bands(
    file: pq.ParquetFile, schema: pa.Schema, group: int, rows: int, n_bands: int
) -> Iterator[pa.Table]:
    """A row group in batches of `rows`, read a band of its columns at a time."""
    bands = [schema.names[band] for band in chunks(len(schema), -(-len(schema) // n_bands))]
    n_batches = 0
    with spilling() as spill:
        for band, names in enumerate(bands):
            for index, batch in enumerate(file.iter_batches(rows, [group], names)):
                spill.put((index, band), pa.table(batch.select(names)))
                n_batches = index + 1
        for index in range(n_batches):
            pieces = (spill.read([(index, band)]) for band in range(len(bands)))
            columns = [column for piece in pieces for column in piece.columns]
            yield pa.Table.from_arrays(columns, schema=schema)


def encodings(table: pa.Table) -> dict[str, Any]:
    """Arguments for `ParquetWriter`."""
    sample = dict(zip(table.column_names, table[:_SAMPLE_ROWS].columns, strict=True))
    repetitive = [name for name, column in sample.items() if _is_repetitive(column)]
    found = {"use_dictionary": repetitive, "write_batch_size": 2**13}
    # Arrow would want the other two for each leaf of a nested column.
    if any(getattr(kind, "storage_type", kind).num_fields for kind in table.schema.types):
        return found
    usual = [name for name in sample if name in repetitive or not _is_noise(sample[name])]
    codecs = dict.fromkeys(sample, "none") | dict.fromkeys(usual, "snappy")
    return found | {"compression": codecs, "write_statistics": usual}


def _is_repetitive(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary would pay. Short runs, as of a bag's label, are left to the codec."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return True
    numbers = column.cast(pa.float64(), safe=False)
    n_runs = 1 + np.count_nonzero(np.diff(numbers.to_numpy().view(np.int64)))
    return len(pc.unique(numbers)) < max(n_runs / 2, len(numbers) / 50)


def _is_noise(numbers: pa.ChunkedArray) -> bool:
    """Floats in no order that use all their digits: no codec shrinks them, and every row group has
    about the same range. A few rows are no evidence.
    """
    if len(numbers) < _SAMPLE_ROWS or numbers.null_count or not pa.types.is_floating(numbers.type):
        return False
    values = numbers.to_numpy()
    early, late = values[:1000], values[-1000:]
    is_level = early.min() < late.max() and late.min() < early.max()
    return is_level and len(pa.compress(values, "snappy")) >= 0.99 * values.nbytes
