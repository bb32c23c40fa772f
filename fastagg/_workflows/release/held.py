"""Rows that a ledger held back, as the last rows of a later night's input."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.coding import decoded
from fastagg._io.parts import conformed, unified
from fastagg._io.table import Replay, Table
from fastagg._io.write import typed
from fastagg._utils.errors import InputError, counted, listed, steered_by_labels
from fastagg._utils.names import columns_among

_MARKS = [cells.INTEGERS, cells.NUMBERS, cells.MOSTLY_NUMBERS, None]
"""Each allows what those before it do."""


def with_held(source: Table, held: pa.Table, carried: list[str], is_listed: bool) -> Table:
    """The source's columns, in types that fit both. One that the held rows lack is empty there.

    `carried` are those that go out, and `is_listed` says whether the owner named them.
    """
    schema, text = decoded(source.schema.empty_table()).schema, source.tables
    source = replace(source, schema=schema, tables=Replay(lambda: map(decoded, text), 0))
    ours = {name: columns_among([name], held.column_names) for name in source.columns}
    theirs = {name: min(found) for name, found in ours.items() if found}
    lost = [name for name in held.column_names if name not in theirs.values()]
    if lost and (not is_listed or set(carried) - set(theirs)):
        raise InputError(
            f"the ledger holds {counted(len(held), 'row')} with {listed(lost)}, which this input "
            "lacks. If a column was renamed, give it its old name until those rows have gone out. "
            "If it is gone for good, list the columns that both have in `publish=`."
        )
    held = pa.Table.from_arrays(
        [held[old] for old in theirs.values()],
        schema=pa.schema([held.field(old).with_name(new) for new, old in theirs.items()]),
    )
    if not len(source.head()):  # Its types say nothing.
        fields = (held.field(each.name) if each.name in theirs else each for each in source.schema)
        source = Table(pa.schema(fields), [])
    retyped = {
        each.name: _type_for_both(source, held, each.name) if each.name in carried else None
        for each in held.schema
        if each.type != source.schema.field(each.name).type
    }
    held, empty = _typed(held, retyped), _typed(source.schema.empty_table(), retyped)
    with steered_by_labels():  # The label's type may be one that changed.
        schema = unified("the input and the held rows", [empty.schema, held.schema], [])
    for place, field in enumerate(empty.schema):
        if field.name in theirs and field.name not in retyped:
            mark = max(cells.mark(field), cells.mark(held.field(field.name)), key=_MARKS.index)
            noted = {k: v for k, v in (field.metadata or {}).items() if k != cells.MARK}
            noted |= {cells.MARK: mark} if mark else {}
            schema = schema.set(place, schema.field(place).with_metadata(noted))
    schema = schema.with_metadata(schema.metadata or {})
    tables = _Joined(source, held, schema, retyped)
    return Table(schema, tables, tables.locate)


def _type_for_both(source: Table, held: pa.Table, name: str) -> pa.DataType | None:
    """The type that one side has, if the other is a text file's column whose cells all fit it."""
    for ours, tables in (source.schema.field(name), [held]), (held.field(name), source.tables):
        kind = cells.value_type(ours)
        if pa.types.is_boolean(kind) or pa.types.is_temporal(kind):
            with suppress(pa.ArrowException):
                columns = (table[name] for table in tables)
                if all(cells.is_text(c.type) and c.cast(kind).type == kind for c in columns):
                    return kind
    return None


def _typed(table: pa.Table, kinds: dict[str, pa.DataType | None]) -> pa.Table:
    """Give these columns their type, or make them numbers if they are a text file's numbers."""
    for name, kind in kinds.items():
        one = pa.table({name: table[name].cast(kind)}) if kind else typed(table.select([name]))
        table = table.set_column(table.column_names.index(name), one.field(0), one[0])
    return table


@dataclass(frozen=True)
class _Joined:
    source: Table
    held: pa.Table
    schema: pa.Schema
    retyped: dict[str, pa.DataType | None]

    def __iter__(self) -> Iterator[pa.Table]:
        for table in self.source.tables:
            yield conformed(_typed(table, self.retyped), {}, self.schema, Path("the input"))
        yield conformed(self.held, {}, self.schema, Path("the held rows"))

    def locate(self, row: int) -> str:
        is_held = row >= sum(map(len, self.source.tables))
        return "in a row that the ledger holds" if is_held else self.source.locate(row)
