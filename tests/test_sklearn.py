import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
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
    classifier = AggregateClassifier().fit(X, rng.integers(0, 2, 200))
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


def test_the_estimators_take_trees(rng):
    X = rng.normal(size=(2000, 2))
    y, bags = np.abs(X[:, 0]) > 0.7, fa.make_bags(X, min_size=5, rng=0)
    X[::40, 1] = np.nan
    estimator = AggregateClassifier(learner="trees", params={"n_estimators": 30}, random_state=0)
    estimator.fit(X, fa.release(y, bags).labels[bags.ids], bags)
    assert np.mean(estimator.predict(X) == y) > 0.95
    assert np.array_equal(estimator.decision_function(X) > 0, estimator.predict(X))
