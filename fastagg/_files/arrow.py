"""Sources of typed columns, checked as they are read; and Arrow IPC files."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from fastagg._columns.frames import told_apart, workable
from fastagg._files.csv.decoding import head_of
from fastagg._files.source import Replay, Source
from fastagg._utils.errors import InputError, printable, quoted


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

    empty = next(checked())
    names = told_apart(empty.column_names)
    tables = Replay(lambda: (workable(table, names) for table in checked()), room)
    return Source(workable(empty, names).schema, tables)


def arrow_file(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as file:
        if head_of(path).startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(file)
        for field in reader.schema:
            if pa.types.is_union(field.type):
                raise InputError(
                    f"column {quoted(field.name)} holds a union of types. Give it one type."
                )
        yield reader.schema.empty_table()
        yield from (pa.Table.from_batches([batch]) for batch in batches)
