import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastagg as fa
from fastagg._bagging.spectral.swaps import Trades
from tests.notices import only_notice
from tests.oracles import centroids, spectrum, within_share


def bags_of(X, strategy, min_size=10, **options):
    return fa.make_bags(X, min_size=min_size, strategy=strategy, **{"rng": 0, **options})


def condition(X, bags):
    values = spectrum(X, bags.ids)
    return values[-1] / values[0]


def relative_error(X, bags):
    M = centroids(X, bags.ids)
    return np.sum((M @ np.linalg.inv(M.T @ M)) ** 2 / bags.sizes[:, None]) / np.trace(
        np.linalg.inv(X.T @ X)
    )


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), n_rows=st.integers(40, 600), min_size=st.integers(2, 7))
def test_never_worse_than_the_whitened_start(seed, n_rows, min_size):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(5, size=(n_rows, 3)) @ rng.normal(size=(3, 3))
    start, conditioned, varied = (
        spectrum(X, bags_of(X, strategy, min_size, rng=seed).ids)
        for strategy in ("whitened", "condition", "variance")
    )
    assert conditioned[0] >= start[0] * (1 - 1e-9)
    assert conditioned[-1] / conditioned[0] <= start[-1] / start[0] * (1 + 1e-9)
    assert np.sum(1 / varied) <= np.sum(1 / start) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("make", "most_condition", "most_error"),
    [(fa.make_independent, 0.25, 2.15), (fa.make_correlated, 0.1, 1.3)],
)
def test_the_papers_generators(make, most_condition, most_error):
    X = make(rng=0).X
    whitened = bags_of(X, "whitened")
    assert condition(X, bags_of(X, "condition")) < most_condition * condition(X, whitened)
    assert relative_error(X, bags_of(X, "variance")) < min(most_error, relative_error(X, whitened))
    assert relative_error(X, bags_of(X, "variance", 100)) < relative_error(
        X, bags_of(X, "whitened", 100)
    )


def test_the_trades_add_to_their_start(monkeypatch):
    X = fa.make_correlated(5003, 8, rng=1).X
    searched = condition(X, bags_of(X, "condition"))
    monkeypatch.setattr(Trades, "search", lambda *_: None)
    assert searched < 0.9 * condition(X, bags_of(X, "condition"))


def test_work_is_in_the_span_of_X():
    X = fa.make_correlated(3000, 4, rng=0).X
    padded = np.column_stack([X, np.ones(3000), X[:, 0]])
    report = fa.describe_bags(bags_of(padded, "condition"), padded)
    assert len(report.eigenvalues) == 4
    assert (
        report.condition_number
        < 0.6 * fa.describe_bags(bags_of(padded, "whitened"), padded).condition_number
    )


@pytest.mark.parametrize("strategy", ["condition", "variance", "joint"])
def test_too_few_bags_are_named(rng, strategy):
    X = rng.normal(size=(50, 8))
    with only_notice("bags-unspanned", "5 bags", "8 dimensions"):
        bags = bags_of(X, strategy, y=X[:, 0])
    assert fa.describe_bags(bags, X).condition_number == np.inf


def test_joint_beats_both_of_its_parts_under_mir(rng, quiet):
    errors = dict.fromkeys(["labels", "whitened", "joint"], 0.0)
    for _ in range(3):
        X, theta = rng.normal(size=(20_000, 8)), np.full(8, 8**-0.5)
        y = X @ theta + rng.normal(0, 0.5, len(X))
        for strategy in errors:
            released = fa.release(y, bags_of(X, strategy, y=y), mode="mir", rng=rng)
            errors[strategy] += np.sum((fa.fit(X, released, loss="aggregate").coef - theta) ** 2)
    assert errors["joint"] < min(errors["labels"], errors["whitened"]) / 4


def test_describe_bags(rng):
    X = rng.normal(size=(300, 3)) * [1, 50, 0.1] + 7
    y = rng.normal(size=300)
    ids = rng.integers(0, 20, 300)
    report = fa.describe_bags(fa.Bags.from_ids(ids), X, y)
    assert report.eigenvalues == pytest.approx(spectrum(X, ids)[::-1])
    assert report.condition_number == pytest.approx(report.eigenvalues[0] / report.eigenvalues[-1])
    assert report.feature_share == pytest.approx(within_share(X, ids))
    assert report.label_cost == pytest.approx(within_share(y[:, None], ids) * 300 * y.var())
    assert "20 bags" in str(report)
