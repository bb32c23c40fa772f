"""What one column holds, and so which kind of feature it is."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.codes import Extremes
from fastagg._columns.coding import text_field
from fastagg._columns.counts import LevelCounts, Moments, Sketch
from fastagg._columns.dates import DATE, spelt_days, typed_days
from fastagg._columns.frames import Batch
from fastagg._columns.hashing import cell_words, combined, text_hashes
from fastagg._columns.kinds import Category, Column, Quantity
from fastagg._columns.numerals import Spelling
from fastagg._columns.sizes import abridged
from fastagg._columns.textual import Numerals
from fastagg._columns.vectors import VECTOR, VectorTally
from fastagg._design.lists import is_list_of_numbers
from fastagg._design.rounding import is_constant
from fastagg._utils.choices import DATE_ORDERS
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|row)|^__index_level_\d+__)$|[a-z]I[dD]$"
    r"|^(?i:id)[\W_]|^(id|Id)[A-Z]|^ID[a-z]"
)
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__|\.\.\.1")
"""What pandas, Dask and R call an index that was saved and read again."""
_CODE_NAME = re.compile(r"(?i:[\W_](id|key))$|[a-z]I[dD]$")
"""Whole numbers under such a name stand for things, and have no size."""
_COMPARED_LEVELS = 10_000


def is_id_name(name: str) -> bool:
    return _ID_NAME.search(name) is not None


@dataclass
class Tally:
    """What is known of one column: its moments under each way of reading it, and its levels."""

    n_rows: int = 0
    n_filled: int = 0
    moments: dict[str, Moments] = field(default_factory=dict)
    extremes: Extremes = field(default_factory=Extremes)
    levels: LevelCounts | None = None
    distinct: Sketch | None = None
    """A sketch of the distinct filled cells, while all have been integers or text."""
    ambiguity: str | None = None
    """A date that reads differently in each order, and where it is."""
    strays: dict[str, str] = field(default_factory=dict)
    """For each order, the first cell that is no date in it, and where that is."""
    spelling: Spelling = field(default_factory=Spelling)
    is_index: bool = False
    is_bytes: bool = False
    vectors: VectorTally | None = None
    numerals: Numerals | None = None
    """For text whose kind is not settled."""
    as_numbers: "Tally | None" = None
    """The tally of the same text as numbers, while it can be read so."""

    @classmethod
    def of(cls, batch: Batch, name: str, kind: str | None, is_index: bool = False) -> "Tally":
        """`kind` is that of a `Column` if that is settled, and else None."""
        table, column = batch.table, batch.table.field(name)
        is_index = is_index or bool(_INDEX_NAME.fullmatch(name))
        tally = cls(len(table), spelling=Spelling.of(column), is_index=is_index)
        if kind == VECTOR or (kind is None and is_list_of_numbers(column.type)):
            return replace(tally, vectors=VectorTally.of(batch, name))
        if not cells.is_readable(column):
            return replace(tally, is_bytes=_is_bytes(column))
        if kind != "category" and pa.types.is_temporal(column.type):
            tally.moments[DATE] = Moments.of(typed_days(table[name]))
        elif kind == "number" or (kind is None and cells.is_numeric(column)):
            tally._count_numbers(batch, name, kind, cells.numbers(batch, name, finite=False))
            if (found := tally.moments["number"]).low == -np.inf or found.high == np.inf:
                cells.numbers(batch, name)  # It says where.
            if not cells.is_numeric(column) and cells.is_text(cells.value_type(column)):
                tally.spelling = Numerals.of(cells.texts(table, name)).noted(tally.spelling)
        else:
            tally._count_text(batch, name, kind)
            return tally
        tally.n_filled = sum(moments.count for moments in tally.moments.values())
        return tally

    @classmethod
    def of_unused(cls, batch: Batch, name: str, is_index: bool) -> "Tally":
        """Enough to tell an id. Whatever the cells are, it raises no error and keeps no levels."""
        table, column = batch.table, batch.table.field(name)
        tally = cls(len(table), is_index=is_index or bool(_INDEX_NAME.fullmatch(name)))
        if cells.is_numeric(column) and cells.mark(column) != cells.MOSTLY_NUMBERS:
            if not _has_fractions(cells.floats(table[name][:200])):
                values = cells.floats(table[name])
                tally._count_numbers(
                    batch, name, "number", np.where(np.isinf(values), np.nan, values)
                )
        elif cells.is_readable(column) and not pa.types.is_temporal(column.type):
            tally._count_text(batch, name, None)
        tally.levels, tally.is_bytes = None, _is_bytes(column)
        return tally

    def _count_numbers(self, batch: Batch, name: str, kind: str | None, values: FloatArray) -> None:
        self.moments["number"] = found = Moments.of(values)
        self.n_filled, self.extremes = found.count, Extremes.of(values, (found.low, found.high))
        if not any(map(_has_fractions, (values[:200], values))):
            words = cell_words(batch.table, name)[~np.isnan(values)]
            self.distinct = Sketch(combined(len(words), words))
            if kind is None and _CODE_NAME.search(name):
                self._count_levels(cells.categories(batch.table, name))

    def _count_levels(self, encoded: pa.DictionaryArray) -> IndexArray:
        counts = np.bincount(encoded.indices.to_numpy(), minlength=len(encoded.dictionary))
        levels = abridged(encoded.dictionary.filter(counts > 0))
        self.levels = LevelCounts(levels, counts[counts > 0])
        return counts

    def _count_text(self, batch: Batch, name: str, kind: str | None) -> None:
        encoded = cells.categories(batch.table, name)
        if not (counts := self._count_levels(encoded)).all():
            counts = self._count_levels(encoded := cells.used_only(encoded))
        values, codes = encoded.dictionary, encoded.indices.to_numpy()
        filled = cells.flags(cells.without_missing(values).is_valid())
        self.n_filled = int(counts[filled].sum())
        self.distinct = Sketch(text_hashes(values)[filled])
        if kind is None and cells.is_text(text_field(batch.table.field(name)).type):
            distinct, times = values.filter(filled), counts[filled]
            self.numerals = Numerals.of_values(distinct[:50], times[:50])
            if self.numerals.n_alike and len(distinct) > 50:  # Else it is plainly text.
                self.numerals = Numerals.of_values(distinct, times)
            if self.numerals.first_miss is None:
                numbers = cells.numbers(batch, name, finite=False)
                if not np.isinf(numbers).any():
                    self.as_numbers = Tally(self.n_rows, is_index=self.is_index)
                    self.as_numbers._count_numbers(batch, name, kind, numbers)
        if kind == "category" or np.isnan(list(spelt_days(values[:50]).values())).all():
            return
        days = spelt_days(values)

        def first(among: np.typing.NDArray[np.bool_]) -> str:
            row = among[codes].argmax()
            return f"{quoted(values[codes[row]].as_py())} {batch.where(row)}"

        for order in DATE_ORDERS if kind is None else [kind]:
            self.moments[order] = Moments.of(days[order][codes])
            if (stray := filled & np.isnan(days[order])).any() and self.moments[order].count:
                self.strays[order] = first(stray)
        if (differing := np.abs(days[DATE_ORDERS[0]] - days[DATE_ORDERS[1]]) > 0).any():
            self.ambiguity = first(differing)

    def add(self, other: Self) -> None:
        self.n_rows += other.n_rows
        self.n_filled += other.n_filled
        for kind, moments in other.moments.items():
            self.moments.setdefault(kind, Moments()).add(moments)
        if self.levels and other.levels:
            self.levels.add(other.levels)
        else:
            self.levels = self.levels or other.levels
        if self.distinct and other.distinct:
            self.distinct.add(other.distinct)
        else:
            self.distinct = None
        self.ambiguity = self.ambiguity or other.ambiguity
        self.strays = other.strays | self.strays
        self.spelling = self.spelling.joined(other.spelling)
        self.extremes.add(other.extremes)
        if self.vectors and other.vectors:
            self.vectors.add(other.vectors)
        if self.numerals and other.numerals:
            self.numerals.add(other.numerals)
        if self.as_numbers and other.as_numbers:
            self.as_numbers.add(other.as_numbers)
        else:
            self.as_numbers = None

    def settled(self, name: str) -> "Tally":
        """The tally of the numbers if the text holds them, and else this one, with the reason."""
        found = self.numerals
        if found is None or found.example is None or 2 * found.n_alike <= self.n_filled:
            return self
        if found.obstacle is None and self.as_numbers is not None:
            if not (self.is_index or self.as_numbers.is_id_like(name)):
                cells.report_numerals(name, found.example)
            return replace(self.as_numbers, spelling=found.noted(self.spelling))
        is_plainly_code = found.are_codes and "E" not in (found.code or "")
        if found.obstacle and not (is_plainly_code or self._date_orders()):
            warn(
                "numbers-as-text",
                f"column {quoted(name)} is read as text, not as numbers, since {found.obstacle}. "
                "Write plain numbers, or confirm it with `categorical=` or `ignore=`.",
            )
        return self

    @property
    def is_measurement(self) -> bool:
        """Whether it holds fractions that vary, and so will be a feature whatever rows follow."""
        found = self.moments.get("number")
        if found is None or not found.count or self.distinct is not None or self.is_index:
            return False
        return not is_constant(found.low, found.high, found.deviation)

    def may_be_id(self, name: str) -> bool:
        """Whether it holds whole numbers that all differ, or that have an id's name."""
        if "number" not in self.moments or self.distinct is None or self.n_filled < 20:
            return False
        is_exactly = self.distinct.count >= (1 if self.distinct.is_exact else 0.95) * self.n_filled
        return is_exactly or is_id_name(name)

    @property
    def all_distinct(self) -> bool:
        """Whether it holds integers that all differ, or text that nearly all does."""
        if self.distinct is None:
            return False
        share = 1.0 if "number" in self.moments and self.distinct.is_exact else 0.9
        return self.distinct.count >= share * self.n_filled

    def is_id_like(self, name: str) -> bool:
        """Nearly unique: as text, as integers that count the rows, or under an id's name."""
        if self.distinct is None or self.n_filled < 2:
            return False
        if "number" not in self.moments and self._date_orders():
            return False
        many = self.distinct.count > self.n_rows / 2
        if is_id_name(name) and (many or self.all_distinct):
            return True
        if "number" not in self.moments:
            return self.all_distinct and self.n_filled >= 20 and (many or self.n_filled > 1000)
        span = self.moments["number"].high - self.moments["number"].low
        return self.all_distinct and 20 <= self.n_filled <= span + 1 <= 1.5 * self.n_rows

    def is_id(self, name: str, is_group: bool) -> bool:
        """Id-like, or with too many values for the category that its name or its use suggests."""
        is_key = is_group or is_id_name(name)
        return self.is_id_like(name) or (is_key and (self.is_bytes or self.ranked is None))

    @cached_property
    def ranked(self) -> pa.Table | None:
        """`LevelCounts.ranked`, once all batches are added."""
        return self.levels.ranked() if self.levels else pa.table({"level": [], "rows": []})

    def _date_orders(self) -> list[str]:
        """The orders that read the most cells, if that is nearly all of them."""
        most = max((moments.count for moments in self.moments.values()), default=0)
        best = [kind for kind, moments in self.moments.items() if moments.count == most]
        return best if most > 0.8 * self.n_filled else []

    def column(self, name: str, dates: str | None) -> Column:
        if self.vectors is not None:
            return self.vectors.column(name, self.n_rows)
        kinds = ["number"] if "number" in self.moments else self._date_orders()
        is_code = kinds == ["number"] and self.levels and self.distinct
        if not kinds or (is_code and not self.is_id_like(name)):
            if self.ranked is None:
                raise InputError(
                    f"column {quoted(name)} has more than {thresholds().most_levels:,} categories, "
                    "the limit. Carry it unused with `ignore=`, or merge its rare values."
                )
            levels, counts = self.ranked["level"].to_pylist(), self.ranked["rows"].to_numpy()
            _report_twins(name, levels[:_COMPARED_LEVELS])
            return Category(name, levels, (counts / self.n_rows).tolist())
        if len(kinds) > 1 and self.ambiguity and dates is None:
            raise InputError(
                f"column {quoted(name)} has the date {self.ambiguity}, which could have its day or "
                "its month first. Say which with `dates=dmy` or `dates=mdy`."
            )
        kind = dates if dates is not None and dates in self.moments else kinds[0]
        if kind in self.strays:
            raise InputError(
                f"column {quoted(name)} holds dates in {kind} order, but {self.strays[kind]}. "
                "Correct that cell, set `dates=`, or name the column with `categorical=`."
            )
        self.extremes.require_no_code(name)
        moments = self.moments[kind]
        kind = DATE if len(kinds) > 1 and dates is None else kind  # No cell showed the order.
        missing = 1 - moments.count / self.n_rows if moments.count else 0.0
        mean, deviation = float(moments.mean), float(moments.deviation)
        if not moments.count or is_constant(moments.low, moments.high, deviation):
            return Quantity(name, kind, mean, 0.0, missing)
        return Quantity(name, kind, mean, deviation, missing, moments.low, moments.high)


def _is_bytes(column: pa.Field) -> bool:
    """Whether the cells are bytes, as a UUID is to a reader that does not know the type."""
    return column.type in (pa.binary(16), pa.binary(), pa.large_binary(), pa.binary_view())


def _has_fractions(values: FloatArray) -> bool:
    return bool((np.floor(values) < values).any())


def _report_twins(name: str, levels: Iterable[str]) -> None:
    """Codes can differ by case alone, so such levels stay apart. But more often it is a slip."""
    spellings: dict[str, str] = {}
    for level in sorted(levels):
        twin = spellings.setdefault(normalize("NFKC", level).casefold().rstrip("."), level)
        if twin not in (level, ""):
            warn(
                "similar-values",
                f"column {quoted(name)} has both {quoted(twin)} and {quoted(level)}, which count "
                "as different categories. If they are one, spell them alike.",
            )
            return
