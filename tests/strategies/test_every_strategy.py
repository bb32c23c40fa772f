import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastagg as fa
from fastagg._utils.choices import STRATEGIES
from tests.notices import allowing
from tests.oracles import assert_sizes

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


@every_strategy
@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    min_size=st.sampled_from([1, 2, 3, 5, 11, 33, 70]),
    n_columns=st.sampled_from([1, 2, 3, 9, 40]),
    n_groups=st.sampled_from([1, 1, 4]),
    effort=st.sampled_from(["fast", "normal"]),
    shape=st.sampled_from(["normal", "tied", "heavy", "collinear"]),
)
@allowing("bags-unspanned")
def test_sizes_and_groups_hold(strategy, seed, min_size, n_columns, n_groups, effort, shape):
    rng = np.random.default_rng(seed)
    sizes = min_size + rng.integers(0, rng.choice([1, 10, 400]), n_groups)
    groups = rng.permutation(np.repeat(np.arange(n_groups), sizes))
    X = rng.normal(size=(len(groups), n_columns))
    X = {"tied": X.round() * (X > 1), "heavy": X**9, "collinear": X[:, [0, 0, -1]] * [1, 2, 0]}.get(
        shape, X
    )
    bags = fa.make_bags(
        X,
        rng.normal(size=len(X)),
        min_size=min_size,
        strategy=strategy,
        within=groups,
        effort=effort,
        rng=seed,
    )
    assert_sizes(bags, len(X), min_size)
    assert len(set(zip(bags.ids, groups, strict=True))) == bags.n_bags
    assert bags.saw_labels == ("y" in STRATEGIES[strategy].reads)
    assert not bags.ids.flags.writeable


@every_strategy
def test_threads_do_not_change_the_bags(strategy, rng):
    X, y = rng.integers(0, 6, (20_000, 4)), rng.integers(0, 2, 20_000)
    options = {"min_size": 7, "strategy": strategy, "rng": 1, "effort": "fast"}
    one, two, four = (fa.make_bags(X, y, threads=threads, **options).ids for threads in (1, 2, 4))
    assert np.array_equal(one, two)
    assert np.array_equal(one, four)


@every_strategy
def test_progress_rises_to_one(strategy, rng):
    shares, X = [], rng.normal(size=(500, 3))
    fa.make_bags(X, X[:, 0], min_size=5, strategy=strategy, progress=shares.append)
    assert shares == sorted(shares)
    assert shares[0] >= 0
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [5, 6, 7, np.inf]}, "y is inf in row 3"),
        ({"y": [5, 6, 7, np.nan]}, "y is nan in row 3"),
        ({"y": np.ma.masked_equal([5, 6, 7, 8], 8)}, "masked in row 3"),
        ({"y": [5, 6, 7, None]}, "row 3"),
        ({"y": ["a", "b"]}, "must hold numbers"),
        ({"y": [1j, 2j]}, "real numbers"),
        ({"y": [[1, 2], [3, 4]]}, "one value for each row"),
        ({"y": [1]}, "Lower min_size"),
        ({"y": []}, "0 rows"),
        ({"min_size": 0}, "whole number"),
        ({"min_size": 2.5}, "whole number"),
        ({"strategy": "lables"}, 'Did you mean "labels".*"whitened"'),
        ({"X": np.ones((5, 2))}, "y has 4 rows but X has 5"),
        ({"strategy": "kmeans"}, "needs X"),
        ({"strategy": "whitened", "X": [[1, 2], [3, 4], [5, np.nan], [1, 1]]}, "row 2, column 1"),
        ({"strategy": "kmeans", "X": [[1, 2], [3, 4], [5, -np.inf], [1, 1]]}, "row 2, column 1"),
        ({"within": ["a", "a", "a", "b"]}, 'group "b" of within has 1 row'),
        ({"direction": [1]}, "no option"),
        ({"label_weight": 0}, "no option"),
        ({"size": None}, 'no option "size"'),
        ({"effort": "max"}, "thorough"),
        ({"rng": -1}, "seed"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(fa.InputError, match=message):
        fa.make_bags(**{"y": [1, 2, 3, 4], "min_size": 2, "strategy": "labels", **arguments})


def test_missing_groups_are_a_group_of_their_own():
    within = pd.Series(["a", None, "a", pd.NA, np.nan], dtype=object)
    ids = fa.make_bags(np.arange(5), min_size=2, within=within).ids
    assert ids.tolist() == [0, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("mode", "loss", "use_labels", "measured", "paper"),
    [
        ("llp", "instance", True, "labels", "labels"),
        ("mir", "instance", True, "labels", "labels"),
        ("llp", "bag", True, "variance", "condition"),
        ("llp", "aggregate", False, "variance", "whitened"),
        ("mir", "bag", True, "joint", "joint"),
        ("mir", "aggregate", False, "whitened", "whitened"),
        ("llp", "instance", False, "whitened", "whitened"),
    ],
)
def test_optimal_strategy(mode, loss, use_labels, measured, paper):
    assert fa.optimal_strategy(mode, loss, use_labels=use_labels) == measured
    assert fa.optimal_strategy(mode, loss, use_labels=use_labels, source="paper") == paper
