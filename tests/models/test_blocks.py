"""Category and sparse features give what their dense matrix gives."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastagg as fa
from fastagg._design.blocks import Blocks
from fastagg.sklearn import AggregateClassifier
from tests.notices import allowing, only_notice

FAMILIES, LOSSES = ["gaussian", "binomial", "poisson"], ["instance", "bag", "aggregate"]


@pytest.fixture
def case(rng):
    """Blocks with their columns interleaved, the same matrix by pandas, and a release."""
    n_rows, n_levels = 3000, np.array([4, 19])
    numbers = rng.normal(size=(n_rows, 2)) + np.array([0, 50])
    codes = rng.integers(n_levels, size=(n_rows, 2), dtype=np.int32)
    blocks = Blocks(23, numbers, codes, np.array([0, 4]), np.array([1, 5]), n_levels)
    first, second = (pd.get_dummies(column, drop_first=True) for column in codes.T)
    X = np.column_stack([numbers[:, 0], first, numbers[:, 1], second]).astype(float)
    y = rng.logistic((X - X.mean(axis=0)) @ rng.normal(size=23) / 2) > 0
    return blocks, X, fa.release(y, fa.make_bags(X, min_size=4, strategy="kmeans", rng=0))


@allowing("unsuited-loss")
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("family", FAMILIES)
def test_direct_and_iterative_fits_equal_the_dense_fit(case, family, loss, set_thresholds):
    blocks, X, release = case
    options = {"family": family, "loss": loss, "weights": "size", "intercept": loss != "instance"}
    set_thresholds(scoring_steps=2)
    dense = fa.fit(X, release, **options)
    for features in blocks, scipy.sparse.coo_matrix(X):
        model = fa.fit(features, release, **options)
        assert model.coef == pytest.approx(dense.coef, abs=1e-8)
        assert model.stderr == pytest.approx(dense.stderr, rel=1e-5)
        assert model.predict(features) == pytest.approx(dense.predict(X), abs=1e-8)
    dense = fa.fit(X, release, alpha=1e-3, **options)
    set_thresholds(most_direct_linear=0, most_direct_glm=0)
    model = fa.fit(blocks, release, alpha=1e-3, **options)
    assert model.converged
    assert model.coef == pytest.approx(dense.coef, abs=1e-4)
    assert "matrix of all pairs" in model.summary()


@pytest.mark.parametrize("dense_cells", [0, 10**9])
@pytest.mark.parametrize("family", FAMILIES[:2])
def test_nested_levels_are_named(case, family, dense_cells, monkeypatch, set_thresholds):
    _, X, release = case
    X = np.column_stack([X[:, 5:], X[:, 5:8].sum(axis=1), np.zeros(len(X))])
    set_thresholds(dense_tile_cells=dense_cells)
    monkeypatch.setattr("fastagg._models.problem.Problem.is_underdetermined", False)
    with only_notice("rank-deficient", "columns 0, 1, 2, 18, 19"):
        dense, sparse = (fa.fit(f, release, family=family) for f in (X, scipy.sparse.csr_array(X)))
    assert sparse.coef == pytest.approx(dense.coef, abs=1e-7)


def test_levels_that_outnumber_the_bags_get_a_penalty(rng):
    n_rows, width = 20_000, 200_000
    levels, effects = rng.zipf(1.3, 2 * n_rows) % width, rng.normal(size=width)
    X = scipy.sparse.csr_array(
        (np.ones(2 * n_rows), levels, np.arange(2 * n_rows + 1)), (2 * n_rows, width)
    )
    y = rng.normal(effects[levels])
    bags = fa.Bags.from_ids(levels[:n_rows].argsort().argsort() // 10)
    release = fa.release(y[:n_rows], bags)
    with only_notice("penalty-chosen"):
        model = fa.fit(X[:n_rows], release)

    def error(model):
        return np.mean((model.predict(X[n_rows:]) - y[n_rows:]) ** 2)

    others = [fa.fit(X[:n_rows], release, alpha=model.alpha * factor) for factor in (1, 0.01, 100)]
    assert error(model) == pytest.approx(error(others[0]), rel=1e-4)
    assert error(model) < 1.02 * min(map(error, others))
    assert len(model.summary().splitlines()) < 50


def test_sparse_input_wherever_x_is_taken(case, set_thresholds):
    _, X, release = case
    sparse, bags, y = (
        scipy.sparse.csc_array(X),
        release.bags,
        X[:, 0] + X[:, 6] + np.sin(X[:, 4] * 9),
    )
    error = {"mode": "mir", "loss": "bag", "sigma": 1, "coef": np.linspace(0, 0.01, 23)}
    for measure in (
        lambda X: fa.expected_error(X, bags, **error),
        lambda X: fa.error_bound(X, bags, family="binomial", **error),
        lambda X: fa.random_bags_error(X, min_size=5, **error),
        lambda X: fa.describe_bags(bags, X).condition_number,
        lambda X: fa.audit(X, y, fa.release(y, bags)).guess_error_ratio,
        lambda X: fa.compare(X, y, min_sizes=5, strategies="random", repeats=1, rng=0).rows[1][
            "score"
        ],
        lambda X: AggregateClassifier().fit(X, release.labels[bags.ids], bags).predict_proba(X),
    ):
        assert measure(sparse) == pytest.approx(measure(X), rel=1e-6)
    assert fa.priorboost(sparse, y, min_size=5, rng=0).labels.var() > 0.6 * y.var()
    set_thresholds(most_eigenvalues=0)
    assert fa.describe_bags(bags, sparse).feature_share == pytest.approx(
        fa.describe_bags(bags, X).feature_share
    )


def test_bad_sparse_input(case):
    _, X, release = case
    X[7, 3] = np.nan
    with pytest.raises(fa.InputError, match="nan in row 7, column 3"):
        fa.fit(scipy.sparse.csr_array(X), release)
    with pytest.raises(fa.InputError, match=r"limit of 4,000.*compare"):
        fa.expected_error(
            scipy.sparse.eye(3000, 5000), release.bags, mode="llp", loss="bag", sigma=1
        )
