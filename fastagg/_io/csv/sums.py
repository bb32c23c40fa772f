"""Rows of a text table that only sum up other rows, such as a last line called "Total".

A name or a place makes a row a suspect, and then its numbers decide.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.coding import decoded
from fastagg._columns.numerals import OTHER_MARK, Notation, undecorated
from fastagg._io.csv.arithmetic import BLANK, MANY, UNNAMED, Sums, are_sums
from fastagg._io.csv.records import NUMERAL
from fastagg._utils.errors import InputError
from fastagg._utils.types import BoolArray, FloatArray

_WORDS = (
    r"(grand|sub|sous)?[- ]?tota(l|ls|le|li|les|ux|al|lt)|sum|summe|summa|suma|somme|somma|soma"
    "|overall|(zwischen|gesamt|end)summe|(ins)?gesamt(ergebnis)?|ergebnis|zusammen|ensemble"
    "|(eind|sub)totaal|razem|ogółem|celkem|összesen|yhteensä|i alt|toplam|итого|всего|σύνολο"
    "|合计|合計|总计|總計|総計|小计|小計|합계|المجموع"
)
_TOTAL = rf"(?i)^[^\pL\pN]*(({_WORDS}|all|alle|tous|todos)([^\pL\pN].*)?|.*\s({_WORDS})[\s:*)]*)$"
_ALONE = rf"(?i)^[^\pL\pN]*({_WORDS})[^\pL\pN]*$"
_MOST_SUSPECTS, _MOST_COLUMNS, _SAMPLE = 50_000, 24, 1000


def is_named_total(names: pa.Array, alone: bool = False) -> BoolArray:
    """Which are names such as "Total" or, unless the word must be `alone`, "Total Wine"."""
    is_short = cells.flags(pc.less(pc.binary_length(names), 80))
    names = names if is_short.all() else pc.if_else(is_short, names, None)
    return cells.flags(pc.match_substring_regex(names, _ALONE if alone else _TOTAL))


class SumFinder:
    """Sees every batch of a table's text, except the `hidden` columns, which have no say."""

    def __init__(self, hidden: set[str]) -> None:
        self.hidden, self.n_rows = hidden, 0
        self.named: dict[int, str] = {}
        """The rows with a name like "Total", each with the column that has it."""
        self.plainly_named: set[int] = set()
        self.blank: list[int] = []
        self.numeric: list[str] = []
        self.texts: list[str] = []
        self.ordinary = pa.array([], pa.large_string())

    def see(self, table: pa.Table, texts: set[str]) -> None:
        """`texts` are the columns that hold more than plain numbers."""
        if not len(table):
            return
        if not self.n_rows:
            self._see_head(decoded(table[: 2**14]))
        self.tail = table[-_SAMPLE:].select(self.numeric)
        for name in self.texts if len(self.named) < _MOST_SUSPECTS else ():
            if name in texts and len(rows := np.flatnonzero(self._is_named(table[name]))):
                self.named.update(dict.fromkeys((self.n_rows + rows).tolist(), name))
                names = table[name].take(rows).cast(pa.large_string())
                plain = rows[is_named_total(names, alone=True)]
                self.plainly_named.update((self.n_rows + plain).tolist())
        if self.texts and len(self.blank) < _MOST_SUSPECTS:
            rows = np.flatnonzero(cells.flags(table[self.texts[0]].is_null()))
            self.blank += (self.n_rows + rows).tolist()
        self.n_rows += len(table)

    def _is_named(self, column: pa.ChunkedArray) -> BoolArray:
        """The pattern is slow to compile, so a coded column's ordinary values are remembered."""
        if not pa.types.is_dictionary(column.type):
            return is_named_total(column)
        values = pa.concat_arrays([each.dictionary for each in column.chunks])
        if pc.all(pc.is_in(values, self.ordinary)).as_py() or not is_named_total(values).any():
            self.ordinary = pc.unique(pa.concat_arrays([values, self.ordinary]))[:_MOST_SUSPECTS]
            return np.zeros(len(column), np.bool_)
        return is_named_total(column.cast(values.type))

    def _see_head(self, table: pa.Table) -> None:
        names = [name for name in table.column_names if name not in self.hidden]
        for name in names[: 4 * _MOST_COLUMNS]:
            some = table[name].drop_null()[:20].to_pylist()
            n_numbers = sum(
                bool(NUMERAL.search(cell[:40])) and not cell[0].isalpha() for cell in some
            )
            if 2 * n_numbers > len(some):
                self.numeric.append(name)
            if name == names[0] or name not in self.numeric:
                self.texts.append(name)
        self.numeric = self.numeric[-_MOST_COLUMNS:]
        self.head = np.nan_to_num(_numbers(table[:_SAMPLE], self.numeric))

    def found(self, tables: Iterable[pa.Table], locate: Callable[[int], str]) -> list[int]:
        """The rows that are sums. `tables` is read again only if there is a suspect."""
        if self.n_rows < 3 or not (kinds := self._suspects()):
            return []
        rows = sorted(kinds)
        sums, kind_of = _summed(tables, rows, self.numeric), [kinds[row] for row in rows]
        is_sum = are_sums(sums, kind_of)
        for place, row in enumerate(rows if len(self.named) < self.n_rows / 3 else ()):
            is_open = row in self.plainly_named and not is_sum[place]
            if is_open and (doubt := self._doubt(sums, place, row in (0, self.n_rows - 1))):
                raise InputError(
                    f"the row {locate(row)} is named like a total, but {doubt}. Delete "
                    "that line, or give it another name if it is a row like the others."
                )
        return [row for row, is_one in zip(rows, is_sum, strict=True) if is_one]

    def _suspects(self) -> dict[int, str]:
        """Each with its kind. The first and the last row are suspects if they are large."""
        kinds, tail = {}, np.nan_to_num(_numbers(self.tail, self.numeric))
        for row, sample in (0, self.head), (self.n_rows - 1, tail[::-1]):
            own, others = np.abs(sample[:1]), sample[1:]
            # Numbers of one sign add up to no less than some of them do.
            has_one_sign = (others >= 0).all(axis=0) | (others <= 0).all(axis=0)
            least = np.where(has_one_sign, 0.3 * np.abs(others.sum(axis=0)), 0)
            if (own > np.maximum(least, np.abs(others).max(axis=0, initial=0))).any():
                kinds[row] = UNNAMED
        if len(self.blank) < min(_MOST_SUSPECTS, self.n_rows / 2):
            kinds |= dict.fromkeys(self.blank, BLANK)
        return kinds | {row: f"in {name}" for row, name in self.named.items()}

    def _doubt(self, sums: Sums, place: int, is_at_edge: bool) -> str | None:
        """Why a row called "Total" can be neither kept nor left out."""
        own, is_alone = sums.own[place], is_at_edge and len(self.named) == 1
        lacks_numbers = (
            2 * sums.terms[-1].max(initial=0) > self.n_rows and not sums.is_filled[place]
        )
        if self.hidden and not sums.is_filled[place] and (is_alone or lacks_numbers):
            return "only its private label could show whether it is one"
        is_huge = (own > 3 * sums.largest) & (3 * own > sums.above[-1]) & (sums.terms[-1] > MANY)
        if is_at_edge and is_huge.any():
            return "it is not the sum of the other rows, though it is far larger than any"
        return None


