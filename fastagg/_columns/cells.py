"""Reading one column's cells as numbers or as text.

Columns of a CSV file stay text, so that they are written back as they came. Those that hold
numbers are marked in their field's metadata.
"""

from collections.abc import Collection, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.frames import Batch
from fastagg._columns.numerals import (
    NUMBER,
    Notation,
    Spelling,
    matches,
    open_ended,
    undecorated,
    with_truth_as_digits,
)
from fastagg._columns.sizes import abridged
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.types import ByteArray, FloatArray, IndexArray

MARK = b"fastagg.holds"
INTEGERS, NUMBERS, MOSTLY_NUMBERS = b"integers", b"numbers", b"mostly numbers"
INDEX = b"fastagg.index"
"""Marks a first column that the header leaves unnamed, as pandas and R do an index."""
_PLAIN = NUMBER + "|(?i:[+-]?inf(inity)?)"
_WORDS = ("na", "n/a", "#n/a", "#na", "n.a.", "<na>", "nan", "null", "none", "nil", "missing")
MISSING = ("", "?", "-", "--", "–", "—", ".", "\\n", *_WORDS)
_ALIKE = (
    (r"^(0|-?[1-9]\d*)\.0$", r"\1"),
    (r"^-0(\.0)?$", "0"),
    (r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.0+)?$", r"\1 \2"),
    (r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1"),
)
"""Patterns of values that a change of type respells, each with the spelling that stands for it."""
_DIGITS_OF_A_SECOND = {"s": 0, "ms": 3, "us": 6, "ns": 9}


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
    is_moment = pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
    simple = is_text(kind) or pa.types.is_boolean(kind) or is_moment or kind == pa.uuid()
    return simple or is_numeric(field.with_type(kind))


def saved_indexes(schema: pa.Schema) -> set[str]:
    """pandas' notes describe every column, so this is slow to ask for each."""
    noted = (schema.pandas_metadata or {}).get("index_columns", ())
    return {each.name for each in schema if each.name in noted or INDEX in (each.metadata or {})}


def flags(mask: Any) -> np.typing.NDArray[np.bool_]:
    if not pc.any(mask).as_py():  # Unpacking bits is slow.
        return np.zeros(len(mask), np.bool_)
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)


def layout(cells: pa.Array) -> tuple[IndexArray, ByteArray]:
    """The buffers of a text column: cell i is `text[edges[i] : edges[i + 1]]`."""
    _, offsets, data = (wide := cells.cast(pa.large_string())).buffers()
    if not len(wide):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    edges = np.frombuffer(offsets, np.int64)[wide.offset : wide.offset + len(wide) + 1]
    return edges, np.frombuffer(data or b"", np.uint8)


def joined_bytes(cells: pa.Array) -> bytes:
    """The bytes of all the cells, one after another."""
    edges, text = layout(cells)
    return text[edges[0] : edges[-1]].tobytes()


def with_points(words: list[str]) -> tuple[str, ...]:
    """The words, and each whole number among them as a float is written."""
    return (*words, *(f"{word}.0" for word in words if word.lstrip("-").isdigit()))


def without_missing(cells: Any, spellings: tuple[str, ...] = MISSING) -> Any:
    """Text cells, with each spelling of a missing value made null."""
    missing = pc.is_in(pc.utf8_lower(cells), pa.array(spellings, cells.type))
    return pc.if_else(missing, pa.scalar(None, cells.type), cells)


