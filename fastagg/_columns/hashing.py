"""Hashes of cells and rows by their values as read, so that a file's format has no say in them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.dates import DATE_KINDS, spelt_days, typed_days
from fastagg._columns.frames import Batch
from fastagg._columns.vectors import VECTOR
from fastagg._design.lists import Lists, list_lengths
from fastagg._kernels.hashing import absorb, hash_texts
from fastagg._utils.threads import available_cores, chunks, parallel_map
from fastagg._utils.types import FloatArray, WordArray

_EXACT_INTEGERS = 2.0**53
_HASHED_NUMBERS = 8


def combined(n_rows: int, *parts: int | np.typing.NDArray[np.generic]) -> WordArray:
    """A hash for each row of `parts`, which are salts and columns of 8-byte values."""
    hashes = np.zeros(n_rows, np.uint64)
    for part in parts:
        words = np.full(n_rows, part % 2**64, np.uint64) if isinstance(part, int) else part
        absorb(np.ascontiguousarray(words).view(np.uint64), hashes)
    return hashes


def as_fractions(hashes: WordArray) -> FloatArray:
    """Hashes as uniform numbers in [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def row_hashes(
    table: pa.Table, columns: Sequence[str], kinds: Mapping[str, str], salt: int = 0
) -> WordArray:
    """A hash of each row's single values and vectors in `columns`. `kinds` says what text holds."""
    readable = [
        name
        for name in columns
        if kinds.get(name) == VECTOR or cells.is_readable(table.field(name))
    ]
    hashes = combined(len(table), salt)

    def fill(rows: slice) -> None:
        piece = table.select(readable)[rows]
        for name in readable:
            absorb(cell_words(piece, name, kinds.get(name)), hashes[rows])

    parallel_map(fill, chunks(len(table), 2**17), available_cores())
    return hashes


def cell_words(table: pa.Table, name: str, kind: str | None = None) -> WordArray:
    """Eight bytes for each cell, the same for equal values."""
    field, column = table.field(name), table[name]
    if kind == VECTOR:
        return _vector_words(column)
    if pa.types.is_temporal(field.type):
        return np.ascontiguousarray(typed_days(column)).view(np.uint64)
    if kind == "number" and not cells.is_numeric(field):
        return np.ascontiguousarray(cells.numbers(Batch(table), name)).view(np.uint64)
    if not cells.is_numeric(field) or cells.mark(field) == cells.MOSTLY_NUMBERS:
        return _text_words(table, name, kind)
    values = np.ascontiguousarray(cells.floats(column))
    if pa.types.is_floating(field.type) or not (long := np.abs(values) >= _EXACT_INTEGERS).any():
        return values.view(np.uint64)
    return np.where(long, _text_words(table, name, None), values.view(np.uint64))


def text_hashes(texts: pa.Array) -> WordArray:
    """A hash for each cell of a `large_string` array that has no nulls."""
    hashes, (_, offsets, data) = np.empty(len(texts), np.uint64), texts.buffers()
    if len(texts):
        starts = np.frombuffer(offsets, np.int64)[texts.offset :]
        hash_texts(starts, np.frombuffer(data or b"", np.uint8), hashes)
    return hashes


def _vector_words(column: pa.ChunkedArray) -> WordArray:
    """From the first few numbers of each list, which are all equally long."""
    words = np.zeros(len(column), np.uint64)
    if column.null_count < len(column) and (width := list_lengths(column).max()):
        for rows, piece in Lists(column, int(width)).pieces():
            words[rows] = combined(len(piece), *piece[:, :_HASHED_NUMBERS].T.astype(np.float64))
    return words


def _text_words(table: pa.Table, name: str, kind: str | None) -> WordArray:
    encoded = cells.categories(table, name)
    if kind in DATE_KINDS:
        words = spelt_days(encoded.dictionary)[kind].view(np.uint64)
    else:
        words = text_hashes(encoded.dictionary)
    return words[encoded.indices.to_numpy()]
