"""Which columns of a text table hold numbers, and with which decimal and thousands marks."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.frames import find_column, find_columns
from fastagg._files.options import ReadOptions
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.threads import map_columns

_OTHER = {".": ",", ",": "."}
_SPACERS = " '’\u00a0\u202f"
_FEW_STRAYS = 3


class Notation:
    """Numbers as written with one decimal mark."""

    def __init__(self, decimal: str, thousands: str | None) -> None:
        self.decimal = decimal
        marks = _OTHER[decimal] + _SPACERS if thousands is None else thousands.replace(decimal, "")
        self.marks = "[" + "".join(f"\\x{{{ord(mark):x}}}" for mark in marks or "\0") + "]"
        point = re.escape(decimal)
        grouped = rf"[1-9]\d{{0,2}}({self.marks}\d{{2,3}})*{self.marks}\d{{3}}"
        plain = rf"(\d+({point}\d*)?|{point}\d+)([eE][+-]?\d+)?"
        self.pattern = rf"[+\-−]?({plain}|{grouped}({point}\d*)?|(?i:inf(inity)?))"

    def plain(self, column: Any) -> Any:
        """The numbers with a point and no grouping. Every digit stays, and so does other text."""
        digits = pc.replace_substring_regex(column, self.marks, "")
        digits = pc.replace_substring(pc.replace_substring(digits, self.decimal, "."), "−", "-")
        return pc.if_else(cells.matches(column, self.pattern), digits, column)


@dataclass
class _Evidence:
    """What a column's cells have shown so far."""

    filled: int = 0
    misses: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_OTHER, 0))
    """For each decimal mark, how many cells are no number with it."""
    strays: set[str] = field(default_factory=set)
    ambiguous: tuple[str, int] | None = None
    """A number such as 1.234 that either mark would read, and its row."""
    is_plain: bool = True
    is_whole: bool = True
    is_code: bool = False
    """Whether some integer has a leading zero, or is too long for int64."""


