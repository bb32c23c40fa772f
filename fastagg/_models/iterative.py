"""L-BFGS, for fits with too many parameters for a matrix of their pairs.

It minimises loss + ½ Σⱼ penaltiesⱼ θⱼ² in coordinates where the columns are centred and Fisher's
matrix has a unit diagonal. A step is one pass, at a cost for each stored value.
"""

from collections.abc import Callable
from operator import methodcaller

import numpy as np

from fastagg._models.passes import Objective, Parts
from fastagg._utils.types import FloatArray

_MEMORY = 12
_MOST_STEPS = 1000
_TOLERANCE = 1e-12  # Of the loss's scale: the gain that a step must promise.
_SEARCH_TOLERANCE = 1e-7
_PENALTY_STEP = 10**0.5


class IterativeSolver:
    def __init__(self, parts: Parts, objective: Objective, start: FloatArray) -> None:
        self.parts, self.objective, self.start = parts, objective, start
        diagonal, crossed = self._sum("curvatures", start)
        self.curvature = float(diagonal[-1])
        self.means = crossed[:-1] / self.curvature * objective.intercept
        self.variances = diagonal[:-1] - self.means * crossed[:-1]
        self.variances[self.variances < 1e-12 * diagonal[:-1]] = 0.0
        is_linear = objective.family == "gaussian"
        self.scale = self._sum("gradient", start, False)[-1] if is_linear else self.curvature

    def solve(
        self, penalties: FloatArray, start: FloatArray | None = None, holds_out: bool = False
    ) -> tuple[FloatArray, bool]:
        """The parameters, and whether they converged. `penalties` is for the coefficients."""
        start, n_coef = self.start if start is None else start, len(penalties)
        roots = np.sqrt(np.append(self.variances + penalties, self.curvature))[: len(start)]
        steps = np.divide(1.0, roots, out=np.zeros_like(roots), where=roots > 0)

        def parameters(point: FloatArray) -> FloatArray:
            move = point * steps
            move[n_coef:] -= self.means @ move[:n_coef]
            return start + move

        def evaluate(point: FloatArray) -> tuple[float, FloatArray]:
            theta = parameters(point)
            sums, ridge = self._sum("gradient", theta, holds_out), penalties * theta[:n_coef]
            sums[:n_coef] += ridge - self.means * sums[n_coef:-1].sum()
            return sums[-1] + ridge @ theta[:n_coef] / 2, sums[:-1] * steps

        tolerance = self.scale * (_SEARCH_TOLERANCE if holds_out else _TOLERANCE)
        with np.errstate(all="ignore"):
            point, converged = minimise(evaluate, len(start), tolerance)
        return parameters(point), converged

    def search(self, unit_penalties: FloatArray) -> tuple[float, FloatArray]:
        """The multiple of `unit_penalties` that best predicts held-out bags, and the fit there.

        It comes down from a strong penalty, each fit starting at the last, until two fail to gain.
        """
        used = (self.variances > 0) & (unit_penalties > 0)
        strengths = self.variances[used] / unit_penalties[used]
        typical = np.quantile(strengths, 0.9) if used.any() else 1.0
        alpha = _PENALTY_STEP ** np.ceil(np.log(30 * typical) / np.log(_PENALTY_STEP))
        theta, best, misses = self.start, (np.inf, alpha, self.start), 0
        for _ in range(24):
            theta = self.solve(alpha * unit_penalties, theta, holds_out=True)[0]
            loss = float(self._sum("held_out_loss", theta))
            has_gained = loss < best[0] - _SEARCH_TOLERANCE * self.scale
            best, misses = ((loss, alpha, theta), 0) if has_gained else (best, misses + 1)
            if misses == 2:
                break
            alpha /= _PENALTY_STEP
        return float(best[1]), best[2]

    def _sum(self, method: str, theta: FloatArray, *more: bool) -> FloatArray:
        return np.asarray(sum(self.parts(methodcaller(method, self.objective, theta, *more))))


def minimise(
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
