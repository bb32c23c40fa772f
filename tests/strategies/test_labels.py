from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fastagg as fa
from fastagg._bags.sorting import sorted_order
from fastagg._utils.thresholds import Thresholds, using_thresholds
from tests.oracles import assert_sizes, exact_cost, exact_optimum, exact_spread, partitions

SLACK = 1 + Fraction(1, 10**9)


def label_bags(labels, min_size, **options):
    return fa.make_bags(y=labels, min_size=min_size, strategy="labels", **options)


@st.composite
def label_arrays(draw, most=70):
    """Ties, offsets, far clusters and outliers, at any scale."""
    rng, n = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, most))
    values = draw(
        st.sampled_from([rng.normal(size=n), rng.integers(0, 4, n) * 1.0, rng.lognormal(0, 5, n)])
    )
    values += draw(st.sampled_from([0, 1e9, 1.7e12])) * draw(
        st.sampled_from([1, rng.integers(0, 3, n)])
    )
    values[: draw(st.integers(0, 2))] = draw(st.sampled_from([-1e15, 1e30, 0.0]))
    return values * draw(st.sampled_from([1, 1e-200, 1e200]))


@given(labels=label_arrays(most=8), min_size=st.integers(1, 4))
def test_the_oracle_agrees_with_enumeration(labels, min_size):
    assume(len(labels) >= min_size)
    rows = list(range(len(labels)))
    costs = (sum(exact_spread(labels[bag]) for bag in bags) for bags in partitions(rows, min_size))
    assert exact_optimum(labels, min_size) == min(costs)


@pytest.mark.parametrize("from_both_ends", [False, True])
@given(labels=label_arrays(most=200), min_size=st.integers(1, 20))
def test_label_bags_reach_the_exact_optimum(labels, min_size, from_both_ends):
    assume(len(labels) >= min_size)
    with using_thresholds(Thresholds(run_step_rows=7) if from_both_ends else Thresholds()):
        bags = label_bags(labels, min_size)
    assert_sizes(bags, len(labels), min_size)
    assert exact_cost(labels, bags.ids) <= exact_optimum(labels, min_size) * SLACK


@pytest.mark.parametrize("min_size", [33, 64, 90])
def test_large_bags_of_clustered_labels_are_exact(rng, min_size):
    labels = rng.normal(size=700) + 6 * rng.integers(0, 5, 700)
    cost = exact_cost(labels, label_bags(labels, min_size).ids)
    assert cost <= exact_optimum(labels, min_size) * SLACK


@pytest.mark.parametrize(
    ("labels", "min_size", "ids"),
    [
        ([0, 100, 1, 101], 2, [0, 1, 0, 1]),
        ([40, 1, 41, 2, 3], 2, [1, 0, 1, 0, 0]),
        (1e9 + np.array([0, 1, 2, 10, 11]), 2, [0, 0, 0, 1, 1]),
        (1.7e12 + np.array([0, 1, 2, 10, 11]), 2, [0, 0, 0, 1, 1]),
        ([1, 2, 3, 4, -1e30, -1e30], 2, [1, 1, 2, 2, 0, 0]),
        ([1.7e308, -1.7e308, 1.6e308, -1.6e308], 2, [1, 0, 1, 0]),
        ([3, 1, 2], 3, [0, 0, 0]),
        ([5], 1, [0]),
    ],
)
def test_known_answers(labels, min_size, ids):
    assert label_bags(labels, min_size).ids.tolist() == ids


def test_any_of_the_tied_rows_may_join_the_outlier():
    found = np.array([label_bags([4, 4, 4, 4, 4, 9], 3, rng=seed).ids for seed in range(30)])
    assert (np.sort(found) == [0, 0, 0, 1, 1, 1]).all()
    assert found[:, -1].all()
    assert found.any(axis=0).all()


def test_an_outlier_leaves_the_other_rows_optimal(rng):
    labels = np.append(rng.random(299), -1e15)
    ids = label_bags(labels, 5).ids
    others = ids != ids[-1]
    assert exact_cost(labels[others], ids[others]) <= exact_optimum(labels[others], 5) * SLACK


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_does_not_matter(rng, scale):
    labels = rng.normal(size=500)
    assert np.array_equal(label_bags(labels * scale, 4).ids, label_bags(labels, 4).ids)


@pytest.mark.parametrize("n_rows", [300, 600_025])
def test_of_equal_optima_the_one_with_most_bags_wins(n_rows):
    assert set(label_bags(np.full(n_rows, 0.1), 25).sizes) == {25}


def test_binary_labels_give_about_n_over_k_bags(rng):
    assert label_bags(rng.random(32_561) < 0.24, 20).n_bags >= 32_561 // 20 - 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y[:, None],
        lambda y: y.astype(np.float32),
        lambda y: y.astype(np.int8),
        lambda y: y.astype(bool),
        lambda y: y.astype(">f8"),
        lambda y: np.broadcast_to(y, y.shape),
        lambda y: np.repeat(y, 2)[::2],
        list,
    ],
)
def test_any_layout_of_labels(rng, convert):
    labels = rng.integers(0, 2, 50) * 1.0
    converted, plain = (label_bags(each, 4, rng=0).ids for each in (convert(labels), labels))
    assert np.array_equal(converted, plain)


@pytest.mark.parametrize("kind", ["normal", "ties", "sorted", "last digits"])
def test_the_sort_is_stable_across_buckets(rng, kind):
    values = {
        "normal": rng.normal(size=700_000),
        "ties": rng.poisson(2, 700_000) * 1.0,
        "sorted": -np.arange(700_000.0),
        "last digits": np.append(1 + rng.integers(0, 999, 20_000) * 2.0**-52, -1e300),
    }[kind]
    assert np.array_equal(sorted_order(values, 2), np.argsort(values, kind="stable"))


@given(
    values=label_arrays(most=400)
    | st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1).map(np.array),
    bucket_rows=st.integers(1, 30),
)
def test_any_values_reach_their_buckets(values, bucket_rows):
    values += 0.0  # Which of two zeros comes first does not matter.
    with using_thresholds(Thresholds(sort_bucket_rows=bucket_rows)):
        assert np.array_equal(sorted_order(values, 1), np.argsort(values, kind="stable"))


def test_each_group_is_solved_exactly(rng):
    labels, groups = rng.normal(size=400), rng.integers(0, 9, 400)
    optimum = sum(exact_optimum(labels[groups == group], 3) for group in range(9))
    assert exact_cost(labels, label_bags(labels, 3, within=groups).ids) <= optimum * SLACK


def test_projection_is_exact_along_the_least_variance(rng):
    X = rng.normal(size=(300, 3)) * [5, 1, 0.2] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    for options in {}, {"direction": [1, 2, 0]}:
        values = X @ options.get("direction", np.linalg.eigh(np.cov(X.T))[1][:, 0])
        ids = fa.make_bags(X, min_size=6, strategy="projection", **options).ids
        assert exact_cost(values, ids) <= exact_optimum(values, 6) * SLACK


def test_superbags_halve_sorted_runs_at_random(rng):
    labels = rng.permutation(200)
    ids = [fa.make_bags(y=labels, min_size=5, strategy="superbags", rng=s).ids for s in (0, 1)]
    assert np.array_equal(ids[0] // 2, labels // 10)
    assert not np.array_equal(*ids)
