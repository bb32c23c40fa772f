import json
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

import fastagg as fa
from fastagg._design.dense import gram_of
from tests.notices import only_notice
from tests.oracles import centroids

exact_fit = partial(fa.fit, alpha=0, weights="equal")
"""The labels here are noise, which a default fit would rightly doubt."""


def svd_solution(X, ids, labels, loss, alpha=0.0, intercept=True, weights="equal"):
    """The minimum-norm minimiser of the literal loss."""
    design, target = (X, labels[ids]) if loss == "instance" else (centroids(X, ids), labels)
    shares = np.bincount(ids) if weights == "size" and loss != "instance" else np.ones(len(target))
    shares = shares / shares.sum()
    centre, level = (shares @ design, shares @ target) if intercept else (0 * design[0], 0)
    rows = np.vstack(
        [(design - centre) * np.sqrt(shares)[:, None], np.sqrt(alpha) * np.eye(X.shape[1])]
    )
    goal = np.append((target - level) * np.sqrt(shares), np.zeros(X.shape[1]))
    coef = np.linalg.lstsq(rows, goal, rcond=1e-12)[0]
    return coef, level - centre @ coef


def given_release(rng, n_rows, n_bags):
    bags = fa.Bags.from_ids(rng.integers(0, n_bags, n_rows))
    return fa.Release(bags, rng.normal(size=bags.n_bags))


