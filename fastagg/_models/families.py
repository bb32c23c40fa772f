"""The three families of labels, each with its canonical link."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_Function = Callable[[Any], Any]


class Family(NamedTuple):
    mean: _Function
    """Of the linear predictor."""
    link: _Function
    variance: _Function
    """Of a label, given its mean; also the mean's slope."""
    limits: tuple[float, float]


def _logistic(predictor: Any) -> Any:
    return np.exp(-np.logaddexp(0.0, -predictor))


FAMILY = {
    "gaussian": Family(np.positive, np.positive, np.ones_like, (-np.inf, np.inf)),
    "binomial": Family(_logistic, lambda p: np.log(p / (1 - p)), lambda p: p * (1 - p), (0, 1)),
    "poisson": Family(np.exp, np.log, np.positive, (0, np.inf)),
}


def family_for(pair: Sequence[float], asked: str | None) -> tuple[str, tuple[float, float]]:
    """The family for a table's label, and the values that count as 0 and 1 in it.

    `pair` is the label's two values, or is empty if it is not known to have just two.
    """
    family = asked or ("binomial" if pair else "gaussian")
    return family, (pair[0], pair[1]) if pair and family == "binomial" else (0.0, 1.0)
