"""Reading published figures: numbers, intervals such as "<5", and cells that were withheld."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.frames import Batch, to_arrow
from fastagg._columns.numerals import OTHER_MARK, Notation, undecorated
from fastagg._io.inputs import opened
from fastagg._io.reading import Reading, ReadPlan
from fastagg._utils.errors import InputError, collecting_notices, quoted, reissue
from fastagg._utils.types import FloatArray

_NUMERAL = r"([.,]?\d(?:[\d.,'’\s]*\d)?)\s*%?"
_INTERVALS = {
    "below": rf"(?:<|less than|fewer than|under|below)\s*{_NUMERAL}",
    "at most": rf"(?:<=|≤|at most|up to)\s*{_NUMERAL}|{_NUMERAL}\s*or (?:less|fewer)",
    "above": rf"(?:>|more than|over|above)\s*{_NUMERAL}",
    "at least": rf"(?:>=|≥|at least)\s*{_NUMERAL}|{_NUMERAL}\s*(?:\+|or more)",
    "between": rf"{_NUMERAL}\s*(?:[-–—]|to)\s*{_NUMERAL}",
}


@contextmanager
def opened_totals(
    totals: Any, asked: Reading, is_only_file: bool
) -> Iterator[tuple[Batch, ReadPlan]]:
    """The whole table. A text file's cells stay as they were written.

    Beside a file of rows, only the spelling of numbers and gaps is taken to be shared.
    """
    plan, is_file = ReadPlan(), isinstance(totals, str | os.PathLike)
    if hasattr(totals, "iloc"):
        totals = to_arrow(totals.to_frame() if totals.ndim == 1 else totals, named_index=True)
    if is_file and totals == "-":
        raise InputError("the totals cannot come from standard input. Name a file for `totals`.")
    with ExitStack() as stack:
        if is_file:
            shared = ReadPlan(
                decimal=asked.decimal, thousands=asked.thousands, missing=asked.missing
            )
            plan = ReadPlan.of(asked) if is_only_file else shared
            with (
                collecting_notices(),
                opened(totals, replace(plan, decimal=".", thousands="")) as table,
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
    batch: Batch, totals: list[str], count: str | None, reading: ReadPlan
) -> dict[str, Figures]:
    names = totals if count is None else [*totals, count]
    written = {
        name: _split(batch, name)
        for name in names
        if not cells.is_numeric(batch.table.field(name))
        and not pa.types.is_boolean(batch.table.field(name).type)
    }
    given = reading.decimal or OTHER_MARK.get(reading.thousands or "")
    notation = Notation(given or _decimal_mark(written, count), reading.thousands)
    found = {}
    for name in names:
        if name in written:
            found[name] = _figures(batch, name, written[name], notation)
        else:
            found[name] = Figures(values := cells.numbers(batch, name), values)
    return found


def _split(batch: Batch, name: str) -> list[_Cell]:
    found = []
    for text in undecorated(cells.texts(batch.table, name))[0].to_pylist():
        cell = _Cell("exactly", (text,)) if re.search(r"\d", text) else _Cell("withheld", ())
        for relation, pattern in _INTERVALS.items():
            if match := re.fullmatch(pattern, text.strip("[]"), re.IGNORECASE):
                cell = _Cell(relation, tuple(filter(None, match.groups())))
        found.append(cell)
    return found


def _decimal_mark(written: dict[str, list[_Cell]], count: str | None) -> str:
    """The one that more cells fit. Failing that, a cell such as 1,234 goes by its neighbours."""
    by_name = {name: [n for cell in written[name] for n in cell.numerals] for name in written}
    numerals = [numeral for column in by_name.values() for numeral in column]
    array = pa.array(numerals, pa.large_string())
    fits = {mark: Notation(mark).fits(array).true_count for mark in ".,"}
    marked = [each for each in numerals if "," in each or "." in each]
    if fits["."] != fits[","] or not marked:
        return max(fits, key=fits.__getitem__)
    for numeral in by_name.get(count or "", ()):
        if numeral in marked and not numeral.endswith("000"):  # A count has no fraction.
            return "." if "," in numeral else ","
    whole = [int(each) for each in numerals if each.isascii() and each.isdigit()]
    has_hundreds = any(100 <= each < 1000 for each in whole)
    if has_hundreds if "," in marked[0] else not has_hundreds:
        return "."
    raise InputError(
        f"the totals have {quoted(marked[0])}, which may have a decimal or a thousands mark. "
        "Say which with `decimal=.` or `decimal=,`."
    )


def _figures(batch: Batch, name: str, written: list[_Cell], notation: Notation) -> Figures:
    texts, ends = cells.texts(batch.table, name), []
    for end in 0, -1:
        numerals = [cell.numerals[end] if cell.numerals else None for cell in written]
        array = pa.array(numerals, pa.large_string())
        ends.append(cells.floats(pc.if_else(notation.fits(array), notation.plain(array), None)))
    relations = np.array([cell.relation for cell in written], str)
    low, high = ends
    if (stray := ~((low <= high) & np.isfinite(high)) & (relations != "withheld")).any():
        row = int(stray.argmax())
        raise InputError(
            f"column {quoted(name)} of the totals has {quoted(texts[row].as_py())} "
            f'{batch.where(row)}. Write a number, an interval such as "<5" or "1-4", or "*".'
        )
    low = np.where(relations == "above", np.nextafter(low, np.inf), low)
    high = np.where(relations == "below", np.nextafter(high, -np.inf), high)
    low = np.where(np.isin(relations, ("below", "at most")), -np.inf, low)
    high = np.where(np.isin(relations, ("above", "at least")), np.inf, high)
    return Figures(low, high, bool(pc.any(pc.match_substring(texts, "%")).as_py()))