def _numbers(table: pa.Table, names: list[str]) -> FloatArray:
    """(rows, decimal marks, columns), with NaN for whatever is no number."""
    table, found = decoded(table.select(names)), np.zeros((len(table), len(OTHER_MARK), len(names)))
    for place, name in enumerate(names):
        if not pc.any(pc.match_substring_regex(table[name], r"\.\d{3}$")).as_py():
            with suppress(pa.ArrowInvalid):  # The quick way, where the mark makes no difference.
                table[name][:20].cast(pa.float64())
                found[:, :, place] = cells.floats(table[name])[:, None]
                continue
        encoded = table[name].combine_chunks().dictionary_encode(null_encoding="encode")
        bare = undecorated(encoded.dictionary)[0]
        for reading, notation in enumerate(map(Notation, OTHER_MARK)):
            values = cells.floats(notation.values(bare))
            found[:, reading, place] = values[encoded.indices.to_numpy()]
    return np.where(np.abs(found) < 1e200, found, np.nan)


def _summed(tables: Iterable[pa.Table], rows: list[int], names: list[str]) -> Sums:
    own, above, terms, is_filled, first = [], [], [], [], 0
    total, count, largest = np.zeros((3, 1, len(OTHER_MARK), len(names)))
    suspects = np.array(rows)
    for table in (
        each[start : start + 2**14] for each in tables for start in range(0, len(each), 2**14)
    ):
        written = _numbers(table, names)
        values = np.nan_to_num(written)
        here = suspects[(suspects >= first) & (suspects < first + len(table))] - first
        totals = np.concatenate([total, values]).cumsum(axis=0)
        counts = np.concatenate([count, values != 0]).cumsum(axis=0)
        own.append(values[here])
        is_filled.append(~np.isnan(written[here]).all(axis=(1, 2)))
        above.append(totals[here])
        terms.append(counts[here])
        values[here] = 0
        largest = np.maximum(largest, np.abs(values).max(axis=0))
        total, count, first = totals[-1:], counts[-1:], first + len(table)
    return Sums(
        np.concatenate(own),
        np.concatenate([*above, total]),
        np.concatenate([*terms, count]),
        largest[0],
        np.concatenate(is_filled),
    )


def without_rows(tables: Iterable[pa.Table], rows: list[int]) -> Iterator[pa.Table]:
    first = 0
    for table in tables:
        is_kept = np.isin(np.arange(first, first := first + len(table)), rows, invert=True)
        yield table if is_kept.all() else table.filter(is_kept)
