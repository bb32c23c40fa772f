"""The `Fitter` for classes: softmax regression.

Least squares on the same bags gives coordinates in which the features are white. In those, a few
parameters are found by Newton's method in a trust region, and many by L-BFGS.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastagg._models.class_loss import require_shares
from fastagg._models.class_passes import ClassPasses
from fastagg._models.covariance import widening
from fastagg._models.descent import FLAT, Quadratic, Watch, descend
from fastagg._models.fitter import Estimate, Fitter, Step
from fastagg._models.iterative import TOLERANCE, Axes, by_lbfgs
from fastagg._models.passes import Part, Parts, retargeted
from fastagg._models.problem import Problem, Settings
from fastagg._models.solver import Solution, Solver
from fastagg._models.target import Target
from fastagg._utils.errors import InputError
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray

_MOST_PARAMETERS = 20_000_000
_KEPT_NOISE = 0.03
_ABSENT = -40.0  # The raw score of a class that no bag has.


class ClassCensus(NamedTuple):
    """What the labels say of the classes before any fit."""

    parts: Parts
    """They know any noise that no guarantee declares, from the shares below 0."""
    problem: Problem
    """Least squares on the same bags."""
    present: IndexArray
    shares: FloatArray
    """The shares of the classes that are present."""
    n_classes: int
    floor: float | None
    """The chance of a class that is not present, if it is to have one."""

    @classmethod
    def of(cls, parts: Parts, settings: Settings, is_private: bool) -> "ClassCensus":
        plain = replace(settings, family="gaussian")
        problem = judged = Problem.of(retargeted(parts, _blank), plain)
        weighed = retargeted(parts, partial(_weighed, 4.0, 1.0))  # No share varies by more than ¼.
        if problem.mean_noise:
            judged = Problem.of(retargeted(weighed, _blank), plain)
        found = list(weighed(partial(_tally, problem.objective.by_size)))
        sums, highest, strays, digests = zip(*found, strict=True)
        shares = np.sum(sums, axis=0) / judged.weight
        require_shares(shares, is_private)
        if not is_private and (stray := 2 * sum(strays) / problem.n_bags):
            parts = retargeted(parts, partial(Target.with_noise, variance=stray))
            problem = judged = Problem.of(retargeted(parts, _blank), plain)
        is_present, floor = (
            (np.max(highest, axis=0) > 0) | is_private | (not settings.intercept),
            None,
        )
        may_miss = problem.mean_noise or problem.n_labelled < problem.n_rows
        if may_miss and settings.intercept and settings.alpha != 0:
            # Rare classes may not have been drawn, or be lost in the noise. They are possible.
            floor = min(judged.margin, 0.5 / len(shares))
            is_present = shares >= min(floor if problem.mean_noise else 1e-300, shares.max())
        present = np.flatnonzero(is_present)
        kept = np.where(shares > 0, shares, 1e-3 / len(shares))[present]
        kept = kept / kept.sum() if settings.intercept else np.full(len(kept), 1 / len(kept))
        problem = replace(problem, fingerprint=sum(digests) % 2**64)
        return cls(parts, problem, present, kept, len(shares), floor)

    def as_binomial(self) -> Parts:
        """The share of the second of two classes, as a target. Noisier bags weigh less."""
        weigh = partial(_weighed, 1 / self.shares.prod(), 1.0)
        return retargeted(retargeted(self.parts, weigh), partial(_second_share, self.present))

    def for_all(self, estimate: Estimate) -> Estimate:
        """Give every class a column, as a difference from the first that is present."""
        theta, root = estimate.theta - estimate.theta[:, :1], estimate.root
        whole, last = (
            np.zeros((len(theta), self.n_classes)),
            slice(len(self.problem.objective.origin), None),
        )
        if self.floor is None:
            whole[last] = _ABSENT
        else:  # By Jensen's inequality, no row then has a greater chance than the floor.
            whole += (theta @ self.shares)[:, None]
            whole[last] += np.log(self.floor) - self.shares @ np.log(self.shares)
        whole[:, self.present] = theta
        if root is None:
            return estimate._replace(theta=whole)
        roots = np.full((*whole.shape, root.shape[2]), np.nan)
        roots[:, self.present] = root - root[:, :1]
        return estimate._replace(theta=whole, root=roots)


class SoftmaxFitter(Fitter):
    passes: ClassPasses

    def __init__(self, census: ClassCensus, units: FloatArray | None) -> None:
        self.parts, self.problem, self.units = census.parts, census.problem, units
        objective, self.shares = self.problem.objective, census.shares
        self.passes = ClassPasses(objective, census.present)
        if objective.n_parameters * len(self.shares) > _MOST_PARAMETERS:
            raise InputError(
                f"{len(self.shares)} classes on {len(objective.origin):,} columns take more "
                f"than {_MOST_PARAMETERS:,} parameters. Drop columns, or use `learner=trees`."
            )
        self.start = np.zeros((objective.n_parameters, len(self.shares)))
        self.start[len(objective.origin) :] = np.log(self.shares)
        self.curvatures = self.shares / (1 + self.problem.mean_noise / self.shares)

    @property
    def has_rare_levels(self) -> bool:
        problem = self.problem
        if problem.counts is None or problem.n_sparse < 20:
            return False
        rarest = problem.counts[problem.counts > 0].min(initial=problem.n_rows)
        return problem.is_underdetermined or bool(rarest * self.shares.min() < 10)

    def geometry(self, parts: Parts) -> Parts:
        return retargeted(parts, _blank)

    def to_train_on(self, target: Target) -> Target:
        """A loss that allows for all the noise hardly minds a chance of 0, and a weak penalty then
        gives such chances to single rows. So most of the noise goes into the weights instead."""
        if target.noise is None:
            return target
        noise = len(self.shares) * target.row_noise
        trust = (1 + _KEPT_NOISE * noise) / (1 + noise)
        return replace(target, noise=_KEPT_NOISE * target.noise, trust=trust)

    def scatter(self) -> FloatArray:
        return np.asarray(sum(self._by_noise(partial(_scatter, self.passes, self.shares))))

    def first_step(self) -> Step:
        """The first step is that of least squares on the shares."""
        gradient = self.penalised(retargeted(self._by_noise, _noiseless), 0.0, self.start)[1]
        problem = replace(self.problem, parts=self.geometry(self._by_noise))
        if problem.is_wide:
            axes = Axes.of_columns(problem, problem.parts, self.penalties(1.0))
            return Step(-axes.slope(gradient) * axes.steps(self.shares, 0.0), None)
        basis = Solver(problem, problem.penalties(0.0, None)).solve().basis
        return Step(-basis.T @ gradient / np.sqrt(self.shares), basis)

    @cached_property
    def _by_noise(self) -> Parts:
        """Weighed as the loss weighs them, with the same weight in all."""
        if not self.problem.mean_noise:
            return self.parts
        weigh, by_size = partial(_weighed, len(self.shares)), self.problem.objective.by_size
        parts = retargeted(self.parts, partial(weigh, 1.0))
        total = sum(parts(lambda part: part.target.weights(by_size).sum()))
        return retargeted(self.parts, partial(weigh, self.problem.weight / total))

    def solve(
        self, alpha: float, needs_errors: bool = True, is_hopeful: Watch | None = None
    ) -> Estimate:
        start = self.start
        if len(self.shares) == 1:
            return Estimate(start, alpha, True, np.full((*start.shape, 1), np.nan))
        parts = retargeted(self.parts, self.to_train_on) if alpha else self.parts
        if needs_errors and start.size - len(start) <= thresholds().most_direct_softmax:
            return self._by_newton(parts, alpha, is_hopeful)
        (axes, solution), tolerance = self._axes(alpha), TOLERANCE * self.problem.weight
        theta, converged = by_lbfgs(self, parts, axes, alpha, start, tolerance)
        return Estimate(theta, alpha, converged, None, solution)

    def _least_squares(self, alpha: float) -> tuple[Solver, Solution]:
        """Least squares, with the penalty as it weighs on a class of the mean share."""
        solver = Solver(self.problem, self.problem.penalties(alpha * len(self.shares), self.units))
        return solver, solver.solve()

    def _axes(self, alpha: float) -> tuple[Axes, Solution | None]:
        if self.problem.is_wide:
            return Axes.of_columns(self.problem, self.problem.parts, self.penalties(1.0)), None
        solution, penalties = self._least_squares(alpha)[1], self.penalties(float(alpha > 0))
        return Axes.of_basis(solution.basis, penalties, alpha * len(self.shares)), solution

    def _by_newton(self, parts: Parts, alpha: float, is_hopeful: Watch | None) -> Estimate:
        start = self.start
        problem, shares, (solver, solution) = self.problem, self.shares, self._least_squares(alpha)
        basis, rank, passes = solution.basis, solution.basis.shape[1], self.passes
        if not rank:
            return Estimate(start, alpha, True, np.full((*start.shape, 1), np.nan), solution)
        # Adding one vector to every class changes nothing, so that direction is left out.
        variances, axes = np.linalg.eigh(np.diag(shares) - np.outer(shares, shares))
        roots = np.sqrt(variances[1:])
        contrasts = axes[:, 1:] / roots
        ridge = np.kron((basis.T * self.penalties(alpha)) @ basis, np.diag(roots**-2))
        widened = np.kron(np.eye(rank), contrasts)

        def at(point: FloatArray) -> FloatArray:
            return start + basis @ point.reshape(rank, -1) @ contrasts.T

        def squares(theta: FloatArray, kind: str) -> FloatArray:
            return widened.T @ sum(parts(partial(passes.squares, theta, basis, kind))) @ widened

        @np.errstate(all="ignore")
        def evaluate(point: FloatArray, exact: bool) -> Quadratic:
            value, gradient = self.penalised(parts, alpha, at(point))
            fisher, hessian = squares(at(point), "exact" if exact else "fisher") + ridge
            value = 2 * value if np.isfinite(value + hessian.sum()) else np.inf
            return Quadratic(value, -(basis.T @ gradient @ contrasts).ravel(), hessian, fisher)

        def watch(inverse: FloatArray) -> bool:
            """By the mean over classes. With noise, the first step had other weights."""
            mean = np.einsum("jckc->jk", inverse.reshape(2 * (rank, len(roots)))) / len(roots)
            return bool(problem.mean_noise) or is_hopeful is None or is_hopeful(mean)

        is_averaged = problem.objective.loss == "bag" and problem.n_bags < problem.n_rows
        convex = not (is_averaged or problem.mean_noise)
        whitener = np.kron(solver._trust_whitener(), np.diag(roots))
        first = evaluate(np.zeros(len(ridge)), False)
        point, fisher, converged = descend(
            evaluate, first, whitener, problem.weight, convex, is_hopeful and watch
        )
        if is_hopeful and not converged:
            return Estimate(at(point), alpha, False)
        theta, (values, vectors) = at(point), np.linalg.eigh(fisher)

        def in_theta(moves: FloatArray) -> FloatArray:
            """Columns of points as (p, C, columns), against the first class."""
            moved = np.tensordot(basis, moves.reshape(rank, len(roots), -1), 1)
            return (contrasts - contrasts[0]) @ moved

        divergent = np.empty(0, np.int64)
        if values[0] < FLAT and not (alpha and converged):
            sizes = np.abs(in_theta(vectors[:, values < FLAT])).max(axis=1) * solver.scales[:, None]
            divergent = np.flatnonzero((sizes > 0.05 * sizes.max(axis=0)).any(axis=1))
        spreads, axes = np.linalg.eigh(squares(theta, "gradients"))
        inverse = (vectors / np.maximum(values, 1e-100)) @ vectors.T
        root = in_theta(inverse @ (axes * np.sqrt(np.maximum(spreads, 0))))
        root *= widening(problem.n_bags, rank)
        solution = replace(solution, divergent=divergent)
        return Estimate(theta, alpha, converged and not len(divergent), root, solution)


def _blank(target: Target) -> Target:
    """One label a bag, 0, for what depends on the features alone."""
    return replace(target, labels=np.zeros(target.bags.n_bags))


def _weighed(precision: float, factor: float, target: Target) -> Target:
    """`precision` is that of a row's label without noise."""
    if target.noise is None:
        return target
    return replace(target, trust=factor / (1 + precision * target.row_noise))


def _noiseless(target: Target) -> Target:
    return replace(target, noise=None)


def _second_share(present: IndexArray, target: Target) -> Target:
    """The second class's share. Noisy shares may not add up to 1, so both are averaged."""
    first, second = target.labels[:, present].T
    return replace(target, labels=second + (1 - first - second) / 2)


def _tally(by_size: bool, part: Part) -> tuple[FloatArray, FloatArray, float, int]:
    """Each class's sum and largest share, the mean squares below 0, and the fingerprint."""
    target, labels = part.target, part.target.labels
    strays = float(np.sum(np.minimum(labels, 0) ** 2)) / labels.shape[1]
    return target.weights(by_size) @ labels, labels.max(axis=0), strays, target.fingerprint


def _scatter(passes: ClassPasses, shares: FloatArray, part: Part) -> FloatArray:
    target = part.target
    weights, labels = target.weights(passes.objective.by_size), target.labels[:, passes.present]
    misses = labels - np.outer(labels.sum(axis=1), shares)
    noise = 0.0 if target.noise is None else weights @ target.noise * np.sum(1 / shares)
    return np.array([weights @ (misses**2 @ (1 / shares)), noise])
