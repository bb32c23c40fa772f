import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import fastagg as fa


def test_llp_releases_means(rng):
    y, ids = rng.normal(size=200), rng.choice(list("abcdefg"), 200)
    released, expected = fa.release(y, fa.Bags.from_ids(ids)), pd.Series(y).groupby(ids).mean()
    assert released.bags.keys.tolist() == expected.index.tolist()
    assert released.labels == pytest.approx(expected.to_numpy())


def test_means_are_exact_for_equal_labels_and_never_overflow():
    bags = fa.Bags.from_ids([0, 0, 0, 1, 1])
    assert fa.release([0.1, 0.1, 0.1, 1.5e308, 1.7e308], bags).labels.tolist() == [0.1, 1.6e308]


@pytest.mark.parametrize("size", [2, 7])
def test_the_mir_draw_is_uniform(rng, size):
    rows = rng.permutation(20_000 * size)
    drawn = fa.release(rows % size, fa.Bags.from_ids(rows // size), mode="mir", rng=0).labels
    assert chisquare(np.bincount(drawn.astype(int))).pvalue > 0.01


@pytest.mark.parametrize(
    "labels", [[1, 2], {"b": 2, "a": 1}, pd.Series({"b": 2, "a": 1}), pd.Series([1, 2])]
)
def test_labels_from_elsewhere(labels):
    assert fa.Release(fa.Bags.from_ids(["b", "a", "b"]), labels).labels.tolist() == [1, 2]


@pytest.mark.parametrize(
    "ids",
    [[7, -3, 7], [2**62, -(2**62), 2**62], np.array([100, -100, 100], np.int8), ["7", "007", "7"]],
)
def test_any_ids(ids):
    bags = fa.Bags.from_ids(ids)
    assert bags.ids.tolist() == [1, 0, 1]
    assert bags.keys[bags.ids].tolist() == list(ids)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bags: fa.Bags.from_ids([1, np.nan]), "missing in row 1"),
        (lambda bags: fa.Bags.from_ids(["a", None]), "missing in row 1"),
        (lambda bags: fa.Bags.from_ids([1, "1"]), "mixes types"),
        (lambda bags: fa.Bags.from_ids([]), "empty"),
        (lambda bags: fa.Release(bags, [1, 2, 3]), "3 labels for 2 bags"),
        (lambda bags: fa.Release(bags, {0: 1}), 'no entry for bag "1"'),
        (lambda bags: fa.release([1, 2], bags), "y has 2 rows but bags has 3"),
        (lambda bags: fa.release([1, 2, 3], [0, 0, 1]), "Bags.from_ids"),
        (lambda bags: fa.release([1, 2, 3], bags, mode="mean"), '"llp", "mir"'),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(fa.InputError, match=message):
        call(fa.Bags.from_ids([0, 0, 1]))
