"""Whether a column of text holds numbers, by the rules that a CSV file's columns follow."""

from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.numerals import Notation, are_whole, first_code, matches, undecorated
from fastagg._utils.errors import listed, quoted
from fastagg._utils.types import IndexArray

_POINT, _COMMA = Notation("."), Notation(",")
_WITH_UNIT = r"[^\pL\d]{0,2}\d[\d.,]*( \pL{1,8}|[kKMB%])"
_MAYBE_WITH_UNIT = r"(?s).*\d[.,]*( .+|[kKMB%])"  # Arrow compiles this far faster.


@dataclass
class Numerals:
    """What the filled cells of a text column are like, as numbers. Those of batches add up."""

    n_alike: int = 0
    """How many look like numbers."""
    example: str | None = None
    stray: str | None = None
    """A cell that is no number with a decimal point."""
    grouped: str | None = None
    """A cell such as 1,234."""
    shows_point: bool = False
    """Whether some cell is no number with a decimal comma."""
    is_whole: bool = True
    code: str | None = None
    units: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, values: pa.Array, counts: IndexArray) -> "Numerals":
        """For distinct filled `values`, and how often each occurs."""
        if not len(values):
            return cls()
        for some in values[:50], values:
            bare, units = undecorated(some)
            point, comma = (cells.flags(each.fits(bare)) for each in (_POINT, _COMMA))
            alike = point | comma
            if cells.flags(matches(some, _MAYBE_WITH_UNIT)).any():
                alike |= cells.flags(matches(some, _WITH_UNIT))
            if not alike.any():
                return cls(stray=values[0].as_py())
        doubtful = point & comma & cells.flags(matches(bare, ".*,.*"))
        stray, grouped = (
            values[is_one.argmax()].as_py() if is_one.any() else None
            for is_one in (~point, doubtful)
        )
        numerals = _POINT.plain(bare.filter(point)) if not comma.all() else bare.filter(point)
        return cls(
            int(counts[alike].sum()),
            next(iter(units.values()), values[alike.argmax()].as_py()),
            stray,
            grouped,
            bool((point & ~comma).any()),
            is_whole := are_whole(numerals),
            first_code(numerals) if is_whole else None,
            units,
        )

    def add(self, other: Self) -> None:
        self.n_alike += other.n_alike
        self.example, self.stray = self.example or other.example, self.stray or other.stray
        self.grouped, self.code = self.grouped or other.grouped, self.code or other.code
        self.shows_point |= other.shows_point
        self.is_whole &= other.is_whole
        self.units = other.units | self.units

    @property
    def are_codes(self) -> bool:
        return self.is_whole and self.code is not None

    @property
    def obstacle(self) -> str | None:
        """Why the cells are not taken for numbers."""
        currencies = sorted(self.units.keys() - {""})
        if self.are_codes:
            return f"{quoted(self.code)} looks like a code"
        if self.stray is not None:
            return f"{quoted(self.stray)} is not a number with at most a decimal point"
        if len(currencies) > 1:
            return f"it mixes {listed(currencies)}"
        if self.grouped and not self.shows_point and not any("$" in each for each in currencies):
            return f"{quoted(self.grouped)} may have a decimal or a thousands mark"
        return None
