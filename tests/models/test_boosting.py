"""The bag loss for other learners, and the trees that are fitted by it."""

import json
import multiprocessing
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from scipy.special import expit

import fastagg as fa
from tests.notices import allowing, only_notice

MEANS = {"gaussian": lambda f: f, "binomial": expit, "poisson": np.exp}
LOSSES = {
    "gaussian": lambda y, m: (y - m) ** 2 / 2,
    "binomial": lambda y, m: -y * np.log(m) - (1 - y) * np.log1p(-m),
    "poisson": lambda y, m: m - y * np.log(m),
}
QUICK = {"num_iterations": 40, "num_leaves": 8, "learning_rate": 0.3, "colsample_bytree": 1.0}


def slopes(function, scores):
    steps = 1e-6 * np.eye(len(scores))
    return [(function(scores + step) - function(scores - step)) / 2e-6 for step in steps]


@pytest.fixture
def curved(rng):
    X = rng.uniform(-2, 2, size=(4000, 3))
    y = rng.normal(np.abs(X[:, 0]) * 2 + (X[:, 1] > 0), 0.3)
    return X, y, fa.release(y, fa.make_bags(X, min_size=5, rng=0))


@pytest.mark.parametrize("loss", ["instance", "bag", "aggregate"])
@pytest.mark.parametrize("family", MEANS)
def test_the_gradient_is_that_of_the_literal_loss(rng, family, loss):
    ids, labels, scores = rng.integers(6, size=30), rng.uniform(-0.1, 1.1, 6), rng.normal(size=30)
    objective, mean = (
        fa.BagLoss(fa.Release(fa.Bags.from_ids(ids), labels), family, loss),
        MEANS[family],
    )

    def literal(scores):
        def by_bag(values):
            return pd.Series(values).groupby(ids).transform("mean")

        means = {
            "instance": mean(scores),
            "bag": by_bag(mean(scores)),
            "aggregate": mean(by_bag(scores)),
        }
        return LOSSES[family](labels[ids], means[loss]).sum()

    gradient, curvature = objective(scores)
    assert objective.value(scores) == pytest.approx(literal(scores) / 30)
    assert gradient == pytest.approx(slopes(literal, scores), abs=1e-6)
    assert (curvature > 0).all()
    for_a_library = np.array(objective(scores, lightgbm.Dataset(None)))
    assert for_a_library.tobytes() == np.float32([gradient, curvature]).tobytes()


