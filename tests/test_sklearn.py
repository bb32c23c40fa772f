import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastagg as fa
from fastagg.sklearn import AggregateClassifier, AggregateRegressor, BagKFold, bag_scorer
from tests.notices import only_notice

both = pytest.mark.parametrize(
    ("kind", "family"), [(AggregateRegressor, "gaussian"), (AggregateClassifier, "binomial")]
)


def bagged(family):
    X, y, _ = fa.make_isotropic(4000, 3, family=family, signal=6, rng=0)
    released = fa.release(y, fa.make_bags(X, min_size=10, strategy="random", rng=0))
    return X, released.labels[released.bags.ids], released.bags.ids


@pytest.mark.parametrize("kind", [AggregateRegressor, AggregateClassifier])
def test_check_estimator(kind, quiet):
    results = check_estimator(kind(), on_skip=None, on_fail=None)
    assert [result["exception"] for result in results if result["status"] == "failed"] == []


@both
def test_a_search_scores_by_bag(kind, family):
    X, y, bags = bagged(family)
    name = f"{kind.__name__.lower()}__alpha"
    search = GridSearchCV(
        make_pipeline(StandardScaler(), kind()),
        {name: [1, 1e-5]},
        cv=GroupKFold(3),
        error_score="raise",
    )
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(X, y, bags=bags, groups=bags).best_params_ == {name: 1e-5}


@both
def test_misuse_is_refused(kind, family):
    X, y, bags = bagged(family)
    with pytest.raises(fa.InputError, match="enable_metadata_routing"):
        kind().fit(X, y, bags).score(X, y)
    with pytest.raises(fa.InputError, match="differs within"):
        kind().fit(X, y, np.roll(bags, 1))


def test_without_bags_it_is_logistic_regression():
    X, y, _ = fa.make_isotropic(500, 3, family="binomial", rng=0)
    names = np.array(["no", "yes"])[y.astype(int)]
    oracle = LogisticRegression(C=np.inf, tol=1e-10).fit(X, names)
    assert AggregateClassifier().fit(X, names).predict_proba(X) == pytest.approx(
        oracle.predict_proba(X), abs=1e-6
    )


def test_it_takes_shares_of_several_classes(rng):
    X = rng.normal(size=(1500, 2))
    names = np.array(list("abc"))[rng.gumbel(X @ [[2, 0, -2], [0, 2, 0]]).argmax(axis=1)]
    oracle = LogisticRegression(C=np.inf, tol=1e-10).fit(X, names).predict_proba(X)
    assert AggregateClassifier().fit(X, names).predict_proba(X) == pytest.approx(oracle, abs=1e-6)
    bags = np.arange(1500) // 3
    shares = pd.get_dummies(names).groupby(bags).transform("mean")[["c", "a", "b"]]
    fitted = AggregateClassifier().fit(X, shares, bags)
    assert np.mean(fitted.predict(X) == np.array(list("abc"))[oracle.argmax(axis=1)]) > 0.95
    assert fitted.score(X, shares, bags) == bag_scorer(fitted, X, shares[list("abc")], bags) > 0.4


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_the_classifier_notices_rows_far_outside_its_range(method, rng):
    X = rng.normal(size=(200, 2))
    classifier = AggregateClassifier().fit(X, rng.logistic(2 * X[:, 0]) > 0)
    with only_notice("unfamiliar-rows", "x0"):
        getattr(classifier, method)(X * [1000, 1])


def test_a_search_scores_and_splits_by_bag(rng):
    X = rng.normal(size=(3000, 3))
    y, bags = rng.normal(X.sum(axis=1)), np.arange(3000) // 10
    pipeline = make_pipeline(StandardScaler(), AggregateRegressor())
    grid = {"aggregateregressor__alpha": [1e-4, 0.9]}  # Scoring rows by "r2" picks the second.
    search = GridSearchCV(pipeline, grid, cv=BagKFold(3), scoring=bag_scorer, error_score="raise")
    labels = (np.bincount(bags, y) / 10)[bags]
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(X, labels, bags=bags).best_index_ == 0
    with pytest.raises(fa.InputError, match="metadata_routing"):
        search.fit(X, labels)


@both
def test_bag_labels_without_their_bags_are_refused(kind, family, rng):
    X, bags = rng.normal(size=(300, 2)), np.arange(300) // 3
    y = rng.random(100)[bags]
    with pytest.raises(fa.InputError, match="looks like bag labels"):
        kind().fit(X, y)
    with pytest.raises(ValueError, match="All the 3 fits failed"):  # Folds cut off single rows.
        cross_validate(kind(), X[:298], np.append(y[0], y[:297]), cv=3)


def test_labels_of_single_rows_may_repeat(rng, quiet):
    X, bags = rng.normal(size=(300, 2)), np.arange(300) // 3
    for y in bags * 1.0, bags % 19 + 0.5, np.append(bags[1:] + 0.5, 1000.25):
        AggregateRegressor().fit(X, y)
    AggregateRegressor().fit(X, bags + 0.5, np.arange(300))


@pytest.fixture
def claims(rng):
    X, bags = rng.normal(size=(600, 2)), np.arange(600) // 5
    exposure = rng.lognormal(0, 1.5, 600)
    counts = rng.poisson(3 * exposure * np.exp(0.3 * X[:, 0]))
    return X, (np.bincount(bags, counts) / 5)[bags], bags, exposure


