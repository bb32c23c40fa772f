"""Whether the bags determine an unpenalised fit well.

All is judged on single rows, since those are what a model predicts. Noise in the labels gives the
fit an error there, whose expected size needs no more than Fisher's matrix and the rows' spread.
The signal is always the first step's, so that scores that have run off cannot pass for it.
"""

from functools import cached_property, partial

import numpy as np

from fastagg._models.fitter import Fitter
from fastagg._models.passes import Part
from fastagg._models.problem import NeedsRows
from fastagg._utils.types import FloatArray

_OF_SIGNAL = 0.25  # The error may be this share of the variance of the predictions,
_OF_LABEL = 0.04  # or this share of the variance of the label itself.
_MOST_OF_AMOUNT = 0.25  # A long tail makes that share large, so it is capped on the log scale.
_OF_SIGNAL_IF_FEW = 0.01  # With under two bags a parameter, the error is itself ill known.


class Evidence:
    """Sums over the loss's terms, in units of their variance at the start."""

    @np.errstate(all="ignore")
    def __init__(self, fitter: Fitter, is_averaged: bool) -> None:
        """`is_averaged` says that a label is the mean of its bag's rows."""
        self.problem = problem = fitter.problem
        (self.point, basis), (total, noise) = fitter.first_step(), fitter.scatter()
        self.basis = None if basis is None else basis[: len(problem.objective.origin)]
        self.rank, self.explained = len(self.point), float(np.sum(self.point**2))
        self.n_effects, self.spare = (
            self.rank - problem.objective.intercept,
            problem.n_terms - self.rank,
        )
        # If only Fisher's diagonal is known, correlated columns make `explained` too large.
        left = total if basis is None else max(total - self.explained, 0.0)
        self.dispersion = left / max(self.spare, 1)
        """What one parameter of each class explains of pure noise."""
        self.variation = total - noise * (1 + 2 * (2 / problem.n_bags) ** 0.5)
        """The labels' variation, less what could be due to privacy noise."""
        self.size, self.is_averaged = problem.n_rows / problem.n_terms, is_averaged

    @property
    def beats_constant(self) -> bool:
        """Whether the unpenalised fit can be expected to, on new bags."""
        return not self.explained <= 2 * self.dispersion * self.n_effects

    @np.errstate(all="ignore")
    def supports(self, inverse: FloatArray | None = None) -> bool:
        """At the start, or where this is the inverse of Fisher's matrix."""
        problem, size = self.problem, self.size
        if self.spare < 1:
            return False
        if self.basis is None:  # As for random bags, whose rows spread `size` times as far.
            return self._allows(size * self.n_effects, size * self.explained, size)
        inverse = np.eye(self.rank) if inverse is None else inverse
        inner = np.trace(inverse) - problem.objective.intercept * inverse.diagonal().min(initial=1)
        if size == 1:
            return self._allows(inner, self.explained, 1.0)
        # A generous bound spares most large fits a pass over the rows.
        variances = np.sum((self.basis @ inverse) * self.basis, axis=1)
        errors = np.sqrt(variances * problem.weight * problem.variance)
        if self._allows(
            (2 * errors @ problem.columns.deviations) ** 2 + size * inner, self.explained, 0.0
        ):
            return True
        spread = self._spread_of_rows
        signal, mixing = (
            np.sum(self.point * (spread @ self.point)),
            np.trace(spread) / max(self.n_effects, 1),
        )
        return self._allows(np.sum(inverse * spread), signal, np.clip(mixing, 1, size))

    def _allows(self, gain: float, signal: float, mixing: float) -> bool:
        """`gain` is the error in rows that a dispersion of 1 brings. A mean label varies `mixing`
        times as much in rows as in bags, if the features do."""
        of_label = _OF_LABEL * self.variation * (mixing if self.is_averaged else min(mixing, 1))
        if (problem := self.problem).objective.family.power:
            of_label = min(of_label, _MOST_OF_AMOUNT * problem.weight * problem.variance)
        allowed = max(_OF_SIGNAL * signal, of_label)
        if self.spare < self.rank >= 5:
            allowed = _OF_SIGNAL_IF_FEW * signal
        # Labels too large to square give NaN, and are left alone.
        return not self.dispersion * (1 + (2 / self.spare) ** 0.5) * gain > allowed

    @cached_property
    def _spread_of_rows(self) -> FloatArray:
        """Their covariance in the basis, on a scale where that of the centroids is the identity."""
        problem, objective = self.problem, self.problem.objective
        if not problem.has_rows:
            raise NeedsRows
        with_ones = np.pad(np.asarray(self.basis), (0, 1))
        with_ones[-1, -1] = 1.0
        gram = np.asarray(sum(problem.parts(partial(_row_gram, objective.origin, with_ones))))
        means = gram[-1, :-1] / problem.n_rows * objective.intercept
        covariance = gram[:-1, :-1] / problem.n_rows - np.outer(means, means)
        return covariance * problem.weight * problem.variance


def _row_gram(origin: FloatArray, basis: FloatArray, part: Part) -> FloatArray:
    return part.design.gram(origin, np.ones(len(part.bags.ids)), basis)
