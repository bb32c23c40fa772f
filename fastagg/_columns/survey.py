"""Learning an encoder from batches of rows. Tallies of batches add up, in any route."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.dates import DATE, ORDERS, spelt_days, typed_days
from fastagg._columns.encoder import Category, Encoder, Quantity
from fastagg._columns.frames import Batch
from fastagg._columns.hashing import cell_words, combined, text_hashes
from fastagg._design.rounding import is_constant
from fastagg._utils.errors import InputError, listed, quoted, warn
from fastagg._utils.threads import map_columns
from fastagg._utils.types import FloatArray, WordArray

MOST_CATEGORIES = 1000
MOST_FEATURES = 4000

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|row)|^__index_level_\d+__)$|[a-z]I[dD]$"
)
_SKETCH_SIZE = 2**12


@dataclass
class Moments:
    count: int = 0
    mean: float = 0.0
    deviation: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, values: FloatArray) -> "Moments":
        gaps = np.isnan(values)
        values = values[~gaps] if gaps.any() else values
        if not len(values):
            return cls()
        low, high = float(values.min()), float(values.max())
        unit, shares = max(high - low, 1e-300), values - low
        shares *= 1 / unit
        mean = shares.mean()
        shares -= mean
        deviation = np.sqrt(np.einsum("i,i", shares, shares) / len(values))
        return cls(len(values), low + unit * mean, unit * deviation, low, high)

    def add(self, other: "Moments") -> None:
        if other.count:
            self.count += other.count
            share, gap = other.count / self.count, other.mean - self.mean
            ours, theirs = math.sqrt(1 - share), math.sqrt(share)
            self.deviation = math.hypot(
                ours * self.deviation, theirs * other.deviation, ours * theirs * gap
            )
            self.mean += share * gap
            self.low, self.high = min(self.low, other.low), max(self.high, other.high)


class Sketch:
    """The least hashes of a column's distinct values, which count them in any order of the rows.

    The count is exact up to `_SKETCH_SIZE`, and beyond that has an error of about 2%.
    """

    def __init__(self, hashes: WordArray) -> None:
        least = hashes[hashes <= (2**64 - 1) // (1 + len(hashes) // (2 * _SKETCH_SIZE))]
        distinct = pc.unique(least)
        if len(distinct) < _SKETCH_SIZE and len(least) < len(hashes):
            distinct = pc.unique(hashes)
        self.hashes = np.sort(distinct.to_numpy())[:_SKETCH_SIZE]

    def add(self, other: Self) -> None:
        self.hashes = np.union1d(self.hashes, other.hashes)[:_SKETCH_SIZE]

    @property
    def is_exact(self) -> bool:
        return len(self.hashes) < _SKETCH_SIZE

    @property
    def count(self) -> float:
        return len(self.hashes) if self.is_exact else _SKETCH_SIZE * 2.0**64 / self.hashes[-1]


@dataclass
class Tally:
    """What is known of one column: its moments under each way of reading it, and its levels."""

    n_rows: int = 0
    n_filled: int = 0
    moments: dict[str, Moments] = field(default_factory=dict)
    levels: Counter[str] = field(default_factory=Counter)
    """Cut short once there are too many."""
    distinct: Sketch | None = None
    """Of the filled cells, while all have been integers or text."""
    ambiguity: str | None = None
    """A date that reads differently in each order, and where it is."""
    strays: dict[str, str] = field(default_factory=dict)
    """For each order, the first cell that is no date in it, and where that is."""

    @classmethod
    def of(cls, batch: Batch, name: str, kind: str | None) -> "Tally":
        """`kind` is "number", "category" or a date's if that is settled, and else None."""
        table, column = batch.table, batch.table.field(name)
        tally = cls(len(table))
        if not cells.is_readable(column):
            return tally
        if kind != "category" and pa.types.is_temporal(column.type):
            tally.moments[DATE] = Moments.of(typed_days(table[name]))
        elif kind == "number" or (kind is None and cells.is_numeric(column)):
            values = cells.numbers(batch, name)
            tally.moments["number"] = Moments.of(values)
            if not any((np.floor(some) < some).any() for some in (values[:200], values)):
                words = cell_words(table, name)[~np.isnan(values)]
                tally.distinct = Sketch(combined(len(words), words))
        else:
            tally._count_text(batch, name, kind)
            return tally
        tally.n_filled = sum(moments.count for moments in tally.moments.values())
        return tally

    def _count_text(self, batch: Batch, name: str, kind: str | None) -> None:
        encoded = cells.categories(batch.table, name)
        values, codes = encoded.dictionary, encoded.indices.to_numpy()
        counts = np.bincount(codes, minlength=len(values))
        for level, count in zip(values[: MOST_CATEGORIES + 3].to_pylist(), counts, strict=False):
            self.levels[level] += int(count)
        filled = cells.flags(cells.without_missing(values).is_valid())
        self.n_filled = int(counts[filled].sum())
        self.distinct = Sketch(text_hashes(values)[filled])
        if kind == "category" or np.isnan(list(spelt_days(values[:50]).values())).all():
            return
        days = spelt_days(values)

        def first(among: np.typing.NDArray[np.bool_]) -> str:
            row = among[codes].argmax()
            return f"{quoted(values[codes[row]].as_py())} {batch.where(row)}"

        for order in ORDERS if kind is None else [kind]:
            self.moments[order] = Moments.of(days[order][codes])
            if (stray := filled & np.isnan(days[order])).any() and self.moments[order].count:
                self.strays[order] = first(stray)
        if (differing := np.abs(days[ORDERS[0]] - days[ORDERS[1]]) > 0).any():
            self.ambiguity = first(differing)

    def add(self, other: Self) -> None:
        self.n_rows += other.n_rows
        self.n_filled += other.n_filled
        for kind, moments in other.moments.items():
            self.moments.setdefault(kind, Moments()).add(moments)
        if len(self.levels) <= MOST_CATEGORIES:
            self.levels.update(other.levels)
        if self.distinct and other.distinct:
            self.distinct.add(other.distinct)
        else:
            self.distinct = None
        self.ambiguity = self.ambiguity or other.ambiguity
        self.strays = other.strays | self.strays

    @property
    def all_distinct(self) -> bool:
        """Whether it holds integers that all differ, or text that nearly all does."""
        if self.distinct is None:
            return False
        share = 1.0 if "number" in self.moments and self.distinct.is_exact else 0.9
        return self.distinct.count >= share * self.n_filled

    def is_id_like(self, name: str) -> bool:
        """Distinct text, or distinct integers that count the rows or are named as an id."""
        named = _ID_NAME.search(name) is not None
        if "number" in self.moments:
            span = self.moments["number"].high - self.moments["number"].low
            counts_rows = self.n_filled >= 20 and self.n_filled <= span + 1 <= 1.5 * self.n_rows
            return self.all_distinct and self.n_filled > 1 and (named or counts_rows)
        if self._date_orders():
            return False
        many = len(self.levels) > min(MOST_CATEGORIES, self.n_rows / 2)
        return (named and many) or (self.all_distinct and many and self.n_filled >= 20)

    def _date_orders(self) -> list[str]:
        """The orders that read the most cells, if that is nearly all of them."""
        most = max((moments.count for moments in self.moments.values()), default=0)
        best = [kind for kind, moments in self.moments.items() if moments.count == most]
        return best if most > 0.8 * self.n_filled else []

    def column(self, name: str, dates: str | None) -> Quantity | Category:
        kinds = ["number"] if "number" in self.moments else self._date_orders()
        if not kinds:
            if len(self.levels) > MOST_CATEGORIES:
                raise InputError(
                    f"column {quoted(name)} has more than {MOST_CATEGORIES:,} categories, the "
                    "limit. Carry it unused with `ignore=`, or merge its rare values."
                )
            _report_twins(name, self.levels)
            ranked = sorted(self.levels.items(), key=lambda item: (-item[1], item[0]))
            shares = [count / self.n_rows for _, count in ranked]
            return Category(name, [level for level, _ in ranked], shares)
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
        moments = self.moments[kind]
        kind = DATE if len(kinds) > 1 and dates is None else kind  # No cell showed the order.
        missing = 1 - moments.count / self.n_rows if moments.count else 0.0
        mean, deviation = float(moments.mean), float(moments.deviation)
        if not moments.count or is_constant(moments.low, moments.high, deviation):
            return Quantity(name, kind, mean, 0.0, missing)
        return Quantity(name, kind, mean, deviation, missing, moments.low, moments.high)


