"""Amounts that are mostly 0, with a long tail."""

import pickle

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm

import fastagg as fa
import fastagg.dask
from fastagg._models.families import family_of
from fastagg.sklearn import AggregateRegressor
from tests.notices import allowing

pytestmark = pytest.mark.usefixtures("seeded_noise")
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
@allowing("unsuited-loss")
def test_a_fit_is_where_the_gradient_of_the_bag_loss_is_zero(loss, privacy, power, rng):
    years = rng.uniform(0.5, 2, 3000)
    X, y, _ = amounts(rng, 3000, share=1.0, exposure=years)
    bags = fa.make_bags(X, min_size=30, rng=0)
    release = fa.release(np.minimum(y, 50), bags, privacy=privacy, rng=0)
    options = {"family": "tweedie", "power": power, "loss": loss, "exposure": years}
    objective = fa.BagLoss(release, **options)
    for features in X, scipy.sparse.csr_array(X):
        model = fa.fit(features, release, alpha=0, weights="size", **options)
        gradient = objective(X @ model.coef + model.intercept)[0]
        assert sm.add_constant(X).T @ gradient == pytest.approx(0, abs=1e-5)

    scores, step = rng.normal(size=3000), 1e-5 * rng.normal(size=3000)
    change = objective.value(scores + step) - objective.value(scores - step)
    assert 3000 * change / 2 == pytest.approx(objective(scores)[0] @ step, rel=1e-5)


def test_a_family_keeps_its_power_in_a_pickle():
    assert pickle.loads(pickle.dumps(family_of("tweedie", 1.2))).power == 1.2


SMALL_TREES = {"num_leaves": 4, "learning_rate": 0.2, "feature_fraction": 1.0, "num_iterations": 25}
LEARNERS = {"linear": {}, "trees": {"learner": "trees", "params": SMALL_TREES, "rng": 0}}
any_penalty = allowing("penalty-chosen", "no-better-than-constant", "trees-no-better")


@any_penalty
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("power", "epsilon"), [(1.2, 4.0), (2, 4.0), (1.5, 0.1)])
def test_noisy_labels_give_the_same_sane_fit_in_any_unit(learner, power, epsilon, rng):
    X, y, means = amounts(rng, 4000)
    bags = fa.make_bags(X, min_size=20, rng=0)
    noisy = fa.release(np.minimum(y, 60), bags, privacy=fa.Privacy(epsilon, (0, 60)), rng=0).labels
    assert (noisy < 0).mean() > 0.1
    found = []
    for unit in 1e-3, 1e6:
        release = fa.Release(bags, noisy * unit, privacy=fa.Privacy(epsilon, (0, 60 * unit)))
        model = fa.fit(X, release, family="tweedie", power=power, **LEARNERS[learner])
        found.append(model.predict(X) / unit)
        loss = fa.BagLoss(release, family="tweedie", power=power)
        falling = [loss.value(np.where(noisy < 0, f, loss.start)[bags.ids]) for f in (-60, -900)]
        assert falling[0] == pytest.approx(falling[1])
    assert found[0] == pytest.approx(found[1], rel=0.05)  # The penalties tried are round numbers.
    assert 0.01 < found[0].min() <= found[0].max() < 60
    if epsilon > 1:
        assert np.mean((found[0] - means) ** 2) < 0.7 * means.var()


