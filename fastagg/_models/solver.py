"""Least squares, and GLMs, over the parts of a release.

The first pass finds a basis in which the Hessian is the identity and which leaves out whatever the
data cannot determine. That pass solves a linear model. A GLM takes its steps in the same basis.
"""

from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller

import numpy as np

from fastagg._models.descent import FLAT, Quadratic, Watch, descend
from fastagg._models.passes import stacked
from fastagg._models.problem import Problem
from fastagg._utils.types import FloatArray, IndexArray

_GRAM_CONDITION = 1e6  # Up to here the normal equations keep ten digits.
_RANK_TOLERANCE = 3e-13


@dataclass(frozen=True)
class Solution:
    theta: FloatArray
    basis: FloatArray
    """A column for each direction that the data determines."""
    inverse_hessian: FloatArray
    """In that basis."""
    in_basis: bool
    """Whether products must be taken in that basis to keep their digits."""
    undetermined: IndexArray
    """The parameters that take part in a linear dependence."""
    divergent: IndexArray
    """The parameters along which the loss falls for ever."""
    converged: bool


class Solver:
    """Minimises a problem's loss plus `penalties @ coef**2`."""

    def __init__(self, problem: Problem, penalties: FloatArray) -> None:
        self.parts, self.objective, self.start = problem.parts, problem.objective, problem.start
        self.problem = problem
        self.penalties = np.append(penalties, 0.0)[: len(self.start)]
        self.bounded, weight, columns = problem.is_bounded, problem.weight, problem.columns
        self.curvature = weight * problem.variance
        bag_size = problem.n_rows / problem.n_bags
        self.bag_size, self.leverage = bag_size, bag_size * (weight / self.curvature) ** 0.5
        # A column of centroids that is all rounding error must not be scaled up to look real.
        self.floors = np.append(columns.deviations, 1.0)[: len(self.start)] * self.curvature**0.5
        self.rounding = np.append(columns.rounding, 0.0)[: len(self.start)] * self.curvature**0.5

    @cached_property
    def first_step(self) -> FloatArray:
        """Newton's from the start, in `basis`, which it sets."""
        gram = self._sum("gram", self.start, None)
        first = self._by_normal_equations(gram)
        self.in_basis, self._deviance = first is None, gram[-1, -1]
        self.basis, step, self._undetermined = first or self._by_qr()
        return step

    def solve(self, is_hopeful: Watch | None = None) -> Solution:
        step, undetermined = self.first_step, self._undetermined
        none, hessian = np.empty(0, np.int64), np.eye(len(step))
        if self.objective.is_linear or not len(step):
            theta = self.start + self.basis @ step
            return Solution(theta, self.basis, hessian, self.in_basis, undetermined, none, True)

        first_model = Quadratic(self._deviance, step, hessian, hessian)
        is_plain = not self.objective.averages_predictions or self.bag_size == 1
        convex = is_plain and self.objective.family.is_canonical
        point, hessian, converged = descend(
            self._quadratic, first_model, self._trust_whitener(), self.curvature, convex, is_hopeful
        )
        theta = self.start + self.basis @ point
        values, vectors = np.linalg.eigh(hessian)
        flat = vectors[:, values < FLAT]
        divergent = none
        if flat.size and not (self.penalties.any() and self.bounded and converged):
            parts = np.abs(self.basis @ flat * self.scales[:, None])
            divergent = np.flatnonzero((parts > 0.05 * parts.max(axis=0)).any(axis=1))
        inverse = (vectors / np.maximum(values, 1e-100)) @ vectors.T
        converged = converged and not len(divergent)
        return Solution(
            theta, self.basis, inverse, self.in_basis, undetermined, divergent, converged
        )

    @property
    def degrees_of_freedom(self) -> float:
        """After `solve`, the trace of the first step's hat matrix: the rank, less any shrinkage."""
        shrinkage = np.sum((self.basis * np.sqrt(self.penalties)[:, None]) ** 2)
        return self.basis.shape[1] - float(shrinkage)

    def _sum(self, method: str, theta: FloatArray, basis: FloatArray | None) -> FloatArray:
        return np.sum(list(self.parts(methodcaller(method, self.objective, theta, basis))), axis=0)

    def _by_normal_equations(
        self, gram: FloatArray
    ) -> tuple[FloatArray, FloatArray, IndexArray] | None:
        """The basis, the first step in it, and the undetermined parameters; None if unsafe."""
        if not np.isfinite(gram[:-1]).all():
            list(self.parts(lambda part: part.design.require_finite()))
            return None
        hessian = gram[:-1, :-1] + np.diag(self.penalties)
        self.scales = np.maximum(np.sqrt(hessian.diagonal()), self.floors)
        if not 1e-100 < self.scales.min() <= self.scales.max() < 1e100:
            return None
        values, vectors = np.linalg.eigh(hessian / np.outer(self.scales, self.scales))
        rounding = (self.rounding / self.scales).max()
        if values[0] <= max(max(values[-1], 1.0) / _GRAM_CONDITION, rounding**2):
            return None
        basis = vectors / np.sqrt(values) / self.scales[:, None]
        return basis, basis.T @ gram[:-1, -1], np.empty(0, np.int64)

    def _by_qr(self) -> tuple[FloatArray, FloatArray, IndexArray]:
        triangle = stacked(self.parts(methodcaller("triangle", self.objective, self.start)))
        ridge = np.diag(np.sqrt(np.append(self.penalties, 0.0)))
        system = np.vstack([triangle, ridge])
        norms = np.hypot.reduce(system[:, :-1], axis=0)
        scales = np.maximum(norms, self.floors)
        constant = np.flatnonzero(scales <= self.rounding)
        system[:, constant], norms[constant], scales[constant] = 0.0, 0.0, 1.0
        self.scales = scales
        left, singular, right = np.linalg.svd(system[:, :-1] / scales, full_matrices=False)
        rank = np.count_nonzero(singular > _RANK_TOLERANCE * max(singular[0], 1.0))
        basis, null = right[:rank].T / singular[:rank] / scales[:, None], right[rank:].T
        step, dependent = left[:, :rank].T @ system[:, -1], np.linalg.norm(null, axis=1) > 1e-7
        basis = self._least_norm(basis, null * dependent[:, None], scales)

        # A unit step in the basis moves the predictors by 1. Leave out the directions in which
        # rounding could do that alone. Bags average it away as much as they do the column itself.
        rounding = self.rounding * (norms / scales)
        _, errors, axes = np.linalg.svd(basis * rounding[:, None], full_matrices=False)
        determined, scales = errors < 1, np.maximum(scales, 30 * rounding)
        if determined.all():
            return basis, step, np.flatnonzero(dependent)
        null = basis @ axes[~determined].T / errors[~determined] * scales[:, None]
        rounded_away = np.linalg.norm(null, axis=1) > 1
        basis = self._least_norm(basis @ axes[determined].T, null * rounded_away[:, None], scales)
        return basis, axes[determined] @ step, np.flatnonzero(dependent | rounded_away)

    def _least_norm(self, basis: FloatArray, null: FloatArray, scales: FloatArray) -> FloatArray:
        """`basis`, slid along `null / scales` to the least norm of the coefficients."""
        if not null.size:
            return basis
        n_coef = len(self.objective.origin)
        null = _separated(null) / scales[:, None]
        null /= np.abs(null[:n_coef]).max(axis=0)
        return basis - null @ np.linalg.lstsq(null[:n_coef], basis[:n_coef], rcond=None)[0]

    def _quadratic(self, point: FloatArray, exact: bool) -> Quadratic:
        """The penalised loss about a point, which like the result is in the basis."""
        basis, theta = self.basis, self.start + self.basis @ point
        method, ridge = "gram_and_correction" if exact else "gram", self.penalties * theta
        with np.errstate(all="ignore"):
            sums = self._sum(method, theta, basis if self.in_basis else None)
            gram, correction = sums if exact else (sums, np.zeros_like(sums))
            descent, fisher, correction = gram[:-1, -1], gram[:-1, :-1], correction[:-1, :-1]
            if not self.in_basis:
                descent = basis.T @ descent
                fisher = basis.T @ fisher @ basis
                correction = basis.T @ correction @ basis
            fisher = fisher + (basis.T * self.penalties) @ basis
            value = gram[-1, -1] + ridge @ theta if np.isfinite(sums).all() else np.inf
            return Quadratic(value, descent - basis.T @ ridge, fisher + correction, fisher)

    def _trust_whitener(self) -> FloatArray:
        """Maps a unit ball onto steps that move no row's predictor by much more than 1."""
        origin = self.objective.origin
        reaches = self.parts(lambda part: part.design.reach(origin))
        reach = np.append(np.max(list(reaches), axis=0), 1.0)[: len(self.basis)]
        _, lengths, axes = np.linalg.svd(self.basis * reach[:, None], full_matrices=False)
        # Columns that nearly cancel look long, but no row can outweigh its whole bag.
        # A column that only the penalty determines moves no row, and has no length at all.
        return axes.T / np.clip(lengths, 1e-3 / np.sqrt(self.curvature), self.leverage)


def _separated(null: FloatArray) -> FloatArray:
    """The same space by Gauss-Jordan elimination, so unrelated dependences share no vector.

    Mixed vectors would lose the smaller one's digits once columns are back in their own units.
    """
    null = null.copy()
    for column in range(null.shape[1]):
        pivot = np.abs(null[:, column]).argmax()
        vector = null[:, column] / null[pivot, column]
        null -= np.outer(vector, null[pivot])
        null[:, column] = vector
    return np.where(np.abs(null) > 1e-11, null, 0.0)
