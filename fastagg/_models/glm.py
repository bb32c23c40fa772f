"""The `Fitter` for one label: least squares, or a GLM."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np

from fastagg._models.block_passes import BlockPart
from fastagg._models.covariance import covariance_root
from fastagg._models.descent import Watch
from fastagg._models.fitter import Estimate, Fitter, Step
from fastagg._models.iterative import TOLERANCE, Axes, by_lbfgs
from fastagg._models.passes import Objective, Part
from fastagg._models.problem import Problem
from fastagg._models.solver import Solver
from fastagg._utils.types import FloatArray


@dataclass(frozen=True)
class _Passes:
    """The loss for L-BFGS, which is only ever run on a `BlockPart`."""

    objective: Objective

    def gradient(self, theta: FloatArray, part: Part) -> FloatArray:
        return cast(BlockPart, part).gradient(self.objective, theta.ravel())

    def by_bag(self, theta: FloatArray, part: Part) -> FloatArray:
        return cast(BlockPart, part).by_bag(self.objective, theta.ravel())


class GlmFitter(Fitter):
    def __init__(self, problem: Problem, units: FloatArray | None) -> None:
        self.problem, self.parts, self.units = problem, problem.parts, units
        self.passes, self.start = _Passes(problem.objective), problem.start[:, None]
        self.curvatures = np.ones(1)

    @property
    def has_rare_levels(self) -> bool:
        return self.problem.is_underdetermined

    def scatter(self) -> FloatArray:
        return self._scatter

    def first_step(self) -> Step:
        if not self.problem.is_wide:
            return Step(self._unpenalised.first_step[:, None], self._unpenalised.basis)
        gradient = self.penalised(self.parts, 0.0, self.start)[1]
        return Step(-self._axes.slope(gradient) * self._axes.steps(self.curvatures, 0.0), None)

    def solve(
        self, alpha: float, needs_errors: bool = True, is_hopeful: Watch | None = None
    ) -> Estimate:
        if not self.problem.is_wide:
            solver = self._solver(alpha) if alpha else self._unpenalised
            solution = solver.solve(is_hopeful)
            if not (needs_errors and (solution.converged or is_hopeful is None)):
                return Estimate(solution.theta[:, None], alpha, solution.converged)
            root, freedom = covariance_root(solver, solution), solver.degrees_of_freedom
            theta, root = solution.theta[:, None], root[:, None]
            return Estimate(theta, alpha, solution.converged, root, solution, freedom)
        start, scale = self.start, self._scale
        theta, converged = by_lbfgs(self, self.parts, self._axes, alpha, start, TOLERANCE * scale)
        return Estimate(theta, alpha, converged)

    def _solver(self, alpha: float) -> Solver:
        return Solver(self.problem, self.problem.penalties(alpha, self.units))

    @cached_property
    def _unpenalised(self) -> Solver:
        return self._solver(0.0)

    @cached_property
    def _axes(self) -> Axes:
        return Axes.of_columns(self.problem, self.parts, self.penalties(1.0))

    @cached_property
    def _scatter(self) -> FloatArray:
        objective = self.problem.objective
        level = self.problem.start[-1] * objective.intercept
        return np.asarray(sum(self.parts(partial(_scatter, objective, level))))

    @property
    def _scale(self) -> float:
        is_linear = self.problem.objective.is_linear
        return self._scatter[0] / 2 if is_linear else self.problem.weight * self.problem.variance


@np.errstate(all="ignore")
def _scatter(objective: Objective, level: float, part: Part) -> FloatArray:
    family, target = objective.family, part.target
    means = family.mean(level) * (1.0 if target.bag_exposure is None else target.bag_exposure)
    shifted = means + family.fitting_shift(target.row_noise)
    weights = target.weights(objective.by_size) / family.variance(shifted, 1 - means)
    noise = 0.0 if target.noise is None else weights @ target.noise
    return np.array([weights @ (target.labels - means) ** 2, noise])
