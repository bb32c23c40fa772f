"""The feature matrix as fits see it, however it is stored."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from fastagg._bags import Bags
from fastagg._design.blocks import Blocks, Features, require_finite_features
from fastagg._design.dense import float_rows, typical_row
from fastagg._design.rounding import rounding_errors
from fastagg._design.whitening import extent
from fastagg._kernels.losses import GAUSSIAN, add_to_bags
from fastagg._utils.aligned import aligned_zeros
from fastagg._utils.threads import chunks, parallel_map, row_chunks
from fastagg._utils.types import FloatArray, IndexArray


class ColumnScales(NamedTuple):
    """Each column's median, its rough spread about that, and its rounding error, all (d,)."""

    medians: FloatArray
    deviations: FloatArray
    rounding: FloatArray


class Design(Protocol):
    """A matrix X (n, d). Z = [X − origin, 1] is X centred, with a column for the intercept.

    Centring inside each operation keeps the digits of columns that lie far from 0. Parameters
    without an intercept have only d entries, and then Z has no last column.
    """

    @property
    def X(self) -> Features:
        """The matrix as it is stored."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def native(self) -> FloatArray | None:
        """X itself, if the fused kernels can read it in place. Otherwise they are given `rows`."""

    def rows(self, which: slice | IndexArray) -> FloatArray:
        """X[which] as contiguous float64: a tile for the fused kernels, or for QR."""

    def take(self, which: IndexArray) -> "Design":
        """X[which], stored as X is."""

    def product(self, origin: FloatArray, theta: FloatArray) -> FloatArray:
        """out[i] = Σⱼ Z[i, j] θ[j]. θ may have a second axis, for classes."""

    def transposed_product(self, origin: FloatArray, values: FloatArray) -> FloatArray:
        """out[j] = Σᵢ Z[i, j] values[i], for j ≤ d. `values` may have a second axis."""

    def gram(self, origin: FloatArray, weights: FloatArray, basis: FloatArray | None) -> FloatArray:
        """out[j, k] = Σᵢ weights[i] Z[i, j] Z[i, k], with `Z @ basis` for Z if one is given."""

    def bag_sums(self, origin: FloatArray, weights: FloatArray, bags: Bags) -> FloatArray:
        """out[b, j] = weights[b] Σᵢ Z[i, j] over the rows i of bag b, for j < d."""

    def scales(self) -> ColumnScales: ...

    def counts(self) -> IndexArray | None:
        """How many values each column stores, or None if X is dense."""

    def reach(self, origin: FloatArray) -> FloatArray:
        """out[j] ≥ maxᵢ |Z[i, j]|, and not much more, for j < d."""

    def require_finite(self) -> None: ...


@dataclass(frozen=True)
class Dense:
    """The `Design` that reads X in dense tiles, whatever its dtype and layout."""

    X: Features
    threads: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    @property
    def native(self) -> FloatArray | None:
        X = self.X
        if isinstance(X, Blocks):
            return None
        return X if X.dtype == np.float64 and X.flags.c_contiguous and X.flags.aligned else None

    def rows(self, which: slice | IndexArray) -> FloatArray:
        return float_rows(self.X, which)

    def take(self, which: IndexArray) -> "Dense":
        return Dense(self.X[which], self.threads)

    def product(self, origin: FloatArray, theta: FloatArray) -> FloatArray:
        tiles, coef = row_chunks(*self.shape), theta[: len(origin)]
        scores = np.concatenate([(self.rows(tile) - origin) @ coef for tile in tiles])
        return scores + theta[len(origin) :].sum(axis=0)

    def transposed_product(self, origin: FloatArray, values: FloatArray) -> FloatArray:
        tiles = row_chunks(*self.shape)
        return np.sum([self._centred(origin, tile).T @ values[tile] for tile in tiles], axis=0)

    def gram(self, origin: FloatArray, weights: FloatArray, basis: FloatArray | None) -> FloatArray:
        def of_tile(tile: slice) -> FloatArray:
            rows = self._centred(origin, tile)
            rows = rows if basis is None else rows[:, : len(basis)] @ basis
            return (rows.T * weights[tile]) @ rows

        return np.asarray(sum(map(of_tile, row_chunks(*self.shape))))

    def bag_sums(self, origin: FloatArray, weights: FloatArray, bags: Bags) -> FloatArray:
        return fused_bag_sums(self, origin, weights, bags, self.threads, np.empty(0))

    @np.errstate(all="ignore")
    def scales(self) -> ColumnScales:
        medians, sample = typical_row(self.X), self.rows(slice(None, None, len(self.X) // 255 + 1))
        return ColumnScales(medians, np.abs(sample - medians).mean(axis=0), rounding_errors(self.X))

    def counts(self) -> IndexArray | None:
        return None

    def reach(self, origin: FloatArray) -> FloatArray:
        centre, half = extent(self.X, self.threads)
        return 2 * half + np.abs(centre - origin)

    def require_finite(self) -> None:
        require_finite_features(self.X)

    def _centred(self, origin: FloatArray, tile: slice) -> FloatArray:
        rows = np.ones((tile.stop - tile.start, len(origin) + 1))
        np.subtract(self.rows(tile), origin, out=rows[:, :-1])
        return rows


def fused_bag_sums(
    design: Design,
    origin: FloatArray,
    by_bag: FloatArray,
    bags: Bags,
    threads: int,
    theta: FloatArray,
    family: int = GAUSSIAN,
    shift: int = 0,
) -> FloatArray:
    """The kernel `add_to_bags` over all rows, with a range of the bags on each thread."""
    (n_rows, width), n_bags = design.shape, -(-bags.n_bags >> shift)
    sums = aligned_zeros(n_bags, max(width, len(theta)), np.float64)

    def add(rows: FloatArray, ids: IndexArray, share: slice) -> None:
        mine = np.empty(len(ids), np.int64)
        add_to_bags(rows, ids, share.start, shift, origin, by_bag, theta, family, sums[share], mine)

    shares = chunks(n_bags, -(-n_bags // min(threads, 1 + n_rows * width // 2**18)))
    for rows in chunks(n_rows, 1 + 2 ** (19 if design.native is None else 25) // width):
        parallel_map(partial(add, design.rows(rows), bags.ids[rows]), shares, threads)
    return sums
