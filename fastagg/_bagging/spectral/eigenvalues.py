"""The spectrum of the centroids' covariance, and the two goals that are set on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastagg._utils.types import FloatArray

_MARGIN = 1e-4
"""Spectra come from float32 points, so a gain must be this large to be believed."""


@dataclass(frozen=True)
class Spectrum:
    """The spectrum of C, the centroids' size-weighted covariance, on X's principal axes."""

    whitened: FloatArray
    """C in whitened coordinates."""
    values: FloatArray
    """C's eigenvalues, largest first, as shares of X's largest variance."""
    vectors: FloatArray

    @classmethod
    def of(cls, whitened: FloatArray, spreads: FloatArray) -> "Spectrum":
        # Through a square root, so that columns on very different scales keep their digits.
        shares, axes = np.linalg.eigh(whitened)
        root = spreads[:, None] * axes * np.sqrt(np.maximum(shares, 1e-12))
        vectors, roots, _ = np.linalg.svd(root)
        return cls(whitened, np.maximum(roots, 1e-70) ** 2, vectors)

    def apply(self, function: Callable[[FloatArray], FloatArray]) -> FloatArray:
        return (self.vectors * function(self.values)) @ self.vectors.T


def symmetric(matrix: FloatArray, function: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """`function` of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T


class Goal(NamedTuple):
    """What to minimise, and how to steer the Lloyd rounds and the swaps towards it."""

    name: str
    value: Callable[[FloatArray], float]
    """The goal as a function of the eigenvalues."""
    slopes: Callable[[FloatArray, float], FloatArray]
    """The value's gradient in the log eigenvalues, smoothed by a number in (0, 1)."""
    steer: Callable[[FloatArray | None, Spectrum, FloatArray, int], FloatArray]
    """The next logarithm of the metric, from the last, the spectrum that it gave, X's spreads, and
    how many rounds there are in all."""
    guards_least: bool
    """Whether the least eigenvalue may not fall below the start's."""
    gains_by_trades: bool
    """Whether time is better spent on trades than on more rounds."""

    def prefers(self, new: Spectrum, old: Spectrum, start: Spectrum) -> bool:
        if self.guards_least and new.values[-1] < start.values[-1] * (1 + _MARGIN):
            return False
        ceiling = min(self.value(old.values), self.value(start.values) * (1 - _MARGIN))
        return self.value(new.values) < ceiling


def _condition_slopes(values: FloatArray, smoothing: float) -> FloatArray:
    logs = np.log(values)
    width = smoothing * min(0.3 * (logs[0] - logs[-1]), 0.2) + 1e-9
    top, bottom = np.exp((logs - logs[0]) / width), np.exp((logs[-1] - logs) / width)
    return top / top.sum() - bottom / bottom.sum()


def _steer_condition(
    last: FloatArray | None, spectrum: Spectrum, _: FloatArray, rounds: int
) -> FloatArray:
    """Weigh strong directions less, so that bags blur them, and weak ones more."""
    step = -np.clip(1.5 / rounds, 0.25, 0.9) * spectrum.apply(np.log)
    return step if last is None else last + step


def _steer_variance(
    last: FloatArray | None, spectrum: Spectrum, spreads: FloatArray, rounds: int
) -> FloatArray:
    """Move towards the gradient of the trace of C⁻¹, which in whitened terms is G^½ C⁻² G^½."""
    if last is None:
        return np.diag(-np.log(spreads) * min(1 + 1.3 / rounds, 1.4))
    vectors, roots, _ = np.linalg.svd(spreads[:, None] * spectrum.apply(np.reciprocal))
    gradient = (vectors * 2 * np.log(np.maximum(roots, 1e-100))) @ vectors.T
    return 0.75 * last + 0.25 * gradient


CONDITION = Goal(
    "condition",
    lambda values: values[0] / values[-1],
    _condition_slopes,
    _steer_condition,
    True,
    True,
)
VARIANCE = Goal(
    "variance",
    lambda values: float(np.sum(1 / values)),
    lambda values, _: -values[-1] / values,
    _steer_variance,
    False,
    False,
)
