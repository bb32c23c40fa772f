"""Passes over a part of a release. What they return adds up across parts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fastagg._bags import Bags
from fastagg._checks import float_rows, require_finite, typical_row
from fastagg._kernels import losses
from fastagg._models.families import FAMILY
from fastagg._names import FAMILIES
from fastagg._space import extent
from fastagg._threads import parallel_map, parallel_sum, row_chunks
from fastagg._types import FloatArray, Matrix

_Result = TypeVar("_Result")
_Terms = Callable[[slice], tuple[FloatArray, float]]


@dataclass(frozen=True)
class Objective:
    """A loss without its penalty. Parameters are coefficients, then any intercept at `origin`."""

    loss: str
    family: str
    by_size: bool
    intercept: bool
    origin: FloatArray

    @property
    def n_parameters(self) -> int:
        return len(self.origin) + self.intercept

    @property
    def averages_predictions(self) -> bool:
        """Whether this is the one loss that is not an ordinary GLM on rows or on centroids."""
        return self.loss == "bag" and self.family != "gaussian"


class Census(NamedTuple):
    n_rows: int
    n_bags: int
    label_sum_by_row: float
    label_sum_by_bag: float
    typical: FloatArray
    deviations: FloatArray
    """Rough spreads of the columns about `typical`."""


class Parts(Protocol):
    """Runs a task on each part of a release, in memory, from disk or on a cluster."""

    def __call__(self, task: Callable[["Part"], _Result], /) -> Iterable[_Result]: ...


class Part:
    """Some whole bags: their rows' features, and their labels."""

    def __init__(self, X: Matrix, bags: Bags, labels: FloatArray, threads: int) -> None:
        self.X, self.bags, self.labels, self.threads = X, bags, labels, threads
        self._centroids: tuple[FloatArray, FloatArray] | None = None

    def alone(self, task: Callable[["Part"], _Result], /) -> list[_Result]:
        """`Parts` for a release that is all here."""
        return [task(self)]

    def census(self) -> Census:
        with np.errstate(all="ignore"):
            typical = typical_row(self.X)
            sample = float_rows(self.X, slice(None, None, len(self.X) // 255 + 1))
            deviations = np.abs(sample - typical).mean(axis=0)
        sums = float(self.labels @ self.bags.sizes), float(self.labels.sum())
        return Census(len(self.X), self.bags.n_bags, *sums, typical, deviations)

    def require_finite(self) -> None:
        require_finite(self.X, "X")

    def gram(self, objective: Objective, theta: FloatArray, basis: FloatArray | None) -> FloatArray:
        """The Gram matrix of the tiles, in `basis` if given, with the deviance in its corner."""
        terms, tiles = self._terms(objective, theta)

        def task(tile: slice) -> FloatArray:
            rows, deviance = terms(tile)
            if basis is not None:
                rows = np.column_stack([rows[:, :-1] @ basis, rows[:, -1]])
            gram = rows.T @ rows
            gram[-1, -1] = deviance
            return gram

        with np.errstate(all="ignore"):
            return parallel_sum(np.errstate(all="ignore")(task), tiles, self.threads)

    def gram_and_bend(
        self, objective: Objective, theta: FloatArray, basis: FloatArray | None
    ) -> FloatArray:
        """`gram` for the bag loss of a GLM, and what its Hessian has beyond Fisher's matrix."""
        family, is_binomial = FAMILY[objective.family], objective.family == "binomial"
        bounds, size = self.bags._bounds, len(theta) if basis is None else basis.shape[1]

        def task(tile: slice) -> FloatArray:
            slopes, means = self.bag_sums(objective, theta, losses.SLOPE, tile)
            (mean, rest), sizes = means.T, self.bags.sizes[tile]
            pulls = (self.labels[tile] - mean) / (mean * rest) * (sizes if objective.by_size else 1)
            rows = float_rows(self.X, self.bags._order[bounds[tile.start] : bounds[tile.stop]])
            rows = np.column_stack([rows - objective.origin, np.ones(len(rows))])[:, : len(theta)]
            fitted = family.mean(rows @ theta)
            by_row = family.variance(fitted) * (1 - 2 * fitted * is_binomial)
            by_row *= np.repeat(pulls / sizes, sizes)
            slopes /= np.sqrt(mean * rest)[:, None]
            if basis is not None:
                rows, slopes = rows @ basis, slopes @ basis
            bend = np.zeros((size + 1, size + 1))
            by_bag = pulls * (1 - 2 * mean * is_binomial)
            bend[:-1, :-1] = (slopes.T * by_bag) @ slopes - (rows.T * by_row) @ rows
            return bend

        bend = parallel_sum(np.errstate(all="ignore")(task), self.bag_tiles(), self.threads)
        return np.stack([self.gram(objective, theta, basis), bend])

    def reach(self, origin: FloatArray) -> FloatArray:
        """Each column's greatest distance from `origin`, or a little more."""
        centre, half = extent(self.X, self.threads)
        return 2 * half + np.abs(centre - origin)

    def triangle(self, objective: Objective, theta: FloatArray) -> FloatArray:
        """The R of the tiles' QR factorisation, which has twice the digits of their Gram matrix."""
        terms, tiles = self._terms(objective, theta)
        batches = [tiles[start::16] for start in range(min(16, len(tiles)))]
        return stacked(
            parallel_map(
                lambda batch: stacked(terms(tile)[0] for tile in batch), batches, self.threads
            )
        )

    def score_gram(
        self, objective: Objective, theta: FloatArray, basis: FloatArray | None
    ) -> FloatArray:
        """The Gram matrix of the bags' gradients: the filling of the sandwich."""
        by_row = objective.loss == "instance" and not self._singletons
        terms, tiles = self._terms(objective, theta)

        def task(tile: slice) -> FloatArray:
            if by_row:
                scores = self.bag_sums(objective, theta, losses.SCORE, tile)[0]
            else:
                rows = terms(tile)[0]
                scores = rows[:, :-1] * rows[:, -1:]
            scores = scores if basis is None else scores @ basis
            return scores.T @ scores

        tiles = self.bag_tiles() if by_row else tiles
        return parallel_sum(np.errstate(all="ignore")(task), tiles, self.threads)

    def centroids(self, origin: FloatArray) -> FloatArray:
        """Each bag's mean row, less `origin`."""
        if self._centroids is None or not np.array_equal(self._centroids[0], origin):
            plain = Objective("bag", "gaussian", False, False, origin)
            centroids = np.empty((self.bags.n_bags, len(origin)))
            parallel_map(
                lambda tile: self.bag_sums(plain, origin, losses.CENTROID, tile, centroids[tile]),
                self.bag_tiles(),
                self.threads,
            )
            self._centroids = origin, centroids
        return self._centroids[1]

    def bag_tiles(self) -> list[slice]:
        """Slices of whole bags, with some thousands of rows each."""
        self.bags._order  # noqa: B018 - Worked out once, before threads ask for it.
        starts = [rows.start for rows in row_chunks(*self.X.shape)][::4]
        cuts = np.unique(np.searchsorted(self.bags._bounds, [*starts, len(self.X)]))
        return [slice(start, stop) for start, stop in pairwise(cuts.tolist())]

    def bag_sums(
        self,
        objective: Objective,
        theta: FloatArray,
        kind: int,
        tile: slice,
        sums: FloatArray | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        """The `sums` and `means` of `losses.bag_sums`, for the bags in `tile`."""
        X, bounds, sizes = self.X, self.bags._bounds, self.bags.sizes[tile]
        order = self.bags._order[bounds[tile.start] : bounds[tile.stop]]
        if not (X.dtype == np.float64 and X.flags.c_contiguous and X.flags.aligned):
            X, order = float_rows(X, order), np.arange(len(order))
        sums = np.empty((len(sizes), objective.n_parameters)) if sums is None else sums
        means, family = np.empty((len(sizes), 2)), FAMILIES.index(objective.family)
        labels = self.labels[tile]
        losses.bag_sums(X, order, sizes, objective.origin, labels, theta, family, kind, sums, means)
        return sums, means

    @property
    def _singletons(self) -> bool:
        return self.bags.n_bags == len(self.X)

    def _terms(self, objective: Objective, theta: FloatArray) -> tuple[_Terms, list[slice]]:
        """A function from a slice of the loss's terms to their tile and deviance; the slices."""
        bags, origin, family = self.bags, objective.origin, FAMILIES.index(objective.family)
        by_row = objective.loss == "instance" or self._singletons

        def weights(tile: slice) -> FloatArray:
            if objective.by_size and not by_row:
                return bags.sizes[tile].astype(np.float64)
            return np.ones(tile.stop - tile.start)

        def of_mean_predictions(tile: slice) -> tuple[FloatArray, float]:
            slopes, means = self.bag_sums(objective, theta, losses.SLOPE, tile)
            (mean, rest), labels, weight = means.T, self.labels[tile], weights(tile)
            residuals, terms = labels - mean, mean - labels * np.log(mean)
            if family == losses.BINOMIAL:
                residuals = labels * rest - (1 - labels) * mean
                terms = -labels * np.log(mean) - (1 - labels) * np.log(rest)
            rows = np.column_stack([slopes, residuals])
            rows *= np.sqrt(weight / (mean * rest))[:, None]
            return rows, 2 * float(weight @ terms)

        if objective.averages_predictions and not by_row:
            return of_mean_predictions, self.bag_tiles()
        design = self.X if by_row else self.centroids(origin)
        offset = origin if by_row else np.zeros_like(origin)

        def of_rows(tile: slice) -> tuple[FloatArray, float]:
            labels = self.labels[bags.ids[tile] if by_row else tile]
            rows, features = np.empty((len(labels), len(theta) + 1)), float_rows(design, tile)
            return rows, losses.row_terms(
                features, offset, labels, weights(tile), theta, family, rows
            )

        return of_rows, row_chunks(*design.shape)


def stacked(blocks: Iterable[FloatArray]) -> FloatArray:
    """The R of the QR factorisation of `blocks`, set one above another."""
    triangle: Any = None
    for block in blocks:
        triangle = np.linalg.qr(block if triangle is None else np.vstack([triangle, block]), "r")
    return triangle
