"""Reading published figures: numbers, intervals such as "<5", and cells that were withheld."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.codes import Extremes
from fastagg._columns.frames import Batch, to_arrow
from fastagg._columns.numerals import OTHER_MARK, PROGRAMS, Notation, open_ended, undecorated
from fastagg._io.inputs import opened
from fastagg._io.reading import Reading, ReadPlan
from fastagg._utils.errors import InputError, collecting_notices, quoted, reissue
from fastagg._utils.types import BoolArray, FloatArray

_INTERVALS = {
    "at most": r"(?:<=|≤|at most|up to)(.+)|(.+)or (?:less|fewer)",
    "below": r"(?:<|less than|fewer than|under|below)(.+)",
    "at least": r"(?:>=|≥|at least)(.+)|(.+)(?:\+|or more)",
    "above": r"(?:>|more than|over|above)(.+)",
    "between": r"(.+?)(?:(?<![eE])[-–—]|to)(.+)",
}
# Only known flags are dropped, because other letters may scale a figure, as k, M and bn do.
_FLAGS = r"(?!bn|cr|dz)(?=[a-z])b?c?d?e?f?n?p?r?s?u?z?|[AEFPR]"
_REMARKS = r"(?i:[acdefnprsuvwxyz]|provisional|preliminary|revised|estimated?|unreliable|note \d+)"
_SIGNS = "[*†‡§¶#ᵃᵇᶜᵈᵉᵖʳ]"
_MARKS = re.compile(
    rf"^{_SIGNS}+|(?:\s*(?:{_SIGNS}|\((?:{_FLAGS}|{_REMARKS})\)|\[(?:{_FLAGS}|{_REMARKS})\])"
    rf"|(?<=\S)\s*\[\d\d?\]|\s+(?:{_FLAGS})|(?<=\d)[eprEPR])$"
)
_LONGEST_CELL = 100


@contextmanager
def opened_totals(
    totals: Any, asked: Reading, is_only_file: bool
) -> Iterator[tuple[Batch, ReadPlan]]:
    """The whole table. A text file's cells stay as they were written.

    Beside a file of rows, only the spelling of numbers and gaps is taken to be shared.
    """
    plan, is_file = ReadPlan(missing=asked.missing), isinstance(totals, str | os.PathLike)
    if hasattr(totals, "iloc"):
        totals = to_arrow(totals.to_frame() if totals.ndim == 1 else totals, named_index=True)
    if is_file and totals == "-":
        raise InputError("the totals cannot come from standard input. Name a file for `totals`.")
    with ExitStack() as stack:
        if is_file:
            shared = ReadPlan(
                decimal=asked.decimal, thousands=asked.thousands, missing=asked.missing
            )
            # With no column in use, the reader keeps every line, and the join judges "Total".
            plan = replace(ReadPlan.of(asked) if is_only_file else shared, unused=None)
            with (
                collecting_notices(),
                opened(totals, replace(plan, decimal=".", thousands=None)) as table,
            ):
                plan = replace(plan, text=tuple(table.columns))
        with collecting_notices() as notices:
            table = stack.enter_context(opened(totals, plan, float("inf")))
        for notice in notices:
            if notice.code != "total-row":  # Such lines are counted and left out.
                reissue(notice)
        yield table.whole(), plan


class Figures(NamedTuple):
    """A column's cells as closed intervals. A number is one of no width, and a gap is NaN."""

    low: FloatArray
    high: FloatArray
    is_percent: bool = False


class _Cell(NamedTuple):
    relation: str
    numerals: tuple[str, ...]


def read_figures(
    batch: Batch, totals: list[str], count: str | None, reading: ReadPlan, is_used: BoolArray
) -> dict[str, Figures]:
    """A line that is not used, such as a second header, may hold anything."""
    names = totals if count is None else [*totals, count]
    written = {
        name: [*map(_split, cells.texts(batch.table, name).to_pylist())]
        for name in names
        if not cells.is_numeric(batch.table.field(name))
        and not pa.types.is_boolean(batch.table.field(name).type)
    }
    given = reading.decimal or OTHER_MARK.get(reading.thousands or "")
    notation = Notation(given or _decimal_mark(written, count, is_used), reading.thousands)
    codes = cells.floats(PROGRAMS.values(pa.array(reading.missing, pa.large_string())))
    found = {}
    for name in names:
        if name in written:
            low, high, is_percent = _figures(batch, name, written[name], notation, is_used)
        else:
            low = high = cells.numbers(batch, name, finite=False)
            if (is_infinite := is_used & np.isinf(low)).any():
                raise InputError(
                    f"column {quoted(name)} of the totals is infinite "
                    f"{batch.where(is_infinite.argmax())}. Correct it, or leave it empty."
                )
            is_percent = False
        is_gap = (low == high) & (np.isin(low, codes) | np.isinf(low))  # Also if spelt -999,999.
        low, high = np.where(is_gap, np.nan, [low, high])
        Extremes.of(low[is_used & (low == high)]).require_no_code(name)
        found[name] = Figures(low, high, is_percent)
    return found


