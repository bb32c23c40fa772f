import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import orth

import fastagg as fa
from fastagg._design.blocks import Blocks
from fastagg._utils.choices import STRATEGIES
from fastagg._utils.threads import serial_blas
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
def never_dense(set_thresholds):
    set_thresholds(dense_kmeans_values=0)


@pytest.fixture
def by_levels_alone(set_thresholds):
    set_thresholds(second_search_values=0)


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


@serial_blas()
def prediction_variance(X, ids):
    """tr(G H⁻¹) / d, from an orthonormal basis of the dense matrix."""
    basis = orth(X - X.mean(axis=0))
    sums = np.array([np.bincount(ids, column) for column in basis.T]) / np.sqrt(np.bincount(ids))
    return np.mean(np.linalg.svd(sums, compute_uv=False) ** -2)


def squares_within(X, ids):
    sums = sparse.csr_array((np.bincount(ids)[ids] ** -0.5, (ids, np.arange(len(ids))))) @ X
    return X.power(2).sum() - sums.power(2).sum()


@pytest.mark.usefixtures("by_levels_alone")
@pytest.mark.parametrize("n_levels", [[3, 8], [3, 12, 40]])
@pytest.mark.parametrize("min_size", [5, 20])
def test_codes_fit_as_well_as_dense_whitening(n_levels, min_size, rng):
    X = table(rng, 8000, 3, n_levels)
    X.numbers[:, 0] += 10 * rng.normal(size=40)[X.codes[:, -1]]
    ours, dense = (
        prediction_variance(X.toarray(), fa.make_bags(form, min_size=min_size, rng=0).ids)
        for form in (X, X.toarray())
    )
    assert ours < 1.05 * dense


def test_a_small_table_of_related_categories_gets_the_bags_of_dense_whitening(rng, set_thresholds):
    month = rng.integers(12, size=6000)
    season = (month + (rng.random(6000) < 0.3)) % 12 // 3
    codes = np.c_[month, season, rng.integers(7, size=6000), rng.integers(20, size=6000)]
    X = blocks(np.c_[rng.normal(size=(6000, 4)), rng.random(6000) < 0.03], codes)

    def variance(form):
        return prediction_variance(X.toarray(), fa.make_bags(form, min_size=15, rng=0).ids)

    ours, dense = variance(X), variance(X.toarray())
    set_thresholds(second_search_values=0)
    assert ours < min(1.03 * dense, 0.97 * variance(X))


@pytest.mark.usefixtures("by_levels_alone")
def test_large_cells_lose_nothing_of_their_levels(rng):
    codes = rng.integers(4, size=(3000, 2))
    ids = fa.make_bags(blocks(rng.normal(size=(3000, 2)), codes), min_size=7).ids
    assert len(np.unique(np.c_[ids, codes], axis=0)) == ids.max() + 1


@pytest.mark.parametrize("n_groups", [1, 2])
def test_a_column_is_not_neglected_for_rarer_ones(n_groups, rng):
    n_rows, n_levels = 30_000 * n_groups, np.array([400, 600, 200])
    groups = np.arange(n_rows) % n_groups
    codes = rng.integers(n_levels, size=(n_rows, 3)) + groups[:, None] * n_levels
    bags = fa.make_bags(blocks(np.empty((n_rows, 0)), codes), min_size=30, within=groups, rng=0)
    assert_sizes(bags, n_rows, 30)
    assert len(set(zip(bags.ids, groups, strict=True))) == bags.n_bags
    days = sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), codes[:, 2])))
    assert squares_within(days, bags.ids) < 0.75 * n_rows


def test_levels_short_of_a_bag_can_be_told_apart(rng):
    X = table(rng, 5000, 1, [6, 30])
    X.codes[:10, 0] = [6, 7, 7, 8, 8, 8, 9, 10, 10, 10]
    ids = fa.make_bags(blocks(X.numbers, X.codes), min_size=10, rng=0).ids
    assert len(set(ids[:10])) == len(set(zip(ids[:10], X.codes[:10, 0], strict=True))) == 5


@pytest.mark.parametrize("n_numbers", [0, 2])
def test_threads_numbering_and_storage_do_not_change_the_bags(n_numbers, rng):
    X = table(rng, 40_000, n_numbers, [3, 10, 2000])
    codes = [rng.permutation(9000)[levels] for levels in X.codes.T]
    starts = np.arange(len(X) + 1)
    flags = [sparse.csr_array((np.ones(len(X)), levels, starts)) for levels in codes]
    forms = X, blocks(X.numbers, np.column_stack(codes)), sparse.hstack([X.numbers, *flags])
    first, *others = (
        fa.make_bags(form, min_size=6, rng=1, threads=threads, effort="fast").ids
        for form, threads in zip(forms, (1, 2, 4), strict=True)
    )
    assert all(np.array_equal(first, ids) for ids in others)


@pytest.mark.parametrize("strategy", ["whitened", "kmeans"])
def test_documents_of_one_topic_share_bags_in_little_memory(strategy, rng):
    topics = rng.integers(30, size=3000)
    rows = np.repeat(np.arange(3000), 12)
    columns = rng.choice(10**6, (30, 40))[topics[rows], rng.integers(40, size=len(rows))]
    X = sparse.coo_array((rng.uniform(1, 2, len(rows)), (rows, columns)), (3000, 10**6))
    fa.make_bags(X.tocsr()[:100], min_size=10, strategy=strategy)
    tracemalloc.start()
    ids = fa.make_bags(X, min_size=10, strategy=strategy, rng=0).ids
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    assert sum(np.bincount(topics[ids == bag]).max() for bag in range(ids.max() + 1)) > 2700


@pytest.mark.usefixtures("never_dense")
def test_sparse_kmeans_costs_no_more_than_dense(rng):
    X = sparse.hstack([words(rng, 2000, 200, 6), 1e6 + rng.normal(size=(2000, 2))], "csr")
    centred = sparse.csr_array(X.toarray() - X.toarray().mean(axis=0))
    ours, dense = (
        squares_within(centred, fa.make_bags(form, min_size=8, strategy="kmeans", rng=0).ids)
        for form in (X, X.toarray())
    )
    assert ours < 1.05 * dense


@pytest.mark.parametrize("strategy", ["random", "labels", "superbags", "projection"])
def test_strategies_on_a_line_take_any_width(strategy, rng):
    X, direction = words(rng, 200, 10**6, 5), rng.normal(size=10**6)
    y, given = X @ direction, direction if strategy == "projection" else None
    ids = fa.make_bags(X, y, min_size=5, strategy=strategy, direction=given, rng=0).ids
    plain = strategy.replace("projection", "labels")
    assert np.array_equal(ids, fa.make_bags(y=y, min_size=5, strategy=plain, rng=0).ids)


@pytest.mark.usefixtures("never_dense")
@pytest.mark.parametrize("strategy", ["whitened", "kmeans"])
def test_a_number_that_is_not_finite_is_refused(strategy, rng):
    X = table(rng, 100, 2, [300])
    X.numbers[17, 1] = np.nan
    with pytest.raises(fa.InputError, match="row 17"):
        fa.make_bags(X, min_size=5, strategy=strategy)