def _report_twins(name: str, levels: Iterable[str]) -> None:
    """Codes can differ by case alone, so such levels stay apart. But more often it is a slip."""
    spellings: dict[str, str] = {}
    for level in sorted(levels):
        twin = spellings.setdefault(normalize("NFKC", level).casefold().rstrip("."), level)
        if twin not in (level, ""):
            warn(
                f"column {quoted(name)} has both {quoted(twin)} and {quoted(level)}, which count "
                "as different categories. If they are one, spell them alike."
            )
            return


@dataclass
class Survey:
    """A tally for each candidate feature column."""

    tallies: dict[str, Tally]

    @classmethod
    def of(cls, batch: Batch, kinds: Mapping[str, str | None]) -> "Survey":
        tallies = map_columns(
            lambda name: Tally.of(batch, name, kinds[name]), list(kinds), len(batch.table)
        )
        return cls(dict(zip(kinds, tallies, strict=True)))

    def add(self, other: Self) -> None:
        for name, tally in other.tallies.items():
            self.tallies[name].add(tally)

    def encoder(
        self, insisted: Sequence[str], dates: str | None, groups: Sequence[str] = ()
    ) -> Encoder:
        """Leave out constant columns and, unless `insisted` on, ids and too many `groups`."""
        ids = [
            name
            for name, tally in self.tallies.items()
            if name not in insisted
            and (tally.is_id_like(name) or (name in groups and len(tally.levels) > MOST_CATEGORIES))
        ]
        if len(ids) == len(self.tallies):  # A lone counter is more likely a feature than an id.
            ids = [name for name in ids if _ID_NAME.search(name) or self.tallies[name].levels]
        columns = [
            tally.column(name, dates) for name, tally in self.tallies.items() if name not in ids
        ]
        if ids:
            warn(f"carried but not used, as id-like: {listed(ids)}. `features=` overrides this.")
        if unused := [column.column for column in columns if not column.names]:
            warn(f"carried but not used, as constant or not single values: {listed(unused)}.")
        encoder = Encoder(tuple(column for column in columns if column.names))
        if len(encoder.names) > MOST_FEATURES:
            raise InputError(
                f"the columns encode to {len(encoder.names):,} features, and the limit is "
                f"{MOST_FEATURES:,}. Choose fewer with `features=` or `ignore=`."
            )
        return encoder
