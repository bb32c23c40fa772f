"""Noise for classes, on each of a bag's counts or on each indicator of a class drawn in secret.

Changing one row's class moves two counts by 1. So the sensitivity is 2 in the sum of absolute
changes, for Laplace noise, and √2 in their Euclidean length, for Gaussian noise. Each count is a
sum of 0/1 labels, so it may instead take their noise at ε/2; and one class may be randomised whole.
"""

import math

import numpy as np

from fastagg._bags import Bags
from fastagg._kernels import noise
from fastagg._labels.calibration import (
    CHANCES,
    GAUSSIAN,
    GRID_STEPS,
    LAPLACE,
    Mechanism,
    amplified,
    mechanism,
    noise_scale,
)
from fastagg._labels.classes import class_counts
from fastagg._labels.entropy import Entropy
from fastagg._labels.mechanisms import noised, secret_draw
from fastagg._labels.privacy import Privacy
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray, IndexArray

AMONG_CLASSES = "randomised response among the classes"
_LEAST_EPSILON = 1e-7  # Below it those two cannot be drawn exactly.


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


def class_mechanism(privacy: Privacy, size: int, mode: str, n_classes: int) -> Mechanism:
    """The one of least variance for a bag. Its variance is the mean over the classes."""
    scale = int(class_noise_scales(privacy, np.array([size]), mode)[0])
    name, factor = (GAUSSIAN, 1) if privacy.delta else (LAPLACE, 2)
    epsilon = amplified(privacy.epsilon, size if mode == "mir" else 1) * (1 - 1e-12)
    n_summed = size if mode == "llp" else 1
    offers = [Mechanism(name, scale, factor * (scale / GRID_STEPS) ** 2)]
    if epsilon > _LEAST_EPSILON:
        offers.append(mechanism(Privacy(epsilon / 2, binary=True), n_summed, "llp"))
    if epsilon > _LEAST_EPSILON and n_summed == 1:
        offers.append(_among_classes(epsilon, n_classes))
    return min(offers, key=lambda offer: offer.variance)


def _among_classes(epsilon: float, n_classes: int) -> Mechanism:
    """With chance t ≥ C/(e^ε + C − 1), answer with any of the C classes at random."""
    odds = math.exp(-epsilon)
    swaps = math.floor(CHANCES * n_classes * odds / (1 + (n_classes - 1) * odds)) + 2
    kept = 1 - swaps / CHANCES
    return Mechanism(AMONG_CLASSES, swaps, (n_classes - 1) * (kept**-2 - 1) / n_classes**2)


def _mechanisms(
    privacy: Privacy, sizes: IndexArray, mode: str, n_classes: int
) -> tuple[list[Mechanism], IndexArray]:
    distinct, places = np.unique(sizes, return_inverse=True)
    return [class_mechanism(privacy, int(size), mode, n_classes) for size in distinct], places


def noisy_shares(
    codes: IndexArray, n_classes: int, bags: Bags, mode: str, privacy: Privacy, entropy: Entropy
) -> FloatArray:
    """Private labels (n_bags, n_classes). They are unbiased, so neither clipped nor rescaled."""
    units = np.eye(n_classes, dtype=np.int64)
    if mode == "mir":
        counts = units[codes[secret_draw(bags, entropy)]]
    else:
        counts = class_counts(codes, n_classes, bags)
    chosen, places = _mechanisms(privacy, bags.sizes, mode, n_classes)
    is_joint = np.array([each.name == AMONG_CLASSES for each in chosen])[places]
    noisy, steps = np.empty(counts.shape), counts[~is_joint].ravel() * GRID_STEPS
    apart = noised(steps, chosen, np.repeat(places[~is_joint], n_classes), entropy)
    noisy[~is_joint] = apart.reshape(-1, n_classes) / GRID_STEPS

    swaps = np.array([each.scale for each in chosen])[places[is_joint], None]
    is_swapped = entropy.draw(noise.UNIFORM, np.full(len(swaps), CHANCES))[:, None] < swaps
    others = units[entropy.draw(noise.UNIFORM, np.full(len(swaps), n_classes))]
    answers = np.where(is_swapped, others, counts[is_joint])
    noisy[is_joint] = (CHANCES * answers - swaps / n_classes) / (CHANCES - swaps)
    return noisy if mode == "mir" else noisy / bags.sizes[:, None]


def class_noise_variances(
    privacy: Privacy, sizes: IndexArray, mode: str, n_classes: int
) -> FloatArray:
    """The variance that noise adds to a share of each bag, on average over its classes."""
    chosen, places = _mechanisms(privacy, sizes, mode, n_classes)
    return (
        np.array([each.variance for each in chosen])[places]
        / np.where(mode == "llp", sizes, 1) ** 2
    )
