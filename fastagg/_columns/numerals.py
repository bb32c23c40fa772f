"""Numbers as people write them: with grouping, a decimal comma, a currency, % or brackets."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
"""A finite number as programs write it."""
OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\u00a0\u202f"
_GAP = "[ \u00a0\u202f]*"
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|kr\.?|zł|Kč"
_AMOUNT = _GAP.join(
    [
        r"^(?P<sign>[-−+(]?)",
        f"(?P<before>{_CURRENCY}|)",
        r"(?P<inner_sign>[-−(]?)",
        rf"(?P<digits>[.,]?\d(?:[\d.,{_SPACERS}]*\d)?)",
        r"(?P<inner_end>\)?)",
        f"(?P<after>{_CURRENCY}|%|)",
        r"(?P<end>[-)]?)$",
    ]
)
_DECORATED = rf"{_CURRENCY}|%|\)$|\d-$"
_NO_MONEY = rf"^({_CURRENCY}){_GAP}-$|^-{_GAP}({_CURRENCY})$"  # An accountant's zero.
_NEGATIVE = r".*[.,]\d\d\D*"
_KEY = b"fastagg.spelling"


def matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


class Notation:
    """Numbers as written with one decimal mark."""

    def __init__(self, decimal: str, thousands: str | None = None) -> None:
        self.decimal = decimal
        usual = OTHER_MARK[decimal] + _SPACERS
        marks = usual if thousands is None else thousands.replace(decimal, "")
        self.marks = "[" + "".join(f"\\x{{{ord(mark):x}}}" for mark in marks or "\0") + "]"
        point = re.escape(decimal)
        grouped = rf"[1-9]\d{{0,2}}({self.marks}\d{{2,3}})*{self.marks}\d{{3}}"
        plain = rf"(\d+({point}\d*)?|{point}\d+)([eE][+-]?\d+)?"
        self.pattern = rf"[+\-−]?({plain}|{grouped}({point}\d*)?|(?i:inf(inity)?))"

    def fits(self, cells: Any) -> Any:
        return matches(cells, self.pattern)

    def plain(self, cells: Any) -> Any:
        """The numbers with a point and no grouping. Every digit stays, and so does other text."""
        digits = pc.replace_substring_regex(cells, self.marks, "")
        digits = pc.replace_substring(pc.replace_substring(digits, self.decimal, "."), "−", "-")
        return pc.if_else(self.fits(cells), digits, cells)

    def values(self, cells: Any) -> Any:
        """The cells as float64, with null for those that are no number."""
        return pc.if_else(self.fits(cells), self.plain(cells), None).cast(pa.float64())


PROGRAMS = Notation(".", "")
"""A decimal point and no grouping."""


def with_truth_as_digits(cells: Any) -> Any:
    for word, digit in ("(?i)^true$", "1"), ("(?i)^false$", "0"):
        cells = pc.replace_substring_regex(cells, word, digit)
    return cells


def open_ended(cells: Any) -> list[str]:
    """Up to two different cells such as 1939-, which is either -1939 or "1939 and below".

    An amount with two decimals, such as 12.50-, is negative beyond doubt.
    """
    found = cells.filter(pc.ends_with(cells, "-"))
    found = found.filter(pc.and_not(matches(found, _AMOUNT), matches(found, _NEGATIVE)))
    return pc.unique(found)[:2].to_pylist()


def undecorated(cells: Any) -> tuple[Any, dict[str, str]]:
    """Each amount as a signed numeral, so that ($1,200) is -1,200 and 12% is 12.

    Also an example of each unit that was met, with "" for brackets or a last minus alone.
    """
    if not pc.any(pc.match_substring_regex(cells, _DECORATED)).as_py():
        return cells, {}
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    found = pc.extract_regex(pc.replace_substring_regex(cells, _NO_MONEY, r"\1\2 0"), _AMOUNT)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def joined(*names: str) -> Any:
        return pc.binary_join_element_wise(*map(parts.get, names), pa.scalar("", cells.type))

    signs, units = joined("sign", "inner_sign", "inner_end", "end"), joined("before", "after")
    is_amount = pc.and_(matches(signs, r"[-−+]?|\(\)"), pc.match_substring_regex(cells, _DECORATED))
    is_amount = pc.and_(is_amount, matches(units, f"{_CURRENCY}|%|")).fill_null(False)
    digits = parts["digits"]
    signed = pc.if_else(matches(signs, r"\+?"), digits, pc.utf8_replace_slice(digits, 0, 0, "-"))
    units, amounts = units.filter(is_amount), cells.filter(is_amount)
    examples = {
        unit.as_py(): amounts[pc.index(units, unit).as_py()].as_py() for unit in pc.unique(units)
    }
    return pc.if_else(is_amount, signed, cells), examples


@dataclass(frozen=True)
class Spelling:
    """A CSV reader notes it on a field. From there it goes to the manifest, and on to the model."""

    decimal: str | None = None
    delimiter: str | None = None
    """The delimiter of the file with that decimal mark. Another one may mean another locale."""
    percent: bool = False
    last_minus: bool = False
    """Whether a minus after a number, as in 35-, was its sign."""
    missing: list[str] = field(default_factory=list)
    """The owner's own words for a gap, in lower case."""

    @classmethod
    def of(cls, column: pa.Field) -> "Spelling":
        noted = (column.metadata or {}).get(_KEY)
        return cls() if noted is None else msgspec.json.decode(noted, type=cls)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError("a decimal mark is badly described")

    def joined(self, other: "Spelling") -> "Spelling":
        """The spelling of two batches of one column together."""
        percent, last_minus = self.percent or other.percent, self.last_minus or other.last_minus
        return replace(self, percent=percent, last_minus=last_minus)

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return {} if self == Spelling() else {_KEY: msgspec.json.encode(self)}
