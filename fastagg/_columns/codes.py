"""Codes for a withheld value, such as -999999, which must not be taken for numbers."""

import re
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fastagg._utils.errors import InputError, listed, quoted
from fastagg._utils.types import FloatArray

_RUN = re.compile(r"([1-9])\1{2,}")
_FAR = 100
"""A code lies over this many times the other values' range away from them."""


def _is_run(value: float) -> bool:
    """Whether it repeats one digit, as -999, 66666 and 999.9 do."""
    if 2**24 <= abs(value) < 1e19 and np.float32(value) == value:  # A long run has been rounded.
        length = len(f"{abs(value):.0f}")
        runs = [digit * (10**n // 9) for digit in range(1, 10) for n in (length - 1, length)]
        return bool(abs(value) in np.array(runs, np.float32))
    return abs(value) > 10 and bool(_RUN.fullmatch(f"{abs(value):.15g}".replace(".", "")))


@dataclass
class Extremes:
    """The runs of one digit at a column's two ends, and the range of its other values."""

    low: float = np.inf
    high: float = -np.inf
    runs: set[float] = field(default_factory=set)

    @classmethod
    def of(cls, values: FloatArray, ends: tuple[float, float] | None = None) -> Self:
        """`ends` are the least and the greatest value, if those are known."""
        low, high = ends or _ends(values)
        runs: set[float] = set()
        while found := {end for end in (low, high) if np.isfinite(end) and _is_run(end)}:
            runs |= found
            low, high = _ends(values := values[~np.isin(values, [*found])])
        return cls(low, high, runs)

    def add(self, other: Self) -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.runs |= other.runs

    @property
    def codes(self) -> list[float]:
        """Beside a single other value there is none: a fee may well be 0 or 999."""
        reach = _FAR * (self.high - self.low)
        far = (run for run in self.runs if not self.low - reach <= run <= self.high + reach)
        return sorted(far) if reach > 0 else []

    def require_no_code(self, name: str) -> None:
        if codes := [f"{code:.15g}" for code in self.codes]:
            raise InputError(
                f"column {quoted(name)} has {listed(codes)} beside values from {self.low:g} to "
                f"{self.high:g}, which looks like a code for a withheld value. Make it a gap with "
                f"`missing={codes[0]}`. If it is a true value, give the column in other units."
            )


def _ends(values: FloatArray) -> tuple[float, float]:
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    return float(low), float(high)