def spelt(column: Any) -> Any:
    """Single values as text, as a CSV file has them. A duration is in ISO 8601's seconds."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type == pa.uuid():
        return _spelt_uuids(column)
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    if not pa.types.is_duration(column.type):
        return column.cast(pa.large_string())
    ticks = column.cast(pa.int64()).cast(pa.large_string())
    if digits := _DIGITS_OF_A_SECOND[column.type.unit]:
        padded = pc.replace_substring_regex(ticks, r"^(-?)(\d+)$", rf"\1{'0' * digits}\2")
        ticks = pc.replace_substring_regex(padded, rf"^(-?)0*(\d+)(\d{{{digits}}})$", r"\1\2.\3")
        ticks = pc.utf8_rtrim(pc.utf8_rtrim(ticks, "0"), ".")
    return pc.replace_substring_regex(ticks, "^(.+)$", r"PT\1S")


def _spelt_uuids(column: Any) -> Any:
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_spelt_uuids, column.chunks), pa.large_string())
    digits = [each and each.hex() for each in column.storage.to_pylist()]
    return hyphenated(pa.array(digits, pa.large_string()))


def hyphenated(digits: pa.Array) -> pa.Array:
    """32 hexadecimal digits as a UUID is written."""
    for place in 20, 16, 12, 8:
        digits = pc.binary_replace_slice(digits, place, place, "-")
    return digits


def texts(table: pa.Table, name: str) -> pa.Array:
    """A column as trimmed text, with "" for a gap."""
    field, column = table.field(name), table[name]
    if not is_readable(field):
        raise InputError(
            f"column {quoted(name)} holds {field.type}, not single values. Choose another column."
        )
    cells = spelt(column)
    if pa.types.is_floating(value_type(field)):
        cells = without_missing(cells, ("nan",))
    return pc.fill_null(pc.utf8_trim_whitespace(cells), "").combine_chunks()


def keys(table: pa.Table, name: str) -> pa.Array:
    """`categories` as plain text, for telling groups, bags and ids apart."""
    if pa.types.is_integer(table.field(name).type):
        return texts(table, name)
    return categories(table, name).dictionary_decode()


def categories(table: pa.Table, name: str) -> pa.DictionaryArray:
    """`spellings`, with one for each value however it is typed: 7, "7" and 7.0, but not "007"."""
    encoded, kind = spellings(table, name), value_type(table.field(name))
    values = encoded.dictionary
    if pa.types.is_decimal(kind):
        values = pc.replace_substring_regex(values, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    elif pa.types.is_floating(kind) and pc.any(pc.match_substring(values, "e+")).as_py():
        whole = (f"{float(each):.0f}" if "e+" in each else each for each in values.to_pylist())
        values = pc.if_else(matches(values, r"-?\d(\.\d{1,9})?e\+1\d"), list(whole), values)
    return pa.DictionaryArray.from_arrays(encoded.indices, alike(values), safe=False)


def alike(values: pa.Array) -> pa.Array:
    """Text with 7.0 as 7, and midnight as its date."""
    if pc.any(pc.match_substring_regex(values, r"^-0$|\.0+$|T\d\d:| 00:00:00$")).as_py():
        for pattern, usual in _ALIKE:
            values = pc.replace_substring_regex(values, pattern, usual)
    return values


def places_among(levels: pa.Array, table: pa.Table, name: str) -> tuple[pa.DictionaryArray, Any]:
    """A column's `spellings`, and the place of each among `levels`, or null if it is new.

    A level that is spelt just so comes first, since a stored model may have both 7 and 7.0. If
    the levels are all different numbers, then a cell may be any way to write one of them.
    """
    encoded = spellings(table, name)
    places = pc.index_in(encoded.dictionary, levels)
    if places.null_count:
        values = categories(table, name).dictionary
        places = pc.coalesce(places, pc.index_in(values, alike(levels)))
        places = pc.coalesce(places, pc.index_in(abridged(values), levels))
        if places.null_count and (ours := _amounts(values)).null_count < len(ours):
            theirs = _amounts(levels)
            if pc.count_distinct(theirs).as_py() == pc.not_equal(levels, "").true_count:
                places = pc.coalesce(places, pc.index_in(ours, theirs, skip_nulls=True))
    return encoded, places


def _amounts(values: pa.Array) -> pa.Array:
    """The values as float64 where that loses nothing, and else null."""
    values = with_truth_as_digits(values)
    exact = matches(values, r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[+-]?\d+)?")
    return pc.if_else(exact, values, None).cast(pa.float64())


def spellings(table: pa.Table, name: str) -> pa.DictionaryArray:
    """`texts`, encoded, with one spelling of true, false, each accent and each space.

    The dictionary may repeat a value, or have one that does not occur.
    """
    is_repetitive = len(table) > 4096 or pa.types.is_dictionary(table.field(name).type)
    if is_text(value_type(table.field(name))) and is_repetitive:  # Tidy each value just once.
        cells = _distinct(table[name])
        tidy = texts(pa.table({name: cells.dictionary}), name).dictionary_encode()
        is_same = len(tidy.dictionary) == len(tidy)
        codes = cells.indices if is_same else tidy.indices.take(cells.indices)
        encoded = pa.DictionaryArray.from_arrays(codes, tidy.dictionary, safe=False)
    else:
        encoded = texts(table, name).dictionary_encode()
    lower = pc.utf8_lower(encoded.dictionary)
    values = pc.if_else(matches(lower, "true|false"), lower, encoded.dictionary)
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        plain = (normalize("NFC", value).replace("\u00a0", " ") for value in values.to_pylist())
        values = pa.array(plain, values.type)
    return pa.DictionaryArray.from_arrays(encoded.indices, values, safe=False)


def _distinct(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """The distinct values, null among them. A small dictionary may add some that do not occur."""
    if not pa.types.is_dictionary(column.type):
        return column.dictionary_encode(null_encoding="encode").combine_chunks()
    if any(each.dictionary.null_count for each in column.chunks):  # Arrow cannot join those.
        return _distinct(spelt(column))
    column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if not whole.null_count and 8 * len(whole.dictionary) < len(whole):
        return whole
    return used_only(whole)


def used_only(whole: pa.DictionaryArray) -> pa.DictionaryArray:
    """The coded column with just the values that occur, null among them."""
    used = whole.indices.dictionary_encode(null_encoding="encode")
    values = whole.dictionary.take(used.dictionary)
    return pa.DictionaryArray.from_arrays(used.indices, values, safe=False)


def floats(column: Any) -> FloatArray:
    """Numbers, or plain numerals, as float64 with NaN for a gap."""
    if pa.types.is_decimal(column.type):  # Arrow's own cast can miss the nearest float.
        column = spelt(column)
    column = column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
    # Arrow's own way with chunks is slow, and copies even a single one.
    chunks = getattr(column, "chunks", None) or [column]
    found = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]
    return found[0] if len(found) == 1 else np.concatenate(found)


def ordinals(column: Any) -> FloatArray | IndexArray:
    """`floats`, or without a cast the integers themselves, for a caller that only compares."""
    is_plain = column.type == pa.int64() and not column.null_count
    return column.to_numpy() if is_plain else floats(column)


def numbers(
    batch: Batch, name: str, finite: bool = True, spelling: Spelling | None = None
) -> FloatArray:
    """A column as float64, with NaN for a gap. Text is an error, as is infinity if `finite`."""
    field, column = batch.table.field(name), batch.table[name]
    if not (is_numeric(field.remove_metadata()) or pa.types.is_boolean(field.type)):
        column = (
            _parsed(batch, name, spelling) if mark(field) not in (INTEGERS, NUMBERS) else column
        )
    values = floats(column)
    if finite and np.isinf(values).any():
        raise InputError(
            f"column {quoted(name)} is infinite {batch.where(np.isinf(values).argmax())}. "
            "Give that cell a finite value, or leave it empty."
        )
    return values


def report_numerals(name: str, example: str) -> None:
    scale = " A percentage counts as it is written, so 12% is 12." * ("%" in example)
    warn(
        "text-as-numbers",
        f"column {quoted(name)} is read as numbers, from text such as {quoted(example)}.{scale} "
        "`categorical=` overrides this.",
    )


def open_ended_error(name: str, cell: str) -> InputError:
    return InputError(
        f"column {quoted(name)} has {quoted(cell)}, which may be negative, or mean that much or "
        "less. Write the number that it is to count as, or name the column with `categorical=`."
    )


def require_alike(
    name: str, units: Mapping[str, str], last_minus: Collection[str], fitted: Spelling | None
) -> None:
    """Refuse a % or a last minus that the numbers in training did not have."""
    if fitted is None:
        return
    if last_minus and not fitted.last_minus:
        raise open_ended_error(name, min(last_minus))
    if "%" in units and not fitted.percent:
        raise InputError(
            f"column {quoted(name)} has {quoted(units['%'])}, but was fitted on numbers without %, "
            "which may be shares or percentages. Write it as it was then."
        )


def _parsed(batch: Batch, name: str, spelling: Spelling | None) -> Any:
    cells = without_missing(texts(batch.table, name))
    if mark(batch.table.field(name)) is None:  # No CSV reader has made it plain.
        decimal = (spelling and spelling.decimal) or "."
        if decimal == "," or not pc.all(matches(cells, _PLAIN)).as_py():
            bare, units = undecorated(cells)
            require_alike(name, units, open_ended(cells) if units else (), spelling)
            cells = Notation(decimal).plain(bare)
    stray = flags(pc.invert(matches(cells, _PLAIN)))
    if stray.any() and flags(matches(cells, "(?i:true|false)"))[stray].all():
        return with_truth_as_digits(cells)
    if stray.any():
        row = int(stray.argmax())
        raise InputError(
            f"column {quoted(name)} holds numbers, but {quoted(cells[row].as_py())} "
            f"{batch.where(row)}. Correct that cell, name it with `missing=` if it stands for a "
            "gap, or name the column with `categorical=`."
        )
    return cells
