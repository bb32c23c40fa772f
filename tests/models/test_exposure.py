"""Counts with an exposure, on arrays."""

import json

import numpy as np
import pytest
import scipy.sparse
import sklearn
import statsmodels.api as sm
from scipy.optimize import approx_fprime, minimize
from sklearn.model_selection import GridSearchCV

import fastagg as fa
from fastagg._design.blocks import as_features
from fastagg._models import block_passes, problem
from fastagg._models.families import FAMILY
from fastagg._models.target import Target
from fastagg.sklearn import AggregateRegressor, BagKFold, bag_scorer
from tests.oracles import ScoreLoss

COEF = np.array([0.5, -0.3, 0.0])


def claims(rng, n=600, k=4):
    """Exposure goes with the first feature, so a fit that overlooks it is far off."""
    X = rng.normal(size=(n, 3))
    years = np.exp(X[:, 0] + rng.normal(size=n) / 2)
    y = rng.poisson(years * np.exp(X @ COEF - 0.2)).astype(float)
    return X, years, y, fa.release(y, fa.Bags.from_ids(rng.permutation(n) // k))


def literal_loss(scores, years, released, loss):
    def means(values):
        return np.bincount(released.bags.ids, values) / released.bags.sizes

    if loss == "instance":
        mean, label = years * np.exp(scores), released.labels[released.bags.ids]
    elif loss == "bag":
        mean, label = means(years * np.exp(scores)), released.labels
    else:
        mean, label = means(years) * np.exp(means(scores)), released.labels
    return np.mean(mean - label * np.log(mean))


@pytest.mark.parametrize("stored", [np.asarray, scipy.sparse.csr_array])
def test_bags_of_one_row_equal_statsmodels(rng, stored):
    X, years, y, released = claims(rng, k=1)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), exposure=years)
    theirs = theirs.fit(cov_type="HC0", tol=1e-13)
    model = fa.fit(stored(X), released, exposure=years)
    assert [model.intercept, *model.coef] == pytest.approx(theirs.params, abs=1e-8)
    roots = np.sqrt(theirs.fittedvalues)  # Its last step is this least squares.
    step = sm.OLS(theirs.resid_pearson, sm.add_constant(X) * roots[:, None]).fit(cov_type="HC3")
    assert model.stderr == pytest.approx(step.bse[1:], rel=1e-5)
    assert model.predict(X, exposure=years) == pytest.approx(theirs.fittedvalues)
    assert model.predict(X, exposure=1) == pytest.approx(theirs.fittedvalues / years)


@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
def test_every_solver_minimises_the_literal_loss(rng, set_thresholds, loss):
    X, years, _, released = claims(rng)
    X[np.abs(X) < 0.1] = 0
    best = minimize(
        lambda t: literal_loss(X @ t[:3] + t[3], years, released, loss), np.zeros(4), tol=1e-10
    ).x
    models = [fa.fit(X, released, exposure=years, loss=loss)]
    X = scipy.sparse.csr_array(X)
    models.append(fa.fit(X, released, exposure=years, loss=loss))
    set_thresholds(dense_tile_cells=0)
    models.append(fa.fit(X, released, exposure=years, loss=loss))
    set_thresholds(most_direct_glm=0)
    models.append(fa.fit(X, released, exposure=years, loss=loss))
    for model in models:
        assert [*model.coef, model.intercept] == pytest.approx(best, abs=1e-4)
    assert models[0].stderr == pytest.approx(models[2].stderr, rel=1e-5)
    assert np.isnan(models[3].stderr).all()


