"""Which columns of a text table hold numbers, and with which decimal and thousands marks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.coding import coded_field, on_values
from fastagg._columns.numerals import OTHER_MARK, Notation, Spelling, undecorated
from fastagg._columns.tally import is_id_name
from fastagg._columns.textual import Numerals
from fastagg._io.reading import ReadPlan
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.names import columns_among, find_column
from fastagg._utils.threads import map_columns


class NumberReader:
    """Sees every batch of a text table, and then rewrites its numbers plainly and marks them."""

    def __init__(self, columns: list[str], delimiter: str, options: ReadPlan) -> None:
        if options.decimal not in (None, *OTHER_MARK):
            raise InputError(f'the decimal mark is {quoted(options.decimal)}. Give "." or ",".')
        if options.thousands is not None and options.thousands == options.decimal:
            raise InputError("the decimal and the thousands mark are the same. Change one.")
        self.given = options.decimal or OTHER_MARK.get(options.thousands or "")
        self.delimiter, self.text = delimiter, columns_among(options.text, columns)
        self.unused = (
            set(columns) if options.unused is None else columns_among(options.unused, columns)
        )
        self.known = {
            name: spelling
            for stored, spelling in options.numbers.items()
            for name in columns_among([stored], columns)
        }
        self.own_missing = [
            spelling.strip().lower() for spelling in (*options.missing, *options.known_missing)
        ]
        self.thousands = options.thousands
        self.notations = {mark: Notation(mark, options.thousands) for mark in OTHER_MARK}
        self.evidence = {name: Numerals() for name in columns}
        self.choices: dict[str, tuple[bytes, str]] = {}
        self.spellings = dict.fromkeys(columns, Spelling(missing=self.own_missing))
        self.private = [find_column(name, columns, "`label`") for name in options.private_labels]
        self.private_numbers = set(self.private) - columns_among(options.two_valued, columns)
        self.withheld = {*self.private, *columns_among(options.withheld, columns)}
        if options.published is not None:
            self.withheld |= set(columns) - columns_among(options.published, columns)
        self.label_marks: dict[str, list[str]] = {}

    def see(self, table: pa.Table, first: int) -> None:
        def see_column(name: str) -> None:
            whole = self._without_own_missing(table[name], name)
            column = whole.chunk(0) if whole.num_chunks == 1 else whole.combine_chunks()
            stored = self.known.get(name) or Spelling()
            has_doubts = stored.decimal == "," or (name in self.private and self.delimiter == ";")
            found = (
                None
                if has_doubts or pa.types.is_dictionary(column.type)
                else Numerals.of_plain(column)
            )
            if found is None or (self.given == "," and found.misses[","]):
                with_units = name in self.known or name not in self.unused
                found = Numerals.of(column, first, self.thousands, with_units)
            self.evidence[name].add(found)

        map_columns(see_column, list(self.evidence), len(table))

    def _without_own_missing(self, column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
        words = self.own_missing + (self.known.get(name) or Spelling()).missing
        return (
            on_values(column, cells.without_missing, cells.with_points(words)) if words else column
        )

    def settle(self, locate: Callable[[int], str]) -> None:
        """Choose each numeric column's mark: by its own cells, or else by the other columns'."""
        possible = {name: self._marks(name) for name in self.evidence}
        # An id such as 1.000.010 may yet be withheld, so it has no say on the other columns.
        shown = {
            marks[0]
            for name, marks in possible.items()
            if len(marks) == 1 and name not in self.withheld and not is_id_name(name)
        }
        for name in self.private:
            possible.pop(name, None)
            if name not in self.text:
                self.label_marks[name] = self._label_marks(name, shown, locate)
        for name, marks in possible.items():
            if not marks:
                continue
            evidence = self.evidence[name]
            settled = marks if len(marks) == 1 or len(shown) != 1 else list(shown)
            for _, cell in () if self.given else sorted(evidence.ambiguous.items()):
                settled = [self._doubtful_mark(name, settled, *cell, locate)]
            mark = settled[0]
            self._check_units(name)
            holds = cells.INTEGERS if evidence.is_whole and not evidence.code else cells.NUMBERS
            self.choices[name] = cells.MOSTLY_NUMBERS if evidence.misses[mark] else holds, mark
            is_usual = mark == "." and self.delimiter != ";" and not evidence.has_commas
            spelling = evidence.noted(Spelling(missing=self.own_missing))
            if len(settled) == 1 and not is_usual:
                spelling = replace(spelling, decimal=mark, delimiter=self.delimiter)
            self.spellings[name] = spelling

    def _doubtful_mark(
        self, name: str, shown: list[str], value: str, row: int, locate: Callable[[int], str]
    ) -> str:
        """The decimal mark of a column with a cell such as 1.234, given those that the file allows.

        A model reads that cell as it would if it stood alone, or else not at all.
        """
        alone = "." if "," not in value and self.delimiter != ";" else None
        if "$" in self.evidence[name].units and len(shown) > 1:
            alone = "."
        if (stored := self.known.get(name)) and stored.delimiter == self.delimiter:
            alone = stored.decimal
        if alone in shown:
            return alone or "."
        if len(shown) == 1 and not (stored and alone):
            return shown[0]
        clash = " Other cells have another decimal mark than the model expects." if alone else ""
        raise InputError(
            f"column {quoted(name)} has {quoted(value)} {locate(row)}, which may have a decimal or "
            f"a thousands mark.{clash} Say which with `decimal=.` or `decimal=,`."
        )

    def _check_units(self, name: str) -> None:
        evidence = self.evidence[name]
        if name in self.known:
            cells.require_alike(name, evidence.units, evidence.last_minus, self.known[name])
        elif evidence.bottom_code is not None:
            raise cells.open_ended_error(name, evidence.bottom_code)
        elif evidence.units:
            cells.report_numerals(name, next(iter(evidence.units.values())))

    def _label_marks(self, name: str, shown: set[str], locate: Callable[[int], str]) -> list[str]:
        """The decimal marks to try on each private label, which cannot learn from the others."""
        if name in self.private_numbers and self.evidence[name].last_minus:
            raise cells.open_ended_error(name, min(self.evidence[name].last_minus))
        if self.given:
            return [self.given]
        if len(shown) == 1:
            return [*shown]
        if name in self.private_numbers:
            for _, cell in sorted(self.evidence[name].ambiguous.items()):
                self._doubtful_mark(name, [*OTHER_MARK], *cell, locate)
        return [*OTHER_MARK]

    def _marks(self, name: str) -> list[str]:
        """The decimal marks that suit a column best, or none if it is text."""
        evidence = self.evidence[name]
        misses = {self.given: evidence.misses[self.given]} if self.given else evidence.misses
        fewest = min(misses.values())
        is_text = evidence.is_text(fewest, forgiving=name not in self.unused)
        if name in self.text or (is_text and name not in self.known):
            return []
        return [mark for mark in misses if misses[mark] == fewest]

    def rewrite(self, table: pa.Table) -> pa.Table:
        columns, fields = [], []
        for name, column in zip(table.column_names, table.columns, strict=True):
            column, evidence = self._without_own_missing(column, name), self.evidence[name]
            holds, mark = self.choices.get(name, (None, "."))
            if name in self.label_marks:
                column = on_values(column, self._cell_by_cell, name)
            elif holds and not evidence.is_plain:
                column = on_values(column, self._plain, mark, bool(evidence.units))
            columns.append(column)
            metadata = self.spellings[name].metadata | ({cells.MARK: holds} if holds else {})
            text = pa.field(name, pa.large_string(), metadata=metadata or None)
            fields.append(text if column.type == text.type else coded_field(text, column.type))
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def _plain(self, written: Any, mark: str, has_units: bool) -> Any:
        filled = cells.without_missing(written)
        return self.notations[mark].plain(undecorated(filled)[0] if has_units else filled)

    def _cell_by_cell(self, column: Any, name: str) -> Any:
        """Each cell written plainly by the first of the label's marks that reads it."""
        result, bare = column, undecorated(column)[0]
        for mark in reversed(self.label_marks[name]):
            notation = self.notations[mark]
            result = pc.if_else(notation.fits(bare), notation.plain(bare), result)
        return result
