"""Noise for classes, on each of a bag's counts or on each indicator of a class drawn in secret.

Changing one row's class moves two counts by 1. So the sensitivity is 2 in the sum of absolute
changes, for Laplace noise, and √2 in their Euclidean length, for Gaussian noise.
"""

import math

import numpy as np

from fastagg._bags import Bags
from fastagg._classes import class_counts
from fastagg._kernels import noise
from fastagg._privacy.calibration import GRID_STEPS, noise_scale
from fastagg._privacy.entropy import Entropy
from fastagg._privacy.guarantee import Privacy
from fastagg._privacy.labels import secret_draw
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray, IndexArray


def class_noise_scales(privacy: Privacy, sizes: IndexArray, mode: str) -> IndexArray:
    """For each bag, the Laplace scale or Gaussian σ on a count, of which 1 is `GRID_STEPS`."""
    hidden_among, places = np.unique(sizes ** (mode == "mir"), return_inverse=True)
    sensitivity = math.sqrt(2) * (1 + 1e-12) if privacy.delta else 2
    scales = [math.ceil(sensitivity * noise_scale(privacy, int(size))) for size in hidden_among]
    if max(scales) > noise.LARGEST_SCALE:
        raise InputError(
            f"`epsilon` is {privacy.epsilon:g}, too small to draw noise for. Raise it."
        )
    return np.array(scales)[places]


def noisy_shares(
    codes: IndexArray, n_classes: int, bags: Bags, mode: str, privacy: Privacy, entropy: Entropy
) -> FloatArray:
    """Private labels (n_bags, n_classes). They are unbiased, so neither clipped nor rescaled."""
    if mode == "mir":
        counts = np.eye(n_classes, dtype=np.int64)[codes[secret_draw(bags, entropy)]]
    else:
        counts = class_counts(codes, n_classes, bags)
    scales = np.repeat(class_noise_scales(privacy, bags.sizes, mode), n_classes)
    drawn = entropy.draw(noise.GAUSSIAN if privacy.delta else noise.LAPLACE, scales)
    noisy = (counts * GRID_STEPS + drawn.reshape(counts.shape)) / GRID_STEPS
    return noisy if mode == "mir" else noisy / bags.sizes[:, None]


def class_noise_variances(privacy: Privacy, sizes: IndexArray, mode: str) -> FloatArray:
    """The variance that noise adds to each share of each bag, (n_bags,)."""
    scales = class_noise_scales(privacy, sizes, mode) / GRID_STEPS
    return (1 if privacy.delta else 2) * (scales / sizes if mode == "llp" else scales) ** 2
