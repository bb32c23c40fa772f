"""Reading Parquet files and folders, and Arrow IPC."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._columns.frames import require_distinct
from fastagg._errors import InputError, printable
from fastagg._files.source import Replay, Source
from fastagg._files.text import head_of

_BATCH_BYTES = 2**24


def columnar_source(name: str, room: float, read: Callable[[], Iterator[pa.Table]]) -> Source:
    """`read` yields an empty table with the schema, and then the rows."""

    def checked() -> Iterator[pa.Table]:
        try:
            for table in read():
                table.validate(full=True)
                yield table
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(
                f"cannot read {name}, which may be damaged or cut off "
                f"({printable(str(error))[:200]}). Copy or write it again."
            ) from error

    schema = next(checked()).schema
    require_distinct(schema.names)
    return Source(schema, Replay(checked, room))


def parquet_file(path: Path) -> Iterator[pa.Table]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        schema = file.schema_arrow.with_metadata(
            {**(file.metadata.metadata or {}), **(file.schema_arrow.metadata or {})}
        )
        yield schema.empty_table()
        for batch in file.iter_batches(max(16, int(_BATCH_BYTES / _row_bytes(file)))):
            yield pa.Table.from_batches([batch], schema)


def _row_bytes(file: pq.ParquetFile) -> float:
    """What a row takes in memory, in the file's heavier parts."""
    groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
    sizes = [group.total_byte_size / group.num_rows for group in groups if group.num_rows]
    # Repeated text is far larger once read than the file says, so read a little here and there.
    if not all(pa.types.is_primitive(kind) for kind in file.schema_arrow.types):
        for group in range(0, len(groups), len(groups) // 8 + 1):
            for batch in islice(file.iter_batches(256, [group]), 1):
                plain = (each for each in batch.columns if not pa.types.is_dictionary(each.type))
                sizes.append(sum(column.nbytes for column in plain) / max(1, len(batch)))
    return max(1, 8 * file.metadata.num_columns, *sizes)


def parquet_folder(path: Path, name: str) -> Iterator[pa.Table]:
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
    schemas = [next(parquet_file(part)).schema for part in parts]
    schema = pa.unify_schemas([*schemas, dataset.schema], promote_options="permissive")
    yield schema.empty_table()
    for part, keys in parts.items():
        for table in parquet_file(part):
            columns = [
                table[field.name].cast(field.type)
                if field.name in table.column_names
                else pa.repeat(pa.scalar(keys.get(field.name), field.type), len(table))
                for field in schema
            ]
            yield pa.Table.from_arrays(columns, schema=schema)


def arrow_file(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as file:
        if head_of(path).startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(file)
        yield reader.schema.empty_table()
        yield from (pa.Table.from_batches([batch]) for batch in batches)
