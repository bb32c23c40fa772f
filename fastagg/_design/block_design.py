"""The `Design` of `Blocks`, whose products cost time for each stored value alone."""

from dataclasses import dataclass

import numpy as np

from fastagg._design.blocks import Blocks, Features
from fastagg._design.matrix import ColumnScales, Dense
from fastagg._kernels.blocks import Rows, add_rows, add_squares, product
from fastagg._utils.types import FloatArray, IndexArray


@dataclass(frozen=True)
class BlockDesign(Dense):
    """Only the dense block is centred, so an `origin` is 0 elsewhere. QR still gets dense tiles."""

    X: Blocks

    def take(self, which: IndexArray) -> "BlockDesign":
        return BlockDesign(self.X[which], self.threads)

    def product(self, origin: FloatArray, theta: FloatArray) -> FloatArray:
        if theta.ndim > 1:
            return np.column_stack([self.product(origin, each) for each in theta.T])
        return scores_of(self.X.centred(origin), slice(0, len(self.X)), theta)

    def transposed_product(self, origin: FloatArray, values: FloatArray) -> FloatArray:
        if values.ndim > 1:
            return np.column_stack([self.transposed_product(origin, each) for each in values.T])
        sums = np.zeros(self.X.width + 1)
        add_rows(self.X.centred(origin), 0, np.ascontiguousarray(values), sums)
        return sums

    def gram(self, origin: FloatArray, weights: FloatArray, basis: FloatArray | None) -> FloatArray:
        squares = Squares(self.X.centred(origin))
        squares.add(np.arange(len(weights) + 1), np.ones(len(weights)), weights)
        gram = squares.total[:-1, :-1]
        return gram if basis is None else basis.T @ gram[: len(basis), : len(basis)] @ basis

    def counts(self) -> IndexArray:
        """How many values each column stores."""
        X = self.X
        counts = np.zeros(X.width, np.int64)
        if X.sparse is not None:
            counts += np.bincount(X.sparse.indices, minlength=X.width)
        for codes, first, n_levels in zip(X.codes.T, X.firsts, X.n_levels, strict=True):
            counts[first : first + n_levels - 1] = np.bincount(codes, minlength=n_levels)[1:]
        counts[X.places] = len(X)
        return counts

    def scales(self) -> ColumnScales:
        X, scales = self.X, np.zeros((3, self.X.width))
        sizes = self.counts() if X.sparse is None else abs(X.sparse).sum(axis=0)
        scales[1] = sizes / len(X)
        if len(X.places):
            scales[:, X.places] = Dense(X.numbers, self.threads).scales()
        return ColumnScales(*scales)

    def reach(self, origin: FloatArray) -> FloatArray:
        X = self.X
        reach = np.ones(X.width) if X.sparse is None else abs(X.sparse).max(axis=0).toarray()
        if len(X.places):
            reach[X.places] = Dense(X.numbers, self.threads).reach(origin[X.places])
        return reach.ravel()


def design_of(X: Features, threads: int) -> Dense:
    return BlockDesign(X, threads) if isinstance(X, Blocks) else Dense(X, threads)


def scores_of(rows: Rows, some: slice, theta: FloatArray) -> FloatArray:
    """Z[some] θ, where θ may lack the intercept."""
    scores = np.empty(some.stop - some.start)
    theta = np.ascontiguousarray(theta) if len(theta) > rows.intercept else np.append(theta, 0.0)
    product(rows, some.start, theta, scores)
    return scores


class Squares:
    """A running Σₜ factorₜ zₜzₜᵀ, or its diagonal. zₜ is a weighted sum of rows, and an extra."""

    def __init__(self, rows: Rows, diagonal: bool = False) -> None:
        self._rows, size = rows, rows.intercept + 2
        self._work = np.zeros(size + 1), np.empty(size + 1, np.int64), np.empty(size + 1)
        self.total = np.zeros((1 if diagonal else size, size))

    def add(
        self,
        bounds: IndexArray,
        weights: FloatArray,
        factors: FloatArray,
        extras: FloatArray | None = None,
    ) -> None:
        """A term for each run of rows between `bounds`, with a weight for each of those rows."""
        extras = np.zeros(len(factors)) if extras is None else extras
        add_squares(self._rows, bounds, weights, factors, extras, *self._work, self.total)
