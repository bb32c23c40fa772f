"""The passes of `Part` over category and sparse blocks, which never form a dense row."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastagg._design.block_design import BlockDesign, Squares, scores_of
from fastagg._design.blocks import Blocks, Features
from fastagg._kernels.blocks import Rows, add_rows
from fastagg._models.exposure import of_rows
from fastagg._models.losses import MeanLoss
from fastagg._models.passes import Objective, Part
from fastagg._models.target import Target
from fastagg._utils.threads import parallel_map
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray

_TILE_ROWS = 2**15
_NO_RANK = 1e-12  # Of the largest eigenvalue, where only the Gram matrix is there to judge by.
_TINY = 1e-280


def new_part(X: Features, target: Target, threads: int) -> Part:
    return BlockPart(X, target, threads) if isinstance(X, Blocks) else Part(X, target, threads)


class _Terms(NamedTuple):
    """The loss's terms on some bags: each is a function of the mean prediction of a run of rows."""

    bounds: IndexArray
    scores: FloatArray
    """Each row's for a loss that averages predictions, and otherwise each term's."""
    slopes: FloatArray
    """The slope of each term's mean prediction in each row's score."""
    loss: MeanLoss

    def by_row(self, values: FloatArray) -> FloatArray:
        """Each term's value times its rows' slopes."""
        return np.repeat(values, np.diff(self.bounds)) * self.slopes


