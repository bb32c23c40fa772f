import multiprocessing
import pickle

import numpy as np
import pytest

import fastagg as fa
from tests.oracles import assert_sizes

PRIVACY = fa.Privacy(1, bounds=(0, 1))
BAGS = fa.Bags.from_ids(np.arange(40) // 4)


def noisy_labels(mode="llp"):
    return fa.release(np.zeros(40), BAGS, mode=mode, privacy=PRIVACY, rng=0).labels.tolist()


@pytest.mark.parametrize("mode", ["llp", "mir"])
def test_no_seed_and_no_fork_repeats_the_noise(mode):
    assert noisy_labels(mode) != noisy_labels(mode)
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        first, second = pool.map(noisy_labels, [mode] * 2, chunksize=1)
    assert first != second


def test_bags_that_saw_true_labels_are_refused(rng):
    y = rng.random(40)
    for bags in (
        fa.make_bags(y=y, min_size=4, strategy="labels"),
        fa.Bags.from_ids(BAGS.ids, saw_labels=True),
    ):
        for labels, privacy in (y, PRIVACY), (fa.privatize(y, PRIVACY), None):
            with pytest.raises(fa.InputError, match=r"true labels.*privatize"):
                fa.release(labels, bags, privacy=privacy)


def test_privatized_labels_carry_their_guarantee_once(rng):
    y = rng.random(40)
    noisy = fa.privatize(y, PRIVACY)
    bags = fa.make_bags(y=noisy, min_size=4, strategy="labels")
    for released in (
        fa.release(noisy, bags),
        fa.release(pickle.loads(pickle.dumps(noisy)), bags, privacy=PRIVACY),
    ):
        assert released.privacy == PRIVACY
        assert released.labels == pytest.approx(np.bincount(bags.ids, noisy) / bags.sizes)
    for labels in y, fa.privatize(y, PRIVACY):
        with pytest.raises(fa.InputError, match="twice"):
            fa.release(labels, bags, privacy=PRIVACY)
    for changed in noisy * 0 + y, noisy.copy(), noisy[::-1]:
        assert fa.release(changed, BAGS).privacy is None
    with pytest.raises(ValueError, match="read-only"):
        noisy[0] = y[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1,), "needs bounds"),
        ((1, (1, 0)), "lower one first"),
        ((1, (0, np.inf)), "finite"),
        ((0, (0, 1)), "above 0"),
        ((np.nan, (0, 1)), "finite"),
        ((np.inf, (0, 1)), "finite"),
        ((1, (0, 1), 1), "delta"),
        ((1, (0, 1), -0.1), "delta"),
        ((1, (0, 1), 0.3), "Lower delta"),
        ((1e-12, (0, 1)), "too small"),
    ],
)
def test_bad_guarantees(arguments, message):
    with pytest.raises(fa.InputError, match=message):
        fa.release(np.zeros(40), BAGS, mode="mir", privacy=fa.Privacy(*arguments))


@pytest.mark.parametrize(("min_size", "gain"), [(10, 3.5), (50, 10)])
def test_feature_bags_beat_noise_on_each_row(rng, min_size, gain, seeded_noise):
    X, theta, privacy = rng.normal(size=(50_000, 32)), np.full(32, 32**-0.5), fa.Privacy(1, (-4, 4))

    def error(bags):
        releases = (
            fa.release(rng.normal(X @ theta, 0.5), bags, privacy=privacy) for _ in range(20)
        )
        return np.mean([np.sum((fa.fit(X, released).coef - theta) ** 2) for released in releases])

    assert gain * error(fa.make_bags(X, min_size=min_size, rng=0)) < error(
        fa.Bags.from_ids(np.arange(50_000))
    )


def test_priorboost_rescues_the_instance_loss(rng, quiet):
    X, theta = rng.normal(size=(50_000, 16)), np.full(16, 0.25)
    y = rng.normal(X @ theta, 0.5)
    random = fa.release(y, fa.make_bags(X, min_size=10, strategy="random", rng=0))
    ours, theirs = (
        np.sum((fa.fit(X, released, loss="instance").coef - theta) ** 2)
        for released in (fa.priorboost(X, y, min_size=10, rng=0), random)
    )
    assert ours < theirs / 10


@pytest.mark.parametrize("privacy", [None, PRIVACY])
@pytest.mark.parametrize("mode", ["llp", "mir"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("n_rows", [23, 1003])
def test_priorboost_in_every_setting(family, mode, privacy, n_rows, seeded_noise):
    X, y, _ = fa.make_isotropic(n_rows, 3, family=family, rng=0)
    released = fa.priorboost(X, y, min_size=5, mode=mode, family=family, privacy=privacy, rng=0)
    assert_sizes(released.bags, n_rows, 5)
    assert (released.privacy, released.bags.saw_labels) == (privacy, privacy is None)
    if privacy is None and mode == "llp":
        assert released.labels == pytest.approx(
            np.bincount(released.bags.ids, y) / released.bags.sizes
        )


def test_private_priorboost_sees_only_released_labels(monkeypatch):
    """Labels that clip to the same values give the same bags from the same noise."""
    X, y, _ = fa.make_isotropic(500, 3, family="binomial", rng=0)

    def ids(labels):
        monkeypatch.setattr("os.urandom", np.random.default_rng(0).bytes)
        return fa.priorboost(X, labels, min_size=5, privacy=PRIVACY, rng=0).bags.ids

    assert np.array_equal(ids(y), ids(y * (2 + 50 * X[:, 0] ** 2)))


def test_audit(rng):
    X = rng.normal(size=(20_000, 4))
    y, rare = X[:, 0] + rng.normal(size=20_000), rng.random(20_000) < 0.05
    random = fa.make_bags(X, min_size=10, strategy="random", rng=0)
    hidden = fa.audit(X, y, fa.release(y, random))
    assert hidden.guess_error_ratio == pytest.approx(0.9**0.5, abs=0.01)
    assert not hidden.reveals_labels
    exposed = fa.audit(X, y, fa.release(y, fa.make_bags(y=y, min_size=10, strategy="labels")))
    assert exposed.guess_error_ratio < 0.02
    assert "gives labels away" in str(exposed)
    by_class = fa.audit(X, rare, fa.release(rare, random)).homogeneous_by_class
    assert by_class == pytest.approx({0: 0.95**9, 1: 0}, abs=0.03)
    assert fa.audit(X, y, fa.release(y, random, privacy=PRIVACY)).clipped_share == np.mean(
        (y < 0) | (y > 1)
    )
