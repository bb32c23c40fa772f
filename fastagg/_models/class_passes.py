"""Passes of a softmax fit over a part of a release. What they return adds up across parts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastagg._design.matrix import Design
from fastagg._models.class_loss import ClassTerms
from fastagg._models.passes import Objective, Part
from fastagg._utils.threads import chunks, parallel_sum
from fastagg._utils.types import FloatArray, IndexArray

_TILE_CELLS = 2**20
_Task = Callable[[Design, ClassTerms], FloatArray]


@dataclass(frozen=True)
class ClassPasses:
    """Parameters θ have a row for each of `objective`'s, and a column for each of `present`."""

    objective: Objective
    present: IndexArray

    def gradient(self, theta: FloatArray, part: Part) -> FloatArray:
        """The loss's gradient, flattened, and then the loss."""

        def task(rows: Design, terms: ClassTerms) -> FloatArray:
            sums = rows.transposed_product(self.objective.origin, terms.gradient)
            return np.append(sums[: len(theta)], terms.values.sum())

        return self._total(task, theta, part, 4 * theta.shape[1])

    def by_bag(self, theta: FloatArray, part: Part) -> FloatArray:
        """Each bag's part of the loss."""
        of_tile, tiles = self._tiles(lambda _, terms: terms.by_bag, theta, part, theta.shape[1])
        return np.concatenate([*map(of_tile, tiles)])

    def squares(self, theta: FloatArray, basis: FloatArray, kind: str, part: Part) -> FloatArray:
        """Matrices (rC, rC) for moves `basis @ u` of θ: Fisher's and then the Hessian, which may
        be Fisher's again unless `kind` is "exact"; or for "gradients", Σ gᵦgᵦᵀ over bags."""
        origin, width = self.objective.origin, basis.shape[1] * theta.shape[1]

        def task(rows: Design, terms: ClassTerms) -> FloatArray:
            Z, chances = rows.product(origin, basis), terms.chances
            if kind == "gradients":
                sums = _bag_products(Z, terms.gradient, terms.ids, len(terms.sizes))
                return sums.T @ sums
            Z = terms.averaged(Z) if terms.loss == "aggregate" else Z
            if terms.loss == "bag" and len(terms.sizes) < len(Z):
                slopes = _mean_slopes(Z, terms).reshape(-1, width)
                rooted = slopes * np.sqrt(terms.fisher).reshape(-1, 1)
                fisher = hessian = rooted.T @ rooted
                if kind == "exact":
                    hessian = (rooted.T * (1 + terms.excess.ravel())) @ rooted
                    hessian += _row_squares(Z, chances, terms.slopes)
                return np.stack([fisher, hessian])
            each = terms.ids if terms.loss == "bag" else slice(None)
            diagonal = chances**2 * terms.fisher[each]
            fisher = hessian = _row_squares(Z, chances, diagonal)
            if kind == "exact":
                exact = diagonal * (1 + terms.excess[each]) + terms.slopes
                hessian = _row_squares(Z, chances, exact)
            return np.stack([fisher, hessian])

        bag_size = len(part.bags.ids) / part.bags.n_bags
        row_cells = width * (1 + (theta.shape[1] / bag_size if bag_size > 1 else 0))
        return self._total(task, theta, part, int(row_cells) // 2 + 1)

    def _total(self, task: _Task, theta: FloatArray, part: Part, row_cells: int) -> FloatArray:
        return parallel_sum(*self._tiles(task, theta, part, row_cells), part.threads)

    def _tiles(
        self, task: _Task, theta: FloatArray, part: Part, row_cells: int
    ) -> tuple[Callable[[slice], FloatArray], list[slice]]:
        objective, bags = self.objective, part.bags
        bounds, order = bags._bounds, bags._order
        shifts, weights = part.target.row_noise, part.target.weights(objective.by_size)

        @np.errstate(all="ignore")
        def of_tile(tile: slice) -> FloatArray:
            members, sizes = order[bounds[tile.start] : bounds[tile.stop]], bags.sizes[tile]
            rows, labels = part.design.take(members), part.target.labels[tile][:, self.present]
            scores, ids = rows.product(objective.origin, theta), bags.ids[members] - tile.start
            given = sizes, labels, shifts[tile], weights[tile]
            return task(rows, ClassTerms(objective.loss, scores, ids, *given))

        stored = part.design.shape[1] if isinstance(part.design.X, np.ndarray) else 0
        starts = range(0, len(order), max(64, _TILE_CELLS // max(row_cells, stored // 4)))
        cuts = np.unique(np.searchsorted(bounds, [*starts, len(order)])).tolist()
        return of_tile, [slice(*ends) for ends in pairwise(cuts)]


def _products(Z: FloatArray, values: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
    """Each row's zᵢ ⊗ vᵢ, some rows at a time."""
    width = Z.shape[1] * values.shape[1]
    for rows in chunks(len(Z), 1 + 2 * _TILE_CELLS // width):
        yield rows, (Z[rows, :, None] * values[rows, None, :]).reshape(-1, width)


def _bag_products(Z: FloatArray, values: FloatArray, ids: IndexArray, n_bags: int) -> FloatArray:
    """Σ zᵢ ⊗ vᵢ over each bag's rows, which lie together."""
    sums = np.zeros((n_bags, Z.shape[1] * values.shape[1]))
    for rows, products in _products(Z, values):
        bags, starts = np.unique(ids[rows], return_index=True)
        sums[bags] += np.add.reduceat(products, starts)
    return sums


def _mean_slopes(Z: FloatArray, terms: ClassTerms) -> FloatArray:
    """out[b, c, j, k] = ∂m_bc / ∂u_jk, the mean of p_ic (δ_ck − p_ik) z_ij over bag b."""
    from scipy.sparse import csc_array

    chances, n_bags, n_classes = terms.chances, len(terms.sizes), terms.chances.shape[1]
    shares, each = chances / terms.sizes[terms.ids, None], np.arange(n_classes)
    slopes = np.zeros((n_bags * n_classes, Z.shape[1] * n_classes))
    for rows, products in _products(Z, chances):
        places = (terms.ids[rows, None] * n_classes + each).ravel()
        columns = shares[rows].ravel(), places, np.arange(len(products) + 1) * n_classes
        slopes -= csc_array(columns, (len(slopes), len(products))) @ products
    slopes = slopes.reshape(n_bags, n_classes, -1, n_classes)
    own = _bag_products(Z, shares, terms.ids, n_bags).reshape(n_bags, -1, n_classes)
    slopes[:, each, :, each] += own.transpose(2, 0, 1)
    return slopes


def _row_squares(Z: FloatArray, chances: FloatArray, diagonal: FloatArray) -> FloatArray:
    """Σᵢ zᵢzᵢᵀ ⊗ (I − 1pᵢᵀ)ᵀ diag(uᵢ) (I − 1pᵢᵀ), where u is `diagonal`."""
    sides = diagonal - diagonal.sum(axis=1)[:, None] / 2 * chances
    pairs = zip(_products(Z, sides), _products(Z, chances), strict=True)
    crossed = np.asarray(sum(left.T @ right for (_, left), (_, right) in pairs))
    total, n_classes = -crossed - crossed.T, chances.shape[1]
    for column, weights in enumerate(diagonal.T):
        total[column::n_classes, column::n_classes] += (Z.T * weights) @ Z
    return total
