"""Softmax regression: the class loss plus a ridge on each class's coefficients about their mean.

Least squares on the same bags gives coordinates in which the features are white. In those, a few
parameters are found by Newton's method in a trust region, and many by L-BFGS.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastagg._models.class_loss import require_shares
from fastagg._models.class_passes import N_FOLDS, ClassPasses
from fastagg._models.descent import Quadratic, descend
from fastagg._models.iterative import IterativeSolver, minimise
from fastagg._models.passes import Part, Parts, fingerprint
from fastagg._models.problem import Problem, Provenance, Settings
from fastagg._models.solver import Solution, Solver
from fastagg._utils.errors import InputError
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray

_MOST_PARAMETERS = 20_000_000
_MOST_BAGS_FOR_ALL_FOLDS = 1000
_ABSENT = -40.0  # The raw score of a class that no bag has.
_FLAT = 1e-6


class SoftmaxFit(NamedTuple):
    theta: FloatArray
    """(d + intercept, C), as differences from the first class that any bag has."""
    stderr: FloatArray
    converged: bool
    solution: Solution | None
    """Which features are undetermined or diverge, if they are few enough to tell."""


class _Coordinates(NamedTuple):
    """A linear map from a point to a move of θ, and its transpose."""

    move: Callable[[FloatArray], FloatArray]
    slope: Callable[[FloatArray], FloatArray]
    shape: tuple[int, int]


class SoftmaxSolver:
    def __init__(
        self, parts: Parts, settings: Settings, provenance: Provenance, units: FloatArray | None
    ) -> None:
        self.parts, self.units = parts, units
        problem = Problem.of(partial(_unlabelled, parts), replace(settings, family="gaussian"))
        found = list(parts(partial(_tally, problem.objective.by_size)))
        sums, highest, strays, digests = zip(*found, strict=True)
        self.problem = replace(problem, fingerprint=sum(digests) % 2**64)
        shares, is_private = np.sum(sums, axis=0) / problem.weight, provenance.privacy is not None
        require_shares(shares, is_private)
        self.n_classes, self.is_present = len(shares), np.max(highest, axis=0) > 0
        if is_private or not settings.intercept:
            self.is_present[:] = True
        stray = 0.0 if is_private else 2 * sum(strays) / problem.n_bags
        self.passes = ClassPasses(
            problem.objective, provenance, np.flatnonzero(self.is_present), stray
        )
        shares = np.where(shares > 0, shares, 1e-3 / self.n_classes)[self.is_present]
        self.shares = shares / shares.sum() if settings.intercept else shares * 0 + 1 / len(shares)
        if problem.objective.n_parameters * len(shares) > _MOST_PARAMETERS:
            raise InputError(
                f"{len(shares)} classes on {len(problem.objective.origin):,} columns take more "
                f"than {_MOST_PARAMETERS:,} parameters. Drop columns, or use `learner=trees`."
            )
        self.start = np.zeros((problem.objective.n_parameters, len(shares)))
        self.start[len(problem.objective.origin) :] = np.log(self.shares)
        self.is_direct = self.start.size - len(self.start) <= thresholds().most_direct_softmax

    @property
    def is_underdetermined(self) -> bool:
        """Whether some level is too rare for a coefficient in each class."""
        problem = self.problem
        if problem.counts is None or problem.n_sparse < 20:
            return False
        rarest = problem.counts[problem.counts > 0].min(initial=problem.n_rows)
        return problem.is_underdetermined or bool(rarest * self.shares.min() < 10)

    def solve(self, alpha: float, start: FloatArray | None = None) -> SoftmaxFit:
        stderr, solution = np.full(self.start.shape, np.nan), None
        theta, converged = self.start if start is None else start, True
        if len(self.shares) > 1 and self.is_direct:
            theta, stderr, solution = self._by_newton(alpha, theta)
            converged = solution.converged
        elif len(self.shares) > 1:
            coordinates, solution = self._coordinates(alpha)
            theta, converged = self._by_lbfgs(self.passes, alpha, coordinates, theta, 1e-12)
        whole, errors = np.zeros((2, len(theta), self.n_classes))
        whole[len(self.problem.objective.origin) :], errors[:] = _ABSENT, np.nan
        whole[:, self.is_present], errors[:, self.is_present] = theta - theta[:, :1], stderr
        return SoftmaxFit(whole, errors, converged, solution)

    def search(self) -> tuple[float, FloatArray]:
        """The alpha that best predicts held-out bags, coming down until two fail to gain."""
        problem = self.problem
        if problem.n_bags < 2 * N_FOLDS:
            raise InputError("`alpha=auto` needs at least 10 bags to hold some out. Give a number.")
        spreads = problem.columns.deviations / (1.0 if self.units is None else self.units)
        largest = spreads.max() ** 2 / len(self.shares) or 1.0
        n_folds = N_FOLDS if problem.n_bags <= _MOST_BAGS_FOR_ALL_FOLDS else 1
        folds = [replace(self.passes, fold=fold) for fold in range(n_folds)]
        thetas, best, misses = [self.start] * n_folds, (np.inf, 1.0, self.start), 0
        for alpha in 10 ** (np.ceil(np.log10(largest)) - np.arange(24) / 2):
            coordinates = self._coordinates(alpha)[0]
            thetas = [
                self._by_lbfgs(fold, alpha, coordinates, theta, 1e-6)[0]
                for fold, theta in zip(folds, thetas, strict=True)
            ]
            loss = sum(
                float(self._sum(fold.held_out_loss, theta))
                for fold, theta in zip(folds, thetas, strict=True)
            )
            has_gained = loss < best[0] - 1e-6 * problem.weight
            best, misses = ((loss, alpha, thetas[0]), 0) if has_gained else (best, misses + 1)
            if misses == 2:
                break
        return float(best[1]), best[2]

    def _sum(self, method: Callable[..., FloatArray], *arguments: Any) -> FloatArray:
        return np.asarray(sum(self.parts(partial(method, *arguments))))

    def _penalties(self, alpha: float) -> FloatArray:
        return np.append(self.problem.penalties(alpha, self.units), 0.0)[: len(self.start)]

    def _loss(self, passes: ClassPasses, theta: FloatArray, alpha: float) -> tuple[float, Any]:
        """Half the penalised deviance, and its gradient."""
        sums, centred = self._sum(passes.gradient, theta), theta - theta.mean(axis=1)[:, None]
        ridge = self._penalties(alpha)[:, None] * centred
        return sums[-1] + np.sum(ridge * centred) / 2, sums[:-1].reshape(theta.shape) + ridge

    def _least_squares(self, alpha: float) -> tuple[Solver, Solution]:
        """With the penalty as it weighs on a class of the mean share."""
        solver = Solver(self.problem, self.problem.penalties(alpha * len(self.shares), self.units))
        return solver, solver.solve()

    def _coordinates(self, alpha: float) -> tuple[_Coordinates, Solution | None]:
        """In which Fisher's matrix at the start is about the identity."""
        problem, shares, penalties = self.problem, self.shares, self._penalties(alpha)
        if not problem.is_wide:
            solution = self._least_squares(alpha)[1]
            shrunk, axes = np.linalg.eigh((solution.basis.T * penalties) @ solution.basis)
            basis, kept = solution.basis @ axes, np.maximum(1 - shrunk * len(shares), 0)
            steps = (kept[:, None] * shares + shrunk[:, None]) ** -0.5
            maps = (lambda u: basis @ (u * steps)), (lambda g: basis.T @ g * steps)
            return _Coordinates(*maps, steps.shape), solution
        linear = IterativeSolver(problem.parts, problem.objective, problem.start)
        variances = np.append(linear.variances, linear.curvature)[: len(penalties)]
        roots = np.sqrt(variances[:, None] * shares + penalties[:, None])
        steps, means = np.divide(1, roots, out=np.zeros_like(roots), where=roots > 0), linear.means

        def move(point: FloatArray) -> FloatArray:
            moved = point * steps
            moved[len(means) :] -= means @ moved[: len(means)]
            return moved

        def slope(gradient: FloatArray) -> FloatArray:
            gradient[: len(means)] -= np.outer(means, gradient[len(means) :].sum(axis=0))
            return gradient * steps

        return _Coordinates(move, slope, steps.shape), None

    def _by_lbfgs(
        self,
        passes: ClassPasses,
        alpha: float,
        coordinates: _Coordinates,
        start: FloatArray,
        tolerance: float,
    ) -> tuple[FloatArray, bool]:
        move, slope, shape = coordinates

        def evaluate(point: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = self._loss(passes, start + move(point.reshape(shape)), alpha)
            return value, slope(gradient).ravel()

        with np.errstate(all="ignore"):
            size = shape[0] * shape[1]
            point, converged = minimise(evaluate, size, tolerance * self.problem.weight)
        return start + move(point.reshape(shape)), converged

    def _by_newton(
        self, alpha: float, start: FloatArray
    ) -> tuple[FloatArray, FloatArray, Solution]:
        problem, shares, (solver, solution) = self.problem, self.shares, self._least_squares(alpha)
        basis, rank = solution.basis, solution.basis.shape[1]
        if not rank:
            return start, np.full(start.shape, np.nan), solution
        # Adding one vector to every class changes nothing, so that direction is left out.
        variances, axes = np.linalg.eigh(np.diag(shares) - np.outer(shares, shares))
        roots = np.sqrt(variances[1:])
        contrasts = axes[:, 1:] / roots
        ridge = np.kron((basis.T * self._penalties(alpha)) @ basis, np.diag(roots**-2))
        widened = np.kron(np.eye(rank), contrasts)

        def at(point: FloatArray) -> FloatArray:
            return start + basis @ point.reshape(rank, -1) @ contrasts.T

        def squares(theta: FloatArray, kind: str) -> FloatArray:
            return widened.T @ self._sum(self.passes.squares, theta, basis, kind) @ widened

        @np.errstate(all="ignore")
        def evaluate(point: FloatArray, exact: bool) -> Quadratic:
            value, gradient = self._loss(self.passes, at(point), alpha)
            fisher, hessian = squares(at(point), "exact" if exact else "fisher") + ridge
            value = 2 * value if np.isfinite(value + hessian.sum()) else np.inf
            return Quadratic(value, -(basis.T @ gradient @ contrasts).ravel(), hessian, fisher)

        is_averaged = problem.objective.loss == "bag" and problem.n_bags < problem.n_rows
        is_noisy = self.passes.provenance.privacy is not None or self.passes.stray_noise > 0
        whitener = np.kron(solver._trust_whitener(), np.diag(roots))
        first = evaluate(np.zeros(len(ridge)), False)
        point, fisher, converged = descend(
            evaluate, first, whitener, problem.weight, not (is_averaged or is_noisy)
        )
        theta, (values, vectors) = at(point), np.linalg.eigh(fisher)

        def in_theta(moves: FloatArray) -> FloatArray:
            """Columns of points as (p, C, columns), against the first class."""
            moved = np.tensordot(basis, moves.reshape(rank, len(roots), -1), 1)
            return (contrasts - contrasts[0]) @ moved

        divergent = np.empty(0, np.int64)
        if values[0] < _FLAT and not (alpha and converged):
            sizes = (
                np.abs(in_theta(vectors[:, values < _FLAT])).max(axis=1) * solver.scales[:, None]
            )
            divergent = np.flatnonzero((sizes > 0.05 * sizes.max(axis=0)).any(axis=1))
        spreads, axes = np.linalg.eigh(squares(theta, "gradients"))
        inverse = (vectors / np.maximum(values, 1e-100)) @ vectors.T
        root = in_theta(inverse @ (axes * np.sqrt(np.maximum(spreads, 0))))
        if problem.objective.intercept:
            root[-1] -= np.tensordot(problem.objective.origin, root[:-1], 1)
        spare = problem.n_bags - rank
        stderr = (
            np.hypot.reduce(root, axis=2) * (problem.n_bags / spare if spare > 0 else np.nan) ** 0.5
        )
        converged = converged and not len(divergent)
        return theta, stderr, replace(solution, divergent=divergent, converged=converged)


def _unlabelled(parts: Parts, task: Callable[[Part], Any]) -> Any:
    """The same parts with one label a bag, 0, for what depends on the features alone."""
    return parts(partial(_without_labels, task))


def _without_labels(task: Callable[[Part], Any], part: Part) -> Any:
    part = copy(part)
    part.labels = np.zeros(part.bags.n_bags)
    return task(part)


def _tally(by_size: bool, part: Part) -> tuple[FloatArray, FloatArray, float, int]:
    """Each class's sum and largest share, the mean squares below 0, and the fingerprint."""
    bags, labels = part.bags, part.labels
    strays = float(np.sum(np.minimum(labels, 0) ** 2)) / labels.shape[1]
    digest = fingerprint(bags.keys, bags.sizes, labels)
    return bags._weights(by_size) @ labels, labels.max(axis=0), strays, digest
