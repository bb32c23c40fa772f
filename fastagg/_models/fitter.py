"""The one objective, a loss plus a ridge, as the choice of a penalty and the solvers see it.

θ has a row for each parameter and a column for each class, or one column if there are no classes.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from fastagg._models.descent import Watch
from fastagg._models.passes import Part, Parts
from fastagg._models.problem import Problem
from fastagg._models.solver import Solution
from fastagg._models.target import Target
from fastagg._utils.types import FloatArray


class Passes(Protocol):
    """The loss on one part."""

    def gradient(self, theta: FloatArray, part: Part) -> FloatArray:
        """Flattened, and then the loss itself."""

    def by_bag(self, theta: FloatArray, part: Part) -> FloatArray: ...


class Estimate(NamedTuple):
    theta: FloatArray
    alpha: float
    converged: bool
    root: FloatArray | None = None
    """R (p, C, r), such that R Rᵀ is θ's covariance, if the parameters are few enough."""
    solution: Solution | None = None
    """What the direct solver found of the features' rank."""
    freedom: float = 0.0
    """The number of parameters of one class, less what the penalty takes from them."""


class Step(NamedTuple):
    """A move from the start, in a basis in which Fisher's matrix there is the identity."""

    point: FloatArray
    """(r, C)."""
    basis: FloatArray | None
    """(p, r). None if only that matrix's diagonal is known."""


class Fitter(ABC):
    parts: Parts
    passes: Passes
    start: FloatArray
    """The constant model."""
    problem: Problem
    """The source of the features' geometry. For classes it is the least-squares problem."""
    curvatures: FloatArray
    """The loss's curvature in each column of θ, as a multiple of that of `problem`."""
    units: FloatArray | None

    @abstractmethod
    def solve(
        self, alpha: float, needs_errors: bool = True, is_hopeful: Watch | None = None
    ) -> Estimate: ...

    @abstractmethod
    def first_step(self) -> Step:
        """Newton's, with no penalty."""

    @abstractmethod
    def scatter(self) -> FloatArray:
        """The labels' squares about the start, in its variances, and how much of that is noise."""

    @property
    @abstractmethod
    def has_rare_levels(self) -> bool:
        """Whether counts alone show that a penalty is needed."""

    def geometry(self, parts: Parts) -> Parts:
        """Some of its parts, as `problem` has them."""
        return parts

    def to_train_on(self, target: Target) -> Target:
        """The target of any fit with a penalty. Held-out bags are judged by their own target."""
        return target

    def penalties(self, alpha: float) -> FloatArray:
        """For each row of θ."""
        return np.append(self.problem.penalties(alpha, self.units), 0.0)[: len(self.start)]

    def penalised(self, parts: Parts, alpha: float, theta: FloatArray) -> tuple[float, FloatArray]:
        """Half the penalised deviance, and its gradient. Classes are drawn towards their mean."""
        sums = np.asarray(sum(parts(partial(self.passes.gradient, theta))))
        centred = theta - theta.mean(axis=1)[:, None] if theta.shape[1] > 1 else theta
        ridge = self.penalties(alpha)[:, None] * centred
        return sums[-1] + np.sum(ridge * centred) / 2, sums[:-1].reshape(theta.shape) + ridge
