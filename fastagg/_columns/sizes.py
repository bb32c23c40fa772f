"""How much memory cells take once they are decoded, which a table's `nbytes` does not say.

Most cells are short, so counting rows is enough to bound memory. A cell's bytes beyond the first
few are its *excess*. Whatever holds rows also bounds their excess, wherever in a file they lie.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import IndexArray

SHORT_BYTES = 64
_LONGEST_LEVEL, _KEPT_LETTERS = 128, 24
_LIGHT_DICTIONARY = 2**16
_TEXTS = {kind().id for kind in (pa.string, pa.large_string, pa.binary, pa.large_binary)}
_VIEWS = {pa.string_view().id, pa.binary_view().id}


@dataclass
class Excesses:
    """The excess bytes of the columns that have long cells. They add up over batches."""

    total: Counter[str] = field(default_factory=Counter)
    longest: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, table: pa.Table) -> "Excesses":
        found = cls()
        for name, sizes in zip(table.column_names, map(excess, table.columns), strict=True):
            if sizes is not None:
                found.total[name], found.longest[name] = int(sizes.sum()), int(sizes.max(initial=0))
        return found

    def add(self, other: "Excesses") -> None:
        self.total += other.total
        self.longest |= other.longest


def excess(column: pa.ChunkedArray) -> IndexArray | None:
    """The excess bytes of each cell, or None if all are short."""
    if pa.types.is_primitive(column.type):
        return None
    if all(_longest(chunk) <= SHORT_BYTES for chunk in column.chunks):
        return None
    sizes = [np.broadcast_to(_cell_bytes(chunk), len(chunk)) for chunk in column.chunks]
    return np.maximum(np.concatenate(sizes, dtype=np.int64) - SHORT_BYTES, 0)


def row_excess(table: pa.Table) -> IndexArray | None:
    """The excess bytes of each row, or None if all cells are short."""
    total = None
    for sizes in map(excess, table.columns):
        if sizes is not None:
            total = sizes if total is None else total + sizes
    return total


def light_slices(sizes: IndexArray) -> list[slice]:
    """Runs of rows of about a batch's worth of excess each, given that of each row."""
    numbers = (sizes.cumsum() - sizes) // thresholds().excess_bytes
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(sizes)]
    return [slice(*ends) for ends in pairwise(edges)]


def light_tables(table: pa.Table) -> Iterator[tuple[pa.Table, int]]:
    """The table in `light_slices`, each with its excess."""
    if (sizes := row_excess(table)) is None:
        yield table, 0
    else:
        yield from ((pruned(table[some]), int(sizes[some].sum())) for some in light_slices(sizes))


def pruned(table: pa.Table) -> pa.Table:
    """Without the unused values of a dictionary that outweighs its rows, unless it is ordered."""
    for place, kind in enumerate(table.schema.types):
        if pa.types.is_dictionary(kind) and not kind.ordered and kind.value_type.id in _TEXTS:
            column = pa.chunked_array(map(_pruned, table[place].chunks), kind)
            table = table.set_column(place, table.field(place), column)
    return table


def is_top_heavy(cells: pa.DictionaryArray) -> bool:
    return cells.dictionary.nbytes > _LIGHT_DICTIONARY + SHORT_BYTES * len(cells)


def longest_text(cells: pa.Array) -> int:
    """The bytes of the longest text anywhere inside, a dictionary's unused values among them."""
    if isinstance(cells, pa.ExtensionArray):
        return longest_text(cells.storage)
    if pa.types.is_struct(cells.type):
        return max(map(longest_text, cells.flatten()), default=0)
    return longest_text(cells.values) if hasattr(cells, "values") else _longest(cells)


def abridged(levels: pa.Array) -> pa.Array:
    """Text with each long value as its first letters and a digest, which keeps values apart."""
    is_long = pc.fill_null(pc.greater(pc.binary_length(levels), _LONGEST_LEVEL), False)
    if not is_long.true_count:
        return levels
    short = [
        f"{text[:_KEPT_LETTERS]}...{hashlib.sha256(text.encode()).hexdigest()[:20]}"
        for text in levels.filter(is_long).to_pylist()
    ]
    return pc.replace_with_mask(levels, is_long, pa.array(short, levels.type))


def _pruned(cells: pa.DictionaryArray) -> pa.DictionaryArray:
    # Arrow cannot join different dictionaries that hold a null.
    if not is_top_heavy(cells) or cells.dictionary.null_count:
        return cells
    used = pc.unique(cells.indices).drop_null().sort()
    codes = pc.index_in(cells.indices, used).cast(used.type)
    return pa.DictionaryArray.from_arrays(codes, cells.dictionary.take(used), safe=False)


def _longest(cells: pa.Array) -> int:
    cells = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
    return int(np.max(_cell_bytes(cells), initial=0))


def _cell_bytes(cells: pa.Array) -> Any:
    """The bytes of each cell, or one number for all."""
    kind, rows = cells.type, slice(cells.offset, cells.offset + len(cells))
    if not len(cells) or pa.types.is_null(kind):
        return 0
    if isinstance(cells, pa.ExtensionArray):
        return _cell_bytes(cells.storage)
    if kind.id in _TEXTS:
        width = np.int32 if kind in (pa.string(), pa.binary()) else np.int64
        return np.diff(np.frombuffer(cells.buffers()[1], width, rows.stop + 1)[rows.start :])
    if kind.id in _VIEWS:  # Each is four words, of which the first is its length.
        lengths = np.frombuffer(cells.buffers()[1], np.int32, 4 * rows.stop)[::4][rows]
        return lengths * cells.is_valid().to_numpy(zero_copy_only=False)
    if pa.types.is_dictionary(kind):
        if not np.ndim(sizes := _cell_bytes(cells.dictionary)):
            return sizes
        return pa.array(sizes).take(cells.indices).fill_null(0).to_numpy()
    if pa.types.is_struct(kind):
        return sum(_cell_bytes(cells.field(place)) for place in range(kind.num_fields))
    if pa.types.is_fixed_size_list(kind):
        return _list_bytes(cells.values, kind.list_size * np.arange(rows.start, rows.stop + 1))
    if isinstance(cells, pa.ListArray | pa.LargeListArray):  # A map is one too.
        return _list_bytes(cells.values, cells.offsets.to_numpy().astype(np.int64))
    return cells.nbytes // len(cells)


def _list_bytes(values: pa.Array, edges: IndexArray) -> IndexArray:
    sizes = _cell_bytes(values[edges[0] : edges[-1]])
    if not np.ndim(sizes):
        return np.diff(edges) * max(1, sizes)
    return np.diff(np.append(0, (sizes + 4).cumsum(dtype=np.int64))[edges - edges[0]])
