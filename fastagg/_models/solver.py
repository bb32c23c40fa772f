"""Least squares, and Fisher scoring with a line search, over the parts of a release.

The first pass finds a basis in which the Hessian is the identity and which leaves out whatever the
data cannot determine. That pass solves a linear model. A GLM takes its steps in the same basis.
"""

import math
from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from fastagg._models.families import FAMILY
from fastagg._models.passes import Objective, Parts, stacked
from fastagg._types import FloatArray, IndexArray

_GRAM_CONDITION = 1e6  # Up to here the normal equations keep ten digits.
_RANK_TOLERANCE = 3e-13
_MOST_STEPS = 300
_LONGEST_STEP = 8.0  # In the root mean square change of the linear predictor.
_FLAT = 1e-6  # Curvature that has fallen to this share of the start's means separation.


@dataclass(frozen=True)
class Solution:
    theta: FloatArray
    basis: FloatArray
    """A column for each direction that the data determines."""
    inverse_hessian: FloatArray
    """In that basis."""
    careful: bool
    """Whether products must be taken in that basis to keep their digits."""
    undetermined: IndexArray
    """The parameters that take part in a linear dependence."""
    runaway: IndexArray
    """The parameters along which the loss falls for ever."""
    converged: bool


class Solver:
    """Minimises an objective plus `penalties @ theta**2`, where its terms weigh `weight` in all."""

    def __init__(
        self,
        parts: Parts,
        objective: Objective,
        penalties: FloatArray,
        weight: float,
        mean_label: float,
        deviations: FloatArray,
    ) -> None:
        self.parts, self.objective, self.penalties = parts, objective, penalties
        family, self.start = FAMILY[objective.family], np.zeros(objective.n_parameters)
        low, high = family.limits
        self.bounded = low < mean_label < high or not objective.intercept
        if objective.intercept:
            inside = mean_label if self.bounded else np.clip(mean_label, low + 1e-3, high - 1e-3)
            self.start[-1] = family.link(inside)
        self.curvature = weight * float(family.variance(family.mean(self.start[-1])))
        # A column of centroids that is all rounding error must not be scaled up to look real.
        self.floors = np.append(deviations, 1.0)[: len(self.start)] * np.sqrt(self.curvature)

    def solve(self) -> Solution:
        gram = self._sum("gram", self.start, None)
        first = self._by_normal_equations(gram)
        self.careful = first is None
        self.basis, step, undetermined = first or self._by_qr()
        none, hessian = np.empty(0, np.int64), np.eye(len(step))
        if self.objective.family == "gaussian" or not len(step):
            theta = self.start + self.basis @ step
            return Solution(theta, self.basis, hessian, self.careful, undetermined, none, True)

        theta, hessian, converged = self._descend(gram[-1, -1], step)
        values, vectors = np.linalg.eigh(hessian)
        flat = vectors[:, values < _FLAT]
        runaway = none
        if flat.size and not (self.penalties.any() and self.bounded and converged):
            parts = np.abs(self.basis @ flat * self.scales[:, None])
            runaway = np.flatnonzero((parts > 0.05 * parts.max(axis=0)).any(axis=1))
        inverse = (vectors / np.maximum(values, 1e-100)) @ vectors.T
        converged = converged and not len(runaway)
        return Solution(theta, self.basis, inverse, self.careful, undetermined, runaway, converged)

    def sandwich(self, solution: Solution) -> FloatArray:
        """A root of the parameters' covariance, from the spread of the bags' gradients."""
        basis = solution.basis
        with np.errstate(all="ignore"):
            filling = self._sum("score_gram", solution.theta, basis if self.careful else None)
            filling = filling if self.careful else basis.T @ filling @ basis
        if not np.isfinite(filling).all():
            return np.full_like(basis, np.nan)
        values, vectors = np.linalg.eigh(filling)
        return basis @ solution.inverse_hessian @ (vectors * np.sqrt(np.maximum(values, 0)))

    def _sum(self, method: str, theta: FloatArray, basis: FloatArray | None) -> FloatArray:
        return np.sum(list(self.parts(methodcaller(method, self.objective, theta, basis))), axis=0)

    def _by_normal_equations(
        self, gram: FloatArray
    ) -> tuple[FloatArray, FloatArray, IndexArray] | None:
        """The basis, the first step in it, and the undetermined parameters; None if unsafe."""
        if not np.isfinite(gram[:-1]).all():
            list(self.parts(methodcaller("require_finite")))
            return None
        hessian = gram[:-1, :-1] + np.diag(self.penalties)
        self.scales = np.maximum(np.sqrt(hessian.diagonal()), self.floors)
        if not 1e-100 < self.scales.min() <= self.scales.max() < 1e100:
            return None
        values, vectors = np.linalg.eigh(hessian / np.outer(self.scales, self.scales))
        if values[0] * _GRAM_CONDITION <= max(values[-1], 1.0):
            return None
        basis = vectors / np.sqrt(values) / self.scales[:, None]
        return basis, basis.T @ gram[:-1, -1], np.empty(0, np.int64)

    def _by_qr(self) -> tuple[FloatArray, FloatArray, IndexArray]:
        triangle = stacked(self.parts(methodcaller("triangle", self.objective, self.start)))
        ridge = np.diag(np.sqrt(np.append(self.penalties, 0.0)))
        system = np.vstack([triangle, ridge])
        scales = np.maximum(np.hypot.reduce(system[:, :-1], axis=0), self.floors)
        self.scales = scales = np.where(scales > 0, scales, 1.0)
        left, singular, right = np.linalg.svd(system[:, :-1] / scales, full_matrices=False)
        rank = np.count_nonzero(singular > _RANK_TOLERANCE * max(singular[0], 1.0))
        basis, null = right[:rank].T / singular[:rank] / scales[:, None], right[rank:].T
        involved = np.linalg.norm(null, axis=1) > 1e-7
        if involved.any():
            # Slide along the null space to the least norm of the coefficients in their own units.
            n_coef = len(self.objective.origin)
            null = _separated(null * involved[:, None]) / scales[:, None]
            null /= np.abs(null[:n_coef]).max(axis=0)
            basis -= null @ np.linalg.lstsq(null[:n_coef], basis[:n_coef])[0]
        return basis, left[:, :rank].T @ system[:, -1], np.flatnonzero(involved)

    def _quadratic(self, theta: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """The penalised loss at `theta`, and in the basis half its descent and its Hessian."""
        basis, pull = self.basis, self.penalties * theta
        with np.errstate(all="ignore"):
            gram = self._sum("gram", theta, basis if self.careful else None)
            descent, hessian = gram[:-1, -1], gram[:-1, :-1]
            if not self.careful:
                descent, hessian = basis.T @ descent, basis.T @ hessian @ basis
        value = gram[-1, -1] + pull @ theta if np.isfinite(gram).all() else np.inf
        return value, descent - basis.T @ pull, hessian + (basis.T * self.penalties) @ basis

    def _descend(self, value: float, step: FloatArray) -> tuple[FloatArray, FloatArray, bool]:
        """The last parameters, the Hessian there, and whether they are a minimum."""
        theta, descent, hessian = self.start, step, np.eye(len(step))
        # Newton's last step squares the error; Fisher scoring only divides it.
        linear = self.objective.averages_predictions
        tolerance = self.curvature * (1e-16 if linear else 1e-13)
        for _ in range(_MOST_STEPS):
            if descent @ step <= tolerance:
                return theta + self.basis @ step, hessian, True
            step = step * min(1.0, _LONGEST_STEP * math.sqrt(self.curvature / (step @ step)))
            for _ in range(40):
                trial = self._quadratic(theta + self.basis @ step)
                # Near the minimum the loss is all rounding, but its slope still shows overshoot.
                close = trial[0] <= value + 1e-12 * (abs(value) + self.curvature)
                if close and trial[1] @ step > -0.8 * (descent @ step):
                    break
                step = step / 2
            else:
                break
            theta, moved, last_descent = theta + self.basis @ step, step, descent
            value, descent, hessian = trial
            if np.linalg.eigvalsh(hessian)[0] < 1e-14 and not self.penalties.any():
                break
            model = _corrected(hessian, moved, last_descent - descent) if linear else hessian
            values, vectors = np.linalg.eigh(model)
            step = vectors @ (vectors.T @ descent / np.maximum(values, 1e-14))
        return theta, hessian, False


def _corrected(fisher: FloatArray, step: FloatArray, change: FloatArray) -> FloatArray:
    """Fisher's matrix with the curvature that the last step met (one BFGS update).

    Plain scoring crawls where bag labels lie far from their predictions, as under MIR.
    """
    expected = fisher @ step
    if not 0.05 * (step @ expected) < step @ change:
        return fisher
    met = np.outer(change, change) / (step @ change)
    return fisher + met - np.outer(expected, expected) / (step @ expected)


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
