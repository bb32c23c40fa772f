"""A user's own spellings of a gap, in tables whose columns have types."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.numerals import PROGRAMS, Spelling
from fastagg._io.table import Table
from fastagg._labels.label import BAG, BAG_LABEL


def with_gaps(table: Table, words: Sequence[str]) -> Table:
    """The same table, with null in each cell that is one of `words`."""
    if not words:
        return table
    schema = blanked(table.schema.empty_table(), words).schema
    return replace(
        table, schema=schema, tables=_Blanked(table.tables, words), frame=None, parts=None
    )


@dataclass(frozen=True)
class _Blanked:
    tables: Iterable[pa.Table]
    words: Sequence[str]

    def __iter__(self) -> Iterator[pa.Table]:
        return (blanked(table, self.words) for table in self.tables)


def blanked(table: pa.Table, words: Sequence[str]) -> pa.Table:
    """Make each of `words` null. The fields note the words, so that a model learns them."""
    words = [word.strip().lower() for word in words]
    for place, field in enumerate(table.schema if words else ()):
        is_added = field.name == BAG or field.name.startswith(BAG_LABEL)
        if cells.is_readable(field) and not is_added and Spelling.of(field).missing != words:
            column = table[place]
            if (is_gap := _is_among(table, field, words)).any():
                column = pc.take(column, pa.array(np.arange(len(column)), mask=is_gap))
            noted = replace(Spelling.of(field), missing=words).metadata
            field = field.with_nullable(True).with_metadata((field.metadata or {}) | noted)
            table = table.set_column(place, field, column)
    return table


def _is_among(table: pa.Table, field: pa.Field, words: list[str]) -> Any:
    if pa.types.is_floating(field.type):  # In single precision, a long code has been rounded.
        numbers = PROGRAMS.values(pa.array(words)).drop_null().to_numpy()
        values = table[field.name].to_numpy()
        with np.errstate(over="ignore"):
            return np.isin(values, numbers.astype(values.dtype))
    spelt = cells.categories(table, field.name)
    wanted = cells.alike(pa.array(words, pa.large_string()))
    return cells.flags(pc.is_in(pc.utf8_lower(spelt.dictionary), wanted))[spelt.indices.to_numpy()]
