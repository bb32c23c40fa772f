"""Exact privacy loss, by enumerating the outputs of the real mechanisms on tiny inputs.

The sampler is replaced by a stub that records each scale that it is asked for and returns chosen
values. That gives each output's centre and scale, from which its distribution is exact.
"""

import itertools

import numpy as np
import pytest

import fastagg as fa
from fastagg._kernels import noise
from fastagg._labels import calibration, mechanisms
from fastagg._labels.mechanisms import noisy_bag_labels, noisy_rows

STEPS = 64
SUPPORT = np.arange(-4000, 4001)


class Stub:
    def __init__(self, drawn=0):
        self.drawn = drawn

    def draw(self, kind, scales):
        if kind == noise.UNIFORM:
            return np.full(len(scales), self.drawn)
        self.kind, self.scale = kind, scales[0]
        return np.zeros(len(scales), np.int64)

    def about(self, centre, share=1.0):
        gaps = np.abs(SUPPORT - round(centre * STEPS)) / (self.scale * share)
        weights = np.exp(-gaps if self.kind == noise.LAPLACE else -(gaps**2) / 2)
        return weights / weights.sum()


@pytest.fixture(autouse=True)
def coarse_grid(monkeypatch):
    monkeypatch.setattr(calibration, "GRID_STEPS", STEPS)
    monkeypatch.setattr(calibration, "_LEAST_SIGMA", 1)
    monkeypatch.setattr(mechanisms, "GRID_STEPS", STEPS)


def outputs(mechanism, y, privacy, share=1.0):
    bags, stubs = fa.Bags.from_ids(np.zeros(len(y), int)), [Stub(row) for row in range(len(y))]
    if mechanism == "rows":
        return stubs[0].about(noisy_rows(y, privacy, stubs[0])[0], share) if len(y) else None
    factor = len(y) if mechanism == "llp" else 1
    centres = [factor * noisy_bag_labels(y, bags, mechanism, privacy, stub)[0] for stub in stubs]
    return np.mean(
        [stub.about(centre, share) for stub, centre in zip(stubs, centres, strict=True)], axis=0
    )


def worst_excess(distribution, n_rows, epsilon):
    """The largest Σ max(0, P − e^ε Q) over neighbouring labels, some of them out of bounds."""
    values = -5.0, 0.3, 9.0
    found = {y: distribution(np.array(y)) for y in itertools.product(values, repeat=n_rows)}
    return max(
        np.maximum(found[y] - np.exp(epsilon) * found[other], 0).sum()
        for y, other in itertools.permutations(found, 2)
        if np.count_nonzero(np.subtract(y, other)) == 1
    )


@pytest.mark.parametrize("mechanism", ["llp", "mir", "rows"])
@pytest.mark.parametrize("n_rows", [2, 3])
@pytest.mark.parametrize(("epsilon", "delta"), [(0.7, 0), (2, 0), (0.7, 1e-3), (2, 1e-5)])
def test_the_guarantee_holds_and_fails_with_half_the_noise(mechanism, n_rows, epsilon, delta):
    privacy = fa.Privacy(epsilon, (0, 1), delta)
    assert worst_excess(lambda y: outputs(mechanism, y, privacy), n_rows, epsilon) <= delta + 1e-14
    assert (
        worst_excess(lambda y: outputs(mechanism, y, privacy, 0.5), n_rows, epsilon) > delta + 1e-3
    )


def test_sorting_on_true_labels_fails_whatever_the_noise():
    def memberships(y):
        ids = fa.make_bags(y=y, min_size=2, strategy="labels").ids
        return np.array([ids[0] == ids[row] for row in (1, 2, 3)], float)

    assert worst_excess(memberships, 4, epsilon=50) == 1