@given(
    seed=st.integers(0, 2**32),
    loss=st.sampled_from(["instance", "bag", "aggregate"]),
    alpha=st.sampled_from([0, 0, 0.3]),
    intercept=st.booleans(),
    weights=st.sampled_from(["equal", "size"]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, np.float32, np.int16]),
    n_rows=st.sampled_from([200, 30_000]),
)
def test_fits_agree_with_svd(seed, loss, alpha, intercept, weights, layout, n_rows):
    rng = np.random.default_rng(seed)
    X = layout(rng.normal(3, 9, size=(n_rows, rng.integers(1, 10))))
    released = given_release(rng, n_rows, n_rows // 5)
    model = exact_fit(X, released, loss=loss, alpha=alpha, intercept=intercept, weights=weights)
    coef, level = svd_solution(
        X.astype(float), released.bags.ids, released.labels, loss, alpha, intercept, weights
    )
    assert model.coef == pytest.approx(coef, rel=1e-8, abs=1e-12)
    np.testing.assert_allclose(model.predict(X), X @ coef + level, rtol=5e-8, atol=5e-11)


@pytest.mark.parametrize("loss", ["instance", "bag"])
@pytest.mark.parametrize(
    "kind", ["equal columns", "all dummies", "constant", "scaled copy", "wide"]
)
def test_rank_deficiency_gives_the_minimum_norm(rng, kind, loss):
    X = rng.normal(size=(120, 3))
    X, *parts = {
        "equal columns": (X[:, [0, 1, 2, 1]], "rank 4 for 5", "columns 1, 3"),
        "all dummies": (
            np.hstack([X, np.eye(3)[rng.integers(0, 3, 120)]]),
            "3, 4, 5 and the intercept",
        ),
        "constant": (np.column_stack([X, np.full(120, 0.1)]), "column 3"),
        "scaled copy": (np.column_stack([X, 1000 * X[:, 0]]), "columns 0, 3"),
        "wide": (rng.normal(size=(120, 150)), "20 bags"),
    }[kind]
    released = fa.Release(fa.Bags.from_ids(np.arange(120) % 20), rng.normal(size=20))
    with only_notice("rank-deficient", *parts):
        model = exact_fit(X, released, loss=loss)
    coef, level = svd_solution(X, released.bags.ids, released.labels, loss)
    assert model.coef == pytest.approx(coef, abs=1e-9)
    assert model.intercept == pytest.approx(level, abs=1e-9)


def test_a_column_with_equal_bag_means_is_undetermined(rng):
    X, ids = rng.normal(size=(300, 2)), np.arange(300) // 10
    X[:, 1] -= centroids(X, ids)[ids, 1]
    with only_notice("rank-deficient", "column 1"):
        assert (
            abs(exact_fit(X, fa.release(rng.normal(size=300), fa.Bags.from_ids(ids))).coef[1])
            < 1e-9
        )


@pytest.mark.parametrize("loss", ["instance", "bag"])
@pytest.mark.parametrize("kind", ["timestamp", "condition 1e8", "huge", "tiny"])
def test_ill_conditioning_keeps_its_digits(rng, kind, loss):
    Z, released = rng.normal(size=(5000, 3)), given_release(rng, 5000, 500)
    mix, offset = {
        "timestamp": (np.diag([1e9, 1e-3, 1]), [1.7e12, 0, 0]),
        "condition 1e8": (np.array([[1, 1, 0], [0, 1e-8, 0], [0, 0, 1]]), 0),
        "huge": (np.eye(3) * 1e180, 0),
        "tiny": (np.eye(3) * 1e-180, 0),
    }[kind]
    model = exact_fit(Z @ mix + offset, released, loss=loss)
    assert mix @ model.coef == pytest.approx(
        svd_solution(Z, released.bags.ids, released.labels, loss)[0], rel=1e-4
    )


@pytest.mark.parametrize("loss", ["instance", "bag"])
def test_X_is_not_copied(rng, loss):
    X = rng.normal(size=(400_000, 32)).astype(np.float32)
    released = given_release(rng, 400_000, 40_000)
    exact_fit(X, released, loss=loss)
    tracemalloc.start()
    exact_fit(X, released, loss=loss, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_auto_picks_the_loss_and_a_wrong_pairing_warns(rng):
    X = rng.normal(size=(300, 2))
    for strategy, right, wrong in ("labels", "instance", "bag"), ("random", "bag", "instance"):
        released = fa.release(X[:, 0], fa.make_bags(X, X[:, 0], min_size=5, strategy=strategy))
        assert exact_fit(X, released).loss == right
        with only_notice("unsuited-loss", f'loss="{right}"'):
            assert "No standard errors" in exact_fit(X, released, loss=wrong).summary()


def test_standard_errors_match_statsmodels(rng):
    X, released = rng.normal(5, 1, size=(900, 3)), given_release(rng, 900, 100)
    ids, labels = released.bags.ids, released.labels
    model = exact_fit(X, released)
    oracle = sm.OLS(labels, sm.add_constant(centroids(X, ids))).fit(cov_type="HC3")
    assert [model.intercept_stderr, *model.stderr] == pytest.approx(oracle.bse)
    assert "95% from" in model.summary()
    clustered = {"groups": ids, "use_correction": False}
    oracle = sm.OLS(labels[ids], sm.add_constant(X)).fit(cov_type="cluster", cov_kwds=clustered)
    assert exact_fit(X, released, loss="instance").stderr == pytest.approx(
        oracle.bse[1:] * (100 / 96) ** 0.5
    )


def test_sampled_standard_errors_are_close(rng, set_thresholds):
    X, released = rng.normal(size=(200_000, 3)), given_release(rng, 200_000, 70_001)
    sampled = exact_fit(X, released, loss="instance").stderr
    set_thresholds(covariance_bags=10**9)
    assert sampled == pytest.approx(exact_fit(X, released, loss="instance").stderr, rel=0.05)


@pytest.mark.parametrize("width", [8, 9, 10, 23, 34, 80])
def test_the_gram_kernel_matches_blas(rng, width):
    tile = rng.normal(size=(333, width))
    assert gram_of(tile) == pytest.approx(tile.T @ tile, abs=1e-11)


def test_named_columns_are_found_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    model = exact_fit(frame, given_release(rng, 100, 20))
    assert model.predict(frame[["b", "a"]]) == pytest.approx(model.predict(frame.to_numpy()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((7, 2))}, "X has 7 rows"),
        ({"X": np.where(np.arange(8) == 3, np.nan, 1.0)}, "nan in row 3"),
        ({"X": np.where(np.arange(8) == 3, np.inf, 1.0), "family": "poisson"}, "inf in row 3"),
        ({"alpha": -1}, "at least 0"),
        ({"loss": "bags"}, 'Did you mean "bag"'),
        ({"family": "binomial"}, "between 0 and 1"),
        ({"release": [1, 2]}, "release"),
    ],
)
def test_bad_input(change, message):
    released = fa.release(np.arange(8), fa.Bags.from_ids(np.arange(8) // 2))
    with pytest.raises(fa.InputError, match=message):
        exact_fit(**{"X": np.arange(8), "release": released, **change})


def test_a_model_survives_its_file_and_damage_is_named(rng, tmp_path):
    X, path = rng.normal(size=(100, 2)), tmp_path / "model.json"
    model = exact_fit(X, given_release(rng, 100, 20))
    model.save(path)
    assert np.array_equal(fa.Model.load(path).predict(X), model.predict(X))
    assert fa.Model.load(path).summary() == model.summary()

    good = json.loads(path.read_text())
    faults = [{**good, name: value} for name in good for value in ([[]], {"a": 1})]
    faults += [
        {**good, "coef": [1.0]},
        {**good, "coef": [np.nan, 1]},
        {**good, "family": "x"},
        [],
        {},
    ]
    for text in [*map(json.dumps, faults), "", json.dumps(good)[:-9], "[" * 10**5]:
        path.write_text(text)
        with pytest.raises(fa.InputError, match=r"damaged.*again"):
            fa.Model.load(path)
    path.write_text(json.dumps({**good, "version": 99}))
    with pytest.raises(fa.InputError, match="Upgrade"):
        fa.Model.load(path)