def _split(text: str) -> _Cell:
    """A cell's relation and the parts that should be numbers, without its footnote marks."""
    if len(text) <= _LONGEST_CELL:
        while (bare := _MARKS.sub("", text).strip()) != text:
            text = bare
        for relation, pattern in _INTERVALS.items():
            match = re.fullmatch(pattern, text.strip("[]"), re.IGNORECASE)
            if match and all(map(_has_digit, parts := [*filter(None, match.groups())])):
                return _Cell(relation, tuple(map(str.strip, parts)))
    return _Cell("exactly", (text,)) if _has_digit(text) else _Cell("withheld", ())


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))


def _bare(numerals: Iterable[str | None]) -> pa.Array:
    return undecorated(pa.array(numerals, pa.large_string()))[0]


def _decimal_mark(written: dict[str, list[_Cell]], count: str | None, is_used: BoolArray) -> str:
    """The one that more cells fit. Failing that, a cell such as 1,234 goes by its neighbours."""

    def in_use(name: str) -> list[str]:
        used = compress(written.get(name, ()), is_used)
        return _bare(each for cell in used for each in cell.numerals).to_pylist()

    array = _bare(each for column in written.values() for cell in column for each in cell.numerals)
    numerals = [numeral for name in written for numeral in in_use(name)]
    fits = {mark: Notation(mark).fits(array).true_count for mark in ".,"}
    fitting = compress(numerals, cells.flags(Notation(".").fits(_bare(numerals))))
    marked = [each for each in fitting if "," in each or "." in each]
    if fits["."] != fits[","] or not marked:
        return max(fits, key=fits.__getitem__)
    for numeral in filter(set(marked).__contains__, in_use(count or "")):
        if not numeral.endswith("000"):  # A count has no fraction.
            return "." if "," in numeral else ","
    whole = [int(each) for each in numerals if each.isascii() and each.isdigit()]
    has_hundreds = any(100 <= each < 1000 for each in whole)
    if has_hundreds if "," in marked[0] else not has_hundreds:
        return "."
    raise InputError(
        f"the totals have {quoted(marked[0])}, which may have a decimal or a thousands mark. "
        "Say which with `decimal=.` or `decimal=,`."
    )


def _figures(
    batch: Batch, name: str, written: list[_Cell], notation: Notation, is_used: BoolArray
) -> Figures:
    texts, ends = cells.texts(batch.table, name), []
    for end in 0, -1:
        numerals = [cell.numerals[end] if cell.numerals else None for cell in written]
        array = pa.array(numerals, pa.large_string())
        unclear = pa.array(open_ended(array.filter(is_used)), array.type)  # 5- may be "5 or fewer".
        ends.append(
            cells.floats(notation.values(_bare(pc.if_else(pc.is_in(array, unclear), None, array))))
        )
    relations = np.array([cell.relation for cell in written], str)
    low, high = ends
    is_read = (low <= high) & np.isfinite(low) & np.isfinite(high)
    if (stray := is_used & ~is_read & (relations != "withheld")).any():
        row = int(stray.argmax())
        raise InputError(
            f"column {quoted(name)} of the totals has {quoted(texts[row].as_py())} "
            f'{batch.where(row)}. Write a number in full, an interval such as "<5" or "1-4", or '
            '"*". If it stands for a withheld total, name it with `missing=`.'
        )
    low = np.where(relations == "above", np.nextafter(low, np.inf), low)
    high = np.where(relations == "below", np.nextafter(high, -np.inf), high)
    low = np.where(np.isin(relations, ("below", "at most")), -np.inf, low)
    high = np.where(np.isin(relations, ("above", "at least")), np.inf, high)
    has_percent = cells.flags(pc.match_substring(texts, "%")) & is_read & is_used
    low, high = np.where(is_read, [low, high], np.nan)
    return Figures(low, high, bool(has_percent.any()))
