"""The guarantee for classes, by going through every small bag and each of its neighbours."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import fastagg as fa
from fastagg._privacy.calibration import GRID_STEPS
from fastagg._privacy.classes import class_noise_scales, class_noise_variances

CLASSES = np.eye(3)


def neighbours(size):
    for rest, (one, other) in product(product(range(3), repeat=size - 1), [(0, 1), (1, 0)]):
        yield CLASSES[[one, *rest]], CLASSES[[other, *rest]]


def density(outputs, rows, mode, noise):
    centres = rows if mode == "mir" else [rows.sum(axis=0)]
    return np.mean([noise.pdf(outputs - centre).prod(axis=1) for centre in centres], axis=0)


@pytest.mark.parametrize(("mode", "size", "epsilon"), [*product(["llp", "mir"], [1, 3], [0.3, 2])])
def test_the_largest_log_ratio_is_epsilon(mode, size, epsilon):
    """On the grid, discrete Laplace noise has the ratios of the continuous density."""
    (scale,) = class_noise_scales(fa.Privacy(epsilon, (0, 1)), np.array([size]), mode) / GRID_STEPS
    outputs = np.array([*product(np.arange(-1, size + 1.5, 0.5), repeat=3)])
    largest = max(
        np.log(
            np.divide(*(density(outputs, rows, mode, stats.laplace(0, scale)) for rows in pair))
        ).max()
        for pair in neighbours(size)
    )
    assert epsilon * (1 - 1e-4) <= largest <= epsilon


@pytest.mark.parametrize(("mode", "size"), [("llp", 2), ("mir", 1), ("mir", 2)])
def test_gaussian_noise_spends_delta_and_no_more(mode, size):
    privacy = fa.Privacy(1, (0, 1), 0.01)
    (sigma,) = class_noise_scales(privacy, np.array([size]), mode) / GRID_STEPS
    axis = np.linspace(-6 * sigma, 6 * sigma + size, 64)
    outputs = np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3)
    pairs = (
        [density(outputs, rows, mode, stats.norm(0, sigma)) for rows in pair]
        for pair in neighbours(size)
    )
    delta = max(np.maximum(p - np.e * q, 0).sum() for p, q in pairs) * (axis[1] - axis[0]) ** 3
    assert 0.0097 <= delta <= 0.0101  # The sum stands for an integral, to 1%.


@pytest.mark.parametrize(("mode", "delta"), [*product(["llp", "mir"], [0, 1e-5])])
def test_a_release_draws_that_noise_for_every_class(mode, delta):
    bags, privacy = fa.Bags.from_ids(np.arange(40_000) // 4), fa.Privacy(1, (0, 1), delta)
    labels = fa.release(
        ["b"] * 40_000, bags, classes=list("abc"), mode=mode, privacy=privacy
    ).labels
    noise = (labels - [0, 1, 0]) / class_noise_variances(privacy, bags.sizes, mode)[:, None] ** 0.5
    law = stats.norm() if delta else stats.laplace(0, 0.5**0.5)
    assert stats.kstest(noise.ravel(), law.cdf).pvalue > 1e-7
    np.testing.assert_allclose(np.cov(noise.T), np.eye(3), atol=0.14)