class BlockPart(Part):
    """A part of the data whose rows are kept in the order of their bags."""

    design: BlockDesign

    def __init__(self, X: Blocks, target: Target, threads: int) -> None:
        bags = target.bags
        if (bags.ids[1:] < bags.ids[:-1]).any():
            ids = np.repeat(np.arange(bags.n_bags), bags.sizes)
            X, exposure = X[bags._order], of_rows(target.exposure, bags._order)
            target = replace(target, bags=replace(bags, ids=ids), exposure=exposure)
        super().__init__(BlockDesign(X, threads), target, threads)

    def gram(self, objective: Objective, theta: FloatArray, basis: FloatArray | None) -> FloatArray:
        if basis is not None and self._is_small(objective):
            return super().gram(objective, theta, basis)

        def add(squares: Squares, terms: _Terms, _: slice) -> None:
            corner = squares.total[-1, -1] + 2 * terms.loss.value
            squares.add(terms.bounds, terms.slopes, terms.loss.fisher, terms.loss.residuals)
            squares.total[-1, -1] = corner

        return self._square(objective, theta, basis, add)

    def gram_and_correction(
        self, objective: Objective, theta: FloatArray, basis: FloatArray | None
    ) -> FloatArray:
        def add(squares: Squares, terms: _Terms, tile: slice) -> None:
            loss, sizes = terms.loss, np.diff(terms.bounds)
            squares.add(terms.bounds, terms.slopes, loss.fisher * loss.excess)
            diagonal = objective.family.mean_curvature(terms.scores)
            if objective.averages_predictions:
                diagonal *= np.repeat(loss.gradient / sizes, sizes)
                rows = np.arange(terms.bounds[0], terms.bounds[-1] + 1)
                squares.add(rows, np.ones(len(diagonal)), diagonal)
            else:
                squares.add(terms.bounds, np.repeat(1 / sizes, sizes), diagonal * loss.gradient)

        correction = self._square(objective, theta, basis, add)
        return np.stack([self.gram(objective, theta, basis), correction])

    def gradient_gram(
        self, objective: Objective, theta: FloatArray, basis: FloatArray | None
    ) -> FloatArray:
        """Σ gᵦgᵦᵀ over the bags' gradients."""

        def add(squares: Squares, terms: _Terms, tile: slice) -> None:
            bounds = self.bags._bounds[tile.start : tile.stop + 1]
            squares.add(bounds, terms.by_row(terms.loss.gradient), np.ones(len(bounds) - 1))

        return self._square(objective, theta, basis, add)[:-1, :-1]

    def triangle(self, objective: Objective, theta: FloatArray) -> FloatArray:
        """In a large part this is a root of the Gram matrix, with half of QR's digits."""
        if self._is_small(objective):
            return super().triangle(objective, theta)
        gram = self.gram(objective, theta, None)
        scales = np.sqrt(gram.diagonal()[:-1])
        inverse = np.divide(1.0, scales, out=np.zeros_like(scales), where=scales > 0)
        values, vectors = np.linalg.eigh(gram[:-1, :-1] * np.outer(inverse, inverse))
        kept = values > _NO_RANK * values[-1]
        roots, axes = np.sqrt(values[kept]), vectors[:, kept].T
        return np.column_stack(
            [roots[:, None] * axes * scales, axes @ (gram[:-1, -1] * inverse) / roots]
        )

    def gradient(self, objective: Objective, theta: FloatArray) -> FloatArray:
        """The loss's gradient, and then the loss."""
        rows = self.design.X.centred(objective.origin)

        def task(tiles: list[slice]) -> FloatArray:
            sums, value = np.zeros(rows.intercept + 1), 0.0
            for tile in tiles:
                terms = self._terms(rows, objective, theta, tile)
                add_rows(rows, terms.bounds[0], terms.by_row(terms.loss.gradient), sums)
                value += terms.loss.value
            return np.append(sums[: len(theta)], value)

        return self._total(task, rows.intercept)

    @np.errstate(all="ignore")
    def by_bag(self, objective: Objective, theta: FloatArray) -> FloatArray:
        """Each bag's part of the loss, as a judge of θ: so with a floor, whatever the noise."""
        rows, sizes = self.design.X.centred(objective.origin), self.bags.sizes
        loss = self._terms(rows, objective, theta, slice(0, self.bags.n_bags)).loss
        if objective.loss != "instance":
            return loss.floored(self.target.row_noise)
        return np.add.reduceat(
            loss.floored(np.repeat(self.target.row_noise, sizes)), self.bags._bounds[:-1]
        )

    def curvatures(self, objective: Objective, theta: FloatArray) -> FloatArray:
        """The diagonal of Fisher's matrix and the intercept's row of it, (2, d + 1)."""
        rows = self.design.X.centred(objective.origin)

        def task(tiles: list[slice]) -> FloatArray:
            squares, sums = Squares(rows, diagonal=True), np.zeros(rows.intercept + 1)
            for tile in tiles:
                terms = self._terms(rows, objective, theta, tile)
                squares.add(terms.bounds, terms.slopes, terms.loss.fisher)
                slopes = np.add.reduceat(terms.slopes, terms.bounds[:-1] - terms.bounds[0])
                add_rows(rows, terms.bounds[0], terms.by_row(terms.loss.fisher * slopes), sums)
            return np.stack([squares.total[0, :-1], sums])

        return self._total(task, 4 * rows.intercept)

    def centroids_of(self, origin: FloatArray, tile: slice) -> FloatArray:
        bounds = self.bags._bounds[tile.start : tile.stop + 1]
        sums = np.add.reduceat(
            self.design.rows(slice(bounds[0], bounds[-1])), bounds[:-1] - bounds[0]
        )
        return sums / self.bags.sizes[tile, None] - origin

    def _is_small(self, objective: Objective) -> bool:
        n_terms = len(self.bags.ids) if objective.loss == "instance" else self.bags.n_bags
        return n_terms * objective.n_parameters <= thresholds().dense_tile_cells

    def _square(
        self,
        objective: Objective,
        theta: FloatArray,
        basis: FloatArray | None,
        add: Callable[[Squares, _Terms, slice], None],
    ) -> FloatArray:
        """What `add` sums over the tiles: for the parameters or `basis`, and for the extra."""
        rows = self.design.X.centred(objective.origin)

        def task(tiles: list[slice]) -> FloatArray:
            squares = Squares(rows)
            for tile in tiles:
                add(squares, self._terms(rows, objective, theta, tile), tile)
            return squares.total

        wanted = [*range(len(theta)), -1]
        gram = self._total(task, rows.intercept**2)[np.ix_(wanted, wanted)]
        if basis is None:
            return gram
        with np.errstate(all="ignore"):
            side = basis.T @ gram[:-1, -1:]
            return np.block([[basis.T @ gram[:-1, :-1] @ basis, side], [side.T, gram[-1:, -1:]]])

    def _total(self, task: Callable[[list[slice]], FloatArray], size: int) -> FloatArray:
        """The sum of `task` over shares of the tiles: few if its results have a large `size`."""
        bounds = self.bags._bounds
        cuts = np.unique(np.searchsorted(bounds, [*range(0, bounds[-1], _TILE_ROWS), bounds[-1]]))
        tiles = [slice(start, stop) for start, stop in pairwise(cuts.tolist())]
        n_shares = min(len(tiles), int(np.clip(2**21 // size, 2, 32)))
        shares = [tiles[start::n_shares] for start in range(n_shares)]
        with np.errstate(all="ignore"):
            return np.sum(
                parallel_map(np.errstate(all="ignore")(task), shares, self.threads), axis=0
            )

    def _terms(
        self,
        rows: Rows,
        objective: Objective,
        theta: FloatArray,
        tile: slice,
    ) -> _Terms:
        family, sizes = objective.family, self.bags.sizes[tile]
        bounds, labels = self.bags._bounds[tile.start : tile.stop + 1], self.target.labels[tile]
        members = slice(bounds[0], bounds[-1])
        scores = scores_of(rows, members, theta)
        if objective.loss == "aggregate" and self.target.bag_exposure is not None:
            scores = scores + np.repeat(np.log(self.target.bag_exposure[tile]), sizes)
        else:
            scores = self._offset(scores, members)
        weights = self.target.weights(objective.by_size and objective.loss != "instance", tile)
        shifts = self._shifts(
            family, self.bags.ids[members] if objective.loss == "instance" else tile
        )
        if objective.loss == "instance":
            labels, weights = np.repeat(labels, sizes), np.repeat(weights, sizes)
            bounds, sizes = np.arange(bounds[0], bounds[-1] + 1), np.ones(len(scores), np.int64)

        def averaged(values: FloatArray) -> FloatArray:
            return np.add.reduceat(values, bounds[:-1] - bounds[0]) / sizes

        if objective.averages_predictions:
            by_row = family.mean(scores), family.complement(scores)
            means, complements = map(averaged, by_row)
            slopes = family.slope(*by_row) / np.repeat(sizes, sizes)
        else:
            scores = averaged(scores)
            means, complements = family.mean(scores), family.complement(scores)
            slopes = np.repeat(family.slope(means, complements) / sizes, sizes)
        loss = MeanLoss(family, labels, weights, means + _TINY, complements + _TINY, shifts)
        return _Terms(bounds, scores, slopes, loss)
