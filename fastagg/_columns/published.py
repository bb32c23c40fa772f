"""Tables that hold what is meant to be published, and nothing else of their input.

Much rides along with a table's cells: an index, attributes, metadata, and dictionaries and text
buffers that keep the input's order and the values of rows that were left out.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.coding import decoded
from fastagg._columns.frames import appended, take, to_arrow, with_children, with_distinct_names
from fastagg._utils.errors import listed, quoted, warn
from fastagg._utils.types import IndexArray

_MOST_ORDERED_LEVELS = 100
"""Up to here ordered categories are a scale, such as low to high. More may list the rows."""
_NAMELESS_INDEX = "__index_level_", "__null_dask_index__"
_POLARS_ENUM = b"_PL_ENUM"
_TYPE_KEYS = cells.MARK, b"ARROW:extension:", b"_PL_"


def rebuilt(
    table: Any, rows: IndexArray, columns: Sequence[str], added: dict[str, Any], shuffled: bool
) -> Any:
    """These rows and columns of `table`, and the `added` ones, in its own kind and types."""
    if nw.dependencies.is_pandas_dataframe(table):
        return _rebuilt_pandas(with_distinct_names(table), rows, columns, shuffled).assign(**added)
    kept = to_arrow(table).select(columns)
    result = appended(published(take(kept, rows)), added) if columns else pa.table(added)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return result
    return nw.from_arrow(result, backend=nw.get_native_namespace(table)).to_native()


def published(table: pa.Table) -> pa.Table:
    """The table with metadata that only gives types, and dictionaries made from its cells alone."""
    table, fields, columns = decoded(table), [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        metadata = {k: v for k, v in (field.metadata or {}).items() if k.startswith(_TYPE_KEYS)}
        if not pa.types.is_dictionary(field.type):
            column = column.cast(_plain(field.type))
        elif not _is_scale(field.type.ordered, (len(each.dictionary) for each in column.chunks)):
            column = _sorted_dictionary(column, field.name)
            metadata = {k: v for k, v in metadata.items() if not k.startswith(_POLARS_ENUM)}
        fields.append(pa.field(field.name, column.type, field.nullable, metadata or None))
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, pandas_types(table.schema)))


def pandas_types(schema: pa.Schema) -> dict[bytes, bytes]:
    """What pandas noted of the types of the columns that are still there, as metadata."""
    if not (noted := schema.pandas_metadata):
        return {}
    names = set(schema.names)
    columns = [each for each in noted["columns"] if each.get("field_name") in names]
    for column in columns:
        if column.get("pandas_type") == "categorical":
            column["metadata"] = {"ordered": (column["metadata"] or {}).get("ordered", False)}
    index = [each for each in noted["index_columns"] if isinstance(each, str) and each in names]
    types = {"index_columns": index, "column_indexes": noted.get("column_indexes", [])}
    return {b"pandas": json.dumps(types | {"columns": columns}).encode()}


def telltale_index_columns(sample: pa.Table, withheld: Sequence[str], shuffled: bool) -> list[str]:
    """The columns in which pandas saved an index that repeats a withheld column, or a row's place.

    Only nameless ones count. pandas makes one too for an index that is named like a column.
    """
    noted = (sample.schema.pandas_metadata or {}).get("columns", ())
    names = {each.get("field_name"): each["name"] for each in noted}

    def is_telltale(field: pa.Field) -> bool:
        name = None if field.name == "__null_dask_index__" else names.get(field.name)
        if name in withheld or (name is None and shuffled and cells.is_numeric(field)):
            return True
        return any(sample[field.name].equals(sample[other]) for other in withheld)

    saved = [field for field in sample.schema if field.name.startswith(_NAMELESS_INDEX)]
    return [field.name for field in saved if field.name not in withheld and is_telltale(field)]


def without_levels(table: Any, names: Any) -> tuple[Any, list[str]]:
    """A pandas frame less the index levels among `names`, and the other names."""
    if not nw.dependencies.is_pandas_dataframe(table):
        return table, list(names)
    levels = [name for name in table.index.names if name in names and name not in table.columns]
    rest = [name for name in names if name not in levels]
    return table.reset_index(levels, drop=True) if levels else table, rest


def index_as_columns(table: Any, shuffled: bool) -> tuple[Any, list[Any]]:
    """A pandas frame with its index's named levels as columns, and their names.

    A level that is called like a column is left out. So are nameless ones if rows are `shuffled`.
    """
    if not nw.dependencies.is_pandas_dataframe(table):
        return table, []
    names, kinds = (
        list(table.index.names),
        table.index.to_frame(False, range(table.index.nlevels)).dtypes,
    )
    if shuffled and any(
        n is None and k.kind not in "iuf" for n, k in zip(names, kinds, strict=True)
    ):
        warn(
            "index-withheld",
            "the index is not published. To let it go out, name it and list that in `ignore=`.",
        )
    taken, levels = set(map(str, table.columns)), list[Any]()
    for place in reversed(range(len(names))):
        if names[place] is not None or shuffled:
            is_new = names[place] is not None and str(names[place]) not in taken
            table = table.reset_index(place, drop=not is_new)
            levels, taken = [names[place]] * is_new + levels, taken | {str(names[place])}
    return table, levels


def marked_as_index(table: pa.Table, names: Sequence[str]) -> pa.Table:
    for name in names:
        marked = table.field(name).with_metadata({cells.INDEX: b""})
        table = table.set_column(table.schema.get_field_index(name), marked, table[name])
    return table


def _published_pandas(frame: Any) -> Any:
    """`published`, for the columns of a pandas frame."""
    import pandas as pd

    frame = frame.copy(deep=False)
    frame.attrs = {}
    for place, (name, kind) in enumerate(frame.dtypes.items()):
        if isinstance(kind, pd.CategoricalDtype):
            frame.isetitem(place, _sorted_categories(frame.iloc[:, place].array, name))
        elif isinstance(kind, pd.ArrowDtype):
            column = published(pa.table({str(name): pa.array(frame.iloc[:, place])}))[0]
            frame.isetitem(place, pd.arrays.ArrowExtensionArray(column))
    return frame


def _rebuilt_pandas(frame: Any, rows: IndexArray, columns: Sequence[str], shuffled: bool) -> Any:
    import pandas as pd

    wanted = set(columns)
    is_kept = np.array([str(name) in wanted for name in frame.columns], np.bool_)
    withheld, levels, repeated = frame.iloc[:, ~is_kept], [], []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if level.name is None and shuffled and level.dtype.kind in "iuf":
            continue  # It would give the old order away.
        twins = [name for name, column in withheld.items() if _repeats(level, name, column)]
        repeated += twins
        if not twins and isinstance(level, pd.CategoricalIndex):
            levels.append(pd.Index(_sorted_categories(level.array[rows], "index"), name=level.name))
        elif not twins:
            levels.append(level[rows])
    if repeated:
        warn(
            "index-withheld",
            f"the index repeats {listed(repeated)}, which is not published, so that is left out.",
        )
    result = _published_pandas(frame.iloc[:, is_kept].iloc[rows])
    if not levels:
        return result.reset_index(drop=True)
    return result.set_axis(pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0])


def _repeats(level: Any, name: object, column: Any) -> bool:
    """Whether an index level is called like a column or holds its values. A row count does not."""
    if level.name is not None and str(level.name).casefold() == str(name).casefold():
        return True
    if level.name is None and type(level).__name__ == "RangeIndex":
        return False
    values = level.to_series().reset_index(drop=True), column.reset_index(drop=True)
    return all(
        values[0][:size].astype(object).equals(values[1][:size].astype(object))
        for size in (99, None)
    )


def _is_scale(is_ordered: bool, sizes: Iterable[int]) -> bool:
    return is_ordered and max(sizes, default=0) <= _MOST_ORDERED_LEVELS


def _warn_of_new_order(name: object) -> None:
    warn(
        "categories-sorted",
        f"column {quoted(name)} has over {_MOST_ORDERED_LEVELS} ordered categories. They are "
        "published in sorted order, since their own could give the order of the input away.",
    )


def _sorted_categories(values: Any, name: object) -> Any:
    if _is_scale(values.ordered, [len(values.categories)]):
        return values
    values = values.remove_unused_categories()
    if values.ordered and not values.categories.is_monotonic_increasing:
        _warn_of_new_order(name)
    return values.reorder_categories(values.categories.sort_values())


def _sorted_dictionary(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """The same cells, with a dictionary of just their values, sorted."""
    whole = column.combine_chunks()
    used = pc.unique(whole.indices).drop_null().sort()
    values = whole.dictionary.take(used)
    order = pc.sort_indices(getattr(values, "storage", values))
    if column.type.ordered and (np.diff(order.to_numpy().astype(np.int64)) < 0).any():
        _warn_of_new_order(name)
    codes = pc.index_in(whole.indices, used.take(order)).cast(column.type.index_type)
    rebuilt = pa.DictionaryArray.from_arrays(codes, values.take(order), ordered=column.type.ordered)
    return pa.chunked_array([rebuilt])


def _plain(kind: pa.DataType) -> pa.DataType:
    """A nested type with no dictionary and no metadata inside."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    return with_children(kind, lambda each: pa.field(each.name, _plain(each.type), each.nullable))