class NumberReader:
    """Sees every batch of a text table, and then rewrites its numbers plainly and marks them."""

    def __init__(self, columns: list[str], delimiter: str, options: ReadOptions) -> None:
        if options.decimal not in (None, *_OTHER):
            raise InputError(f'the decimal mark is {quoted(options.decimal)}. Give "." or ",".')
        if options.thousands is not None and options.thousands == options.decimal:
            raise InputError("the decimal and the thousands mark are the same. Change one.")
        self.given = options.decimal or _OTHER.get(options.thousands or "")
        self.delimiter, self.text = delimiter, options.text
        self.own_missing = tuple(spelling.strip().lower() for spelling in options.missing)
        self.notations = {mark: Notation(mark, options.thousands) for mark in _OTHER}
        self.evidence = {name: _Evidence() for name in columns}
        self.choices: dict[str, tuple[bytes, str]] = {}
        self.private_label = options.private_label and find_column(
            options.private_label, columns, "`label`"
        )
        self.withheld = [self.private_label, *find_columns(options.withheld, columns, "`drop`")]
        self.label_marks: list[str | None] = []

    def see(self, table: pa.Table, first: int) -> None:
        def see_column(name: str) -> None:
            column, evidence = table[name].combine_chunks(), self.evidence[name]
            if self.own_missing:
                column = cells.without_missing(column, self.own_missing)
            if not self._see_plain(column.drop_null(), evidence):
                self._see_mixed(column, evidence, first)

        map_columns(see_column, list(self.evidence), len(table))

    def _see_plain(self, column: pa.Array, evidence: _Evidence) -> bool:
        """The quick way, for what Arrow itself reads as numbers, with nothing to doubt."""
        try:
            column[:20].cast(pa.float64())
            if pc.any(pc.is_nan(column.cast(pa.float64()))).as_py():
                return False
        except pa.ArrowInvalid:
            return False
        pointed = pc.sum(pc.match_substring(column, ".")).as_py() or 0
        doubtful = cells.matches(column[:200], self.notations[","].pattern)
        if pointed and (self.given == "," or pc.all(doubtful).as_py()):
            return False
        evidence.filled += len(column)
        evidence.misses[","] += pointed
        self._see_integers(column, evidence)
        return True

    def _see_mixed(self, column: pa.Array, evidence: _Evidence, first: int) -> None:
        counted = cells.without_missing(column).drop_null().value_counts()
        values, counts = counted.field("values"), counted.field("counts").to_numpy()
        fits = {
            mark: cells.flags(cells.matches(values, notation.pattern))
            for mark, notation in self.notations.items()
        }
        evidence.filled += int(counts.sum())
        evidence.is_plain = False
        for mark, fit in fits.items():
            evidence.misses[mark] += int(counts[~fit].sum())
        if len(evidence.strays) <= _FEW_STRAYS:
            strays = values.filter(~fits["."] & ~fits[","])
            evidence.strays.update(strays[: _FEW_STRAYS + 1].to_pylist())
        either = values.filter(fits["."] & fits[","])
        either = either.filter(pc.match_substring_regex(either, "[.,]"))
        if len(either) and evidence.ambiguous is None:
            evidence.ambiguous = either[0].as_py(), first + pc.index(column, either[0]).as_py()
        self._see_integers(values.filter(fits["."] | fits[","]), evidence)

    @staticmethod
    def _see_integers(numbers: pa.Array, evidence: _Evidence) -> None:
        for sample in numbers[:20], numbers:
            if evidence.is_whole:
                evidence.is_whole = not pc.any(pc.match_substring_regex(sample, "[.,eEiI]")).as_py()
        if evidence.is_whole and not evidence.is_code:
            long = numbers.filter(pc.greater(pc.binary_length(numbers), 18)).to_pylist()
            evidence.is_code = bool(pc.any(cells.matches(numbers, r"0\d+")).as_py()) or any(
                abs(int(re.sub(r"\D", "", text)[:25])) >= 2**63 for text in long
            )

    def settle(self, locate: Callable[[int], str]) -> None:
        """Choose each numeric column's mark: by its own cells, or else by the other columns'."""
        possible = {name: self._marks(evidence) for name, evidence in self.evidence.items()}
        shown = {
            marks[0]
            for name, marks in possible.items()
            if len(marks) == 1 and name not in self.withheld
        }
        if self.private_label:
            del possible[self.private_label]
            self.label_marks = self._label_marks(shown)
        for name, marks in possible.items():
            evidence = self.evidence[name]
            if not marks or name in self.text or (evidence.is_whole and evidence.is_code):
                continue
            if len(marks) > 1 and evidence.ambiguous is not None:
                value, row = evidence.ambiguous
                if len(shown) == 1:
                    marks = list(shown)
                elif "," in value or self.delimiter == ";":
                    raise InputError(
                        f"column {quoted(name)} has {quoted(value)} {locate(row)}, which may have "
                        "a decimal or a thousands mark. "
                        "Say which with `decimal=.` or `decimal=,`."
                    )
            holds = cells.INTEGERS if evidence.is_whole else cells.NUMBERS
            self.choices[name] = (
                cells.MOSTLY_NUMBERS if evidence.misses[marks[0]] else holds,
                marks[0],
            )

    def _label_marks(self, shown: set[str]) -> list[str | None]:
        """The decimal marks to try on each private label, which cannot learn from the others.

        None stands for whichever mark a cell has, so that 1,234 and 1.234 are both just over 1.
        """
        known = self.given or (next(iter(shown)) if len(shown) == 1 else None)
        if known or self.delimiter == ",":
            return [known or ".", *([] if self.given else [_OTHER[known or "."]])]
        if (ambiguous := self.evidence[self.private_label or ""].ambiguous) is not None:
            warn(
                f"the label {quoted(ambiguous[0])} is read as having a decimal mark. If that is a "
                "thousands mark, say so with `decimal=` or `thousands=`."
            )
        return [None, *_OTHER]

    def _marks(self, evidence: _Evidence) -> list[str]:
        """The decimal marks that suit a column best, or none if it is text."""
        misses = {self.given: evidence.misses[self.given]} if self.given else evidence.misses
        fewest = min(misses.values())
        allowed = 0.5 if len(evidence.strays) <= _FEW_STRAYS else 0.05
        is_numeric = fewest == 0 or fewest < allowed * evidence.filled
        return [mark for mark in misses if misses[mark] == fewest and is_numeric]

    def rewrite(self, table: pa.Table) -> pa.Table:
        columns, fields = [], []
        for name, column in zip(table.column_names, table.columns, strict=True):
            if self.own_missing:
                column = cells.without_missing(column, self.own_missing)
            holds, mark = self.choices.get(name, (None, "."))
            if name == self.private_label:
                column = self._cell_by_cell(column)
            elif holds and not self.evidence[name].is_plain:
                column = self.notations[mark].plain(cells.without_missing(column))
            columns.append(column)
            fields.append(pa.field(name, column.type, metadata=holds and {cells.MARK: holds}))
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def _cell_by_cell(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Each cell written plainly by the first of the label's marks that reads it."""
        result = column
        for mark in reversed(self.label_marks):
            notation = Notation(",", "") if mark is None else self.notations[mark]
            result = pc.if_else(
                cells.matches(column, notation.pattern), notation.plain(column), result
            )
        return result
