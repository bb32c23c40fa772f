"""Several Parquet or Arrow files as one table, for one machine and for a cluster alike."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._io.listing import Listed
from fastagg._io.parquet import parquet_file
from fastagg._utils.errors import InputError, printable, quoted, warn
from fastagg._utils.storage import shown
from fastagg._utils.stores import Place

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WITH_OFFSETS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@dataclass(frozen=True)
class Part:
    """A Parquet file, or some of its row groups."""

    file: Place
    keys: dict[str, Any] = field(default_factory=dict)
    """The values of columns that the file need not store."""
    groups: tuple[int, ...] | None = None

    def tables(self, schema: pa.Schema, room: float) -> Iterator[pa.Table]:
        for table in parquet_file(self.file, room, self.groups):
            yield conformed(table, self.keys, schema, self.file)


def conformed(table: pa.Table, keys: dict[str, Any], schema: pa.Schema, file: Place) -> pa.Table:
    """A file's rows in the whole table's columns and types. What it lacks is empty."""
    stored, columns = set(table.column_names), []
    for each in schema:
        name = each.name
        try:
            if name in stored:
                columns.append(_cast(table[name], each.type))
            else:
                value = _cast(pa.array([keys.get(name)]), each.type)
                columns.append(value.take(pa.repeat(0, len(table))))
        except pa.ArrowException as error:
            raise InputError(
                f"column {quoted(name)} of {shown(file)} does not fit {each.type}, its type "
                f"in the whole table ({printable(str(error))[:200]}). Write that part again."
            ) from error
    return pa.Table.from_arrays(columns, schema=schema)


def typed_keys(files: list[Listed]) -> list[dict[str, Any]]:
    """A key is an integer only if every value would be spelt the same again: 007 stays text."""
    rows: list[dict[str, Any]] = [dict(each.keys) for each in files]
    for name in {name for row in rows for name in row}:
        values = {row.get(name) for row in rows} - {None, "NULL"}  # As older DuckDB spells it.
        if values and all(_INTEGER.fullmatch(str(value)) for value in values):
            for row in rows:
                row[name] = None if row.get(name) in (None, "NULL") else int(row[name])
    return rows


def unified(name: str, schemas: list[pa.Schema], keys: list[dict[str, Any]]) -> pa.Schema:
    """Every column of any part, in a type that holds all of its values, and then the keys."""
    found: dict[str, list[pa.Field]] = {}
    for schema in schemas:
        for each in schema:
            found.setdefault(each.name, []).append(each)
    fields = {}
    for column, alike in found.items():
        kind = _common_type(name, column, list(dict.fromkeys(each.type for each in alike)))
        is_same = all(each.type == kind and each.metadata == alike[0].metadata for each in alike)
        nullable = len(alike) < len(schemas) or any(each.nullable for each in alike)
        fields[column] = pa.field(column, kind, nullable, alike[0].metadata if is_same else None)
    for key in dict.fromkeys(key for row in keys for key in row if key not in fields):
        values = pa.array([row.get(key) for row in keys])
        with suppress(pa.ArrowInvalid):
            values = values.cast(pa.int32()) if values.type == pa.int64() else values
        fields[key] = pa.field(key, values.type)
    kept = {
        column for column in found if {each.type for each in found[column]} == {fields[column].type}
    }
    return pa.schema(fields.values(), _common_metadata(schemas, kept))


def _common_metadata(schemas: list[pa.Schema], kept: set[str]) -> dict[bytes, bytes]:
    """What all parts say alike, and pandas' notes on the columns that have `kept` their type."""
    first, *rest = (schema.metadata or {} for schema in schemas)
    common = {key: first[key] for key in first if all(each.get(key) == first[key] for each in rest)}
    noted = [schema.pandas_metadata for schema in schemas if schema.pandas_metadata]
    if noted:
        columns = {each.get("field_name"): each for part in noted for each in part["columns"]}
        described = noted[0] | {"columns": [columns[name] for name in columns if name in kept]}
        described["index_columns"] = [
            each for each in described["index_columns"] if isinstance(each, str) and each in kept
        ]
        common[b"pandas"] = json.dumps(described).encode()
    return common


def _common_type(name: str, column: str, kinds: list[pa.DataType]) -> pa.DataType:
    kinds = [kind for kind in kinds if kind != pa.null()] or kinds
    if all(map(pa.types.is_dictionary, kinds)):  # Each part may have its own values.
        values = _common_type(name, column, list(dict.fromkeys(kind.value_type for kind in kinds)))
        return pa.dictionary(pa.int32(), values, all(kind.ordered for kind in kinds))
    if len(kinds) == 1:
        return kinds[0]
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    plain = [_WITH_OFFSETS.get(kind, kind) for kind in plain]
    # Arrow does not widen these by itself.
    if any(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in plain):
        plain = [kind for kind in plain if kind != pa.bool_()]
    if any(map(pa.types.is_timestamp, plain)):
        plain = [kind for kind in plain if not pa.types.is_date(kind)]
    with suppress(pa.ArrowException):
        schemas = [pa.schema({column: kind}) for kind in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    clash = f"column {quoted(column)} holds {' and '.join(map(str, kinds))} in the parts of {name}"
    if not all(cells.is_readable(pa.field(column, kind)) for kind in kinds):
        raise InputError(f"{clash}. Write them again with one type.")
    warn("types-clash", f"{clash}, so it is read as text.")
    return pa.large_string()


def _cast(column: Any, kind: pa.DataType) -> Any:
    if column.type == kind:
        return column
    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(column.type):
        return _cast(column, kind.value_type).dictionary_encode().cast(kind)
    if pa.types.is_floating(column.type) and cells.is_text(kind):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(kind)
