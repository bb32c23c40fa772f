"""Arrow IPC files, and the checks that any table of typed columns gets as it is read."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.frames import workable
from fastagg._columns.notes import require_sound_notes
from fastagg._io.csv.decoding import head_of
from fastagg._io.spill import spilling
from fastagg._io.table import Replay, Table
from fastagg._utils.errors import InputError, printable, quoted
from fastagg._utils.names import told_apart


def columnar_source(name: str, room: float, read: Callable[[], Iterator[pa.Table]]) -> Table:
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
    require_sound_notes(empty.schema, name)
    names = told_apart(empty.column_names)
    tables = Replay(lambda: (workable(table, names) for table in checked()), room)
    return Table(workable(empty, names).schema, tables)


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


def with_one_dictionary(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same cells. If they have dictionaries, they wait on disk until all values are known."""
    first = next(tables)
    places = [
        place for place, kind in enumerate(first.schema.types) if pa.types.is_dictionary(kind)
    ]
    if not places:
        yield from chain([first], tables)
        return
    levels: dict[int, pa.Array] = {}
    with spilling() as spill:
        for index, table in enumerate(chain([first], tables)):
            spill.put((index, 0), table)
            for place in places:
                for chunk in table[place].chunks:
                    levels[place] = _merged(levels.get(place), chunk.dictionary)
        for piece in range(index + 1):
            table = spill.read([(piece, 0)])
            for place, values in levels.items():
                column = _recoded(table[place], values)
                table = table.set_column(place, table.field(place).with_type(column.type), column)
            yield table.replace_schema_metadata(first.schema.metadata)


def _merged(known: pa.Array | None, new: pa.Array) -> pa.Array:
    """In their own order while all batches agree on it, and else sorted."""
    if known is None or not len(known) or known.equals(new):
        return new
    return pc.unique(pa.concat_arrays([known, new])).sort() if len(new) else known


def _recoded(column: pa.ChunkedArray, levels: pa.Array) -> pa.ChunkedArray:
    kind = pa.dictionary(pa.int32(), levels.type, column.type.ordered)

    def recoded(chunk: pa.DictionaryArray) -> pa.DictionaryArray:
        codes = chunk.indices
        if not chunk.dictionary.equals(levels):
            codes = pc.index_in(chunk.dictionary, levels).take(codes)
        return pa.DictionaryArray.from_arrays(codes.cast(pa.int32()), levels, ordered=kind.ordered)

    return pa.chunked_array(map(recoded, column.chunks), kind)
