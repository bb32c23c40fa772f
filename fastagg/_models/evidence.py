"""Whether the bags determine an unpenalised fit well.

All is judged on single rows, since those are what a model predicts. Noise in the labels gives the
fit an error there, whose expected size needs no more than Fisher's matrix and the rows' spread.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastagg._models.fitter import Fitter, Step
from fastagg._models.passes import Part
from fastagg._models.problem import NeedsRows, Problem
from fastagg._utils.types import FloatArray

_OF_SIGNAL = 0.25  # The error may be this share of the variance of the predictions,
_OF_LABEL = 0.04  # or this share of the variance of the label itself.
_OF_SIGNAL_IF_FEW = 0.01  # With under two bags a parameter, the error is itself ill known.


@dataclass(frozen=True)
class Evidence:
    """Sums over the loss's terms, in units of their variance at the constant model."""

    problem: Problem
    rank: int
    dispersion: float
    """What one parameter of each class explains of pure noise."""
    explained: float
    """By the first step."""
    variation: float
    """Of the labels, less what could be privacy's."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, fitter: Fitter, first: Step) -> "Evidence":
        problem, (total, noise) = fitter.problem, fitter.scatter()
        rank, explained = len(first.point), float(np.sum(first.point**2))
        # With a diagonal for Fisher's matrix, like columns explain the same thing twice.
        left = total if first.basis is None else max(total - explained, 0.0)
        dispersion = left / max(problem.n_terms - rank, 1)
        variation = total - noise * (1 + 2 * (2 / problem.n_bags) ** 0.5)
        return cls(problem, rank, dispersion, explained, variation)

    @property
    def beats_constant(self) -> bool:
        """Whether the unpenalised fit can be expected to, on new bags."""
        return not self.explained <= 2 * self.dispersion * self._n_effects

    @np.errstate(all="ignore")
    def supports(self, step: Step, is_averaged: bool) -> bool:
        """`is_averaged` says that a label is the mean of its bag's rows."""
        problem, spare = self.problem, self.problem.n_terms - self.rank
        if spare < 1:
            return False
        is_few = spare < self.rank >= 5
        of_signal, of_label = (_OF_SIGNAL_IF_FEW, 0.0) if is_few else (_OF_SIGNAL, _OF_LABEL)
        size, squares = problem.n_rows / problem.n_terms, float(np.sum(step.point**2))
        dispersion = self.dispersion * (1 + (2 / spare) ** 0.5)

        def passes(gain: float, signal: float, mixing: float = 1.0) -> bool:
            """`gain` is the error in rows that a dispersion of 1 brings. The label varies `mixing`
            times as much in rows as in bags, if the features do."""
            mixing = np.clip(mixing, 1, size) if is_averaged else 1.0
            allowed = max(of_signal * signal, of_label * self.variation * mixing)
            return not dispersion * gain > allowed  # Labels too large to square are left alone.

        if step.basis is None:  # As for random bags, whose rows spread `size` times as far.
            return passes(size * self._n_effects, size * squares, size)
        inverse = np.eye(self.rank) if step.inverse_hessian is None else step.inverse_hessian
        inner = np.trace(inverse) - problem.objective.intercept * inverse.diagonal().min(initial=1)
        if size == 1:
            return passes(inner, squares)
        # A generous bound spares most large fits a pass over the rows.
        basis = step.basis[: len(problem.objective.origin)]
        errors = np.sqrt(
            np.sum((basis @ inverse) * basis, axis=1) * problem.weight * problem.variance
        )
        if dispersion * ((2 * errors @ problem.columns.deviations) ** 2 + size * inner) <= (
            of_signal * squares
        ):
            return True
        spread = self._spread_of_rows(basis)
        signal = np.sum(step.point * (spread @ step.point))
        return passes(np.sum(inverse * spread), signal, np.trace(spread) / max(self._n_effects, 1))

    @property
    def _n_effects(self) -> int:
        return self.rank - self.problem.objective.intercept

    def _spread_of_rows(self, basis: FloatArray) -> FloatArray:
        """Their covariance in the basis, on a scale where that of the centroids is the identity."""
        problem, objective = self.problem, self.problem.objective
        if not problem.has_rows:
            raise NeedsRows
        with_ones = np.pad(basis, (0, 1))
        with_ones[-1, -1] = 1.0
        gram = np.asarray(sum(problem.parts(partial(_row_gram, objective.origin, with_ones))))
        means = gram[-1, :-1] / problem.n_rows * objective.intercept
        covariance = gram[:-1, :-1] / problem.n_rows - np.outer(means, means)
        return covariance * problem.weight * problem.variance


def _row_gram(origin: FloatArray, basis: FloatArray, part: Part) -> FloatArray:
    return part.design.gram(origin, np.ones(len(part.bags.ids)), basis)
