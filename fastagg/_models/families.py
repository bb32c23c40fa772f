"""The families of labels, each with its canonical link."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastagg._kernels.losses import BINOMIAL, GAUSSIAN, POISSON


class Family(NamedTuple):
    """Functions of raw scores f, labels y, means m and their complements c.

    c is 1 − m, computed apart so that a chance near 1 keeps its digits. Only binomials read it.
    """

    code: int
    """Its number in the fused kernels."""
    limits: tuple[float, float]
    mean: Callable[[Any], Any]
    """m = g(f), the inverse of `link`."""
    link: Callable[[Any], Any]
    variance: Callable[[Any, Any], Any]
    """V(m, c). The link is canonical, so this is also g′(f)."""
    variance_slope: Callable[[Any], Any]
    """V′(m)."""
    loss: Callable[[Any, Any, Any], Any]
    """ℓ(y, m, c): half the deviance less a constant, which noisy labels past `limits` have too."""
    deviance: Callable[[Any, Any], Any]
    """Of each y at m, kept finite where m is at one of the `limits`."""
    residual: Callable[[Any, Any, Any], Any] = lambda y, m, c: y - m
    complement: Callable[[Any], Any] = np.ones_like
    shift: Callable[[Any], Any] = np.zeros_like
    """From a variance v to the s with V(m + s, c + s) = V(m, c) + v."""

    def shifted(self, labels: Any, shifts: Any) -> Any:
        """The labels that go with means that have been moved by `shifts`."""
        return (labels + shifts) / (1 + 2 * shifts if self.code == BINOMIAL else 1.0)

    def mean_slope(self, scores: Any) -> Any:
        """g′(f)."""
        return self.variance(self.mean(scores), self.complement(scores))

    def mean_curvature(self, scores: Any) -> Any:
        """g″(f)."""
        means = self.mean(scores)
        return self.variance(means, 1 - means) * self.variance_slope(means)


def _logistic(scores: Any) -> Any:
    return 1 / (1 + np.exp(np.minimum(-scores, 709.0)))


def softmax(scores: Any) -> Any:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


@np.errstate(invalid="ignore")
def _poisson_deviance(y: Any, means: Any) -> Any:
    means = np.minimum(means, 1e100)
    return 2 * (y * np.log(np.maximum(y, 1e-300) / np.maximum(means, 1e-12)) - y + means)


FAMILY = {
    "gaussian": Family(
        GAUSSIAN,
        (-np.inf, np.inf),
        mean=np.positive,
        link=np.positive,
        variance=lambda m, c: np.ones_like(m),
        variance_slope=np.zeros_like,
        loss=lambda y, m, c: (y - m) ** 2 / 2,
        deviance=lambda y, m: (y - m) ** 2,
    ),
    "binomial": Family(
        BINOMIAL,
        (0, 1),
        mean=_logistic,
        link=lambda m: np.log(m / (1 - m)),
        variance=np.multiply,
        variance_slope=lambda m: 1 - 2 * m,
        loss=lambda y, m, c: -y * np.log(m) - (1 - y) * np.log(c),
        deviance=lambda y, m: _poisson_deviance(y, m) + _poisson_deviance(1 - y, 1 - m),
        residual=lambda y, m, c: y * c - (1 - y) * m,
        complement=lambda f: _logistic(-f),
        shift=lambda v: np.sqrt(0.25 + v) - 0.5,
    ),
    "poisson": Family(
        POISSON,
        (0, np.inf),
        mean=np.exp,
        link=np.log,
        variance=lambda m, c: m,
        variance_slope=np.ones_like,
        loss=lambda y, m, c: m - y * np.log(m),
        deviance=_poisson_deviance,
        shift=np.positive,
    ),
}
MULTINOMIAL = "multinomial"
FAMILY[MULTINOMIAL] = FAMILY["poisson"]._replace(limits=(0, 1), mean=softmax)
"""Shares of classes are Poisson rates that add up to 1. `class_loss.py` has the derivatives."""