@pytest.mark.parametrize("mode", ["llp", "mir"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_noisy_labels_leave_the_minimum_at_the_mean(rng, family, mode):
    bags, privacy = fa.Bags.from_ids(np.arange(40) // 4), fa.Privacy(1, (0, 1))
    labels = 0.1 + np.tile([-0.6, 0.6], 5)
    objective = fa.BagLoss(fa.Release(bags, labels, mode, privacy), family)
    scores = rng.normal(size=40)
    assert objective(scores)[0] / 40 == pytest.approx(slopes(objective.value, scores), abs=1e-7)
    assert objective(np.full(40, objective.start))[0].sum() == pytest.approx(0, abs=1e-9)
    low, lower = (objective.value(np.where(labels < 0, f, 0.0)[bags.ids]) for f in (-30, -200))
    assert lower == pytest.approx(low)


@pytest.mark.parametrize(
    ("family", "own"), [("gaussian", "l2"), ("binomial", "binary"), ("poisson", "poisson")]
)
def test_bags_of_one_give_lightgbms_own_trees(family, own):
    X, y, _ = fa.make_isotropic(500, 3, family=family, signal=4, rng=0)
    objective = fa.BagLoss(fa.Release(fa.Bags.from_ids(np.arange(500)), y), family)
    params = {"verbose": -1, "num_threads": 1, "poisson_max_delta_step": 1e-12, "num_leaves": 4}
    ours, theirs = (
        lightgbm.train(
            params | {"objective": each},
            lightgbm.Dataset(X, y, init_score=[objective.start] * 500),
            10,
        ).predict(X, raw_score=True)
        for each in (objective, own)
    )
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_folds_and_the_libraries_conventions(curved):
    X, y, release = curved
    objective, params = fa.BagLoss(release), {"verbose": -1, "num_threads": 1}
    folds = objective.folds(3, rng=0)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(4000))
    with pytest.raises(fa.InputError, match="split a bag"):
        objective.subset(np.arange(2000))
    curve = lightgbm.cv(
        params | {"objective": objective},
        lightgbm.Dataset(X, 0 * y),
        30,
        folds,
        feval=objective.metric,
    )["valid bag_loss-mean"]
    assert curve[-1] < curve[0] / 20
    wrapper = lightgbm.LGBMRegressor(objective=objective, n_estimators=40, n_jobs=1, verbose=-1)
    assert np.std(wrapper.fit(X, 0 * y).booster_.predict(X) - y) < 0.4


@pytest.mark.parametrize("family", [*MEANS, "multinomial"])
def test_a_bag_weighs_the_mean_of_its_rows_weights(rng, family):
    ids, weights, has_classes = np.arange(12) // 3, rng.integers(1, 9, 12), family == "multinomial"
    labels = rng.dirichlet([1, 1, 1], 4) if has_classes else rng.random(4)
    release = fa.Release(fa.Bags.from_ids(ids), labels, classes=range(3) if has_classes else None)
    objective, scores = fa.BagLoss(release, family), rng.normal(size=labels[ids].shape)
    by_bag = weights.reshape(4, 3).mean(axis=1)
    values = [objective.subset(ids == bag).value(scores[ids == bag]) for bag in range(4)]
    expected = np.array([(each.T * by_bag[ids]).T for each in objective(scores)])
    for dataset in (
        lightgbm.Dataset(np.eye(12), weight=weights, params={"verbose": -1}).construct(),
        xgboost.DMatrix(np.eye(12), weight=weights),
    ):
        assert np.array(objective(scores, dataset)) == pytest.approx(expected, rel=1e-5)
        assert objective.metric(scores, dataset)[1] == pytest.approx(np.average(values, 0, by_bag))
    for wrong in weights[1:], -weights, 0 * weights:
        with pytest.raises(fa.InputError, match="weight"):
            objective(scores, sample_weight=wrong)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_with_bags_of_one_the_estimators_do_as_with_their_own_loss(rng, library, is_weighted):
    X, y = rng.normal(size=(300, 2)), rng.normal(size=300)
    weights = rng.uniform(0.1, 5, 300) if is_weighted else None
    loss = fa.BagLoss(fa.Release(fa.Bags.from_ids(np.arange(300)), y))

    def trained(objective, metric):
        common = {"objective": objective, "n_estimators": 5, "n_jobs": 1, "max_depth": 2}
        if library == "xgboost":
            model = xgboost.XGBRegressor(eval_metric=metric, base_score=0, **common)
            held = {"eval_set": [(X, y)], "sample_weight_eval_set": [weights], "verbose": False}
        else:
            model = lightgbm.LGBMRegressor(boost_from_average=False, verbose=-1, **common)
            held = {"eval_set": [(X, y)], "eval_sample_weight": [weights], "eval_metric": metric}
        (curves,) = model.fit(X, y, sample_weight=weights, **held).evals_result_.values()
        return model.predict(X), [*curves.values()][-1]

    ours, curve = trained(loss, loss.metric)
    theirs, _ = trained("reg:squarederror" if library == "xgboost" else "l2", "rmse")
    assert ours == pytest.approx(theirs, abs=1e-5)
    assert curve[-1] == pytest.approx(np.average((y - theirs) ** 2, weights=weights) / 2, abs=1e-5)


def test_trees_find_what_a_line_cannot(curved, tmp_path):
    X, y, release = curved
    X[::50, 2], shares = np.nan, []
    model = fa.fit(X, release, learner="trees", rng=0, progress=shares.append)
    assert np.std(model.predict(X) - y) < 0.36
    assert model.importances.argsort().tolist() == [2, 1, 0]
    assert "held-out bags: 0.9" in model.summary()
    assert shares == sorted(shares)
    assert shares[-1] == 1
    by_hand = np.mean([booster.predict(X) for booster in model.boosters], axis=0) + model.intercept
    assert model.predict(X) == pytest.approx(by_hand)

    model.save(path := tmp_path / "model.json")
    for copy in fa.Model.load(path), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict(X), model.predict(X))
    assert json.loads(path.read_text())["version"] == 2
    path.write_text(path.read_text().replace("left_child=", "left_child=9"))
    with pytest.raises(fa.InputError, match="damaged"):
        fa.Model.load(path)


def _predictions(X, release, threads):
    return fa.fit(X, release, learner="trees", params=QUICK, rng=1, threads=threads).predict(X)


def test_a_seed_repeats_on_any_threads_and_after_a_fork(curved):
    X, _, release = curved
    expected = _predictions(X, release, 8)
    assert np.array_equal(_predictions(X, release, 1), expected)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(_predictions, (X, release, 8)).get(60), expected)


