"""A column of equally long lists of numbers, such as an embedding, as one block of features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import Batch
from fastagg._columns.numerals import Spelling
from fastagg._design.lists import Lists, is_list_of_numbers, list_lengths
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import FloatArray

VECTOR = "vector"


@dataclass(frozen=True)
class Vector:
    """All its numbers share one scale, so it keeps its own distances. A gap takes the means."""

    column: str
    means: list[float]
    scale: float
    """The root mean square of its numbers' standard deviations."""
    missing_share: float
    kind: str = VECTOR
    spelling: Spelling | None = None

    @property
    def raw_names(self) -> list[str]:
        return [f"{self.column}[{place}]" for place in range(len(self.means))]

    @property
    def names(self) -> list[str]:
        return self.raw_names + [f"{self.column} is missing"] * (self.missing_share > 0)

    @property
    def width(self) -> int:
        return len(self.means) + (self.missing_share > 0)

    @property
    def units(self) -> list[float]:
        return [self.scale] * len(self.means) + [1.0] * (self.missing_share > 0)

    def lists(self, batch: Batch, name: str) -> Lists:
        column, width = batch.table[name], len(self.means)
        if column.null_count == len(column):
            return Lists(pa.chunked_array([pa.nulls(len(column), pa.list_(pa.float32()))]), width)
        if not is_list_of_numbers(column.type):
            raise _not_lists(name, column.type)
        lengths = list_lengths(column)
        if (is_odd := (lengths != width) & (lengths > 0)).any():
            raise InputError(
                f"column {quoted(name)} has a list of {lengths[is_odd.argmax()]:,} numbers "
                f"{batch.where(is_odd.argmax())}, and the model needs {width:,}. Make it as the "
                "lists in training were made."
            )
        return Lists(column, width)

    def encode(
        self, batch: Batch, name: str, features: FloatArray, unseen: dict[str, set[str]] | None
    ) -> None:
        lists = self.lists(batch, name)
        is_empty = list_lengths(lists.column) == 0
        for rows, piece in lists.pieces():
            if not np.isfinite(piece).all():
                _require_no_infinity(piece, batch, name, rows.start)
                piece = np.where(np.isnan(piece), self.means, piece)
            features[: lists.width, rows] = piece.T
        if self.missing_share > 0:
            features[-1] = is_empty
        if unseen is not None and not is_empty.all():
            unseen.setdefault(self.column, set())


@dataclass
class VectorTally:
    """The moments of a column of lists. Those of batches add up."""

    lengths: set[int]
    """Two of them are enough to show that it is no feature."""
    n_filled: int
    counts: FloatArray
    means: FloatArray
    squares: FloatArray
    """About the `means`."""

    @classmethod
    def of(cls, batch: Batch, name: str) -> Self:
        if (column := batch.table[name]).null_count == len(column):
            return cls(set(), 0, *np.zeros((3, 1)))
        if not is_list_of_numbers(column.type):
            raise _not_lists(name, column.type)
        lengths = list_lengths(column)
        lengths = lengths[lengths > 0]
        ends = {int(lengths.min()), int(lengths.max())} if len(lengths) else set()
        total = cls(ends, len(lengths), *np.zeros((3, 1)))
        for rows, piece in Lists(column, min(ends)).pieces() if len(ends) == 1 else ():
            counts = np.full(piece.shape[1], float(len(piece)))
            if not (is_filled := np.isfinite(piece)).all():
                _require_no_infinity(piece, batch, name, rows.start)
                counts, piece = is_filled.sum(axis=0, dtype=np.float64), np.nan_to_num(piece)
            means = piece.sum(axis=0, dtype=np.float64) / np.maximum(counts, 1)
            centred = (piece - means) * is_filled
            total.add(cls(ends, 0, counts, means, np.einsum("ij,ij->j", centred, centred)))
        return total

    def add(self, other: Self) -> None:
        self.lengths = set(sorted(self.lengths | other.lengths)[:2])
        self.n_filled += other.n_filled
        if len(self.lengths) == 1:
            counts, gaps = self.counts + other.counts, other.means - self.means
            share = other.counts / np.maximum(counts, 1)
            self.squares = self.squares + other.squares + self.counts * share * gaps**2
            self.counts, self.means = counts, self.means + share * gaps

    def column(self, name: str, n_rows: int) -> Vector:
        """Describe the column. It has no width if its lists differ in length, or are all equal."""
        scale = float(np.sqrt(self.squares.sum() / max(self.counts.sum(), 1)))
        if len(self.lengths) != 1 or scale <= 1e-12 * np.abs(self.means).max():
            return Vector(name, [], 0.0, 0.0)
        return Vector(name, self.means.tolist(), scale, 1 - self.n_filled / n_rows)


def _not_lists(name: str, kind: pa.DataType) -> InputError:
    return InputError(
        f"column {quoted(name)} holds {kind}, and must hold lists of numbers. Give it in Parquet, "
        "Arrow or a data frame."
    )


def _require_no_infinity(piece: FloatArray, batch: Batch, name: str, first: int) -> None:
    if (is_infinite := np.isinf(piece).any(axis=1)).any():
        where = batch.where(first + is_infinite.argmax())
        raise InputError(
            f"column {quoted(name)} has an infinite value {where}. Give it a finite one, or leave "
            "the cell empty."
        )
