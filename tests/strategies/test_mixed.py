import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import fastagg as fa
from fastagg._design.blocks import Blocks
from fastagg._utils.choices import STRATEGIES
from tests.oracles import assert_sizes


def blocks(numbers, codes, n_levels=None):
    n_levels = codes.max(axis=0) + 1 if n_levels is None else np.array(n_levels)
    edges = np.cumsum([numbers.shape[1], *(n_levels - 1)])
    places = np.arange(numbers.shape[1])
    return Blocks(int(edges[-1]), numbers, codes.astype(np.int32), places, edges[:-1], n_levels)


def table(rng, n_rows, n_numbers, n_levels):
    codes = [(count ** rng.random(n_rows)).astype(int) - 1 for count in np.add(n_levels, 1)]
    return blocks(rng.normal(size=(n_rows, n_numbers)), np.column_stack(codes), n_levels)


def words(rng, n_rows, width, length):
    rows = rng.integers(n_rows, size=n_rows * length)
    columns = (width ** rng.random(len(rows))).astype(int) - 1
    return sparse.coo_array((np.ones(len(rows)), (rows, columns)), (n_rows, width)).tocsr()


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.setattr("fastagg._strategies.mixed.kmeans._SMALL_VALUES", 0)


@pytest.mark.usefixtures("never_dense")
@pytest.mark.parametrize("strategy", ["whitened", "kmeans"])
@settings(max_examples=120)
@given(
    seed=st.integers(0, 2**32),
    min_size=st.sampled_from([1, 2, 3, 11, 40]),
    n_numbers=st.sampled_from([0, 1, 9]),
    n_levels=st.sampled_from([[2], [1, 3], [2, 3, 50], [5000, 5000, 4, 9, 700], [2] * 30]),
    n_groups=st.sampled_from([1, 1, 4]),
    effort=st.sampled_from(["fast", "normal"]),
    form=st.sampled_from(["codes", "codes", "one-hot", "words", "flags", "extreme", "zeros"]),
)
def test_sizes_and_groups_hold(
    strategy, seed, min_size, n_numbers, n_levels, n_groups, effort, form
):
    rng = np.random.default_rng(seed)
    sizes = min_size + rng.integers(0, rng.choice([1, 10, 400]), n_groups)
    groups = rng.permutation(np.repeat(np.arange(n_groups), sizes))
    X = table(rng, len(groups), n_numbers, n_levels)
    if form == "one-hot":
        X = sparse.csc_matrix(X.toarray())
    elif form != "codes":
        X = words(rng, len(groups), 300, 1 + n_numbers)
        X.data *= rng.choice([1e-200, -1.0, 1e200], X.nnz) if form == "extreme" else form != "zeros"
        X = X > 0 if form == "flags" else X
    shares = []
    options = {"strategy": strategy, "within": groups, "effort": effort, "rng": seed}
    bags = fa.make_bags(X, min_size=min_size, progress=shares.append, **options)
    assert_sizes(bags, len(groups), min_size)
    assert len(set(zip(bags.ids, groups, strict=True))) == bags.n_bags
    assert shares == sorted(shares)


@pytest.mark.parametrize("strategy", sorted(set(STRATEGIES) - {"whitened"}))
def test_narrow_blocks_get_the_bags_of_their_dense_matrix(strategy, rng):
    X, y = table(rng, 600, 2, [3, 8]), rng.normal(size=600)
    first, *others = (
        fa.make_bags(form, y, min_size=5, strategy=strategy, rng=0).ids
        for form in (X.toarray(), X, sparse.csr_array(X.toarray()))
    )
    assert all(np.array_equal(first, ids) for ids in others)


@pytest.mark.parametrize("strategy", ["variance", "condition", "joint", "projection"])
def test_a_wide_table_is_refused_where_all_pairs_are_needed(strategy, rng):
    with pytest.raises(fa.InputError, match=r"all pairs of features.*whitened"):
        fa.make_bags(words(rng, 50, 10**6, 3), np.ones(50), min_size=5, strategy=strategy)
