"""Text of a few short values as codes, while rows are moved about: those move far faster."""

from collections.abc import Sequence

import pyarrow as pa

from fastagg._columns.encoder import Encoder
from fastagg._utils.threads import map_columns

_MOST_LEVELS, _LONGEST_LEVEL = 1024, 64  # Each piece on disk has its own copy of them all.


def worth_coding(encoder: Encoder, schema: pa.Schema) -> list[str]:
    return [
        each.column
        for each in encoder.categories
        if schema.field(each.column).type in (pa.string(), pa.large_string())
        and len(each.levels) <= _MOST_LEVELS
        and max(map(len, each.levels)) <= _LONGEST_LEVEL
    ]


def coded(table: pa.Table, names: Sequence[str]) -> pa.Table:
    columns = map_columns(lambda name: table[name].dictionary_encode(), names, len(table))
    return _with(table, names, columns)


def decoded(table: pa.Table, names: Sequence[str]) -> pa.Table:
    return _with(table, names, [table[name].cast(table[name].type.value_type) for name in names])


def _with(table: pa.Table, names: Sequence[str], columns: list[pa.ChunkedArray]) -> pa.Table:
    for name, column in zip(names, columns, strict=True):
        field = table.field(name).with_type(column.type)
        table = table.set_column(table.schema.get_field_index(name), field, column)
    return table
