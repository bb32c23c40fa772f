"""Whether a column names persons who have several rows. It reads no label."""

import re
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.hashing import text_hashes
from fastagg._columns.identities import are_gaps, identities
from fastagg._utils.types import WordArray

_PERSON = (
    "user|usr|customer|cust|patient|person|client|member|account|acct|subscriber|visitor|employee"
    "|student|pupil|respondent|participant|individual|buyer|shopper|consumer|guest|passenger|rider"
    "|driver|borrower|applicant|policyholder|policy holder|cardholder|card holder|voter|player"
    "|donor|citizen|resident|beneficiary|household"
)
_ID = "id|no|nr|nbr|num|number|key|uuid|guid|code|hash|ref"
_NAME = re.compile(
    rf"({_PERSON})( ?name)?|(.* )?({_PERSON}|subject) ?({_ID})s?( hash)?"
    rf"|id ?({_PERSON})|uid|e ?mail"
)
_FEWEST_PERSONS = 50
_MOST_KEPT = 2**20


def may_name_persons(field: pa.Field) -> bool:
    """By its name: user, userId and "Customer No." may, and customer_type may not."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", field.name).lower().strip()
    return bool(_NAME.fullmatch(words)) and (
        cells.is_readable(field) or field.type == pa.binary(16)
    )


class Repeats:
    """The least hashes of a column's values, which among over a million are a random sample."""

    def __init__(self, table: pa.Table, name: str) -> None:
        values = identities(table, name)
        self.hashes, self.has_repeats = np.empty(0, np.uint64), False
        self._take_in(text_hashes(values.filter(pc.invert(are_gaps(values)))))

    def add(self, other: Self) -> None:
        self.has_repeats |= other.has_repeats
        self._take_in(other.hashes)

    @property
    def are_persons(self) -> bool:
        return self.has_repeats and len(self.hashes) >= _FEWEST_PERSONS

    def _take_in(self, hashes: WordArray) -> None:
        both = np.sort(np.concatenate([self.hashes, hashes]))
        is_first = np.append(True, both[1:] != both[:-1])[: len(both)]
        self.has_repeats |= not is_first.all()
        self.hashes = both[is_first][: _FEWEST_PERSONS if self.has_repeats else _MOST_KEPT].copy()
