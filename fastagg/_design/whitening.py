"""Where features lie: their centre, their extent, and the map that whitens them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastagg._design.blocks import Features, require_finite_features
from fastagg._design.dense import float_rows, gram_of, typical_row
from fastagg._design.rounding import rounding_errors
from fastagg._kernels import columns
from fastagg._utils.errors import InputError
from fastagg._utils.threads import parallel_map, parallel_sum, row_chunks
from fastagg._utils.types import FloatArray

_NO_VARIANCE = 1e-12
"""Eigenvalues of the correlation matrix below this share of the largest are rounding error."""


@dataclass(frozen=True)
class Space:
    """The span of some features, in coordinates `(X - origin) @ whitener`.

    These have unit covariance and lie along the principal axes, whose standard deviations are
    `spreads`, largest first. Directions that vary by rounding at most are left out.
    """

    origin: FloatArray
    whitener: FloatArray
    spreads: FloatArray

    @property
    def rank(self) -> int:
        return len(self.spreads)

    def beside(self, n_columns: int) -> "Space":
        """The same whitening for so many more columns, which stay as they are."""
        whitener = np.pad(self.whitener, (0, n_columns))
        whitener[len(self.origin) :, self.rank :] = np.eye(n_columns)
        spreads = np.append(self.spreads, np.ones(n_columns))
        return Space(np.pad(self.origin, (0, n_columns)), whitener, spreads)

    @classmethod
    def of(cls, X: Features, threads: int) -> "Space":
        if not X.shape[1]:
            return cls(np.empty(0), np.empty((0, 0)), np.empty(0))
        origin, reach = extent(X, threads)
        factors = 1.0 / np.where(reach > 0, np.maximum(reach, 1e-300), 1.0)

        def moments(rows: slice) -> FloatArray:
            tile = np.empty((rows.stop - rows.start, X.shape[1] + 1))
            columns.standardise(float_rows(X, rows), origin, factors, tile)
            # The kernel would cost a small job more to compile than it could save.
            return gram_of(tile) if len(X) * X.shape[1] > 2**20 else tile.T @ tile

        gram = parallel_sum(moments, row_chunks(*X.shape), threads) / len(X)
        covariance = gram[:-1, :-1] - np.outer(gram[-1, :-1], gram[-1, :-1])
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
        errors = np.minimum(rounding_errors(X), 2 * reach) * factors
        # Ranks are judged with columns on one scale.
        varying = deviations > errors
        inverse = np.divide(1.0, deviations, out=np.zeros_like(deviations), where=varying)
        values, vectors = np.linalg.eigh(covariance * np.outer(inverse, inverse))
        kept = values > np.maximum(_NO_VARIANCE * values[-1], (errors * inverse) ** 2 @ vectors**2)
        roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
        colouring = (vectors * roots).T * (deviations / factors)
        axes, spreads, _ = np.linalg.svd(colouring, full_matrices=False)
        return cls(origin, (vectors / roots * (inverse * factors)[:, None]) @ axes, spreads)


class WholeTable(NamedTuple):
    """What a partition knows of the table that it was cut from."""

    n_rows: int
    root: FloatArray | None = None
    """`root.T @ root` is the covariance of a sample of the table, if that is narrow and dense."""

    @classmethod
    def of(cls, sample: FloatArray, n_rows: int) -> "WholeTable":
        return cls(n_rows, np.linalg.qr(sample - sample.mean(axis=0), "r") / len(sample) ** 0.5)

    def whitener(self, part: Space, n_rows: int) -> FloatArray:
        """Whitens the span of a partition of `n_rows` by the table's covariance.

        Its own would stretch the directions that it was cut across, where little is left to lose.
        What the sample missed still has the variance that this partition alone gives it.
        """
        if self.root is None:
            return part.whitener
        _, deviations, axes = np.linalg.svd(self.root @ part.whitener)
        return part.whitener @ axes.T / np.maximum(deviations, (n_rows / self.n_rows) ** 0.5)


def extent(X: Features, threads: int) -> tuple[FloatArray, FloatArray]:
    """A typical row, and half of each column's greatest distance from it. X must be finite."""
    origin = typical_row(X)

    def reach_of(rows: slice) -> FloatArray:
        reach = np.zeros(X.shape[1])
        columns.farthest(float_rows(X, rows), origin, reach)
        return reach

    reach = np.max(parallel_map(reach_of, row_chunks(*X.shape), threads), axis=0)
    if not (reach < 1e300).all():
        require_finite_features(X)
        raise InputError("X has values more than 1e300 apart. Rescale its columns.")
    return origin, reach
