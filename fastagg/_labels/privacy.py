"""The guarantee that an owner asks for, for a row or for a person."""

import math
from dataclasses import dataclass, replace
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
    binary : bool
        A promise that each label is one of the two bounds, by default 0 and 1, which takes less
        noise. A label between them is rounded at random, without bias, and is as private.
        Labels of a boolean type, with bounds of 0 and 1, need no promise.

    Examples
    --------
    >>> print(Privacy(1.0, bounds=(0, 1)))
    epsilon = 1, labels clipped to [0, 1]
    """

    epsilon: float
    bounds: tuple[float, float]
    delta: float = 0.0
    binary: bool = False

    def __init__(
        self, epsilon: float, bounds: Any = None, delta: float = 0.0, binary: bool = False
    ) -> None:
        if as_real(epsilon, "epsilon") <= 0:
            raise InputError(f"`epsilon` is {epsilon}. Give a number above 0, such as 1.")
        if not 0 <= as_real(delta, "delta") < 1:
            raise InputError(f"`delta` is {delta}. Give 0, or a small number such as 1e-6.")
        if binary not in (True, False):
            raise InputError(f"binary is {binary!r}. Give True or False.")
        try:
            low, high = (0, 1) if bounds is None and binary else bounds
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
        self.__dict__.update(
            epsilon=float(epsilon), bounds=(low, high), delta=float(delta), binary=bool(binary)
        )

    def __repr__(self) -> str:
        binary = ", binary=True" if self.binary else ""
        return f"Privacy(epsilon={self.epsilon}, bounds={self.bounds}, delta={self.delta}{binary})"

    def __str__(self) -> str:
        delta = f", delta = {self.delta:g}" if self.delta else ""
        low, high = self.bounds
        labels = f"{low:g} or {high:g}" if self.binary else f"clipped to [{low:g}, {high:g}]"
        return f"epsilon = {self.epsilon:g}{delta}, labels {labels}"


def for_type_of(y: object, privacy: Privacy) -> Privacy:
    """Promise labels of 0 and 1 if the type of `y` does. Its values have no say."""
    kind = str(getattr(y, "dtype", getattr(y, "type", None)))
    is_boolean = kind.lower() in ("bool", "boolean", "bool[pyarrow]")
    is_binary = as_privacy(privacy).bounds == (0, 1) and is_boolean
    return replace(privacy, binary=True) if is_binary else privacy


def as_privacy(privacy: object) -> Privacy:
    if not isinstance(privacy, Privacy):
        raise InputError(f"privacy is {privacy!r}. Pass Privacy(epsilon, bounds=(low, high)).")
    return privacy


def for_each_row(person: Privacy, max_rows: int) -> Privacy:
    """What each of `max_rows` labels must get, for all of them together to get `person`.

    Changing g labels one by one turns (ε, δ) into (gε, δ(e^gε − 1)/(e^ε − 1)). This inverts that.
    """
    whole, epsilon = person.epsilon, person.epsilon / max_rows
    share = math.exp(epsilon - whole) * math.expm1(-epsilon) / math.expm1(-whole)
    return replace(person, epsilon=epsilon, delta=person.delta * share)
