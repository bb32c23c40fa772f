"""How much noise a guarantee takes. Every rounding here is towards more noise."""

import math
from functools import lru_cache

import numpy as np

from fastagg._kernels.noise import LARGEST_SCALE
from fastagg._privacy.guarantee import Privacy
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray, IndexArray

GRID_STEPS = 2**20
"""Labels are rounded to integers from 0 to this, which is therefore the sensitivity."""

_LEAST_SIGMA = 2**10  # Far above the few steps at which discrete and continuous δ differ.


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
    epsilon = privacy.epsilon + math.log1p(-(hidden_among - 1) * math.expm1(-privacy.epsilon))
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


def noise_scales(privacy: Privacy, sizes: IndexArray, mode: str) -> IndexArray:
    """The scale for each bag: on its sum under LLP, and on its drawn label under MIR."""
    if mode == "llp":
        return np.full(len(sizes), noise_scale(privacy))
    distinct, places = np.unique(sizes, return_inverse=True)
    return np.array([noise_scale(privacy, int(size)) for size in distinct])[places]


def noise_variances(
    privacy: Privacy, sizes: IndexArray, mode: str, on_rows: bool = False
) -> FloatArray:
    """The variance that noise adds to each bag's label, in the labels' units."""
    if on_rows:
        of_row = noise_variances(privacy, np.ones_like(sizes), "llp")
        return of_row / sizes if mode == "llp" else of_row
    scales = noise_scales(privacy, sizes, mode) * grid_step(privacy)
    return (1 if privacy.delta else 2) * (scales / sizes if mode == "llp" else scales) ** 2


def grid_step(privacy: Privacy) -> float:
    return (privacy.bounds[1] - privacy.bounds[0]) / GRID_STEPS
