"""Tables as the lines of a CSV file. PyArrow's own writer would quote every 007.

Text that a spreadsheet would run as a formula gets an apostrophe in front, reversibly.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.numerals import NUMBER, matches
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.threads import chunks, map_columns

# Text that merely looks escaped is escaped too, so that reading can always drop one apostrophe.
_FORMULA = r"'*\s*[=+\-@]|'*[\t\r]"
_SPECIAL = '[",;|\t\r\n]'
_MAY_BE_FORMULA = np.isin(np.arange(256), [*range(33), *b"'=+-@"])
"""By a cell's first byte."""


def escaped(cells: Any) -> Any:
    risky = pc.match_substring_regex(cells, f"^(?:{_FORMULA})")
    if not pc.any(risky).as_py():
        return cells
    risky = pc.and_not(risky, matches(cells, NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unescaped(cells: Any) -> Any:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    rest = pc.utf8_slice_codeunits(cells, 1)
    was_escaped = pc.and_not(
        pc.match_substring_regex(cells, f"^'(?:{_FORMULA})"), matches(rest, NUMBER)
    )
    return pc.if_else(was_escaped, rest, cells)


def unescaped_name(name: str) -> str:
    return unescaped(pa.array([name]))[0].as_py() if name.startswith("'") else name


def as_text(tables: Iterable[pa.Table], escape: bool) -> Iterator[pa.Table]:
    """The header and then the rows, in small tables of cells as they are to be written."""
    for index, table in enumerate(tables):
        if index == 0:
            names = table.column_names
            yield _spelt(pa.table([[name] for name in names], names), escape)
        for rows in chunks(len(table), max(1, 2**20 // table.num_columns)):
            yield _spelt(table[rows], escape)


def lines(text: pa.Table, delimiter: str) -> pa.Buffer:
    """The bytes of a table from `as_text`."""
    *columns, last = text.columns
    joined = _joined(*columns, _joined(last, "\n"), between=delimiter).combine_chunks()
    return joined.buffers()[2][: pc.sum(pc.binary_length(joined)).as_py()]


def _spelt(table: pa.Table, escape: bool) -> pa.Table:
    def spell(field: pa.Field) -> Any:
        if not cells.is_readable(field):
            raise InputError(
                f"column {quoted(field.name)} holds {field.type}, which CSV cannot. "
                "Write Parquet, or leave the column out."
            )
        kind = cells.value_type(field)
        text = _spelt_once(table[field.name])
        if not cells.is_text(kind) or cells.mark(field) in (cells.INTEGERS, cells.NUMBERS):
            return text
        text = text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()
        edges, data = cells.layout(text)
        if escape and _MAY_BE_FORMULA[data[edges[:-1][edges[1:] > edges[:-1]]]].any():
            text = escaped(text)
        if not any(map(cells.joined_bytes(text).__contains__, _SPECIAL[1:-1].encode())):
            return text
        special = pc.match_substring_regex(text, _SPECIAL)
        return pc.if_else(special, _joined('"', pc.replace_substring(text, '"', '""'), '"'), text)

    return pa.table(map_columns(spell, table.schema, len(table)), table.column_names)


def _spelt_once(column: pa.ChunkedArray) -> Any:
    """Floats are slow to spell, and a bag's rows all have the same label."""
    if column.type != pa.float64() or 4 * len(pc.unique(column[:400])) > 400:
        return cells.spelt(column)
    encoded = column.combine_chunks().dictionary_encode()
    return pa.chunked_array([cells.spelt(encoded.dictionary).take(encoded.indices)])


def _joined(*parts: Any, between: str = "") -> Any:
    pieces = [
        pa.scalar(part, pa.large_string()) if isinstance(part, str) else part
        for part in (*parts, between)
    ]
    return pc.binary_join_element_wise(*pieces, null_handling="replace")
