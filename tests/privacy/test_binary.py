"""Labels that are promised to be 0 or 1: exact privacy loss, bias and variance.

A scripted source walks through every value of every draw that a mechanism makes, on a coarse grid,
so each output's probability is summed and not sampled.
"""

import itertools
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import fastagg as fa
from fastagg._io.manifest import Manifest
from fastagg._kernels import noise
from fastagg._labels import calibration, mechanisms
from fastagg._labels.calibration import mechanism, noise_variances
from fastagg._labels.entropy import Entropy
from fastagg._labels.privacy import for_each_row
from fastagg._models.problem import Provenance


class Script:
    """Gives the values of `script` in turn, and then asks for the next draw's distribution."""

    def __init__(self, script):
        self.script = list(script)

    def draw(self, kind, scales):
        for scale in scales[len(self.script) :]:
            values = np.arange(scale) if kind == noise.UNIFORM else np.arange(-70, 70)
            weights = np.exp(-np.abs(values) / scale * (kind == noise.LAPLACE))
            raise LookupError(values, weights / weights.sum())
        return np.array([self.script.pop(0) for _ in scales], np.int64)


def distribution(run, script=(), chance=1.0):
    try:
        return Counter({run(Script(script)): chance})
    except LookupError as asked:
        found = Counter()
        for value, weight in zip(*asked.args, strict=True):
            found.update(distribution(run, (*script, value), chance * weight))
        return found


@pytest.fixture
def coarse(monkeypatch):
    for module in calibration, mechanisms:
        monkeypatch.setattr(module, "GRID_STEPS", 2)
        monkeypatch.setattr(module, "CHANCES", 128)


def worst_ratio(found):
    return max(
        chance / found[other][output]
        for y, other in itertools.permutations(found, 2)
        if np.count_nonzero(np.subtract(y, other)) == 1
        for output, chance in found[y].items()
    )


@pytest.mark.usefixtures("coarse")
@pytest.mark.parametrize(("route", "size"), [("rows", 1), ("llp", 1), ("mir", 2)])
@pytest.mark.parametrize("epsilon", [0.5, 1.3])
def test_randomised_response_spends_its_epsilon_whatever_the_labels(route, size, epsilon):
    privacy, bags = fa.Privacy(epsilon, binary=True), fa.Bags.from_ids([0] * size)

    def outputs(y):
        if route == "rows":
            return distribution(lambda source: mechanisms.noisy_rows(y, privacy, source)[0])
        return distribution(
            lambda source: mechanisms.noisy_bag_labels(y, bags, route, privacy, source)[0]
        )

    found = {y: outputs(np.array(y)) for y in itertools.product((-3, 0.5, 1), repeat=size)}
    assert 0.8 * epsilon < np.log(worst_ratio(found)) <= epsilon
    for y, chances in found.items():
        mean = sum(output * chance for output, chance in chances.items())
        assert mean == pytest.approx(np.clip(y, 0, 1).mean())


@pytest.mark.usefixtures("coarse")
@pytest.mark.parametrize(("ids", "least"), [([0, 1], 0.9), ([0, 0], 0.6)])
def test_a_person_with_two_rows_gets_the_whole_guarantee(ids, least):
    privacy, bags = for_each_row(fa.Privacy(1.5, binary=True), 2), fa.Bags.from_ids(ids)

    def outputs(y):
        return distribution(
            lambda source: tuple(mechanisms.noisy_bag_labels(y, bags, "mir", privacy, source))
        )

    none, both = outputs(np.zeros(2)), outputs(np.ones(2))
    assert least * 1.5 < max(abs(np.log(none[output] / both[output])) for output in none) <= 1.5


