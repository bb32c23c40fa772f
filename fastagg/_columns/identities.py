"""Columns that say which row, person or group is meant, however its value is typed.

A ledger keeps digests of these texts for good. So if the text of a value ever changes, the one
that it had must be added to `former_identities`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._columns.numerals import matches
from fastagg._kernels.siphash import digest_texts
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import IndexArray, WordArray

_GAPS = ("", "NA", "N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N")
_RESPELLABLE = r"^[-+\d.]*\.\d*$|^[-+\d.]+[eE]\+|^-0$|^\d{4}-.*:|^(?i:true|false)$|[^\x00-\x7f]"
_POWER = r"-?\d(\.\d+)?[eE][+-]\d\d?|-0"
_HEX = "[0-9a-fA-F]"
_UUID = rf"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"
_ANY_UUID = rf"{_UUID}|\{{{_UUID}\}}|(?i:urn:uuid:){_UUID}|{_HEX}{{32}}"
_INSTANT = (
    r"(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[ Tt](?P<hour>\d\d):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?:[Zz]|UTC|GMT|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_BETWEEN = "\x1f"


def identities(table: pa.Table, name: str) -> pa.Array:
    """One text for each value, and "" for a gap.

    7, "7" and 7.00 are one, but "007" is another. So is a UUID in any case and type, and an instant
    in any unit, zone or ISO text. A time with no zone is taken to be in UTC.
    """
    column, kind = table[name], cells.value_type(table.field(name))
    if pa.types.is_timestamp(kind):
        table = pa.table({name: column.cast(kind).cast(pa.timestamp(kind.unit))})
    elif kind == pa.binary(16):  # As a reader that does not know Parquet's UUID type gives it.
        table = pa.table({name: column.cast(kind).cast(pa.uuid())})
    texts = cells.texts(table, name)
    if pa.types.is_integer(kind):
        return texts
    if len(pc.unique(texts[:1000])) < 500:  # Respell each value just once.
        encoded = texts.dictionary_encode()
        return _in_one_spelling(encoded.dictionary).take(encoded.indices)
    return _in_one_spelling(texts)


def filled_identities(batch: Batch, name: str, role: str) -> pa.Array:
    """`identities` of keys or persons, which must be exact and may not lack."""
    if pa.types.is_floating(cells.value_type(batch.table.field(name))):
        _require_exact(batch, name, role)
    texts = identities(batch.table, name)
    if (gaps := are_gaps(texts)).true_count:
        raise InputError(
            f"column {quoted(name)} is empty {batch.where(cells.flags(gaps).argmax())}, and "
            f"`{role}` needs a value in every row. Fill it, or leave such rows out of the input."
        )
    return texts


def are_gaps(texts: pa.Array) -> pa.Array:
    return pc.is_in(texts, pa.array(_GAPS, texts.type))


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """One text for each row's `identities` in several columns."""
    if len(parts) == 1:
        return parts[0]
    parts = [pc.replace_substring(part, _BETWEEN, _BETWEEN + "+") for part in parts]
    return pc.binary_join_element_wise(*parts, pa.scalar(_BETWEEN + "-", pa.large_string()))


def parted(identity: str) -> str:
    """Split an identity that `joined` made, for a message."""
    return identity.replace(_BETWEEN + "-", ", ")


def former_identities(table: pa.Table, name: str, now: pa.Array) -> list[pa.Array]:
    """What a ledger of version 1 may know these values as, given their `identities` of `now`.

    The first is its text for these very cells. The others are its texts for the same values under
    other types, and are null where they do not apply.
    """
    is_readable = cells.is_readable(table.field(name))
    found = [_in_first_spelling(cells.texts(table, name)) if is_readable else now]

    def also(pattern: str, respell: Callable[[pa.Array], pa.Array]) -> None:
        if (applies := matches(now, pattern)).true_count:
            found.append(pc.if_else(applies, _respelt(now, applies, respell), None))

    also(_UUID, pc.ascii_upper)
    also(_UUID, lambda some: pc.replace_substring(some, "-", ""))
    # Arrow writes a decimal 0 of many places as a power of ten.
    for scale in range(7, 39) if pc.equal(now, "0").true_count else ():
        also("0", partial(pc.binary_replace_slice, start=1, stop=1, replacement=f"E-{scale}"))
    date = r"\d{4}-\d\d-\d\d"
    if matches(now, rf"{date}( [\d:.]+)?").true_count:
        full = pc.replace_substring_regex(now, f"^({date})$", r"\1 00:00:00")
        full = pc.replace_substring_regex(full, rf"^({date} [\d:]+)\.?(\d*)$", r"\1.\2000000000")
        for digits in 0, 3, 6, 9:
            fits = matches(full, rf"{date} [\d:]{{8}}\.\d{{{digits}}}0*")
            naive = pc.if_else(
                fits, pc.utf8_slice_codeunits(full, 0, 19 + digits + bool(digits)), None
            )
            found += [naive, pc.replace_substring_regex(naive, "^(.+)$", r"\1Z")]
    return found


