"""Columns that say which row or person is meant, as keyed digests that outlast a change of type.

A ledger keeps these digests for good, so the text that stands for a value must never change.
"""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._kernels.siphash import digest_texts
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import IndexArray, WordArray

_GAPS = ("", "NA", "N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N")
_RESPELLABLE = r"^[-+\d.]*\.\d*$|^[-+\d.]+[eE]\+|^-0$|^\d{4}-.*:|^(?i:true|false)$|[^\x00-\x7f]"


def identities(batch: Batch, name: str, role: str) -> pa.Array:
    """One text for each value, the same for 7, "7" and 7.0, but not for "007". None may lack."""
    kind = cells.value_type(batch.table.field(name))
    if pa.types.is_floating(kind):
        _require_exact(batch, name, role)
    texts = cells.texts(batch.table, name)
    if (gaps := pc.is_in(texts, pa.array(_GAPS, texts.type))).true_count:
        raise InputError(
            f"column {quoted(name)} is empty {batch.where(cells.flags(gaps).argmax())}, and "
            f"`{role}` needs a value in every row. Fill it, or leave such rows out of the input."
        )
    if pa.types.is_integer(kind):
        return texts
    doubtful = pc.match_substring_regex(texts, _RESPELLABLE)
    if not doubtful.true_count:
        return texts
    plain = cells.keys(pa.table({name: texts.filter(doubtful)}), name)
    plain = pc.replace_substring_regex(
        plain, r"^(-?(?:0|[1-9]\d*))(?:\.0*|(\.\d*[1-9])0+)$", r"\1\2"
    )
    if (powers := cells.matches(plain, r"-?\d(\.\d+)?[eE]\+[01]?\d")).true_count:
        whole = [f"{Decimal(each).normalize():f}" for each in plain.filter(powers).to_pylist()]
        plain = pc.replace_with_mask(plain, powers, pa.array(whole, plain.type))
    return pc.replace_with_mask(texts, doubtful, plain)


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


@dataclass(frozen=True)
class Distinct:
    """The different digests among some rows', sorted (2, m), and each row's place among them."""

    digests: WordArray
    ids: IndexArray

    @classmethod
    def of(cls, digests: WordArray) -> "Distinct":
        order = np.argsort(digests[0])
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
