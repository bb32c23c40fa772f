"""The calibration that comes with a score."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastagg as fa

pytestmark = pytest.mark.usefixtures("quiet", "seeded_noise")
N = 4000


def amounts(rng, means):
    """Tweedie labels of power 1.5, of which most are 0."""
    return rng.gamma(rng.poisson(means**0.5 / 50), 50 * means**0.5)


def classes(rng, chances):
    return (rng.random((N, 1)) > chances.cumsum(axis=1)).sum(axis=1)


def flags(rng, chances):
    return rng.random(N) < chances


def counts(rng, means):
    return rng.poisson(means)


CASES = {  # The labels' means, how they are drawn, and the options of the release and the fit.
    "gaussian": (lambda x: x, lambda rng, m: rng.normal(m), {}, {}),
    "noisy": (lambda x: x, lambda rng, m: rng.normal(m), {"privacy": fa.Privacy(1, (-9, 9))}, {}),
    "rare": (lambda x: 1 / (1 + np.exp(5 - x)), flags, {}, {}),
    "drawn": (lambda x: 1 / (1 + np.exp(2 - x)), flags, {"mode": "mir"}, {}),
    "private": (lambda x: 1 / (1 + np.exp(2 - x)), flags, {"privacy": fa.Privacy(1, (0, 1))}, {}),
    "exposure": (lambda x: np.exp(x - 3), counts, {}, {"exposure": np.linspace(0.1, 2, N)}),
    "tweedie": (lambda x: np.exp(x), amounts, {}, {"family": "tweedie"}),
    "classes": (
        lambda x: np.exp(np.outer(x, [0, 1, -1])) / (1 + 2 * np.cosh(x))[:, None],
        classes,
        {"classes": [0, 1, 2], "privacy": fa.Privacy(2, (0, 1))},
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_the_mean_prediction_of_a_true_model(case, rng):
    means, draw, releasing, fitting = CASES[case]
    X, exposure = np.sort(rng.normal(size=(N, 1)), axis=0), fitting.get("exposure")
    bags = fa.Bags.from_ids(np.searchsorted(np.cumsum(rng.integers(5, 16, N)), np.arange(N)))
    release = fa.release(draw(rng, means(X[:, 0])), bags, **releasing, rng=0)
    model = fa.fit(X, release, **fitting)
    truth, covered = model.predict(X, exposure=exposure), []
    for _ in range(200):
        release = fa.release(draw(rng, truth), bags, **releasing, rng=rng)
        lines = model.score(X, release, exposure=exposure).calibration
        covered.append(
            [e["interval"][0] <= e["mean_prediction"] <= e["interval"][1] for e in lines]
        )
    assert len(lines) == (33 if case == "classes" else 11)
    is_rare = case in ("rare", "drawn")  # With about one event in a tenth, intervals err wide.
    assert 0.935 < np.mean(covered) < (0.995 if is_rare else 0.98)
    assert not is_rare or all(0 <= e["interval"][0] < e["interval"][1] <= 1 for e in lines)
    assert np.mean(covered, axis=0).min() > 0.89


def test_the_means_are_those_of_the_bags_in_each_tenth(cli, rng):
    table = pd.DataFrame({"x": rng.normal(size=N), "y": rng.normal(size=N)}).eval("y = y + x")
    model = fa.fit_table(fa.release_table(table, label="y", min_size=10), output="model.json")
    nights = [
        fa.release_table(rows.eval("y = y + 1"), label="y", min_size=10, output=f"{n}.parquet")
        for n, rows in enumerate([table[:1000], table[1000:]])
    ]
    rows = pd.concat([each.table.assign(night=n) for n, each in enumerate(nights)])
    rows["predicted"] = model.predict(rows)
    rows["of_bag"] = rows.groupby(["night", "bag"]).predicted.transform("mean")
    overall, *tenths = lines = fa.score_table(model, nights).calibration
    assert (overall["tenth"], overall["rows"]) == (None, N)
    assert_allclose(overall["mean_label"], table.y.mean() + 1)
    ordered, first = rows.sort_values("of_bag"), 0
    for line in tenths:
        some, first = ordered[first : first + line["rows"]], first + line["rows"]
        assert abs(line["rows"] - N / 10) < 20
        assert_allclose(line["mean_prediction"], some.predicted.mean())
        assert_allclose(line["mean_label"], some.bag_label.mean())

    command = "score model.json 0.parquet 1.parquet --memory-limit 300MB"
    assert cli(command).stdout.count("too low") == 11
    printed = json.loads(cli(command, "--json").stdout)["result"]["calibration"]
    assert_allclose([each["interval"] for each in printed], [each["interval"] for each in lines])


def test_tenths_never_follow_the_labels(rng):
    X = (rng.random((N, 1)) < 0.3) * 1.0
    y = rng.normal(X[:, 0])
    release = fa.release(y, fa.Bags.from_ids(np.argsort(np.argsort(X[:, 0])) // 7))
    model = fa.fit(X, release)
    assert len(model.score(X, release).calibration) <= 4  # Two predictions, and one mixed bag.
    score = model.score(X, fa.release(y, fa.make_bags(X, y, min_size=10, strategy="labels")))
    assert [line["tenth"] for line in score.calibration] == [None]
    assert "made from labels" in score.summary()
