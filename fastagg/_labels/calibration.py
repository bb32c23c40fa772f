"""How much noise a guarantee takes. Every rounding here is towards more noise."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastagg._kernels.noise import LARGEST_SCALE
from fastagg._labels.privacy import Privacy
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray, IndexArray

GRID_STEPS = 2**20
"""Labels are rounded to integers from 0 to this, which is therefore the sensitivity."""

_LEAST_SIGMA = 2**10  # Far above the few steps at which discrete and continuous δ differ.

CHANCES = 2**48
"""Randomised response flips a label in a whole number of these."""

LAPLACE, GAUSSIAN = "discrete Laplace", "discrete Gaussian"
RESPONSE, COUNTS = "randomised response", "discrete Laplace on counts"


class Mechanism(NamedTuple):
    name: str
    scale: int
    """In grid steps; for randomised response, the flips among `CHANCES`."""
    variance: float
    """What it adds to a sum or to one label, where the bounds are 1 apart."""


@lru_cache(maxsize=4096)
def gaussian_sigma(epsilon: float, delta: float) -> float:
    """The least σ a unit of sensitivity that gives (ε, 0.999 δ), by Balle and Wang (2018).

    Their formula is for continuous noise. The thousandth of δ held back covers the grid.
    """
    from scipy.special import log_ndtr  # Slow to import, and most releases never need it.

    def too_weak(mu: float) -> bool:
        first = log_ndtr(mu / 2 - epsilon / mu)
        second = epsilon + log_ndtr(-mu / 2 - epsilon / mu)
        gap = max(-math.expm1(min(second - first, 0.0)), 1e-15)
        return bool(first + math.log(gap) > math.log(0.999 * delta))

    low, high = 1e-12, 1e6
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if too_weak(middle) else (middle, high)
    return 1 / low


def noise_scale(privacy: Privacy, hidden_among: int = 1) -> int:
    """The Laplace scale or Gaussian σ, in grid steps, for one label or one sum of labels.

    A label drawn in secret from `hidden_among` rows needs less: ε₀ = ln(1 + size·(e^ε − 1)) and
    δ₀ = size·δ.
    """
    epsilon = amplified(privacy.epsilon, hidden_among)
    delta = hidden_among * privacy.delta
    if delta >= 1:
        raise InputError(
            f"under MIR delta times the bag size must stay below 1, but it is {privacy.delta:g} "
            f"and a bag has {hidden_among:,} rows. Lower `delta`."
        )
    unit = gaussian_sigma(epsilon, delta) if delta else 1 / epsilon
    scale = GRID_STEPS * unit * (1 + 1e-12)
    if scale > LARGEST_SCALE:
        raise InputError(
            f"`epsilon` is {privacy.epsilon:g}, too small to draw noise for. Raise it."
        )
    return max(math.ceil(scale), _LEAST_SIGMA if delta else 1)


def amplified(epsilon: float, hidden_among: int) -> float:
    """The ε₀ that suffices for a label which is drawn in secret from so many."""
    return epsilon + math.log1p(-(hidden_among - 1) * math.expm1(-epsilon))


def mechanism(privacy: Privacy, size: int, mode: str) -> Mechanism:
    """The one of least variance for a bag's sum under LLP, or for its drawn label under MIR."""
    hidden_among = size if mode == "mir" else 1
    scale = noise_scale(privacy, hidden_among)
    name, factor = (GAUSSIAN, 1) if privacy.delta else (LAPLACE, 2)
    offers = [Mechanism(name, scale, factor * (scale / GRID_STEPS) ** 2)]
    if privacy.binary and (mode == "mir" or size == 1):
        offers.append(_response(amplified(privacy.epsilon, hidden_among)))
    elif privacy.binary:
        offers.append(_on_counts(privacy.epsilon))
    # The last wins a tie, which at a tiny ε is a matter of rounding.
    return min(reversed(offers), key=lambda offer: offer.variance)


def _response(epsilon: float) -> Mechanism:
    """Flip a label with chance p ≥ 1/(1 + e^ε). Rescaled, its variance is p(1 − p)/(1 − 2p)²."""
    odds = math.exp(-epsilon)
    flips = min(math.floor(CHANCES * odds / (1 + odds)) + 2, CHANCES // 2 - 1)
    return Mechanism(RESPONSE, flips, flips * (CHANCES - flips) / (CHANCES - 2 * flips) ** 2)


def _on_counts(epsilon: float) -> Mechanism:
    """Add a whole number x with chance in proportion to qˣ on either side, where q ≥ e^−ε."""
    scale = math.ceil(GRID_STEPS / epsilon * (1 + 1e-12))
    rate = GRID_STEPS / scale
    variance = 2 * math.exp(-rate) / math.expm1(-rate) ** 2
    return Mechanism(COUNTS, scale, variance if scale <= LARGEST_SCALE else math.inf)


def mechanisms(
    privacy: Privacy, sizes: IndexArray, mode: str
) -> tuple[list[Mechanism], IndexArray]:
    """The mechanisms that bags of these sizes take, and each bag's place among them."""
    if mode == "llp":  # Only a bag of one row can differ.
        return [mechanism(privacy, size, mode) for size in (1, 2)], np.minimum(sizes, 2) - 1
    distinct, places = np.unique(sizes, return_inverse=True)
    return [mechanism(privacy, int(size), mode) for size in distinct], places


def noise_variances(
    privacy: Privacy, sizes: IndexArray, mode: str, on_rows: bool = False
) -> FloatArray:
    """The variance that noise adds to each bag's label, in the labels' units."""
    if on_rows:
        of_row = noise_variances(privacy, np.ones_like(sizes), "llp")
        return of_row / sizes if mode == "llp" else of_row
    chosen, places = mechanisms(privacy, sizes, mode)
    widths = (privacy.bounds[1] - privacy.bounds[0]) / np.where(mode == "llp", sizes, 1)
    return np.array([each.variance for each in chosen])[places] * widths**2


def grid_step(privacy: Privacy) -> float:
    return (privacy.bounds[1] - privacy.bounds[0]) / GRID_STEPS
