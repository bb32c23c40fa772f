"""The guarantee for classes, by going through every small bag and each of its neighbours."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import fastagg as fa
from fastagg._labels.calibration import CHANCES, GRID_STEPS
from fastagg._labels.class_mechanisms import (
    AMONG_CLASSES,
    class_mechanism,
    class_noise_scales,
    class_noise_variances,
)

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


@pytest.mark.parametrize(("n_classes", "size"), [(2, 1), (3, 3), (9, 1), (9, 2)])
@pytest.mark.parametrize("epsilon", [0.3, 2])
def test_randomised_response_spends_epsilon_exactly(n_classes, size, epsilon):
    chosen = class_mechanism(fa.Privacy(epsilon, (0, 1)), size, "mir", n_classes)
    chance, units = chosen.scale / CHANCES, np.eye(n_classes)
    if chosen.name == AMONG_CLASSES:
        laws = (1 - chance) * units + chance / n_classes
    else:
        assert chosen.name == "randomised response"
        outputs = np.array([*product((0, 1), repeat=n_classes)])
        laws = np.where(outputs == units[:, None], 1 - chance, chance).prod(axis=2)
    largest = max(
        np.log(laws[[0, *rest]].mean(axis=0) / laws[[1, *rest]].mean(axis=0)).max()
        for rest in product(range(n_classes), repeat=size - 1)
    )
    assert epsilon * (1 - 1e-9) <= largest <= epsilon


def test_noise_on_whole_counts_spends_epsilon_exactly():
    chosen = class_mechanism(fa.Privacy(2, (0, 1)), 3, "llp", 3)
    law, outputs = (
        stats.dlaplace(GRID_STEPS / chosen.scale),
        np.array([*product(range(-1, 5), repeat=3)]),
    )
    largest = max(
        np.subtract(*(law.logpmf(outputs - rows.sum(axis=0)).sum(axis=1) for rows in pair)).max()
        for pair in neighbours(3)
    )
    assert 2 * (1 - 1e-4) <= largest <= 2
    assert chosen.variance == pytest.approx(law.var())


@pytest.mark.parametrize(
    ("mode", "n_classes", "epsilon", "delta", "name"),
    [
        ("llp", 3, 1, 0, "discrete Laplace on counts"),
        ("llp", 3, 0.1, 0.1, "discrete Gaussian"),
        ("mir", 3, 1, 0, AMONG_CLASSES),
        ("mir", 3, 1, 1e-5, AMONG_CLASSES),
        ("mir", 12, 0.1, 0, "randomised response"),
    ],
)
def test_a_release_draws_that_noise_for_every_class(mode, n_classes, epsilon, delta, name):
    bags, privacy = fa.Bags.from_ids(np.arange(80_000) // 4), fa.Privacy(epsilon, (0, 1), delta)
    assert class_mechanism(privacy, 4, mode, n_classes).name == name
    labels = fa.release(
        [1] * 80_000, bags, classes=range(n_classes), mode=mode, privacy=privacy
    ).labels
    variance = class_noise_variances(privacy, bags.sizes, mode, n_classes)[0]
    noise = (labels - np.eye(n_classes)[1]) / variance**0.5
    np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.05)
    assert np.mean(noise**2) == pytest.approx(1, abs=0.1)
    if name != AMONG_CLASSES:
        np.testing.assert_allclose(np.cov(noise.T), np.eye(n_classes), atol=0.14)
