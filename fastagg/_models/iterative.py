"""L-BFGS, for many parameters and for paths of penalties. A step is one pass."""

from collections.abc import Callable
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from fastagg._models.fitter import Fitter
from fastagg._models.passes import Parts
from fastagg._models.problem import Problem
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray

_MEMORY = 12
_MOST_STEPS = 1000
TOLERANCE = 1e-12  # Of the loss's scale: the gain that a step must promise.


class Axes(NamedTuple):
    """Directions in θ in which Fisher's matrix at the start and the ridge are about diagonal."""

    move: Callable[[FloatArray], FloatArray]
    """From a step along each to a move of θ."""
    slope: Callable[[FloatArray], FloatArray]
    """Its transpose."""
    data: FloatArray
    """The loss's curvature along each."""
    ridge: FloatArray
    """The penalty's, at alpha = 1."""

    @classmethod
    def of_basis(cls, basis: FloatArray, penalties: FloatArray, alpha: float) -> "Axes":
        """From a basis in which Fisher's matrix plus `alpha * penalties` is the identity."""
        ridge, axes = np.linalg.eigh((basis.T * penalties) @ basis)
        turned, data = basis @ axes, np.maximum(1 - alpha * ridge, 0)
        return cls(turned.__matmul__, turned.T.__matmul__, data, np.maximum(ridge, 0))

    @classmethod
    def of_columns(cls, problem: Problem, parts: Parts, penalties: FloatArray) -> "Axes":
        """The centred columns themselves. It takes no matrix of their pairs."""
        objective = problem.objective
        diagonal, crossed = np.asarray(
            sum(parts(methodcaller("curvatures", objective, problem.start)))
        )
        if not np.isfinite(diagonal).all():
            list(parts(lambda part: part.design.require_finite()))
            raise InputError("X has values too large to square. Rescale its columns.")
        means = crossed[:-1] / diagonal[-1] * objective.intercept
        data, width = diagonal - np.append(means * crossed[:-1], 0.0), len(means)
        data[data < 1e-12 * diagonal] = 0.0

        def move(steps: FloatArray) -> FloatArray:
            return np.vstack([steps[:width], steps[width:] - means @ steps[:width]])

        def slope(gradient: FloatArray) -> FloatArray:
            centred = gradient[:width] - np.outer(means, gradient[width:].sum(axis=0))
            return np.vstack([centred, gradient[width:]])

        return cls(move, slope, data[: len(penalties)], penalties)

    def steps(self, curvatures: FloatArray, alpha: float) -> FloatArray:
        """Along each, for each column of θ, the step of curvature 1; 0 where there is none."""
        roots = np.sqrt(np.outer(self.data, curvatures) + alpha * self.ridge[:, None])
        return np.divide(1.0, roots, out=np.zeros_like(roots), where=roots > 0)


@np.errstate(all="ignore")
def by_lbfgs(
    fitter: Fitter, parts: Parts, axes: Axes, alpha: float, start: FloatArray, tolerance: float
) -> tuple[FloatArray, bool]:
    """The minimum on `parts`, and whether it converged. `tolerance` is in the loss's units."""
    steps = axes.steps(fitter.curvatures, alpha)

    def at(point: FloatArray) -> FloatArray:
        return start + axes.move(point.reshape(steps.shape) * steps)

    def evaluate(point: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = fitter.penalised(parts, alpha, at(point))
        return value, (axes.slope(gradient) * steps).ravel()

    point, converged = _minimise(evaluate, steps.size, tolerance)
    return at(point), converged


def _minimise(
    evaluate: Callable[[FloatArray], tuple[float, FloatArray]], size: int, tolerance: float
) -> tuple[FloatArray, bool]:
    """From 0, where the Hessian is about the identity: the last point, and convergence."""
    from scipy.optimize import minimize

    first, slope = evaluate(np.zeros(size))
    if (unit := float(np.linalg.norm(slope))) ** 2 <= tolerance:
        return -slope, True

    def scaled(point: FloatArray) -> tuple[float, FloatArray]:
        """In units where SciPy's first step, of length 1, is Newton's."""
        value, gradient = evaluate(unit * point) if point.any() else (first, slope)
        if not (value < first + unit**2 and np.isfinite(gradient).all()):
            return 1.0, point / (point @ point)  # A wall: its line search fails at an overflow.
        return (value - first) / unit**2, gradient / unit

    options = {"maxcor": _MEMORY, "maxiter": _MOST_STEPS, "maxls": 40, "gtol": 0.0}
    options["ftol"] = tolerance / unit**2 / 2
    found = minimize(scaled, np.zeros(size), jac=True, method="L-BFGS-B", options=options)
    return unit * found.x, bool(unit**2 * (found.jac @ found.jac) < 1e3 * tolerance)
