import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import mean_poisson_deviance, roc_auc_score

import fastagg as fa
from tests.notices import only_notice
from tests.oracles import centroids

FAMILIES = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
both_families = pytest.mark.parametrize("family", FAMILIES)


def simulated(family, seed, n_rows=3000, mode="llp", strategy="whitened"):
    X, y, _ = fa.make_independent(n_rows, 4, family=family, signal=3, rng=seed)
    bags = fa.make_bags(X, min_size=7, strategy=strategy, rng=seed, effort="fast")
    uneven = fa.Bags.from_ids(np.where(bags.ids % 5 == 1, bags.ids - 1, bags.ids))
    return X + 0.5, fa.release(y, uneven, mode=mode, rng=seed)


def literal_loss(theta, X, released, family, loss, alpha, weights):
    ids = released.bags.ids
    labels = released.labels
    link = expit if family == "binomial" else np.exp
    means = link((centroids(X, ids) if loss == "aggregate" else X) @ theta[1:] + theta[0])
    means = centroids(means[:, None], ids)[:, 0] if loss == "bag" else means
    labels = labels[ids] if loss == "instance" else labels
    rest = -(1 - labels) * np.log1p(-means) if family == "binomial" else means
    sizes = released.bags.sizes if weights == "size" and loss != "instance" else None
    return (
        2 * np.average(rest - labels * np.log(means), weights=sizes) + alpha * theta[1:] @ theta[1:]
    )


@both_families
@pytest.mark.parametrize("mode", ["llp", "mir"])
def test_instance_and_aggregate_fits_match_statsmodels(family, mode):
    X, released = simulated(family, 0, mode=mode)
    ids, labels, sizes = released.bags.ids, released.labels, released.bags.sizes
    for options, oracle in [
        ({"loss": "instance"}, sm.GLM(labels[ids], sm.add_constant(X), FAMILIES[family])),
        (
            {"loss": "aggregate", "weights": "size"},
            sm.GLM(labels, sm.add_constant(centroids(X, ids)), FAMILIES[family], var_weights=sizes),
        ),
    ]:
        model = fa.fit(X, released, family=family, **options)
        assert [model.intercept, *model.coef] == pytest.approx(
            oracle.fit(tol=1e-13).params, abs=1e-8
        )
        assert model.converged


@both_families
@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
@pytest.mark.parametrize(
    ("mode", "strategy", "alpha", "weights"),
    [
        ("llp", "whitened", 0, "equal"),
        ("mir", "random", 0, "size"),
        ("mir", "whitened", 0.01, "size"),
        ("llp", "random", 0.01, "equal"),
    ],
)
def test_fits_reach_the_minimum_of_the_literal_loss(family, loss, mode, strategy, alpha, weights):
    X, released = simulated(family, 1, mode=mode, strategy=strategy)
    model = fa.fit(X, released, family=family, loss=loss, alpha=alpha, weights=weights)
    arguments = X, released, family, loss, alpha, weights
    oracle = minimize(literal_loss, np.zeros(5), arguments, tol=1e-10)
    assert literal_loss(np.append(model.intercept, model.coef), *arguments) <= oracle.fun + 1e-12


@both_families
def test_noisy_labels_outside_the_range_are_accepted(family, rng):
    X, released = simulated(family, 2, n_rows=20_000)
    noisy = fa.Release(released.bags, released.labels + rng.laplace(0, 0.4, released.bags.n_bags))
    assert noisy.labels.min() < 0
    model, clean = fa.fit(X, noisy, family=family), fa.fit(X, released, family=family)
    assert np.all(np.abs(model.coef - clean.coef) < 4 * model.stderr)


@pytest.mark.parametrize(
    ("x", "y", "family"),
    [
        ([1, 2, 3, 4], [0, 0, 1, 1], "binomial"),
        ([0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1], "binomial"),
        ([0, 0, 1, 1], [0, 0, 2, 5], "poisson"),
        ([1, 2, 3, 4], [-0.3, -0.2, 1.1, 1.4], "binomial"),
    ],
)
def test_separation_is_reported_and_alpha_cures_it(x, y, family):
    released = fa.Release(fa.Bags.from_ids(np.arange(len(y))), y)
    with only_notice("separation", "alpha"):
        assert not fa.fit(x, released, family=family, alpha=0).converged
    assert fa.fit(x, released, family=family, alpha=0.1).converged