@pytest.mark.parametrize("scoring", [None, bag_scorer, {"ours": bag_scorer, "theirs": "r2"}])
@pytest.mark.parametrize("has_exposure", [False, True])
def test_a_search_that_cannot_score_is_refused(claims, scoring, has_exposure, quiet):
    X, y, bags, exposure = claims
    given = {"bags": bags} | ({"exposure": exposure} if has_exposure else {})
    search = GridSearchCV(
        AggregateRegressor(), {"alpha": [100, 1e-4]}, scoring=scoring, refit=False
    )
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        search.fit(X, y, **given)
    pipeline = make_pipeline(StandardScaler(), AggregateRegressor())
    given = {f"aggregateregressor__{name}": value for name, value in given.items()}
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_validate(pipeline, X, y, scoring=scoring, params=given)


def test_other_searches_that_would_score_nan_are_refused(claims, quiet):
    X, y, bags, exposure = claims
    with pytest.raises(fa.InputError, match="bags did not arrive"):
        cross_validate(Ridge(), X, y, scoring=bag_scorer)
    with sklearn.config_context(enable_metadata_routing=True):
        given = {"bags": bags, "exposure": exposure}
        with pytest.raises(ValueError, match="without the exposure"):
            cross_validate(AggregateRegressor(), X, y, scoring="r2", params=given)
        with pytest.raises(fa.InputError, match="Pass exposure="):
            cross_validate(
                AggregateRegressor().set_score_request(exposure=False), X, y, params=given
            )
        given = {"bags": bags, "groups": bags}
        with pytest.raises(fa.InputError, match="one bag"):
            cross_validate(AggregateRegressor(), X, y, cv=LeaveOneGroupOut(), params=given)


def test_a_scorer_of_the_users_own_needs_no_routing(claims, quiet):
    X, y, bags, exposure = claims

    def scorer(estimator, X, y):
        with pytest.raises(fa.InputError):
            estimator.score(X, y)
        return estimator.predict(X, exposure=1).mean()

    given = {"bags": bags, "exposure": exposure}
    found = cross_validate(AggregateRegressor(), X, y, scoring=scorer, params=given)
    assert found["test_score"] == pytest.approx(3.1, abs=0.4)


def test_a_score_gives_no_credit_for_the_exposure(claims, rng):
    X, y, bags, exposure = claims
    fitted, weights = AggregateRegressor().fit(X, y, bags, exposure), rng.uniform(0, 2, 600)
    rows = {"y": y, "guess": fitted.predict(-X, exposure), "e": exposure, "w": weights, "one": 1}
    by_bag = pd.DataFrame(rows).groupby(bags).mean()

    def literal(w):
        constant = by_bag.e * (w @ by_bag.y) / (w @ by_bag.e)
        return 1 - w @ (by_bag.y - by_bag.guess) ** 2 / (w @ (by_bag.y - constant) ** 2)

    assert bag_scorer(fitted, -X, y, bags, exposure) == pytest.approx(literal(by_bag.one))
    assert fitted.score(-X, y, bags, weights, exposure) == pytest.approx(literal(by_bag.w))
    assert fitted.score(-X, y, bags, exposure=exposure) < 0
    counts = rng.poisson(exposure * np.exp(0.3 * X[:, 0]))
    assert (
        AggregateRegressor().fit(X, counts, None, exposure).score(-X, counts, None, None, exposure)
        < 0
    )


@pytest.mark.parametrize("cv", [BagKFold(3), GroupKFold(3)])
def test_a_search_takes_bags_and_keeps_their_strategy(rng, cv):
    X = rng.normal(size=(600, 2))
    bags = fa.make_bags(X, min_size=5, strategy="random", rng=0)
    y = fa.release(rng.normal(X[:, 0]), bags).labels[bags.ids]

    def scores(given):
        params = {"bags": given} | ({} if isinstance(cv, BagKFold) else {"groups": bags.ids})
        with sklearn.config_context(enable_metadata_routing=True):
            estimator = AggregateRegressor(loss="instance", alpha=0)
            return cross_validate(estimator, X, y, cv=cv, params=params, return_estimator=True)

    with pytest.warns(fa.FastaggWarning, match="random"):
        found = scores(bags)
    assert all("random" in "".join(each.model_.cautions) for each in found["estimator"])
    with warnings.catch_warnings(action="ignore", category=fa.FastaggWarning):
        assert found["test_score"] == pytest.approx(scores(bags.ids)["test_score"])


def test_monotone_constraints_go_by_column_name(rng, quiet):
    X = pd.DataFrame(rng.uniform(-2, 2, (600, 2)), columns=["b", "a"])
    bags = fa.make_bags(X, min_size=5, rng=0)
    y = fa.release(X.a**2, bags).labels[bags.ids]
    params = {"num_iterations": 10, "monotone_constraints": {"a": 1}}
    estimator = AggregateRegressor(learner="trees", params=params, random_state=0)
    search = GridSearchCV(estimator, {"params": [params]}, cv=BagKFold(2), error_score="raise")
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, y, bags=bags)
    steps = np.diff(search.predict(pd.DataFrame({"b": 0.0, "a": np.linspace(-2, 2, 50)})))
    assert steps.min() >= 0 < steps.max()
    with pytest.raises(fa.InputError, match="no names"):
        estimator.fit(X.to_numpy(), y, bags)


def test_the_estimators_take_trees(rng):
    X = rng.normal(size=(2000, 2))
    y, bags = np.abs(X[:, 0]) > 0.7, fa.make_bags(X, min_size=5, rng=0)
    X[::40, 1] = np.nan
    estimator = AggregateClassifier(learner="trees", params={"n_estimators": 30}, random_state=0)
    estimator.fit(X, fa.release(y, bags).labels[bags.ids], bags)
    assert np.mean(estimator.predict(X) == y) > 0.95
    assert np.array_equal(estimator.decision_function(X) > 0, estimator.predict(X))
