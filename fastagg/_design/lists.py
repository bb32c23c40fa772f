"""Arrow columns of lists of numbers, read as matrices a piece at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._utils.errors import InputError
from fastagg._utils.threads import chunks
from fastagg._utils.types import IndexArray, Matrix

_PIECE_CELLS = 2**20


def is_list_of_numbers(kind: pa.DataType) -> bool:
    kinds = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    if not any(is_kind(kind) for is_kind in kinds):
        return False
    return pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)


def list_lengths(column: Any) -> IndexArray:
    """The length of each list, with 0 for a gap."""
    return np.asarray(pc.list_value_length(column).fill_null(0))


@dataclass(frozen=True)
class Lists:
    """A column whose lists are all `width` long, or empty."""

    column: pa.ChunkedArray
    width: int

    def __len__(self) -> int:
        return len(self.column)

    def read(self, rows: slice) -> Matrix:
        """In their own precision, and mostly without a copy. A gap is NaN."""
        column = self.column[rows]
        flat = pc.list_flatten(column).to_numpy()
        flat = flat.astype(np.result_type(flat.dtype, np.float32), copy=False)
        if len(flat) == len(column) * self.width:
            return flat.reshape(-1, self.width)
        matrix = np.full((len(column), self.width), np.nan, flat.dtype)
        matrix[list_lengths(column) > 0] = flat.reshape(-1, self.width)
        return matrix

    def pieces(self) -> Iterator[tuple[slice, Matrix]]:
        for rows in chunks(len(self), 1 + _PIECE_CELLS // self.width):
            yield rows, self.read(rows)

    def take(self, rows: IndexArray) -> Matrix:
        """A few rows, as float64."""
        found = np.empty((len(rows), self.width))
        for some, piece in self.pieces():
            is_here = (some.start <= rows) & (rows < some.stop)
            found[is_here] = piece[rows[is_here] - some.start]
        return found


def split_lists(X: Any) -> tuple[list[Any], list[Lists]]:
    """A caller's column or frame as its other columns and its lists, which must be whole."""
    try:
        if isinstance(X, pa.Array | pa.ChunkedArray | np.ndarray):
            table = pa.table({"X": X})
        elif nw.dependencies.is_into_series(X):
            table = pa.table({"X": nw.from_native(X, series_only=True).to_arrow()})
        elif nw.dependencies.is_pandas_dataframe(X):
            table = pa.Table.from_pandas(X, preserve_index=False)
        else:
            table = nw.from_native(X, eager_only=True).to_arrow()
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError("X has a column that mixes types. Give it lists of numbers.") from error
    others, lists = [], []
    for column in table.columns:
        if not is_list_of_numbers(column.type):
            others.append(np.asarray(column))
            continue
        lengths = list_lengths(column)
        if (is_odd := lengths != max(lengths.max(initial=0), 1)).any():
            raise InputError(
                f"X has a list of {lengths[is_odd.argmax()]} numbers in row {is_odd.argmax()}, and "
                f"others of {lengths.max()}. Make them equal, or use release_table, which takes "
                "gaps."
            )
        lists.append(Lists(column, int(lengths.max(initial=1))))
    if not lists:
        raise InputError("X has lists that do not hold numbers. Give it lists of numbers.")
    return others, lists