@pytest.mark.parametrize("alpha", [0, 1])
def test_equal_labels_are_reported(alpha):
    with only_notice("separation"):
        fa.fit(
            [1, 2, 3, 5],
            fa.Release(fa.Bags.from_ids([0, 1, 2, 2]), [0, 0, 0]),
            family="binomial",
            alpha=alpha,
        )


@both_families
def test_rare_columns_do_not_hold_back_the_rest(family, rng, quiet):
    X, released = simulated(family, 4, n_rows=6000)
    rare = np.zeros((len(X), 8))
    rare[rng.choice(len(X), 8), np.arange(8)] = 1
    model = fa.fit(np.hstack([X, rare]), released, family=family, alpha=0, weights="equal")
    arguments = np.hstack([X, rare]), released, family, "bag", 0, "equal"
    oracle = minimize(literal_loss, np.zeros(13), arguments, tol=1e-9)
    assert literal_loss(np.append(model.intercept, model.coef), *arguments) <= oracle.fun + 1e-10


def test_running_out_of_steps_is_reported(set_thresholds):
    set_thresholds(most_newton_steps=1)
    with only_notice("not-converged"):
        model = fa.fit(*simulated("binomial", 0), family="binomial", alpha=0)
    assert "not converged" in model.summary()


def test_a_repeated_column_shares_its_coefficient():
    X, released = simulated("poisson", 3)
    with only_notice("rank-deficient", "rank 5"):
        coef = fa.fit(X[:, [0, 1, 2, 3, 0]], released, family="poisson").coef
    assert coef[[0, 4]] == pytest.approx(fa.fit(X, released, family="poisson").coef[0] / 2)


def test_large_counts_without_an_intercept(rng):
    X = rng.uniform(1, 2, (500, 2))
    released = fa.release(rng.poisson(np.exp(X @ [5, 3])), fa.make_bags(X, min_size=5, rng=0))
    assert fa.fit(X, released, family="poisson", intercept=False).coef == pytest.approx(
        [5, 3], abs=0.01
    )


@pytest.mark.parametrize("mode", ["llp", "mir"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_intervals_cover(rng, family, mode):
    X, _, coef = fa.make_isotropic(4000, 6, signal=3, rng=0)
    bags, covered, predictor = fa.make_bags(X, min_size=8, rng=0), [], X @ coef
    draw = {
        "gaussian": lambda: rng.normal(predictor, 0.5),
        "binomial": lambda: rng.random(len(X)) < expit(predictor),
        "poisson": lambda: rng.poisson(np.exp(predictor)),
    }[family]
    for _ in range(250):
        model = fa.fit(X, fa.release(draw(), bags, mode=mode, rng=rng), family=family, threads=1)
        covered.append(np.abs(model.coef - coef) < 1.96 * model.stderr)
    assert 0.93 < np.mean(covered) < 0.97


def held_out(X, y, train, family):
    """Predictions for the other rows, from default bags of 20 and from all labels."""
    bags = fa.make_bags(X[train], min_size=20, rng=0), fa.Bags.from_ids(np.arange(train.sum()))
    return [
        fa.fit(X[train], fa.release(y[train], each), family=family).predict(X[~train])
        for each in bags
    ]


def test_adult(data, quiet):
    parts = [
        pd.read_csv(data / f"adult.{name}.gz", header=None, comment="|")
        for name in ("data", "test")
    ]
    frame = pd.concat(parts)
    y, train = frame.pop(14).str.contains(">").to_numpy(), np.arange(len(frame)) < len(parts[0])
    ours, full = held_out(
        pd.get_dummies(frame, drop_first=True).to_numpy(float), y, train, "binomial"
    )
    assert roc_auc_score(y[~train], ours) > roc_auc_score(y[~train], full) - 0.005


def test_bike_rentals(data, rng, quiet):
    frame = pd.read_csv(data / "hour.csv").drop(
        columns=["instant", "dteday", "casual", "registered"]
    )
    y, train = frame.pop("cnt").to_numpy(), rng.random(len(frame)) < 0.75
    ours, full = held_out(frame.to_numpy(float), y, train, "poisson")
    assert mean_poisson_deviance(y[~train], ours) < 1.02 * mean_poisson_deviance(y[~train], full)