def test_the_exact_hessian_has_the_offset(rng):
    X, years, _, released = claims(rng)
    theta = rng.normal(size=4) / 4
    for features in X, as_features(scipy.sparse.csr_array(X)):
        target = Target(released.bags, released.labels, exposure=years)
        part = block_passes.new_part(features, target, 1)
        objective = problem.Problem.of(part.alone, problem.Settings("bag", "poisson")).objective
        slopes = approx_fprime(theta, lambda t, p=part, o=objective: -p.gram(o, t, None)[:-1, -1])
        hessian = part.gram_and_correction(objective, theta, None).sum(axis=0)[:-1, :-1]
        assert hessian == pytest.approx(slopes, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
def test_the_loss_for_other_learners(rng, loss):
    _, years, y, released = claims(rng, n=40)
    scores, ours = rng.normal(size=40), fa.BagLoss(released, loss=loss, exposure=years)
    assert ours.value(scores) == pytest.approx(literal_loss(scores, years, released, loss))
    slopes = 40 * approx_fprime(scores, ours.value)
    assert ours(scores)[0] == pytest.approx(slopes, abs=1e-4)
    assert ours.start == pytest.approx(np.log(y.sum() / years.sum()))
    parts = [(len(rows), ours.subset(rows).value(scores[rows])) for rows in ours.folds(2, 0)[0]]
    assert sum(n * value for n, value in parts) == pytest.approx(40 * ours.value(scores))
    if loss == "bag":
        terms = released.bags, released.labels, 1.0 * released.bags.sizes
        defined = ScoreLoss(FAMILY["poisson"], *terms, scores, np.log(years))
        assert np.allclose(ours(scores), [defined.gradient, defined.bound])


def test_the_unit_of_exposure_moves_only_the_intercept(rng):
    X, years, _, released = claims(rng)
    one, other = (fa.fit(X, released, exposure=years * unit, alpha="auto") for unit in (1, 3e7))
    assert (one.alpha, *one.coef) == pytest.approx((other.alpha, *other.coef))
    assert one.intercept - other.intercept == pytest.approx(np.log(3e7))
    assert one.coef == pytest.approx(COEF, abs=0.1)


def test_trees_learn_rates_and_not_exposures(rng, quiet):
    X, years, _, released = claims(rng, n=4000)
    quick = {"num_leaves": 4, "learning_rate": 0.2, "feature_fraction": 1, "num_iterations": 60}
    model = fa.fit(X, released, exposure=years, learner="trees", params=quick, rng=0)
    assert np.median(np.abs(np.log(model.predict(X, exposure=1)) - (X @ COEF - 0.2))) < 0.15
    assert min(model._trees.held_out_score, model._trees.linear_score) > 0.75


def test_scores_are_of_counts(rng, tmp_path):
    X, years, _, released = claims(rng)
    fa.fit(X, released, exposure=years).save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["version"] > 2
    model, (X, years, _, released) = fa.Model.load(tmp_path / "model.json"), claims(rng)
    means = np.bincount(released.bags.ids, years * np.exp(X @ model.coef + model.intercept)) / 4
    flat = np.bincount(released.bags.ids, years) / 4 * released.labels.mean() / years.mean()
    share = 1 - np.sum((released.labels - means) ** 2) / np.sum((released.labels - flat) ** 2)
    assert model.score(X, released, exposure=years) == pytest.approx(share)
    with pytest.raises(fa.InputError, match="Pass exposure="):
        model.score(X, released)


def test_a_search_routes_the_exposure(rng):
    X, years, _, released = claims(rng)
    ids = released.bags.ids
    grid, y = {"alpha": [0.0, 100.0]}, released.labels[ids]
    with sklearn.config_context(enable_metadata_routing=True):
        for scoring in bag_scorer, None:
            search = GridSearchCV(AggregateRegressor(), grid, cv=BagKFold(), scoring=scoring)
            best = search.fit(X, y, bags=ids, exposure=years).best_estimator_
            assert search.best_score_ > 0.8
    assert best.coef_ == pytest.approx(fa.fit(X, released, exposure=years).coef)
    assert best.predict(X, exposure=years) == pytest.approx(best.predict(X, 1) * years)
    with pytest.raises(fa.InputError, match="Pass exposure="):
        best.score(X, y, bags=ids)


def test_bad_exposures(rng):
    X, years, _, released = claims(rng)
    for bad in 0, -1, np.nan, np.inf:
        with pytest.raises(fa.InputError, match=r"exposure.* row 7"):
            fa.fit(X, released, exposure=np.where(np.arange(600) == 7, bad, years))
    with pytest.raises(fa.InputError, match=r"599.*600"):
        fa.fit(X, released, exposure=years[1:])
    with pytest.raises(fa.InputError, match='Use family="poisson"'):
        fa.fit(X, released, exposure=years, family="gaussian")
    with pytest.raises(fa.InputError, match="fitted without an exposure"):
        fa.fit(X, released, family="poisson").predict(X, exposure=years)
