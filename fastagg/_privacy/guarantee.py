"""The guarantee that an owner asks for."""

import math
from dataclasses import dataclass
from typing import Any

from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.html import Displayed
from fastagg._utils.validation import as_real


@documented
@dataclass(frozen=True)
class Privacy(Displayed):
    """Label differential privacy, (ε, δ): what one row's label can change in a release.

    Parameters
    ----------
    epsilon : float
        The privacy budget. Smaller is more private.
    bounds : (float, float)
        Labels are clipped to these, so choose them without looking at the labels.

    Examples
    --------
    >>> print(Privacy(1.0, bounds=(0, 1)))
    epsilon = 1, labels clipped to [0, 1]
    """

    epsilon: float
    bounds: tuple[float, float]
    delta: float = 0.0

    def __init__(self, epsilon: float, bounds: Any = None, delta: float = 0.0) -> None:
        if as_real(epsilon, "epsilon") <= 0:
            raise InputError(f"`epsilon` is {epsilon}. Give a number above 0, such as 1.")
        if not 0 <= as_real(delta, "delta") < 1:
            raise InputError(f"`delta` is {delta}. Give 0, or a small number such as 1e-6.")
        try:
            low, high = bounds
        except (TypeError, ValueError):
            raise InputError(
                "privacy needs bounds: the lowest and the highest label, chosen without looking "
                "at the data. Give `bounds=(LOW, HIGH)`."
            ) from None
        low, high = as_real(low, "the lower bound"), as_real(high, "the upper bound")
        if not 1e-290 < high - low < math.inf:
            raise InputError(
                f"bounds are ({low:g}, {high:g}). Give the lower one first, and apart."
            )
        self.__dict__.update(epsilon=float(epsilon), bounds=(low, high), delta=float(delta))

    def __str__(self) -> str:
        delta = f", delta = {self.delta:g}" if self.delta else ""
        low, high = self.bounds
        return f"epsilon = {self.epsilon:g}{delta}, labels clipped to [{low:g}, {high:g}]"


def as_privacy(privacy: object) -> Privacy:
    if not isinstance(privacy, Privacy):
        raise InputError(f"privacy is {privacy!r}. Pass Privacy(epsilon, bounds=(low, high)).")
    return privacy
