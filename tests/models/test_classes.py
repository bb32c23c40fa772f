"""Softmax and trees on shares of classes, against statsmodels and the literal loss."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, special

import fastagg as fa
from tests.notices import allowing, only_notice

NAMES = np.array(["red", "green", "blue"])


def sample(n_rows=900, width=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, width))
    chances = special.softmax(X @ rng.normal(size=(width, 3)) * 0.8 + [0.3, 0, -0.3], axis=1)
    return X, (rng.random((n_rows, 1)) > chances.cumsum(axis=1)).sum(axis=1), chances


def released(X, codes, size=5, **options):
    bags = fa.make_bags(X, min_size=size, strategy="kmeans", rng=0)
    return fa.release(NAMES[codes], bags, classes=NAMES, rng=0, **options)


def literal_loss(scores, release, loss, weights):
    ids, labels = release.bags.ids, release.labels
    by_bag = lambda values: pd.DataFrame(values).groupby(ids).mean().to_numpy()  # noqa: E731
    logs = {
        "bag": lambda: np.log(by_bag(special.softmax(scores, axis=1))),
        "instance": lambda: by_bag(special.log_softmax(scores, axis=1)),
        "aggregate": lambda: special.log_softmax(by_bag(scores), axis=1),
    }[loss]()
    return -np.average(np.sum(labels * logs, axis=1), weights=weights)


def test_a_release_holds_shares_or_one_drawn_class():
    bags, y = fa.Bags.from_ids([0, 0, 1, 1]), ["b", "a", "c", "c"]
    release = fa.release(y, bags)
    assert (release.classes, release.labels.tolist()) == (
        ("a", "b", "c"),
        [[0.5, 0.5, 0], [0, 0, 1]],
    )
    drawn = fa.release(y, bags, classes=["z", "c", "b", "a"], mode="mir").labels.tolist()
    assert drawn[0] in ([0, 0, 1, 0], [0, 0, 0, 1])
    assert drawn[1] == [0, 1, 0, 0]
    shares = pd.DataFrame({"b": [1.0, 0.25], "a": [0.0, 0.75]}, index=[1, 0])
    assert fa.Release(bags, shares, classes=["a", "b"]).labels.tolist() == [[0.75, 0.25], [0, 1]]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ("abcc", {"classes": ["a", "c"]}, "'b' in row 1"),
        ("abcc", {"classes": list("abca")}, "more than once"),
        ("abcc", {"classes": "abc"}, "Give a list"),
        ("aaaa", {"classes": "auto"}, "2 to 200"),
        (["a", None, "b", "c"], {}, "missing in row 1"),
        (["1", "2", "3", "x"], {}, "must hold numbers"),
        ("abcc", {"privacy": fa.Privacy(1, (0, 1))}, "List them"),
        ("abcc", {"privacy": fa.Privacy(1, (0, 1)), "classes": "auto"}, "List them"),
    ],
)
def test_bad_classes_are_refused(y, options, message):
    with pytest.raises(fa.InputError, match=message):
        fa.release(list(y), fa.Bags.from_ids([0, 0, 1, 1]), **options)


@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
def test_bags_of_one_row_give_multinomial_logit(loss):
    X, codes, _ = sample()
    X = X * [1, 1e3, 1e-2] + [50, 0, 1]
    release = fa.release(codes, fa.Bags.from_ids(np.arange(len(X))), classes="auto")
    model = fa.fit(X, release, loss=loss)
    theirs = sm.MNLogit(codes, sm.add_constant(X)).fit(disp=False, cov_type="HC0")
    np.testing.assert_allclose(np.vstack([model.intercept, model.coef])[:, 1:], theirs.params, 1e-6)
    np.testing.assert_allclose(model.predict(X), theirs.predict(), atol=1e-7)
    errors = np.vstack([model.intercept_stderr, model.stderr])[:, 1:]
    np.testing.assert_allclose(errors * (1 - 4 / len(X)), theirs.bse, 1e-4)


@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
@pytest.mark.parametrize(("mode", "alpha"), [("llp", 0), ("mir", 0.01)])
def test_both_solvers_reach_the_minimum_of_the_literal_loss(loss, mode, alpha, set_thresholds):
    X, codes, _ = sample(300, 2)
    bags = fa.Bags.from_ids(np.round(X[:, 0] * 8 + X[:, 1]).astype(int) * 2 + (X[:, 1] > 0))
    release = fa.release(codes, bags, classes="auto", mode=mode, rng=0)

    def objective(flat):
        theta = flat.reshape(3, 3)
        value = literal_loss(X @ theta[1:] + theta[0], release, loss, bags.sizes)
        return 2 * value + alpha * np.sum(theta[1:] ** 2)

    best = optimize.minimize(objective, np.zeros(9), tol=1e-7).x.reshape(3, 3)
    expected = special.softmax(X @ best[1:] + best[0], axis=1)
    for most_direct in 600, 0:
        set_thresholds(most_direct_softmax=most_direct)
        for features in X, sparse.csr_array(X):
            model = fa.fit(features, release, loss=loss, alpha=alpha, weights="size")
            np.testing.assert_allclose(model.predict(features), expected, atol=2e-4)


def test_many_sparse_columns_get_a_penalty_and_find_the_signal():
    rng = np.random.default_rng(1)
    levels, rare = rng.integers(6, size=4000), rng.integers(6, 1500, size=4000)
    places = np.repeat(np.arange(4000), 2), np.column_stack([levels, rare]).ravel()
    X = sparse.csr_array((np.ones(8000), places))
    codes = np.where(rng.random(4000) < 0.7, levels % 3, rng.integers(3, size=4000))
    bags = fa.Bags.from_ids(np.argsort(np.argsort(levels, kind="stable")) // 3)
    with only_notice("penalty-chosen"):
        model = fa.fit(X, fa.release(codes, bags, classes="auto"))
    assert np.abs(model.predict(X) - (0.1 + 0.7 * np.eye(3)[levels % 3])).mean() < 0.03


@pytest.mark.parametrize("mode", ["llp", "mir"])
def test_noisy_shares_give_a_fit_near_the_truth(mode):
    X, codes, chances = sample(20_000, 2)
    bags = fa.Bags.from_ids(np.argsort(np.lexsort((X[:, 1], X[:, 0].round(1)))) // 5)
    privacy = fa.Privacy(2, (0, 1))
    model = fa.fit(X, fa.release(codes, bags, classes=[0, 1, 2], mode=mode, privacy=privacy))
    assert model.converged
    assert np.abs(model.predict(X) - chances).mean() < 0.06


@pytest.mark.parametrize("learner", ["linear", "trees"])
@allowing("trees-no-better")
def test_a_model_keeps_an_empty_class_and_survives_saving(learner, tmp_path):
    X, codes, chances = sample()
    release = fa.release(NAMES[codes], released(X, codes).bags, classes=["none", *NAMES])
    params = {"num_iterations": 30} if learner == "trees" else None
    model = fa.fit(X, release, learner=learner, params=params, rng=0)
    predictions = model.predict(X)
    assert predictions[:, 0].max() < 1e-6
    assert np.abs(predictions[:, 1:] - chances).mean() < 0.08
    assert "multinomial" in model.summary()
    assert model.predict(X[:0]).shape == (0, 4)
    model.save(tmp_path / "model.json")
    for copy in fa.Model.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert copy.classes == ("none", "red", "green", "blue")
        assert copy.summary() == model.summary()
        np.testing.assert_array_equal(copy.predict(X), predictions)

    other = fa.release(NAMES[codes], fa.Bags.from_ids(np.arange(900) // 3))
    means = predictions[:, :0:-1].reshape(300, 3, 3).mean(axis=1)
    expected = 1 - np.sum((other.labels - means) ** 2) / other.labels.var(axis=0).sum() / 300
    assert model.score(X, other) == pytest.approx(expected)


def test_separation_and_repeated_columns_are_told():
    X, codes, _ = sample()
    with only_notice("rank-deficient", "rank 4 for 5"):
        fa.fit(np.column_stack([X, X[:, 0]]), released(X, codes))
    flagged = np.column_stack([X, codes == 2])
    with only_notice("separation"):
        fa.fit(flagged, released(flagged, codes), alpha=0)
    assert fa.fit(flagged, released(flagged, codes), alpha="auto").converged


@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
def test_the_bag_loss_has_a_class_axis(loss):
    X, codes, _ = sample(20)
    release = released(X, codes, 3)
    objective = fa.BagLoss(release, loss=loss)
    assert objective.value(X) == pytest.approx(literal_loss(X, release, loss, release.bags.sizes))
    slopes = optimize.approx_fprime(X.ravel(), lambda flat: objective.value(flat.reshape(20, 3)))
    np.testing.assert_allclose(objective(X)[0].ravel(), 20 * slopes, atol=1e-5)


def test_xgboost_learns_classes_from_the_bag_loss():
    xgboost = pytest.importorskip("xgboost")
    X, codes, chances = sample()
    objective = fa.BagLoss(released(X, codes))
    rows = xgboost.DMatrix(X, np.zeros(len(X)), base_margin=np.tile(objective.start, (len(X), 1)))
    booster = xgboost.train({"num_class": 3, "max_depth": 2, "nthread": 1}, rows, 20, obj=objective)
    found = special.softmax(booster.predict(rows, output_margin=True), axis=1)
    assert np.abs(found - chances).mean() < 0.08


@pytest.mark.parametrize("rarest", [0.0, -9.0])
@pytest.mark.usefixtures("seeded_noise")
def test_naming_the_chosen_penalty_repeats_a_private_fit(rarest, rng):
    X = rng.normal(size=(3000, 4))
    y = (X + np.array([0, 0, 0, rarest]) + rng.gumbel(size=X.shape)).argmax(axis=1)
    bags = fa.make_bags(X, min_size=10, rng=0)
    release = fa.release(y, bags, classes=range(4), privacy=fa.Privacy(0.5, (0, 1)))
    chosen = fa.fit(X, release, alpha="auto")
    named = fa.fit(X, release, alpha=chosen.alpha)
    assert named.predict(X) == pytest.approx(chosen.predict(X), abs=1e-5)
