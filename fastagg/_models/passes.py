"""Passes over a part of a release. What they return adds up across parts."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from fastagg._design.dense import gram_of
from fastagg._design.matrix import ColumnScales, Dense, Design
from fastagg._kernels.losses import mean_predictions, row_terms
from fastagg._models.exposure import of_rows
from fastagg._models.families import Family
from fastagg._models.losses import MeanLoss
from fastagg._models.target import Target
from fastagg._utils.threads import chunks, parallel_map, parallel_sum
from fastagg._utils.types import FloatArray, IndexArray, Matrix

_Result = TypeVar("_Result")
_Terms = Callable[[slice], tuple[FloatArray, float]]


@dataclass(frozen=True)
class Objective:
    """A loss without its penalty. Parameters are coefficients, then any intercept at `origin`."""

    loss: str
    family: Family
    by_size: bool
    intercept: bool
    origin: FloatArray

    @property
    def n_parameters(self) -> int:
        return len(self.origin) + self.intercept

    @property
    def is_linear(self) -> bool:
        return self.family.name == "gaussian"

    @property
    def averages_predictions(self) -> bool:
        """Whether this is the one loss that is not an ordinary GLM on rows or on centroids."""
        return self.loss == "bag" and not self.is_linear


class PartSummary(NamedTuple):
    n_rows: int
    n_bags: int
    sums: FloatArray
    """Over bags, weighed alike and then by size: 1, the label, the exposure and the noise."""
    averaged: tuple[int, int]
    """The fewest and the most rows that a label is the mean of."""
    n_labelled: int
    """How many rows' labels went into the bags'."""
    columns: ColumnScales
    counts: IndexArray | None
    """How many values each column stores, if they are not all stored."""
    fingerprint: int
    least_exact: float
    has_rows: bool = True
    """False if only the bags' centroids were kept."""


class Parts(Protocol):
    """Runs a task on each part of a release, in memory, from disk or on a cluster."""

    def __call__(self, task: Callable[["Part"], _Result], /) -> Iterable[_Result]: ...


