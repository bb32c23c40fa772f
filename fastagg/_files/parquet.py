"""Reading Parquet files and folders in bounded memory: the schema's empty table, then the rows."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._files.spill import spilling
from fastagg._utils.errors import InputError
from fastagg._utils.threads import chunks

_BATCH_BYTES = 2**24
_COLUMN_BYTES = 3e6  # Arrow's reader holds a packed page, a plain one and a dictionary for each.
_READER_BYTES = 100e6  # It may always take this much.


def parquet_file(path: Path, room: float) -> Iterator[pa.Table]:
    """A file too wide to read in about twice `room` bytes goes through the disk."""
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        schema = file.schema_arrow.with_metadata(
            {**(file.metadata.metadata or {}), **(file.schema_arrow.metadata or {})}
        )
        yield schema.empty_table()
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        rows = max(16, int(_BATCH_BYTES / _row_bytes(file, groups)))
        largest = max((group.total_byte_size for group in groups), default=0)
        held = min(_COLUMN_BYTES * file.metadata.num_columns, 2 * largest)
        n_bands = math.ceil(held / max(2 * room, _READER_BYTES))
        if n_bands > 1:
            for group in range(len(groups)):
                yield from _by_bands(file, schema, group, rows, n_bands)
        else:
            yield from (pa.Table.from_batches([each], schema) for each in file.iter_batches(rows))


def parquet_folder(path: Path, name: str, room: float) -> Iterator[pa.Table]:
    import pyarrow.dataset as ds  # It imports pandas, which is slow.

    dataset = ds.dataset(path, format="parquet", partitioning="hive")
    parts = {
        Path(part.path): ds.get_partition_keys(part.partition_expression)
        for part in dataset.get_fragments()
    }
    if not parts:
        raise InputError(
            f"{name} is a folder with no Parquet files. Name a file, or a folder of them."
        )
    schemas = [next(parquet_file(part, room)).schema for part in parts]
    schema = pa.unify_schemas([*schemas, dataset.schema], promote_options="permissive")
    yield schema.empty_table()
    for part, keys in parts.items():
        for table in parquet_file(part, room):
            stored = set(table.column_names)
            columns = [
                table[field.name].cast(field.type)
                if field.name in stored
                else pa.repeat(pa.scalar(keys.get(field.name), field.type), len(table))
                for field in schema
            ]
            yield pa.Table.from_arrays(columns, schema=schema)


def _row_bytes(file: pq.ParquetFile, groups: list[pq.RowGroupMetaData]) -> float:
    """What a row takes in memory, in the file's heavier parts."""
    sizes = [group.total_byte_size / group.num_rows for group in groups if group.num_rows]
    # Repeated text is far larger once read than the file says, so read a little here and there.
    varying = [
        field.name
        for field in file.schema_arrow
        if not (pa.types.is_primitive(field.type) or pa.types.is_dictionary(field.type))
    ]
    for group in range(0, len(groups), len(groups) // 8 + 1):
        bands = (
            file.iter_batches(256, [group], varying[band]) for band in chunks(len(varying), 16)
        )
        heads = (batch for batches in bands for batch in islice(batches, 1))
        sizes.append(sum(head.nbytes / max(1, len(head)) for head in heads))
    return max(1, 8 * file.metadata.num_columns, *sizes)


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