def test_intervals_cover_the_truth_whatever_the_dispersion(rng):
    bags, covered = fa.Bags.from_ids(np.arange(2000) // 5), []
    for _ in range(60):
        X, y, _ = amounts(rng, 2000, share=0.5)
        model = fa.fit(X, fa.release(1e4 * y, bags), family="tweedie", alpha=0)
        low, high = model.conf_int(0.9).T
        covered.append((low < TRUE) & (high > TRUE))
    assert 0.82 < np.mean(covered) < 0.97


def test_a_wide_fit_minimises_the_penalised_loss(rng):
    X, y, _ = amounts(rng, 3000, share=1.0)
    X = scipy.sparse.hstack([X, scipy.sparse.eye(520, format="csr")[rng.integers(0, 520, 3000)]])
    release = fa.release(y, fa.Bags.from_ids(np.arange(3000) // 3))
    model = fa.fit(X, release, family="tweedie", alpha=0.1)
    gradient = fa.BagLoss(release, family="tweedie")(X @ model.coef + model.intercept)[0]
    assert X.T @ gradient / 3000 == pytest.approx(-0.1 * model.coef, abs=1e-5)


@pytest.mark.parametrize("power", [1.5, 1.99])
@allowing("penalty-chosen", "no-better-than-constant")
def test_a_level_that_never_pays_gets_a_finite_effect(power, rng):
    X, y, _ = amounts(rng, 2000, share=1.0)
    X[:, 2] = np.arange(2000) < 200
    release = fa.release(y * (1 - X[:, 2]), fa.Bags.from_ids(np.arange(2000) // 5))
    model = fa.fit(X, release, family="tweedie", power=power)
    assert model.converged
    assert model.coef[2] < -1
    assert model.predict(X).min() > 0


@pytest.mark.parametrize(
    ("least", "options", "cause"),
    [
        (-1e-3, {"family": "tweedie"}, "cannot be negative"),
        (0.0, {"family": "tweedie", "power": 2}, "power below 2"),
        (1.0, {"family": "tweedie", "power": 1}, "above 1 and at most 2"),
        (1.0, {"family": "tweedie", "power": 2.5}, "above 1 and at most 2"),
        (1.0, {"family": "tweedie", "power": np.nan}, "power"),
        (1.0, {"family": "poisson", "power": 1.5}, "only the Tweedie"),
        (1.0, {"power": 1.5}, "only the Tweedie"),
    ],
)
def test_refusals(least, options, cause):
    X, release = np.arange(20.0), alone(np.r_[least, np.arange(1.0, 20)])
    for learner in LEARNERS:
        with pytest.raises(fa.InputError, match=cause):
            fa.fit(X, release, learner=learner, **options)
    with pytest.raises(fa.InputError, match=cause):
        fa.BagLoss(release, **options)


@allowing("totals-read", "others-groups", "intervals", "unused-key")
def test_every_route_gives_one_model(rng, tmp_path, cli):
    years, bag = rng.uniform(0.5, 2, 1500), np.arange(1500) // 5
    X, y, _ = amounts(rng, 1500, share=1.0, exposure=years)
    release, options = fa.release(y, fa.Bags.from_ids(bag)), {"family": "tweedie", "power": 1.7}
    options["loss"] = "bag"
    rows = pd.DataFrame(X, columns=[*"abc"]).assign(years=years, bag=bag)
    table, totals = rows.assign(bag_label=release.labels[bag]), pd.Series(y).groupby(bag).sum()
    totals = totals.rename_axis("bag").reset_index(name="paid")
    table.to_parquet(path := tmp_path / "release.parquet")
    cli("fit --family tweedie --power 1.7 --loss bag --exposure years -o model.json", path)

    expected = fa.fit(X, release, exposure=years, **options).coef
    estimator = AggregateRegressor(**options).fit(X, table.bag_label, bag, years)
    options["exposure"] = "years"
    for model in (
        estimator.model_,
        fa.Model.load(tmp_path / "model.json"),
        fa.fit_table(table, **options),
        fa.fit_table(rows, totals=totals, on="bag", total="paid", total_is="sum", **options),
        fastagg.dask.fit(dask.dataframe.from_pandas(table, npartitions=2), **options),
    ):
        assert (model.power, *model.coef) == pytest.approx((1.7, *expected), abs=1e-7)

    totals["paid"] = ["<3" if each < 3 else f"{each:.4f}" for each in totals.paid]
    hidden = fa.fit_table(rows, totals=totals, on="bag", total="paid", total_is="sum", **options)
    assert hidden.coef == pytest.approx(expected, abs=0.03)
