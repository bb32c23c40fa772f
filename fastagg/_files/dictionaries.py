"""One dictionary for a column in every batch, which is all that an Arrow file allows."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._files.spill import spilling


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
