"""The definition against finite differences, and the fused kernels against the definition."""

import numpy as np
import pytest
import statsmodels.api as sm

from fastagg import Bags
from fastagg._models.covariance import _gradient_gram
from fastagg._models.families import FAMILY
from fastagg._models.passes import Objective, Part
from fastagg._models.target import Target
from fastagg._utils.choices import FAMILIES, LOSSES
from tests.oracles import ScoreLoss

pytestmark = pytest.mark.parametrize("name", FAMILIES)


def blocks(loss, by_bag, ids):
    return np.outer(by_bag[ids] * loss.slopes, loss.slopes) * (ids[:, None] == ids)


def hessian(loss, ids):
    return blocks(loss, loss.exact, ids) + np.diag(loss.exact_diagonal)


def test_derivatives_match_finite_differences(name, rng):
    bags, labels = Bags.from_ids([2, 0, 1, 2, 1, 2]), np.array([0.3, -0.2, 1.1])
    weights, (scores, offset) = rng.uniform(1, 3, 3), rng.normal(size=(2, 6))

    def at(scores, labels=labels):
        return ScoreLoss(FAMILY[name], bags, labels, weights, scores, offset)

    here, pairs = at(scores), [(at(scores + h), at(scores - h)) for h in 1e-5 * np.eye(6)]
    assert here.gradient == pytest.approx([(a.value - b.value) / 2e-5 for a, b in pairs])
    differences = np.array([(a.gradient - b.gradient) / 2e-5 for a, b in pairs])
    assert hessian(here, bags.ids) == pytest.approx(differences, abs=1e-8)

    expected = np.bincount(bags.ids, FAMILY[name].mean(scores + offset)) / bags.sizes
    fisher = blocks(here, here.fisher, bags.ids)
    assert fisher == pytest.approx(hessian(at(scores, expected), bags.ids))
    assert here.bound == pytest.approx(fisher.sum(axis=1))
    assert np.linalg.eigvalsh(np.diag(here.bound) - fisher).min() > -1e-12


def test_a_second_axis_is_carried_through(name, rng):
    bags, labels, scores = Bags.from_ids([0, 1, 1]), rng.random((2, 4)), rng.normal(size=(3, 4))
    whole = ScoreLoss(FAMILY[name], bags, labels, bags.sizes, scores)
    last = ScoreLoss(FAMILY[name], bags, labels[:, -1], bags.sizes, scores[:, -1])
    for field in "gradient", "fisher", "exact", "exact_diagonal", "bound":
        assert getattr(whole, field)[:, -1] == pytest.approx(getattr(last, field))


def test_the_deviance_is_that_of_statsmodels_and_twice_the_loss(name, rng):
    family, (y, means) = FAMILY[name], rng.random((2, 20))
    power = {"var_power": family.power} if family.power else {}
    oracle = getattr(sm.families, name.title())(**power).deviance(y, means)
    assert family.deviance(y, means).sum() == pytest.approx(oracle)
    excess = family.loss(y, means, 1 - means) - family.loss(y, y, 1 - y)
    assert 2 * excess.sum() == pytest.approx(oracle)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("intercept", [False, True])
def test_kernels_match_the_definition(name, kind, intercept, rng):
    X, bags = rng.normal(size=(60, 11)), Bags.from_ids(rng.integers(0, 12, 60))
    labels, origin = rng.random(bags.n_bags), rng.normal(size=11)
    theta = rng.normal(0, 0.2, 11 + intercept)
    part, objective = (
        Part(X, Target(bags, labels), 1),
        Objective(kind, FAMILY[name], True, intercept, origin),
    )

    Z, members = np.c_[X - origin, np.ones(60)][:, : len(theta)], np.eye(bags.n_bags)[bags.ids]
    terms = bags, labels, bags.sizes
    if kind == "instance":
        terms = Bags.from_ids(np.arange(60)), labels[bags.ids], np.ones(60)
    elif kind == "aggregate":
        Z, members = (members / bags.sizes).T @ Z, np.eye(bags.n_bags)
        terms = Bags.from_ids(np.arange(bags.n_bags)), labels, bags.sizes
    loss, ids = ScoreLoss(FAMILY[name], *terms, Z @ theta), terms[0].ids

    gram = part.gram(objective, theta, None)
    assert gram[-1, -1] == pytest.approx(2 * loss.value)
    assert gram[:-1, -1] == pytest.approx(-Z.T @ loss.gradient)
    assert gram[:-1, :-1] == pytest.approx(Z.T @ blocks(loss, loss.fisher, ids) @ Z)
    by_bag = (members.T * loss.gradient) @ Z
    assert _gradient_gram(objective, theta, None, part) == pytest.approx(by_bag.T @ by_bag)
    if objective.averages_predictions or not objective.family.is_canonical:
        for basis in None, rng.normal(size=(len(theta), 5)):
            exact = part.gram_and_correction(objective, theta, basis).sum(axis=0)[:-1, :-1]
            rows = Z if basis is None else Z @ basis
            assert exact == pytest.approx(rows.T @ hessian(loss, ids) @ rows)
