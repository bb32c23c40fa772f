import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import fastagg as fa
from tests.oracles import centroids

cases = pytest.mark.parametrize(
    ("mode", "loss"), [(m, loss) for m in ("llp", "mir") for loss in ("instance", "bag")]
)


def simulated_error(X, bags, draw, coef, rng, mode, privacy=None, repeats=400, **options):
    releases = (
        fa.release(draw(), bags(), mode=mode, rng=rng, privacy=privacy) for _ in range(repeats)
    )
    options |= {"alpha": 0, "weights": "equal", "intercept": False, "threads": 1}
    fits = (fa.fit(X, released, **options) for released in releases)
    return np.mean([np.sum((model.coef - coef) ** 2) for model in fits])


def uneven_bags(X):
    ids = fa.make_bags(X, min_size=4, rng=0).ids
    return fa.Bags.from_ids(np.where(ids % 4 == 1, ids - 1, ids))


@cases
@pytest.mark.parametrize("privacy", [None, fa.Privacy(4, (-8, 8)), fa.Privacy(6, (-8, 8), 1e-4)])
def test_linear_error_matches_simulation(rng, mode, loss, privacy, seeded_noise):
    X, coef = rng.normal(size=(1500, 8)), np.full(8, 0.3)
    bags, options = uneven_bags(X), {"mode": mode, "loss": loss, "privacy": privacy}
    measured = simulated_error(
        X, lambda: bags, lambda: rng.normal(X @ coef, 1.5), coef, rng, **options
    )
    assert fa.expected_error(X, bags, sigma=1.5, coef=coef, **options) == pytest.approx(
        measured, rel=0.1
    )


@pytest.mark.parametrize("mode", ["llp", "mir"])
@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_glm_error_matches_simulation(rng, family, mode, loss):
    X, coef = rng.normal(size=(3000, 6)), np.full(6, 0.3)
    bags, options = uneven_bags(X), {"mode": mode, "loss": loss, "family": family}

    def draw():
        return (
            rng.poisson(np.exp(X @ coef))
            if family == "poisson"
            else rng.binomial(1, expit(X @ coef))
        )

    predicted = fa.expected_error(X, bags, coef=coef, **options)
    assert predicted == pytest.approx(
        simulated_error(X, lambda: bags, draw, coef, rng, repeats=120, **options), rel=0.2
    )
    assert fa.error_bound(X, bags, coef=coef, **options) >= predicted


@cases
def test_random_bags_need_not_be_made(rng, mode, loss, quiet):
    X, coef = rng.normal(0.3, 1, size=(3000, 6)) * np.linspace(1, 2, 6), np.full(6, 0.4)

    def bags():
        return fa.make_bags(X, min_size=10, strategy="random", rng=rng)

    measured = simulated_error(X, bags, lambda: rng.normal(X @ coef, 1), coef, rng, mode, loss=loss)
    predicted = fa.random_bags_error(X, min_size=10, mode=mode, loss=loss, sigma=1, coef=coef)
    assert predicted == pytest.approx(measured, rel=0.1)


@cases
@given(seed=st.integers(0, 2**32), sigma=st.sampled_from([0, 0.1, 3]))
def test_the_documented_formulas_and_their_bounds(mode, loss, seed, sigma):
    rng = np.random.default_rng(seed)
    X, theta = rng.normal(size=(90, 3)) @ rng.normal(size=(3, 3)), rng.normal(size=3)
    bags = fa.Bags.from_ids(rng.integers(0, 15, 90))
    M, s = centroids(X, bags.ids), bags.sizes
    v = centroids(((X - M[bags.ids]) @ theta)[:, None] ** 2, bags.ids)[:, 0]
    G, H, noise = X.T @ X, M.T @ M, sigma**2 / s if mode == "llp" else sigma**2 + v
    bias = np.linalg.solve(G, (G - M.T * s @ M) @ theta)
    exact = noise @ np.sum(np.linalg.solve(H, M.T) ** 2, axis=0)
    if loss == "instance":
        exact = bias @ bias + (s**2 * noise) @ np.sum(np.linalg.solve(G, M.T) ** 2, axis=0)
    options = {"mode": mode, "loss": loss, "sigma": sigma, "coef": theta}
    assert fa.expected_error(X, bags, **options) == pytest.approx(exact, rel=1e-5)
    for privacy in None, fa.Privacy(1, (0, 1)):
        bound = fa.error_bound(X, bags, privacy=privacy, **options)
        assert bound >= fa.expected_error(X, bags, privacy=privacy, **options)


@pytest.mark.parametrize("function", [fa.expected_error, fa.error_bound])
def test_refusals(rng, function):
    X, options = rng.normal(size=(60, 4)), {"mode": "llp", "loss": "bag", "sigma": 1}
    with pytest.raises(fa.InputError, match="made from labels"):
        function(X, fa.make_bags(y=X[:, 0], min_size=3, strategy="labels"), **options)
    with pytest.raises(fa.InputError, match="do not span"):
        function(X, fa.make_bags(X, min_size=20), **options)
    with pytest.raises(fa.InputError, match="coef"):
        function(X, fa.make_bags(X, min_size=3), **options | {"mode": "mir"})
