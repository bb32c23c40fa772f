"""With no options set, a fit is exact where it can be, safe where it cannot, and says which."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit, softmax

import fastagg as fa
import fastagg.dask
from tests.notices import allowing, notice, only_notice
from tests.oracles import centroids

CHOSEN, USELESS = "penalty-chosen", "no-better-than-constant"


def in_runs(n_rows, size):
    return fa.Bags.from_ids(np.arange(n_rows) // size)


def draw(family, scores, rng):
    """Labels, and the true means."""
    if family == "multinomial":
        means = softmax(np.outer(scores, [-1, 0, 1]), axis=1)
        return (rng.random(len(scores))[:, None] > means.cumsum(axis=1)).sum(axis=1), means
    means = {"gaussian": scores, "binomial": expit(scores), "poisson": np.exp(scores)}[family]
    drawn = {"gaussian": rng.normal, "poisson": rng.poisson}.get(family)
    return (drawn(means) if drawn else rng.binomial(1, means)), means


def fit(X, y, bags, family, mode="llp", **options):
    classes = [0, 1, 2] if family == "multinomial" else None
    return fa.fit(
        X, fa.release(y, bags, mode=mode, classes=classes, rng=0), family=family, **options
    )


every_family = pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])


@every_family
@pytest.mark.parametrize("mode", ["llp", "mir"])
def test_a_well_determined_fit_is_exact(rng, family, mode):
    X = rng.normal(size=(5000, 3))
    y, bags = draw(family, X @ [0.8, -0.4, 0], rng)[0], fa.make_bags(X, min_size=5, rng=0)
    model, exact = (fit(X, y, bags, family, mode, **each) for each in ({}, {"alpha": 0}))
    assert (model.alpha, model.cautions) == (0, ())
    assert np.array_equal(model.conf_int(), exact.conf_int())


@every_family
@pytest.mark.parametrize("stored", [np.asarray, scipy.sparse.csr_array])
@allowing(CHOSEN, USELESS, "few-bags", "separation", "not-converged")
def test_a_poorly_determined_fit_beats_both_extremes(rng, family, stored):
    X = rng.normal(size=(1500, 40)) * (rng.random((1500, 40)) < 0.9)
    y, means = draw(family, X @ rng.normal(size=40) / 10, rng)
    bags = in_runs(1500, 12)
    model, exact = (fit(stored(X), y, bags, family, **each) for each in ({}, {"alpha": 0}))
    ours, unpenalised = (np.mean((each.predict(X) - means) ** 2) for each in (model, exact))
    assert model.converged
    assert model.alpha > 0
    assert ours < unpenalised
    assert ours < means.var(axis=0).mean() + 0.02 * y.var()  # Two hundredths of R².


@every_family
@allowing(CHOSEN, USELESS)
def test_a_model_of_noise_says_so_first(rng, family, tmp_path):
    X, y = rng.normal(size=(1000, 30)), draw(family, np.zeros(1000), rng)[0]
    fit(X, y, in_runs(1000, 10), family, "mir").save(tmp_path / "model.json")
    model = fa.Model.load(tmp_path / "model.json")
    assert model.summary().startswith("Caution: this model is no better than a constant")
    assert model.predict(X).std(axis=0).max() < 0.01


@allowing(CHOSEN, USELESS)
@pytest.mark.parametrize("labels", [np.zeros(30), np.linspace(-0.2, 0.1, 30)])
def test_labels_at_the_end_of_the_range_give_a_constant(rng, labels):
    privacy = fa.Privacy(1, (0, 1)) if labels.any() else None
    X, release = rng.normal(size=(300, 2)), fa.Release(in_runs(300, 10), labels, privacy=privacy)
    model = fa.fit(X, release, family="binomial")
    assert model.converged
    assert 0 < model.predict(X).min() == model.predict(X).max() < 0.02


@pytest.mark.parametrize("n_bags", [6, 60])
def test_separation_gets_a_penalty(n_bags):
    x = np.linspace(-1, 1, n_bags)
    with only_notice(CHOSEN):
        model = fa.fit(x, fa.Release(in_runs(n_bags, 1), 1.0 * (x > 0)))
    assert model.converged
    assert np.array_equal(model.predict(x) > 0.5, x > 0)


def test_one_large_column_of_noise_does_not_end_the_search(rng):
    X = rng.normal(size=(2000, 60)) * [1e4, *[1] * 59]
    y = rng.binomial(1, expit(3 * X[:, 1]))
    with only_notice(CHOSEN):
        model = fa.fit(X, fa.release(y, in_runs(2000, 10)))
    assert np.corrcoef(model.predict(X), X[:, 1])[0, 1] > 0.6


@allowing(CHOSEN, USELESS, "memory-limit")
@pytest.mark.parametrize("search_cells", [2**23, 20_000])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_the_choice_ignores_order_and_route(rng, tmp_path, set_thresholds, family, search_cells):
    set_thresholds(search_cells=search_cells)
    rows = pd.DataFrame(rng.normal(size=(3000, 20))).add_prefix("x")
    rows["y"] = draw(family, rows.x0.to_numpy() * 1.5, rng)[0]
    options = {"min_size": 5, "mode": "mir", "strategy": "random", "allow": "exact-labels"}
    released = fa.release_table(rows, label="y", seed=0, **options)
    released.save(path := tmp_path / "r.parquet")
    by_bag = fa.TableRelease(released.table.sort_values("bag"), released.manifest)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        others = (
            fa.fit_table(by_bag),
            fa.fit_table(path, memory_limit="1MB"),
            fastagg.dask.fit(path),
        )
    model = fa.fit_table(released)
    assert model.alpha > 0
    for other in (*others, fa.fit_table(released, alpha=model.alpha)):
        assert (other.alpha, *other.coef) == pytest.approx((model.alpha, *model.coef), abs=1e-7)


def test_the_family_follows_the_release(rng, seeded_noise):
    X = rng.normal(size=(4000, 1))
    y, bags = rng.random(4000) < expit(2 * X[:, 0]), fa.make_bags(X, min_size=10, rng=0)
    for release, family in [
        (fa.release(1.0 * y, bags), "binomial"),
        (fa.release(y, bags, privacy=fa.Privacy(2, (0, 1))), "binomial"),
        (fa.release(1.0 * y, bags, privacy=fa.Privacy(2, (0, 1))), "gaussian"),
        (fa.release(40 + 80 * y, bags, mode="mir"), "gaussian"),
        (fa.Release(bags, fa.release(y, bags, mode="mir").labels, "mir"), "binomial"),
        (fa.priorboost(X, y, min_size=10, rng=0), "binomial"),
    ]:
        assert fa.fit(X, release).family == family
    fees = pd.DataFrame({"x": X[:, 0], "y": 40 + 80 * y})
    released = fa.release_table(fees, label="y", min_size=10, allow="exact-labels")
    assert fa.fit_table(released).predict(fees).mean() == pytest.approx(fees.y.mean(), rel=0.01)


def uneven(rng):
    ids = np.repeat(np.arange(400), rng.choice([3, 10, 100], 400))
    return rng.normal(size=(400, 2))[ids] + rng.normal(size=(len(ids), 2)), fa.Bags.from_ids(ids)


@pytest.mark.parametrize("mode", ["llp", "mir"])
@pytest.mark.parametrize("noise", [0, 2 * (20 / 4) ** 2])
def test_uneven_bags_weigh_by_size_and_noise(rng, seeded_noise, mode, noise):
    X, bags = uneven(rng)
    privacy = fa.Privacy(4, (-10, 10)) if noise and mode == "llp" else None
    release = fa.release(rng.normal(X.sum(axis=1)), bags, mode=mode, privacy=privacy, rng=0)
    weights = 1 / (1 / bags.sizes + noise / bags.sizes**2) if mode == "llp" else 1.0
    oracle = sm.WLS(release.labels, sm.add_constant(centroids(X, bags.ids)), weights).fit()
    margin = 0.1 * oracle.bse[1] if privacy else 1e-9
    assert fa.fit(X, release).coef == pytest.approx(oracle.params[1:], abs=margin)


@allowing(CHOSEN, USELESS)
def test_a_rare_private_label_does_no_worse_than_a_constant(rng, seeded_noise):
    X = np.column_stack([rng.normal(size=20_000), np.eye(60)[rng.integers(60, size=20_000), 1:]])
    chances = expit(X @ rng.normal(0, 0.5, 60) - 5)
    y, privacy = rng.random(20_000) < chances, fa.Privacy(1, (0, 1))
    guesses = fa.fit(X, fa.release(y, in_runs(20_000, 50), privacy=privacy)).predict(X), y.mean()
    ours, constant = (
        -np.mean(chances * np.log(p) + (1 - chances) * np.log(1 - p)) for p in guesses
    )
    assert ours < 1.03 * constant


def test_a_class_that_was_never_drawn_stays_possible(rng):
    X = np.sort(rng.normal(size=(800, 1)), axis=0)
    release = fa.release(
        draw("multinomial", X[:, 0], rng)[0],
        in_runs(800, 2),
        mode="mir",
        classes=[0, 1, 2, 3],
        rng=0,
    )
    chances = fa.fit(X, release).predict(X)[:, 3]
    assert 0.1 / 400 < np.median(chances) < chances.max() <= 0.5 / 400


def test_a_private_fit_is_of_the_clipped_label(rng, seeded_noise, tmp_path):
    X = rng.normal(size=(2000, 1))
    bags, privacy = fa.make_bags(X, min_size=10, rng=0), fa.Privacy(3, (0, 6))
    fa.fit(X, fa.release(np.exp(X[:, 0]), bags, privacy=privacy)).save(tmp_path / "model.json")
    assert "clipped for privacy, to [0, 6]" in fa.Model.load(tmp_path / "model.json").summary()


@pytest.mark.parametrize("alpha", [0, 0.01])
def test_two_classes_are_a_softmax(rng, alpha):
    X, bags = rng.normal(size=(600, 2)), in_runs(600, 3)
    release = fa.release(rng.binomial(1, expit(X[:, 0])), bags, classes=[0, 1])

    def loss(flat):
        theta = flat.reshape(3, 2)
        means = softmax(X @ theta[1:] + theta[0], axis=1).reshape(200, 3, 2).mean(axis=1)
        return -2 * np.sum(release.labels * np.log(means)) / 200 + alpha * np.sum(theta[1:] ** 2)

    theta, model = (
        minimize(loss, np.zeros(6), tol=1e-10).x.reshape(3, 2),
        fa.fit(X, release, alpha=alpha),
    )
    assert model.coef == pytest.approx(theta[1:] - theta[1:, :1], abs=1e-4)
    assert model.alpha == alpha


def test_intervals_are_students_on_hc3(rng, tmp_path):
    X, bags = rng.normal(size=(120, 3)), in_runs(120, 10)
    release = fa.release(rng.normal(X.sum(axis=1), 0.3), bags)
    oracle = sm.OLS(release.labels, sm.add_constant(centroids(X, bags.ids)))
    oracle = oracle.fit(cov_type="HC3", use_t=True)
    fa.fit(X, release).save(tmp_path / "model.json")
    model = fa.Model.load(tmp_path / "model.json")
    assert model.conf_int(0.9) == pytest.approx(oracle.conf_int(0.1)[1:])
    assert model.covariance == pytest.approx(oracle.cov_params()[1:, 1:])
    assert f"{oracle.conf_int()[1, 0]:.5g}" in model.summary()
    with pytest.raises(fa.InputError, match="level is 95"):
        model.conf_int(95)
    penalised = fa.fit(X, release, alpha=1)
    assert penalised.covariance is None
    with pytest.raises(fa.InputError, match="alpha makes the fit biased"):
        penalised.conf_int()


def test_a_column_that_one_bag_decides_has_that_bags_error(rng):
    X = np.column_stack([rng.normal(size=400), np.arange(400) == 0])
    model = fa.fit(X, fa.Release(in_runs(400, 1), rng.normal(X[:, 0])))
    assert model.stderr[1] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("is_coarse", [False, True])
@pytest.mark.parametrize("start", [700, 1000])
def test_releases_that_share_rows_have_no_intervals(rng, start, is_coarse):
    rows = pd.DataFrame({"x": rng.integers(0, 5, 2000) if is_coarse else rng.normal(size=2000)})
    rows["y"] = rng.normal(rows.x)
    both = [fa.release_table(each, label="y", min_size=5) for each in (rows[:1000], rows[start:])]
    if start == 1000 or is_coarse:  # Rows of five kinds are alike everywhere.
        assert fa.fit_table(both).conf_int().shape == (1, 2)
        return
    with only_notice("shared-rows"):
        model = fa.fit_table(both)
    assert model.covariance is None
    assert np.isnan(model.stderr).all()


def test_whole_bags_may_be_left_out_but_not_rows(rng):
    rows = pd.DataFrame({"x": rng.normal(size=500)}).assign(y=lambda t: rng.normal(t.x))
    released = fa.release_table(rows, label="y", min_size=5)
    model, table = fa.fit_table(released), released.table
    with notice("row-count"):
        assert fa.fit_table(fa.TableRelease(table[table.bag < 50], released.manifest)).n_bags == 50
    for use in fa.fit_table, model.score:
        for part in table[:400], table.sort_values("bag")[3:]:
            with allowing("row-count"), pytest.raises(fa.InputError, match="at least 5"):
                use(fa.TableRelease(part, released.manifest))


@allowing("unfamiliar-rows")
def test_a_later_date_counts_as_the_last(rng):
    days = pd.Timestamp("2025-03-01") + pd.to_timedelta(rng.integers(0, 30, 400), "D")
    rows = pd.DataFrame({"day": days, "y": rng.normal(days.day, 9)})
    model = fa.fit_table(fa.release_table(rows, label="y", min_size=5))
    asked = pd.DataFrame(
        {"day": pd.to_datetime(["2020-01-01", "2025-03-01", "2025-03-30", "2026-01-01"])}
    )
    early, first, last, late = model.predict(asked)
    assert early == first < last == late


@pytest.mark.usefixtures("quiet")
def test_trees_compare_themselves_with_a_penalised_fit_on_a_constant_column(rng):
    X = np.column_stack([np.ones(200), rng.normal(size=(200, 20))])
    release = fa.release(rng.normal(X[:, 1]), in_runs(200, 5))
    model = fa.fit(X, release, learner="trees", params={"num_iterations": 3}, rng=0)
    assert model.importances[0] == 0


@allowing(CHOSEN)
def test_noisy_shares_of_many_classes_give_no_class_a_chance_of_0(rng, seeded_noise):
    codes = rng.integers(12, size=1500)
    X = rng.normal(size=(12, 8))[codes] + rng.normal(size=(1500, 8))
    bags, privacy = fa.make_bags(X, min_size=10, rng=0), fa.Privacy(1, (0, 1))
    model = fa.fit(X, fa.release(codes, bags, classes=range(12), privacy=privacy))
    assert -np.log(model.predict(X)[np.arange(1500), codes]).mean() < 0.7 * np.log(12)
