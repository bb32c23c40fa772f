"""Reading one column's cells as numbers or as text.

Columns of a CSV file stay text, so that they are written back as they came. Those that hold
numbers are marked in their field's metadata.
"""

from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.frames import Batch
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import FloatArray

MARK = b"fastagg.holds"
INTEGERS, NUMBERS, MOSTLY_NUMBERS = b"integers", b"numbers", b"mostly numbers"
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_WORDS = ("na", "n/a", "#n/a", "#na", "n.a.", "<na>", "nan", "null", "none", "nil", "missing")
MISSING = ("", "?", "-", "--", "–", "—", ".", "\\n", *_WORDS)


def mark(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(MARK)


def value_type(field: pa.Field) -> pa.DataType:
    return field.type.value_type if pa.types.is_dictionary(field.type) else field.type


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_numeric(field: pa.Field) -> bool:
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
    return mark(field) is not None or any(check(field.type) for check in checks)


def is_readable(field: pa.Field) -> bool:
    """Whether its cells are single values, as opposed to lists, structs or bytes."""
    kind = value_type(field)
    simple = is_text(kind) or pa.types.is_boolean(kind) or pa.types.is_temporal(kind)
    return simple or is_numeric(field.with_type(kind))


def flags(mask: Any) -> np.typing.NDArray[np.bool_]:
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)


def matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def without_missing(cells: Any, spellings: tuple[str, ...] = MISSING) -> Any:
    """Text cells, with each spelling of a missing value made null."""
    missing = pc.is_in(pc.utf8_lower(cells), pa.array(spellings, cells.type))
    return pc.if_else(missing, pa.scalar(None, cells.type), cells)


def texts(table: pa.Table, name: str) -> pa.Array:
    """A column as trimmed text, with "" for a gap, so that a value is one string in any format."""
    field, column = table.field(name), table[name]
    if not is_readable(field):
        raise InputError(
            f"column {quoted(name)} holds {field.type}, not single values. Choose another column."
        )
    if pa.types.is_floating(field.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    cells = column.cast(value_type(field)).cast(pa.large_string())
    return pc.fill_null(pc.utf8_trim_whitespace(cells), "").combine_chunks()


def categories(table: pa.Table, name: str) -> pa.DictionaryArray:
    """`texts`, encoded, with one spelling of true, false, each accent and each space.

    The dictionary may repeat a value.
    """
    encoded = texts(table, name).dictionary_encode()
    lower = pc.utf8_lower(encoded.dictionary)
    values = pc.if_else(matches(lower, "true|false"), lower, encoded.dictionary)
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        plain = (normalize("NFC", value).replace("\u00a0", " ") for value in values.to_pylist())
        values = pa.array(plain, values.type)
    return pa.DictionaryArray.from_arrays(encoded.indices, values)


def numbers(batch: Batch, name: str, finite: bool = True) -> FloatArray:
    """A column as float64, with NaN for a gap. Text is an error, as is infinity if `finite`."""
    field, column = batch.table.field(name), batch.table[name]
    if not (is_numeric(field.remove_metadata()) or pa.types.is_boolean(field.type)):
        column = _parsed(batch, name) if mark(field) not in (INTEGERS, NUMBERS) else column
    column = column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
    values = column.to_numpy(zero_copy_only=False)
    if finite and np.isinf(values).any():
        raise InputError(
            f"column {quoted(name)} is infinite {batch.where(np.isinf(values).argmax())}. "
            "Give that cell a finite value, or leave it empty."
        )
    return values


def _parsed(batch: Batch, name: str) -> Any:
    cells = without_missing(texts(batch.table, name))
    stray = flags(pc.invert(matches(cells, NUMBER + "|(?i:[+-]?inf(inity)?)")))
    if stray.any():
        row = int(stray.argmax())
        raise InputError(
            f"column {quoted(name)} holds numbers, but {quoted(cells[row].as_py())} "
            f"{batch.where(row)}. Correct that cell, name it with `missing=` if it stands for a "
            "gap, or name the column with `categorical=`."
        )
    return cells
