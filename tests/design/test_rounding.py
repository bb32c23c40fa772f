"""Rank is judged by the precision that the data came in."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import fastagg as fa
from fastagg._design.whitening import Space
from tests.notices import only_notice
from tests.oracles import centroids

N = 3000
STORED = {
    "float32": np.float32,
    "float32, widened": lambda X: X.astype(np.float32).astype(float),
    "float32, as text": lambda X: X.astype(np.float32).astype(str).astype(float),
    "4 decimals": lambda X: X.round(4),
    "6 digits": lambda X: np.char.mod("%g", X).astype(float),
}
CONSTANT = {
    "float64": lambda a, b: (a + 0.7) * b / b - a,
    "large": lambda a, b: 1e12 * b / a * a / b,
    "zero": lambda a, b: (a + b) / 3 * 3 - a - b,
    "float32": lambda a, b: np.float32(a / (a + b)) + np.float32(b) / np.float32(a + b),
    "text": lambda a, b: sum((each / (1 + a + b)).round(5) for each in (1, a, b)).round(5),
}


def released_in(size, y):
    return fa.release(y, fa.Bags.from_ids(np.arange(len(y)) // size))


@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(("value", "intercept"), [(0, True), (0, False), (7, True)])
def test_ridge_ignores_a_column_that_says_nothing(rng, loss, family, value, intercept):
    X, y, _ = fa.make_isotropic(N, 3, family=family, rng=rng)
    options = {"loss": loss, "family": family, "alpha": 1e-5, "intercept": intercept}
    model = fa.fit(np.insert(X, 1, value, axis=1), released_in(4, y), **options)
    expected = np.insert(fa.fit(X, released_in(4, y), **options).coef, 1, 0)
    assert model.coef == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("loss", ["instance", "bag"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("kind", CONSTANT)
def test_a_constant_with_rounding_errors_is_left_out(rng, kind, family, loss):
    X, y, _ = fa.make_isotropic(N, 2, family=family, rng=rng)
    column = CONSTANT[kind](*rng.uniform(0.5, 2, (2, N)))
    assert np.ptp(column) > 0
    padded, released = np.column_stack([X, column]), released_in(5, y)
    with only_notice("rank-deficient", "column 2."):
        model = fa.fit(padded, released, loss=loss, family=family)
    plain = fa.fit(X, released, loss=loss, family=family)
    assert model.coef == pytest.approx([*plain.coef, 0], rel=1e-2, abs=1e-9)
    assert Space.of(padded, 1).rank == 2


@pytest.mark.parametrize("kind", CONSTANT)
def test_a_table_does_not_use_such_a_constant(rng, kind):
    a, b = rng.uniform(0.5, 2, (2, N))
    with only_notice("unused-column", '"c"'):
        fa.release_table(
            pd.DataFrame({"a": a, "c": CONSTANT[kind](a, b), "y": b}), label="y", min_size=5
        )


@pytest.mark.parametrize("alike", [1, 30], ids=["by row", "by bag"])
@pytest.mark.parametrize("kind", STORED)
def test_rounded_shares_still_sum_to_one(rng, kind, alike):
    shares = np.repeat(rng.dirichlet([3, 3, 3], N // alike), alike, axis=0)
    X = np.column_stack([shares, rng.normal(size=N)])
    released = released_in(30, X @ [1, 2, 6, 1] + rng.normal(size=N))
    with only_notice("rank-deficient", "columns 0, 1, 2 and the intercept"):
        model = fa.fit(STORED[kind](X), released)
    means = centroids(X, released.bags.ids)
    expected = np.linalg.lstsq(means - means.mean(axis=0), released.labels, rcond=1e-9)[0]
    assert model.coef == pytest.approx(expected, abs=0.01)
    assert Space.of(STORED[kind](X), 1).rank == 3


@pytest.mark.parametrize(
    "stored",
    [
        lambda z: np.rint(2 * z) + 1.7e15,
        lambda z: np.rint(z) / 2 + 1e6,
        lambda z: (47.3 + z / 2000).round(4),
        lambda z: np.float32(1000 + z / 500),
        lambda z: 1e9 + z / 1000,
        lambda z: z * 1e-17,
        lambda z: (z > 2.5) * 1e-9,
    ],
)
def test_small_but_real_variation_is_fitted(rng, stored):
    z = rng.normal(size=10 * N)
    X, released = stored(z)[:, None], released_in(100, z)
    means = centroids(X.astype(float) - X[0], released.bags.ids)
    slope = sm.OLS(released.labels, sm.add_constant(means / means.std())).fit().params[1]
    assert fa.fit(X, released).coef == pytest.approx(slope / means.std())
    assert Space.of(X, 1).rank == 1
