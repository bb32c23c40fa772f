"""The kinds of column, each with how its cells become features."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.codes import Extremes
from fastagg._columns.dates import spelt_days, typed_days
from fastagg._columns.frames import Batch
from fastagg._columns.numerals import NUMBER, Notation, Spelling, matches
from fastagg._columns.vectors import Vector
from fastagg._design.novelty import is_far
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import CodeArray, FloatArray

Unseen = dict[str, set[str]]
"""For each column met that is not empty, some of its values that are unlike those in training."""


@dataclass(frozen=True)
class Quantity:
    """A number, or a date in days. A gap takes the mean, and sets a flag if training had gaps.

    A date beyond the range in training counts as the nearest in it.
    """

    column: str
    kind: str
    """Either "number", or one of `DATE_KINDS`."""
    mean: float
    scale: float
    missing_share: float
    low: float = 0.0
    high: float = 0.0
    """The range in training. One of no width is not checked."""
    spelling: Spelling | None = None

    @property
    def names(self) -> list[str]:
        name = self.column if self.kind == "number" else f"{self.column} (days)"
        return [name] * (self.scale > 0) + [f"{self.column} is missing"] * (self.missing_share > 0)

    @property
    def width(self) -> int:
        return len(self.units)

    @property
    def units(self) -> list[float]:
        return [self.scale] * (self.scale > 0) + [1.0] * (self.missing_share > 0)

    def encode(self, batch: Batch, name: str, features: FloatArray, unseen: Unseen | None) -> None:
        batch = _with_gaps(batch, name, self.spelling)
        if self.kind == "number":
            values = cells.numbers(batch, name, spelling=self.spelling)
        else:
            values = self._days(batch, name)
        gaps = np.isnan(values)
        # A trend that was seen over some days says nothing of later ones.
        is_held = self.kind != "number" and self.low < self.high
        used = np.clip(values, self.low, self.high) if is_held else values
        if self.scale > 0:
            features[0] = np.where(gaps, self.mean, used) if gaps.any() else used
        if self.missing_share > 0:
            features[-1] = gaps
        if unseen is not None and not gaps.all():
            ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
            far = ends[is_far(ends, self.low, self.high)]
            if len(far) and self.kind == "number":
                runs = Extremes.of(values).runs
                Extremes(self.low, self.high, runs).require_no_code(name)
            unseen.setdefault(self.column, set()).update(map(str, far))

    def _days(self, batch: Batch, name: str) -> FloatArray:
        if pa.types.is_temporal(batch.table.field(name).type):
            return typed_days(batch.table[name])
        text = cells.without_missing(cells.texts(batch.table, name))
        encoded = text.dictionary_encode(null_encoding="encode")
        days = spelt_days(encoded.dictionary)[self.kind][encoded.indices.to_numpy()]
        stray = np.isnan(days) & cells.flags(text.is_valid())
        if stray.any():
            row = int(stray.argmax())
            if matches(text[row], r"\d{4,5}([.,]\d+)?").as_py():
                raise InputError(
                    f"column {quoted(name)} holds dates, but {quoted(text[row].as_py())} "
                    f"{batch.where(row)} is a number, perhaps a spreadsheet's serial date. Format "
                    "the column as dates, YYYY-MM-DD, and save it again."
                )
            raise InputError(
                f"column {quoted(name)} holds dates, but {quoted(text[row].as_py())} "
                f"{batch.where(row)} is not one, or may have its day and month in another order. "
                "Write it as YYYY-MM-DD, or set `dates=`."
            )
        return days


@dataclass(frozen=True)
class Category:
    """A flag for each level but the first, the commonest. An unknown level takes their shares."""

    column: str
    levels: list[str]
    shares: list[float]
    kind: str = "category"
    spelling: Spelling | None = None

    @property
    def names(self) -> list[str]:
        return [
            f"{self.column} = {level}" if level else f"{self.column} is missing"
            for level in self.levels[1:]
        ]

    @property
    def units(self) -> list[float]:
        return [1.0] * self.width

    @property
    def width(self) -> int:
        return len(self.levels) - 1

    @cached_property
    def _level_array(self) -> pa.Array:
        return pa.array(self.levels, pa.large_string())

    @property
    def missing_share(self) -> float:
        return self.shares[self.levels.index("")] if "" in self.levels else 0.0

    def encode(self, batch: Batch, name: str, features: FloatArray, unseen: Unseen | None) -> None:
        codes = self.codes(batch, name, unseen)
        features[:] = codes == np.arange(1, len(self.levels), dtype=codes.dtype)[:, None]
        features[:, codes < 0] = np.array(self.shares)[1:, None]

    def _places_as_numbers(self, values: pa.Array) -> pa.Array:
        """A model with no spelling learnt a CSV column of numbers plainly, with "" for NA."""
        levels, values = self._level_array, cells.without_missing(values).fill_null("")
        if not pc.all(matches(levels, NUMBER + "|")).as_py():
            return pa.nulls(len(values), pa.int32())
        return pc.coalesce(*(pc.index_in(Notation(mark).plain(values), levels) for mark in ".,"))

    def codes(self, batch: Batch, name: str, unseen: Unseen | None) -> CodeArray:
        """Each row's place among the levels, or -1."""
        table = _with_gaps(batch, name, self.spelling).table
        encoded, places = cells.places_among(self._level_array, table, name)
        if places.null_count and self.spelling is None:
            places = pc.coalesce(places, self._places_as_numbers(encoded.dictionary))
        if unseen is not None:
            used = pc.unique(encoded.indices)
            values = encoded.dictionary.take(used)
            new = values.filter(places.take(used).is_null())[:3].to_pylist()
            if new or values[:2].to_pylist() != [""]:
                unseen.setdefault(self.column, set()).update(new)
        return np.asarray(places.fill_null(-1).take(encoded.indices))


Column: TypeAlias = Quantity | Category | Vector


def _with_gaps(batch: Batch, name: str, spelling: Spelling | None) -> Batch:
    """Make the owner's own words for a gap null, unless a CSV reader has seen to that."""
    field = batch.table.field(name)
    if spelling is None or spelling.missing in ([], Spelling.of(field).missing):
        return batch
    text = cells.without_missing(
        cells.texts(batch.table, name), cells.with_points(spelling.missing)
    )
    column = (
        batch.table[name] if cells.is_numeric(field) or pa.types.is_temporal(field.type) else text
    )
    column = pc.if_else(text.is_null(), None, column)
    return batch._replace(
        table=pa.table([column], schema=pa.schema([field.with_type(column.type)]))
    )
