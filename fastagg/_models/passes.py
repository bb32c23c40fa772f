"""Passes over a part of a release. What they return adds up across parts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fastagg._bags import Bags
from fastagg._design.dense import float_rows, gram_of, typical_row
from fastagg._design.rounding import rounding_errors
from fastagg._design.whitening import extent
from fastagg._kernels import losses
from fastagg._models.families import FAMILY
from fastagg._utils.aligned import aligned_zeros
from fastagg._utils.choices import FAMILIES
from fastagg._utils.threads import chunks, parallel_map, parallel_sum
from fastagg._utils.types import FloatArray, IndexArray, Matrix
from fastagg._utils.validation import require_finite

_SAMPLED_BAGS = 2**14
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
    rounding: FloatArray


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
        return Census(
            len(self.X), self.bags.n_bags, *sums, typical, deviations, rounding_errors(self.X)
        )

    def require_finite(self) -> None:
        require_finite(self.X, "X")

    def gram(self, objective: Objective, theta: FloatArray, basis: FloatArray | None) -> FloatArray:
        """The Gram matrix of the tiles, in `basis` if given, with the deviance in its corner."""
        terms, tiles = self._terms(objective, theta)

        def task(tile: slice) -> FloatArray:
            rows, deviance = terms(tile)
            if basis is not None:
                rows = np.column_stack([rows[:, :-1] @ basis, rows[:, -1]])
            gram = gram_of(rows)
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
            slopes, means = self.mean_predictions(objective, theta, tile)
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
        terms, tiles = self._terms(objective, theta, scores=True)
        sums = None
        if objective.loss == "instance" and not self._singletons:
            # These errors describe a biased fit, and are not worth a second full pass over X.
            shift = max(0, (self.bags.n_bags // _SAMPLED_BAGS).bit_length() - 1)
            sums = self._bag_sums(objective.origin, self.labels, theta, objective.family, shift)
            sums *= np.sqrt(self.bags.n_bags / len(sums))
            tiles = _tiles(sums)

        def task(tile: slice) -> FloatArray:
            scores = terms(tile)[0] if sums is None else sums[tile]
            if basis is None:
                return gram_of(scores)[: len(theta), : len(theta)]
            return gram_of(scores[:, : len(theta)] @ basis)

        return parallel_sum(np.errstate(all="ignore")(task), tiles, self.threads)

    def centroids(self, origin: FloatArray) -> FloatArray:
        """Each bag's mean row, less `origin`."""
        if self._centroids is None or not np.array_equal(self._centroids[0], origin):
            shares = 1 / self.bags.sizes
            self._centroids = origin, self._bag_sums(origin, shares, np.empty(0), "gaussian")
        return self._centroids[1]

    def _bag_sums(
        self, origin: FloatArray, by_bag: FloatArray, theta: FloatArray, family: str, shift: int = 0
    ) -> FloatArray:
        """`losses.add_to_bags` for all rows, with a range of the bags on each thread."""
        n_bags, code = -(-self.bags.n_bags >> shift), FAMILIES.index(family)
        sums = aligned_zeros(n_bags, max(len(origin), len(theta)), np.float64)

        def add(rows: FloatArray, ids: IndexArray, bags: slice) -> None:
            mine = np.empty(len(ids), np.int64)
            losses.add_to_bags(
                rows, ids, bags.start, shift, origin, by_bag, theta, code, sums[bags], mine
            )

        shares = chunks(n_bags, -(-n_bags // min(self.threads, 1 + self.X.size // 2**18)))
        for rows in chunks(len(self.X), 1 + 2 ** (25 if self._is_native else 19) // len(origin)):
            parallel_map(
                partial(add, float_rows(self.X, rows), self.bags.ids[rows]), shares, self.threads
            )
        return sums

    def bag_tiles(self) -> list[slice]:
        """Slices of whole bags, with some thousands of rows each."""
        self.bags._order  # noqa: B018 - Worked out once, before threads ask for it.
        starts = [rows.start for rows in _tiles(self.X)]
        cuts = np.unique(np.searchsorted(self.bags._bounds, [*starts, len(self.X)]))
        return [slice(start, stop) for start, stop in pairwise(cuts.tolist())]

    def mean_predictions(
        self, objective: Objective, theta: FloatArray, tile: slice
    ) -> tuple[FloatArray, FloatArray]:
        """The `slopes` and `means` of `losses.mean_predictions`, for the bags in `tile`."""
        X, bounds, sizes = self.X, self.bags._bounds, self.bags.sizes[tile]
        order = self.bags._order[bounds[tile.start] : bounds[tile.stop]]
        if not self._is_native:
            X, order = float_rows(X, order), np.arange(len(order))
        slopes, means = np.zeros((len(sizes), len(theta))), np.empty((len(sizes), 2))
        family = FAMILIES.index(objective.family)
        losses.mean_predictions(X, order, sizes, objective.origin, theta, family, slopes, means)
        return slopes, means

    @property
    def _is_native(self) -> bool:
        """Whether kernels can read X as it is."""
        return self.X.dtype == np.float64 and self.X.flags.c_contiguous and self.X.flags.aligned

    @property
    def _singletons(self) -> bool:
        return self.bags.n_bags == len(self.X)

    def _terms(
        self, objective: Objective, theta: FloatArray, scores: bool = False
    ) -> tuple[_Terms, list[slice]]:
        """A function from a slice of the loss's terms to their tile and deviance; the slices.

        `scores` is as in `losses.row_terms`.
        """
        bags, origin, family = self.bags, objective.origin, FAMILIES.index(objective.family)
        by_row = objective.loss == "instance" or self._singletons

        def weights(tile: slice) -> FloatArray:
            if objective.by_size and not by_row:
                return bags.sizes[tile].astype(np.float64)
            return np.ones(tile.stop - tile.start)

        def of_mean_predictions(tile: slice) -> tuple[FloatArray, float]:
            slopes, means = self.mean_predictions(objective, theta, tile)
            (mean, rest), labels, weight = means.T, self.labels[tile], weights(tile)
            residuals, terms = labels - mean, mean - labels * np.log(mean)
            if family == losses.BINOMIAL:
                residuals = labels * rest - (1 - labels) * mean
                terms = -labels * np.log(mean) - (1 - labels) * np.log(rest)
            rows, precision = np.column_stack([slopes, residuals]), weight / (mean * rest)
            rows *= (precision * residuals if scores else np.sqrt(precision))[:, None]
            return rows, 2 * float(weight @ terms)

        if objective.averages_predictions and not by_row:
            return of_mean_predictions, self.bag_tiles()
        design = self.X if by_row else self.centroids(origin)
        offset = origin if by_row else np.zeros_like(origin)

        def of_rows(tile: slice) -> tuple[FloatArray, float]:
            labels = self.labels[bags.ids[tile] if by_row else tile]
            rows, features = np.empty((len(labels), len(theta) + 1)), float_rows(design, tile)
            return rows, losses.row_terms(
                features, offset, labels, weights(tile), theta, family, scores, rows
            )

        return of_rows, _tiles(design)


def _tiles(matrix: Matrix) -> list[slice]:
    """Slices of rows, long enough that threads seldom meet at Python's lock."""
    return chunks(len(matrix), max(256, min(2**14, 3 * 2**16 // matrix.shape[1])))


def stacked(blocks: Iterable[FloatArray]) -> FloatArray:
    """The R of the QR factorisation of `blocks`, set one above another."""
    triangle: Any = None
    for block in blocks:
        triangle = np.linalg.qr(block if triangle is None else np.vstack([triangle, block]), "r")
    return triangle
