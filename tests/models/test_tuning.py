"""Choosing alpha and scoring a model, from bag labels alone."""

import json

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import fastagg as fa
from fastagg._models import tuning
from fastagg._models.glm import GlmFitter
from fastagg._models.passes import Part
from fastagg._models.problem import Problem, Settings
from fastagg._models.target import Target
from tests.notices import allowing, only_notice


def test_the_closed_form_is_leaving_each_bag_out(rng):
    X, ids = rng.normal(size=(200, 4)), rng.integers(25, size=200)
    bags = fa.Bags.from_ids(ids)
    part = Part(X, Target(bags, labels := rng.uniform(-1, 1, 25)), 1)
    problem = Problem.of(part.alone, Settings("bag", weights="size"))
    centroids, errors = np.array([X[ids == bag].mean(axis=0) for bag in range(25)]), []
    for others in ~np.eye(25, dtype=bool):
        ridge = Ridge(0.01 * 200).fit(centroids[others], labels[others], bags.sizes[others])
        errors.append((ridge.predict(centroids[~others]) - labels[~others]).item() ** 2)
    found = tuning.Search(GlmFitter(problem, None))._leaving_one_out()(0.01)
    assert found / found.sum() == pytest.approx(errors * bags.sizes / (errors @ bags.sizes))


@allowing("few-bags")
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_auto_is_near_the_best_alpha(rng, family):
    X = rng.normal(size=(4000, 30))
    truth = X @ rng.normal(size=30) / 8
    y = rng.normal(truth, 2) if family == "gaussian" else rng.logistic(truth) > 0
    release = fa.release(y, fa.make_bags(X, min_size=8, strategy="random", rng=0))

    def error(alpha):
        model = fa.fit(X, release, family=family, alpha=alpha)
        assert model.alpha > 0
        return np.var(X @ model.coef - truth)

    chosen, best = error("auto"), min(map(error, np.geomspace(1e-5, 1, 11)))
    assert chosen < error(1e-9)
    assert chosen - best < 0.01 * (4 + truth.var())  # A hundredth of R², on the link's scale.


@pytest.mark.parametrize("route", ["bag sums", "mir", "rows"])
def test_the_score_takes_the_noise_out(rng, route, seeded_noise):
    X, privacy = rng.normal(size=(100_000, 2)), fa.Privacy(6, (-5, 5))
    y, bags = (
        rng.normal(X[:, 0]),
        fa.make_bags(X, min_size=4, strategy="projection", direction=[1, 0]),
    )
    model, mode = (
        fa.fit(X, fa.release(rng.normal(X[:, 0]), bags)),
        "mir" if route == "mir" else "llp",
    )
    clean = fa.release(y, bags, mode=mode)
    means = np.bincount(bags.ids, model.predict(X)) / bags.sizes
    assert model.score(X, clean) == pytest.approx(r2_score(clean.labels, means))
    noisy = fa.release(
        fa.privatize(y, privacy) if route == "rows" else y, bags, mode=mode, privacy=privacy
    )
    low, high = model.score(X, noisy).interval
    assert r2_score(noisy.labels, means) < low - 0.1
    assert 1.5 * low - 0.5 * high < model.score(X, clean) < 1.5 * high - 0.5 * low < low + 0.5


def test_a_model_knows_its_own_release(cli, people):
    own, other = (
        fa.release_table(people, label="spend", min_size=k, drop="id", epsilon=99, bounds=(0, 200))
        for k in (5, 6)
    )
    own.save("own.csv")
    other.save("other.parquet")
    (model := fa.fit_table(own)).save("model.json")
    assert fa.Model.load("model.json").epsilon == 99
    with only_notice("scored-on-training"):
        model.score(own)
    told = json.loads(cli("score model.json own.csv --memory-limit 100KB --json").stdout)
    assert "scored-on-training" in told["notice_codes"]
    result = cli("score model.json other.parquet --fail-below 0.9")
    assert str(model.score(other)) in result.stdout
    assert not result.stderr
    cli("score model.json other.parquet --fail-below 1.5", code=1)
