"""Amounts that are mostly 0, with a long tail."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm

import fastagg as fa
from fastagg._models.families import family_of
from fastagg._utils.errors import collecting_notices

LOSSES = ["instance", "bag", "aggregate"]
TRUE = np.array([0.5, -0.3, 0.0])


def amounts(rng, n_rows, share=0.2, exposure=1.0):
    """Features, labels that are sums of a few long-tailed payments, and the labels' means."""
    X = rng.normal(size=(n_rows, 3))
    means = exposure * np.exp(X @ TRUE)
    payments = rng.poisson(share * means**0.5)
    return X, rng.gamma(0.7 * payments + 1e-300, means**0.5 / (0.7 * share)), means


def alone(y):
    return fa.Release(fa.Bags.from_ids(np.arange(len(y))), y)


def oracle(y, X, power, **more):
    family = sm.families.Tweedie(var_power=power)
    return sm.GLM(y, sm.add_constant(X), family, **more).fit(tol=1e-13, maxiter=500)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("power", [1.05, 1.5, 1.9, 2])
def test_bags_of_one_row_give_the_fit_of_statsmodels(power, form, rng):
    years = rng.uniform(0.2, 3, 500)
    X, y, means = amounts(rng, 500, exposure=years)
    y = rng.gamma(2, means / 2) if power == 2 else y
    for exposure in None, years:
        expected = oracle(y, X, power, exposure=exposure).params
        for loss in LOSSES:
            options = {"power": power, "loss": loss, "exposure": exposure, "alpha": 0}
            model = fa.fit(form(X), alone(y), family="tweedie", **options)
            assert np.r_[model.intercept, model.coef] == pytest.approx(expected, abs=1e-6)
            assert (model.family, model.power) == ("tweedie", power)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("privacy", [None, fa.Privacy(1.0, bounds=(0, 50))])
@pytest.mark.parametrize("power", [1.3, 2])
def test_a_fit_is_where_the_gradient_of_the_bag_loss_is_zero(loss, privacy, power, rng):
    years = rng.uniform(0.5, 2, 3000)
    X, y, _ = amounts(rng, 3000, share=1.0, exposure=years)
    bags = fa.make_bags(X, min_size=30, rng=0)
    release = fa.release(np.minimum(y, 50), bags, privacy=privacy, rng=0)
    options = {"family": "tweedie", "power": power, "loss": loss, "exposure": years}
    objective = fa.BagLoss(release, **options)
    for features in X, scipy.sparse.csr_array(X):
        with collecting_notices():
            model = fa.fit(features, release, alpha=0, weights="size", **options)
        gradient = objective(X @ model.coef + model.intercept)[0]
        assert sm.add_constant(X).T @ gradient == pytest.approx(0, abs=1e-5)

    scores, step = rng.normal(size=3000), 1e-5 * rng.normal(size=3000)
    change = objective.value(scores + step) - objective.value(scores - step)
    assert 3000 * change / 2 == pytest.approx(objective(scores)[0] @ step, rel=1e-5)


def test_a_family_keeps_its_power_in_a_pickle():
    assert pickle.loads(pickle.dumps(family_of("tweedie", 1.2))).power == 1.2
