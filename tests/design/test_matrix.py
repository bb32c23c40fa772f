import numpy as np
import pytest

from fastagg import Bags
from fastagg._design.matrix import Dense


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, np.int16])
def test_operations_follow_their_formulas(store, rng):
    X, origin = rng.integers(-9, 9, (20_000, 9)).astype(float), rng.normal(size=9)
    design, Z = Dense(store(X), 2), np.c_[X - origin, np.ones(len(X))]
    theta, values = rng.normal(size=(10, 3)), rng.normal(size=(len(X), 3))
    assert np.allclose(design.product(origin, theta), Z @ theta)
    assert np.allclose(design.product(origin, theta[:9, 0]), Z[:, :9] @ theta[:9, 0])
    assert np.allclose(design.transposed_product(origin, values), Z.T @ values)

    gram = (Z.T * values[:, 0]) @ Z
    assert np.allclose(design.gram(origin, values[:, 0], None), gram)
    assert np.allclose(design.gram(origin, values[:, 0], theta), theta.T @ gram @ theta)

    bags, weights = Bags.from_ids(rng.integers(0, 5, len(X))), rng.random(5)
    sums = np.diag(weights)[bags.ids].T @ Z[:, :9]
    assert np.allclose(design.bag_sums(origin, weights, bags), sums)
    assert np.array_equal(design.take(np.array([7, 2])).rows(slice(None)), X[[7, 2]])
    assert (design.reach(origin) >= np.abs(Z[:, :9]).max(axis=0) - 1e-12).all()