class Part:
    """Some whole bags: their rows' features, and their target. See the kernels for *tiles*."""

    def __init__(self, X: Matrix | Design, target: Target, threads: int) -> None:
        self.design: Design = Dense(X, threads) if isinstance(X, np.ndarray) else X
        self.target, self.bags, self.threads = target, target.bags, threads
        self._centroids: list[FloatArray] = []  # An origin and those about it. Copies share them.

    def alone(self, task: Callable[["Part"], _Result], /) -> list[_Result]:
        """`Parts` for a release that is all here."""
        return [task(self)]

    def aimed_at(self, target: Target) -> Self:
        """The same passes with another target for the same bags."""
        part = copy(self)
        part.target = target
        return part

    def summary(self) -> PartSummary:
        target, bags, ones = self.target, self.bags, np.ones(self.bags.n_bags)
        exposure = ones if target.bag_exposure is None else target.bag_exposure
        sums = [
            [weights @ each for each in (ones, target.labels, exposure, target.row_noise)]
            for weights in map(target.weights, (False, True))
        ]
        averaged = (bags.sizes.min(), bags.sizes.max()) if target.mode == "llp" else (1, 1)
        columns = self.design.scales(), self.design.counts()
        n_labelled = len(bags.ids) if target.mode == "llp" else bags.n_bags
        return PartSummary(
            len(bags.ids),
            bags.n_bags,
            np.array(sums),
            averaged,
            n_labelled,
            *columns,
            target.fingerprint,
            target.least_exact,
        )

    @np.errstate(all="ignore")
    def gram(self, objective: Objective, theta: FloatArray, basis: FloatArray | None) -> FloatArray:
        """The Gram matrix of the tiles, in `basis` if given, with the deviance in its corner."""
        terms, tiles = self.terms(objective, theta)

        @np.errstate(all="ignore")
        def task(tile: slice) -> FloatArray:
            rows, deviance = terms(tile)
            if basis is not None:
                rows = np.column_stack([rows[:, :-1] @ basis, rows[:, -1]])
            gram = gram_of(rows)
            gram[-1, -1] = deviance
            return gram

        return parallel_sum(task, tiles, self.threads)

    def gram_and_correction(
        self, objective: Objective, theta: FloatArray, basis: FloatArray | None
    ) -> FloatArray:
        """`gram`, and the Hessian less Fisher's matrix in the same shape."""
        family, origin = objective.family, objective.origin

        @np.errstate(all="ignore")
        def of_single_rows(tile: slice) -> FloatArray:
            rows, scores, loss = self._single_rows(objective, theta, tile)
            rows = rows if basis is None else rows @ basis
            excess = loss.fisher * loss.excess * family.mean_slope(scores) ** 2
            return (rows.T * (excess + loss.gradient * family.mean_curvature(scores))) @ rows

        @np.errstate(all="ignore")
        def of_mean_predictions(tile: slice) -> FloatArray:
            slopes, loss = self.mean_loss(objective, theta, tile)
            slopes *= np.sqrt(loss.fisher)[:, None]
            slopes = slopes if basis is None else slopes @ basis
            rows, sizes = self.design.take(self._members(tile)), self.bags.sizes[tile]
            diagonal = family.mean_curvature(
                self._offset(rows.product(origin, theta), self._members(tile))
            )
            diagonal *= np.repeat(loss.gradient / sizes, sizes)
            by_row = rows.gram(origin, diagonal, basis)[: len(theta), : len(theta)]
            return (slopes.T * loss.excess) @ slopes + by_row

        if objective.averages_predictions:
            correction = parallel_sum(of_mean_predictions, self.bag_tiles(), self.threads)
        else:
            correction = parallel_sum(of_single_rows, self.terms(objective, theta)[1], self.threads)
        return np.stack([self.gram(objective, theta, basis), np.pad(correction, (0, 1))])

    def triangle(self, objective: Objective, theta: FloatArray) -> FloatArray:
        """The R of the tiles' QR factorisation, which has twice the digits of their Gram matrix."""
        terms, tiles = self.terms(objective, theta)
        batches = [tiles[start::16] for start in range(min(16, len(tiles)))]
        return stacked(
            parallel_map(
                lambda batch: stacked(terms(tile)[0] for tile in batch), batches, self.threads
            )
        )

    def centroids(self, origin: FloatArray) -> FloatArray:
        """Each bag's mean row, less `origin`."""
        if not self._centroids or not np.array_equal(self._centroids[0], origin):
            self._centroids[:] = (
                origin,
                self.design.bag_sums(origin, 1 / self.bags.sizes, self.bags),
            )
        return self._centroids[1]

    def centroids_of(self, origin: FloatArray, tile: slice) -> FloatArray:
        return self.centroids(origin)[tile]

    def bag_tiles(self) -> list[slice]:
        """Slices of whole bags, with some thousands of rows each."""
        self.bags._order  # noqa: B018 - Worked out once, before threads ask for it.
        starts = [rows.start for rows in row_tiles(*self.design.shape)]
        cuts = np.unique(np.searchsorted(self.bags._bounds, [*starts, len(self.bags.ids)]))
        return [slice(start, stop) for start, stop in pairwise(cuts.tolist())]

    def mean_loss(
        self, objective: Objective, theta: FloatArray, tile: slice
    ) -> tuple[FloatArray, MeanLoss]:
        """For the bags in `tile`: their mean predictions' gradients in θ, and the loss at those."""
        X, order, sizes = self.design.native, self._members(tile), self.bags.sizes[tile]
        family, weights = objective.family, self.target.weights(objective.by_size, tile)
        origin, place, exposure = objective.origin, len(objective.origin), self.target.exposure
        if exposure is not None:  # To the kernel, an offset is a column of coefficient 1.
            X = np.column_stack([self.design.rows(order), np.log(exposure[order])])
            order, origin = np.arange(len(order)), np.append(origin, 0.0)
            theta = np.insert(theta, place, 1.0)
        elif X is None:
            X, order = self.design.rows(order), np.arange(len(order))
        slopes, means = np.zeros((len(sizes), len(theta))), np.empty((len(sizes), 2))
        mean_predictions(X, order, sizes, origin, theta, family.code, slopes, means)
        slopes = slopes if exposure is None else np.delete(slopes, place, axis=1)
        labels, shifts = self.target.labels[tile], self._shifts(family, tile)
        return slopes, MeanLoss(family, labels, weights, means[:, 0], means[:, 1], shifts)

    def terms(
        self, objective: Objective, theta: FloatArray, gradients: bool = False
    ) -> tuple[_Terms, list[slice]]:
        """A function from a slice of the loss's terms to their tile and deviance; the slices.

        `gradients` is as in the kernel `row_terms`.
        """
        bags, origin, code = self.bags, objective.origin, objective.family.code
        target = self.target
        by_row = self._is_by_row(objective)

        def tile_of(slopes: FloatArray, loss: MeanLoss) -> tuple[FloatArray, float]:
            rows = np.column_stack([slopes, loss.residuals])
            rows *= (-loss.gradient if gradients else np.sqrt(loss.fisher))[:, None]
            return rows, 2 * loss.value

        if objective.averages_predictions and not by_row:
            return lambda tile: tile_of(*self.mean_loss(objective, theta, tile)), self.bag_tiles()
        design = self.design if by_row else Dense(self.centroids(origin), self.threads)
        centre = origin if by_row else np.zeros_like(origin)
        exposures = target.exposure if by_row else target.bag_exposure

        def of_single_rows(tile: slice) -> tuple[FloatArray, float]:
            some = bags.ids[tile] if by_row else tile
            labels = target.labels[some]
            weights = target.weights(objective.by_size and not by_row, some)
            if (exposure := of_rows(exposures, tile)) is not None:
                # A count with an offset has the loss of its rate, weighed by its exposure.
                labels, weights = labels / exposure, weights * exposure
            rows, features = np.empty((len(labels), len(theta) + 1)), design.rows(tile)
            return rows, row_terms(features, centre, labels, weights, theta, code, gradients, rows)

        def without_kernel(tile: slice) -> tuple[FloatArray, float]:
            rows, scores, loss = self._single_rows(objective, theta, tile)
            return tile_of(rows * objective.family.mean_slope(scores)[:, None], loss)

        chosen = of_single_rows if objective.family.is_canonical else without_kernel
        return chosen, row_tiles(*design.shape)

    def _is_by_row(self, objective: Objective) -> bool:
        return objective.loss == "instance" or self.bags.n_bags == len(self.bags.ids)

    def _single_rows(
        self, objective: Objective, theta: FloatArray, tile: slice
    ) -> tuple[FloatArray, FloatArray, MeanLoss]:
        """Some rows or centroids, with any column of ones; their scores; and the loss at those."""
        family, origin, target = objective.family, objective.origin, self.target
        by_row = self._is_by_row(objective)
        some = self.bags.ids[tile] if by_row else tile
        rows = self.design.rows(tile) - origin if by_row else self.centroids(origin)[tile]
        rows = np.column_stack([rows, np.ones(len(rows))])[:, : len(theta)]
        exposure = of_rows(target.exposure if by_row else target.bag_exposure, tile)
        scores = rows @ theta + (0.0 if exposure is None else np.log(exposure))
        weights = target.weights(objective.by_size and not by_row, some)
        means = family.mean(scores), family.complement(scores)
        loss = MeanLoss(family, target.labels[some], weights, *means, self._shifts(family, some))
        return rows, scores, loss

    def _shifts(self, family: Family, some: slice | IndexArray) -> FloatArray | float:
        noise = self.target.noise
        return 0.0 if noise is None else family.fitting_shift(self.target.row_noise[some])

    def _offset(self, scores: FloatArray, rows: slice | IndexArray) -> FloatArray:
        exposure = self.target.exposure
        return scores if exposure is None else scores + np.log(exposure[rows])

    def _members(self, tile: slice) -> IndexArray:
        return self.bags._order[self.bags._bounds[tile.start] : self.bags._bounds[tile.stop]]


def retargeted(parts: Parts, change: Callable[[Target], Target]) -> Parts:
    return partial(_run_changed, parts, change)


def _run_changed(parts: Parts, change: Callable[[Target], Target], task: Any) -> Any:
    return parts(partial(_on_changed, change, task))


def _on_changed(change: Callable[[Target], Target], task: Callable[[Part], Any], part: Part) -> Any:
    return task(part.aimed_at(change(part.target)))


def at_hand(parts: list[Part]) -> Parts:
    return lambda task: [task(part) for part in parts]


def row_tiles(n_rows: int, n_columns: int) -> list[slice]:
    """Slices of rows, long enough that threads seldom meet at Python's lock."""
    return chunks(n_rows, max(256, min(2**14, 3 * 2**16 // n_columns)))


def stacked(blocks: Iterable[FloatArray]) -> FloatArray:
    """The R of the QR factorisation of `blocks`, set one above another."""
    triangle: Any = None
    for block in blocks:
        triangle = np.linalg.qr(block if triangle is None else np.vstack([triangle, block]), "r")
    return triangle
