"""The one judge of whether a column of text holds numbers, in a CSV file or in any other table."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.numerals import (
    OTHER_MARK,
    Notation,
    Spelling,
    matches,
    open_ended,
    undecorated,
)
from fastagg._utils.errors import listed, quoted
from fastagg._utils.types import BoolArray, IndexArray

_FEW_STRAYS = 3
_WITH_UNIT = r"[^\pL\d]{0,2}\d[\d.,]*( \pL{1,8}|[kKMB%])"
_MAYBE_WITH_UNIT = r"(?s).*\d[.,]*( .+|[kKMB%])"  # Arrow compiles this far faster.


@dataclass
class Numerals:
    """What the filled cells of a text column are like, as numbers. Those of batches add up."""

    filled: int = 0
    n_alike: int = 0
    """How many look like numbers, be it with a unit as in "12 kg"."""
    example: str | None = None
    """One of those."""
    misses: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OTHER_MARK, 0))
    """For each decimal mark, how many cells are no number with it."""
    first_miss: str | None = None
    """A cell that is no number with a decimal point."""
    strays: set[str] = field(default_factory=set)
    """A few cells that are no number with either mark."""
    ambiguous: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each mark in it, a number such as 1.234 that reads either way, and its row."""
    units: dict[str, str] = field(default_factory=dict)
    """A cell with each currency or % that was met."""
    last_minus: set[str] = field(default_factory=set)
    """A few cells such as 1939-."""
    is_minus_a_sign: bool = False
    """Whether a smaller number stands beside one of those, which is then no lower limit."""
    code: str | None = None
    """A whole numeral that a number would not preserve: 007, 12E3, or one over int64."""
    has_words_for_gaps: bool = False
    has_commas: bool = False
    is_plain: bool = True
    """Whether Arrow reads every cell as it stands."""
    is_whole: bool = True

    @classmethod
    def of_plain(cls, column: pa.Array) -> Self | None:
        """The quick way, for numbers as programs write them. It gives None if there is a doubt."""
        column = column.drop_null()
        try:
            column[:20].cast(pa.float64())
            if np.isnan(column.cast(pa.float64()).to_numpy()).any():  # That is a word for a gap.
                return None
        except pa.ArrowInvalid:
            return None
        edges, text = cells.layout(column)
        n_points = int(np.count_nonzero(text[edges[0] : edges[-1]] == ord(".")))
        if n_points and pc.all(Notation(",").fits(column[:200])).as_py():
            return None
        example = column[0].as_py() if len(column) else None
        found = cls(len(column), len(column), example, {".": 0, ",": n_points})
        return replace(found, is_whole=False) if n_points else found._with_integers(column)

    @classmethod
    def of(
        cls,
        column: pa.Array,
        first_row: int = 0,
        thousands: str | None = None,
        with_units: bool = True,
    ) -> Self:
        """Read trimmed cells, coded or not. Unless `with_units`, $5 or 12% is no number."""
        encoded = column.dictionary_encode()
        values, codes = encoded.dictionary, encoded.indices
        counts = np.bincount(codes.drop_null().to_numpy(), minlength=len(values))
        is_filled = cells.flags(cells.without_missing(values).is_valid()) & (counts > 0)
        found = cls.of_values(
            values.filter(is_filled),
            counts[is_filled],
            thousands,
            with_units,
            lambda cell: first_row + pc.index(codes, pc.index(values, cell).as_py()).as_py(),
        )
        return replace(found, has_words_for_gaps=bool(counts[~is_filled].any()))

    @classmethod
    def of_values(
        cls,
        written: pa.Array,
        counts: IndexArray,
        thousands: str | None = None,
        with_units: bool = True,
        row_of: Callable[[pa.Scalar], int] = lambda _: 0,
    ) -> Self:
        """Read distinct filled values, given how often each occurs."""

        def first(among: BoolArray) -> str | None:
            return written[among.argmax()].as_py() if among.any() else None

        values, units = undecorated(written) if with_units else (written, {})
        fits = {mark: cells.flags(Notation(mark, thousands).fits(values)) for mark in OTHER_MARK}
        is_number, reads_both_ways = fits["."] | fits[","], fits["."] & fits[","]
        is_alike, numerals = is_number, values.filter(is_number)
        if cells.flags(matches(written, _MAYBE_WITH_UNIT)).any():
            is_alike = is_number | cells.flags(matches(written, _WITH_UNIT))
        found = cls(
            filled=int(counts.sum()),
            n_alike=int(counts[is_alike].sum()),
            example=next(iter(units.values()), first(is_alike)),
            misses={mark: int(counts[~fit].sum()) for mark, fit in fits.items()},
            first_miss=first(~fits["."]),
            strays=set(values.filter(~is_number)[: _FEW_STRAYS + 1].to_pylist()),
            units=units,
            last_minus=set(open_ended(written) if units else ()),
            has_commas=b"," in cells.joined_bytes(numerals),
            is_plain=False,
        )
        for mark in OTHER_MARK if reads_both_ways.any() else ():
            if cell := first(reads_both_ways & cells.flags(pc.match_substring(values, mark))):
                found.ambiguous[mark] = cell, row_of(pa.scalar(cell, written.type))
        if found.last_minus:
            amounts = cells.floats(pc.coalesce(*(Notation(m).values(values) for m in OTHER_MARK)))
            limit = -amounts[pc.index(written, min(found.last_minus)).as_py()]
            found.is_minus_a_sign = bool(((amounts > 0) & (amounts < limit)).any())
        return found._with_integers(numerals)

    def _with_integers(self, numerals: pa.Array) -> Self:
        """Fill in `is_whole` and `code`. 12E3 counts as whole, since it may be a code."""
        text = cells.joined_bytes(numerals)
        if any(sign in text for sign in (b".", b",", b"e", b"i", b"I", b"E+", b"E-")):
            return replace(self, is_whole=False)
        lengths = pc.binary_length(numerals).to_numpy()
        has_zero = cells.flags(pc.starts_with(numerals, "0")) & (lengths > 1)
        suspects = numerals if b"E" in text else numerals.filter(has_zero)
        odd = suspects.filter(pc.match_substring_regex(suspects, r"^0\d+$|E"))[:1].to_pylist()
        long = numerals.take(np.flatnonzero(lengths > 18)).to_pylist()
        huge = (each for each in long if int(re.sub(r"\D", "", each)[:25]) >= 2**63)
        return replace(self, code=odd[0] if odd else next(huge, None))

    def add(self, other: Self) -> None:
        self.filled += other.filled
        self.n_alike += other.n_alike
        self.misses = {mark: self.misses[mark] + other.misses[mark] for mark in OTHER_MARK}
        self.example, self.code = self.example or other.example, self.code or other.code
        self.first_miss = self.first_miss or other.first_miss
        self.ambiguous, self.units = other.ambiguous | self.ambiguous, other.units | self.units
        for ours, theirs in (self.strays, other.strays), (self.last_minus, other.last_minus):
            ours.update(theirs if len(ours) <= _FEW_STRAYS else ())
        self.has_words_for_gaps |= other.has_words_for_gaps
        self.is_minus_a_sign |= other.is_minus_a_sign
        self.has_commas |= other.has_commas
        self.is_plain &= other.is_plain
        self.is_whole &= other.is_whole

    @property
    def are_codes(self) -> bool:
        return self.is_whole and self.code is not None

    @property
    def currencies(self) -> list[str]:
        return sorted(self.units.keys() - {""})

    @property
    def bottom_code(self) -> str | None:
        """The only value that ends in a minus. If several do, the minus is their sign."""
        is_alone = len(self.last_minus) == 1 and not self.is_minus_a_sign
        return min(self.last_minus) if is_alone else None

    def noted(self, spelling: Spelling) -> Spelling:
        """Add to `spelling` what a model must know to read later cells alike."""
        return replace(spelling, percent="%" in self.units, last_minus=bool(self.last_minus))

    def is_text(self, n_misses: int, forgiving: bool = True) -> bool:
        """Whether a CSV file's column is text, if its best decimal mark misses this many cells.

        If `forgiving`, a few strays are mistakes in a column of numbers, to be named as errors.
        """
        allowed = (0.5 if len(self.strays) <= _FEW_STRAYS else 0.05) if forgiving else 0.0
        return (
            (n_misses > 0 and n_misses >= allowed * self.filled)
            or self.are_codes
            or (self.has_words_for_gaps and not self.filled)  # NA may be Namibia.
            or len(self.currencies) > 1
        )

    @property
    def obstacle(self) -> str | None:
        """Why text in a typed table, which has no other cells to go by, is not read as numbers."""
        if self.are_codes:
            return f"{quoted(self.code)} looks like a code"
        if self.first_miss is not None:
            return f"{quoted(self.first_miss)} is not a number with at most a decimal point"
        if len(self.currencies) > 1:
            return f"it mixes {listed(self.currencies)}"
        if self.bottom_code is not None:
            return f"{quoted(self.bottom_code)} may be negative, or mean that much or less"
        shows_point = self.misses[","] or any("$" in each for each in self.currencies)
        if "," in self.ambiguous and not shows_point:
            return f"{quoted(self.ambiguous[','][0])} may have a decimal or a thousands mark"
        return None
