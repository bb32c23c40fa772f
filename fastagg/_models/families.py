"""The families of labels: how a label's mean follows from a score, and its variance from that."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastagg._kernels.losses import BINOMIAL, GAUSSIAN, POISSON
from fastagg._utils.choices import FAMILIES
from fastagg._utils.errors import InputError
from fastagg._utils.validation import as_choice, as_real

MULTINOMIAL, TWEEDIE = "multinomial", "tweedie"


class Family(NamedTuple):
    """Functions of raw scores f, labels y, means m and their complements c.

    c is 1 − m, computed apart so that a chance near 1 keeps its digits. Only binomials read it.
    """

    name: str
    code: int
    """The number of its link in the fused kernels."""
    limits: tuple[float, float]
    mean: Callable[[Any], Any]
    """m = g(f), the inverse of `link`."""
    link: Callable[[Any], Any]
    slope: Callable[[Any, Any], Any]
    """g′(f), from m and c."""
    bend: Callable[[Any], Any]
    """g″(f) / g′(f), from m."""
    variance: Callable[[Any, Any], Any]
    """V(m, c): the label's variance, up to a constant factor."""
    variance_slope: Callable[[Any], Any]
    """V′(m)."""
    loss: Callable[[Any, Any, Any], Any]
    """ℓ(y, m, c): half the deviance less a constant, which noisy labels past `limits` have too."""
    deviance: Callable[[Any, Any], Any]
    """The deviance of each y at m, kept finite where m is at one of the `limits`."""
    residual: Callable[[Any, Any, Any], Any] = lambda y, m, c: y - m
    complement: Callable[[Any], Any] = np.ones_like
    shift: Callable[[Any], Any] = np.zeros_like
    """From the variance v of some noise to the s that allows for it: V(m + s, c + s) stands for
    V(m, c) + v."""
    power: float | None = None
    """The Tweedie family's p in V = mᵖ."""

    def __reduce__(self) -> tuple[Any, ...]:
        return family_of, (self.name, self.power)

    @property
    def is_canonical(self) -> bool:
        """Whether V is g′. The fused kernels work out the loss only for such a family."""
        return self.power is None

    def fitting_shift(self, noise: Any) -> Any:
        """The `shift` for a linear fit.

        Under a canonical link, a label outside the `limits` pulls a score with a bounded force,
        which the other labels outweigh, so there is no shift. Otherwise the force has no bound.
        """
        return 0.0 if self.is_canonical else self.shift(noise)

    def information(self, score: Any, noise: Any) -> Any:
        """The expected curvature of a linear fit's loss in one score."""
        mean, slope = self.mean(score), self.mean_slope(score)
        if self.is_canonical:
            return slope
        return slope**2 / self.variance(mean + self.shift(noise), 1.0)

    def shifted(self, labels: Any, shifts: Any) -> Any:
        """The labels that go with means that have been moved by `shifts`."""
        return (labels + shifts) / (1 + 2 * shifts if self.code == BINOMIAL else 1.0)

    def mean_slope(self, scores: Any) -> Any:
        """g′(f)."""
        return self.slope(self.mean(scores), self.complement(scores))

    def mean_curvature(self, scores: Any) -> Any:
        """g″(f)."""
        means = self.mean(scores)
        return self.slope(means, 1 - means) * self.bend(means)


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


@cache
def _tweedie(power: float) -> Family:
    """Amounts, with a log link. They have a unit, so the shift is the noise's own deviation."""

    def loss(y: Any, m: Any, c: Any = None) -> Any:
        rising = np.log(m) if power == 2 else m ** (2 - power) / (2 - power)
        return rising + y * m ** (1 - power) / (power - 1)

    def deviance(y: Any, means: Any) -> Any:
        return 2 * (loss(y, np.clip(means, 1e-100, 1e100)) - loss(y, np.maximum(y, 1e-300)))

    return FAMILY["poisson"]._replace(
        name=TWEEDIE,
        variance=lambda m, c: m**power,
        variance_slope=lambda m: power * m ** (power - 1),
        loss=loss,
        deviance=deviance,
        shift=np.sqrt,
        power=power,
    )


FAMILY = {
    "gaussian": Family(
        "gaussian",
        GAUSSIAN,
        (-np.inf, np.inf),
        mean=np.positive,
        link=np.positive,
        slope=lambda m, c: np.ones_like(m),
        bend=np.zeros_like,
        variance=lambda m, c: np.ones_like(m),
        variance_slope=np.zeros_like,
        loss=lambda y, m, c: (y - m) ** 2 / 2,
        deviance=lambda y, m: (y - m) ** 2,
    ),
    "binomial": Family(
        "binomial",
        BINOMIAL,
        (0, 1),
        mean=_logistic,
        link=lambda m: np.log(m / (1 - m)),
        slope=np.multiply,
        bend=lambda m: 1 - 2 * m,
        variance=np.multiply,
        variance_slope=lambda m: 1 - 2 * m,
        loss=lambda y, m, c: -y * np.log(m) - (1 - y) * np.log(c),
        deviance=lambda y, m: _poisson_deviance(y, m) + _poisson_deviance(1 - y, 1 - m),
        residual=lambda y, m, c: y * c - (1 - y) * m,
        complement=lambda f: _logistic(-f),
        shift=lambda v: np.sqrt(0.25 + v) - 0.5,
    ),
    "poisson": Family(
        "poisson",
        POISSON,
        (0, np.inf),
        mean=np.exp,
        link=np.log,
        slope=lambda m, c: m,
        bend=np.ones_like,
        variance=lambda m, c: m,
        variance_slope=np.ones_like,
        loss=lambda y, m, c: m - y * np.log(m),
        deviance=_poisson_deviance,
        shift=np.positive,
    ),
}
FAMILY[TWEEDIE] = _tweedie(1.5)
FAMILY[MULTINOMIAL] = FAMILY["poisson"]._replace(name=MULTINOMIAL, limits=(0, 1), mean=softmax)
"""Shares of classes are Poisson rates that add up to 1. `class_loss.py` has the derivatives."""


def family_of(name: str, power: float | None = None) -> Family:
    """The family that the options `family` and `power` ask for."""
    family = FAMILY[as_choice(name, "family", (*FAMILIES, MULTINOMIAL))]
    if power is None:
        return family
    if family.power is None:
        raise InputError(
            "only the Tweedie family has a `power`. Use `family=tweedie`, or leave `power` out."
        )
    if not 1 < (power := as_real(power, "power")) <= 2:
        raise InputError(
            f"`power` must be above 1 and at most 2, not {power:g}. A power of 1 is "
            "`family=poisson`, and one of 0 is `family=gaussian`."
        )
    return _tweedie(power)