def test_experts_parameters(curved):
    X, _, release = curved
    frame, params = pd.DataFrame(X, columns=list("abc")), QUICK | {"monotone_constraints": {"a": 1}}
    model = fa.fit(frame, release, learner="trees", params=params, rng=0)
    line = frame[:99].assign(a=np.linspace(-2, 2, 99), b=1.0, c=0.0)
    assert (np.diff(model.predict(line)) >= 0).all()
    assert (
        fa.fit(scipy.sparse.csr_array(X), release, learner="trees", params=QUICK).predict(X).std()
        > 1
    )
    for options, message in [
        ({"params": {"objective": "l1", "leafs": 3}}, '"objective", "leafs"'),
        ({"params": {"num_leaves": 0}}, "LightGBM stopped"),
        ({"alpha": 0.1}, "trees have no alpha"),
    ]:
        with pytest.raises(fa.InputError, match=message):
            fa.fit(X, release, learner="trees", **options)


def test_trees_do_not_learn_noise_from_a_category_of_many_levels(rng):
    shops, x = rng.integers(300, size=12_000), rng.uniform(-2, 2, 12_000)
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": x, "y": rng.normal(abs(x))})
    released = fa.release_table(frame, label="y", min_size=5, seed=0)
    model = fa.fit_table(released, learner="trees", params=QUICK, seed=0)
    assert np.mean((model.predict(frame) - abs(x)) ** 2) < 0.02


def test_too_few_bags_for_trees_is_said(rng):
    X = rng.normal(size=(600, 3))
    release = fa.release(rng.normal(X.sum(axis=1)), fa.make_bags(X, min_size=10, rng=0))
    with only_notice("trees-no-better"):
        fa.fit(X, release, learner="trees", rng=0)


@allowing("trees-no-better")
def test_trees_on_noisy_rare_labels_do_no_harm(rng, seeded_noise):
    X = rng.normal(size=(20_000, 3))
    chances = expit(np.abs(X[:, 0]) - 4)
    bags = fa.make_bags(X, min_size=10, rng=0, effort="fast")
    release = fa.release(rng.random(20_000) < chances, bags, privacy=fa.Privacy(1, (0, 1)))
    predictions = fa.fit(X, release, family="binomial", learner="trees", rng=0).predict(X)
    loss = LOSSES["binomial"]
    assert loss(chances, predictions).mean() < loss(chances, chances.mean()).mean()


def test_tables_give_trees_their_categories_and_gaps(cli, rng):
    frame = pd.DataFrame(
        {"shop": rng.integers(30, size=6000).astype(str), "x": rng.normal(size=6000)}
    )
    frame = frame.assign(shop="s" + frame.shop, x=frame.x.mask(rng.random(6000) < 0.2))
    y = frame.shop.str.endswith(("1", "7")) * frame.x.abs().fillna(3)
    frame.assign(y=rng.normal(y, 0.2)).to_csv("in.csv", index=False)
    cli("release in.csv --label y -k 5 --seed 0 -o out.csv")
    assert (
        "importance"
        in cli("fit out.csv --learner trees --seed 0 --param num_iterations=60 -o m.json").stdout
    )
    cli("predict m.json in.csv -o p.csv")
    model = fa.Model.load("m.json")
    assert model.feature_names == ("shop", "x")
    assert pd.read_csv("p.csv").prediction.to_numpy() == pytest.approx(model.predict(frame))
    assert np.std(model.predict("in.csv") - y) < 0.2 * y.std()
    with allowing("memory-limit"), only_notice("sampled-bags"):
        assert (
            fa.fit_table("out.csv", learner="trees", params=QUICK, memory_limit="3MB").n_rows < 4000
        )
