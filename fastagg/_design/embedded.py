"""Features with embeddings among them, on their way to a strategy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastagg._design.blocks import Blocks, Features, as_features, has_lists, n_columns
from fastagg._design.directions import SAMPLE_ROWS, Directions
from fastagg._utils.errors import InputError
from fastagg._utils.threads import serial_blas
from fastagg._utils.types import FloatArray, IndexArray, Matrix
from fastagg._utils.validation import as_matrix

if TYPE_CHECKING:
    from fastagg._design.lists import Lists

MOST_DIRECTIONS = 128


@dataclass(frozen=True, eq=False)
class Embedded:
    """Some features, and embeddings that are still where the table keeps them."""

    rest: Features
    embeddings: Sequence["Lists"] = ()
    order: IndexArray | None = None
    """Row i of the features is this row of the embeddings."""

    def __len__(self) -> int:
        return len(self.rest)

    def __getitem__(self, rows: IndexArray) -> "Embedded":
        order = rows if self.order is None else self.order[rows]
        return Embedded(self.rest[rows], self.embeddings, order)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.rest.shape[1] + sum(each.width for each in self.embeddings)

    def leading(self, n_bags: int, threads: int) -> tuple[Features, int]:
        """The features with each embedding's leading directions last, and how many those are.

        The embeddings together get as much variance as the other columns have when standardised.
        """
        if not self.embeddings:
            return self.rest, 0
        variance = max(n_columns(self.rest), 1) / len(self.embeddings)
        with serial_blas():
            points = [self._leading(each, n_bags, variance, threads) for each in self.embeddings]
        return self._beside(points), sum(each.shape[1] for each in points)

    def whole(self) -> Features:
        """The features with all of each embedding last."""
        read = (_filled(each, self._sample(each), slice(None)) for each in self.embeddings)
        return self._beside([*read]) if self.embeddings else self.rest

    def _sample(self, embedding: "Lists") -> FloatArray:
        """Rows from all over the features, with the mean in each gap."""
        rows = np.arange(0, len(self), len(self) // SAMPLE_ROWS + 1)
        sample = embedding.take(rows if self.order is None else self.order[rows])
        is_filled = np.isfinite(sample)
        means = np.sum(sample / np.maximum(is_filled.sum(axis=0), 1), axis=0, where=is_filled)
        return np.where(is_filled, sample, means)

    def _leading(self, embedding: "Lists", n_bags: int, variance: float, threads: int) -> Matrix:
        found = Directions.of(sample := self._sample(embedding))
        points = np.empty((len(embedding), min(found.needed(n_bags), MOST_DIRECTIONS)), np.float32)
        scale = (variance / (found.variances.sum() or 1.0)) ** 0.5
        found.project(partial(_filled, embedding, sample), points, threads, scale)
        return points

    def _beside(self, blocks: list[Matrix]) -> Features:
        rest = self.rest
        blocks = blocks if self.order is None else [each[self.order] for each in blocks]
        if not isinstance(rest, Blocks):
            parts = [rest, *blocks] if rest.shape[1] else blocks
            return np.hstack(parts) if parts[1:] else parts[0]
        width = rest.width + sum(each.shape[1] for each in blocks)
        places = np.append(rest.places, np.arange(rest.width, width))
        shares = None if rest.shares is None else np.pad(rest.shares, (0, width - rest.width))
        numbers = np.hstack([rest.numbers, *blocks])
        return replace(rest, width=width, numbers=numbers, places=places, shares=shares)


def _filled(embedding: "Lists", sample: FloatArray, rows: slice) -> Matrix:
    gaps = np.isnan(tile := embedding.read(rows))
    return np.where(gaps, sample.mean(axis=0).astype(tile.dtype), tile) if gaps.any() else tile


def as_embedded(X: Any) -> Embedded:
    """`as_features`, which keeps a caller's columns of lists apart."""
    if isinstance(X, Embedded):
        return X
    if not has_lists(X):
        return Embedded(as_features(X))
    from fastagg._design.lists import split_lists

    others, lists = split_lists(X)
    for rows, piece in (each for embedding in lists for each in embedding.pieces()):
        if not (is_finite := np.isfinite(piece).all(axis=1)).all():
            raise InputError(
                f"X has a list with a gap or an infinite value in row "
                f"{rows.start + is_finite.argmin()}. Drop that row or give it finite values."
            )
    rest = np.hstack([np.empty((len(X), 0)), *map(as_matrix, others)])
    return Embedded(rest, lists)