def _respelt(texts: pa.Array, some: pa.Array, respell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not some.true_count:
        return texts
    return pc.replace_with_mask(texts, some, respell(texts.filter(some)).cast(texts.type))


def _in_one_spelling(texts: pa.Array) -> pa.Array:
    def respell(some: pa.Array) -> pa.Array:
        some = _in_first_spelling(some)
        for pattern, step in (_POWER, _plain), (_INSTANT, _in_utc), (_ANY_UUID, _lower_uuids):
            some = _respelt(some, matches(some, pattern), step)
        return some

    doubtful = f"{_RESPELLABLE}|^(?:{_POWER}|{_INSTANT}|{_ANY_UUID})$"
    return _respelt(texts, pc.match_substring_regex(texts, doubtful), respell)


def _in_first_spelling(texts: pa.Array) -> pa.Array:
    """The texts as a ledger of version 1 spelt them. This spelling must never change."""

    def respell(some: pa.Array) -> pa.Array:
        plain = cells.keys(pa.table({"": some}), "")
        whole_or_trimmed = r"^(-?(?:0|[1-9]\d*))(?:\.0*|(\.\d*[1-9])0+)$"
        plain = pc.replace_substring_regex(plain, whole_or_trimmed, r"\1\2")
        powers = matches(plain, r"-?\d(\.\d+)?[eE]\+[01]?\d")
        return _respelt(plain, powers, _plain)

    return _respelt(texts, pc.match_substring_regex(texts, _RESPELLABLE), respell)


def _plain(numerals: pa.Array) -> pa.Array:
    return pa.array(f"{Decimal(each).normalize() + 0:f}" for each in numerals.to_pylist())


def _lower_uuids(uuids: pa.Array) -> pa.Array:
    digits = pc.replace_substring(pc.utf8_trim(pc.ascii_lower(uuids), "{}"), "-", "")
    return cells.hyphenated(pc.binary_slice(digits.cast(pa.large_binary()), -32).cast(uuids.type))


def _in_utc(instants: pa.Array) -> pa.Array:
    """Instants as UTC text: no zone, no trailing zeros, and midnight as its date."""
    found = pc.extract_regex(instants, _INSTANT + "$")
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def number(name: str) -> IndexArray:
        return pc.utf8_lpad(parts[name], 1, "0").cast(pa.int64()).to_numpy()

    months = ((number("year") - 1970) * 12 + number("month") - 1).astype("datetime64[M]")
    ahead = 60 * number("hours") + number("minutes")
    minutes = 60 * (24 * (number("day") - 1) + number("hour")) + number("minute")
    minutes += np.where(cells.flags(pc.equal(parts["sign"], "-")), ahead, -ahead)
    moments = pa.array(months.astype("datetime64[s]") + 60 * minutes + number("second"))
    point = pa.scalar(".", instants.type)
    text = pc.binary_join_element_wise(moments.cast(instants.type), parts["fraction"], point)
    return pc.replace_substring_regex(pc.utf8_rtrim(text, "0"), r"( 00:00:00)?\.$", "")


def _require_exact(batch: Batch, name: str, role: str) -> None:
    column = batch.table[name].cast(cells.value_type(batch.table.field(name))).to_numpy()
    if (rounded := np.abs(column) >= 2.0 ** (np.finfo(column.dtype).nmant + 1)).any():
        raise InputError(
            f"column {quoted(name)} has a float {batch.where(rounded.argmax())} that is too large "
            f"to keep every digit, so it cannot serve as `{role}`. Store it as integers or text."
        )


def digests_of(texts: pa.Array, key: bytes) -> WordArray:
    """128 bits (2, n) for each text of a `large_string` array with no nulls, under 16 bytes."""
    digests, (_, offsets, data) = np.empty((2, len(texts)), np.uint64), texts.buffers()
    if len(texts):
        starts = np.frombuffer(offsets, np.int64)[texts.offset :]
        digest_texts(np.frombuffer(key, "<u8"), starts, np.frombuffer(data or b"", "u1"), digests)
    return digests


def _order_of(words: WordArray) -> IndexArray:
    """`argsort` of random words. Sorting them with their rows in the last bits is far quicker."""
    last = np.uint64((1 << len(words).bit_length()) - 1)
    nearly = (np.sort(words & ~last | np.arange(len(words), dtype=np.uint64)) & last).view(np.int64)
    return nearly[np.argsort(words[nearly], kind="stable")]


@dataclass(frozen=True)
class Distinct:
    """The different digests among some rows', sorted (2, m), and each row's place among them."""

    digests: WordArray
    ids: IndexArray

    @classmethod
    def of(cls, digests: WordArray) -> "Distinct":
        order = _order_of(digests[0])
        ordered = digests.take(order, axis=1)
        steps = ordered[:, 1:] != ordered[:, :-1]
        if (steps[1] & ~steps[0]).any():  # Two differ in their second halves alone.
            order = np.lexsort(digests[::-1])
            ordered = digests.take(order, axis=1)
            steps = ordered[:, 1:] != ordered[:, :-1]
        is_first, ids = np.ones(len(order), np.bool_), np.empty(len(order), np.int64)
        is_first[1:] = steps[0] | steps[1]
        ids[order] = is_first.cumsum() - 1
        return cls(ordered if is_first.all() else ordered.compress(is_first, axis=1), ids)

    def __len__(self) -> int:
        return self.digests.shape[1]

    def among(self, rows: np.typing.NDArray[np.bool_]) -> np.typing.NDArray[np.bool_]:
        """Which of the digests these rows have."""
        found = np.zeros(len(self), np.bool_)
        found[self.ids[rows]] = True
        return found
