"""`fastagg.torch` has the value and the gradient of `fastagg.BagLoss`."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastagg as fa

torch = pytest.importorskip("torch")
from fastagg.torch import BagLoss, BagSampler  # noqa: E402

pytestmark = pytest.mark.usefixtures("seeded_noise")
N = 120
EXPOSURE = np.linspace(0.1, 4, N)
FAMILIES = {
    "gaussian": {"family": "gaussian"},
    "binomial": {"family": "binomial"},
    "poisson": {"family": "poisson"},
    "exposed": {"exposure": EXPOSURE},
    "tweedie": {"family": "tweedie"},
    "exposed tweedie": {"family": "tweedie", "power": 1.2, "exposure": EXPOSURE},
    "gamma": {"family": "tweedie", "power": 2},
    "classes": {},
}


def release_for(name, rng, epsilon=None, mode="llp"):
    """Bags of uneven sizes whose rows lie anywhere. Some labels are 0, or below it with noise."""
    bags = fa.Bags.from_ids(rng.permutation(np.arange(N) ** 2 // 1000))
    privacy = epsilon and fa.Privacy(epsilon, (0, 1))
    if name == "classes":
        y = rng.integers(0, 3, N)
        return fa.release(y, bags, mode=mode, privacy=privacy, classes=[0, 1, 2], rng=0), (N, 3)
    y = rng.random(N) if name == "gamma" else rng.random(N) < 0.2
    return fa.release(y * 1.0, bags, mode=mode, privacy=privacy, rng=0), (N,)


def value_and_gradient(loss, scores, rows=None, dtype=torch.float64):
    scores = torch.tensor(scores, dtype=dtype, requires_grad=True)
    (value := loss(scores, rows)).backward()
    return value.item(), scores.grad.double().numpy()


@pytest.mark.parametrize("loss", ["bag", "instance", "aggregate"])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_gradient_is_that_of_the_plain_loss(name, loss, rng):
    for epsilon, mode in itertools.product([None, 0.5], ["llp", "mir"]):
        release, shape = release_for(name, rng, epsilon, mode)
        options = {"loss": loss, **FAMILIES[name]}
        plain, scores = fa.BagLoss(release, **options), rng.normal(0, 2, shape)
        value, gradient = value_and_gradient(BagLoss(release, **options, reduction="sum"), scores)
        assert_allclose(value, plain.value(scores) * N, rtol=1e-10)
        assert_allclose(gradient, plain(scores)[0], rtol=1e-9, atol=1e-12)

        rows = rng.permutation(next(iter(BagSampler(release, 5, rng=0))))
        batch, single = plain.subset(rows), BagLoss(release, **options).to("cpu", torch.float32)
        value, gradient = value_and_gradient(single, scores[rows], rows, torch.float32)
        assert_allclose(value, batch.value(scores[rows]), rtol=1e-4, atol=1e-5)
        assert_allclose(gradient * len(rows), batch(scores[rows])[0], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_large_scores_give_a_finite_loss_and_a_way_back(name, rng):
    kinds = torch.bfloat16, torch.float32, torch.float64
    for epsilon, size, dtype in itertools.product([None, 1.0], [100.0, 5000.0], kinds):
        release, shape = release_for(name, rng, epsilon)
        loss = BagLoss(release, **FAMILIES[name])
        for signs in np.ones(shape), -np.ones(shape), rng.choice([-1, 1], shape):
            value, gradient = value_and_gradient(loss, size * signs, dtype=dtype)
            assert np.isfinite(np.append(gradient, value)).all()
            if epsilon is None and name != "classes" and np.ptp(signs) == 0:
                assert (gradient * signs).sum() > 0


def test_the_family_is_by_default_that_of_a_fit(rng):
    release, _ = release_for("binomial", rng)
    loss = BagLoss(release)
    assert (loss.family, loss.state_dict()) == ("binomial", {})
    assert loss(torch.zeros(N, 1)).item() == pytest.approx(np.log(2))
    assert {each.device.type for each in loss.to("meta").buffers()} == {"meta"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([0, 1, 2], "only some of a bag"),
        ([0, 0], "repeats a row"),
        ([-2, -1], "not among"),
        ([4, 5], "not among"),
        ([True, True, False, False], "row numbers"),
        ([], "row numbers"),
    ],
)
def test_a_batch_must_be_whole_bags(rows, cause):
    loss = BagLoss(fa.Release(fa.Bags.from_ids([0, 0, 1, 1]), [1.0, 3.0]))
    with pytest.raises(fa.InputError, match=cause):
        loss(torch.zeros(len(rows)), rows)
    with pytest.raises(fa.InputError, match="shape"):
        loss(torch.zeros(4), [0, 1])


def test_an_epoch_has_each_bag_once_and_can_be_repeated(rng):
    release, _ = release_for("gaussian", rng)
    sampler = BagSampler(release, bags_per_batch=4, rng=1)
    first, second = list(sampler), list(sampler)
    assert first != second
    assert first == list(BagSampler(release, 4, rng=1))
    assert sorted(itertools.chain(*first)) == list(range(N))
    assert [len(set(release.bags.ids[rows])) for rows in first] == [4, 4, 4, 3]
    loader = torch.utils.data.DataLoader(range(N), batch_sampler=BagSampler(release, 4))
    epochs = []
    for seed in 0, 0, 1:
        torch.manual_seed(seed)
        epochs.append([rows.tolist() for rows in loader])
    assert epochs[0] == epochs[1] != epochs[2]
    assert len(loader) == len(epochs[0])
    with pytest.raises(fa.InputError, match="bags_per_batch"):
        BagSampler(release, 0)
