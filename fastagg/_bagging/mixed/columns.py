"""A table's columns as numbers, categories and the rest, whichever way they were stored."""

from typing import Any, NamedTuple

import numpy as np

from fastagg._design.blocks import Blocks
from fastagg._utils.threads import parallel_map
from fastagg._utils.types import BoolArray, CodeArray, FloatArray, IndexArray

_MOST_NUMBERS = 500


class Columns(NamedTuple):
    numbers: FloatArray
    codes: list[CodeArray]
    """Each category's levels, numbered as they first appear."""
    others: Any
    """A CSR array without stored zeros, or None."""

    @classmethod
    def of(cls, X: Blocks, threads: int) -> "Columns":
        numbers, codes, others = X.numbers, list(X.codes.T), None
        if X.sparse is not None:
            more, others = split_numbers(X.sparse)
            numbers = np.hstack([numbers, more])
            if (found := _categories(others)) is not None:
                codes, others = codes + found, None
        codes = parallel_map(_by_appearance, codes, threads)
        return cls(numbers, [levels for levels in codes if levels.any()], others)


def split_numbers(sparse: Any) -> tuple[FloatArray, Any]:
    """The columns that are better held dense, and a CSR array of the others that are in use."""
    sparse = sparse.copy()
    sparse.eliminate_zeros()
    counts = np.bincount(sparse.indices, minlength=sparse.shape[1])
    is_number = ~_is_flag(sparse)
    if is_number.sum() > min(_room(sparse), _MOST_NUMBERS):
        is_number &= counts > sparse.shape[0] / 2
        is_number &= is_number.cumsum() <= _MOST_NUMBERS
    numbers = sparse[:, np.flatnonzero(is_number)].toarray()
    return numbers, sparse[:, np.flatnonzero(~is_number & (counts > 0))]


def _room(sparse: Any) -> int:
    """How many full columns would take memory of the order of the matrix's own."""
    return int(8 + 3 * sparse.nnz // sparse.shape[0])


def _is_flag(sparse: Any) -> BoolArray:
    """For each column, whether its stored values are all the same."""
    some = np.zeros(sparse.shape[1])
    some[sparse.indices] = sparse.data
    odd = sparse.indices[sparse.data != some[sparse.indices]]
    return np.bincount(odd, minlength=sparse.shape[1]) == 0


def _categories(sparse: Any) -> list[CodeArray] | None:
    """Codes, if the matrix is a few runs of flags of which no row has two. 0 is for no flag."""
    n_rows, width = sparse.shape
    if not _is_flag(sparse).all():
        return None
    rows, columns = np.repeat(np.arange(n_rows), np.diff(sparse.indptr)), sparse.indices
    # For each column, the nearest one before it with which it shares a row.
    rivals, follows = np.full(width, -1, columns.dtype), rows[1:] == rows[:-1]
    np.maximum.at(rivals, columns[1:][follows], columns[:-1][follows])
    rivals = np.maximum.accumulate(rivals)
    firsts = [0]
    while firsts[-1] < width:
        if len(firsts) > _room(sparse):
            return None
        firsts.append(int(np.searchsorted(rivals, columns.dtype.type(firsts[-1]))))
    category = np.repeat(np.arange(len(firsts) - 1, dtype=np.int32), np.diff(firsts))
    levels = (np.arange(width) - np.take(firsts, category) + 1).astype(np.int32)
    codes = np.zeros((len(firsts) - 1, n_rows), np.int32)
    codes[category[columns], rows] = levels[columns]
    return list(codes)


def _by_appearance(codes: CodeArray) -> CodeArray:
    first_rows: IndexArray = np.full(codes.max() + 1, len(codes))
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    numbers = np.empty(len(first_rows), np.int32)
    numbers[np.argsort(first_rows)] = np.arange(len(numbers))
    return numbers[codes]
