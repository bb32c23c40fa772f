"""The three families of labels, each with its canonical link."""

from collections.abc import Callable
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
