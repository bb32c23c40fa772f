"""Text of a few short values as codes, from the reader to the writer.

Codes move far faster than text, and each distinct value is then looked at only once. A coded column
is a dictionary whose field is marked. Whether a column is coded never changes a result.
"""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from fastagg._utils.threads import map_columns

_MARK = b"fastagg.coded"
_TEXTS = {str(kind).encode(): kind for kind in (pa.string(), pa.large_string())}
MOST_LEVELS, LONGEST_LEVEL = 1024, 64  # Each piece on disk has its own copy of them all.


def can_code(field: pa.Field) -> bool:
    return field.type in _TEXTS.values()


def is_coded(field: pa.Field) -> bool:
    return _MARK in (field.metadata or {})


def coded_field(text: pa.Field, dictionary: pa.DataType) -> pa.Field:
    mark = {_MARK: str(text.type).encode()}
    return text.with_type(dictionary).with_metadata((text.metadata or {}) | mark)


def text_field(field: pa.Field) -> pa.Field:
    """The field as it was before any coding."""
    metadata = dict(field.metadata or {})
    if (kind := metadata.pop(_MARK, None)) is None:
        return field
    return pa.field(field.name, _TEXTS[kind], field.nullable, metadata or None)


def coded(table: pa.Table, names: Iterable[str]) -> pa.Table:
    places = [table.schema.get_field_index(name) for name in names]
    columns = map_columns(lambda place: table[place].dictionary_encode(), places, len(table))
    for place, column in zip(places, columns, strict=True):
        table = table.set_column(place, coded_field(table.field(place), column.type), column)
    return table


def decoded(table: pa.Table) -> pa.Table:
    for place, field in enumerate(table.schema):
        if is_coded(field):
            text = text_field(field)
            table = table.set_column(place, text, on_values(table[place], pa.Array.cast, text.type))
    return table


def on_values(column: pa.ChunkedArray, task: Callable[..., Any], *arguments: Any) -> Any:
    """`task` of a column's cells. For a dictionary it is run on each distinct value just once."""
    if not pa.types.is_dictionary(column.type):
        return task(column, *arguments)
    chunks = column.chunks or [column.combine_chunks()]
    return pa.chunked_array(task(each.dictionary, *arguments).take(each.indices) for each in chunks)
