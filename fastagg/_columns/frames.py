"""pandas, Polars and Arrow tables in, and the same kind out."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, SupportsInt

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.notes import require_sound_notes
from fastagg._columns.sizes import excess, light_slices, row_excess
from fastagg._utils.errors import InputError, printable
from fastagg._utils.names import told_apart
from fastagg._utils.threads import chunks, map_columns
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import IndexArray

_WITH_OFFSETS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_VIEWS = {kind.id for kind in _WITH_OFFSETS}
_KEPT = _VIEWS if int(pa.__version__.split(".")[0]) >= 22 else set()
"""A whole column may stay a view, unless Arrow is too old to measure or to write one."""


def _row(row: int) -> str:
    return f"in row {row}"


class Batch(NamedTuple):
    """Some rows of an input, and how to tell a user where one of them is."""

    table: pa.Table
    first: int = 0
    locate: Callable[[int], str] = _row

    def where(self, row: SupportsInt) -> str:
        return self.locate(self.first + int(row))


def to_arrow(table: Any, named_index: bool = False) -> pa.Table:
    """Any supported table as an Arrow table. A pandas index counts only if named and asked for."""
    if isinstance(table, pa.RecordBatch):
        table = pa.Table.from_batches([table])
    try:
        if nw.dependencies.is_pandas_dataframe(table):
            kept = named_index and any(name is not None for name in table.index.names)
            return pa.Table.from_pandas(_convertible(table), preserve_index=kept)
        if not isinstance(table, pa.Table):
            table = nw.from_native(table, eager_only=True).to_arrow()
        require_sound_notes(table.schema, "the table")
        return workable(table, told_apart(table.column_names))
    except (pa.ArrowException, OverflowError) as error:
        detail = printable("; ".join(map(str, error.args)))
        raise InputError(f"a column mixes types ({detail}). Give it one type.") from error
    except TypeError as error:
        raise InputError(
            f"the table is a {type(table).__name__}. Pass a pandas or Polars DataFrame or an Arrow "
            "table with named columns; collect a lazy frame first."
        ) from error


def with_distinct_names(table: Any) -> Any:
    """A pandas frame with its repeated names `told_apart`. Others are left to `to_arrow`."""
    if not nw.dependencies.is_pandas_dataframe(table):
        return table
    names = [str(name) for name in table.columns]
    return table if len(set(names)) == len(names) else table.set_axis(told_apart(names), axis=1)


def _convertible(frame: Any) -> Any:
    """The frame with sparse columns made dense, and bins and periods as their labels."""
    frame = with_distinct_names(frame).rename(columns=str)
    for place, kind in enumerate(frame.dtypes):
        levels = getattr(kind, "categories", None)
        if kind.name.startswith("Sparse"):
            frame.isetitem(place, frame.iloc[:, place].sparse.to_dense())
        elif levels is not None and levels.dtype.name.startswith(("interval", "period")):
            frame.isetitem(place, frame.iloc[:, place].cat.rename_categories(str))
    return frame


def workable(table: pa.Table, names: list[str]) -> pa.Table:
    """Under these names, and without the layouts whose rows Arrow cannot reorder."""
    if names != table.column_names:
        table = table.rename_columns(names)
    for place, field in enumerate(table.schema):
        if pa.types.is_run_end_encoded(field.type):
            column = pc.run_end_decode(table[place])
        elif field.type.id not in _KEPT and (kind := _without_views(field.type)) != field.type:
            column = table[place].cast(kind)
        else:
            continue
        table = table.set_column(place, field.with_type(column.type), column)
    return table


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if kind.id in _VIEWS:
        return _WITH_OFFSETS[kind]
    return with_children(kind, lambda field: field.with_type(_without_views(field.type)))


def with_children(kind: pa.DataType, child: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    """A struct, map or list with `child` of each of its fields, and any other type as it is."""
    if pa.types.is_struct(kind):
        return pa.struct(map(child, kind))
    if pa.types.is_map(kind):
        return pa.map_(child(kind.key_field), child(kind.item_field), kind.keys_sorted)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(child(kind.value_field), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(child(kind.value_field))
    return kind


def take(table: pa.Table, rows: IndexArray) -> pa.Table:
    """`table.take(rows)`, also for what Arrow cannot take from: views, and text of over 2 GB."""
    places = _places(rows, len(table))

    def taken(column: pa.ChunkedArray) -> pa.ChunkedArray:
        whole, step = (
            _in_one_piece(column),
            1 + len(column) * thresholds().chunk_bytes // (1 + column.nbytes),
        )
        pieces = [_taken(places[some], whole).cast(column.type) for some in chunks(len(rows), step)]
        return pa.chunked_array(pieces, column.type)

    return pa.Table.from_arrays(map_columns(taken, table.columns, len(rows)), schema=table.schema)


def take_in_pieces(table: pa.Table, rows: IndexArray) -> Iterator[tuple[pa.Table, slice]]:
    """`take` in small tables, each with its slice of `rows`. It lets go of `table` at once."""
    schema, places = table.schema, _places(rows, len(table))
    step = 1 + len(table) * thresholds().piece_bytes // (1 + sum(map(value_bytes, table.columns)))
    sizes, slices = row_excess(table), chunks(len(rows), max(step, 1024))
    if sizes is not None and len(rows):
        starts = sorted({each.start for each in (*slices, *light_slices(sizes[rows]))})
        slices = list(map(slice, starts, [*starts[1:], len(rows)]))
    columns = map_columns(_in_one_piece, table.columns, len(table))
    del table
    for some in slices:
        taken = map_columns(partial(_taken, places[some]), columns, some.stop - some.start)
        yield pa.Table.from_arrays(taken, schema=schema), some


def _places(rows: IndexArray, n_rows: int) -> pa.Array:
    """Rows to take, checked once for all columns, and short so as to leave those the cache."""
    if len(rows) and not 0 <= rows.min() <= rows.max() < n_rows:
        raise IndexError(f"a row lies outside a table of {n_rows}")
    return pa.array(np.asarray(rows, np.uint32 if n_rows <= 2**32 else np.int64))


def _taken(places: pa.Array, column: pa.Array) -> pa.Array:
    return pc.take(column, places, boundscheck=False)


def unchunked(table: pa.Table) -> pa.Table:
    """The table with each fixed-width column in one chunk, which NumPy reads without a copy."""

    def joined(column: pa.ChunkedArray) -> Any:
        return column.combine_chunks() if pa.types.is_primitive(column.type) else column

    return pa.Table.from_arrays(map_columns(joined, table.columns, len(table)), schema=table.schema)


def value_bytes(column: pa.ChunkedArray) -> int:
    """About what a column's values take in memory.

    Unlike `nbytes` it does not depend on the chunks that they were read in, which labels sway.
    """
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return sum(value_bytes(pa.chunked_array([chunk.storage])) for chunk in column.chunks)
    if pa.types.is_struct(kind):
        return sum(map(value_bytes, column.flatten()))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return 8 * len(column) + value_bytes(pc.list_flatten(column))
    if pa.types.is_dictionary(kind):  # Long values are decoded as they are written.
        sizes = excess(column)
        return len(column) * kind.bit_width // 8 + (0 if sizes is None else int(sizes.sum()))
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return len(column) * max(1, kind.bit_width // 8)
    if pa.types.is_nested(kind) or pa.types.is_null(kind) or pa.types.is_interval(kind):
        return column.nbytes
    lengths = pc.binary_length(column.cast(_WITH_OFFSETS.get(kind, kind)))
    return 8 * len(column) + (pc.sum(lengths).as_py() or 0)


def _in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    wide = dict(_WITH_OFFSETS)
    if column.nbytes > thresholds().chunk_bytes:
        wide |= {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
    column = column.cast(wide.get(column.type, column.type))
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def appended(table: pa.Table, added: dict[str, Any]) -> pa.Table:
    for name, values in added.items():
        table = table.append_column(name, pa.array(np.asarray(values)))
    return table