@pytest.mark.usefixtures("coarse")
@pytest.mark.parametrize("epsilon", [0.7, 1.001])
def test_noise_on_counts_spends_its_epsilon(epsilon):
    privacy, bags = fa.Privacy(epsilon, binary=True), fa.Bags.from_ids([0, 0])
    chosen, places = calibration.mechanisms(privacy, bags.sizes, "llp")
    # A sum has two draws, so all their pairs are walked through at once.
    values = np.arange(-200, 200)
    weights = np.exp(-np.abs(values) / chosen[places[0]].scale)
    chances = np.outer(weights, weights).ravel() / weights.sum() ** 2
    many = fa.Bags.from_ids(np.arange(2 * len(chances)) // 2)

    class Pairs:
        def __init__(self):
            self.draws = [np.repeat(values, len(values)), np.tile(values, len(values))]

        def draw(self, kind, scales):
            assert kind == noise.LAPLACE
            assert (scales == chosen[places[0]].scale).all()
            return self.draws.pop()

    found = {}
    for y in (0, 0), (0, 1), (7, 1):
        sums = 2 * mechanisms.noisy_bag_labels(
            np.tile(y, len(chances)), many, "llp", privacy, Pairs()
        )
        assert (sums == np.rint(sums)).all()
        found[y] = {total: chances[sums == total].sum() for total in range(-20, 21)}
        gaps = sums - np.count_nonzero(y)
        assert chances @ gaps == pytest.approx(0, abs=1e-9)
        assert chances @ gaps**2 / 4 == pytest.approx(noise_variances(privacy, bags.sizes, "llp"))
    assert 0.9 * epsilon < np.log(worst_ratio(found)) <= epsilon


@pytest.mark.parametrize("epsilon", [1e-8, 0.01, 1, 4, 30, 1e4])
@pytest.mark.parametrize("size", [1, 10, 10_000])
def test_the_chance_of_a_flip_is_rounded_up(epsilon, size):
    chosen = mechanism(fa.Privacy(epsilon, binary=True), size, "mir")
    assert chosen.name == "randomised response"
    gain = (calibration.CHANCES - 2 * chosen.scale) / (size * chosen.scale)
    assert np.log1p(gain) <= epsilon


def test_gaussian_noise_is_kept_only_where_it_is_smaller():
    assert mechanism(fa.Privacy(1, delta=1e-6, binary=True), 9, "mir").name == "randomised response"
    assert mechanism(fa.Privacy(0.01, delta=0.1, binary=True), 9, "llp").name == "discrete Gaussian"


@pytest.mark.parametrize(
    ("mode", "by_row", "gain"), [("mir", False, 3.5), ("llp", False, 1.03), ("llp", True, 2)]
)
@pytest.mark.parametrize("label", [2.0, 5.0])
def test_real_draws_have_the_stated_variance_which_is_less(mode, by_row, gain, label, monkeypatch):
    monkeypatch.setattr("os.urandom", Entropy.keyed(bytes(32), b"")._source)
    bags, y = fa.Bags.from_ids(np.arange(400_000) // 10), np.full(400_000, label)
    privacy = fa.Privacy(1, (2, 5), binary=True)
    released = fa.release(
        fa.privatize(y, privacy) if by_row else y, bags, mode=mode, privacy=privacy
    )
    stated = Provenance.of(released).noise(bags.sizes)[0]
    assert released.labels.mean() == pytest.approx(label, abs=4 * np.sqrt(stated / bags.n_bags))
    assert released.labels.var() == pytest.approx(stated, rel=0.06)
    assert gain * stated < noise_variances(fa.Privacy(1, (2, 5)), bags.sizes, mode, by_row)[0]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"positive": 1, "mode": "mir"}, "randomised response"),
        ({"positive": 1, "strategy": "labels"}, "randomised response"),
        ({"positive": 1, "missing_labels": 0}, "discrete Laplace on counts"),
        ({"positive": 1, "missing_labels": 0.5}, "discrete Laplace"),
        ({"bounds": (0, 1), "mode": "mir"}, "discrete Laplace"),
    ],
)
def test_only_the_owners_word_chooses_the_mechanism(options, name):
    table = pa.table({"x": np.arange(200) / 7 % 1, "y": np.arange(200) % 2})
    released = fa.release_table(table, label="y", min_size=10, epsilon=1, **options)
    assert released.manifest["privacy"]["noise"] == name
    assert Manifest.of(released.manifest).guarantee.binary == (name != "discrete Laplace")


def test_the_promise_is_pickled_and_shown():
    privacy = fa.Privacy(1, binary=True)
    assert pickle.loads(pickle.dumps(privacy)) == privacy != fa.Privacy(1, (0, 1))
    assert str(privacy) == "epsilon = 1, labels 0 or 1"
    with pytest.raises(fa.InputError, match="True or False"):
        fa.Privacy(1, binary="no")
