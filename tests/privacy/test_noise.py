import io

import numpy as np
import pytest
from scipy import stats

from fastagg._kernels import noise
from fastagg._labels.calibration import gaussian_sigma
from fastagg._labels.entropy import Entropy

KINDS = {"laplace": noise.LAPLACE, "gaussian": noise.GAUSSIAN}
both_kinds = pytest.mark.parametrize("kind", KINDS)


def draws(kind, scale, count):
    return Entropy(np.random.default_rng(0).bytes).draw(kind, np.full(count, scale))


@both_kinds
@pytest.mark.parametrize("scale", [1, 3, 10])
def test_exact_probabilities(kind, scale):
    support, edge = np.arange(-500, 501), 3 * scale + 1
    weights = np.exp(
        -np.abs(support) / scale if kind == "laplace" else -((support / scale) ** 2) / 2
    )
    expected = np.bincount(np.clip(support, -edge, edge) + edge, weights / weights.sum())
    found = np.bincount(np.clip(draws(KINDS[kind], scale, 400_000), -edge, edge) + edge)
    assert stats.chisquare(found, expected * 400_000).pvalue > 0.001


def test_uniform_draws():
    assert (
        stats.chisquare(np.bincount(draws(noise.UNIFORM, 11, 100_000), minlength=11)).pvalue > 0.001
    )


@both_kinds
def test_the_largest_scale_does_not_overflow(kind):
    values = draws(KINDS[kind], noise.LARGEST_SCALE, 20_000) / noise.LARGEST_SCALE
    assert stats.kstest(values, "laplace" if kind == "laplace" else "norm").pvalue > 0.001


@both_kinds
def test_against_opendp(kind):
    import opendp.prelude as dp

    dp.enable_features("contrib")
    domain = dp.vector_domain(dp.atom_domain(T="i64"))
    metric = (dp.l1_distance if kind == "laplace" else dp.l2_distance)(T="i64")
    theirs = getattr(dp.m, f"make_{kind}")(domain, metric, scale=1000.0)([0] * 20_000)
    # OpenDP cannot be seeded, hence a level that chance all but never reaches.
    assert stats.ks_2samp(draws(KINDS[kind], 1000, 200_000), theirs).pvalue > 1e-7


@pytest.mark.parametrize("kind", [noise.UNIFORM, noise.LAPLACE, noise.GAUSSIAN])
def test_the_buffers_size_does_not_matter(rng, kind):
    stream, scales = rng.bytes(10**6), rng.integers(1, 2**21, 500)

    def drawn(size):
        source = io.BytesIO(stream)
        return Entropy(lambda _: source.read(size)).draw(kind, scales).tolist()

    assert drawn(1) == drawn(7) == drawn(10**6)


@pytest.mark.parametrize(("epsilon", "sigma"), [(0.5, 7.032), (1, 3.731), (2, 1.994), (4, 1.081)])
def test_gaussian_calibration(epsilon, sigma):
    assert gaussian_sigma(epsilon, 1e-5) == pytest.approx(sigma, rel=1e-3)
